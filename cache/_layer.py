"""The cache layer: checks a file's signature at each open, and forgets it at each change."""

import math
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

from tfvfs.cache._config import CacheConfig
from tfvfs.cache._expiring import ExpiringLRUCache
from tfvfs.cache._read_ahead import BLOCK_SIZE, Cursor
from tfvfs.cache._reader import CachedReader
from tfvfs.cache._run import Version
from tfvfs.cache._store import MAX_FILES, BlockStore
from tfvfs.filesystems import _process
from tfvfs.filesystems._driver import Driver
from tfvfs.filesystems._fetching import fetch, open_version
from tfvfs.filesystems._layer import Layer
from tfvfs.filesystems._readers import Reader
from tfvfs.filesystems._values import Body, FileStatistics, same_version
from tfvfs.status import AbortedError

T = TypeVar("T")

# The calls that change files, and the paths among their arguments that they change.
_CHANGES: dict[str, Callable[..., list[str]]] = {
    "commit": lambda path: [path],
    "delete": lambda path, *_: [path],
    "rename": lambda source, target: [source, target],
    "copy": lambda source, target, _: [target],
    "delete_keys": list,
}


@dataclass(frozen=True, slots=True)
class _Seen:
    """The version that the backend last gave, and when the request for it was sent."""

    stat: FileStatistics
    at: float


class FileCache:
    """What one Env remembers of files, over all its schemes."""

    def __init__(self, config: CacheConfig, clock: Callable[[], float]) -> None:
        self.store = BlockStore(BLOCK_SIZE, config.max_bytes, 0, clock)
        self._trust = config.revalidate_after
        self._clock = clock
        self._seen: ExpiringLRUCache[Hashable, _Seen] = ExpiringLRUCache(math.inf, MAX_FILES, clock)
        self._reset()
        _process.after_fork(self, FileCache._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        # Only the latest open of a name may record its reply, and a change disowns even that
        # one. So a late reply never brings an older version back.
        self._latest_open: dict[Hashable, object] = {}

    def flush(self) -> None:
        with self._lock:
            self._latest_open.clear()
            self._seen.clear()
            self.store.flush()

    def forget(self, name: Hashable) -> None:
        with self._lock:
            self._latest_open.pop(name, None)
            self._seen.delete(name)
            self.store.remove_file(name)

    def snapshot(self) -> dict[str, int]:
        return {
            "hits": self.store.hits.total(),
            "misses": self.store.misses.total(),
            "evictions": self.store.evictions.total(),
            "bytes": self.store.size,
            "max_bytes": self.store.max_bytes,
        }

    def open(self, driver: Driver, name: Hashable, path: str, fresh: bool) -> Reader:
        seen = self._seen.lookup(name)
        first = self.store.get(name, _signature(seen.stat), 0) if seen else None
        head = [] if first is None else [first]
        if seen and not fresh and self._clock() - seen.at < self._trust:
            return self._reader(driver, name, path, seen.stat, head, False)

        # Without the first block, "unchanged" would cost a small file a second request.
        known = seen.stat if seen and (head or not seen.stat.length) else None
        sent = self._clock()
        with self._lock:
            ticket = self._latest_open[name] = object()
        try:
            stat, data = open_version(driver, path, known)
        except BaseException:
            with self._lock:
                if self._latest_open.get(name) is ticket:
                    del self._latest_open[name]
                self._seen.delete(name)
            raise
        if data is not None:
            head = [data[at : at + BLOCK_SIZE] for at in range(0, len(data), BLOCK_SIZE)]
            self.store.misses.add(len(head))
        with self._lock:
            if self._latest_open.get(name) is ticket:
                del self._latest_open[name]
                self._record(name, _Seen(stat, sent), head)
        return self._reader(driver, name, path, stat, head, data is not None)

    def _record(self, name: Hashable, seen: _Seen, head: list[bytes]) -> None:
        if seen.stat.signature is None:
            self.forget(name)
            return
        self._seen.insert(name, seen)
        self.store.validate(name, _signature(seen.stat))
        for index, block in enumerate(head):
            self.store.put(name, _signature(seen.stat), index, block)

    def _reader(
        self,
        driver: Driver,
        name: Hashable,
        path: str,
        stat: FileStatistics,
        head: list[bytes],
        fetched: bool,
    ) -> Reader:
        # With no signature, the blocks get a key that no other open can have.
        signature = object() if stat.signature is None else _signature(stat)

        def fetch_range(offset: int, size: int) -> Body:
            try:
                return fetch(driver, path, stat, offset, size)
            except AbortedError:  # The next open must not trust this version.
                if (seen := self._seen.lookup(name)) and same_version(seen.stat, stat):
                    self._seen.delete(name)
                raise

        version = Version(name, signature, stat.length, fetch_range)
        cursor = Cursor(self.store, version, 0)
        cursor.preload(head, fetched)
        if stat.signature is None:
            for index, block in enumerate(head):
                self.store.put(name, signature, index, block)
        return CachedReader(self.store, version, stat, cursor)


def _signature(stat: FileStatistics) -> Hashable:
    return stat.signature, stat.length


class CacheLayer(Layer):
    """``namespace`` stands for the driver: the same path on another endpoint is another file."""

    def __init__(self, inner: Driver, cache: FileCache, namespace: Hashable) -> None:
        super().__init__(inner)
        self._cache = cache
        self._namespace = namespace

    def _open_reader(self, path: str, fresh: bool) -> Reader:
        return self._cache.open(self.inner, (self._namespace, path), path, fresh)

    def _call(self, name: str, method: Callable[..., T], *arguments: Any) -> T:
        try:
            return method(*arguments)
        finally:  # A call that failed may have made its change all the same.
            if name in _CHANGES:
                for path in _CHANGES[name](*arguments):
                    self._cache.forget((self._namespace, path))
