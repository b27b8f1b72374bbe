"""``read_records``: streaming the records of one file or many."""

import contextlib
import itertools
import os
from collections.abc import Generator, Iterable, Iterator
from typing import Generic, Self, TypeVar

from tfvfs.filesystems._tasks import parallel_map
from tfvfs.formats._paths import given
from tfvfs.formats._records.framing import MAX_RECORD_BYTES, Flaw
from tfvfs.formats._records.shares import Share, shares
from tfvfs.formats._records.source import Source
from tfvfs.plugins import Env, default_env
from tfvfs.plugins._uri import Uri
from tfvfs.status import InvalidArgumentError

T = TypeVar("T")


class Tally:
    """Decides what damage means, and counts what was skipped."""

    def __init__(self, skip_damaged: bool) -> None:
        self._skip = skip_damaged
        self.skipped = 0

    def meet(self, source: Source, flaw: Flaw) -> None:
        if not self._skip:
            raise source.data_loss(flaw)
        self.skipped += 1


class Scan(Iterator[T], Generic[T]):
    """An iterator over records or events. ``close`` ends it early."""

    def __init__(self, batches: Generator[list[T], None, None], tally: Tally) -> None:
        self._batches = batches
        self._tally = tally
        self._items = itertools.chain.from_iterable(batches)

    @property
    def skipped(self) -> int:
        """How many damaged records, or stretches of lost ones, were passed over so far."""
        return self._tally.skipped

    def __iter__(self) -> Iterator[T]:
        return self._items  # A loop then runs no Python code of ours for each record.

    def __next__(self) -> T:
        return next(self._items)

    def close(self) -> None:
        self._batches.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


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
    uris = [given(one) for one in ([uri] if isinstance(uri, str | bytes | os.PathLike) else uri)]
    if not 0 <= shard_index < shard_count:
        raise InvalidArgumentError(
            f"shard_index must be from 0 to shard_count - 1, not {shard_index} of {shard_count}"
        )
    parts = [Share(one) for one in uris]
    if shard_count > 1:
        parts = shares(uris, list(parallel_map(env.get_file_size, uris)), shard_index, shard_count)
    tally = Tally(skip_damaged)
    return Scan(read_shares(env, parts, tally, max_record_bytes), tally)


def read_shares(
    env: Env, parts: list[Share], tally: Tally, limit: int = MAX_RECORD_BYTES
) -> Generator[list[bytes], None, None]:
    # The first file is opened now, so that a wrong name fails at the call.
    first = [Source(env, part.uri, limit) for part in parts[:1]]

    def batches() -> Generator[list[bytes], None, None]:
        for part in parts:
            source = first.pop() if first else Source(env, part.uri, limit)
            with contextlib.closing(source):
                yield from _batches(source, part, tally)

    return batches()


def _batches(source: Source, part: Share, tally: Tally) -> Iterator[list[bytes]]:
    scanner, number = source.start(), 0
    assert scanner is not None
    for item in source.scan():
        if isinstance(item, Flaw):
            tally.meet(source, item)
        elif part.is_whole:
            yield item
        elif source.compression:
            yield part.by_number(item, number)
            number += len(item)
        else:
            # Records can only be found from the start: one may hold what looks like another.
            yield part.by_offset(item, scanner.offset)
            if scanner.offset >= part.stop:
                return
