"""BlockStore: which blocks are held, which are on their way, and which get in. It does no I/O."""

import itertools
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from tfvfs._system import Task, process, stopping
from tfvfs.cache._run import Block, Run, Version
from tfvfs.cache._spare import SIZE, SpareBuffers
from tfvfs.monitoring import Counter, Gauge
from tfvfs.status import CancelledError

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

    def turned_out(self, entry: "_Held") -> None:
        for index in entry.indices:
            self._last_used[hash((entry.name, entry.signature, index))] = entry.last_used
        while len(self._last_used) > _REMEMBERED:
            self._last_used.popitem(last=False)

    def admits(self, entry: "_Held", victim: "_Held") -> bool:
        # By its last block, since each open brings the first ones.
        key = hash((entry.name, entry.signature, entry.indices[-1]))
        last_used = self._last_used.pop(key, entry.last_used)
        if last_used < victim.last_used:
            self.turned_out(entry)
        return last_used >= victim.last_used


class CacheMeters:
    def __init__(self) -> None:
        self._blocks = Counter("tfvfs_cache_blocks", "What happened to blocks.", ["event"])
        self._bytes = Gauge("tfvfs_cache_bytes", "Bytes held in memory.")
        self._ahead = Gauge("tfvfs_read_ahead_bytes", "Bytes that readers have asked for ahead.")
        self.bytes = self._bytes.cell()
        self.read_ahead_bytes = self._ahead.cell()
        self.hits = self._blocks.cell("hits")
        self.misses = self._blocks.cell("misses")
        self.disk_hits = self._blocks.cell("disk_hits")
        self.evictions = self._blocks.cell("evictions")
        self.rejections = self._blocks.cell("rejections")

    def snapshot(self) -> dict[str, float]:
        events = {event: count for (event,), count in self._blocks.values().items()}
        return {
            **events,
            "bytes": self.bytes.value(),
            "read_ahead_bytes": self.read_ahead_bytes.value(),
        }


MAX_FILES = 100_000
_READMISSIONS = 16

_Key = tuple[Hashable, Hashable, int]  # Name, signature, index.


@dataclass(slots=True)
class _File:
    """Invalidation discards this record. A fetch that began under it then keeps nothing."""

    signature: Hashable
    held: dict[Hashable, dict[int, "_Held"]] = field(default_factory=dict)
    """By signature and index."""
    coming: dict[_Key, Run] = field(default_factory=dict)
    filling: dict[Hashable, Task[bytes]] = field(default_factory=dict)
    """The reads of the whole file that are under way, by signature."""
    hot: bool = False


@dataclass(slots=True, eq=False)
class _Held:
    """Neighbouring blocks in one buffer. They leave together, or their memory would stay."""

    name: Hashable
    signature: Hashable
    indices: range
    data: Block
    stored_at: float
    last_used: int
    readmissions: int = 0


