"""Writers of local files: in place, or all at once by a rename."""

import contextlib
import errno
import os
import re
import stat as modes

from tfvfs.filesystems._driver import Writer
from tfvfs.filesystems._local.reading import is_being_read
from tfvfs.filesystems._sinks import Sink

_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.EROFS)  # Pipes, devices, some mounts.
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EMLINK)
_STANDARD_STREAM = re.compile(r"/dev/std(out|err)|/(dev|proc/self)/fd/[12]")
_OPEN_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+")


def _sync(descriptor: int) -> None:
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


class PlainSink(_Output, Sink):
    """A plain file: each write is seen at once."""

    in_place = True

    def __init__(self, path: str, truncate: bool) -> None:
        if truncate and is_being_read(path):
            open_writer(path, False).commit()  # A new file, so that our readers keep theirs.
        flags = os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if truncate else os.O_APPEND)
        self._descriptor = os.open(path, flags, 0o666)
        self._unsynced_directory: str | None = os.path.dirname(os.path.realpath(path))
        self.position = os.fstat(self._descriptor).st_size

    def write(self, data: memoryview) -> None:
        super().write(data)
        self.position += len(data)

    def sync(self) -> None:
        _sync(self._descriptor)
        if self._unsynced_directory is not None:
            with contextlib.suppress(FileNotFoundError):
                sync_directory(self._unsynced_directory)
            self._unsynced_directory = None

    def close(self) -> None:
        self._close()

    abort = close


def open_writer(path: str, exclusive: bool) -> Writer:
    if exclusive and os.path.lexists(path):
        raise FileExistsError(errno.EEXIST, "the file exists")
    try:
        old = os.stat(path)
    except FileNotFoundError:
        if not path or path.endswith("/"):
            raise
        return _ReplacingWriter(os.path.realpath(path), None, exclusive)
    if (
        not modes.S_ISREG(old.st_mode)
        or _OPEN_DESCRIPTOR.fullmatch(os.path.abspath(path))
        or os.path.realpath(path).startswith(("/proc/", "/sys/"))
    ):
        return _DirectWriter(path)
    if not os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids):
        raise PermissionError(errno.EACCES, "the file is read-only")
    return _ReplacingWriter(os.path.realpath(path), old, exclusive)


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

    On Linux the new file has no name until then, so no listing shows it and a killed process
    leaves nothing behind. Elsewhere it is a hidden ``.tfvfs-*.tmp``.
    """

    def __init__(self, path: str, old: os.stat_result | None, exclusive: bool) -> None:
        self._path = path
        self._exclusive = exclusive
        self._directory = os.path.dirname(path)
        self._temporary = os.path.join(self._directory, f".tfvfs-{os.urandom(8).hex()}.tmp")
        mode = 0o666 if old is None else 0o600
        self._named = not self._open_unnamed(mode)
        if self._named:
            self._descriptor = os.open(self._temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
        self._old = old

    def _open_unnamed(self, mode: int) -> bool:
        if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                self._descriptor = os.open(self._directory, os.O_RDWR | os.O_TMPFILE, mode)
        return self._descriptor >= 0

    def commit(self) -> None:
        if not self._named:
            self._name_it()
        if self._old is not None:
            with contextlib.suppress(OSError):  # Only root may give a file away.
                os.fchown(self._descriptor, -1, self._old.st_gid)
                os.fchown(self._descriptor, self._old.st_uid, -1)
            with contextlib.suppress(PermissionError):  # A mount that has no mode bits.
                os.fchmod(self._descriptor, modes.S_IMODE(self._old.st_mode))
        _sync(self._descriptor)
        self._close()
        if self._exclusive:
            self._claim()
        else:
            os.replace(self._temporary, self._path)
        sync_directory(self._directory)

    def _name_it(self) -> None:
        _sync(self._descriptor)  # The slow part, while a kill still leaves nothing behind.
        try:
            # Only with a directory descriptor does Python call linkat, which follows the link.
            source = f"/proc/self/fd/{self._descriptor}"
            os.link(source, self._temporary, src_dir_fd=self._descriptor, follow_symlinks=True)
        except OSError:  # Some sandboxes make unnamed files but cannot name them.
            unnamed = self._descriptor
            self._descriptor = os.open(self._temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            try:
                os.fchmod(self._descriptor, modes.S_IMODE(os.fstat(unnamed).st_mode))
                os.lseek(unnamed, 0, os.SEEK_SET)
                while data := os.read(unnamed, 8 << 20):
                    self.write(memoryview(data))
            finally:
                os.close(unnamed)
        self._named = True

    def _claim(self) -> None:
        """Gives the file its name unless that is taken."""
        try:
            os.link(self._temporary, self._path)
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS:
                raise
            os.close(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
            os.replace(self._temporary, self._path)
        else:
            os.unlink(self._temporary)

    def abort(self) -> None:
        try:
            self._close()
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._temporary)
