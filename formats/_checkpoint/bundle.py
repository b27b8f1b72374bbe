"""One version of a checkpoint's files, and the tensors read from it."""

import dataclasses
import math
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfvfs._system import anchored, parallel_map, place_for_options
from tfvfs.filesystems import RandomAccessFile
from tfvfs.formats._checkpoint.elements import Fill, read_numbers, split_strings, split_variants
from tfvfs.formats._checkpoint.index import Entry, Index, Mark
from tfvfs.formats._checkpoint.slices import region_shape
from tfvfs.formats._checkpoint.spans import Read, Span, allocate, fill_with_crc, opened, plan
from tfvfs.formats._coding import Damage
from tfvfs.formats._file_types import Kind, identify
from tfvfs.plugins import Env
from tfvfs.status import (
    AbortedError,
    DataLossError,
    InvalidArgumentError,
    NotFoundError,
    StatusError,
)


def shard_uri(prefix: str, shard: int, count: int) -> str:
    return f"{prefix}.data-{shard:05d}-of-{count:05d}"


class Shards:
    """Safe from many threads and across a fork, with no lock and nothing for the user to close.

    Opening a remote shard costs a request, so it stays open while this object lives. Opening a
    local one is cheap and keeping it costs a descriptor, so it is opened for each read.
    """

    def __init__(self, env: Env, prefix: str, count: int, spares: dict[str, str]) -> None:
        self._env, self._prefix, self._count, self._spares = env, prefix, count, spares
        self._remote = not env.capabilities(place_for_options(prefix)).local
        self._kept: dict[int, RandomAccessFile] = {}
        # Not at exit: an atexit handler may still be reading.
        weakref.finalize(self, _close_all, self._kept).atexit = False

    def __reduce__(self) -> tuple[type["Shards"], tuple[Env, str, int, dict[str, str]]]:
        return Shards, (self._env, self._prefix, self._count, self._spares)

    def uri(self, shard: int) -> str:
        return shard_uri(self._prefix, shard, self._count)

    def open_file(self, uri: str) -> RandomAccessFile:
        """One of the checkpoint's files, under its spare name for as long as it has one."""
        spare = self._spares.get(uri.removeprefix(self._prefix))
        file = self._env.find_file(spare) if spare else None
        return file or self._env.new_random_access_file(uri)

    @contextmanager
    def open(self, shard: int) -> Iterator[RandomAccessFile]:
        if not self._remote:
            with self.open_file(self.uri(shard)) as file:
                yield file
            return
        if shard not in self._kept:
            file = self.open_file(self.uri(shard))
            if self._kept.setdefault(shard, file) is not file:
                file.close()
        yield self._kept[shard]


def _close_all(files: dict[int, RandomAccessFile]) -> None:
    for file in files.values():
        file.close()


_FAILURES = (Damage, NotFoundError, AbortedError)
_CLOCK_SLACK_NSEC = 2 * 10**9  # Some stores round their times down to a second or two.


