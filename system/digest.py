"""Hashing what some code would write to a file."""

import io
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class Digest(io.RawIOBase):
    """A file that keeps only a hash of what is written to it."""

    def __init__(self) -> None:
        import hashlib

        self.hash, self.length = hashlib.sha256(), 0

    def write(self, data: "ReadableBuffer", /) -> int:
        self.hash.update(data)
        self.length += (count := memoryview(data).nbytes)
        return count

    def tell(self) -> int:
        return self.length
