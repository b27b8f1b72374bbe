"""The cache layer: checks a file's signature at each open, and forgets the file at each change."""

import contextlib
import functools
import math
import sys
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from tfvfs._system import process
from tfvfs.cache._checked import CheckedReader
from tfvfs.cache._config import CacheConfig, config_from_environment
from tfvfs.cache._expiring import ExpiringLRUCache
from tfvfs.cache._read_ahead import BLOCK_SIZE, Cursor, ReadAheadBudget
from tfvfs.cache._reader import CachedReader
from tfvfs.cache._run import Block, Version, ended_early
from tfvfs.cache._store import MAX_FILES, BlockStore
from tfvfs.filesystems import (
    Body,
    BytesReader,
    Chunk,
    FileStatistics,
    Reader,
    read_up_to,
    same_version,
)
from tfvfs.filesystems._internal import Backend, Layer, Opening, Piece, RemoteFile
from tfvfs.status import AbortedError, StatusError, UnimplementedError

if TYPE_CHECKING:
    from tfvfs.cache._clearance import Clearance
    from tfvfs.cache._disk import DiskFile

T = TypeVar("T")

_SMALL_FILE = 4 << 20
_PLAIN = {or_older: Opening(or_older=or_older) for or_older in (False, True)}


@dataclass(frozen=True, slots=True)
class _Seen:
    """The version that the backend last gave, and when the request for it was sent."""

    stat: FileStatistics
    at: float


class _File(RemoteFile):
    """``name`` is its key in memory. It has a ``clearance`` if there is a disk tier."""

    def __init__(
        self,
        backend: Backend,
        path: str,
        name: Hashable,
        clearance: "Clearance | None",
        options: Opening,
    ) -> None:
        self.backend, self.path, self.name, self.clearance = backend, path, name, clearance
        self.or_older, self.start = options.or_older, options.start


