import errno
import math
import os
import random
import shutil
import signal
import stat
import subprocess
import time
import types
import zlib
from pathlib import Path

import pytest
from crc32c import crc32c

import tfvfs
from tfvfs import CacheConfig

MIB = 1 << 20
DATA = random.Random(0).randbytes(6 * MIB + 5)
READ = "import zlib; print(zlib.crc32(env.read_bytes(root + '/%s')))"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TFVFS_CACHE_DISK_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return sorted(folder.glob("*/??/*"))


def start(store, code):
    return subprocess.Popen(store.program(code), stdout=subprocess.PIPE)


@pytest.mark.slow
@pytest.mark.parametrize("size", [0, 100, len(DATA)])
def test_a_second_process_makes_one_request_and_downloads_nothing(s3, folder, size):
    s3.put("f", DATA[:size])
    assert int(s3.run(READ % "f").stdout) == zlib.crc32(DATA[:size])
    s3.proxy.reset()
    assert int(s3.run(READ % "f").stdout) == zlib.crc32(DATA[:size])
    assert [(r.status, r.bytes_out) for r in s3.proxy.requests] == [(304, 0)]


def test_a_changed_object_is_never_served_from_disk_even_with_trust(s3, folder):
    for data in (DATA, DATA[::-1]):
        s3.put("f", data)
        env = s3.new_env(CacheConfig(revalidate_after=3600, disk_dir=folder))
        assert env.read_bytes(s3.uri("f")) == data


@pytest.mark.slow
def test_processes_that_start_together_share_the_download(s3, folder):
    s3.put("f", DATA)
    s3.proxy.inject("GET", times=math.inf, delay=0.2)
    processes = [start(s3, READ % "f") for _ in range(3)]
    assert {int(process.communicate()[0]) for process in processes} == {zlib.crc32(DATA)}
    assert s3.proxy.bytes_out <= len(DATA) + 2 * (256 << 10)


@pytest.mark.slow
def test_the_cap_holds_across_processes_and_recent_blocks_stay(s3, folder, monkeypatch):
    monkeypatch.setenv("TFVFS_CACHE_DISK_MAX_BYTES", str(2 * MIB))
    for name in "abc":
        s3.put(name, DATA)
    processes = [start(s3, READ % name) for name in "abc"]
    assert {int(process.communicate()[0]) for process in processes} == {zlib.crc32(DATA)}
    assert MIB < sum(path.stat().st_size for path in entries(folder)) <= 2 * MIB
    s3.put("new", DATA[:MIB])
    for _ in range(2):
        s3.proxy.reset()
        s3.new_env().read_bytes(s3.uri("new"))
    assert s3.proxy.bytes_out == 0


@pytest.mark.slow
def test_any_damage_costs_a_fetch_and_nothing_else(s3, folder):
    s3.put("f", DATA)
    s3.new_env().read_bytes(s3.uri("f"))
    blocks = [path for path in entries(folder) if "-" in path.name]
    record = max(set(entries(folder)) - set(blocks), key=lambda path: path.stat().st_size)
    flipped = bytearray(blocks[1].read_bytes())
    flipped[99] ^= 1
    blocks[1].write_bytes(flipped)
    os.truncate(blocks[2], 1000)
    shutil.copy(blocks[4], blocks[3])
    blocks[5].write_bytes(b"")
    (blocks[0].parent.parent / "ledger").write_bytes(b"garbage")
    s3.proxy.reset()
    assert s3.new_env().read_bytes(s3.uri("f")) == DATA
    assert s3.proxy.bytes_out == 4 * (128 << 10)
    record.write_bytes(b"[1, 2")
    assert s3.new_env().read_bytes(s3.uri("f")) == DATA
    shutil.rmtree(folder)
    assert s3.new_env().read_bytes(s3.uri("f")) == DATA and len(entries(folder)) == 51


@pytest.mark.slow
def test_a_killed_downloader_holds_nobody_up(s3, folder):
    s3.put("f", DATA)
    kill = lambda _: victim.send_signal(signal.SIGKILL)  # noqa: E731
    s3.proxy.inject("GET", skip=3, before=kill)
    victim = start(s3, READ % "f")
    victim.communicate()
    assert victim.returncode == -signal.SIGKILL
    assert s3.new_env().read_bytes(s3.uri("f")) == DATA


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["full", "not a folder"])
def test_a_disk_that_does_not_work_is_a_warning(s3, folder, monkeypatch, caplog, trouble):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    if trouble == "full":
        monkeypatch.setattr(os, "replace", full)
    else:
        folder.write_text("")
    s3.put("f", DATA)
    assert s3.new_env().read_bytes(s3.uri("f")) == DATA
    assert caplog.text.count("disk cache") == 1 and not list(folder.glob("*/incoming"))


