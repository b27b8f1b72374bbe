"""The ``io`` objects that ``open`` returns for writing.

They have no finalizer: ``io`` would close, and so publish, a dropped file.
The WritableFile under them decides what a drop means.
"""

import io
import sys
from typing import TYPE_CHECKING, Any, Self, cast

from tfvfs._system import ending_blocks, logger
from tfvfs.filesystems._files.writable import WritableFile, byte_view
from tfvfs.status import InvalidArgumentError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class WriteStream(io.BufferedIOBase):
    """A binary file that cannot seek, and the one rule for when such a file is published.

    ``close`` publishes it, unless a ``with`` block that raised is what closes it. That block may
    be the file's own or a wrapper's. A file that appends keeps what was written in any case, as a
    local one does.
    """

    def __init__(self, file: WritableFile, name: str, mode: str) -> None:
        self.file = file
        self.name = name
        self.mode = mode
        self._in_block = False
        self._ambient = sys.exception()  # What was being handled already is not our failure.
        self._ambient_blocks = ending_blocks(self._ambient)
        self._closed = False
        self._wrapper_dropped = False

    @property
    def closed(self) -> bool:
        return self.file._closed or self._closed

    @property
    def signature(self) -> str | None:
        """The signature of the version that ``close`` published, if the store gave one."""
        return self.file.signature

    def writable(self) -> bool:
        return True

    def write(self, data: "ReadableBuffer", /) -> int:
        self._check_open()
        view = byte_view(data)
        self.file.append(view)
        return len(view)

    def tell(self) -> int:
        self._check_open()
        return self.file.tell()

    def flush(self) -> None:
        self._check_open()

    def close(self) -> None:
        error = sys.exception()
        if self._wrapper_dropped:
            self._wrapper_dropped = False
        elif ending_blocks(error) > (self._ambient_blocks if error is self._ambient else 0):
            if not (self.closed or self._in_block or self.file._keep_on_drop):
                message = "%s was closed by a with block that raised %s, so it was not published"
                logger().warning(message, self.name, type(error).__name__)
            self._end(failed=True)
        elif self._in_block and error not in (None, self._ambient):
            self._closed = True  # The end of our own block shows whether the exception was caught.
        else:
            self._end(failed=False)

    def _dealloc_warn(self, wrapper: object) -> None:
        """``io`` calls this just before a wrapper that was dropped closes us."""
        self._wrapper_dropped = not self.file._keep_on_drop

    def _end(self, failed: bool) -> None:
        self._ambient = None
        keep = self.file._keep_on_drop and self.file._live()
        self.file.__exit__(BaseException if failed and not keep else None)

    def __enter__(self) -> Self:
        self._check_open()
        self._in_block, self._ambient = True, sys.exception()
        self._ambient_blocks = ending_blocks(self._ambient)
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self._in_block = False
        self._end(failed=kind is not None)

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
            through = stream.file._keep_on_drop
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
        if stream.file._live() and not stream.closed:
            try:
                self.flush()
            except BaseException as error:
                stream.__exit__(type(error))
                raise

    def __del__(self) -> None:
        pass
