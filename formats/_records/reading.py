"""``read_records``: streaming the records of one file or many, whole or in shards."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tfvfs._system import Uri, given, one_or_many
from tfvfs.formats._records.framing import MAX_RECORD_BYTES, OVERHEAD, Flaw
from tfvfs.formats._records.scan import Batches, Scan
from tfvfs.formats._records.source import Source, compression_of
from tfvfs.formats._searching import stat_all
from tfvfs.plugins import Env, default_env
from tfvfs.status import InvalidArgumentError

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

    @classmethod
    def cut(cls, env: Env, uri: str, size: int, count: int) -> list["Share"]:
        """About that many equal parts. A compressed file stays whole."""
        if count > 1:
            with env.new_random_access_file(uri) as file:
                count = 1 if compression_of(file.read_up_to(0, 12)) else min(count, size)
        return [cls(uri, size * n // count, size * (n + 1) // count, size) for n in range(count)]

    def read(self, env: Env) -> Scan[bytes]:
        return read_shares(env, [self])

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


def read_records(
    uri: Uri | Iterable[Uri],
    *,
    shard_index: int = 0,
    shard_count: int = 1,
    skip_damaged: bool = False,
    max_record_bytes: int = MAX_RECORD_BYTES,
    env: Env | None = None,
) -> Scan[bytes]:
    """The records of a TFRecord file, or of each of several, with every checksum checked.

    gzip and zlib are told from the content. A damaged record is DATA_LOSS, with ``.offset``,
    after the good ones before it; with ``skip_damaged`` it is counted in ``.skipped`` instead.
    Given the same files, ``shard_count`` shards hold each record once, and equal shares of bytes.
    """
    env = env or default_env()
    uris = [given(one) for one in one_or_many(uri)]
    if not 0 <= shard_index < shard_count:
        raise InvalidArgumentError(
            f"shard_index must be from 0 to shard_count - 1, not {shard_index} of {shard_count}"
        )
    parts = [Share(one) for one in uris]
    if shard_count > 1:
        stats = zip(uris, stat_all(env, uris), strict=True)
        sizes = [
            env.get_file_size(one) if stat.is_directory else stat.length for one, stat in stats
        ]
        parts = shares(uris, sizes, shard_index, shard_count)
    return read_shares(env, parts, skip_damaged, max_record_bytes)


def read_shares(
    env: Env, parts: list[Share], skip_damaged: bool = False, limit: int = MAX_RECORD_BYTES
) -> Scan[bytes]:
    return Scan(_Records(env, parts, skip_damaged, limit))


class _Records(Batches[bytes]):
    def __init__(self, env: Env, parts: list[Share], skip_damaged: bool, limit: int) -> None:
        super().__init__(skip_damaged)
        self._env, self._limit = env, limit
        self._parts = collections.deque(parts)
        # The first file is opened now, so that a wrong name fails at the call.
        self._source = Source(env, parts[0].uri, limit) if parts else None
        self._count = 0  # The records of this file so far.

    def remaining(self) -> Iterator[list[bytes]]:
        while self._parts:
            self._source = self._source or Source(self._env, self._parts[0].uri, self._limit)
            yield from self._rest_of(self._source, self._parts[0])
            self.close()
            self._parts.popleft()

    def close(self) -> None:
        if self._source is not None:
            self._source.close()
        self._source, self._count = None, 0

    def _rest_of(self, source: Source, part: Share) -> Iterator[list[bytes]]:
        scanner = source.start()
        assert scanner is not None
        for item in source.scan():
            if isinstance(item, Flaw):
                self._meet(source, item)
            elif part.is_whole:
                yield item
            elif source.compression:
                self._count += len(item)
                yield part.by_number(item, self._count - len(item))
            else:
                # Records can only be found from the start: one may hold what looks like another.
                yield part.by_offset(item, scanner.offset)
                if scanner.offset >= part.stop:
                    return
