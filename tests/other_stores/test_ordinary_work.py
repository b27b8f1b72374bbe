"""What a training job does, on real servers. Samba is left to scripts/test-stores."""

import contextlib
import logging
import os
import random
import subprocess
import sys

import numpy as np
import pytest

import tfvfs
from tests.api.test_publishing import publish, stored
from tests.filesystems.test_exclusion import (
    one_creator_wins_and_no_append_is_lost,
    one_saver_wins_and_all_are_listed,
)

LARGE = random.Random(0).randbytes(9 << 20)


@pytest.fixture
def store(real, kind):
    return real(kind)


def work_files(store, env, root):
    env.recursively_create_dir(f"{root}/data")
    for name, data in [("small", b"one"), ("large", LARGE)]:
        uri = f"{root}/data/{name}"
        env.write_bytes(uri, data)
        for piece in (b" two", b" three"):
            with env.open(uri, "ab") as file:
                file.write(piece)
            env.copy_file(uri, f"{uri}.copy")
            env.rename_file(f"{uri}.copy", uri)
        assert store.env().read_bytes(uri) == data + b" two three"
    assert env.get_matching_paths(f"{root}/d*/l?rg*") == [f"{root}/data/large"]

    env.rename_dir(f"{root}/data", f"{root}/moved")
    assert env.get_children(f"{root}/moved") == ["large", "small"]
    env.write_bytes(f"{root}/keep", b"")
    env.delete_recursively(f"{root}/moved")
    assert env.get_children(root) == ["keep"]


def work_freshness(store, env, root):
    env.recursively_create_dir(root)
    other = store.env()
    for version in (b"one", b"two", b"six"):
        other.write_bytes(f"{root}/file", version)
        assert env.read_bytes(f"{root}/file") == version


def work_live_log(store, env, root):
    env.recursively_create_dir(root)
    with env.new_writable_file(f"{root}/log") as log:
        log.append(b"0\n")
        log.sync()
        with store.env().open(f"{root}/log", "rb", follow=True) as reader:
            assert reader.read() == b"0\n"
            for line in (b"1\n", b"2\n"):
                log.append(line)
                log.sync()
                assert reader.read() == line


def work_checkpoints(store, env, root):
    for step in range(1, 4):
        tfvfs.save_checkpoint(f"{root}/run/ckpt-{step}", {"w": np.full(1 << 20, step)}, env=env)
        for old in env.get_matching_paths(f"{root}/run/ckpt-{step - 1}.*"):
            env.delete_file(old)
    with pytest.raises(tfvfs.AlreadyExistsError):
        tfvfs.save_checkpoint(f"{root}/run/ckpt-3", {"w": 0}, env=env)
    assert (tfvfs.load_checkpoint(f"{root}/run", env=store.env())["w"] == 3).all()
    names = ["checkpoint", "ckpt-3.data-00000-of-00001", "ckpt-3.index"]
    assert env.get_children(f"{root}/run") == names


@pytest.mark.parametrize("work", [work_files, work_freshness, work_live_log, work_checkpoints])
def test_ordinary_work_succeeds(store, work):
    work(store, store.env(retry_budget=20), store.new_folder())


def test_a_tree_is_copied_there_and_back(store, tmp_path):
    files = {f"new/{a}/{b}/f{c}": os.urandom(100) for a in "abcd" for b in "xyz" for c in "12"}
    for name, data in files.items():
        (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tree" / name).write_bytes(data)
    for number in range(8):
        (tmp_path / f"tree/new/empty/{number}").mkdir(parents=True)
    root = store.new_folder()
    options = [f"-o{root.partition(':')[0]}.{key}={value}" for key, value in store.options.items()]
    for source, target in [(tmp_path / "tree", root), (root, tmp_path / "back")]:
        command = [sys.executable, "-m", "tfvfs.cli", "cp", "-r", source, target, *options]
        subprocess.run(command, check=True)
    assert {name: (tmp_path / "back" / name).read_bytes() for name in files} == files
    assert sum(path.is_file() for path in (tmp_path / "back").rglob("*")) == len(files)


def test_the_capabilities_tell_what_the_server_does_with_conditions(store, caplog):
    env, root, scheme = store.env(), store.new_folder(), store.top.partition(":")[0]
    if scheme != "s3":
        assert not env.capabilities(scheme).exclusive_create
        return
    with caplog.at_level(logging.WARNING, "tfvfs"):
        first, second = env.open(f"{root}/lock", "xb"), env.open(f"{root}/lock", "xb")
        first.write(b"first")
        first.close()
        with pytest.raises(tfvfs.AlreadyExistsError):
            second.close()
    honours = store.kind == "seaweedfs"
    promises = env.capabilities("s3")
    assert promises.exclusive_create == promises.conditional_writes == honours
    assert not caplog.records
    assert (env.get_children(root), env.read_bytes(f"{root}/lock")) == (["lock"], b"first")


def test_rival_writers_lose_nothing(store):
    one_creator_wins_and_no_append_is_lost(store.env, store.new_folder())
    one_saver_wins_and_all_are_listed(store.env, store.new_folder())


def test_a_folder_is_published_again_and_replaced(store):
    env, root = store.env(), store.new_folder()
    for value in (b"1", b"2"):
        publish(env, root, {"config.json": value, "sub/weights": value, value.decode(): b""})
    publish(env, root, files := {"config.json": b"3", "sub/weights": b"3"}, replace=True)
    assert stored(store.env(), root) == files


@pytest.mark.parametrize("content", [b"weights", b""])
def test_a_write_under_a_file_never_destroys_it(store, content):
    env, root = store.env(retry_budget=3), store.new_folder()
    env.recursively_create_dir(root)
    env.write_bytes(f"{root}/model", content)
    env.write_bytes(f"{root}/other", b"other")
    for change in (
        lambda: env.write_bytes(f"{root}/model/deep/config.json", b"{}"),
        lambda: env.copy_file(f"{root}/other", f"{root}/model/copy"),
        lambda: env.create_dir(f"{root}/model/folder"),
    ):
        with contextlib.suppress(tfvfs.FailedPreconditionError):
            change()
        assert store.env().read_bytes(f"{root}/model") == content
        assert "model" in [entry.name for entry in env.scan(root) if not entry.is_directory]


def test_a_server_that_writes_in_place_does_not_claim_atomic_writes(store):
    env, root = store.env(), store.new_folder()
    env.path_exists(root)
    assert env.capabilities(root).atomic_writes == (store.kind not in ("rclone", "webdav"))
