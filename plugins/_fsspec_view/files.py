"""The files that the fsspec view opens: with codecs, and in transactions."""

import io
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fsspec.spec import AbstractBufferedFile

from tfvfs.filesystems._internal import WriteStream

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class ViewWriter(WriteStream):
    """In a transaction, it publishes at ``commit`` and not at ``close``."""

    is_given_up = False

    def __init__(
        self, stream: WriteStream, autocommit: bool, compress: Callable[..., Any] | None
    ) -> None:
        super().__init__(stream.file, stream.name, stream.mode)
        self.path = stream.name
        self.autocommit = autocommit
        # A codec gets a file whose close does nothing: some close theirs, and some do not.
        self._codec = compress and compress(_Unclosable(stream), mode="w")
        self._start = self.file.tell()

    def write(self, data: "ReadableBuffer", /) -> int:
        if not self._codec:
            return super().write(data)
        self._check_open()
        self._codec.write(data)
        return memoryview(data).nbytes

    def tell(self) -> int:
        return int(self._codec.tell()) if self._codec else super().tell()

    def seekable(self) -> bool:
        # fsspec and pandas put an io.TextIOWrapper around a new file, which gets a byte order mark
        # right only on one that says this.
        return not self.closed and (self.file.tell() == self._start or super().seekable())

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if self._codec:
            raise io.UnsupportedOperation(f"{self.name} is compressed, so it cannot seek")
        return super().seek(offset, whence)

    def flush(self) -> None:
        if self.appends and not self.closed:
            if self._codec:
                self._codec.flush()
            super().flush()

    def commit(self) -> None:
        self.autocommit = True
        super().commit()

    def discard(self) -> None:
        self.is_given_up = True
        self.file.abort()

    def _end(self, failed: bool) -> None:
        self.is_given_up |= failed
        self._closed = True
        codec, self._codec = self._codec, None
        try:
            if codec:
                codec.close()
        except BaseException:
            self.discard()
            raise
        if failed or self.autocommit:
            super()._end(failed)


class _DuckDBScript(ViewWriter):
    """DuckDB's EXPORT DATABASE writes each of its scripts in one call, and never closes it."""

    def __del__(self) -> None:
        if not self.closed:
            self.close()


def writer_class(uri: str, mode: str) -> type[ViewWriter]:
    is_script = mode == "wb" and uri.endswith(("/schema.sql", "/load.sql"))
    return _DuckDBScript if is_script and "duckdb" in sys.modules else ViewWriter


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


class Unpacked(io.BufferedIOBase):
    """A codec drops what it has unpacked when a read fails, so every later read fails too."""

    def __init__(self, codec: Any) -> None:
        self._codec = codec
        self._failure: Exception | None = None

    def _guarded(self, method: Callable[..., Any], *arguments: int | None) -> Any:
        if self._failure is not None:
            raise self._failure
        try:
            return method(*arguments)
        except OSError as error:
            self._failure = error
            raise

    def read(self, size: int | None = -1, /) -> Any:
        return self._guarded(self._codec.read, size)

    def read1(self, size: int = -1, /) -> Any:
        return self._guarded(getattr(self._codec, "read1", self._codec.read), size)

    def readline(self, size: int | None = -1, /) -> Any:
        return self._guarded(self._codec.readline, size)

    def seek(self, offset: int, whence: int = 0, /) -> Any:
        return self._guarded(self._codec.seek, offset, whence)

    def tell(self) -> Any:
        return self._codec.tell()

    def readable(self) -> bool:
        return True

    def seekable(self) -> Any:
        return self._codec.seekable()

    def close(self) -> None:
        self._codec.close()
        super().close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codec, name)


class BlockFile(AbstractBufferedFile):  # type: ignore[misc]
    """One version of a file, under the cache that its owner gives it."""

    def __init__(self, fs: Any, path: str, reader: Any, block_size: int | None) -> None:
        self._reader = reader
        super().__init__(fs, path, block_size=block_size, cache_type="none", size=reader.size)

    def _fetch_range(self, start: int, end: int) -> bytes:
        self._reader.seek(start)
        return bytes(self._reader.read(end - start))

    def close(self) -> None:
        super().close()
        self._reader.close()
