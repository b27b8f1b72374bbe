"""Fetching ahead of a reader, within the budget that all the readers of an Env share."""

import math
import time
import weakref
from collections.abc import Callable, Iterator, Sequence

from tfvfs.cache._run import Block, Run, Version
from tfvfs.cache._store import BlockStore
from tfvfs.status import DeadlineExceededError, UnavailableError

_IDLE_SECONDS = 2.0


class Holding:
    """One reader's part of the budget. ``give_back`` drops it, unless it is being read."""

    __slots__ = ("__weakref__", "blocks", "give_back", "used_at")

    def __init__(self) -> None:
        self.blocks = 0
        self.used_at = 0.0
        self.give_back: Callable[[], None] = lambda: None


class ReadAheadBudget:
    """Counts in blocks. It takes no lock, since finalizers give holdings back. So two threads
    that ask at the same moment can pass the budget, by one fetch each."""

    def __init__(self, blocks: int) -> None:
        self._total = blocks
        self._holdings: dict[int, weakref.ref[Holding]] = {}

    def used(self) -> int:
        return sum(holding.blocks for holding in self._live())

    def allowance(self, holding: Holding) -> int:
        """The most that this reader may hold now: an equal share, as far as that is free."""
        holding.used_at = now = time.monotonic()
        others = [other for other in self._live() if other is not holding]
        self._holdings[id(holding)] = weakref.ref(holding)
        share = self._total // (len(others) + 1)
        free = self._total - sum(other.blocks for other in others)
        # A reader that was left open in the middle of its file must not starve the others.
        for other in sorted(others, key=lambda other: other.used_at) if free < share else ():
            if free < share < other.blocks and now - other.used_at > _IDLE_SECONDS:
                free += other.blocks
                other.give_back()
                free -= other.blocks
        return max(min(share, free), 0)

    def _live(self) -> list[Holding]:
        """The readers that hold something, or have lately wanted to."""
        found, now = [], time.monotonic()
        for key, reference in self._holdings.copy().items():
            holding = reference()
            if holding and (holding.blocks or now - holding.used_at < _IDLE_SECONDS):
                found.append(holding)
            else:
                self._holdings.pop(key, None)
        return found


BLOCK_SIZE = 128 << 10

# In blocks.
_SMALLEST_RUN = 8  # 1 MiB: below this, a request costs more than its bytes.
_LARGEST_RUN = 32  # 4 MiB.
_RUNS_AT_ONCE = 16
_WINDOW = _LARGEST_RUN * _RUNS_AT_ONCE  # 64 MiB: the most that a cursor holds.
_SHORT_GAP = 8  # Cheaper to fetch and drop than to wait for another request.
_SEQUENTIAL = 2  # Blocks read in order before any is fetched on a guess.


