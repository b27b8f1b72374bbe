"""The folder of whole files and trees that ``local_path`` hands out.

Format 1, in ``<disk_dir>/copies-v1-<user id>/`` with mode 0700:

    <place>/lock              held by whoever looks for a copy of that place, or makes one. Its
                              holder touches it each second, and is passed over if it stops
    <place>/<random>/lease    "<size> <own size> <base>". While the copy named base exists, the two
                              share files, and only the own size counts. Each user holds a shared
                              lock on the lease, and its mtime is the last use
    <place>/<random>/manifest.json    what the copy holds; written last
    <place>/<random>/checksums-v1.json    optional: the CRC32C of each file, by its name
    <place>/<random>/reader-v1-<hash>     optional and empty: these credentials could read it all
    <place>/<random>/content/<name>   the file or the tree

A place is a hash of the store and the URI. The locks are ``flock``'s, which die with their process.
"""

import contextlib
import errno
import functools
import hashlib
import itertools
import json
import os
import shutil
from collections.abc import Iterator
from typing import Any

from tfvfs._system import liveness, locks, logger, make_private

_STOPPED_SECONDS = 4
_CHECKSUMS = "checksums-v1.json"


def _locked(path: str, shared: bool = False, create: bool = False) -> int | None:
    """A descriptor that has the lock. None if the file is gone, or another has the lock."""
    try:
        descriptor = os.open(path, os.O_RDWR | (os.O_CREAT if create else 0), 0o600)
    except (FileNotFoundError, NotADirectoryError):
        return None
    with contextlib.ExitStack() as failing, contextlib.suppress(FileNotFoundError):
        failing.callback(os.close, descriptor)
        if (taken := locks.try_lock(descriptor, shared)) is None:
            raise OSError(errno.ENOLCK, "its mount has no locks")
        if taken and os.path.samestat(os.stat(path), os.fstat(descriptor)):
            failing.pop_all()
            return descriptor
    return None


def _names(folder: str) -> list[str]:
    try:
        return [os.path.join(folder, name) for name in os.listdir(folder) if name[-4:] != "lock"]
    except (FileNotFoundError, NotADirectoryError):
        return []


def remove_tree(path: str) -> None:
    """Also one that is read-only."""
    for folder, _, _ in os.walk(path):
        with contextlib.suppress(OSError):
            os.chmod(folder, 0o700)
    shutil.rmtree(path, ignore_errors=True)


class Copy:
    """One copy, which is not removed until ``close``."""

    def __init__(self, path: str, lease: int) -> None:
        self.path, self._lease = path, lease
        self.content = os.path.join(path, "content")

    def manifest(self) -> Any:
        """None if the copy was never finished."""
        return self._load("manifest.json")

    def checksums(self) -> dict[str, int]:
        found = self._load(_CHECKSUMS)
        return found if isinstance(found, dict) else {}

    def keep_checksums(self, checksums: dict[str, int]) -> None:
        self._save(_CHECKSUMS, checksums)

    def finish(self, manifest: object) -> None:
        self._save("manifest.json", manifest)

    def was_read_by(self, reader: str) -> bool:
        return os.path.exists(os.path.join(self.path, f"reader-v1-{reader}"))

    def note_reader(self, reader: str) -> None:
        open(os.path.join(self.path, f"reader-v1-{reader}"), "w").close()

    def _load(self, name: str) -> Any:
        try:
            with open(os.path.join(self.path, name), "rb") as file:
                return json.load(file)
        except (FileNotFoundError, ValueError):
            return None

    def _save(self, name: str, value: object) -> None:
        with open(os.path.join(self.path, name), "w") as file:
            json.dump(value, file)

    def touch(self) -> None:
        os.utime(self._lease)

    def close(self) -> None:
        """A child that was forked meanwhile keeps its share of the lease."""
        lease, self._lease = self._lease, -1
        if lease >= 0:
            os.close(lease)


