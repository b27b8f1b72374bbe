"""The writer under ``open``: it streams until it is asked to seek, and spools from then on."""

import io
from typing import Self

from tfvfs.filesystems._backend import Writing
from tfvfs.filesystems._files.staging import StagedWriter
from tfvfs.status import FailedPreconditionError, UnimplementedError

_IN_MEMORY = 16 << 20
_PIECE = 4 << 20


class _Spool:
    def __init__(self) -> None:
        self._file: io.BytesIO | io.FileIO = io.BytesIO()

    def write(self, offset: int, data: memoryview) -> None:
        self._make_room(offset + len(data))
        self._file.seek(offset)
        while data:
            data = data[self._file.write(data) :]

    def read(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)

    def resize(self, size: int) -> None:
        if size > self._file.seek(0, io.SEEK_END):
            self.write(size - 1, memoryview(b"\0"))
        self._file.truncate(size)

    def close(self) -> None:
        self._file.close()

    def _make_room(self, size: int) -> None:
        if size > _IN_MEMORY and isinstance(held := self._file, io.BytesIO):
            import tempfile

            # Unbuffered, so that a forked child has nothing to flush into it.
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self.write(0, held.getbuffer())


class SeekingWriter(StagedWriter):
    """The spool holds the bytes from ``_length`` on. Those before it have been passed on, and are
    taken back from the driver's writer only if they are touched."""

    position = size = 0
    _spool: _Spool | None = None

    def replacing(self, options: Writing) -> Self:
        self._options = options
        return super().replacing(options)

    @property
    def has_sought(self) -> bool:
        return self._spool is not None

    def seek(self, position: int) -> None:
        self._spool, self.position = self._spool or _Spool(), position

    def write(self, data: memoryview) -> None:
        if self._spool is None:
            super().write(data)
        elif not data:
            return
        else:
            self._reaching(self.position).write(self.position - self._length, data)
        self.position += len(data)
        self.size = max(self.size, self.position)

    def read(self, count: int) -> bytes:
        if (count := min(count, self.size - self.position)) <= 0:
            return b""
        data = self._reaching(self.position).read(self.position - self._length, count)
        self.position += len(data)
        return data

    def truncate(self, size: int) -> None:
        self._reaching(size).resize(size - self._length)
        self.size = size

    def commit(self) -> str | None:
        if (spool := self._spool) is not None:
            for offset in range(0, self.size - self._length, _PIECE):
                super().write(memoryview(spool.read(offset, _PIECE)))
            spool.close()
        return super().commit()

    def abort(self) -> None:
        if self._spool is not None:
            self._spool.close()
        super().abort()

    def _reaching(self, position: int) -> _Spool:
        later = self._spool = self._spool or _Spool()
        if position >= self._length:
            return later
        assert self._writer is not None
        whole, sent = _Spool(), self._length - len(self._gathered)
        self._spool = whole
        try:
            for offset in range(0, sent, _PIECE):
                size = min(_PIECE, sent - offset)
                if len(data := self._writer.read_back(offset, size)) != size:
                    raise UnimplementedError("it has lost some")
                whole.write(offset, memoryview(data))
            whole.write(sent, memoryview(bytes(self._gathered)))
            for offset in range(0, self.size - self._length, _PIECE):
                whole.write(self._length + offset, memoryview(later.read(offset, _PIECE)))
        except UnimplementedError:
            raise FailedPreconditionError(
                f"cannot go back to byte {position}, which has left for the store; "
                'write this file at the path that tfvfs.local_path(uri, "w") gives'
            ) from None
        finally:
            later.close()
        self._gathered, self._length = bytearray(), 0
        if sent:
            super().abort()
            self.replacing(self._options)
        return whole
