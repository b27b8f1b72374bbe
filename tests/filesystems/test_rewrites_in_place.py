"""Another program writes the very local file that we are reading."""

import errno
import fcntl
import os
import random
import threading

import pytest

import tfvfs
from tests.fakes import Plain, serving
from tfvfs.filesystems import SpooledWriter

SIZE = 100_000
OLD = random.Random(0).randbytes(SIZE)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "f").write_bytes(OLD)
    os.utime(tmp_path / "f", (1, 1))
    return tmp_path / "f"


@pytest.mark.parametrize("size", [SIZE // 2 + 20_000, SIZE, 2 * SIZE])
@pytest.mark.parametrize("first", [0, 30_000])
def test_a_reader_is_aborted_and_stays_so(path, size, first):
    with tfvfs.open(path, "rb") as file:
        assert file.read(first) == OLD[:first]
        path.write_bytes(random.Random(1).randbytes(size))
        for _ in range(2):
            with pytest.raises(tfvfs.AbortedError, match="rewritten"):
                file.read(20_000)


def test_a_file_that_only_grows_is_read_and_copied_to_the_length_that_it_had(path, tmp_path):
    stop = threading.Event()

    def grow():
        with open(path, "ab", buffering=0) as log:
            while not stop.wait(0.0001):
                log.write(b"line\n")

    with tfvfs.default_env().new_random_access_file(path) as file:
        (thread := threading.Thread(target=grow)).start()
        try:
            while os.path.getsize(path) < SIZE + 2000:
                assert file.read_up_to(0, 2 * SIZE) == OLD
                tfvfs.default_env().copy_file(path, tmp_path / "copy")
        finally:
            stop.set()
            thread.join()
    assert path.read_bytes().startswith((tmp_path / "copy").read_bytes())


@pytest.mark.parametrize("grows", [False, True])
def test_a_file_is_never_uploaded_half_and_half(tmp_path, grows):
    """Two bytes change, far from either end: one that was sent already, and one that was not."""
    (source := tmp_path / "f").write_bytes(bytes(40 << 20))
    os.utime(source, (1, 1))

    class Meddling(SpooledWriter):
        def write(self, data):
            with open(source, "r+b") as file:
                for offset in (1 << 20, 35 << 20, *[40 << 20] * grows):
                    os.pwrite(file.fileno(), b"x", offset)
            super().write(data)

    class Store(Plain):
        def open_write(self, path, condition):
            return Meddling(lambda file: self.store(path, file.read(), condition))

    with pytest.raises(tfvfs.AbortedError):
        serving(store := Store()).copy_file(source, "lab://f")
    assert store.files == {}


def test_a_plain_write_waits_for_a_conditional_one_where_a_lock_needs_the_right_to_write(
    path, monkeypatch
):
    def flock(descriptor, how, real=fcntl.flock):
        reads_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        if how & fcntl.LOCK_EX and reads_only:
            raise OSError(errno.EBADF, "as on NFS")
        try:
            real(descriptor, how)
        except BlockingIOError:
            waits.set()
            raise

    def replace(*names, real=os.replace):
        monkeypatch.setattr(os, "replace", real)
        plain.start()
        assert waits.wait(30)
        real(*names)

    env, waits = tfvfs.Env(), threading.Event()
    plain = threading.Thread(target=env.write_bytes, args=(path, b"plain"))
    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(os, "replace", replace)
    env.write_bytes(path, b"made from the old", if_match=env.stat(path).signature)
    plain.join()
    assert path.read_bytes() == b"plain"
