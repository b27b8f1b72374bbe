"""A reader that tails a growing file."""

import threading
from collections.abc import Callable

from tfvfs._system import process, starting_again
from tfvfs.filesystems._driver import PEEK_BYTES, Reader
from tfvfs.filesystems._toolkit import same_version
from tfvfs.status import AbortedError, FailedPreconditionError, NotFoundError

_WITNESS_BYTES = 4096
_ATTEMPTS = 16


class FollowingReader(Reader):
    """Takes up a newer version when a read passes the end, or finds its own version gone.

    The newer one must be no shorter, and must hold the bytes last read (the witness). At the end
    of the file it lets go of its version, so that a log which is only waited on costs no
    descriptor. With ``lazy`` it also does so before the first read.
    """

    def __init__(self, reader: Reader, reopen: Callable[[], Reader], lazy: bool) -> None:
        self._reader: Reader | None = reader
        self._reopen = reopen
        self._witness = b""
        self._witness_end = 0
        self.stat = reader.stat
        self._reset_lock()
        process.after_fork(self, FollowingReader._reset_lock)
        if lazy:
            self.close()

    def _reset_lock(self) -> None:
        self._lock = threading.Lock()

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            data = self._read(offset, size, size < 0 or offset + size > self.stat.length)
            self._remember(offset, data)
            return data

    def read_into(self, offset: int, view: memoryview) -> int:
        data = self.read(offset, len(view))
        view[: len(data)] = data
        return len(data)

    def peek(self, offset: int, size: int) -> tuple[int, bytes | memoryview]:
        left = self.stat.length - offset
        return offset, self.read(offset, min(left, 65536) if left > 0 else PEEK_BYTES)

    def size(self) -> int:
        with self._lock:
            self._read(0, 0, True)
            return self.stat.length

    def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader is not None:
            reader.close()

    def _read(self, offset: int, size: int, look: bool) -> bytes:
        def read() -> bytes:
            nonlocal look
            looks, look = look, True  # A repeat means that it grew between two of our requests.
            reader = self._newest() if looks or self._reader is None else self._reader
            return reader.read(offset, size)

        try:
            data = starting_again(read, _ATTEMPTS)
        except _Rewritten as error:
            raise AbortedError(str(error)) from None
        if offset + len(data) >= self.stat.length:
            self.close()
        return data

    def _newest(self) -> Reader:
        try:
            newest = self._reopen()
        except (NotFoundError, FailedPreconditionError):
            raise _Rewritten("the file was deleted while it was followed") from None
        try:
            if newest.stat.signature is None or not same_version(newest.stat, self.stat):
                start = self._witness_end - len(self._witness)
                if (
                    newest.stat.length < self.stat.length
                    or newest.read(start, len(self._witness)) != self._witness
                ):
                    raise _Rewritten("the file was rewritten, not appended to; open it again")
        except BaseException:
            newest.close()
            raise
        self.close()
        self._reader, self.stat = newest, newest.stat
        return newest

    def _remember(self, offset: int, data: bytes) -> None:
        if data:
            before = self._witness if offset == self._witness_end else b""
            self._witness = (before + data[-_WITNESS_BYTES:])[-_WITNESS_BYTES:]
            self._witness_end = offset + len(data)


class _Rewritten(Exception):
    """The newest version does not continue ours, so trying again cannot help."""
