"""The body of a request, its hashes, and Signature Version 4 for what is in canonical form."""

import base64
import bisect
import functools
import hashlib
import hmac
import io
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tfvfs.filesystems import DriverContext


def content_md5(pieces: Iterable[bytes | memoryview]) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    for piece in pieces:
        digest.update(piece)
    return base64.b64encode(digest.digest()).decode()


def content_crc32c(pieces: Iterable[bytes | memoryview]) -> str:
    from crc32c import crc32c

    value = 0
    for piece in pieces:
        value = crc32c(piece, value)
    return base64.b64encode(value.to_bytes(4, "big")).decode()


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
        """For awscrt, which botocore signs with where it is installed. It would print any error,
        so a request to stop waits for the sending."""
        with DriverContext.shielded():
            piece = self.read(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def read(self, size: int = -1, /) -> Any:
        DriverContext.check_cancelled()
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


@functools.lru_cache(maxsize=16)
def _day_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key


def authorization(
    credentials: Any, region: str, method: str, target: str, headers: Mapping[str, str]
) -> str:
    """Signs all of ``headers``. Their names are in lower case, and they give the date and the
    payload's hash."""
    path, _, query = target.partition("?")
    if query:
        pairs = sorted(pair.partition("=")[::2] for pair in query.split("&"))
        query = "&".join(map("=".join, pairs))
    names = sorted(headers)
    lines, signed = "".join([f"{name}:{headers[name]}\n" for name in names]), ";".join(names)
    request = f"{method}\n{path}\n{query}\n{lines}\n{signed}\n{headers['x-amz-content-sha256']}"
    date = headers["x-amz-date"]
    scope = f"{date[:8]}/{region}/s3/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{date}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    signature = hmac.digest(_day_key(credentials.secret_key, scope), text.encode(), "sha256")
    return (
        f"AWS4-HMAC-SHA256 Credential={credentials.access_key}/{scope}, "
        f"SignedHeaders={signed}, Signature={signature.hex()}"
    )