class Copies:
    def __init__(self, disk_dir: str) -> None:
        self.path = os.path.join(disk_dir, f"copies-v1-{os.getuid()}")

    @contextlib.contextmanager
    def place(self, *identity: object) -> Iterator[str]:
        """The folder for the copies of one URI. Other threads and processes wait for it, unless the
        one that has it has been stopped. All that they lose then is a shared download."""
        name = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:40]
        place = os.path.join(self.path, name)
        if (lock := self._wait_for(place)) is None:
            yield place
            return
        try:
            os.utime(lock)
            with liveness.Heartbeat(functools.partial(os.utime, f"{place}/lock"), 1):
                yield place
        finally:
            locks.unlock(lock)
            os.close(lock)
            self._tidy(place)

    def _wait_for(self, place: str) -> int | None:
        path, watch = os.path.join(place, "lock"), liveness.Watch(None)
        for number in itertools.count():
            make_private(self.path)
            os.makedirs(place, exist_ok=True)
            if (lock := _locked(path, create=True)) is not None:
                return lock
            with contextlib.suppress(FileNotFoundError):
                watch.note(os.stat(path).st_mtime_ns)
            if watch.silence > _STOPPED_SECONDS:
                break
            liveness.pause(number, 0.05)
        logger().warning("another process has stopped in the middle of a download to %s", place)
        return None

    def held(self, place: str) -> list[Copy]:
        leases = {one: _locked(f"{one}/lease", shared=True) for one in _names(place)}
        return [Copy(path, lease) for path, lease in leases.items() if lease is not None]

    def new(self, place: str, size: int, own: int, base: Copy | None) -> Copy:
        lease = None
        while lease is None:  # An eviction takes a folder that has no lease yet for a crash's.
            with contextlib.suppress(FileNotFoundError):
                os.makedirs((path := os.path.join(place, os.urandom(8).hex())) + "/content")
                lease = _locked(f"{path}/lease", shared=True, create=True)
        os.write(lease, f"{size} {own} {os.path.basename(base.path) if base else '-'}".encode())
        return Copy(path, lease)

    def unfinished_space(self, place: str) -> int:
        """What the downloads of stopped processes have reserved there."""
        unfinished = (one for one in _names(place) if not os.path.exists(f"{one}/manifest.json"))
        return sum(self._measure(path)[1] for path in unfinished)

    def scan(self) -> Iterator[tuple[int, int, str]]:
        return (self._measure(path) for place in _names(self.path) for path in _names(place))

    def _measure(self, path: str) -> tuple[int, int, str]:
        """A copy's last use, its size and its path."""
        try:
            with open(f"{path}/lease", "rb") as lease:
                size, own, base = lease.read().decode().split()
                shares = os.path.exists(os.path.join(os.path.dirname(path), base, "lease"))
                return os.fstat(lease.fileno()).st_mtime_ns, int(own if shares else size), path
        except (OSError, ValueError):  # A crash left it, so it goes first.
            return 0, 0, path

    def remove(self, path: str) -> int:
        """The space that this frees: none if it is in use. The caller holds the lock of the disk
        tier's folder."""
        before = self._space_at(place := os.path.dirname(path))
        lease = _locked(f"{path}/lease", create=True)
        if lease is None:
            return 0
        try:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{path}/manifest.json")
            remove_tree(path)
        finally:
            os.close(lease)
        with contextlib.suppress(OSError):  # NFS keeps a file for as long as it is open.
            os.rmdir(path)
        self._tidy(place)
        return before - self._space_at(place)

    def _space_at(self, place: str) -> int:
        return sum(self._measure(path)[1] for path in _names(place))

    def _tidy(self, place: str) -> None:
        if (lock := _locked(f"{place}/lock")) is not None:
            with contextlib.suppress(OSError):
                if not _names(place):
                    os.unlink(f"{place}/lock")
                    os.rmdir(place)
            locks.unlock(lock)
            os.close(lock)
