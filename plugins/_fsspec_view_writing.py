"""The file that the fsspec view opens for writing, which an exception keeps from publishing."""

import dis
import io
import logging
import sys
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any, cast

from tfvfs.filesystems._write_stream import WriteStream
from tfvfs.status import InvalidArgumentError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_LEAVING_WITH_ON_ERROR = dis.opmap.get("WITH_EXCEPT_START")


def _in_failed_with_block() -> bool:
    """Whether our caller is the ``__exit__`` of a ``with`` block that raised.

    fsspec, pandas and PyArrow wrap a file, and their ``__exit__`` closes it without passing the
    exception on. That one is being handled is not enough: an ``except`` block may close a file
    and mean it.
    """
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_code[frame.f_lasti] == _LEAVING_WITH_ON_ERROR:
            return True
        frame = frame.f_back
    return False


class ViewWriter(io.BufferedIOBase):
    """Publishes at ``close``; in a transaction, at ``commit``. Dropped, it publishes nothing."""

    def __init__(
        self, stream: WriteStream, autocommit: bool, compress: Callable[..., Any] | None
    ) -> None:
        self.path = stream.name
        self.mode = stream.mode
        self._stream = stream
        self._autocommit = autocommit
        self._closed = False
        self._handled_at_open = sys.exception()
        # A codec gets a file whose close does nothing: some close theirs, and some do not.
        self._codec = compress and compress(_Unclosable(stream), mode="w")

    @property
    def closed(self) -> bool:
        return self._closed

    def writable(self) -> bool:
        return True

    def write(self, data: "ReadableBuffer", /) -> int:
        if self._closed:
            raise InvalidArgumentError(f"I/O operation on closed file {self.path}")
        (self._codec or self._stream).write(data)
        return memoryview(data).nbytes

    def tell(self) -> int:
        return int((self._codec or self._stream).tell())

    def flush(self) -> None:
        pass

    def close(self) -> None:
        error = sys.exception()
        failed = error is not None and error is not self._handled_at_open
        failed = failed and not self._closed and _in_failed_with_block()
        if failed and self.mode != "ab":
            message = "%s was closed by a with block that raised %s, so it was not published"
            logging.getLogger("tfvfs").warning(message, self.path, type(error).__name__)
        self._finish(failed)

    def _finish(self, failed: bool) -> None:
        if self._closed:
            return
        self._closed, self._handled_at_open = True, None
        try:
            if self._codec:
                self._codec.close()
        except BaseException:
            self.discard()
            raise
        if failed:
            self._stream.__exit__(BaseException)  # It aborts, or keeps what was appended.
        elif self._autocommit:
            self._stream.close()

    def commit(self) -> None:
        self._finish(False)
        self._stream.close()

    def discard(self) -> None:
        self._closed = True
        self._stream._file.abort()

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self._finish(kind is not None)

    def __del__(self) -> None:
        pass


class ViewTextWriter(io.TextIOWrapper):
    """Text over a ViewWriter, with its rules for exceptions and drops."""

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        cast(ViewWriter, self.buffer).__exit__(kind)

    def __del__(self) -> None:
        pass


class _Unclosable(io.RawIOBase):
    def __init__(self, stream: WriteStream) -> None:
        self._stream = stream

    def writable(self) -> bool:
        return True

    def write(self, data: "ReadableBuffer", /) -> int:
        # A codec that is dropped writes its trailer, perhaps after the file was discarded.
        return memoryview(data).nbytes if self._stream.closed else self._stream.write(data)

    def tell(self) -> int:
        return self._stream.tell()
