"""The ``io`` objects that ``open`` returns for writing.

They have no finalizer: ``io`` would close, and so publish, a dropped file.
The WritableFile under them decides what a drop means.
"""

import io
import sys
from typing import TYPE_CHECKING, Any, Self, cast

from tfvfs.filesystems._writable_file import WritableFile, byte_view
from tfvfs.status import InvalidArgumentError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class WriteStream(io.BufferedIOBase):
    """A binary file that cannot seek. An exception in its ``with`` block aborts it, unless it
    appends: then, as with a local file, what was written stays."""

    def __init__(self, file: WritableFile, name: str, mode: str) -> None:
        self._file = file
        self.name = name
        self.mode = mode
        self._in_block = False
        self._ambient: BaseException | None = None  # What was being handled as the block began.
        self._close_deferred = False

    @property
    def closed(self) -> bool:
        return self._file._closed or self._close_deferred

    def writable(self) -> bool:
        return True

    def write(self, data: "ReadableBuffer", /) -> int:
        self._check_open()
        view = byte_view(data)
        self._file.append(view)
        return len(view)

    def tell(self) -> int:
        self._check_open()
        return self._file.tell()

    def flush(self) -> None:
        self._check_open()

    def close(self) -> None:
        # A wrapper that an exception unwinds closes us too. Our own block's end decides then.
        if self._in_block and sys.exception() is not self._ambient:
            self._close_deferred = True
        else:
            self._file.close()

    def __enter__(self) -> Self:
        self._check_open()
        self._in_block, self._ambient = True, sys.exception()
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self._in_block, self._ambient = False, None
        keep = self._file._keep_on_drop and self._file._live()
        self._file.__exit__(None if keep else kind)

    def __del__(self) -> None:
        pass

    def __repr__(self) -> str:
        return f"<tfvfs file {self.name!r} mode={self.mode!r}>"

    def _check_open(self) -> None:
        if self.closed:
            raise InvalidArgumentError(f"I/O operation on closed file {self.name}")


class TextWriteStream(io.TextIOWrapper):
    """Text over a WriteStream, with the same rules for exceptions and drops."""

    def __init__(
        self, stream: WriteStream, encoding: str, errors: str | None, newline: str | None
    ) -> None:
        # TextIOWrapper asks the position only of a file that can seek, and needs it to decide
        # on a byte order mark: one at the start, none when appending.
        vars(stream)["seekable"] = lambda: True
        try:
            # A file that survives being dropped must not leave text behind in this layer.
            through = stream._file._keep_on_drop
            super().__init__(cast(Any, stream), encoding, errors, newline, write_through=through)
        finally:
            del vars(stream)["seekable"]

    def seekable(self) -> bool:
        return False

    def close(self) -> None:
        self._pass_on()
        self.buffer.close()

    def __enter__(self) -> Self:
        cast(WriteStream, self.buffer).__enter__()
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if kind is None:
            self._pass_on()
        cast(WriteStream, self.buffer).__exit__(kind)

    def _pass_on(self) -> None:
        stream = cast(WriteStream, self.buffer)
        if stream._file._live() and not stream.closed:
            try:
                self.flush()
            except BaseException as error:
                stream.__exit__(type(error))
                raise

    def __del__(self) -> None:
        pass
