"""Readers of local files. An open descriptor keeps its version when the name is replaced."""

import contextlib
import dataclasses
import mmap
import os
import stat as modes
import time
import zlib
from collections.abc import Generator
from typing import ClassVar

from tfvfs.filesystems import BytesReader, FileStatistics, Reader
from tfvfs.status import AbortedError, FailedPreconditionError, IsDirectoryError

_ONE_CALL = 1 << 30  # The most that every system reads at once.
_WITNESS_BYTES = 4096
_GROWTH_SECONDS = 0.2


def statistics(found: os.stat_result) -> FileStatistics:
    if modes.S_ISDIR(found.st_mode):
        return FileStatistics(0, found.st_mtime_ns, True)
    signature = f"{found.st_size}-{found.st_mtime_ns}-{found.st_ino}"
    return FileStatistics(found.st_size, found.st_mtime_ns, False, signature)


class _Descriptor:
    """Closes when the last user lets go, so a read in flight never meets a reused number."""

    __slots__ = ("number",)
    files: ClassVar[dict[int, tuple[int, int]]] = {}
    """The device and inode behind each that is open."""

    def __init__(self, number: int) -> None:
        self.number = number

    def __del__(self, close=os.close) -> None:  # type: ignore[no-untyped-def]
        self.files.pop(self.number, None)
        close(self.number)


class _Mapping(mmap.mmap):
    descriptor: _Descriptor


def is_being_read(path: str) -> bool:
    """Whether a reader or a region of this process has the file open."""
    try:
        found = os.stat(path)
    except OSError:
        return False
    return (found.st_dev, found.st_ino) in _Descriptor.files.copy().values()


def open_reader(path: str) -> Reader:
    descriptor = _Descriptor(os.open(path, os.O_RDONLY))
    found = os.fstat(descriptor.number)
    stat = statistics(found)
    if stat.is_directory:
        raise IsDirectoryError("is a directory")
    if not modes.S_ISREG(found.st_mode):
        return _PipeReader(descriptor, stat)
    # Files that the kernel makes up, as in /proc, have content but claim no size.
    if not stat.length and os.pread(descriptor.number, 1, 0):
        data = _PipeReader(descriptor, stat).read(0, -1)
        return BytesReader(data, dataclasses.replace(stat, length=len(data)))
    descriptor.files[descriptor.number] = (found.st_dev, found.st_ino)
    return _FileReader(descriptor, stat)


class _DescriptorReader(Reader):
    def __init__(self, descriptor: _Descriptor, stat: FileStatistics) -> None:
        self._descriptor: _Descriptor | None = descriptor
        self.stat = stat

    def _open(self) -> _Descriptor:
        descriptor = self._descriptor
        if descriptor is None:
            raise FailedPreconditionError("the file is closed")
        return descriptor

    def close(self) -> None:
        self._descriptor = None


