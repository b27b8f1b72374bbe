"""Reader: one version of one file, as the public file objects see it."""

from collections.abc import Generator

from tfvfs._system.buffers import filled
from tfvfs.filesystems._values import FileStatistics

PEEK_BYTES = 16 << 10
_PIECE_BYTES = 16 << 20


class Reader:
    """Reads at any offset, from many threads. A read is short only at the end of the file."""

    stat: FileStatistics
    seekable = True

    def read_into(self, offset: int, view: memoryview) -> int:
        raise NotImplementedError

    def read(self, offset: int, size: int) -> bytes:
        """``size`` bytes, or all that are left if it is negative."""
        size = self.available(offset, size)
        return filled(size, lambda view: self.read_into(offset, view)) if size else b""

    def peek(self, offset: int, size: int) -> tuple[int, bytes | memoryview]:
        """Some bytes that are cheap to get and include ``offset``, and where they start.

        ``size`` of them are about to be read, which is below ``PEEK_BYTES``.
        """
        return offset, self.read(offset, PEEK_BYTES)

    def pieces(self, offset: int, size: int) -> Generator[memoryview, None, None]:
        """A range in order, in bounded memory. A cache fetches ahead, up to the range's end."""
        end = offset + size
        while offset < end and (data := self.read(offset, min(end - offset, _PIECE_BYTES))):
            yield memoryview(data)
            offset += len(data)

    def region(self) -> memoryview:
        """The whole file, read-only."""
        return memoryview(self.read(0, -1))

    def size(self) -> int:
        return self.stat.length

    def available(self, offset: int, size: int) -> int:
        left = max(self.stat.length - offset, 0)
        return left if size < 0 else min(size, left)

    def close(self) -> None:
        pass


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