class Cursor:
    """Serves reads that go forward. Any other seek takes a new cursor, with no read-ahead.

    It holds on to what it has asked for until that is read, so nothing is fetched twice even if
    the cache is smaller than the window. That counts against the Env's budget, apart from the one
    fetch that a read is waiting for. One thread uses it at a time.
    """

    def __init__(
        self, store: BlockStore, budget: ReadAheadBudget, version: Version, start: int
    ) -> None:
        self.holding = Holding()
        self._budget = budget
        self._store = store
        self._version = version
        self._start = start
        self._next = start  # The first block not yet read.
        self._planned = start  # The first block not yet claimed.
        self._ahead = self._skipped = 0
        self._ask_at = 0  # Before this block, the budget would only refuse again.
        self._pending: dict[int, Block | Run] = {}
        self._own: set[Run] = set()
        self._fetched = 0  # Blocks below this came with the opening read: misses, not hits.
        self._last: Block = b""
        self._file_end = -(-(version.size or 0) // store.block_size)

    def preload(self, blocks: Sequence[Block], fetched: bool) -> None:
        """Takes the first blocks of the file, which the open has at hand."""
        self._pending = dict(enumerate(blocks))
        self._planned = len(blocks)
        self._fetched = len(blocks) if fetched else 0

    def arrived(self) -> dict[int, Block]:
        """The blocks that it has, and has not handed out."""
        return {index: one for index, one in self._pending.items() if not isinstance(one, Run)}

    @property
    def reach(self) -> int:
        """How many blocks it has asked for beyond what was read."""
        return max(self._planned - self._next, 0)

    def moves_on_to(self, index: int) -> bool:
        """Whether a read there goes on with this pass. If so, what lies between is passed over.
        It may skip a little, or what has been asked for anyway, or as much as it has read."""
        if (gap := index - self._next) <= 0:
            return gap == 0 or (gap == -1 and self._next > self._start)
        read = self._next - self._start - self._skipped
        if not read or gap > max(_SHORT_GAP, self.reach, min(read - self._skipped, _WINDOW)):
            return False
        for passed in range(self._next, min(index, self._planned)):
            self._pending.pop(passed, None)
        self._skipped += gap
        self._next, self._planned = index, max(self._planned, index)
        self._own = {run for run in self._own if run.indices.stop > index}
        return True

    def blocks(self, first: int, stop: int) -> Iterator[Block]:
        if first < self._next:
            yield self._last
        if stop <= self._next:
            return
        behind = self._next - self._start - self._skipped // 2
        if self._next - self._start - self._skipped >= _SEQUENTIAL:
            self._ahead = min(_WINDOW, 4 * behind, max(2 * self._ahead, _SMALLEST_RUN))
        goal = min(stop + self._ahead, self._file_end)
        run_length = min(max((goal - first) // _RUNS_AT_ONCE, _SMALLEST_RUN), _LARGEST_RUN)
        for index in range(self._next, stop):
            self._last = self._take(index, stop, goal, run_length)
            self._next = index + 1
            self.holding.blocks = min(self.holding.blocks, len(self._pending))
            yield self._last

    def close(self) -> None:
        """Gives up the fetches that have not started. Takes no lock: finalizers call it."""
        for run in self._own:
            run.wanted = False
        self._own = set()
        self._pending = {}
        self._planned = self._next
        self.holding.blocks, self.holding.used_at = 0, -math.inf

    def _take(self, index: int, stop: int, goal: int, run_length: int) -> Block:
        second_try = False
        while True:
            self._plan(index, stop, goal, run_length)
            found = self._pending.pop(index)
            if not isinstance(found, Run):
                if index >= self._fetched:
                    self._store.meters.hits.add()
                return found
            # A guess that failed some time ago says nothing about the backend now.
            old_news = found.done and not second_try
            try:
                block = found.block(index)
            except (UnavailableError, DeadlineExceededError):
                if not old_news:
                    raise
                block = None
            if block is not None:
                self._store.meters.misses.add()
                self._own.discard(found)
                return block
            second_try = True
            self.close()

    def _plan(self, index: int, stop: int, goal: int, run_length: int) -> None:
        while self._planned < goal:
            end = min(self._planned + run_length, goal)
            scrap = self._planned >= stop and end - self._planned < run_length
            if end > index + _WINDOW or (scrap and end < self._file_end):
                return
            needed = self._planned == index
            if not (needed and end <= min(stop, index + _SMALLEST_RUN)):
                if not needed and index < self._ask_at:
                    return
                allowed = self._budget.allowance(self.holding)
                # With a small share, several short runs keep the link busier than one long one.
                end = min(end, self._planned + max(allowed // 2, _SMALLEST_RUN))
                if end - index <= allowed:
                    self.holding.blocks = end - index
                elif needed:
                    end = min(end, stop, index + _SMALLEST_RUN)
                else:
                    self._ask_at = index + min(end - index - allowed, _SMALLEST_RUN)
                    return
            found, new = self._store.claim(self._version, range(self._planned, end))
            self._pending.update(found)
            self._own.update(new)
            self._planned = end
            for run in new:
                # This thread fetches a run that it would only have waited for.
                if index not in run.indices or end > stop:
                    run.start()
