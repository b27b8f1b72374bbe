"""Writers of local files: in place, or all at once by a rename."""

import contextlib
import errno
import fcntl
import functools
import os
import re
import shutil
import stat as modes
import time
import zlib
from collections.abc import Callable, Iterator
from typing import IO

from tfvfs.filesystems import ALWAYS, Access, Condition, DriverContext, Writer, changed
from tfvfs.filesystems._drivers.access import PermittingWriter
from tfvfs.filesystems._drivers.local import locking, permissions
from tfvfs.filesystems._drivers.local.reading import is_being_read, statistics

_LOCK_SECONDS = 30
_FLUSH_BYTES = 16 << 20
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.EROFS)  # Pipes, devices, some mounts.
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EMLINK)
_NO_RENAME = (errno.ENOSYS, errno.ENOTSUP)
_without_rename: set[int] = set()
"""The devices that have turned out to have no rename, as Mountpoint for S3 has none."""
_STANDARD_STREAM = re.compile(r"/dev/std(out|err)|/(dev|proc/self)/fd/[12]")
_OPEN_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+")


def _sync(descriptor: int) -> None:
    if hasattr(fcntl, "F_FULLFSYNC"):  # On macOS, fsync leaves the bytes in the drive's cache.
        with contextlib.suppress(OSError):  # Not every mount can do more.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


def sync_directory(path: str) -> None:
    """Makes a new name in this directory survive a power cut."""
    try:
        descriptor = os.open(path or ".", os.O_RDONLY)
    except PermissionError:  # A drop box: writable, but not readable.
        return
    try:
        _sync(descriptor)
    finally:
        os.close(descriptor)


def promote(staged: str, path: str) -> None:
    """Puts a staged file in place as a write would: through a link."""
    path = os.path.realpath(path)
    os.replace(staged, path)
    sync_directory(os.path.dirname(path))


class _Output:
    """A descriptor with no buffer, so a forked child has nothing to flush into it."""

    _descriptor = -1

    def write(self, data: memoryview) -> None:
        while data:
            data = data[os.write(self._descriptor, data[: 1 << 30]) :]

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)


class InPlaceWriter(_Output, Writer):
    """A plain file: each write is seen at once."""

    def __init__(self, path: str, truncate: bool) -> None:
        if truncate and is_being_read(path):
            # A new file, so that our readers keep theirs.
            open_writer(path, ALWAYS, lambda: None).commit()
        flags = os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if truncate else os.O_APPEND)
        self._descriptor = os.open(path, flags, 0o666)
        self._unsynced_directory: str | None = os.path.dirname(os.path.realpath(path))
        self.start = os.fstat(self._descriptor).st_size

    def sync(self) -> None:
        _sync(self._descriptor)
        if self._unsynced_directory is not None:
            with contextlib.suppress(FileNotFoundError):
                sync_directory(self._unsynced_directory)
            self._unsynced_directory = None

    def commit(self) -> None:
        self._close()

    abort = commit


def open_writer(path: str, condition: Condition, in_place: Callable[[], object]) -> Writer:
    """``in_place`` is called if the mount turns out to have no rename."""
    if condition.if_absent and os.path.lexists(path):
        raise FileExistsError(errno.EEXIST, "the file exists")
    try:
        old = os.stat(path)
    except FileNotFoundError:
        if not path or path.endswith("/"):
            raise
        return _whole_writer(os.path.realpath(path), None, condition, in_place)
    if (
        not modes.S_ISREG(old.st_mode)
        or _OPEN_DESCRIPTOR.fullmatch(os.path.abspath(path))
        or os.path.realpath(path).startswith(("/proc/", "/sys/"))
    ):
        return _DirectWriter(path)
    if not os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids):
        raise PermissionError(errno.EACCES, "the file is read-only")
    return _whole_writer(os.path.realpath(path), permissions.access_of(path), condition, in_place)


def _whole_writer(
    path: str, old: Access | None, condition: Condition, in_place: Callable[[], object]
) -> Writer:
    if _without_rename and os.stat(os.path.dirname(path)).st_dev in _without_rename:
        in_place()
        return PermittingWriter(functools.partial(_write_in_place, path, condition))
    return _ReplacingWriter(path, old, condition, in_place)


