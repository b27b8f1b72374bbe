"""Small parts that drivers are made of, and that tfvfs itself uses on them."""

import contextlib
import errno
import io
import types
from collections.abc import Callable, Iterable
from typing import IO, TypeVar

from tfvfs._system import stopping
from tfvfs.filesystems._driver import Body, BufferBody, FileStatistics, Reader, Writer
from tfvfs.status import (
    AbortedError,
    Code,
    DataLossError,
    FailedPreconditionError,
    InternalError,
    IsDirectoryError,
    NotDirectoryError,
    StatusError,
    builtin_code,
    error_class,
)

T = TypeVar("T")


def _is(error: Exception, kind: type[OSError], number: int) -> bool:
    """A library's own subclass of OSError tells its kind by the number alone."""
    return isinstance(error, kind) or (isinstance(error, OSError) and error.errno == number)


def classified(
    error: Exception, classify: Callable[[Exception], Code | None] | None = None
) -> StatusError:
    """The error under the code that ``classify`` gives it, with the original as its cause."""
    if isinstance(error, StatusError):
        return error
    code = (classify and classify(error)) or builtin_code(error) or Code.UNKNOWN
    cls = error_class(code)
    if code is Code.FAILED_PRECONDITION and _is(error, IsADirectoryError, errno.EISDIR):
        cls = IsDirectoryError
    elif code is Code.FAILED_PRECONDITION and _is(error, NotADirectoryError, errno.ENOTDIR):
        cls = NotDirectoryError
    if isinstance(error, OSError) and error.strerror:
        status = cls(error.strerror, errno=error.errno)
    else:
        status = cls(f"{type(error).__name__}: {error}".removesuffix(": "))
    status.__cause__ = error
    return status


def same_version(a: FileStatistics, b: FileStatistics) -> bool:
    """Whether nothing shows that the file changed between two looks at it."""
    if a.is_directory or b.is_directory or a.length != b.length:
        return False
    if a.signature is not None and b.signature is not None:
        return a.signature == b.signature
    return a.mtime_nsec == b.mtime_nsec


def as_body(data: bytes | Body) -> Body:
    """The ``data`` of a Chunk as a stream."""
    return io.BytesIO(data) if isinstance(data, bytes | bytearray | memoryview) else data


def read_up_to(body: Body, size: int) -> bytes:
    """``size`` bytes of a stream, fewer only if it ends."""
    pieces = []
    while size > 0 and (piece := body.read(size)):
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


def read_into(body: Body, view: memoryview) -> int:
    """One read, into ``view``."""
    if isinstance(body, BufferBody):
        return body.read_into(view)
    data = memoryview(body.read(len(view)) or b"").cast("B")
    if len(data) > len(view):
        raise InternalError(f"a body gave {len(data)} bytes where {len(view)} were asked for")
    view[: len(data)] = data
    return len(data)


def drain(data: bytes | Body, size: int) -> bytes:
    """Exactly ``size`` bytes. A reply that ends sooner is never taken for the end of the file."""
    with contextlib.closing(as_body(data)) as body:
        content = read_up_to(body, size)
    if len(content) != size:
        raise DataLossError(f"the backend gave {len(content)} bytes where {size} were due")
    return content


class BytesReader(Reader):
    """A file that is already in memory."""

    def __init__(self, data: bytes, stat: FileStatistics) -> None:
        self._data = data
        self.stat = stat

    def read_into(self, offset: int, view: memoryview) -> int:
        source = memoryview(self._data)[offset : offset + len(view)]
        view[: len(source)] = source
        return len(source)

    def read(self, offset: int, size: int) -> bytes:
        return self._data[offset : offset + self.available(offset, size)]

    def peek(self, offset: int, size: int) -> tuple[int, bytes]:
        return 0, self._data


def discard(writer: Writer) -> None:
    """Aborts a writer on the way out of a failure, which stays the one to report."""
    with contextlib.suppress(Exception):
        writer.abort()


def fill(writer: Writer, content: Iterable[bytes | memoryview]) -> str | None:
    """Writes all the content and commits it, or else aborts."""
    try:
        for piece in content:
            stopping.check()
            writer.write(memoryview(piece))
        stopping.check()
        return writer.commit()
    except BaseException:
        discard(writer)
        raise


def finished(result: T) -> T:
    """What a plugin's function returned. An ``async def`` returns before it has done anything."""
    if isinstance(result, types.CoroutineType):
        result.close()
        raise FailedPreconditionError(
            f"the plugin's {result.__qualname__} is an async def, and tfvfs runs no event loop; "
            "write a plain def, and run the coroutine inside it"
        )
    return result


def changed() -> AbortedError:
    """The error for a version that is gone."""
    return AbortedError("the file was replaced or deleted after it was opened; open it again")


def damaged() -> DataLossError:
    """The error for bytes that do not match their checksum."""
    return DataLossError("the bytes that arrived do not match the store's checksum of the file")


_MEMORY_LIMIT = 16 << 20


class SpooledWriter(Writer):
    """Gathers the content, in a temporary file once it passes 16 MiB, and then publishes it.

    ``publish`` gets a binary file at its start, and may return the new signature.
    """

    def __init__(self, publish: Callable[[IO[bytes]], str | None]) -> None:
        self._publish = publish
        self._spool: io.BytesIO | io.FileIO = io.BytesIO()

    def write(self, data: memoryview) -> None:
        spool = self._spool
        if isinstance(spool, io.BytesIO) and spool.tell() + len(data) > _MEMORY_LIMIT:
            import tempfile

            # Unbuffered, so that a forked child has nothing to flush into the parent's file.
            self._spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self.write(spool.getbuffer())
        while data:
            data = data[self._spool.write(data) :]

    def read_back(self, offset: int, size: int) -> bytes:
        self._spool.seek(offset)
        data = self._spool.read(size)
        self._spool.seek(0, io.SEEK_END)
        return data

    def commit(self) -> str | None:
        # Each attempt gets a file of its own: many clients close the one that they upload.
        file: IO[bytes]
        if isinstance(self._spool, io.BytesIO):
            file = io.BytesIO(self._spool.getvalue())
        else:
            self._spool.seek(0)
            file = open(self._spool.fileno(), "rb", closefd=False)  # noqa: SIM115
        with file:
            signature = finished(self._publish(file))
        self._spool.close()
        return signature if isinstance(signature, str) else None

    def abort(self) -> None:
        self._spool.close()
