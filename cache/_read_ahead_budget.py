"""The memory that all the readers of an Env share for what they have fetched ahead."""

import time
import weakref
from collections.abc import Callable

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
