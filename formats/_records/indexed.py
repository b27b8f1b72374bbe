"""RecordFile: the records of one file or of many, by number."""

import bisect
import contextlib
import itertools
import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self, overload

from tfvfs._system import RetryingMap, Uri, anchored, given, parallel_map, redact
from tfvfs.filesystems import FileStatistics, RandomAccessFile
from tfvfs.formats._records.framing import FOOTER, HEADER, MAX_RECORD_BYTES, Flaw, footer_for
from tfvfs.formats._records.record_index import ADVICE, RecordIndex
from tfvfs.formats._records.source import damaged_record
from tfvfs.plugins import Env, default_env
from tfvfs.status import (
    AbortedError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    StatusError,
)

_KEPT_OPEN = 64  # Each may hold a descriptor.
_AT_ONCE = 32

_Version = tuple[str, FileStatistics]


class _NoSuchRecord(OutOfRangeError, IndexError):
    pass


class _Shard:
    def __init__(self, env: Env, uri: str, stat: FileStatistics, limit: int, keep: bool) -> None:
        self._env, self.uri, self.stat = env, uri, stat
        self.file = env.open_version(uri, stat, or_older=True) if keep else None
        index = RecordIndex(env, uri, stat, limit)
        if index.unpacked and self.file:
            self.file.close()
        self.file, self.offsets = index.unpacked or self.file, index.offsets

    def records(self, numbers: Sequence[int]) -> list[bytes]:
        spans = [self.offsets[number : number + 2] for number in numbers]
        with contextlib.ExitStack() as stack:
            file = self.file or stack.enter_context(
                self._env.open_version(self.uri, self.stat, or_older=True)
            )
            frames = _frames(file, [(start, end - start) for start, end in spans])
        records = [bytes(memoryview(frame)[HEADER.size : -FOOTER.size]) for frame in frames]
        for (start, _), frame, record in zip(spans, frames, records, strict=True):
            if footer_for(record) != frame[-FOOTER.size :]:
                flaw = Flaw(start, "the checksum of its data no longer matches")
                raise damaged_record(redact(self.uri), flaw, ADVICE)
        return records


def _frames(file: RandomAccessFile, spans: list[tuple[int, int]]) -> Sequence[bytes | bytearray]:
    if len(spans) == 1:
        return [file.read(*spans[0])]
    buffers = [(start, bytearray(size)) for start, size in spans]
    file.read_ranges(buffers)
    return [buffer for _, buffer in buffers]


