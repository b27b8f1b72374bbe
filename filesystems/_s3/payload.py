"""A request's body, hashed and sent from the pieces where it lies."""

import base64
import bisect
import hashlib
import io
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from tfvfs._system import stopping


def content_md5(pieces: Iterable[bytes | memoryview]) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    for piece in pieces:
        digest.update(piece)
    return base64.b64encode(digest.digest()).decode()


def content_sha256(pieces: Iterable[bytes | memoryview]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


class Payload(io.RawIOBase):
    """A file, since the timeout then applies to each slice that is sent and not to the whole."""

    def __init__(self, pieces: Sequence[memoryview]) -> None:
        self._pieces = pieces
        self._starts = list(itertools.accumulate(map(len, pieces), initial=0))
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        """For awscrt, which botocore signs with where it is installed."""
        piece = self.read(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def read(self, size: int = -1, /) -> Any:
        stopping.check()
        if size < 0:
            return b"".join(iter(lambda: self.read(self._starts[-1]), b""))
        number = bisect.bisect_right(self._starts, self._at) - 1
        if number >= len(self._pieces):
            return b""
        piece = self._pieces[number][self._at - self._starts[number] :][:size]
        self._at += len(piece)
        return piece

    def seek(self, offset: int, whence: int = 0, /) -> int:
        self._at = offset + (0, self._at, self._starts[-1])[whence]
        return self._at
