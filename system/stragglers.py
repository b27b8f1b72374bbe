"""When a read is late enough to be sent again, and how often that may be."""

import collections
import math
from collections.abc import Callable

_FEWEST_SAMPLES = 12
_SHORTEST_WAIT = 0.1  # A busy machine delays any reply by less.
_SHARE = 0.04
_AT_FIRST, _MOST_SAVED = 2.0, 8.0


class Stragglers:
    """For one store. Each reply earns a part of a repeat, so a store that is slow for everybody
    gets 4% more requests at most, and one that fails gets none. It takes no lock: a count that
    threads lose does no harm."""

    def __init__(self, count: Callable[[], object] = lambda: None) -> None:
        self._count = count
        self._seconds: collections.deque[float] = collections.deque(maxlen=200)
        self._credit, self._fresh = _AT_FIRST, 0
        self._patience = math.inf

    def note(self, seconds: float) -> None:
        """A read was answered after this long."""
        self._seconds.append(seconds)
        self._credit = min(self._credit + _SHARE, _MOST_SAVED)
        self._fresh += 1

    def note_trouble(self) -> None:
        """The store has throttled or failed."""
        self._credit = min(self._credit, 0)

    def patience(self) -> float:
        """The seconds after which a read is late. It is infinite while none may be repeated."""
        if self._fresh >= _FEWEST_SAMPLES:
            ordered, self._fresh = sorted(self._seconds.copy()), 0
            self._patience = max(2 * ordered[len(ordered) * 4 // 5], _SHORTEST_WAIT)
        return self._patience if self._credit >= 1 else math.inf

    def take_repeat(self) -> bool:
        """Whether one more may be sent. If so, it is counted."""
        if self._credit < 1:
            return False
        self._credit -= 1
        self._count()
        return True
