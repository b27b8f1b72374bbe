"""A path means what the user wrote, and nothing is deleted through a link."""

import contextlib
import os
from pathlib import Path

import pytest
from cloudpathlib import S3Path
from etils import epath
from upath import UPath

import tfvfs
from tests.fakes import Folder, serving
from tfvfs import gfile, latest_checkpoint, load_checkpoint, save_checkpoint


class Spelt:
    def __init__(self, text):
        self.text = text

    def __fspath__(self):
        return self.text


@pytest.mark.parametrize("path", [epath.Path, S3Path, Spelt])
def test_a_path_object_that_spells_a_uri_is_that_uri(s3, tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    env, fs = s3.env, s3.env.as_fsspec()
    assert save_checkpoint(path(s3.uri("run/c")), {"w": 1}, env=env) == s3.uri("run/c")
    assert latest_checkpoint(path(s3.uri("run")), env=env) == s3.uri("run/c")
    with tfvfs.RecordWriter(path(s3.uri("r")), env=env) as writer:
        writer.write(b"x")
    assert list(tfvfs.read_records(path(s3.uri("r")), env=env)) == [b"x"]
    assert gfile.glob(path(s3.uri("r")), env=env) == [gfile.join(path(s3.root), "r")]
    fs.pipe_file(path(s3.uri("v")), b"view")
    fs.copy(path(s3.uri("v")), path(s3.uri("copy")))
    assert s3.get("copy") == b"view" and os.listdir() == []
    with pytest.raises(tfvfs.InvalidArgumentError, match="local folder"):
        tfvfs.CacheConfig(disk_dir=path(s3.root))


def test_a_upath_is_its_uri_or_a_local_path(new_store, tmp_path):
    store = new_store("memory")
    for folder in (UPath(store.root), UPath(tmp_path)):
        save_checkpoint(folder / "c", {"w": 1})
        assert latest_checkpoint(folder) == f"{folder}/c"
        assert store.env.as_fsspec().cat_file(folder / "checkpoint")


def test_a_doubled_slash_before_a_checkpoints_name_does_not_lose_it(store):
    folder, env = store.uri("run/"), store.env
    for step in (1, 2):
        save_checkpoint(f"{folder}/c-{step}", {"w": step}, env=env)
        for spelling in (folder, folder[:-1], folder + "/", f"{folder}/c-{step}"):
            assert load_checkpoint(spelling, env=env)["w"] == step
        assert load_checkpoint(latest_checkpoint(folder + "/", env=env), env=env)["w"] == step
    assert gfile.exists(f"{folder}/c-2.index", env=env)
    with pytest.raises(tfvfs.AlreadyExistsError):
        save_checkpoint(f"{folder}c-2", {"w": 3}, env=env)


def test_a_checkpoint_that_is_stored_under_a_doubled_slash_is_found(s3):
    save_checkpoint(s3.uri("elsewhere/c"), {"w": 1}, env=s3.env)
    for name in s3.env.get_children(s3.uri("elsewhere")):
        s3.put(f"run//{name}", s3.get(f"elsewhere/{name}"))
    assert latest_checkpoint(s3.uri("run/"), env=s3.env) == s3.uri("run//c")
    assert all(load_checkpoint(s3.uri(name), env=s3.env)["w"] for name in ("run", "run//c"))


def test_a_pattern_finds_what_was_written_with_its_spelling(s3):
    for name in ("d//a", "d//sub/b", "d/plain"):
        s3.env.write_bytes(s3.uri(name), b"")
    assert s3.env.get_matching_paths(s3.uri("d//*")) == [s3.uri("d//a"), s3.uri("d//sub")]
    assert s3.env.get_matching_paths(s3.uri("d//*/*")) == [s3.uri("d//sub/b")]


REMOVALS = {
    "delete_recursively": lambda env, uri: env.delete_recursively(uri),
    "with a slash": lambda env, uri: env.delete_recursively(uri + "/"),
    "the parent": lambda env, uri: env.delete_recursively(uri.rpartition("/")[0]),
    "delete_file": lambda env, uri: env.delete_file(uri),
    "rmtree": lambda env, uri: gfile.rmtree(uri, env=env),
    "rm": lambda env, uri: env.as_fsspec().rm(uri, recursive=True),
    "rm to a depth": lambda env, uri: env.as_fsspec().rm(uri, recursive=True, maxdepth=2),
}
MOVES = {
    "rename": lambda env, uri: gfile.rename(uri, uri + "-moved", env=env),
    "to another scheme": lambda env, uri: gfile.rename(uri, "memory://moved-link", env=env),
    "mv": lambda env, uri: env.as_fsspec().mv(uri, uri + "-moved", recursive=True),
}


@pytest.mark.parametrize("scheme", ["file", "lab"])
@pytest.mark.parametrize("way", REMOVALS | MOVES)
def test_nothing_is_deleted_through_a_link(tmp_path, scheme, way):
    for name in ("data", "run"):
        (tmp_path / name).mkdir()
    (tmp_path / "data/precious").write_bytes(b"x")
    (link := tmp_path / "run/link").symlink_to(tmp_path / "data")
    with contextlib.suppress(*[tfvfs.FailedPreconditionError] if way in MOVES else []):
        (REMOVALS | MOVES)[way](serving(Folder(Path("/"))), f"{scheme}://{link}")
    assert os.listdir(tmp_path / "data") == ["precious"]
    assert way in MOVES or not link.is_symlink()


def test_a_plugin_deletes_a_link_that_leads_nowhere(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "gone")
    serving(Folder(Path("/"))).delete_recursively(f"lab://{tmp_path}/link")
    assert os.listdir(tmp_path) == []
