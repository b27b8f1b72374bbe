"""The contract's two objects for reading: RandomAccessFile and ReadOnlyMemoryRegion."""

import contextlib
import operator
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Self

from tfvfs.filesystems._contract.errors import Operation
from tfvfs.filesystems._driver import FileStatistics, Reader
from tfvfs.status import FailedPreconditionError, InvalidArgumentError, OutOfRangeError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


def writable_view(buffer: "WriteableBuffer") -> memoryview:
    view = memoryview(buffer)
    if view.readonly or not view.c_contiguous:
        raise InvalidArgumentError("the buffer must be writable and contiguous")
    return view.cast("B") if view.nbytes else memoryview(bytearray())


def _count(value: int, name: str) -> int:
    value = operator.index(value)
    if value < 0:
        raise InvalidArgumentError(f"{name} is {value}; it cannot be negative")
    return value


class RandomAccessFile:
    """One version of a file, to read at any offset. ``Env.new_random_access_file`` makes one, and
    threads may share it."""

    def __init__(self, reader: Reader, operation: Operation) -> None:
        self._reader = reader
        self._operation = operation
        self._closed = False

    @property
    def size(self) -> int:
        """The length of this version."""
        return self._reader.stat.length

    @property
    def signature(self) -> str | None:
        """The signature of this version, if the backend gives one."""
        return self._reader.stat.signature

    @property
    def stat(self) -> FileStatistics:
        """The statistics of this version, by which ``Env.open_version`` opens it again."""
        return self._reader.stat

    def read(self, offset: int, n: int) -> bytes:
        """Exactly ``n`` bytes, or OUT_OF_RANGE with the bytes that were there in ``.data``."""
        with self._operation:
            data = self._open().read(_count(offset, "offset"), _count(n, "n"))
            if len(data) < n:
                error = OutOfRangeError(
                    f"{n} bytes at offset {offset} pass the end of the file, at {self.size}"
                )
                error.data = data
                raise error
            return data

    def read_into(self, offset: int, buffer: "WriteableBuffer") -> int:
        """Fills ``buffer`` and returns the count, which is short only at the end of the file."""
        with self._operation:
            return self._open().read_into(_count(offset, "offset"), writable_view(buffer))

    def read_ranges(self, ranges: "Iterable[tuple[int, WriteableBuffer]]") -> None:
        """Fills each buffer from its offset, in parallel and with neighbours in one request.
        OUT_OF_RANGE if one passes the end of the file."""
        with self._operation:
            views = [(_count(offset, "offset"), writable_view(buffer)) for offset, buffer in ranges]
            if any(offset + len(view) > self.size for offset, view in views):
                raise OutOfRangeError(f"a range passes the end of the file, at {self.size}")
            self._open().read_ranges(sorted((v for v in views if v[1]), key=lambda v: v[0]))

    def read_up_to(self, offset: int, n: int) -> bytes:
        """``n`` bytes, fewer only at the end of the file."""
        with self._operation:
            return self._open().read(_count(offset, "offset"), _count(n, "n"))

    def pieces(self, offset: int, n: int) -> Iterator[memoryview]:
        """A range in order, in pieces that need no copy, while the rest is being fetched."""
        return _Pieces(self, _count(offset, "offset"), _count(n, "n"))

    def close(self) -> None:
        """Lets go of the file. A later read is FAILED_PRECONDITION."""
        self._closed = True
        self._reader.close()

    def _open(self) -> Reader:
        if self._closed:
            raise FailedPreconditionError("the file is closed")
        return self._reader

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Pieces(Iterator[memoryview]):
    """Unlike a generator, it goes on after a failure."""

    def __init__(self, file: RandomAccessFile, offset: int, n: int) -> None:
        self._file, self._offset, self._end = file, offset, offset + n
        self._rest: Iterator[memoryview] | None = None

    def __next__(self) -> memoryview:
        rest, self._rest = self._rest, None
        with self._file._operation:
            rest = rest or self._file._open().pieces(self._offset, self._end - self._offset)
            piece = next(rest, None)
        if piece is None:
            raise StopIteration
        self._offset, self._rest = self._offset + len(piece), rest
        return piece


class ReadOnlyMemoryRegion:
    """A whole file as a read-only ``memoryview``, in ``data``. A local file is mapped."""

    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.length = len(data)

    def close(self) -> None:
        """Lets go of the memory. An array made from ``data`` keeps it for as long as it lives."""
        with contextlib.suppress(BufferError):
            self.data.release()

    def __len__(self) -> int:
        return self.length

    def __bytes__(self) -> bytes:
        return self.data.tobytes()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