class _FileReader(_DescriptorReader):
    """Another program may write the very file that is open. So each read is followed by a look at
    its size and time. A file that has grown is still ours if its witnesses are unchanged: its first
    and last bytes, and those that were read last."""

    def __init__(self, descriptor: _Descriptor, stat: FileStatistics) -> None:
        super().__init__(descriptor, stat)
        self._seen = (stat.length, stat.mtime_nsec)
        self._is_rewritten = False
        size = min(stat.length, _WITNESS_BYTES)
        self._ends = {0: os.pread(descriptor.number, size, 0)}
        if at := stat.length - size:
            self._ends[at] = os.pread(descriptor.number, size, at)
        self._last = (0, b"")

    def read(self, offset: int, size: int) -> bytes:
        descriptor = self._open()
        size = self.available(offset, size)
        if 0 < size < 32 << 20:  # Above that, memory is always fresh, and huge pages pay.
            is_all = size == self.stat.length <= _WITNESS_BYTES  # Then the open has read it.
            data = self._ends[0] if is_all else os.pread(descriptor.number, size, offset)
            if len(data) == size:
                self._confirm(descriptor, offset, data[:_WITNESS_BYTES])
                return data
        return super().read(offset, size)

    def read_into(self, offset: int, view: memoryview) -> int:
        descriptor = self._open()
        size = self.available(offset, len(view))
        done = 0
        while done < size:
            end = min(size, done + _ONE_CALL)
            count = os.preadv(descriptor.number, [view[done:end]], offset + done)
            if not count:
                # In /sys, the size is only a bound.
                found = os.fstat(descriptor.number)
                self._is_rewritten |= (found.st_size, found.st_mtime_ns) != self._opened_as()
                break
            done += count
        if size:
            self._confirm(descriptor, offset, bytes(view[: min(done, _WITNESS_BYTES)]))
        return done

    def pieces(self, offset: int, size: int) -> Generator[memoryview, None, None]:
        """Copies come this way, so all that it gave is compared with a file that has grown."""
        given = again = 0
        for piece in super().pieces(offset, size):
            given = zlib.crc32(piece, given)
            yield piece
        if self._seen != self._opened_as():
            for piece in super().pieces(offset, size):
                again = zlib.crc32(piece, again)
            if again != given:
                self._is_rewritten = True
                raise _rewritten()

    def _opened_as(self) -> tuple[int, int]:
        return self.stat.length, self.stat.mtime_nsec

    def _confirm(self, descriptor: _Descriptor, offset: int, witness: bytes) -> None:
        """ABORTED unless what was just read is of the version that was opened."""
        seen, found = self._seen, os.fstat(descriptor.number)
        if (found.st_size, found.st_mtime_ns) != seen and not self._is_rewritten:
            found = _after_the_write(descriptor.number, seen[0])
            witnesses = [*self._ends.items(), self._last, (offset, witness)]
            self._is_rewritten |= found.st_size <= seen[0] or any(
                os.pread(descriptor.number, len(data), at) != data for at, data in witnesses
            )
            self._seen = (found.st_size, found.st_mtime_ns)
        if self._is_rewritten:
            raise _rewritten()
        self._last = (offset, witness)

    def region(self) -> memoryview:
        if not self.stat.length:
            return memoryview(b"")
        descriptor = self._open()
        mapping = _Mapping(descriptor.number, self.stat.length, access=mmap.ACCESS_READ)
        mapping.descriptor = descriptor
        return memoryview(mapping)


def _rewritten() -> AbortedError:
    return AbortedError("the file was cut short or rewritten after it was opened; open it again")


def _after_the_write(descriptor: int, size: int) -> os.stat_result:
    """An append changes the file's time a moment before its size."""
    deadline = time.monotonic() + _GROWTH_SECONDS
    while (found := os.fstat(descriptor)).st_size == size and time.monotonic() < deadline:
        with contextlib.suppress(OSError):  # On Linux this waits for a write that is under way.
            os.lseek(descriptor, 0, os.SEEK_DATA)
        time.sleep(0.001)
    return found


class _PipeReader(_DescriptorReader):
    """A pipe or a device: it has no size, and is read once, in order."""

    seekable = False
    _position = 0

    def _next(self, offset: int, size: int) -> bytes:
        if offset != self._position:
            raise FailedPreconditionError("a pipe or a device can only be read in order")
        descriptor = self._open()
        data = os.read(descriptor.number, size)
        self._position += len(data)
        return data

    def peek(self, offset: int, size: int) -> tuple[int, bytes]:
        return offset, self._next(offset, 64 << 10)

    def read(self, offset: int, size: int) -> bytes:
        data = bytearray()
        while size < 0 or len(data) < size:
            wanted = 1 << 20 if size < 0 else min(1 << 20, size - len(data))
            if not (piece := self._next(offset + len(data), wanted)):
                break
            data += piece
        return bytes(data)

    def read_into(self, offset: int, view: memoryview) -> int:
        data = self.read(offset, len(view))
        view[: len(data)] = data
        return len(data)