class FileCache:
    """What one Env remembers of files, over all its schemes."""

    def __init__(self, config: CacheConfig | None, clock: Callable[[], float]) -> None:
        config = config or config_from_environment()
        self.store = BlockStore(BLOCK_SIZE, config.max_bytes, 0, clock, resist_scans=True)
        self.config = config
        budget = self._budget = ReadAheadBudget(
            int(min(config.read_ahead_max_bytes, 1 << 60)) // BLOCK_SIZE
        )
        self.store.meters.read_ahead_bytes.set(lambda: budget.used() * BLOCK_SIZE)
        if config.disk_dir is not None:
            from tfvfs.cache._disk_folder import DiskFolder

            self._folder = DiskFolder.at(config.disk_dir)
        self._trust = config.revalidate_after
        self._clock = clock
        self._seen: ExpiringLRUCache[Hashable, _Seen] = ExpiringLRUCache(math.inf, MAX_FILES, clock)
        self._checked: ExpiringLRUCache[Hashable, tuple[Hashable, bool]] = ExpiringLRUCache(
            math.inf, MAX_FILES, clock
        )
        """The versions whose blocks have been checked, and whether that confirmed them."""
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

    def _discard(self, file: _File, stat: FileStatistics) -> None:
        """Drops a version whose blocks are wrong."""
        self.store.remove_file(file.name)
        if disk := self._disk(file):
            disk.discard(stat)

    def layer(self, inner: Backend, namespace: int, reader: Callable[[], str]) -> Backend:
        """``reader()`` stands for the driver's credentials, in every process."""
        clearance = None
        if self.config.disk_dir is not None:
            from tfvfs.cache._clearance import Clearance

            clearance = Clearance(inner, reader(), self._folder, self.config.disk_max_bytes)
        return _CacheLayer(inner, self, namespace, clearance)

    def snapshot(self) -> dict[str, float]:
        return {
            **self.store.meters.snapshot(),
            "max_bytes": self.store.max_bytes,
            "read_ahead_max_bytes": self.config.read_ahead_max_bytes,
        }

    def is_on_disk(self, store_id: str, path: str, stat: FileStatistics) -> bool:
        return self.config.disk_dir is not None and self._disk_file(store_id, path).holds(stat)

    def _disk(self, file: _File) -> "DiskFile | None":
        if self.config.disk_dir is None or (store_id := file.backend.facts.store_id()) is None:
            return None
        return self._disk_file(store_id, file.path)

    def _disk_file(self, store_id: str, path: str) -> "DiskFile":
        from tfvfs.cache._disk import DiskFile

        return DiskFile(self._folder, self.config.disk_max_bytes, self.store.meters, store_id, path)

    def open(self, file: _File, fresh: bool) -> Reader:
        seen = self._seen.lookup(file.name)
        first = self.store.get(file.name, _signature(seen.stat), 0) if seen else None
        head: Sequence[Block] = [] if first is None else [first]
        if seen and head and seen.stat.length <= min(_SMALL_FILE, self.store.max_bytes // 4):
            self.store.mark_hot(file.name)  # It is being opened a second time.
        if seen and not fresh and self._clock() - seen.at < self._trust:
            return self._reader(file, seen.stat, head, False)

        # Without the first block, "unchanged" would cost a small file a second request.
        known = seen.stat if seen and (head or not seen.stat.length) else None
        disk = self._disk(file)
        if known is None and disk and (stored := disk.last_seen()):
            known, head = stored
        sent = self._clock()
        with self._lock:
            ticket = self._latest_open[file.name] = object()
        try:
            stat, data = file.open(known)
        except BaseException:
            with self._lock:
                if self._latest_open.get(file.name) is ticket:
                    del self._latest_open[file.name]
                self._seen.delete(file.name)
            raise
        if disk and file.clearance:
            file.clearance.grant(file.path)
        if data is not None and known and _belies(stat, data, known, head):
            self._discard(file, known)
        if data is not None:
            head = blocks = [data[at : at + BLOCK_SIZE] for at in range(0, len(data), BLOCK_SIZE)]
            self.store.meters.misses.add(len(head))
            if disk and stat.signature is not None:
                disk.remember(stat, blocks)
        with self._lock:
            if self._latest_open.get(file.name) is ticket:
                del self._latest_open[file.name]
                self._record(file.name, _Seen(stat, sent), head)
        return self._reader(file, stat, head, data is not None)

    def open_pinned(self, file: _File, stat: FileStatistics) -> Reader:
        """A version that the caller knows of. It says nothing about which one is the newest."""
        if not 0 < stat.length <= BLOCK_SIZE:
            return self._reader(file, stat, [], False)
        # A data set may have millions of such files, and they need no cursor.
        if (block := self.store.get(file.name, _signature(stat), 0)) is not None:
            self.store.meters.hits.add(1)
            return BytesReader(bytes(block), stat)
        with contextlib.closing(self._source(file, stat)(0, stat.length)) as body:
            if len(block := read_up_to(body, stat.length)) < stat.length:
                raise ended_early(len(block), stat.length)
        self.store.meters.misses.add(1)
        self.store.put(file.name, _signature(stat), 0, block)
        return BytesReader(block, stat)

    def read_batch(
        self, backend: Backend, files: list[_File], pieces: Sequence[Piece]
    ) -> list[Chunk | StatusError | None]:
        """Each piece is a whole version, or the start of the newest. Only what the cache lacks is
        asked for."""
        answers: list[Chunk | StatusError | None] = [None] * len(pieces)
        store_id = backend.facts.store_id() if self.config.disk_dir is not None else None
        wanted: dict[int, DiskFile | None] = {}
        with contextlib.ExitStack() as claims:
            for number, (file, piece) in enumerate(zip(files, pieces, strict=True)):
                disk = self._disk_file(store_id, file.path) if store_id else None
                if (stat := piece.stat) is None:  # A known file is opened on a condition.
                    if not (disk or self._trust or self._seen.lookup(file.name)):
                        wanted[number] = None
                elif answer := self._at_hand(file, stat, disk):
                    answers[number] = answer
                elif disk is None or claims.enter_context(disk.claimed(stat)):
                    wanted[number] = disk
            found = backend.read_batch([pieces[number] for number in wanted]) if wanted else []
            for (number, disk), answer in zip(wanted.items(), found, strict=False):
                answers[number], file, stat = answer, files[number], pieces[number].stat
                if stat and isinstance(answer, Chunk) and isinstance(answer.data, bytes):
                    self._take_in(file, stat, answer.data, disk)
        return answers

    def _at_hand(
        self, file: _File, stat: FileStatistics, disk: "DiskFile | None"
    ) -> Chunk | StatusError | None:
        block = self.store.get(file.name, signature := _signature(stat), 0)
        try:
            if stat.length > BLOCK_SIZE and (block is not None or (disk and disk.holds(stat))):
                with contextlib.closing(self.open_pinned(file, stat)) as reader:
                    return Chunk(reader.read(0, stat.length), stat)
            if block is not None:
                self.store.meters.hits.add_one()
                return Chunk(bytes(block), stat)
            if disk and file.clearance and (data := disk.only_block(stat)) is not None:
                file.clearance.require(file.path, stat)
                self.store.meters.misses.add_one()
                self.store.put(file.name, signature, 0, data)
                return Chunk(data, stat)
        except StatusError as error:
            return error
        return None

    def _take_in(
        self, file: _File, stat: FileStatistics, data: bytes, disk: "DiskFile | None"
    ) -> None:
        self.store.meters.misses.add(-(-len(data) // BLOCK_SIZE))
        if self.store.max_bytes:
            self.store.put(file.name, _signature(stat), 0, data)
        if disk and file.clearance:
            file.clearance.grant(file.path)
            disk.keep(stat, data)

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
        file: _File,
        stat: FileStatistics,
        head: Sequence[Block],
        fetched: bool,
    ) -> Reader:
        if len(head) == 1 and isinstance(head[0], bytes) and len(head[0]) == stat.length:
            self.store.meters.hits.add(not fetched)
            return BytesReader(head[0], stat)
        # With no signature, the blocks get a key that no other open can have.
        signature = object() if stat.signature is None else _signature(stat)
        is_batched = stat.signature is not None and self.config.disk_dir is None
        batch = functools.partial(self._ranges, file, stat) if is_batched else None
        version = Version(file.name, signature, stat.length, self._source(file, stat), batch)
        cursor = Cursor(self.store, self._budget, version, 0)
        cursor.preload(head, fetched)
        if stat.signature is None:
            for index, block in enumerate(head):
                self.store.put(file.name, signature, index, bytes(block))
        reader = CachedReader(self.store, self._budget, version, stat, cursor)
        facts = file.backend.facts
        checker = facts.download_checker(file.path, stat) if stat.length else None
        if checker is None and (fetched or facts.checks_transfers() in (True, None)):
            return reader
        # Blocks that were evicted since the check would come over the network again.
        checked, is_confirmed = self._checked.lookup(file.name) or (None, False)
        if checked == signature and self.store.holds(version):
            reader.is_confirmed = is_confirmed
            return reader

        def settled(is_right: bool | None) -> None:
            if is_right is False:
                self._discard(file, stat)
            else:
                self._checked.insert(file.name, (signature, bool(is_right)))

        return CheckedReader(
            reader, lambda: checker or facts.download_checker(file.path, stat), settled
        )

    def _ranges(
        self, file: _File, stat: FileStatistics, ranges: Sequence[tuple[int, int]]
    ) -> list[bytes | None]:
        self._checked.delete(file.name)
        pieces = [Piece(file.path, *one, stat, file.or_older) for one in ranges]
        found: list[bytes | None] = [None] * len(ranges)
        for number, answer in enumerate(file.backend.read_batch(pieces)):
            if isinstance(answer, StatusError) and not isinstance(answer, AbortedError):
                raise answer
            if isinstance(answer, Chunk) and isinstance(answer.data, bytes):
                found[number] = answer.data
        return found

    def _source(self, file: _File, stat: FileStatistics) -> Callable[[int, int], Body]:
        def fetch_range(offset: int, size: int) -> Body:
            self._checked.delete(file.name)
            try:
                return file.fetch(stat, offset, size)
            except AbortedError:  # The next open must not trust this version.
                if (seen := self._seen.lookup(file.name)) and same_version(seen.stat, stat):
                    self._seen.delete(file.name)
                raise

        disk = self._disk(file) if stat.signature is not None else None
        if disk is None or (clearance := file.clearance) is None:
            return fetch_range

        def download(offset: int, size: int) -> Body:
            body = fetch_range(offset, size)
            clearance.grant(file.path)
            return body

        return functools.partial(
            disk.fetch, stat, download, lambda: clearance.require(file.path, stat)
        )


def _belies(
    stat: FileStatistics, start: bytes, known: FileStatistics, head: Sequence[Block]
) -> bool:
    """Whether a file shows that it may have changed, although its signature has not."""
    starts_otherwise = bool(head) and not start.startswith(head[0])
    return same_version(stat, known) and (RemoteFile.is_retimed(stat, known) or starts_otherwise)


def _signature(stat: FileStatistics) -> Hashable:
    return sys.intern(f"{stat.length} {RemoteFile.version_of(stat)}")  # A string keeps its hash.


class _CacheLayer(Layer):
    """``namespace`` stands for the driver: the same path on another endpoint is another file."""

    def __init__(
        self, inner: Backend, cache: FileCache, namespace: int, clearance: "Clearance | None"
    ) -> None:
        super().__init__(inner)
        self._cache, self._namespace, self._clearance = cache, namespace, clearance

    def around(
        self, label: str, path: str, call: Callable[[], T], changes: Sequence[str] = ()
    ) -> T:
        try:
            return call()
        except UnimplementedError:
            changes = ()
            raise
        finally:  # A call that failed in another way may have made its change all the same.
            for changed in changes:
                self._cache.forget(f"{self._namespace} {changed}")
            if changes and label == "move_tree":
                self._cache.distrust()

    def open(self, path: str, options: Opening) -> Reader:
        try:
            return self.inner.open(path, options)
        except UnimplementedError:
            if options.by_handle:
                raise
        file = _File(self.inner, path, f"{self._namespace} {path}", self._clearance, options)
        if options.version is not None:
            return self._cache.open_pinned(file, options.version)
        return self._cache.open(file, options.fresh)

    def read_batch(self, pieces: Sequence[Piece]) -> list[Chunk | StatusError | None]:
        files = [
            _File(
                self.inner,
                p.path,
                f"{self._namespace} {p.path}",
                self._clearance,
                _PLAIN[p.or_older],
            )
            for p in pieces
        ]
        return self._cache.read_batch(self.inner, files, pieces)

    def keep(self, path: str, stat: FileStatistics, content: Callable[[], bytes]) -> None:
        self._cache.keep(f"{self._namespace} {path}", stat, content())