def test_blocks_are_private_and_belong_to_one_endpoint(s3, folder):
    s3.put("f", DATA[:100])
    s3.new_env().read_bytes(s3.uri("f"))
    assert all(not stat.S_IMODE(path.stat().st_mode) & 0o077 for path in folder.rglob("*"))
    elsewhere = s3.new_env(endpoint_url=s3.server.endpoint)
    elsewhere.read_bytes(s3.uri("f"))
    assert elsewhere.stats()["cache"]["disk_hits"] == 0


def test_a_folder_in_format_1_is_read(tmp_path):
    """The names and bytes are spelt out, so that a change of format cannot pass unnoticed."""

    class Unchanged(tfvfs.Driver):
        capabilities = tfvfs.Capabilities(conditional_reads=True)
        stat = list = lambda self, *arguments: None

        def store_id(self):
            return "store"

        def read(self, path, offset, length, condition):
            assert condition.if_none_match == "sig"

    stored = {
        "0ac51484a7404e2424314ed7c63638a5aac945fb": b'[5, 0, "sig"]',
        "ed2beecc0d2b2b37eda990f4958f83a723116d10-0": b"hello",
    }
    for name, data in stored.items():
        path = Path(tmp_path, f"v1-{os.getuid()}", name[:2], name[2:])
        path.parent.mkdir(parents=True)
        path.write_bytes(data + crc32c(name.encode() + data).to_bytes(4, "little"))
    env = tfvfs.Env(CacheConfig(disk_dir=tmp_path))
    env.register("x", Unchanged)
    assert env.read_bytes("x://f") == b"hello"


def test_a_misspelt_cache_variable_is_refused(monkeypatch):
    monkeypatch.setenv("TFVFS_CACHE_DIR", "somewhere")
    with pytest.raises(tfvfs.InvalidArgumentError, match="TFVFS_CACHE_DISK_DIR"):
        tfvfs.Env()


def test_a_stopped_process_is_waited_for_once_and_not_for_each_block(s3, folder, monkeypatch):
    s3.put("f", DATA)
    env = s3.new_env()
    env.write_bytes(s3.uri("first"), b"x")
    env.read_bytes(s3.uri("first"))
    (ledger,) = folder.glob("*/ledger")
    code = f"import fcntl, time; fcntl.lockf(f := open({str(ledger)!r}, 'r+'), fcntl.LOCK_EX)"
    now = [0.0]

    def sleep(seconds):
        now[0] += 0.1

    clock = types.SimpleNamespace(monotonic=lambda: time.monotonic() + now[0], sleep=sleep)
    for module in ("_disk", "_disk_folder"):
        monkeypatch.setattr(f"tfvfs.cache.{module}.time", clock)
    with start(s3, code + "; print(flush=True); time.sleep(100)") as holder:
        try:
            holder.stdout.readline()
            assert env.read_bytes(s3.uri("f")) == DATA
        finally:
            holder.kill()
    assert 0 < now[0] < 8


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["disk", "quota"])
def test_a_small_disk_is_not_filled_and_keeps_the_newest_blocks(s3, folder, monkeypatch, limit):
    def used():
        return sum(path.stat().st_size for path in entries(folder))

    def free_space(descriptor):
        return types.SimpleNamespace(f_frsize=1, f_blocks=5 * MIB, f_bavail=5 * MIB - used())

    def replace(source, target, original=os.replace):
        if used() > 3.8 * MIB:
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
        original(source, target)

    monkeypatch.setattr(os, *("fstatvfs", free_space) if limit == "disk" else ("replace", replace))
    env = s3.new_env(CacheConfig(max_bytes=0, disk_dir=folder))
    for number in range(8):
        s3.put(str(number), DATA[:MIB])
        assert env.read_bytes(s3.uri(number)) == DATA[:MIB] and used() <= 4 * MIB
    s3.proxy.reset()
    assert env.read_bytes(s3.uri(7)) == DATA[:MIB] and s3.proxy.bytes_out == 0
