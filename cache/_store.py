"""BlockStore: which blocks are held and which are on their way. It does no I/O."""

import functools
import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from tfvfs.cache._run import Run, Version
from tfvfs.filesystems import _process
from tfvfs.monitoring._counter import Counter

MAX_FILES = 100_000

_Key = tuple[Hashable, Hashable, int]  # Name, signature, index.


@dataclass(slots=True)
class _File:
    """Invalidation discards this record. A fetch that began under it then keeps nothing."""

    signature: Hashable
    held: set[_Key] = field(default_factory=set)
    coming: dict[_Key, Run] = field(default_factory=dict)


class BlockStore:
    """LRU by bytes. Threads may share it; its lock is never held during a fetch."""

    def __init__(
        self,
        block_size: int,
        max_bytes: int,
        max_staleness: float,
        clock: Callable[[], float],
        max_files: int = MAX_FILES,
    ) -> None:
        self.block_size = block_size
        self.max_bytes = max_bytes
        self.hits, self.misses, self.evictions = Counter(), Counter(), Counter()
        self._max_staleness = max_staleness
        self._max_files = max_files
        self._clock = clock
        self._lock = threading.RLock()
        self.flush()
        _process.after_fork(self, BlockStore._after_fork)

    def flush(self) -> None:
        with self._lock:
            self._blocks: OrderedDict[_Key, tuple[bytes, float]] = OrderedDict()
            self._files: OrderedDict[Hashable, _File] = OrderedDict()
            self.size = 0

    def remove_file(self, name: Hashable) -> None:
        with self._lock:
            if (file := self._files.pop(name, None)) is not None:
                for key in file.held:
                    self.size -= len(self._blocks.pop(key)[0])

    def validate(self, name: Hashable, signature: Hashable) -> bool:
        with self._lock:
            if self._file(name, signature).signature == signature:
                return True
            self.remove_file(name)
            self._file(name, signature)
            return False

    def get(self, name: Hashable, signature: Hashable, index: int) -> bytes | None:
        key = (name, signature, index)
        with self._lock:
            entry = self._blocks.get(key)
            if entry is None:
                return None
            if self._max_staleness and self._clock() - entry[1] > self._max_staleness:
                self._forget(key)
                return None
            self._blocks.move_to_end(key)
            return entry[0]

    def put(self, name: Hashable, signature: Hashable, index: int, block: bytes) -> None:
        with self._lock:
            self._keep(self._file(name, signature), name, signature, index, block)

    def claim(self, version: Version, indices: range) -> tuple[dict[int, bytes | Run], list[Run]]:
        """Each block or the run that brings it; and, of those runs, the ones made just now."""
        name, signature = version.name, version.signature
        found: dict[int, bytes | Run] = {}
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
        self, file: _File, name: Hashable, signature: Hashable, index: int, block: bytes
    ) -> None:
        key = (name, signature, index)
        with self._lock:
            if self._files.get(name) is not file or not 0 < len(block) <= self.max_bytes:
                return
            if key in self._blocks:
                self._forget(key)
            while self.size + len(block) > self.max_bytes:
                self._forget(next(iter(self._blocks)))
                self.evictions.add()
            self._blocks[key] = (block, self._clock() if self._max_staleness else 0.0)
            self.size += len(block)
            file.held.add(key)

    def _forget(self, key: _Key) -> None:
        self.size -= len(self._blocks.pop(key)[0])
        self._files[key[0]].held.remove(key)

    def _after_fork(self) -> None:
        """The child keeps the blocks, but not the fetches: their threads are gone."""
        intact = self._lock.acquire(blocking=False)
        self._lock = threading.RLock()
        if not intact:  # A thread of the parent was in the middle of a change.
            self.flush()
        for file in self._files.values():
            file.coming.clear()
