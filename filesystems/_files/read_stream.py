"""The ``io`` object that ``open`` returns for reading."""

import io
import operator
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tfvfs._system import anchored, redact
from tfvfs.filesystems._contract.errors import Operation
from tfvfs.filesystems._driver import PEEK_BYTES, FileStatistics, Reader
from tfvfs.filesystems._files.random_access import writable_view
from tfvfs.status import InvalidArgumentError, StatusError
from tfvfs.status._internal import reworded

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


class ReadStream(io.BufferedIOBase):
    """A position in a Reader, for one thread at a time.

    Its buffer is whatever the reader has at hand, such as a cached block, so filling it copies
    nothing. ``io.BufferedReader`` would also hold a lock that a forked child cannot take.
    """

    __slots__ = (
        "_buffer",
        "_is_stopped",
        "_lossy",
        "_opener",
        "_operation",
        "_position",
        "_reader",
    )
    mode = "rb"

    def __init__(
        self, reader: Reader, operation: Operation, opener: Callable[..., Any] | None = None
    ) -> None:
        self._reader, self._opener = reader, opener
        self._operation = operation
        self._position = 0
        self._lossy: StatusError | None = None
        self._is_stopped = False  # It is closed or lossy. This is quicker to reach than those.
        self._buffer: tuple[int, bytes | memoryview] = (0, b"")

    @property
    def name(self) -> str:
        return redact(self._operation.uri)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._reader.seekable

    def tell(self) -> int:
        self._check_open()
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if self._is_stopped and not self.closed and whence != io.SEEK_CUR:
            self._lossy, self._is_stopped = None, False
        if type(offset) is int and offset >= 0 and not whence and not self._is_stopped:
            self._position = offset
            return offset
        self._check_open()
        offset = operator.index(offset)
        if whence == io.SEEK_CUR:
            offset += self._position
        elif whence == io.SEEK_END:
            with self._operation:
                offset += self._reader.size()
        elif whence != io.SEEK_SET:
            raise InvalidArgumentError(f"seek {self.name}: whence must be 0, 1 or 2")
        if offset < 0:
            raise _BeforeStart(f"seek {self.name}: position {offset} is before the start")
        self._position = offset
        return offset

    def read(self, size: int | None = -1, /) -> bytes:
        if type(size) is not int:
            size = -1 if size is None else operator.index(size)
        start, data = self._buffer
        position = self._position
        at = position - start
        if not 0 <= at < len(data) and 0 < size < PEEK_BYTES and not self._is_stopped:
            try:
                start, data = self._buffer = self._reader.peek(position, size)
            except Exception:
                with self._operation:
                    raise
            at = position - start
        if 0 <= at < (end := at + size) <= len(data):
            self._position = position + size
            piece = data[at:end]
            return piece if type(piece) is bytes else piece.tobytes()  # type: ignore[union-attr]
        self._check_open()
        if 0 <= size < PEEK_BYTES or not self._reader.seekable:
            return self._gather(size, False)
        try:
            data = self._reader.read(self._position, size)
        except Exception:
            with self._operation:
                raise
        self._position += len(data)
        return data

    def read1(self, size: int | None = -1, /) -> bytes:
        if size == 0:
            return self.read(0)
        try:
            at, data = self._at_hand()
        except StatusError as error:
            # io.TextIOWrapper reads in this way, and drops the text that it has gathered when the
            # call fails. To go on from here would skip that text.
            if not self._is_stopped:
                advice = "text around this place may be lost, so seek, or open the file again"
                self._lossy = reworded(error, f"{error}; {advice}", error.filename)
                self._is_stopped = True
            raise
        data = bytes(data[at : at + (PEEK_BYTES if size is None or size < 0 else size)])
        self._position += len(data)
        return data

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        view = writable_view(buffer)
        if len(view) < PEEK_BYTES or not self._reader.seekable:
            data = self.read(len(view))
            view[: len(data)] = data
            return len(data)
        self._check_open()
        with self._operation:
            count = self._reader.read_into(self._position, view)
        self._position += count
        return count

    def readline(self, size: int | None = -1, /) -> bytes:
        start, data = self._buffer
        at = self._position - start
        if size == -1 and at >= 0 and type(data) is bytes and (end := data.find(b"\n", at) + 1):
            self._position = start + end
            return data[at:end]
        self._check_open()
        return self._gather(-1 if size is None else size, True)

    def readlines(self, hint: int = -1, /) -> list[bytes]:
        start = self._position
        try:
            return super().readlines(hint)
        except BaseException:
            self._position = start
            raise

    def peek(self, size: int = 0, /) -> bytes:
        at, data = self._at_hand()
        return bytes(data[at : at + max(size, PEEK_BYTES)])

    def close(self) -> None:
        self._is_stopped, self._lossy, self._buffer = True, None, (0, b"")
        self._reader.close()
        super().close()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._opener is None or self._lossy or not self._reader.seekable:
            raise TypeError(f"{self.name} has no one version and position to be pickled as")
        place = anchored(self._operation.uri), self._reader.stat, self._position
        return _opened_again, (self._opener, *place), vars(self)

    def __repr__(self) -> str:
        return f"<tfvfs file {self.name!r} mode='rb'>"

    def _check_open(self) -> None:
        if self._is_stopped:
            raise self._lossy or InvalidArgumentError(f"I/O operation on closed file {self.name}")

    def _at_hand(self) -> tuple[int, bytes | memoryview]:
        """The buffer, refilled if need be, and our place in it, which is past it at the end."""
        start, data = self._buffer
        if not 0 <= self._position - start < len(data):
            self._check_open()
            with self._operation:
                start, data = self._buffer = self._reader.peek(self._position, 1)
        return self._position - start, data

    def _gather(self, size: int, one_line: bool) -> bytes:
        left = sys.maxsize if size < 0 else size
        origin = self._position
        pieces = []
        try:
            while left:
                at, data = self._at_hand()
                if at >= len(data):
                    break
                end = min(len(data), at + left)
                if one_line:
                    data = bytes(data)  # A view cannot be searched.
                    self._buffer = self._position - at, data
                    if (newline := data.find(b"\n", at, end)) >= 0:
                        end = newline + 1
                        left = end - at
                pieces.append(data[at:end])
                self._position += end - at
                left -= end - at
        except BaseException:
            self._position = origin  # A read that is tried again skips nothing.
            raise
        return b"".join(pieces)


def _opened_again(opener: Callable[..., Any], uri: str, stat: FileStatistics, position: int) -> Any:
    stream = opener(uri, "rb", version=stat)
    stream.seek(position)
    return stream


class _BeforeStart(InvalidArgumentError, OSError):
    """An OSError as on a real file: ``zipfile`` probes a short archive by seeking too far back."""
