"""The disk tier's folder: checksummed entries that many processes share, under one size cap.

Format 1, in ``<disk_dir>/v1-<user id>/`` with mode 0700:

    xx/<rest of name>   an entry: its bytes, then the CRC32C of its name and bytes, little-endian
    ledger              the space that the entries take, and its complement: two uint64
    incoming            an entry that is being written
    evictions-v1        optional; see ``_evictions.py``

The whole copies of ``_copies.py`` lie beside that folder. They share its cap and its order of use.
``<disk_dir>/large-<user id>/`` is laid out as ``disk_dir`` is, for copies above the default cap.

A lock on byte 0 of the ledger guards every change. Locks on later bytes mark downloads. They are
POSIX record locks, which die with their process and are not inherited.
"""

import contextlib
import errno
import fcntl
import itertools
import os
import stat as modes
import struct
import sys
import threading
import time
from collections.abc import Iterable, Iterator

from tfvfs._system import logger, make_private, process
from tfvfs.cache._copies import Copies, Copy
from tfvfs.cache._evictions import Evictions

FORMAT = 1

_LEDGER = struct.Struct("<QQ")
_PAGE = 4096
_LOCK_SECONDS = 2.0
_LARGEST_RESERVE = 2 << 30
_KEPT_AFTER_EVICTION = 0.9
_SAMPLE = 32
_COPY_LOCK_SECONDS = 4.0


