"""Memory for the blocks of a stream. To touch fresh memory costs as much as the download."""

import collections
import contextlib
import mmap

SIZE = 1 << 20

_KEPT = 320  # What the readers may have ahead by default, and the fetches in flight.
_KEPT_WHEN_IDLE = 32


class SpareBuffers:
    """Buffers that the cache has let go of. One is used again only when no view of it is left, so
    a view never changes under its holder. Threads may share it."""

    def __init__(self) -> None:
        self._buffers: collections.deque[mmap.mmap] = collections.deque(maxlen=_KEPT)
        self._idle = True

    def add(self, data: bytes | memoryview) -> None:
        if isinstance(data, memoryview) and isinstance(data.obj, mmap.mmap):
            self._buffers.append(data.obj)
            if self._idle:
                self.shrink()

    def shrink(self) -> None:
        """For when nothing is being read ahead. It stays small until a buffer is next taken."""
        self._idle = True
        with contextlib.suppress(IndexError):
            while len(self._buffers) > _KEPT_WHEN_IDLE:
                self._buffers.pop()

    def take(self) -> memoryview:
        """``SIZE`` writable bytes, which hold anything."""
        self._idle = False
        for _ in range(len(self._buffers)):
            try:
                buffer = self._buffers.popleft()
                buffer.resize(SIZE)  # It changes nothing, but is refused while there is a view.
                return memoryview(buffer)
            except BufferError:
                self._buffers.append(buffer)
            except (IndexError, OSError, SystemError):  # None is left, or this system cannot ask.
                break
        return memoryview(mmap.mmap(-1, SIZE, flags=mmap.MAP_PRIVATE))
