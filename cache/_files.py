"""The cache layer: checks a file's signature at each open, and forgets the file at each change."""

import contextlib
import functools
import math
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfvfs._system import process
from tfvfs.cache._checked import CheckedReader
from tfvfs.cache._config import CacheConfig
from tfvfs.cache._expiring import ExpiringLRUCache
from tfvfs.cache._read_ahead import BLOCK_SIZE, Cursor, ReadAheadBudget
from tfvfs.cache._reader import CachedReader
from tfvfs.cache._run import Block, Version
from tfvfs.cache._store import MAX_FILES, BlockStore
from tfvfs.filesystems import Driver, FileStatistics, Reader, Writer
from tfvfs.filesystems._internal import (
    Body,
    BytesReader,
    Layer,
    LayerWriter,
    drain,
    fetch,
    is_retimed,
    open_version,
    same_version,
)
from tfvfs.status import AbortedError

if TYPE_CHECKING:
    from tfvfs.cache._clearance import Clearance
    from tfvfs.cache._disk import DiskFile

_SMALL_FILE = 4 << 20


@dataclass(frozen=True, slots=True)
class _Seen:
    """The version that the backend last gave, and when the request for it was sent."""

    stat: FileStatistics
    at: float


class FileCache:
    """What one Env remembers of files, over all its schemes."""

    def __init__(self, config: CacheConfig, clock: Callable[[], float]) -> None:
        self.store = BlockStore(BLOCK_SIZE, config.max_bytes, 0, clock, resist_scans=True)
        self.config = config
        budget = self._budget = ReadAheadBudget(
            int(min(config.read_ahead_max_bytes, 1 << 60)) // BLOCK_SIZE
        )
        self.store.meters.read_ahead_bytes.set(lambda: budget.used() * BLOCK_SIZE)
        if config.disk_dir is not None:
            from tfvfs.cache._disk_folder import disk_folder

            self._folder = disk_folder(config.disk_dir)
        self._trust = config.revalidate_after
        self._clock = clock
        self._seen: ExpiringLRUCache[Hashable, _Seen] = ExpiringLRUCache(math.inf, MAX_FILES, clock)
        self._checked: ExpiringLRUCache[Hashable, Hashable] = ExpiringLRUCache(
            math.inf, MAX_FILES, clock
        )
        """The versions whose blocks have been found to match their store's checksum."""
        self._clearances: weakref.WeakKeyDictionary[Driver, Clearance] = weakref.WeakKeyDictionary()
        self._reset()
        process.after_fork(self, FileCache._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        # Only the latest open of a name may record its reply, and a change disowns even that
        # one. So a late reply never brings an older version back.
        self._latest_open: dict[Hashable, object] = {}

    def flush(self) -> None:
        with self._lock:
            self.distrust()
            self._checked.clear()
            self.store.flush()

    def distrust(self) -> None:
        """Makes the next open of any file ask the backend. The blocks stay."""
        with self._lock:
            self._latest_open.clear()
            self._seen.clear()

    def forget(self, name: Hashable) -> None:
        with self._lock:
            self._latest_open.pop(name, None)
            self._seen.delete(name)
            self._checked.delete(name)
            self.store.remove_file(name)

    def _discard(self, driver: Driver, name: Hashable, path: str, stat: FileStatistics) -> None:
        """Drops a version whose blocks are wrong."""
        self.store.remove_file(name)
        if disk := self.disk(driver, path):
            disk.discard(stat)

    def admit(self, driver: Driver, reader: Callable[[], str]) -> None:
        """Call it before the first open with that driver."""
        if self.config.disk_dir is not None:
            from tfvfs.cache._clearance import Clearance

            cap = self.config.disk_max_bytes
            self._clearances[driver] = Clearance(weakref.proxy(driver), reader(), self._folder, cap)

    def snapshot(self) -> dict[str, float]:
        return {
            **self.store.meters.snapshot(),
            "max_bytes": self.store.max_bytes,
            "read_ahead_max_bytes": self.config.read_ahead_max_bytes,
        }

    def disk(self, driver: Driver, path: str) -> "DiskFile | None":
        if self.config.disk_dir is None or (store_id := driver.store_id()) is None:
            return None
        from tfvfs.cache._disk import DiskFile

        return DiskFile(self._folder, self.config.disk_max_bytes, self.store.meters, store_id, path)

    def open(self, driver: Driver, name: Hashable, path: str, fresh: bool) -> Reader:
        seen = self._seen.lookup(name)
        first = self.store.get(name, _signature(seen.stat), 0) if seen else None
        head: Sequence[Block] = [] if first is None else [first]
        if seen and head and seen.stat.length <= min(_SMALL_FILE, self.store.max_bytes // 4):
            self.store.mark_hot(name)  # It is being opened a second time.
        if seen and not fresh and self._clock() - seen.at < self._trust:
            return self._reader(driver, name, path, seen.stat, head, False)

        # Without the first block, "unchanged" would cost a small file a second request.
        known = seen.stat if seen and (head or not seen.stat.length) else None
        disk = self.disk(driver, path)
        if known is None and disk and (stored := disk.last_seen()):
            known, head = stored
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
        if disk:
            self._clearances[driver].grant(path)
        if data is not None and known and _belies(stat, data, known, head):
            self._discard(driver, name, path, known)
        if data is not None:
            head = blocks = [data[at : at + BLOCK_SIZE] for at in range(0, len(data), BLOCK_SIZE)]
            self.store.meters.misses.add(len(head))
            if disk and stat.signature is not None:
                disk.remember(stat, blocks)
        with self._lock:
            if self._latest_open.get(name) is ticket:
                del self._latest_open[name]
                self._record(name, _Seen(stat, sent), head)
        return self._reader(driver, name, path, stat, head, data is not None)

    def open_pinned(
        self, driver: Driver, name: Hashable, path: str, stat: FileStatistics
    ) -> Reader:
        """A version that the caller knows of. It says nothing about which one is the newest."""
        if not 0 < stat.length <= BLOCK_SIZE:
            return self._reader(driver, name, path, stat, [], False)
        # A data set may have millions of such files, and they need no cursor.
        if (block := self.store.get(name, _signature(stat), 0)) is not None:
            self.store.meters.hits.add(1)
            return BytesReader(bytes(block), stat)
        block = drain(self._source(driver, name, path, stat)(0, stat.length), stat.length)
        self.store.meters.misses.add(1)
        self.store.put(name, _signature(stat), 0, block)
        return BytesReader(block, stat)

    def keep(self, name: Hashable, stat: FileStatistics, content: bytes) -> None:
        """Takes in a version that was just written, for whoever asks for it by its signature."""
        for index, at in enumerate(range(0, len(content), BLOCK_SIZE)):
            self.store.put(name, _signature(stat), index, content[at : at + BLOCK_SIZE])

    def _record(self, name: Hashable, seen: _Seen, head: Sequence[Block]) -> None:
        if seen.stat.signature is None:
            self.forget(name)
            return
        self._seen.insert(name, seen)
        self.store.validate(name, _signature(seen.stat))
        for index, block in enumerate(head):
            if isinstance(block, bytes):  # A view is of something that the store has.
                self.store.put(name, _signature(seen.stat), index, block)

    def _reader(
        self,
        driver: Driver,
        name: Hashable,
        path: str,
        stat: FileStatistics,
        head: Sequence[Block],
        fetched: bool,
    ) -> Reader:
        if len(head) == 1 and isinstance(head[0], bytes) and len(head[0]) == stat.length:
            self.store.meters.hits.add(not fetched)
            return BytesReader(head[0], stat)
        # With no signature, the blocks get a key that no other open can have.
        signature = object() if stat.signature is None else _signature(stat)
        version = Version(name, signature, stat.length, self._source(driver, name, path, stat))
        cursor = Cursor(self.store, self._budget, version, 0)
        cursor.preload(head, fetched)
        if stat.signature is None:
            for index, block in enumerate(head):
                self.store.put(name, signature, index, bytes(block))
        reader = CachedReader(self.store, self._budget, version, stat, cursor)
        if not stat.length or (checker := driver.download_checker(path, stat)) is None:
            return reader
        # Blocks that were evicted since the check would come over the network again.
        if self._checked.lookup(name) == signature and self.store.holds(version):
            return reader

        def settled(is_right: bool) -> None:
            if is_right:
                self._checked.insert(name, signature)
            else:
                self._discard(driver, name, path, stat)

        return CheckedReader(reader, checker, settled)

    def _source(
        self, driver: Driver, name: Hashable, path: str, stat: FileStatistics
    ) -> Callable[[int, int], Body]:
        def fetch_range(offset: int, size: int) -> Body:
            self._checked.delete(name)
            try:
                return fetch(driver, path, stat, offset, size)
            except AbortedError:  # The next open must not trust this version.
                if (seen := self._seen.lookup(name)) and same_version(seen.stat, stat):
                    self._seen.delete(name)
                raise

        disk = self.disk(driver, path) if stat.signature is not None else None
        if disk is None:
            return fetch_range
        clearance = self._clearances[driver]

        def download(offset: int, size: int) -> Body:
            body = fetch_range(offset, size)
            clearance.grant(path)
            return body

        return functools.partial(disk.fetch, stat, download, lambda: clearance.require(path, stat))


def _belies(
    stat: FileStatistics, start: bytes, known: FileStatistics, head: Sequence[Block]
) -> bool:
    """Whether a file shows that it may have changed, although its signature has not."""
    starts_otherwise = bool(head) and not start.startswith(head[0])
    return same_version(stat, known) and (is_retimed(stat, known) or starts_otherwise)


def _signature(stat: FileStatistics) -> Hashable:
    return sys.intern(f"{stat.length} {stat.signature}")  # A string keeps its hash.


class CacheLayer(Layer):
    """``namespace`` stands for the driver: the same path on another endpoint is another file.
    ``reader()`` stands for its credentials, in every process."""

    def __init__(
        self, inner: Driver, cache: FileCache, namespace: int, reader: Callable[[], str]
    ) -> None:
        super().__init__(inner)
        self._cache = cache
        self._namespace = namespace
        cache.admit(inner, reader)

    def open_cached(self, path: str, fresh: bool) -> Reader:
        return self._cache.open(self.inner, f"{self._namespace} {path}", path, fresh)

    def open_pinned(self, path: str, stat: FileStatistics) -> Reader:
        return self._cache.open_pinned(self.inner, f"{self._namespace} {path}", path, stat)

    def keep(self, path: str, stat: FileStatistics, content: bytes) -> None:
        self._cache.keep(f"{self._namespace} {path}", stat, content)

    @contextlib.contextmanager
    def changing(self, *paths: str) -> Iterator[None]:
        try:
            yield
        finally:  # A call that failed may have made its change all the same.
            for path in paths:
                self._cache.forget(f"{self._namespace} {path}")

    def wrapped(self, path: str, writer: Writer) -> Writer:
        return _ForgettingWriter(self, path, writer)

    def open_in_place(self, path: str, truncate: bool) -> Writer | None:
        with contextlib.ExitStack() as stack:
            stack.callback(self._cache.forget, f"{self._namespace} {path}")
            if (writer := self.inner.open_in_place(path, truncate)) is None:
                stack.pop_all()  # Nothing has changed.
        return writer and _InPlaceWriter(self, path, writer)

    def delete(self, path: str) -> None:
        with self.changing(path):
            self.inner.delete(path)

    def delete_version(self, path: str, stat: FileStatistics) -> None:
        with self.changing(path):
            self.inner.delete_version(path, stat)

    def delete_keys(self, paths: Sequence[str]) -> Mapping[str, Exception]:
        with self.changing(*paths):
            return self.inner.delete_keys(paths)

    def copy(self, source: str, target: str, stat: FileStatistics) -> str | None:
        with self.changing(target):
            return self.inner.copy(source, target, stat)

    def rename(self, source: str, target: str) -> None:
        with self.changing(source, target):
            self.inner.rename(source, target)

    def promote(self, staged: str, target: str) -> None:
        with self.changing(staged, target):
            self.inner.promote(staged, target)

    def rename_dir(self, source: str, target: str) -> None:
        try:
            self.inner.rename_dir(source, target)
        finally:
            self._cache.distrust()


class _ForgettingWriter(LayerWriter):
    _layer: CacheLayer

    def commit(self) -> str | None:
        with self._layer.changing(self._path):
            return self._inner.commit()


class _InPlaceWriter(_ForgettingWriter):
    def __init__(self, layer: CacheLayer, path: str, inner: Writer) -> None:
        super().__init__(layer, path, inner)
        self.start = inner.start

    def write(self, data: memoryview) -> None:
        with self._layer.changing(self._path):
            self._inner.write(data)

    def sync(self) -> None:
        with self._layer.changing(self._path):
            self._inner.sync()
