"""A labelled counter that threads may share."""

import os
import threading

# One lock for all counters: an increment is too short to contend, and a forked child has a
# single thing to rebuild. Reentrant, since a finalizer may count while its thread holds it.
_lock = threading.RLock()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Counter:
    """Totals that only grow, one for each label."""

    def __init__(self) -> None:
        self._cells: dict[str, int] = {}

    def add(self, amount: int = 1, label: str = "") -> None:
        with _lock:
            self._cells[label] = self._cells.get(label, 0) + amount

    def by_label(self) -> dict[str, int]:
        with _lock:
            return dict(self._cells)

    def total(self) -> int:
        return sum(self.by_label().values())
