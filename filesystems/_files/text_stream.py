"""The ``io`` object that ``open`` returns for reading text."""

import io
from typing import Any

_REPLAYED = 1 << 16  # Characters. Taking a bookmark is slow, so it is done only this often.


def text_reader(
    stream: Any, encoding: str, errors: str | None, newline: str | None
) -> io.TextIOWrapper:
    """Text over a binary file. A pipe cannot go back, so it gets Python's own class."""
    cls = TextReadStream if stream.seekable() else io.TextIOWrapper
    return cls(stream, encoding, errors, newline)


class TextReadStream(io.TextIOWrapper):
    """Text that loses nothing when a read fails.

    ``TextIOWrapper`` drops the characters that it has gathered when its file raises. So this class
    keeps a bookmark, and counts the characters that it has handed out since. After a failure it
    goes back to the bookmark and passes over that many.
    """

    __slots__ = ("_bookmark", "_failed", "_since")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._bookmark, self._since, self._failed = 0, _REPLAYED, False

    def read(self, size: int | None = -1, /) -> str:
        if self._failed or self._since >= _REPLAYED:
            self.tell()
        self._failed = True
        text = _read(self, size)
        self._since, self._failed = self._since + len(text), False
        return text

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        if self._failed or self._since >= _REPLAYED:
            self.tell()
        self._failed = True
        line = _readline(self, size)
        self._since, self._failed = self._since + len(line), False
        return line

    def __next__(self) -> str:  # type: ignore[override]
        if line := self.readline():
            return line
        raise StopIteration

    def readlines(self, hint: int = -1, /) -> list[str]:  # type: ignore[override]
        start = self.tell()
        try:
            return super().readlines(hint)
        except BaseException:
            self._bookmark, self._since, self._failed = start, 0, True
            raise

    def tell(self) -> int:
        if self._failed:
            super().seek(self._bookmark)
            _read(self, self._since)
        self._bookmark, self._since, self._failed = super().tell(), 0, False
        return self._bookmark

    def seek(self, cookie: int, whence: int = io.SEEK_SET, /) -> int:
        if self._failed and whence == io.SEEK_CUR:
            self.tell()
        self._failed = True
        self._bookmark, self._since, self._failed = super().seek(cookie, whence), 0, False
        return self._bookmark


_read, _readline = io.TextIOWrapper.read, io.TextIOWrapper.readline  # Quicker than super().
