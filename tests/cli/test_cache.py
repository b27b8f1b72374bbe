"""``tfvfs cache`` and ``--stats``."""

import os

import pytest

from tests.requirements import ROOT
from tfvfs import CacheConfig


def test_a_warmed_tree_is_read_without_a_download_until_it_is_cleared(
    tfvfs, as_json, s3, tmp_path, monkeypatch
):
    files = {"t/large": os.urandom(5 << 20), "t/sub/small": b"small", "t/empty": b""}
    for name, data in files.items():
        s3.put(name, data)
    status, out, err = tfvfs("cache", "warm", s3.uri("t"), "--dir", tmp_path, "--stats", on=s3)
    assert (status, out) == (0, "3 files in the disk cache, 5.0 MiB\n") and "5.0 MiB read" in err
    s3.proxy.reset()
    env = s3.new_env(CacheConfig(disk_dir=tmp_path))
    assert {name: env.read_bytes(s3.uri(name)) for name in files} == files
    assert s3.proxy.bytes_out < 2000

    monkeypatch.setenv("TFVFS_CACHE_DISK_DIR", str(tmp_path))
    assert as_json("cache", "info")[1]["bytes"] > 5 << 20
    assert tfvfs("cache", "clear") == (0, "", "")
    assert "0 B of 10.0 GiB" in tfvfs("cache", "info")[1]


@pytest.mark.slow
@pytest.mark.parametrize(("cap", "words"), [(999, "more than the cap"), (5000, "did not stay")])
def test_warming_says_when_the_data_does_not_fit(tfvfs, s3, tmp_path, monkeypatch, cap, words):
    s3.put("f", bytes(1000))
    monkeypatch.setenv("TFVFS_CACHE_DISK_MAX_BYTES", str(cap))
    status, _, err = tfvfs("cache", "warm", s3.uri("f"), "--dir", tmp_path, on=s3)
    assert status == 1 and words in err


def test_warming_says_when_a_scheme_is_not_kept_on_disk(tfvfs, tmp_path):
    plugin = tmp_path / "nameless.py"
    plugin.write_text(
        "import tfvfs\n"
        "class Nameless(tfvfs.Driver):\n"
        "    schemes = ('nameless',)\n"
        "    def stat(self, path): return tfvfs.FileStatistics(signature='1')\n"
        "    def list(self, path, prefix): return []\n"
        "    def read(self, path, offset, length, condition): return tfvfs.Chunk(b'')\n"
    )
    uris = ["nameless://f", ROOT / "README.md"]
    status, _, err = tfvfs("cache", "warm", *uris, "--dir", tmp_path, "--plugin", plugin)
    assert status == 1 and "no store_id" in err and "never cached" in err


def test_the_cache_commands_need_a_folder(tfvfs):
    status, _, err = tfvfs("cache", "clear")
    assert status == 2 and "TFVFS_CACHE_DISK_DIR" in err


@pytest.mark.parametrize("first", [True, False])
def test_stats_follow_the_output_and_any_failure(tfvfs, s3, first):
    s3.put("f", b"12345")
    command = ["cat", s3.uri("f"), s3.uri("missing")]
    status, out, err = tfvfs(*(["--stats", *command] if first else [*command, "--stats"]), on=s3)
    assert (status, out) == (1, "12345") and err.startswith("tfvfs: NOT_FOUND")
    assert f"s3: {len(s3.proxy.requests)} requests, 5 B read" in err
