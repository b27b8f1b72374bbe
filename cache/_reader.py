"""A Reader that gets its bytes block by block, through the store."""

import bisect
import contextlib
import functools
import itertools
import math
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence

from tfvfs._system import filled, parallel_map, stopping
from tfvfs.cache._read_ahead import BLOCK_SIZE, Cursor, ReadAheadBudget
from tfvfs.cache._run import Block, Version, ended_early, fill
from tfvfs.cache._store import BlockStore
from tfvfs.filesystems import FileStatistics, Reader

_JOINED = 1 << 20  # A longer read is copied as it arrives.
_LARGE = 8 << 20
_GAP = 256 << 10  # Cheaper to fetch and drop than another request.
_FETCHES_AT_ONCE = 16
_BATCH = 128
_SMALLEST_FETCH, _LARGEST_FETCH = 8, 128  # In blocks: 1 MiB and 16 MiB.


class CachedReader(Reader):
    def __init__(
        self,
        store: BlockStore,
        budget: ReadAheadBudget,
        version: Version,
        stat: FileStatistics,
        cursor: Cursor,
    ) -> None:
        self.stat = stat
        self._store = store
        self._budget = budget
        self._version = version
        # A read takes the cursor out and puts it back, so threads never share one.
        self._idle = [cursor]
        self._next_index = self._reach = 0
        """Where the last pass has ended, and how far beyond that it has fetched."""
        self._give_back = functools.partial(_drop_cursor_if_alive, weakref.ref(self))
        self._name, self._signature = version.name, version.signature
        self._count_hit = store.meters.hits.add_one

    def pieces(self, offset: int, size: int) -> Generator[memoryview, None, None]:
        left, skip = self.available(offset, size), offset % BLOCK_SIZE
        for block in self._blocks(offset, left) if left else ():
            yield (piece := memoryview(block)[skip : skip + left])
            left, skip = left - len(piece), 0

    def read_into(self, offset: int, view: memoryview) -> int:
        done = 0
        for piece in self.pieces(offset, len(view)):
            view[done : done + len(piece)] = piece
            done += len(piece)
        return done

    def read(self, offset: int, size: int) -> bytes:
        size = self.available(offset, size)
        if size == self.stat.length > 2 * BLOCK_SIZE:
            return self._store.whole(self._version, lambda: self._read_in_place(0, size))
        if size > max(self._store.max_bytes, _LARGE):  # The cache could keep only a part.
            return self._read_in_place(offset, size)
        if size > _JOINED:
            return super().read(offset, size)
        return b"".join(self.pieces(offset, size))

    def read_ranges(self, ranges: Sequence[tuple[int, memoryview]]) -> None:
        if sum(len(view) for _, view in ranges) > max(self._store.max_bytes, _LARGE):
            # The cache could keep only a part, so whole blocks go straight to their buffers.
            ranges = self._fill_in_place(ranges)
        groups: list[list[tuple[int, memoryview]]] = []
        end = -math.inf
        for offset, view in ranges:
            if not 0 <= offset - end <= _GAP:
                groups.append([])
            groups[-1].append((offset, view))
            end = offset + len(view)
        if len(groups) > 1 and self._version.fetch_many is not None:
            batches = (groups[at : at + _BATCH] for at in range(0, len(groups), _BATCH))
            groups = [group for batch in batches for group in self._fill_in_one_batch(batch)]
        list(parallel_map(self._fill_neighbours, groups, _FETCHES_AT_ONCE))

    def _fill_in_one_batch(
        self, groups: list[list[tuple[int, memoryview]]]
    ) -> list[list[tuple[int, memoryview]]]:
        """Fills the small groups of which nothing is cached, and gives the others."""
        assert self._version.fetch_many is not None
        spans, end = {}, 0
        for number, group in enumerate(groups):
            first = group[0][0] // BLOCK_SIZE
            stop = -(-(group[-1][0] + len(group[-1][1])) // BLOCK_SIZE)
            blocks = (self._store.get(self._name, self._signature, i) for i in range(first, stop))
            if first >= end and stop - first <= _SMALLEST_FETCH and not any(blocks):
                start, end = first * BLOCK_SIZE, stop
                spans[number] = start, min(stop * BLOCK_SIZE, self.stat.length) - start
        found = self._version.fetch_many(list(spans.values())) if len(spans) > 1 else []
        filled = set()
        for (number, (start, _)), data in zip(spans.items(), found, strict=False):
            if data is not None:
                filled.add(number)
                self._store.meters.misses.add(-(-len(data) // BLOCK_SIZE))
                self._store.put(self._name, self._signature, start // BLOCK_SIZE, data)
                for offset, view in groups[number]:
                    view[:] = memoryview(data)[offset - start :][: len(view)]
        return [group for number, group in enumerate(groups) if number not in filled]

    def _fill_neighbours(self, ranges: list[tuple[int, memoryview]]) -> None:
        start, end = ranges[0][0], ranges[-1][0] + len(ranges[-1][1])
        with contextlib.closing(self.pieces(start, end - start)) as pieces:
            piece = memoryview(b"")
            for offset, view in ranges:
                while view:
                    if part := piece[offset - start :][: len(view)]:
                        view[: len(part)] = part
                        offset, view = offset + len(part), view[len(part) :]
                    else:
                        stopping.check()
                        start, piece = start + len(piece), next(pieces)
            next(pieces, None)  # A pass that has ended can be continued by the next read.

    def _fill_in_place(
        self, ranges: Sequence[tuple[int, memoryview]]
    ) -> list[tuple[int, memoryview]]:
        """Fills the blocks that touching ranges cover whole. Gives the ranges that are left."""
        left: list[tuple[int, memoryview]] = []
        jobs: list[tuple[range, _Stretch]] = []
        for stretch in _stretches(ranges):
            first = -(-stretch.start // BLOCK_SIZE)
            stop = max(stretch.end // BLOCK_SIZE, first)
            missing = []
            for index in range(first, stop):
                if (block := self._store.get(self._name, self._signature, index)) is None:
                    missing.append(index)
                else:
                    stretch.put(index * BLOCK_SIZE, block)
            self._store.meters.hits.add(stop - first - len(missing))
            self._store.meters.misses.add(len(missing))
            jobs += [(run, stretch) for run in _runs(missing)]
            left += stretch.within(stretch.start, first * BLOCK_SIZE)
            left += stretch.within(stop * BLOCK_SIZE, stretch.end)

        def fetch(job: tuple[range, _Stretch]) -> None:
            start, size = job[0].start * BLOCK_SIZE, len(job[0]) * BLOCK_SIZE
            with contextlib.closing(self._version.fetch(start, size)) as body:
                for offset, view in job[1].within(start, start + size):
                    if (done := fill(body, view)) < len(view):
                        raise ended_early(offset + done, self.stat.length)

        list(parallel_map(fetch, jobs, _FETCHES_AT_ONCE))
        return sorted(left, key=lambda one: one[0])

    def _read_in_place(self, offset: int, size: int) -> bytes:
        """Fetches what is not cached straight into the result, and not into blocks first."""
        end = offset + size
        first = -(-offset // BLOCK_SIZE)
        stop = -(-end // BLOCK_SIZE) if end == self.stat.length else end // BLOCK_SIZE

        def fill_all(view: memoryview) -> int:
            def place(start: int, count: int) -> memoryview:
                return view[start * BLOCK_SIZE - offset :][: count * BLOCK_SIZE]

            missing = self._copy_cached(range(first, stop), place)
            fetch = lambda run: self._fetch_into(run.start, place(run.start, len(run)))  # noqa: E731
            list(parallel_map(fetch, _runs(missing), _FETCHES_AT_ONCE))
            self.read_into(offset, view[: first * BLOCK_SIZE - offset])
            self.read_into(stop * BLOCK_SIZE, place(stop, 1))
            return size

        # Beside a download they save little, and a virtual machine can be slow to provide them.
        return filled(size, fill_all, huge_pages=False)

    def _copy_cached(self, indices: range, place: Callable[[int, int], memoryview]) -> list[int]:
        """Gives the indices of the others."""
        at_hand: dict[int, Block] = {}
        while cursor := self._take_cursor():
            at_hand |= cursor.arrived()
            cursor.close()
        missing = []
        for index in indices:
            block = at_hand.get(index) or self._store.get(self._name, self._signature, index)
            if block is None:
                missing.append(index)
            else:
                place(index, 1)[:] = block
        self._store.meters.hits.add(len(indices) - len(missing) - len(at_hand.keys() & indices))
        self._store.meters.misses.add(len(missing))
        return missing

    def _fetch_into(self, index: int, view: memoryview) -> None:
        start = index * BLOCK_SIZE
        with view, contextlib.closing(self._version.fetch(start, len(view))) as body:
            if (done := fill(body, view)) < len(view):
                raise ended_early(start + done, self.stat.length)

    def peek(self, offset: int, size: int) -> tuple[int, Block]:
        index = offset // BLOCK_SIZE
        start = index * BLOCK_SIZE
        # A random read of a cached block needs no cursor.
        if not 0 <= index - self._next_index <= self._reach:
            if (block := self._store.get(self._name, self._signature, index, True)) is not None:
                self._count_hit()
                return (start if len(block) <= BLOCK_SIZE else 0), block
            if offset + size > start + BLOCK_SIZE:  # One request for both blocks.
                return offset, self.read(offset, size)
        if offset >= self.stat.length:
            return offset, b""
        (block,) = self._blocks(offset, 1)
        return start, block

    def close(self) -> None:
        self.drop_cursor()
        if self.stat.length > _JOINED and not self._budget.used():
            self._store.spare.shrink()

    def drop_cursor(self) -> None:
        """Gives up the read-ahead, unless a read is using it. The reader goes on working."""
        while cursor := self._take_cursor():
            cursor.close()

    def _take_cursor(self) -> Cursor | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _blocks(self, offset: int, size: int) -> Iterator[Block]:
        step = BLOCK_SIZE
        first, stop = offset // step, (offset + size - 1) // step + 1
        cursor, aside = self._take_cursor(), None
        if cursor is None or not cursor.moves_on_to(first):
            cursor, aside = self._take_cursor(), cursor
            if cursor is None or not cursor.moves_on_to(first):
                if cursor is not None:
                    cursor.close()
                cursor = Cursor(self._store, self._budget, self._version, first)
        if aside is not None and not (aside.reach and stop - first <= _SMALLEST_FETCH):
            aside.close()
            aside = None
        cursor.holding.give_back = self._give_back
        try:
            yield from cursor.blocks(first, stop)
        except BaseException:
            for one in filter(None, (cursor, aside)):
                one.close()
            raise
        # A pass outlasts one short look elsewhere, as at a zip's directory.
        self.drop_cursor()
        self._idle += filter(None, (aside, cursor))
        self._next_index, self._reach = stop, cursor.reach


class _Stretch:
    """Ranges of which each starts where the last one ends."""

    def __init__(self, ranges: list[tuple[int, memoryview]]) -> None:
        self._ranges = ranges
        self.start, self.end = ranges[0][0], ranges[-1][0] + len(ranges[-1][1])

    def within(self, start: int, end: int) -> Iterator[tuple[int, memoryview]]:
        at = bisect.bisect_right(self._ranges, start, key=lambda one: one[0]) - 1
        while start < min(end, self.end):
            offset, view = self._ranges[at]
            yield start, (part := view[start - offset : end - offset])
            start, at = start + len(part), at + 1

    def put(self, start: int, block: Block) -> None:
        for offset, view in self.within(start, start + len(block)):
            view[:] = memoryview(block)[offset - start :][: len(view)]


def _stretches(ranges: Sequence[tuple[int, memoryview]]) -> Iterator[_Stretch]:
    pairs = enumerate(itertools.pairwise(ranges), 1)
    cuts = [at for at, ((offset, view), after) in pairs if offset + len(view) != after[0]]
    for start, stop in itertools.pairwise([0, *cuts, len(ranges)]):
        yield _Stretch(list(ranges[start:stop]))


def _runs(indices: list[int]) -> Iterator[range]:
    """Ascending indices as ranges, of a length that keeps every connection busy to the end."""
    rounds = -(-len(indices) // (_FETCHES_AT_ONCE * _LARGEST_FETCH)) or 1
    longest = max(-(-len(indices) // (_FETCHES_AT_ONCE * rounds)), _SMALLEST_FETCH)
    for _, neighbours in itertools.groupby(enumerate(indices), lambda pair: pair[1] - pair[0]):
        gap = [index for _, index in neighbours]
        for start in gap[::longest]:
            yield range(start, min(start + longest, gap[-1] + 1))


def _drop_cursor_if_alive(reference: weakref.ref[CachedReader]) -> None:
    if (reader := reference()) is not None:
        reader.drop_cursor()