class BlockStore:
    """LRU by bytes. Threads may share it; its lock is never held during a fetch.

    With ``resist_scans``, a full store may turn a block away, and readmits one of a hot file.
    """

    def __init__(
        self,
        block_size: int,
        max_bytes: int,
        max_staleness: float,
        clock: Callable[[], float],
        max_files: int = MAX_FILES,
        resist_scans: bool = False,
    ) -> None:
        self.block_size = block_size
        self.max_bytes = max_bytes
        # A small cache evicts block by block.
        self._extent = 1 if 0 < max_bytes < 16 * SIZE else max(SIZE // block_size, 1)
        self.meters = CacheMeters()
        store = weakref.ref(self)
        self.meters.bytes.set(lambda: getattr(store(), "size", 0))
        self._resist_scans = resist_scans
        self._ticks = itertools.count()
        self._max_staleness = max_staleness
        self._max_files = max_files
        self._clock = clock
        self._lock = threading.RLock()
        self.flush()
        process.after_fork(self, BlockStore._after_fork)

    def flush(self) -> None:
        with self._lock:
            self._order: OrderedDict[_Held, None] = OrderedDict()
            self._admission = Admission() if self._resist_scans else None
            self._files: OrderedDict[Hashable, _File] = OrderedDict()
            self.spare = SpareBuffers()
            self.size = 0

    def remove_file(self, name: Hashable) -> None:
        with self._lock:
            if (file := self._files.pop(name, None)) is not None:
                for entry in {entry for blocks in file.held.values() for entry in blocks.values()}:
                    self._unlist(entry)

    def validate(self, name: Hashable, signature: Hashable) -> bool:
        with self._lock:
            if self._file(name, signature).signature == signature:
                return True
            self.remove_file(name)
            self._file(name, signature)
            return False

    def get(
        self, name: Hashable, signature: Hashable, index: int, or_more: bool = False
    ) -> Block | None:
        """With ``or_more``, a result that is longer than a block starts where the file does."""
        with self._lock:
            try:
                entry = self._files[name].held[signature][index]
            except KeyError:
                return None
            if self._max_staleness and self._clock() - entry.stored_at > self._max_staleness:
                self._forget(entry)
                return None
            self._order.move_to_end(entry)
            entry.last_used, entry.readmissions = next(self._ticks), 0
            if len(entry.data) <= (size := self.block_size):
                return entry.data
            if or_more and not entry.indices.start and type(entry.data) is bytes:
                return entry.data
            start = (index - entry.indices.start) * size
            return memoryview(entry.data)[start : start + size]

    def holds(self, version: Version) -> bool:
        """Whether it has every block."""
        with self._lock:
            file = self._files.get(version.name)
            count = len(file.held.get(version.signature, ())) if file else 0
        return version.size is not None and count * self.block_size >= version.size

    def whole(self, version: Version, fill: Callable[[], bytes]) -> bytes:
        """All of a version. ``bytes`` never change, so the store keeps the very object that it
        returns. ``fill`` makes it, once for all the threads that ask meanwhile."""
        name, signature = version.name, version.signature

        def fill_and_keep() -> bytes:
            self._keep(file, name, signature, 0, data := fill(), next(self._ticks))
            return data

        while True:
            with self._lock:
                file = self._file(name, signature)
                entry = file.held.get(signature, {}).get(0)
                if entry and isinstance(entry.data, bytes) and len(entry.data) == version.size:
                    self.get(name, signature, 0)
                    self.meters.hits.add(len(entry.indices))
                    return entry.data
            own = Task(fill_and_keep, stopping.current.get())
            try:
                return (task := file.filling.setdefault(signature, own)).result()
            except CancelledError:
                if task is own:  # Otherwise another thread was interrupted, and not this one.
                    raise
            finally:
                if file.filling.get(signature) is own:
                    own.cancel()
                    del file.filling[signature]

    def mark_hot(self, name: Hashable) -> None:
        """Keeps a small file that is opened often cached while a large data set streams past."""
        if (file := self._files.get(name)) is not None:
            file.hot = True

    def put(self, name: Hashable, signature: Hashable, index: int, data: bytes) -> None:
        with self._lock:
            self._keep(self._file(name, signature), name, signature, index, data, next(self._ticks))

    def claim(self, version: Version, indices: range) -> tuple[dict[int, Block | Run], list[Run]]:
        """Each block or the run that brings it; and, of those runs, the ones made just now."""
        name, signature = version.name, version.signature
        found: dict[int, Block | Run] = {}
        new = []
        with self._lock:
            file, asked = self._file(name, signature), next(self._ticks)
            for index in indices:
                if (block := self.get(name, signature, index)) is not None:
                    found[index] = block
                elif (run := file.coming.get((name, signature, index))) is not None:
                    run.wanted = True
                    found[index] = run
            for present, group in itertools.groupby(indices, found.__contains__):
                if not present:
                    gap = list(group)
                    new.append(self._new_run(file, version, range(gap[0], gap[-1] + 1), asked))
        for run in new:
            found.update(dict.fromkeys(run.indices, run))
        return found, new

    def _new_run(self, file: _File, version: Version, indices: range, asked: int) -> Run:
        name, signature = version.name, version.signature

        def release(run: Run) -> None:
            with self._lock:
                for index in indices:
                    if file.coming.get((name, signature, index)) is run:
                        del file.coming[name, signature, index]

        def keep(index: int, data: Block) -> None:
            if not self._keep(file, name, signature, index, data, asked):
                self.spare.add(data)

        run = Run(version, indices, self.block_size, self._extent, self.spare, keep, release)
        file.coming.update({(name, signature, index): run for index in indices})
        return run

    def _file(self, name: Hashable, signature: Hashable) -> _File:
        """The file's record. Only a new file takes the signature: a read never changes one."""
        file = self._files.get(name)
        if file is None:
            if len(self._files) >= self._max_files:
                self.remove_file(next(iter(self._files)))
            file = self._files[name] = _File(signature)
        self._files.move_to_end(name)
        return file

    def _keep(
        self, file: _File, name: Hashable, signature: Hashable, index: int, data: Block, asked: int
    ) -> bool:
        """Adds blocks, if there is a place for them. They count as used when they were ``asked``
        for, since in a scan later blocks may be used before these arrive."""
        size = len(data)
        indices = range(index, index - (-size // self.block_size))
        with self._lock:
            if self._files.get(name) is not file or not 0 < size <= self.max_bytes:
                return False
            there = set(map(file.held.get(signature, {}).get, indices))
            if any(old and len(old.data) > size for old in there):
                return False
            stored_at = self._clock() if self._max_staleness else 0.0
            entry = _Held(name, signature, indices, data, stored_at, asked)
            replaced = list(filter(None, there))
            if not self._admits(entry, size - sum(len(old.data) for old in replaced)):
                self.meters.rejections.add(len(indices))
                return False
            for old in replaced:
                self._forget(old)
            while self.size + size > self.max_bytes:
                self._evict(self._victim())
            blocks, new = file.held.setdefault(signature, {}), dict.fromkeys(indices, entry)
            # Python notices Ctrl-C only at a call, so these three happen together.
            self._order[entry] = None
            self.size += size
            blocks |= new
        return True

    def _admits(self, entry: _Held, growth: int) -> bool:
        if self._admission is None or self.size + growth <= self.max_bytes:
            return True
        if 2 * len(entry.data) > self.max_bytes:  # It must not push the hot files out.
            hot = (one for one in self._order if one.name != entry.name and self._is_hot(one))
            if sum(len(one.data) for one in hot) + len(entry.data) > self.max_bytes:
                return False
        return self._admission.admits(entry, self._victim())

    def _evict(self, entry: _Held) -> None:
        self._forget(entry)
        self.meters.evictions.add(len(entry.indices))
        if self._admission:
            self._admission.turned_out(entry)

    def _is_hot(self, entry: _Held) -> bool:
        file = self._files.get(entry.name)
        return file is not None and file.hot and entry.readmissions < _READMISSIONS

    def _victim(self) -> _Held:
        while self._is_hot(entry := next(iter(self._order))):
            entry.readmissions += 1
            self._order.move_to_end(entry)
        return entry

    def _forget(self, entry: _Held) -> None:
        """After Ctrl-C an entry may be in the order alone. It is then never found, and ages out."""
        held = file.held if (file := self._files.get(entry.name)) else {}
        blocks = held.get(entry.signature, {})
        for index in entry.indices:
            if blocks.get(index) is entry:
                del blocks[index]
        if not blocks:
            held.pop(entry.signature, None)
        self._unlist(entry)

    def _unlist(self, entry: _Held) -> None:
        size = len(entry.data)
        del self._order[entry]
        self.size -= size
        self.spare.add(entry.data)

    def _after_fork(self) -> None:
        """The child keeps the blocks, but not the fetches: their threads are gone."""
        intact = self._lock.acquire(blocking=False)
        self._lock = threading.RLock()
        if not intact:  # A thread of the parent was in the middle of a change.
            self.flush()
        for file in self._files.values():
            file.coming.clear()
            file.filling.clear()
