"""Every way to copy a tree keeps its private files and folders private."""

import shutil
import subprocess
import sys

import pytest

import tfvfs


def in_a_transaction(fs, source, target):
    with fs.transaction:
        fs.copy(source, target, recursive=True)
        assert not fs.exists(f"{target}/key")


def by_local_path(fs, source, target):
    with tfvfs.local_path(target, "w") as path:
        shutil.copytree(source, path)


WAYS = {
    "put": lambda fs, a, b: fs.put(a, b, recursive=True),
    "get": lambda fs, a, b: fs.get(a, b, recursive=True),
    "copy": lambda fs, a, b: fs.copy(a, b, recursive=True),
    "mv": lambda fs, a, b: fs.mv(a, b, recursive=True, maxdepth=5),
    "put, so deep": lambda fs, a, b: fs.put(a, b, recursive=True, maxdepth=5),
    "get, so deep": lambda fs, a, b: fs.get(a, b, recursive=True, maxdepth=5),
    "copy, so deep": lambda fs, a, b: fs.copy(a, b, recursive=True, maxdepth=5),
    "pattern": lambda fs, a, b: fs.copy(f"{a}/*", b, recursive=True, maxdepth=5),
    "transaction": in_a_transaction,
    "local_path": by_local_path,
    "cp": lambda fs, a, b: subprocess.check_call(
        [sys.executable, "-m", "tfvfs.cli", "cp", "-r", a, b]
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_copy_of_a_tree_is_no_more_readable(tmp_path, way):
    (tmp_path / "a/private").mkdir(0o700, parents=True)
    (tmp_path / "a/private/f").write_text("secret")
    (tmp_path / "a/key").write_text("secret")
    (tmp_path / "a/key").chmod(0o600)
    WAYS[way](tfvfs.Env().as_fsspec(), str(tmp_path / "a"), str(tmp_path / "b"))
    modes = [(tmp_path / "b" / name).stat().st_mode & 0o777 for name in ("private", "key")]
    assert modes == [0o700, 0o600] and (tmp_path / "b/key").read_text() == "secret"


def test_a_copy_of_a_private_mount_is_private(tmp_path):
    (tmp_path / "a").mkdir(0o700)
    (tmp_path / "a/sub").mkdir()
    for name in ("f", "sub/g"):
        (tmp_path / "a" / name).write_text("secret")
    (env := tfvfs.Env()).mount("private", tmp_path / "a")
    env.as_fsspec().get("private://", str(tmp_path / "b"), recursive=True)
    assert (tmp_path / "b").stat().st_mode & 0o777 == 0o700
    assert (tmp_path / "b/sub/g").read_text() == "secret"


@pytest.mark.parametrize("method", ["copy", "get", "put", "mv"])
def test_the_matches_of_a_pattern_stay_in_private_folders(tmp_path, method):
    (tmp_path / "a/private").mkdir(0o700, parents=True)
    (tmp_path / "a/public").mkdir()
    for name in ("private", "public"):
        (tmp_path / "a" / name / "f").write_text(name)
    getattr(tfvfs.Env().as_fsspec(), method)(f"{tmp_path}/a/*/f", f"{tmp_path}/b/")
    assert (tmp_path / "b/private").stat().st_mode & 0o777 == 0o700
    assert (tmp_path / "b/private/f").read_text() == "private"


@pytest.mark.parametrize(("before", "after"), [(None, 8), (8, None), (8, 16)])
def test_weights_stay_private_when_their_shards_change(tmp_path, before, after):
    save = {"format": "safetensors", "overwrite": True}
    uri, arrays = tmp_path / "model.safetensors", dict.fromkeys("abcd", 1)
    tfvfs.save_checkpoint(uri, arrays, max_shard_size=before, **save)
    for path in (old := {*tmp_path.glob("model*")}):
        path.chmod(0o600)
    tfvfs.save_checkpoint(uri, arrays, max_shard_size=after, **save)
    assert (new := {*tmp_path.glob("model*")}) - old
    assert {path.stat().st_mode & 0o777 for path in new} == {0o600}
