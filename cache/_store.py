"""BlockStore: which blocks are held, which are on their way, and which get in. It does no I/O."""

import functools
import itertools
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from tfvfs._system import process
from tfvfs.cache._run import Block, Run, Version
from tfvfs.monitoring import Counter, Gauge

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
    hot: bool = False


@dataclass(slots=True, eq=False)
class _Held:
    key: _Key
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
            self.size = 0

    def remove_file(self, name: Hashable) -> None:
        with self._lock:
            if (file := self._files.pop(name, None)) is not None:
                for blocks in file.held.values():
                    for entry in blocks.values():
                        self._unlist(entry)

    def validate(self, name: Hashable, signature: Hashable) -> bool:
        with self._lock:
            if self._file(name, signature).signature == signature:
                return True
            self.remove_file(name)
            self._file(name, signature)
            return False

    def get(self, name: Hashable, signature: Hashable, index: int) -> Block | None:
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
            return entry.data

    def mark_hot(self, name: Hashable) -> None:
        """Its blocks then outlast several cachefuls of others without being used."""
        if (file := self._files.get(name)) is not None:
            file.hot = True

    def put(self, name: Hashable, signature: Hashable, index: int, block: Block) -> None:
        with self._lock:
            self._keep(self._file(name, signature), name, signature, index, block)

    def claim(self, version: Version, indices: range) -> tuple[dict[int, Block | Run], list[Run]]:
        """Each block or the run that brings it; and, of those runs, the ones made just now."""
        name, signature = version.name, version.signature
        found: dict[int, Block | Run] = {}
        new = []
        with self._lock:
            file = self._file(name, signature)
            for index in indices:
                if (block := self.get(name, signature, index)) is not None:
                    found[index] = block
                elif (run := file.coming.get((name, signature, index))) is not None:
                    run.wanted = True
                    found[index] = run
            for present, group in itertools.groupby(indices, found.__contains__):
                if not present:
                    gap = list(group)
                    new.append(self._new_run(file, version, range(gap[0], gap[-1] + 1)))
        for run in new:
            found.update(dict.fromkeys(run.indices, run))
        return found, new

    def _new_run(self, file: _File, version: Version, indices: range) -> Run:
        name, signature = version.name, version.signature

        def release(run: Run) -> None:
            with self._lock:
                for index in indices:
                    if file.coming.get((name, signature, index)) is run:
                        del file.coming[name, signature, index]

        keep = functools.partial(self._keep, file, name, signature)
        run = Run(version, indices, self.block_size, keep, release)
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
        self, file: _File, name: Hashable, signature: Hashable, index: int, block: Block
    ) -> None:
        key = (name, signature, index)
        with self._lock:
            if self._files.get(name) is not file or not 0 < len(block) <= self.max_bytes:
                return
            if entry := file.held.get(signature, {}).get(index):
                self._forget(entry)
            now = next(self._ticks)
            if self.size + len(block) > self.max_bytes and not self._make_room(
                key, len(block), now
            ):
                self.meters.rejections.add()
                return
            entry = _Held(key, block, self._clock() if self._max_staleness else 0.0, now)
            blocks, size = file.held.setdefault(signature, {}), len(block)
            # No call in between, so Ctrl-C cannot part these.
            self._order[entry] = None
            self.size += size
            blocks[index] = entry

    def _make_room(self, key: _Key, size: int, now: int) -> bool:
        admission = self._admission
        if admission and not admission.admits(key, now, self._victim().last_used):
            return False
        while self.size + size > self.max_bytes:
            victim = self._victim()
            self._forget(victim)
            self.meters.evictions.add()
            if admission:
                admission.turned_out(victim.key, victim.last_used)
        return True

    def _victim(self) -> _Held:
        while True:
            entry = next(iter(self._order))
            file = self._files.get(entry.key[0])
            if file is None or not file.hot or entry.readmissions >= _READMISSIONS:
                return entry
            entry.readmissions += 1
            self._order.move_to_end(entry)

    def _forget(self, entry: _Held) -> None:
        """After Ctrl-C an entry may be in the order alone. It is then never found, and ages out."""
        name, signature, index = entry.key
        held = file.held if (file := self._files.get(name)) else {}
        if held.get(signature, {}).get(index) is entry:
            del held[signature][index]
            if not held[signature]:
                del held[signature]
        self._unlist(entry)

    def _unlist(self, entry: _Held) -> None:
        size = len(entry.data)
        del self._order[entry]
        self.size -= size

    def _after_fork(self) -> None:
        """The child keeps the blocks, but not the fetches: their threads are gone."""
        intact = self._lock.acquire(blocking=False)
        self._lock = threading.RLock()
        if not intact:  # A thread of the parent was in the middle of a change.
            self.flush()
        for file in self._files.values():
            file.coming.clear()
