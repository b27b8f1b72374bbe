"""Which records of which files belong to one shard of many."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from tfvfs.formats._records.framing import OVERHEAD

_GOLDEN = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio: its multiples spread evenly.


@dataclass(frozen=True)
class Share:
    """The part of a file from ``start`` to ``stop``, out of ``size``."""

    uri: str
    start: int = 0
    stop: int = 1
    size: int = 1

    @property
    def is_whole(self) -> bool:
        return self.stop - self.start == self.size

    def by_offset(self, records: list[bytes], end: int) -> list[bytes]:
        """Of neighbours that end at ``end``, those that start inside the share."""
        lengths = [len(record) + OVERHEAD for record in records]
        offsets = itertools.accumulate(lengths, initial=end - sum(lengths))
        return [r for r, at in zip(records, offsets, strict=False) if self.start <= at < self.stop]

    def by_number(self, records: list[bytes], first: int) -> list[bytes]:
        """For a compressed file, whose offsets say nothing about its size."""
        return [
            record
            for number, record in enumerate(records, first)
            if self.start <= (number * _GOLDEN % 2**64 * self.size) >> 64 < self.stop
        ]


def shares(uris: Sequence[str], sizes: Sequence[int], index: int, count: int) -> list[Share]:
    """The files are laid end to end, and each shard gets an equal stretch of the bytes."""
    total = sum(sizes)
    low, high = total * index // count, total * (index + 1) // count
    found = []
    for uri, size, base in zip(uris, sizes, itertools.accumulate(sizes, initial=0), strict=False):
        start, stop = max(low - base, 0), min(high - base, size)
        if start < stop:
            found.append(Share(uri, start, stop, size))
    return found
