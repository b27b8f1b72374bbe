"""A Reader that gets its bytes block by block, through the store."""

import functools
import weakref
from collections.abc import Generator, Iterator

from tfvfs.cache._read_ahead import BLOCK_SIZE, Cursor, ReadAheadBudget
from tfvfs.cache._run import Block, Version
from tfvfs.cache._store import BlockStore
from tfvfs.filesystems import FileStatistics, Reader

_JOINED = 1 << 20  # A longer read is copied as it arrives.


class CachedReader(Reader):
    def __init__(
        self,
        store: BlockStore,
        budget: ReadAheadBudget,
        version: Version,
        stat: FileStatistics,
        cursor: Cursor,
    ) -> None:
        self.stat = stat
        self._store = store
        self._budget = budget
        self._version = version
        # A read takes the cursor out and puts it back, so threads never share one.
        self._idle = [cursor]
        self._next_index = 0
        self._give_back = functools.partial(_close_if_alive, weakref.ref(self))
        self._name, self._signature = version.name, version.signature
        self._count_hit = store.meters.hits.add_one

    def pieces(self, offset: int, size: int) -> Generator[memoryview, None, None]:
        left, skip = self.available(offset, size), offset % BLOCK_SIZE
        for block in self._blocks(offset, left) if left else ():
            yield (piece := memoryview(block)[skip : skip + left])
            left, skip = left - len(piece), 0

    def read_into(self, offset: int, view: memoryview) -> int:
        done = 0
        for piece in self.pieces(offset, len(view)):
            view[done : done + len(piece)] = piece
            done += len(piece)
        return done

    def read(self, offset: int, size: int) -> bytes:
        size = self.available(offset, size)
        if size > _JOINED:
            return super().read(offset, size)
        return b"".join(self.pieces(offset, size))

    def peek(self, offset: int, size: int) -> tuple[int, Block]:
        index = offset // BLOCK_SIZE
        start = index * BLOCK_SIZE
        if index != self._next_index:  # A random read of a cached block needs no cursor.
            if (block := self._store.get(self._name, self._signature, index)) is not None:
                self._count_hit()
                return start, block
            if offset + size > start + BLOCK_SIZE:  # One request for both blocks.
                return offset, self.read(offset, size)
        if offset >= self.stat.length:
            return offset, b""
        (block,) = self._blocks(offset, 1)
        return start, block

    def close(self) -> None:
        while cursor := self._take_cursor():
            cursor.close()

    def _take_cursor(self) -> Cursor | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _blocks(self, offset: int, size: int) -> Iterator[Block]:
        step = BLOCK_SIZE
        first, stop = offset // step, (offset + size - 1) // step + 1
        cursor = self._take_cursor()
        if cursor is None or not cursor.continues_at(first):
            if cursor is not None:
                cursor.close()
            cursor = Cursor(self._store, self._budget, self._version, first)
        cursor.holding.give_back = self._give_back
        try:
            yield from cursor.blocks(first, stop)
        except BaseException:
            cursor.close()
            raise
        self.close()
        self._idle.append(cursor)
        self._next_index = stop


def _close_if_alive(reference: weakref.ref[CachedReader]) -> None:
    """Closing only drops the cursor that is not in use, so the reader goes on working."""
    if (reader := reference()) is not None:
        reader.close()
