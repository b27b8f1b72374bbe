"""A Reader that gets its bytes block by block, through the store."""

from collections.abc import Iterator

from tfvfs.cache._read_ahead import Cursor
from tfvfs.cache._run import Version
from tfvfs.cache._store import BlockStore
from tfvfs.filesystems._readers import Reader
from tfvfs.filesystems._values import FileStatistics


class CachedReader(Reader):
    def __init__(
        self, store: BlockStore, version: Version, stat: FileStatistics, cursor: Cursor
    ) -> None:
        self.stat = stat
        self._store = store
        self._version = version
        # A read takes the cursor out and puts it back, so threads never share one.
        self._idle = [cursor]

    def read_into(self, offset: int, view: memoryview) -> int:
        size = self.available(offset, len(view))
        if not size:
            return 0
        skip, done = offset % self._store.block_size, 0
        for block in self._blocks(offset, size):
            piece = memoryview(block)[skip : skip + size - done]
            view[done : done + len(piece)] = piece
            done += len(piece)
            skip = 0
        return done

    def read(self, offset: int, size: int) -> bytes:
        size = self.available(offset, size)
        skip = offset % self._store.block_size
        if not size or skip + size > self._store.block_size:
            return super().read(offset, size)
        (block,) = self._blocks(offset, size)
        return block[skip : skip + size]

    def peek(self, offset: int) -> tuple[int, bytes]:
        store, version = self._store, self._version
        index = offset // store.block_size
        # A random read of a cached block needs no cursor.
        following = (cursors := self._idle[:]) and cursors[0].continues_at(index)
        if not following and (block := store.get(version.name, version.signature, index)):
            store.meters.hits.add()
        elif offset < self.stat.length:
            (block,) = self._blocks(offset, 1)
        else:
            return offset, b""
        return index * store.block_size, block

    def close(self) -> None:
        while cursor := self._take_cursor():
            cursor.close()

    def _take_cursor(self) -> Cursor | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _blocks(self, offset: int, size: int) -> Iterator[bytes]:
        step = self._store.block_size
        first = offset // step
        cursor = self._take_cursor()
        if cursor is None or not cursor.continues_at(first):
            if cursor is not None:
                cursor.close()
            cursor = Cursor(self._store, self._version, first)
        try:
            yield from cursor.blocks(first, (offset + size - 1) // step + 1)
        except BaseException:
            cursor.close()
            raise
        self.close()
        self._idle.append(cursor)
