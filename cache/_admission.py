"""Which blocks get into a full cache, so that a scan of more than it holds still finds hits."""

from collections import OrderedDict
from collections.abc import Hashable

_REMEMBERED = 1 << 17


class Admission:
    """A new block always gets in. One that has been here before gets in only if it was last used
    more recently than the block that it would evict.

    In a repeated scan that is never so: what is cached was read since. The cache then keeps one
    part of the data instead of chasing all of it. A block that comes back sooner, as when the work
    moves on to other files, wins the comparison. The caller holds the lock.
    """

    def __init__(self) -> None:
        self._last_used: OrderedDict[int, int] = OrderedDict()

    def turned_out(self, key: Hashable, last_used: int) -> None:
        self._last_used[hash(key)] = last_used
        if len(self._last_used) > _REMEMBERED:
            self._last_used.popitem(last=False)

    def admits(self, key: Hashable, now: int, victim_last_used: int) -> bool:
        last_used = self._last_used.pop(hash(key), now)
        if last_used < victim_last_used:
            self.turned_out(key, now)
        return last_used >= victim_last_used
