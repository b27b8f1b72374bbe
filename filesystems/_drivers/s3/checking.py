"""Checking a download against its ETag: an MD5, or the MD5 of the MD5s of its parts."""

import hashlib
import re
from collections.abc import Callable

from tfvfs.filesystems import FileStatistics
from tfvfs.filesystems._drivers.s3.client import ENCRYPTION
from tfvfs.filesystems._drivers.s3.messages import Response
from tfvfs.filesystems._drivers.s3.multipart import MIN_PART
from tfvfs.status import (
    AbortedError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    UnimplementedError,
)

CHECKSUM = re.compile(r'"(([0-9a-f]{32})(?:-(\d+))?)"')
_USUAL_PARTS = (8 << 20, 5 << 20, 16 << 20)


def _md5(data: bytes = b"") -> "hashlib._Hash":
    return hashlib.md5(data, usedforsecurity=False)


class ETagChecker:
    """``head(query)`` asks about the object. That is needed for parts of another size than
    ours, and after a mismatch: not every ETag of this form is such a checksum."""

    def __init__(
        self, stat: FileStatistics, part_size: int, head: Callable[[dict[str, str]], Response]
    ) -> None:
        found = CHECKSUM.fullmatch(stat.signature or "")
        assert found is not None
        self._stat, self._head, self._offset = stat, head, 0
        self._expected, self._count = found[2], int(found[3] or 0)
        sizes = {part_size, *_USUAL_PARTS} if self._count > 1 else {max(stat.length, 1)}
        if self._count > 1 and not self._fits(part_size):  # Another client has written it.
            sizes = set()
        self._parts = {size: [_md5()] for size in sizes if self._fits(size)}
        self._first = None if self._parts else _md5()
        """The start of the object, while the size of its parts is unknown."""

    def _fits(self, size: int) -> bool:
        return size > 0 and (self._count < 2 or -(-self._stat.length // size) == self._count)

    def update(self, data: bytes | memoryview, /) -> None:
        view = memoryview(data)
        if self._first is not None:
            if self._offset + len(view) <= MIN_PART:
                self._first.update(view)
            else:
                if (size := self._part_length(1)) >= MIN_PART and self._fits(size):
                    self._parts[size] = [self._first]
                self._first = None
        for size, parts in self._parts.items():
            at = 0
            while at < len(view):
                if (room := len(parts) * size - self._offset - at) == 0:
                    parts.append(_md5())
                parts[-1].update(view[at : at + room])
                at += room
        self._offset += len(view)

    def is_damaged(self) -> bool | None:
        for parts in self._parts.values():
            whole = _md5(b"".join(part.digest() for part in parts)) if self._count else parts[0]
            if whole.hexdigest() == self._expected:
                return False
        if not self._parts:
            return None
        reply = self._ask({})
        if reply.etag != self._stat.signature:
            raise AbortedError("the file was replaced before its download could be checked")
        kms = reply.headers.get(ENCRYPTION, "").startswith("aws:kms")
        if kms or f"{ENCRYPTION}-customer-algorithm" in reply.headers:
            return None
        if not self._count:
            return True
        size, last = self._part_length(1), self._part_length(self._count)
        are_equal = size in self._parts and (self._count - 1) * size + last == self._stat.length
        return are_equal or None

    def _ask(self, query: dict[str, str]) -> Response:
        try:
            return self._head(query)
        except NotFoundError:
            return Response(404, {})

    def _part_length(self, number: int) -> int:
        """0 if the server does not tell."""
        try:
            return self._ask({"partNumber": str(number)}).length or 0
        except (InvalidArgumentError, OutOfRangeError, UnimplementedError):
            return 0
