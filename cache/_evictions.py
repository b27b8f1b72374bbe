"""When each entry that the disk tier has turned out was last used, for the rule for scans.

Format 1, in the file ``evictions-v1``: buckets of 16 slots. A slot is the CRC32 of an entry's name
and its last use in microseconds, as a uint32 and a uint64, little-endian; or zeros. The name's
SHA-256 chooses the bucket. Nothing in it can make a read wrong, so it has no checksum.
"""

import contextlib
import hashlib
import os
import struct
import zlib
from collections.abc import Iterable

_SLOT = struct.Struct("<IQ")
_BUCKET = 16 * _SLOT.size
_CAP_PER_BUCKET = 8 * 4096  # So there are two slots for each entry that the tier can hold.
_MOST_BUCKETS = 1 << 20


class Evictions:
    """The caller holds the folder's lock."""

    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, "evictions-v1")

    def size(self) -> int:
        try:
            return os.stat(self._path).st_size
        except FileNotFoundError:
            return 0

    def make_room(self, cap: int) -> None:
        """Starts afresh if the table is missing, or was made for quite another cap."""
        wanted = int(min(cap // _CAP_PER_BUCKET + 1, _MOST_BUCKETS)) * _BUCKET
        if not wanted // 2 <= self.size() <= wanted * 2:
            with contextlib.suppress(OSError), open(self._path, "wb") as file:
                file.truncate(wanted)

    def forget(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path)

    def exchange(self, uses: Iterable[tuple[str, int]]) -> list[int | None]:
        """Notes the last use of each name, in nanoseconds, and gives the one that it replaces."""
        before: list[int | None] = []
        with contextlib.suppress(OSError), open(self._path, "r+b", buffering=0) as file:
            buckets = os.fstat(file.fileno()).st_size // _BUCKET
            for name, used in uses if buckets else ():
                key = os.fsencode(name)
                start = int.from_bytes(hashlib.sha256(key).digest()[:8]) % buckets * _BUCKET
                slots = list(_SLOT.iter_unpack(os.pread(file.fileno(), _BUCKET, start)))
                tag = zlib.crc32(key)
                at = min(range(16), key=lambda at: (slots[at][0] != tag, slots[at][1]))
                before.append(slots[at][1] * 1000 if slots[at][0] == tag else None)
                os.pwrite(
                    file.fileno(), _SLOT.pack(tag, max(used, 0) // 1000), start + at * _SLOT.size
                )
        return before
