import contextlib
import os
import re
import subprocess
from pathlib import Path

import pytest

import tfvfs
from tests.api.test_file_set import FILES, fill


def content(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def space(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


@pytest.fixture
def env(s3, tmp_path):
    return s3.new_env(tfvfs.CacheConfig(disk_dir=tmp_path / "cache", disk_max_bytes=1 << 20))


def test_a_file_and_a_folder_come_under_their_own_names(any_store):
    fill(any_store)
    with tfvfs.local_path(any_store.uri("a/1.jpg"), env=any_store.env) as path:
        assert Path(path).name == "1.jpg" and Path(path).read_bytes() == b"one"
        if any_store.kind == "local":
            assert path == any_store.uri("a/1.jpg")
        else:
            assert not os.stat(path).st_mode & 0o222
    any_store.env.write_bytes(any_store.uri("a/1.jpg"), b"new")
    with tfvfs.local_path(any_store.root + "/", env=any_store.env) as path:
        assert content(path) == {**FILES, "a/1.jpg": b"new"}
    with (
        pytest.raises(tfvfs.NotFoundError),
        tfvfs.local_path(any_store.uri("x"), env=any_store.env),
    ):
        pass


def test_processes_share_one_download_in_the_users_cache_folder(s3):
    fill(s3)
    s3.proxy.count()
    program = s3.program("with tfvfs.local_path(root, env=env) as path: print(path)")
    started = [subprocess.Popen(program, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    (path,) = {process.communicate()[0] for process in started}
    assert path.startswith(os.environ["XDG_CACHE_HOME"] + "/tfvfs/")
    assert s3.proxy.count()["GET"] == 3 + 2  # The later two show that they may read.


def test_a_copy_in_use_stays_and_only_what_changed_is_downloaded(s3, env):
    fill(s3)
    with tfvfs.local_path(s3.root, env=env) as old:
        s3.put("a/1.jpg", b"new")
        s3.proxy.count()
        with tfvfs.local_path(s3.root, env=env) as new:
            assert content(old) == FILES and content(new) == {**FILES, "a/1.jpg": b"new"}
    assert s3.proxy.count()["GET"] == 1 + 1
    with tfvfs.local_path(s3.root, env=env) as path:
        assert path == new and not os.path.exists(old)


@pytest.mark.parametrize("harm", ["write", "delete", "add"])
def test_a_copy_that_a_program_has_changed_is_not_handed_out(s3, env, harm):
    fill(s3)
    with tfvfs.local_path(s3.uri("a"), env=env) as path:
        os.chmod(path, 0o700)
        os.chmod(file := Path(path, "1.jpg"), 0o600)
        if harm == "delete":
            file.unlink()
        else:
            (file if harm == "write" else Path(path, "other")).write_bytes(b"bad")
    with tfvfs.local_path(s3.uri("a"), env=env) as path:
        assert content(path) == {"1.jpg": b"one", "2.txt": b"two"}


def test_copies_and_blocks_share_the_cap_and_none_in_use_is_evicted(s3, env, tmp_path):
    fill(s3, {name: name.encode() * 400_000 for name in "abcd"})
    with tfvfs.local_path(s3.uri("a"), env=env) as held:
        for name in "bcd":
            with tfvfs.local_path(s3.uri(name), env=env) as path:
                assert Path(path).read_bytes() == env.read_bytes(s3.uri(name))
            assert space(tmp_path / "cache") <= 1 << 20
        with (
            tfvfs.local_path(s3.uri("b"), env=env),
            pytest.raises(tfvfs.ResourceExhaustedError, match="are in use; raise disk_max_bytes"),
            tfvfs.local_path(s3.uri("c"), env=env),
        ):
            pass
        assert Path(held).read_bytes() == b"a" * 400_000
    with pytest.raises(tfvfs.ResourceExhaustedError), tfvfs.local_path(s3.root, env=env):
        pass


def test_a_file_that_changes_during_the_download_is_fetched_again(s3, env):
    s3.put("f", b"old")
    s3.proxy.inject("GET .*/f", before=lambda _: s3.put("f", b"new"))
    with tfvfs.local_path(s3.uri("f"), env=env) as path:
        assert Path(path).read_bytes() == b"new"


@pytest.mark.parametrize("keys", [["m/../x"], ["m/a//b"], ["m/a", "m/a/b"]])
def test_keys_that_no_folder_can_hold_are_refused(s3, env, keys):
    for key in keys:
        s3.put(key, b"x")
    with pytest.raises(tfvfs.InvalidArgumentError), tfvfs.local_path(s3.uri("m"), env=env):
        pass


def test_what_is_made_is_published_only_if_the_block_ends_well(any_store):
    env = any_store.env
    with pytest.raises(KeyError), tfvfs.local_path(any_store.uri("bad"), "w", env=env) as path:
        Path(path).write_bytes(b"half")
        raise KeyError
    assert not os.path.exists(path) and env.get_children(any_store.root) == []
    with tfvfs.local_path(any_store.uri("new/m.onnx"), "w", env=env) as path:
        Path(path).write_bytes(b"graph")
        Path(path + ".data").write_bytes(b"weights")
        assert not env.path_exists(any_store.uri("new/m.onnx"))
    with tfvfs.local_path(any_store.uri("new/"), "w", env=env) as path:
        os.makedirs(f"{path}/sub/empty")
        Path(path, "sub/x.json").write_bytes(b"{}")
    with tfvfs.local_path(any_store.uri("new"), env=env) as path:
        assert content(path) == {"m.onnx": b"graph", "m.onnx.data": b"weights", "sub/x.json": b"{}"}
        assert os.path.isdir(f"{path}/sub/empty")
    with (
        pytest.raises(tfvfs.FailedPreconditionError, match="nothing was made"),
        tfvfs.local_path(any_store.uri("none"), "w", env=env),
    ):
        pass
    assert env.get_children(any_store.root) == ["new"]


def test_what_cannot_be_published_is_kept(s3, env):
    s3.proxy.inject("PUT", status=403, code="AccessDenied", times=9)
    with (
        pytest.raises(tfvfs.PermissionDeniedError) as caught,
        tfvfs.local_path(s3.uri("model"), "w", env=env) as path,
    ):
        Path(path).write_bytes(b"weeks")
    assert content(re.search("kept in (.*)", str(caught.value))[1]) == {"model": b"weeks"}


def test_what_a_killed_writer_left_is_removed(s3):
    killed = s3.run("""
        import os
        with tfvfs.local_path(root + "/f", "w", env=env) as path:
            open(path, "w").close()
            print(path, end="", flush=True)
            os._exit(1)
    """)
    assert os.path.exists(killed.stdout)
    with tfvfs.local_path(s3.uri("g"), "w", env=s3.env) as path:
        Path(path).touch()
    assert s3.keys() == ["g"] and not os.path.exists(killed.stdout)


def test_a_model_that_nearly_fills_the_cap_is_not_downloaded_for_a_new_readme(s3, env, tmp_path):
    s3.put("weights", bytes(700_000))
    with contextlib.ExitStack() as stack:
        for number in range(3):
            s3.put("README", bytes([number]))
            path = stack.enter_context(tfvfs.local_path(s3.root, env=env))
            assert content(path) == {"weights": bytes(700_000), "README": bytes([number])}
    assert s3.proxy.bytes_out < 720_000
    s3.put("weights", b"1" * 700_000)
    with tfvfs.local_path(s3.root, env=env) as path:
        assert content(path)["weights"] == b"1" * 700_000 and space(tmp_path / "cache") < 720_000


def test_a_block_may_change_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tfvfs.local_path("out/model/", "w") as path:
        os.chdir(path)
        Path("f").write_bytes(b"x")
    assert content(tmp_path) == {"out/model/f": b"x"}


def test_a_local_folder_whose_files_all_get_new_names_is_aborted(tmp_path):
    def save(version):
        for name in ("encoder", "decoder"):
            (tmp_path / f"{name}-{version}.pt").write_text(name)
            (tmp_path / f"{name}-{version - 1}.pt").unlink(missing_ok=True)

    save(1)
    with pytest.raises(tfvfs.AbortedError), tfvfs.local_path(tmp_path):
        save(2)
