"""What others write in a folder after its publisher was killed is theirs, and stays."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import tfvfs
from tests.api.test_publishing import SHARDED, publish

KILLER = """
import os, sys, tfvfs
from tfvfs.filesystems._folders.finishing import Hold
from tfvfs.filesystems._folders.uploading import Uploader
from tests.api.test_publishing import publish

def dying(method, at):
    return lambda self, *names: os._exit(9) if at(*names) else method(self, *names)

Uploader.write = dying(Uploader.write, lambda name, place, *_: place == sys.argv[1])
Hold._move = dying(Hold._move, lambda name: name == sys.argv[1])
"""
MODEL = {"model.safetensors": b"1", "tokenizer.json": b"1", "config.json": b"1"}


def kill(at, code):
    root = Path(__file__).parents[2]
    assert subprocess.run([sys.executable, "-c", KILLER + code, at], cwd=root).returncode == 9


def kill_publisher(folder, files, at):
    kill(at, f"publish(tfvfs.Env(), {str(folder)!r}, {files!r})")


def seen(folder):
    """What readers get, before and after a later writer has tidied up."""
    before = read(folder)
    publish(tfvfs.Env(), folder, {"README": b""})
    assert read(folder) == {**before, "README": b""}
    assert not list(folder.rglob(".tfvfs-*"))
    return before


def read(folder):
    with tfvfs.local_path(folder) as path:
        files = (file for file in Path(path).rglob("*") if file.is_file())
        return {str(f.relative_to(path)): f.read_bytes() for f in files if ".tfvfs-" not in f.name}


def test_another_programs_model_is_not_taken_for_the_unfinished_one(tmp_path):
    kill_publisher(tmp_path, MODEL, "tokenizer.json")
    theirs = {"model.safetensors": b"2", "config.json": b"2"}
    for name, data in theirs.items():
        (tmp_path / name).write_bytes(data)
    assert seen(tmp_path) == theirs


def test_nor_is_a_file_that_came_long_after(tmp_path):
    kill_publisher(tmp_path, MODEL, "tokenizer.json")
    os.utime(file := tmp_path / "model.safetensors", (file.stat().st_mtime + 3600,) * 2)
    assert seen(tmp_path) == {"model.safetensors": b"1"}


def test_nor_is_one_with_other_bytes(tmp_path):
    kill_publisher(tmp_path, MODEL, "tokenizer.json")
    (tmp_path / "model.safetensors").write_bytes(b"2")
    assert seen(tmp_path) == {"model.safetensors": b"2"}


def test_a_subfolder_that_was_published_since_stays(tmp_path):
    tree = {f"unet/{name}": data for name, data in MODEL.items()}
    kill_publisher(tmp_path, {**tree, "model_index.json": b"1"}, "model_index.json")
    with pytest.raises(tfvfs.NotFoundError):
        read(tmp_path / "unet")
    publish(tfvfs.Env(), tmp_path / "unet", dict.fromkeys(MODEL, b"2"))
    assert seen(tmp_path) == dict.fromkeys(tree, b"2")


@pytest.mark.parametrize("at", ["model.safetensors", "config.json"])
def test_one_file_that_was_published_since_stays(tmp_path, at):
    kill_publisher(tmp_path, MODEL, at)
    with tfvfs.local_path(tmp_path / "model.safetensors", "w") as path:
        Path(path).write_bytes(b"2")
    assert seen(tmp_path) == {"model.safetensors": b"2"}


def test_finishing_a_commit_keeps_newer_files_under_names_that_were_free(tmp_path):
    publish(tfvfs.Env(), tmp_path, {"config.json": b"0"})
    kill_publisher(tmp_path, MODEL, "model.safetensors")
    assert read_one(tmp_path / "config.json") == b"1"  # Not its stand-in.
    for name in MODEL:
        (tmp_path / name).write_bytes(b"2")
    assert seen(tmp_path) == dict.fromkeys(MODEL, b"2")


def read_one(file):
    with tfvfs.local_path(file) as path:
        return Path(path).read_bytes()


def test_a_local_reader_is_told_of_half_a_commit(tmp_path):
    files = {"weights.pt": b"1", "tokenizer.json": b"1"}
    publish(tfvfs.Env(), tmp_path, files)
    with pytest.raises(tfvfs.AbortedError), tfvfs.local_path(tmp_path):
        kill_publisher(tmp_path, dict.fromkeys(files, b"2"), "tokenizer.json")


def test_an_unpublished_step_is_not_the_latest(tmp_path):
    step = {"__0_0.distcp": b"1", ".metadata": b"1", "config.json": b"1"}
    publish(tfvfs.Env(), tmp_path / "step-1", step)
    kill_publisher(tmp_path / "step-2", step, "config.json")
    assert tfvfs.latest_checkpoint(tmp_path) == str(tmp_path / "step-1")


def test_one_file_of_weights_is_refused_beside_shards(any_store):
    publish(any_store.env, any_store.uri("m"), SHARDED)
    with (
        pytest.raises(tfvfs.FailedPreconditionError, match="earlier save"),
        tfvfs.local_path(any_store.uri("m/model.safetensors"), "w", env=any_store.env) as path,
    ):
        Path(path).write_bytes(b"2")


def test_a_repeated_mv_ends_in_the_same_target(tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    publish(tfvfs.Env(), source, MODEL)
    other_disk = "def no(*_): raise tfvfs.UnimplementedError('')\n"
    other_disk += (
        "from tfvfs.filesystems._drivers.local.driver import LocalDriver as d; d.rename_dir = no\n"
    )
    kill(
        "config.json", f"{other_disk}tfvfs.default_env().rename_dir(*{[str(source), str(target)]})"
    )
    subprocess.run([Path(sys.executable).with_name("tfvfs"), "mv", source, target], check=True)
    assert read(target) == MODEL and not source.exists()
