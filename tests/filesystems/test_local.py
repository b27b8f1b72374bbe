import errno
import fcntl
import mmap
import os
import stat
import threading

import numpy as np
import pytest

import tfvfs
from tfvfs.filesystems._drivers.local import writing

env = tfvfs.Env()


def test_every_spelling_of_a_local_path_is_the_same_file(tmp_path):
    path = tmp_path / "a%20b #1?"
    env.write_bytes(path, b"data")
    for uri in (str(path), f"file://{path}", f"file://localhost{path}", f"FILE://{path}"):
        assert env.read_bytes(uri) == b"data"
    assert path.read_bytes() == b"data"


def test_the_system_resolves_a_path_through_a_link(tmp_path):
    (tmp_path / "deep/inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "deep/inner")
    env.write_bytes(f"{tmp_path}/link/../f", b"x")
    assert (tmp_path / "deep/f").read_bytes() == env.read_bytes(f"{tmp_path}/link/../f") == b"x"


def test_a_region_is_mapped_and_outlives_its_close(tmp_path):
    env.write_bytes(tmp_path / "f", bytes(range(10)))
    with env.new_read_only_memory_region(tmp_path / "f") as region:
        assert isinstance(region.data.obj, mmap.mmap) and region.data.readonly
        array = np.frombuffer(region.data, np.uint8)
    assert array.tolist() == list(range(10))


def test_sync_and_publishing_reach_the_disk(tmp_path, monkeypatch):
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (synced.append(os.fstat(fd).st_ino), fsync(fd)))
    with env.new_writable_file(tmp_path / "plain") as file:
        file.append(b"x")
        assert (tmp_path / "plain").read_bytes() == b"x"
        file.sync()
    assert synced == [(tmp_path / "plain").stat().st_ino, tmp_path.stat().st_ino]
    env.write_bytes(tmp_path / "whole", b"x")
    assert synced[-2:] == [(tmp_path / "whole").stat().st_ino, tmp_path.stat().st_ino]


@pytest.fixture(params=["unnamed", "named", "no links"])
def temporary_files(request, monkeypatch):
    """Each way in which a new file can wait for its name."""

    def refuse(*arguments, **keywords):
        raise OSError(errno.EPERM, "no hard links here")

    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    if request.param == "no links":
        monkeypatch.setattr(os, "link", refuse)


