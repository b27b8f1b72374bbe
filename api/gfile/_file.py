"""GFile, as TensorFlow has it: opened on first use, counted in bytes, published by ``flush``."""

import io
from typing import IO, Any, Self

from tfvfs._system import redact
from tfvfs.filesystems import WritableFile
from tfvfs.gfile._functions import Path, as_text, existing
from tfvfs.plugins import Env, default_env
from tfvfs.status import (
    CancelledError,
    InvalidArgumentError,
    OutOfRangeError,
    PermissionDeniedError,
    StatusError,
)
from tfvfs.status._internal import ABSENT, reworded


class GFile:
    """A file in mode r, w or a, with + to allow both reading and writing, and b to read bytes.

    What is written is published by ``flush``, by ``close``, by dropping the object, and at exit.
    """

    def __init__(self, name: Path, mode: str = "r", *, env: Env | None = None) -> None:
        self._name, self._uri, self._mode = name, as_text(name), mode
        self._env = env or default_env()
        self._reader: IO[bytes] | None = None
        self._writer: WritableFile | None = None
        self._closed = False
        self._failure: StatusError | None = None
        """Why something that was written is not in the file."""
        if mode.replace("b", "") not in ("r", "w", "a", "r+", "w+", "a+"):
            raise self._error(InvalidArgumentError, f"mode {mode!r} is not r, w, a, r+, w+ or a+")

    @property
    def name(self) -> Path:
        """The path, as it was given."""
        return self._name

    @property
    def mode(self) -> str:
        """The mode, as it was given."""
        return self._mode

    @property
    def closed(self) -> bool:
        """Whether ``close`` has been called."""
        return self._closed

    def size(self) -> int:
        """The length of the file as others see it now."""
        return self._env.stat(self._uri).length

    def read(self, n: int = -1) -> Any:
        """``n`` bytes, or all that are left; decoded, unless the mode has b."""
        if n is not None and n < -1:
            raise self._error(InvalidArgumentError, f"cannot read {n} bytes")
        return self._decoded(self._reading().read(n))

    def readline(self) -> Any:
        """The next line. As in TensorFlow, carriage returns are dropped, in binary mode too."""
        line = self._decoded(self._reading().readline())
        return line.replace(b"\r", b"") if isinstance(line, bytes) else line.replace("\r", "")

    def readlines(self) -> list[Any]:
        """All the lines that are left."""
        start = self._reading().tell()
        try:
            return list(self)
        except BaseException:
            self._reading().seek(start)
            raise

    def seek(self, offset: int | None = None, whence: int = 0, position: int | None = None) -> None:
        """Moves the place of the next read. ``position`` is an old name for ``offset``."""
        reader = self._reading()
        if (offset is None) == (position is None):
            raise TypeError("seek takes an offset or a position, and not both")
        if whence not in (0, 1, 2):
            raise self._error(InvalidArgumentError, f"whence is {whence}, not 0, 1 or 2")
        here = reader.tell()
        end = reader.seek(0, io.SEEK_END)
        reader.seek(here)
        target = (offset or position or 0) + (0, here, end)[whence]
        if target < 0:
            raise self._error(InvalidArgumentError, f"position {target} is before the start")
        reader.seek(min(target, end))
        if target > end:
            raise self._error(OutOfRangeError, f"position {target} is past the end, at {end}")

    def tell(self) -> int:
        """The position in bytes, in text mode too."""
        return self._reading().tell() if self._may("r") else self._writing().tell()

    def seekable(self) -> bool:
        """Always true, as in TensorFlow, though only reading can seek."""
        return True

    def fileno(self) -> int:
        """Raises ``io.UnsupportedOperation``."""
        raise io.UnsupportedOperation("a GFile has no file descriptor")

    def write(self, file_content: str | bytes) -> None:
        """Adds text or bytes to the end of the file."""
        data = file_content.encode() if isinstance(file_content, str) else file_content
        view = memoryview(data)  # The TypeError for anything else comes before the truncation.
        try:
            writer = self._writing()
        except StatusError as error:
            # Once an outage is over, a close would put an empty file in place of the old one.
            if self._may("wa") and not isinstance(error, (*ABSENT, IsADirectoryError)):
                self._failure = reworded(error, error.message, error.filename)
            raise
        writer.append(view)

    def flush(self) -> None:
        """Makes what was written visible to other clients."""
        self._raise_if_lost()
        if self._writer is not None:
            self._writer.flush()

    def close(self) -> None:
        """Makes what was written visible, and closes the file. If that fails, so does a repeat."""
        if self._reader is not None:
            self._reader.close()
            self._reader = None
        if not (self._closed or self._failure or "r" in self._mode):
            self._writing()  # A file that was never written to is still created.
        self._closed = True
        self._raise_if_lost()
        if self._writer is not None:
            try:
                self._writer.close()
            except StatusError as error:
                self._failure = reworded(error, error.message, error.filename)
                raise
            except BaseException:
                self._failure = self._error(CancelledError, "its close was interrupted")
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        """The next line. Raises StopIteration at the end of the file."""
        if line := self.readline():
            return line
        raise StopIteration

    next = __next__

    def _error(self, cls: type[StatusError], cause: str) -> StatusError:
        return cls(f"{redact(self._uri)}: {cause}", filename=redact(self._uri))

    def _raise_if_lost(self) -> None:
        if (failure := self._failure) is not None:
            raise reworded(failure, failure.message, failure.filename)

    def _may(self, letters: str) -> bool:
        return any(letter in self._mode for letter in letters + "+")

    def _decoded(self, data: bytes) -> bytes | str:
        try:
            return data if "b" in self._mode else data.decode()
        except UnicodeDecodeError:
            self._reading().seek(-len(data), io.SEEK_CUR)  # The next read must not skip them.
            raise

    def _reading(self) -> IO[bytes]:
        if self._reader is None:
            if not self._may("r"):
                raise self._error(PermissionDeniedError, "the file is not open for reading")
            self._reader = self._env.open(existing(self._uri, self._env)[1], "rb")
        return self._reader

    def _writing(self) -> WritableFile:
        if self._writer is None:
            if not self._may("wa"):
                raise self._error(PermissionDeniedError, "the file is not open for writing")
            env, appending = self._env, "a" in self._mode
            opener = env.new_appendable_file if appending else env.new_writable_file
            self._writer = opener(self._uri, autopublish=True)
            self._failure = None
        return self._writer
