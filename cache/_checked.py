"""A Reader that checks a file against its store's checksum, if it is read from start to end."""

import threading
from collections.abc import Callable, Generator, Sequence

from tfvfs._system import process
from tfvfs.filesystems import Checker, Reader, damaged


class CheckedReader(Reader):
    """The read that reaches the end gives its bytes only if all were right. ``settled`` is told
    whether they were, or None if the store does not tell. ``new_checker`` is called once the first
    bytes are here, since their reply may bring the checksum."""

    def __init__(
        self,
        inner: Reader,
        new_checker: Callable[[], Checker | None],
        settled: Callable[[bool | None], None],
    ) -> None:
        self.stat, self._inner, self._new_checker = inner.stat, inner, new_checker
        self._checker: Checker | None = None
        self._has_ended = False
        self._settled = settled
        self._checked, self._is_damaged = 0, False
        self._lock = threading.RLock()
        self._generation = process.generation

    def read(self, offset: int, size: int) -> bytes:
        self._take(offset, data := self._inner.read(offset, size))
        return data

    def read_into(self, offset: int, view: memoryview) -> int:
        count = self._inner.read_into(offset, view)
        self._take(offset, view[:count])
        return count

    def peek(self, offset: int, size: int) -> tuple[int, bytes | memoryview]:
        self._take(*(found := self._inner.peek(offset, size)))
        return found

    def pieces(self, offset: int, size: int) -> Generator[memoryview, None, None]:
        for piece in self._inner.pieces(offset, size):
            self._take(offset, piece)
            yield piece
            offset += len(piece)

    def read_ranges(self, ranges: Sequence[tuple[int, memoryview]]) -> None:
        self._inner.read_ranges(ranges)
        for offset, view in ranges:
            self._take(offset, view)

    def close(self) -> None:
        self._inner.close()

    def _take(self, offset: int, data: bytes | memoryview) -> None:
        if not self._has_ended and offset <= self._checked:
            if self._generation != process.generation:
                self._generation, self._lock = process.generation, threading.RLock()
            with self._lock:
                self._check(offset, data)
        if self._is_damaged:
            raise damaged()

    def _check(self, offset: int, data: bytes | memoryview) -> None:
        if self._has_ended or (checker := self._checker or self._new_checker()) is None:
            self._has_ended = True
            return
        self._checker = checker
        if offset + len(data) > self._checked:
            checker.update(memoryview(data)[self._checked - offset :])
            self._checked = offset + len(data)
        if self._checked == self.stat.length == offset + len(data):
            verdict = checker.is_damaged()
            self._is_damaged, self.is_confirmed = bool(verdict), verdict is False
            self._has_ended = True
            self._settled(None if verdict is None else not verdict)
