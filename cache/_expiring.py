"""ExpiringLRUCache: values that expire by age and are evicted by count."""

import math
import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar, overload

import cachetools

from tfvfs._system import process
from tfvfs.cache._config import require_not_negative

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
D = TypeVar("D")


class ExpiringLRUCache(Generic[K, V]):
    """A map whose entries expire after ``max_age`` seconds, and that drops the least recently used
    beyond ``max_entries``. Threads may share it.

    ``max_age`` 0 stores nothing, and ``max_entries`` 0 means no bound. An entry that is exactly
    ``max_age`` seconds old is still a hit. A lookup makes an entry recent, but not younger.
    """

    def __init__(
        self, max_age: float, max_entries: int = 0, clock: Callable[[], float] = time.monotonic
    ) -> None:
        require_not_negative(max_age=max_age, max_entries=max_entries)
        self._max_age = max_age
        self._max_entries = max_entries or math.inf
        self._clock = clock
        self._lock = threading.RLock()
        self._entries: cachetools.LRUCache[K, tuple[float, V]] = self._empty()
        self._computing: dict[K, object] = {}
        self._next_sweep = 1024
        process.after_fork(self, ExpiringLRUCache._after_fork)

    def insert(self, key: K, value: V) -> None:
        """Stores the value under the key, with an age of zero."""
        with self._lock:
            self._computing.pop(key, None)
            if self._max_age:
                self._entries[key] = (self._clock(), value)
                self._sweep()

    @overload
    def lookup(self, key: K) -> V | None: ...
    @overload
    def lookup(self, key: K, default: D) -> V | D: ...
    def lookup(self, key: K, default: object = None) -> object:
        """The value, or ``default`` if it is absent or too old."""
        entry = self._live(key)
        return default if entry is None else entry[1]

    def delete(self, key: K) -> bool:
        """Removes the key. True if it was there."""
        with self._lock:
            self._computing.pop(key, None)
            return self._entries.pop(key, None) is not None

    def lookup_or_compute(self, key: K, compute: Callable[[K], V]) -> V:
        """The value, or else ``compute(key)``, which is stored unless it raises.

        ``compute`` runs outside the lock. Its result is returned but not stored if the key was
        inserted, deleted or computed anew meanwhile, so a late result never undoes a newer one.
        """
        with self._lock:
            if (entry := self._live(key)) is not None:
                return entry[1]
            ticket = self._computing[key] = object()
        try:
            value = compute(key)
            with self._lock:
                if self._computing.get(key) is ticket:
                    self.insert(key, value)
            return value
        finally:
            with self._lock:
                if self._computing.get(key) is ticket:
                    del self._computing[key]

    def clear(self) -> None:
        """Drops every entry."""
        with self._lock:
            self._entries = self._empty()
            self._computing.clear()

    def _empty(self) -> cachetools.LRUCache[K, tuple[float, V]]:
        return cachetools.LRUCache(self._max_entries)

    def _live(self, key: K) -> tuple[float, V] | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry is not None and self._clock() - entry[0] > self._max_age:
                del self._entries[key]
                return None
            return entry

    def _sweep(self) -> None:
        """Without a bound, entries that are never looked up again would stay for ever."""
        if self._max_entries == math.inf and len(self._entries) >= self._next_sweep:
            for key in list(self._entries):
                self._live(key)
            self._next_sweep = max(1024, 2 * len(self._entries))

    def _after_fork(self) -> None:
        intact = self._lock.acquire(blocking=False)
        self._lock = threading.RLock()
        self._computing = {}
        if not intact:  # A thread of the parent was in the middle of a change.
            self.clear()
