"""The disk tier: a file's blocks on their way between the backend and memory."""

import contextlib
import hashlib
import itertools
import json
import time
from collections.abc import Callable, Generator, Iterator

from tfvfs.cache._disk_folder import DiskFolder
from tfvfs.cache._read_ahead import BLOCK_SIZE
from tfvfs.cache._store import CacheMeters
from tfvfs.filesystems import Body, FileStatistics, read_up_to
from tfvfs.filesystems._internal import RemoteFile

_BLOCK_SECONDS = 3.0  # For another process's download of one block. It may have been stopped.
_ALONE_SECONDS = 60.0
_POLL = 0.003


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:40]


class DiskFile:
    """One path of one store. A block's name is a hash of the store, the path, the signature and
    the length, then its index. Another entry holds the last version seen, as JSON."""

    def __init__(
        self, folder: DiskFolder, cap: int, meters: CacheMeters, store_id: str, path: str
    ) -> None:
        self._folder = folder
        self._cap = cap
        self._meters = meters
        self._name = (store_id, path)
        self._known: tuple[FileStatistics, str] | None = None

    def last_seen(self) -> tuple[FileStatistics, list[bytes]] | None:
        """A version to ask the backend about, and its first block."""
        record = self._folder.read(_digest(*self._name), 1 << 16)
        if record is None:
            return None
        length, mtime, signature = json.loads(record)
        stat = FileStatistics(length, mtime, False, signature)
        if not length:
            return stat, []
        first = self._read(self._prefix(stat), stat, 0)
        return None if first is None else (stat, [first])

    def remember(self, stat: FileStatistics, head: list[bytes]) -> None:
        for index, block in enumerate(head):
            self._folder.write(f"{self._prefix(stat)}-{index}", block, self._cap)
        record = json.dumps([stat.length, stat.mtime_nsec, stat.signature]).encode()
        self._folder.write(_digest(*self._name), record, self._cap)

    def holds(self, stat: FileStatistics) -> bool:
        prefix, count = self._prefix(stat), -(-stat.length // BLOCK_SIZE)
        return all(self._folder.has(f"{prefix}-{index}") for index in range(count))

    def only_block(self, stat: FileStatistics) -> bytes | None:
        """All of a version that has one block."""
        return self._read(self._prefix(stat), stat, 0) if stat.length <= BLOCK_SIZE else None

    def keep(self, stat: FileStatistics, content: bytes) -> None:
        prefix = self._prefix(stat)
        for index, at in enumerate(range(0, len(content), BLOCK_SIZE)):
            self._folder.write(f"{prefix}-{index}", content[at : at + BLOCK_SIZE], self._cap)

    @contextlib.contextmanager
    def claimed(self, stat: FileStatistics) -> Iterator[bool]:
        """False if another process is downloading part of that version."""
        claim = 1 + int(self._prefix(stat)[:15], 16), -(-stat.length // BLOCK_SIZE)
        try:
            yield self._folder.try_lock(*claim)
        finally:
            self._folder.unlock(*claim)

    def discard(self, stat: FileStatistics) -> None:
        prefix = self._prefix(stat)
        for index in range(-(-stat.length // BLOCK_SIZE)):
            self._folder.remove(f"{prefix}-{index}")

    def fetch(
        self,
        stat: FileStatistics,
        download: Callable[[int, int], Body],
        clear: Callable[[], None],
        offset: int,
        size: int,
    ) -> Body:
        """``clear`` is called before a block on disk is given, and raises to withhold it."""
        return _Blocks(self._blocks(stat, download, clear, offset // BLOCK_SIZE, offset + size))

    def _prefix(self, stat: FileStatistics) -> str:
        if (known := self._known) is None or known[0] is not stat:
            version = RemoteFile.version_of(stat)
            known = self._known = stat, _digest(*self._name, version, stat.length, BLOCK_SIZE)
        return known[1]

    def _read(self, prefix: str, stat: FileStatistics, index: int) -> bytes | None:
        due = min(BLOCK_SIZE, stat.length - index * BLOCK_SIZE)
        block = self._folder.read(f"{prefix}-{index}", due)
        if block is None or len(block) != due:
            return None
        self._meters.disk_hits.add()
        return block

    def _blocks(
        self,
        stat: FileStatistics,
        download: Callable[[int, int], Body],
        clear: Callable[[], None],
        index: int,
        end: int,
    ) -> Generator[bytes, None, None]:
        folder, prefix, stop = self._folder, self._prefix(stat), -(-end // BLOCK_SIZE)
        lock_base = 1 + int(prefix[:15], 16)
        waiting_since = time.monotonic()
        while index < stop:
            if (block := self._read(prefix, stat, index)) is not None:
                clear()
                yield block
                index, waiting_since = index + 1, time.monotonic()
                continue
            after = range(index + 1, stop)
            count = 1 + sum(
                1 for _ in itertools.takewhile(lambda i: not folder.has(f"{prefix}-{i}"), after)
            )
            claim = (lock_base + index, count)
            if not folder.try_lock(*claim) and time.monotonic() > folder.shares_downloads_from:
                if time.monotonic() - waiting_since > _BLOCK_SECONDS:
                    folder.shares_downloads_from = time.monotonic() + _ALONE_SECONDS
                time.sleep(_POLL)
                continue
            try:
                if self._read(prefix, stat, index) is not None:  # Finished as we took the lock.
                    continue
                start = index * BLOCK_SIZE
                with contextlib.closing(
                    download(start, min(count * BLOCK_SIZE, end - start))
                ) as body:
                    for number in range(index, index + count):
                        due = min(BLOCK_SIZE, end - number * BLOCK_SIZE)
                        block = read_up_to(body, due)
                        if len(block) == due:
                            folder.write(f"{prefix}-{number}", block, self._cap)
                        yield block
                        if len(block) < due:
                            return
                index, waiting_since = index + count, time.monotonic()
            finally:
                folder.unlock(*claim)


class _Blocks:
    """A Body that is made of whole blocks."""

    def __init__(self, blocks: Generator[bytes, None, None]) -> None:
        self._blocks, self._rest = blocks, b""
        self.close = blocks.close

    def read(self, size: int, /) -> bytes:
        block = self._rest or next(self._blocks, b"")
        self._rest = block[size:]
        return block[:size]
