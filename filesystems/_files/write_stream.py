"""The ``io`` objects that ``open`` returns for writing.

They have no finalizer: ``io`` would close, and so publish, a dropped file.
The WritableFile under them decides what a drop means.
"""

import io
import operator
import sys
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, cast

from tfvfs._system import byte_view, logger
from tfvfs.filesystems._files.seeking import SeekingWriter
from tfvfs.filesystems._files.writable import WritableFile
from tfvfs.status import InvalidArgumentError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


def _in_hand() -> list[tuple[BaseException, TracebackType | None]]:
    """The exceptions that are being handled, and how far each has come."""
    found: list[tuple[BaseException, TracebackType | None]] = []
    error = sys.exception()
    while error is not None and all(error is not known for known, _ in found):
        found.append((error, error.__traceback__))
        error = error.__context__
    return found


class WriteStream(io.BufferedIOBase):
    """A binary file, and the one rule for when such a file is published.

    ``close`` publishes it, unless an exception that began after the open is being handled or is on
    its way out. A file that appends keeps what was written in any case, as a local one does.
    """

    autocommit = True

    def __init__(self, file: WritableFile, name: str, mode: str) -> None:
        self.file = file
        self.name = name
        self.mode = mode
        self._earlier = _in_hand()
        self._closed = False
        self._wrapper_dropped = False

    @property
    def closed(self) -> bool:
        return self.file._closed or self._closed

    @property
    def signature(self) -> str | None:
        """The signature of the version that ``close`` published, if the store gave one."""
        return self.file.signature

    @property
    def appends(self) -> bool:
        return self.file._keep_on_drop

    def writable(self) -> bool:
        return True

    def write(self, data: "ReadableBuffer", /) -> int:
        self._check_open()
        view = byte_view(data)
        self.file.append(view)
        return len(view)

    def tell(self) -> int:
        self._check_open()
        length = self.file.tell()
        return sink.position if isinstance(sink := self.file._writer, SeekingWriter) else length

    def seekable(self) -> bool:
        """False until the first seek, so that a library which can do without goes on streaming."""
        return isinstance(sink := self.file._writer, SeekingWriter) and sink.has_sought

    def _seeker(self) -> SeekingWriter:
        self._check_open()
        if not isinstance(sink := self.file._writer, SeekingWriter):
            raise io.UnsupportedOperation(f"{self.name} is open to append, so it cannot seek")
        return sink

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        sink = self._seeker()
        starts = {io.SEEK_SET: 0, io.SEEK_CUR: sink.position, io.SEEK_END: sink.size}
        if whence not in starts or (position := starts[whence] + operator.index(offset)) < 0:
            raise InvalidArgumentError(f"seek {self.name}: there is no such position")
        self.file._call(sink.seek, position)
        return position

    def truncate(self, size: int | None = None, /) -> int:
        sink = self._seeker()
        if (size := sink.position if size is None else operator.index(size)) < 0:
            raise InvalidArgumentError(f"truncate {self.name}: the size cannot be negative")
        self.file._call(sink.truncate, size)
        return size

    def read(self, size: int | None = -1, /) -> bytes:
        """After a seek, for a library such as h5py that looks at what it has written."""
        if not (sink := self._seeker()).has_sought:
            raise io.UnsupportedOperation(f"{self.name} is open for writing")
        return self.file._call(sink.read, sink.size if size is None or size < 0 else size)

    def flush(self) -> None:
        """Publishes what was appended. In the modes "w" and "x" it does nothing."""
        self._check_open()
        if self.appends:
            self.file.flush()

    def close(self) -> None:
        if self._wrapper_dropped:
            self._wrapper_dropped = False
            return
        error = sys.exception()
        failed = error is not None and not any(
            error is known and error.__traceback__ is trace for known, trace in self._earlier
        )
        if failed and self.file._live() and not (self.closed or self.appends):
            message = "%s was closed during a %s, so it was not published; commit() publishes"
            logger().warning(message, self.name, type(error).__name__)
        self._end(failed)

    def commit(self) -> None:
        """Publishes and closes the file, even while an exception is being handled. It raises if
        the file was closed without being published."""
        self._end(failed=False)
        self.file._require_published()

    def _dealloc_warn(self, wrapper: object) -> None:
        """``io`` calls this just before a wrapper that was dropped closes us."""
        self._wrapper_dropped = not self.appends

    def _end(self, failed: bool) -> None:
        self._earlier = []
        keep = self.appends and self.file._live()
        self.file.__exit__(BaseException if failed and not keep else None)

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if kind is None:
            self.close()
        else:
            self._end(failed=True)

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
            # A file that is published without a close of ours must not leave text in this layer.
            through = stream.appends or not stream.autocommit
            super().__init__(cast(Any, stream), encoding, errors, newline, write_through=through)
        finally:
            del vars(stream)["seekable"]

    def seekable(self) -> bool:
        return False

    def seek(self, cookie: int, whence: int = io.SEEK_SET, /) -> int:
        raise io.UnsupportedOperation(f"{self.name} is open for text, so it cannot seek")

    def close(self) -> None:
        self._pass_on()
        self.buffer.close()

    def commit(self) -> None:
        """Publishes and closes the file, even while an exception is being handled."""
        self._pass_on()
        cast(WriteStream, self.buffer).commit()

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