def test_replacing_follows_links_and_keeps_mode_bits(tmp_path, temporary_files):
    (tmp_path / "real").write_bytes(b"old")
    (tmp_path / "real").chmod(0o751)
    (tmp_path / "link").symlink_to("real")
    env.write_bytes(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").read_bytes() == b"new"
    assert stat.S_IMODE((tmp_path / "real").stat().st_mode) == 0o751
    assert sorted(os.listdir(tmp_path)) == ["link", "real"]


def test_exclusive_creation_has_one_winner_and_the_usual_mode(tmp_path, temporary_files):
    first, second = (env.open(tmp_path / "f", "x") for _ in range(2))
    first.write("first")
    second.write("second")
    first.close()
    with pytest.raises(FileExistsError):
        second.close()
    assert os.listdir(tmp_path) == ["f"] and (tmp_path / "f").read_text() == "first"
    (tmp_path / "usual").write_text("")
    assert (tmp_path / "f").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_pipe_is_written_and_read_directly(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    data = b"line\n" * 100_000
    writer = threading.Thread(target=env.write_bytes, args=(tmp_path / "pipe", data))
    writer.start()
    with env.open(tmp_path / "pipe", "rb") as file:
        assert file.readline() + file.read(50_000) + file.read() == data
    writer.join()
    assert stat.S_ISFIFO((tmp_path / "pipe").stat().st_mode)


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="needs Linux")
def test_kernel_files_work_and_a_full_device_is_resource_exhausted():
    assert b"Pid:" in env.read_bytes("/proc/self/status")
    with pytest.raises(tfvfs.ResourceExhaustedError):
        env.write_bytes("/dev/full", b"x")


def test_a_file_cut_in_place_is_never_taken_for_a_short_one(tmp_path):
    env.write_bytes(tmp_path / "f", bytes(100))
    with env.new_random_access_file(tmp_path / "f") as file:
        os.truncate(tmp_path / "f", 10)
        with pytest.raises(tfvfs.AbortedError):
            file.read(0, 100)


def test_deleting_never_follows_a_link(tmp_path):
    for folder in ("tree", "precious"):
        (tmp_path / folder).mkdir()
    (tmp_path / "precious/f").touch()
    for link in ("tree/link", "top", "another"):
        (tmp_path / link).symlink_to(tmp_path / "precious")
    (tmp_path / "tree/dangling").symlink_to("nowhere")
    (tmp_path / "tree/loop").symlink_to("loop")
    env.delete_recursively(tmp_path / "tree")
    env.delete_recursively(f"{tmp_path}/top/")
    with pytest.raises(tfvfs.FailedPreconditionError):
        env.delete_recursively(f"{tmp_path}/another/.")
    env.delete_file(tmp_path / "another")
    assert os.listdir(tmp_path) == ["precious"] and (tmp_path / "precious/f").exists()


def test_deleting_goes_on_past_a_failure_and_counts_what_is_left(tmp_path, monkeypatch):
    for name in ("t/a/stuck", "t/a/free", "t/b/free"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    unlink = os.unlink

    def guarded_unlink(path):
        if path.endswith("stuck"):
            raise PermissionError(errno.EACCES, "Permission denied")
        unlink(path)

    with monkeypatch.context() as patch, pytest.raises(PermissionError, match="stuck") as caught:
        patch.setattr(os, "unlink", guarded_unlink)
        env.delete_recursively(tmp_path / "t")
    assert (caught.value.undeleted_files, caught.value.undeleted_dirs) == (1, 2)
    assert sorted(p.name for p in tmp_path.rglob("*")) == ["a", "stuck", "t"]


def test_the_root_is_never_deleted(monkeypatch):
    touched = []
    with monkeypatch.context() as patch:
        for name in ("unlink", "rmdir"):
            patch.setattr(os, name, touched.append)
        patch.setattr(os, "scandir", lambda path: 1 / 0)
        for uri in ("/", "//", "file:///", "/usr/..", "memory://"):
            with pytest.raises(tfvfs.FailedPreconditionError) as caught:
                env.delete_recursively(uri)
            assert (caught.value.undeleted_files, caught.value.undeleted_dirs) == (0, 1)
    assert touched == []


@pytest.mark.parametrize("operation", [env.rename_file, env.copy_file])
def test_onto_itself_by_another_name_changes_nothing(tmp_path, operation):
    (tmp_path / "f").write_bytes(b"data")
    (tmp_path / "link").symlink_to("f")
    operation(tmp_path / "link", tmp_path / "f")
    operation(tmp_path / "f", f"file://{tmp_path}/./f")
    assert (tmp_path / "f").read_bytes() == (tmp_path / "link").read_bytes() == b"data"


def test_a_rename_across_devices_copies_and_deletes(tmp_path, monkeypatch):
    replace = os.replace

    def one_device_only(source, target):
        if source.endswith("source"):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        replace(source, target)

    monkeypatch.setattr(os, "replace", one_device_only)
    (tmp_path / "source").write_bytes(b"data")
    env.rename_file(tmp_path / "source", tmp_path / "target")
    assert os.listdir(tmp_path) == ["target"] and (tmp_path / "target").read_bytes() == b"data"


@pytest.mark.parametrize("unnamed_files", [True, False])
def test_a_mount_without_rename_is_written_in_place_with_one_warning(
    tmp_path, monkeypatch, caplog, unnamed_files
):
    def missing(*arguments, **options):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(writing, "_without_rename", set())
    if not unnamed_files:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    for name in ("rename", "replace", "link"):
        monkeypatch.setattr(os, name, missing)
    env = tfvfs.Env()
    with env.open(tmp_path / "f", "xb") as file:
        file.write(b"one")
    with pytest.raises(ZeroDivisionError), env.open(tmp_path / "f", "wb") as file:
        file.write(bytes(1 << 20))
        raise ZeroDivisionError
    assert (tmp_path / "f").read_bytes() == b"one"
    with env.new_random_access_file(tmp_path / "f") as reader:
        env.write_bytes(tmp_path / "f", b"two")
        assert reader.read(0, 3) == b"one"
    env.rename_file(tmp_path / "f", tmp_path / "g")
    for step in (1, 2):
        tfvfs.save_checkpoint(tmp_path / f"ckpt-{step}", {"w": step}, env=env)
    assert tfvfs.load_checkpoint(tmp_path)["w"] == 2 and (tmp_path / "g").read_bytes() == b"two"
    assert not [name for name in os.listdir(tmp_path) if name.startswith(".")]
    assert not env.capabilities("file").atomic_writes
    assert ["no rename" in record.message for record in caplog.records] == [True]


@pytest.mark.parametrize("works", [True, False])
def test_a_full_sync_is_asked_for_where_the_system_has_one(tmp_path, monkeypatch, works):
    def full(descriptor, command):
        calls.append(command)
        if not works:
            raise OSError(errno.ENOTSUP, "not on this mount")

    calls = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", full)
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append("fsync"))
    tfvfs.Env().write_bytes(tmp_path / "f", b"data")
    assert calls == ([51] if works else [51, "fsync"]) * 2  # The file, and its directory.
