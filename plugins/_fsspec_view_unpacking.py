"""The file that the fsspec view opens for reading through a codec."""

import io
from collections.abc import Callable
from typing import Any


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
