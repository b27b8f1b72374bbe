"""The locks by which writers of one local file take turns."""

import contextlib
import functools
import os
import time
from collections.abc import Iterator

from tfvfs.filesystems import DriverContext

_COURTESY_SECONDS = 1
# With these options of Lustre and NFS, a lock keeps out only this machine's writers.
_LOCAL_LOCKS = {"localflock", "nolock", "local_lock=flock", "local_lock=all"}


def _open_to_lock(path: str, flags: int = 0) -> int:
    """On NFS, an exclusive lock needs a descriptor that may write."""
    try:
        return os.open(path, os.O_WRONLY | os.O_NONBLOCK | flags)
    except OSError:  # It may be read-only, or a program that is running.
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK | flags)


def has_locks(path: str) -> bool:
    """Whether a lock on this file keeps out all its writers."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:  # The write will find out what is wrong.
        return True
    try:
        if DriverContext.try_lock(descriptor, shared=True) is None:
            return False
        return not _locks_locally(os.fstat(descriptor).st_dev)
    except OSError:
        return False
    finally:
        DriverContext.unlock(descriptor)
        os.close(descriptor)


@functools.cache
def _locks_locally(device: int) -> bool:
    number = f"{os.major(device)}:{os.minor(device)}"
    with contextlib.suppress(OSError), open("/proc/self/mountinfo", errors="replace") as mounts:
        for fields in map(str.split, mounts):
            if fields[2] == number:
                return bool(_LOCAL_LOCKS & {*fields[-1].split(",")})
    return False


@contextlib.contextmanager
def between_conditional_writers(path: str | None) -> Iterator[None]:
    """Has the file's lock, so that a write is not undone by one that has checked its condition
    already. The lock may be another program's, so it waits only briefly."""
    deadline = time.monotonic() + _COURTESY_SECONDS
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            while path is not None and time.monotonic() < deadline:
                held.callback(os.close, old := _open_to_lock(path))
                held.callback(DriverContext.unlock, old)
                if DriverContext.try_lock(old) is not False and names(path, old):
                    break
                held.close()
                time.sleep(0.002)
        yield


def names(path: str, descriptor: int) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(descriptor))
    except FileNotFoundError:
        return False


def free_up(name: str) -> bool:
    """Removes what a killed writer left under this name. False if a live one has it."""
    try:
        found = _open_to_lock(name, os.O_NOFOLLOW)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    try:
        with contextlib.suppress(OSError):
            if DriverContext.try_lock(found) and names(name, found):
                os.unlink(name)
                return True
        return False
    finally:
        DriverContext.unlock(found)
        os.close(found)