class Bundle:
    """Safe from many threads and across a fork. A pickled copy reads the index on first use."""

    def __init__(self, index: Index, env: Env) -> None:
        self.prefix = index.prefix
        self._anchor, self._env = anchored(self.prefix), env
        self._fingerprint, self._opened_nsec = index.fingerprint, time.time_ns()
        self._signature = index.signature
        self._remote = not env.capabilities(place_for_options(self._anchor)).local
        self._index: Index | None = index
        self._shards = Shards(env, self._anchor, index.shards, index.spares)
        self._vouched: dict[int, str] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_index": None, "_vouched": {}}

    @property
    def index(self) -> Index:
        if self._index is None:
            self._index = self._index_if_unchanged()
        if self._index is None:
            raise self._changed(f"cannot read {self.prefix}", self.prefix)
        return self._index

    def read(self, names: Iterable[str]) -> dict[str, NDArray[Any]]:
        entries = {name: self.index.entry(name) for name in names}
        self._check_fit(entries)
        arrays, reads = {}, []
        for name, entry in entries.items():
            array = arrays[name] = allocate(self.prefix, name, entry.dtype, entry.shape)
            for piece in entry.pieces:
                if piece.size:
                    out = array[piece.region] if entry.shape else array
                    reads.append(Read(name, entry.dtype, piece, out))
        spans, width = plan(reads, self._remote)
        if len(spans) == 1:
            self._read_span(spans[0])
        else:
            self._read_spans(spans, width)
        return arrays

    def read_rows(self, name: str, entry: Entry, start: int, stop: int) -> NDArray[Any]:
        def overlap(rows: slice) -> range:
            return range(max(start, rows.start), min(stop, rows.stop))

        def read_part(read: Read) -> None:
            piece, rows = read.piece, overlap(read.piece.region[0])
            skip, shape = rows.start - piece.region[0].start, region_shape(piece.region)
            if len(rows) == shape[0]:
                self._read_span(Span(piece.shard, piece.offset, piece.offset + piece.size, [read]))
            elif read.out.dtype.hasobject or not self._read_unchecked(read, skip):
                whole = dataclasses.replace(
                    read, out=allocate(self.prefix, name, entry.dtype, shape)
                )
                self._read_span(Span(piece.shard, piece.offset, piece.offset + piece.size, [whole]))
                read.out[...] = whole.out[skip : skip + len(rows)]

        pieces = tuple(p for p in entry.pieces if p.size and overlap(p.region[0]))
        self._check_fit({name: dataclasses.replace(entry, pieces=pieces)})
        array, reads = (
            allocate(self.prefix, name, entry.dtype, (stop - start, *entry.shape[1:])),
            [],
        )
        for piece in pieces:
            rows = overlap(piece.region[0])
            out = array[slice(rows.start - start, rows.stop - start), *piece.region[1:]]
            reads.append(Read(name, entry.dtype, piece, out))
        list(parallel_map(read_part, reads))
        return array

    def _check_fit(self, entries: dict[str, Entry]) -> None:
        """Hold the index's claims against the shards, before memory is spent on them."""
        # No two pieces share a byte, so their sum must fit too.
        claimed, needs = Counter[int](), defaultdict(list)
        for name, entry in entries.items():
            for piece in entry.pieces:
                if piece.size:
                    claimed[piece.shard] += piece.size
                    needed = max(piece.offset + piece.size, claimed[piece.shard])
                    needs[piece.shard].append((name, needed))

        def check(shard: int) -> None:
            with self._reading(needs[shard][0][0], shard), self._shards.open(shard) as file:
                unmet = next((need for need in needs[shard] if need[1] > file.size), None)
                pointer = unmet and identify(file) is Kind.LFS_POINTER
            if unmet:
                with self._reading(unmet[0], shard):
                    raise Damage(
                        f"it has {file.size} bytes and needs {unmet[1]}"
                        + (f", and looks like {Kind.LFS_POINTER.value}" if pointer else "")
                    )

        list(parallel_map(check, needs) if self._remote else map(check, needs))

    def _read_spans(self, spans: list[Span], width: int) -> None:
        def give_up() -> None:
            for span in spans:
                span.wanted = False

        list(parallel_map(self._read_span, spans, width, give_up))

    def _read_span(self, span: Span) -> None:
        read = span.reads[0]
        try:
            with self._shards.open(span.shard) as file, opened(file, span, self._remote) as source:
                for read in span.reads:
                    self._decode(read, partial(source, read.piece.offset))
        except _FAILURES as error:
            raise self._explained(error, read.name, span.shard) from error

    def _decode(self, read: Read, source: Fill) -> None:
        out, piece, order = read.out, read.piece, self.index.order
        if not out.dtype.hasobject:
            read_numbers(out, source, piece.checksum, order)
            return
        source(data := memoryview(bytearray(piece.size)))
        split = split_strings if read.dtype == "string" else split_variants
        elements = split(data, math.prod(out.shape), piece.checksum, order)
        out[...] = np.array(elements, object).reshape(out.shape)

    def _read_unchecked(self, read: Read, skip: int) -> bool:
        """Read some rows of a piece. False if only its checksum can tell their version."""
        shard, offset = read.piece.shard, read.piece.offset + skip * read.out[:1].nbytes
        with self._reading(read.name, shard), self._shards.open(shard) as file:
            source = partial(fill_with_crc, file, self._remote, offset)
            read_numbers(read.out, source, None, self.index.order)
            return self._belongs_to_index(shard, file)

    def _belongs_to_index(self, shard: int, file: RandomAccessFile) -> bool:
        """Whether the open shard is the one that the index describes, going by the files alone."""
        known = file.signature is not None and self._vouched.get(shard) == file.signature
        # A remote file is pinned to its version. A local one may have been written in place.
        if known and self._remote:
            return True
        stat = self._env.stat(self._shards.uri(shard))
        if stat.signature != file.signature:
            return False
        if known:
            return True
        # TensorFlow replaces the shards first, so for a while the old index lies by new shards.
        index_time = self._env.stat(self._anchor + ".index").mtime_nsec
        if stat.mtime_nsec > max(index_time, self._opened_nsec - _CLOCK_SLACK_NSEC):
            return False
        if (now := self._index_if_unchanged()) is None or now.mark is Mark.OVERWRITING:
            return False
        if file.signature is not None:
            self._vouched[shard] = file.signature
        return True

    @contextmanager
    def _reading(self, name: str, shard: int) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            raise self._explained(error, name, shard) from error

    def _explained(self, error: Exception, name: str, shard: int) -> StatusError:
        """Name the file and the tensor in a failure, and tell damage from an overwrite.

        The index in memory has a checksum for every piece, so no byte of a later version gets out.
        """
        uri, start = self._shards.uri(shard), f"cannot read tensor {name!r}"
        if isinstance(error, AbortedError) or self._was_replaced(uri):
            return self._changed(f"{start} from {uri}", uri)
        if isinstance(error, NotFoundError):
            return NotFoundError(
                f"{start}: its shard {uri} is missing; copy it beside the .index file", filename=uri
            )
        return DataLossError(
            f"{start}: {uri} is damaged or cut short: {error}; "
            "copy it again, or use an earlier checkpoint",
            filename=uri,
        )

    def _changed(self, start: str, uri: str) -> AbortedError:
        return AbortedError(
            f"{start}: the checkpoint was overwritten or deleted after it was opened; "
            "load it again",
            filename=uri,
        )

    def _index_if_unchanged(self) -> Index | None:
        try:
            file = self._shards.open_file(self._anchor + ".index")
        except NotFoundError:
            return None
        try:
            with file:
                index = Index(self.prefix + ".index", file)
        except (NotFoundError, AbortedError, DataLossError, InvalidArgumentError):
            return None
        return index if index.fingerprint == self._fingerprint else None

    def _was_replaced(self, uri: str) -> bool:
        try:
            now = self._index_if_unchanged()
            if now is None or now.mark is Mark.OVERWRITING:
                return True
            # Later overwrites may have brought the same tensors back. Their index came last.
            return now.signature != self._signature and (
                self._env.stat(uri).mtime_nsec <= self._env.stat(self._anchor + ".index").mtime_nsec
            )
        except StatusError:
            # This only chooses between two errors, and the first is the one to report.
            return False