def _write_in_place(
    path: str, condition: Condition, content: IO[bytes], like: Access | None, limit: Access | None
) -> str | None:
    if condition.if_match is not None and not (
        os.path.exists(path) and statistics(os.stat(path)).signature == condition.if_match
    ):
        raise changed()
    if like is None and os.path.exists(path):
        like = permissions.access_of(path)
    if not condition.if_absent and is_being_read(path):
        os.unlink(path)  # A new file, so that our readers keep theirs.
    with open(path, "xb" if condition.if_absent else "wb") as file:
        permissions.permit(file.fileno(), like, limit)
        shutil.copyfileobj(content, file, 8 << 20)
        file.flush()
        _sync(file.fileno())
    return statistics(os.stat(path)).signature


class _DirectWriter(_Output, Writer):
    """A device, a pipe or an open stream, which a rename would replace instead of writing to."""

    def __init__(self, path: str) -> None:
        # Standard output that is redirected to a file keeps what it already holds.
        keep = _STANDARD_STREAM.fullmatch(os.path.abspath(path))
        self._descriptor = os.open(path, os.O_WRONLY | (os.O_APPEND if keep else os.O_TRUNC))

    def commit(self) -> None:
        self._close()

    abort = commit


class _ReplacingWriter(_Output, Writer):
    """Writes beside the file, and renames over it once all is on disk.

    On Linux the new file has no name until then, so no listing shows it. Only a file that has a
    name can be renamed, so a kill in the moment between those two calls leaves a hidden
    ``.tfvfs-*.tmp``, which the next write of that file removes. Elsewhere it has such a name
    from the start.
    """

    def __init__(
        self, path: str, old: Access | None, condition: Condition, in_place: Callable[[], object]
    ) -> None:
        self._path, self._in_place = path, in_place
        self._condition = condition
        self._directory = os.path.dirname(path)
        self._temporary: str | None = None
        self._replaces = old is not None
        self._like = old
        self._limit: Access | None = None
        self._unflushed = 0
        mode = 0o666 if old is None else 0o600
        if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                self._descriptor = os.open(self._directory, os.O_RDWR | os.O_TMPFILE, mode)
        if self._descriptor < 0:
            self._open_named(mode)

    def permit(self, like: Access | None, limit: Access | None) -> None:
        self._like, self._limit = like or self._like, limit
        if self._temporary is not None and not self._replaces:
            # Others could have opened it already, so a private one takes its place.
            permissions.permit(self._descriptor, like, limit)
            self._like = permissions.access_of(self._descriptor)
            self.abort()
            self._open_named(0o600)

    def write(self, data: memoryview) -> None:
        super().write(data)
        self._unflushed += len(data)
        if self._unflushed >= _FLUSH_BYTES and hasattr(os, "posix_fadvise"):
            # This has Linux start writing it out, so that the commit does not wait for all of it.
            with contextlib.suppress(OSError):
                end, count = os.lseek(self._descriptor, 0, os.SEEK_CUR), self._unflushed
                os.posix_fadvise(self._descriptor, end - count, count, os.POSIX_FADV_DONTNEED)
            self._unflushed = 0

    def read_back(self, offset: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, offset)

    def _new_name(self) -> str:
        return os.path.join(self._directory, DriverContext.temporary_name())

    def _open_named(self, mode: int) -> None:
        name = self._new_name()
        self._descriptor = os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
        self._temporary = name

    def commit(self) -> str | None:
        self._finish_content()
        DriverContext.check_cancelled()
        try:
            return self._publish()
        except OSError as error:
            if error.errno not in _NO_RENAME:
                raise
        _without_rename.add(os.stat(self._directory).st_dev)
        self._in_place()
        DriverContext.logger().warning(
            "the mount of %s has no rename, so its files are written in place: a crash during a "
            "close can leave part of one",
            self._directory,
        )
        with open(self._temporary or os.dup(self._descriptor), "rb") as content:
            content.seek(0)
            signature = _write_in_place(
                self._path, self._condition, content, self._like, self._limit
            )
        with contextlib.suppress(OSError):  # It may have no delete either.
            self.abort()
        return signature

    def _publish(self) -> str:
        with self._while_unchanged():
            signature = statistics(os.fstat(self._descriptor)).signature
            if self._temporary is None:
                try:
                    self._publish_unnamed()
                except _CannotName:
                    self._copy_to_named()
                    signature = statistics(os.fstat(self._descriptor)).signature
            if self._temporary is not None:
                self._close()  # Some mounts report a failed write only here.
                self._publish_named(self._temporary)
        self._close()
        sync_directory(self._directory)
        return str(signature)

    def _finish_content(self) -> None:
        if self._like or self._limit:
            permissions.permit(self._descriptor, self._like, self._limit)
        _sync(self._descriptor)

    @contextlib.contextmanager
    def _while_unchanged(self) -> Iterator[None]:
        """Keeps ``if_match``: writers take turns, by a lock on the old file."""
        if self._condition.if_match is None:
            with locking.between_conditional_writers(self._path if self._replaces else None):
                yield
            return
        try:
            old = os.open(self._path, os.O_WRONLY)
        except FileNotFoundError:
            raise changed() from None
        try:
            deadline = time.monotonic() + _LOCK_SECONDS
            while DriverContext.try_lock(old) is False:
                if time.monotonic() > deadline:
                    raise TimeoutError("another program keeps the file locked")
                time.sleep(0.002)
            now = os.fstat(old)
            if statistics(now).signature != self._condition.if_match or not locking.names(
                self._path, old
            ):
                raise changed()
            # Inodes are reused and clocks are coarse, so an old signature could come back.
            if os.fstat(self._descriptor).st_mtime_ns <= now.st_mtime_ns:
                with contextlib.suppress(OSError):
                    os.utime(self._descriptor, ns=(now.st_atime_ns, now.st_mtime_ns + 1000))
            yield
        finally:
            DriverContext.unlock(old)
            os.close(old)

    def _link(self, name: str) -> bool:
        """Gives the unnamed file that name. False if it is taken."""
        try:
            # Only with a directory descriptor does Python call linkat, which follows the link.
            source = f"/proc/self/fd/{self._descriptor}"
            os.link(source, name, src_dir_fd=self._descriptor, follow_symlinks=True)
        except FileExistsError:
            return False
        except OSError:
            raise _CannotName from None
        return True

    def _publish_unnamed(self) -> None:
        if not self._replaces and self._link(self._path):
            return
        if self._condition.if_absent:
            raise FileExistsError(errno.EEXIST, "the file exists")
        # Every writer of a file uses one name, and locks what it puts there. So a file of that
        # name which is not locked was left by a writer that was killed.
        tag = zlib.crc32(os.fsencode(os.path.basename(self._path)))
        name = os.path.join(self._directory, f".tfvfs-{tag:08x}.tmp")
        try:
            if not (
                DriverContext.try_lock(self._descriptor)
                and locking.free_up(name)
                and self._link(name)
            ):
                name = self._new_name()
                if not self._link(name):
                    raise _CannotName
            os.replace(name, self._path)
        except BaseException:
            if locking.names(name, self._descriptor):
                os.unlink(name)
            raise
        finally:
            DriverContext.unlock(self._descriptor)

    def _copy_to_named(self) -> None:
        unnamed = self._descriptor
        self._open_named(0o600)
        try:
            self._like = permissions.access_of(unnamed)
            os.lseek(unnamed, 0, os.SEEK_SET)
            while data := os.read(unnamed, 8 << 20):
                self.write(memoryview(data))
        finally:
            os.close(unnamed)
        self._finish_content()

    def _publish_named(self, name: str) -> None:
        if not self._condition.if_absent:
            os.replace(name, self._path)
            return
        try:
            os.link(name, self._path)
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS:
                raise
            # A first rename shows that there is one, before an empty file claims the name.
            os.replace(name, moved := self._new_name())
            self._temporary = moved
            os.close(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
            os.replace(moved, self._path)
        else:
            os.unlink(name)

    def abort(self) -> None:
        try:
            self._close()
        finally:
            if self._temporary is not None:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(self._temporary)


class _CannotName(Exception):
    """Some sandboxes make unnamed files, but cannot name them."""