def _space(size: int) -> int:
    return -(-size // _PAGE) * _PAGE


def _checksum(name: str, data: bytes | memoryview) -> bytes:
    from crc32c import crc32c  # Slow to import, and most programs have no disk tier.

    return crc32c(data, crc32c(name.encode())).to_bytes(4, "little")


class DiskFolder:
    """``read``, ``write`` and the download locks never raise: trouble only costs a fetch."""

    def __init__(self, disk_dir: str) -> None:
        self.path = os.path.join(disk_dir, f"v{FORMAT}-{os.getuid()}")
        self._ledger_path = os.path.join(self.path, "ledger")
        self.copies = Copies(disk_dir)
        self._large = os.path.join(disk_dir, f"large-{os.getuid()}")
        self._evictions = Evictions(self.path)
        self._ledger = -1
        self._warned = False
        self._blocked = False
        self.shares_downloads_from = 0.0
        """Until this time, no download of another process is waited for: one has stalled."""
        self._reset_lock()
        process.after_fork(self, DiskFolder._reset_lock)

    @staticmethod
    def at(disk_dir: str | os.PathLike[str]) -> "DiskFolder":
        """One for each place in a process, since record locks belong to the process."""
        path = os.path.realpath(os.path.expanduser(disk_dir))
        if path not in _folders:
            for folder in list(_folders.values()):
                folder._close_if_deleted()
        return _folders.get(path) or _folders.setdefault(path, DiskFolder(path))

    def _close_if_deleted(self) -> None:
        if self._ledger >= 0 and not os.path.exists(self._ledger_path):
            with self._lock:
                ledger, self._ledger = self._ledger, -1
                if ledger >= 0:
                    os.close(ledger)

    def for_large_copies(self) -> "DiskFolder":
        """They have an account of their own, so that they and the blocks never evict each other."""
        return DiskFolder.at(self._large)

    def _reset_lock(self) -> None:
        self._lock = threading.RLock()

    def _entry(self, name: str) -> str:
        return f"{self.path}/{name[:2]}/{name[2:]}"

    def has(self, name: str) -> bool:
        return os.path.exists(self._entry(name))

    def remove(self, name: str) -> None:
        with contextlib.suppress(OSError):  # The ledger is put right by the next eviction.
            os.unlink(self._entry(name))

    def read(self, name: str, most: int) -> bytes | None:
        try:
            if self._ledger < 0:
                self._open()
            descriptor = os.open(self._entry(name), os.O_RDONLY | os.O_NONBLOCK)
            try:
                content = os.read(descriptor, most + 5)
                with contextlib.suppress(OSError):
                    os.utime(descriptor, ns=(time.time_ns(),) * 2)  # It marks the last use.
            finally:
                os.close(descriptor)
        except FileNotFoundError:
            return None
        except OSError as error:
            self._complain(error)
            return None
        data = content[:-4]
        return data if content[-4:] == _checksum(name, data) else None

    def write(self, name: str, data: bytes, cap: int) -> None:
        try:
            try:
                self._write(name, data, cap)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                with self._changing():  # A quota, or no inodes: the free space did not show it.
                    used = self._evict(sum(size for _, size, _ in self._scan()) // 2)
                    self._record(used)
                self._write(name, data, cap)
        except OSError as error:
            self._complain(error)

    def _write(self, name: str, data: bytes, cap: int) -> None:
        needed, incoming = _space(len(data) + 4), os.path.join(self.path, "incoming")
        if needed > cap:
            return
        with self._changing():
            if (used := self._used()) is None:
                used = self._evict(cap)
            cap = min(cap, used + self._spare_space())
            # A small entry that replaces another of its name makes the folder no fuller.
            cap += needed * (needed == _PAGE and used + needed > cap and self.has(name))
            if used + needed > cap and used:
                if not self._admits(name):
                    return
                self._evictions.make_room(cap)
                used = self._evict(max(min(cap - needed, int(cap * _KEPT_AFTER_EVICTION)), 0))
                self._record(used)
            if needed > cap:
                self._complain(OSError("its disk is nearly full, so nothing is added"))
            if used + needed > cap:  # The rest may be copies that are in use.
                return
            # Counted first: a writer that is killed leaves the ledger too high, never too low.
            self._record(used + needed)
            try:
                with open(
                    os.open(incoming, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb"
                ) as file:
                    file.writelines((data, _checksum(name, data)))
                self._place(incoming, self._entry(name), used + needed)
            except OSError:
                with contextlib.suppress(OSError):
                    os.unlink(incoming)
                    self._record(used)
                raise

    def _admits(self, name: str) -> bool:
        """The rule for scans, as in memory: an entry that was here before gets back in only if it
        was last used after what it would evict. The oldest of a sample stands for that."""
        before = None if self.has(name) else self._evictions.exchange([(name, time.time_ns())])
        if not before or before[0] is None:
            return True
        sample = [*itertools.islice(self._scan(shuffled=True), _SAMPLE), *self.copies.scan()]
        return before[0] > min(sample, default=(0,))[0]

    def new_copy(
        self,
        place: str,
        sizes: Iterable[int],
        cap: int,
        is_soft: bool = False,
        base: Copy | None = None,
        own: Iterable[int] = (),
    ) -> Copy:
        """An empty copy, with room for files of these sizes, or only for its ``own`` if it shares
        the rest with ``base``. ENOSPC if that room cannot be made. If the cap ``is_soft``, only the
        disk sets that limit."""
        whole = sum(map(_space, sizes))
        needed = sum(map(_space, own)) if base else whole
        if whole > cap and not is_soft:
            raise OSError(errno.ENOSPC, f"it needs {whole:,} bytes, and the cap is {cap:,}")
        cap += self.copies.unfinished_space(place)
        with contextlib.suppress(TimeoutError), self._changing(_COPY_LOCK_SECONDS):
            used = self._used()
            if used is None:
                used = self._evict(sys.maxsize)
            if is_soft and needed > used + (free := self._spare_space(0)):
                raise OSError(errno.ENOSPC, f"it needs {needed:,} bytes, and {free:,} are free")
            room = min(cap, used + self._spare_space())
            if needed and used + needed > room:
                used = self._evict(max(room - needed, 0))
            self._record(used)
            if is_soft and needed > (free := self._spare_space(0)):
                raise OSError(errno.ENOSPC, f"it needs {needed:,} bytes, and {free:,} are free")
            if needed and used + needed > cap and not is_soft:
                cause = f"it needs {needed:,} bytes, and {used:,} of the cap of {cap:,} are in use"
                raise OSError(errno.ENOSPC, cause)
            self._record(used + needed)
            return self.copies.new(place, whole, needed, base)
        # The ledger's holder has been stopped. The next eviction counts this copy.
        return self.copies.new(place, whole, needed, base)

    def discard(self, copy: Copy) -> None:
        """Closes a copy, and removes it unless it is in use elsewhere."""
        copy.close()
        with contextlib.suppress(OSError), self._changing():
            if (freed := self.copies.remove(copy.path)) and (used := self._used()) is not None:
                self._record(max(used - freed, 0))

    def forget_evictions(self) -> None:
        """Lets every entry in again, as one that was never here."""
        if os.path.isdir(self.path):
            with contextlib.suppress(OSError), self._changing():
                self._evictions.forget()

    def _spare_space(self, most_reserved: int = _LARGEST_RESERVE) -> int:
        """The free space, less what is left for other programs. It may be negative."""
        disk = os.fstatvfs(self._ledger)
        if not disk.f_blocks:  # Some mounts do not say.
            return sys.maxsize
        reserve = min(disk.f_blocks * disk.f_frsize // 5, most_reserved)
        return disk.f_bavail * disk.f_frsize - reserve

    def _place(self, incoming: str, entry: str, used: int) -> None:
        try:
            replaced = _space(os.stat(entry).st_size)
        except FileNotFoundError:
            replaced = 0
            with contextlib.suppress(FileExistsError):
                os.mkdir(os.path.dirname(entry), 0o700)
        os.replace(incoming, entry)
        if replaced:
            self._record(max(used - replaced, 0))

    def try_lock(self, start: int, count: int) -> bool:
        """Claims a download. False only if another process has part of it."""
        try:
            fcntl.lockf(self._open(), fcntl.LOCK_EX | fcntl.LOCK_NB, count, start)
        except (BlockingIOError, PermissionError):
            return self._ledger < 0
        except OSError as error:
            self._complain(error)
        return True

    def unlock(self, start: int, count: int) -> None:
        with contextlib.suppress(OSError, ValueError):
            fcntl.lockf(self._ledger, fcntl.LOCK_UN, count, start)

    def usage(self) -> tuple[int, int]:
        """The number of entries, and the space that they take."""
        found = [*self._scan(), *self.copies.scan()] if os.path.isdir(self.path) else []
        sizes = [size for _, size, _ in found]
        count, space = self.for_large_copies().usage() if os.path.isdir(self._large) else (0, 0)
        return len(sizes) + count, sum(sizes) + space

    def clear(self) -> None:
        if os.path.isdir(self._large):
            self.for_large_copies().clear()
        if os.path.isdir(self.path):
            with self._changing():
                self._evictions.forget()
                self._record(self._evict(0))

    def _open(self) -> int:
        """The ledger's descriptor. It stays open: closing any would drop all our locks."""
        with self._lock:
            with contextlib.suppress(FileNotFoundError):  # Somebody may have deleted the folder.
                if self._ledger >= 0 and os.path.samestat(
                    os.fstat(self._ledger), os.stat(self._ledger_path)
                ):
                    return self._ledger
            if self._ledger >= 0:
                os.close(self._ledger)
                self._ledger = -1
            make_private(self.path)
            self._ledger = os.open(self._ledger_path, os.O_RDWR | os.O_CREAT, 0o600)
            return self._ledger

    @contextlib.contextmanager
    def _changing(self, patience: float = 0) -> Iterator[None]:
        with self._lock:
            self._open()
            # A process that is stopped keeps the lock. It is waited for once, not for each block.
            deadline = time.monotonic() + (patience or (0 if self._blocked else _LOCK_SECONDS))
            while not self.try_lock(0, 1):
                if time.monotonic() >= deadline:
                    self._blocked = True
                    raise TimeoutError("another process has kept the folder locked")
                time.sleep(0.0005)
            self._blocked = False
            try:
                yield
            finally:
                self.unlock(0, 1)

    def _used(self) -> int | None:
        used, complement = _LEDGER.unpack(
            os.pread(self._ledger, _LEDGER.size, 0).ljust(_LEDGER.size)
        )
        return int(used) if used + complement == 2**64 - 1 else None

    def _record(self, used: int) -> None:
        os.pwrite(self._ledger, _LEDGER.pack(used, 2**64 - 1 - used), 0)

    def _scan(self, shuffled: bool = False) -> Iterator[tuple[int, int, str]]:
        groups = list(os.scandir(self.path))
        first = os.urandom(1)[0] % len(groups) if shuffled else 0
        for group in groups[first:] + groups[:first]:
            for entry in list(os.scandir(group)) if group.is_dir(follow_symlinks=False) else ():
                with contextlib.suppress(FileNotFoundError):
                    found = entry.stat(follow_symlinks=False)
                    if not modes.S_ISDIR(found.st_mode):
                        yield found.st_mtime_ns, _space(found.st_size), entry.path

    def _evict(self, target: int) -> int:
        """Deletes the least recently used entries, and returns the true space of the rest."""
        entries = sorted([*self._scan(), *self.copies.scan()])
        used, evicted = sum(size for _, size, _ in entries) + self._evictions.size(), []
        for last_used, size, path in entries:
            if used <= target and target:
                break
            if path.startswith(self.copies.path):
                used -= self.copies.remove(path)
                continue
            os.unlink(path)
            evicted.append((path[len(self.path) :].replace("/", ""), last_used))
            used -= size
        self._evictions.exchange(evicted)
        return used

    def _complain(self, error: OSError) -> None:
        if not self._warned:
            self._warned = True
            logger().warning("the disk cache in %s is not working fully: %s", self.path, error)


_folders: dict[str, DiskFolder] = {}