class RecordFile(Sequence[bytes]):
    """A sequence of records, for loaders that shuffle. Threads and forked children may share it.

    ``uri`` is one file, a list of files, or a pattern, whose matches are taken in sorted order.
    Opening reads each file once, to check it and to find its records, and keeps 8 bytes for each.
    That index stays on this machine, so a remote file is not read again until it changes. A
    compressed file is unpacked into a temporary one. It stays with the versions that it opened.
    """

    def __init__(
        self,
        uri: Uri | Iterable[Uri],
        *,
        max_record_bytes: int = MAX_RECORD_BYTES,
        env: Env | None = None,
    ) -> None:
        self._limit, self._env = max_record_bytes, env
        if isinstance(uri, str | bytes | os.PathLike) or not isinstance(uri, Iterable):
            self._load(_matches(env or default_env(), given(uri)))
        else:
            self._load(_named(env or default_env(), [anchored(given(one)) for one in uri]))

    def _load(self, versions: list[_Version]) -> None:
        env, keep = self._env or default_env(), len(versions) <= _KEPT_OPEN

        def opened(version: _Version) -> _Shard:
            return _Shard(env, *version, self._limit, keep)

        self._shards, self._closed = list(parallel_map(opened, versions, 4)), False
        counts = (len(shard.offsets) - 1 for shard in self._shards)
        self._starts = list(itertools.accumulate(counts, initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def _place(self, index: int) -> tuple[int, int]:
        if self._closed:
            raise FailedPreconditionError(f"{self._name()} is closed")
        if not -len(self) <= (number := operator.index(index)) < len(self):
            raise _NoSuchRecord(f"{self._name()} has {len(self)} records, so none at {number}")
        shard = bisect.bisect_right(self._starts, number := number % len(self)) - 1
        return shard, number - self._starts[shard]

    @overload
    def __getitem__(self, index: int) -> bytes: ...
    @overload
    def __getitem__(self, index: slice) -> list[bytes]: ...
    def __getitem__(self, index: int | slice) -> bytes | list[bytes]:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        shard, number = self._place(index)
        return self._shards[shard].records([number])[0]

    def __getitems__(self, indices: Iterable[int]) -> list[bytes]:
        """Several records, fetched in parallel. A DataLoader asks for each batch this way."""
        if type(self).__getitem__ is not RecordFile.__getitem__:
            indices = list(indices)  # A subclass decodes each sample, from what is cached by then.
            with contextlib.suppress(StatusError, TypeError):
                self._fetch(indices)
            return [self[index] for index in indices]
        return self._fetch(indices)

    def _fetch(self, indices: Iterable[int]) -> list[bytes]:
        places, wanted = list(map(self._place, indices)), dict[int, list[int]]()
        for shard, number in sorted({*places}):
            wanted.setdefault(shard, []).append(number)
        fetched = parallel_map(lambda n: self._shards[n].records(wanted[n]), wanted, _AT_ONCE)
        found = dict(zip(sorted({*places}), itertools.chain.from_iterable(fetched), strict=True))
        return [found[place] for place in places]

    def __iter__(self) -> Iterator[bytes]:
        return RetryingMap(self.__getitem__, range(len(self)))

    def __reversed__(self) -> Iterator[bytes]:
        return RetryingMap(self.__getitem__, reversed(range(len(self))))

    def close(self) -> None:
        """Lets go of the files, and of any temporary copies."""
        self._closed = True
        for shard in self._shards:
            if shard.file is not None:
                shard.file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _name(self) -> str:
        shards = self._shards
        return redact(shards[0].uri) if len(shards) == 1 else f"a set of {len(shards)} files"

    def __repr__(self) -> str:
        return f"<RecordFile {self._name()!r}, {len(self)} records>"

    def __getstate__(self) -> tuple[Any, ...]:
        rest = {name: value for name, value in vars(self).items() if name != "_shards"}
        return [(shard.uri, shard.stat) for shard in self._shards], rest

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        versions, rest = state
        vars(self).update(rest)
        try:
            self._load(versions)
        except AbortedError as error:
            cause = f"{error.filename} has changed since it was opened"
            raise AbortedError(cause, filename=error.filename) from error


def _matches(env: Env, text: str) -> list[_Version]:
    """A name that exists is never a pattern."""
    if not any(mark in text for mark in "*?[") or _is_a_file(env, text):
        return _named(env, [anchored(text)])
    if "**" in text.split("/"):
        raise InvalidArgumentError('a pattern has no "**" here; pass FileSet(pattern).uris')
    uris = list(map(anchored, env.get_matching_paths(text)))
    stats = (stat or env.stat(uri) for uri, stat in zip(uris, env.stat_many(uris), strict=True))
    if not (found := [one for one in zip(uris, stats, strict=True) if not one[1].is_directory]):
        raise NotFoundError(f"no file matches {redact(text)}", filename=redact(text))
    return found


def _is_a_file(env: Env, uri: str) -> bool:
    if (file := env.find_file(uri)) is not None:
        file.close()
    return file is not None


def _named(env: Env, uris: list[str]) -> list[_Version]:
    def opened(uri: str) -> FileStatistics:
        with env.new_random_access_file(uri) as file:
            return file.stat

    found = env.stat_many(uris) if len(uris) > 1 else [None] * len(uris)
    return [
        (uri, stat if stat and not stat.is_directory else opened(uri))
        for uri, stat in zip(uris, found, strict=True)
    ]
