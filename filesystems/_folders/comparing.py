"""Whether two files have the same bytes, by as few requests as can prove it.

Each version of a file has a set of marks, each of which stands for one content: an MD5, a
checksum of the driver's, or the name of a version that it was copied from. Two files that share
a mark are equal. No time is ever compared between the two.
"""

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass

from tfvfs._system import logger, stopping
from tfvfs.filesystems._contract.fetching import RemoteFile
from tfvfs.filesystems._contract.filesystem import FileSystem
from tfvfs.filesystems._driver import FileStatistics

_SETTLED_NSEC = 2 * 10**9  # A clock may tick this slowly, and so hide a second change.
_PART_SIZES = (8 << 20, 5 << 20, 16 << 20)  # Those that S3's usual clients upload with.


def _short(*parts: object) -> str:
    import hashlib

    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:40]


class SyncRecord:
    """The marks that earlier syncs of two trees have found. Losing it costs only comparisons.

    Format 1, in ``<folder>/sync-v1-<user id>/<hash of the two URIs>.json``: an object that gives
    a list of marks for the name of each version.
    """

    def __init__(self, folder: str | os.PathLike[str], ends: Iterable[str]) -> None:
        self._folder = os.path.join(os.path.expanduser(folder), f"sync-v1-{os.getuid()}")
        self._path = os.path.join(self._folder, f"{_short(*ends)}.json")
        self._old: dict[str, list[str]] = {}
        self._new: dict[str, list[str]] = {}
        with contextlib.suppress(OSError, ValueError, TypeError), open(self._path, "rb") as file:
            if os.fstat(file.fileno()).st_uid == os.getuid():
                self._old = {name: [*map(str, m)] for name, m in dict(json.load(file)).items()}

    def marks(self, version: str | None) -> set[str]:
        if version is None:
            return set()
        if version in self._old:
            self._new.setdefault(version, self._old[version])
        return {version, *self._new.get(version, ())}

    def add(self, version: str | None, marks: Iterable[str | None]) -> None:
        if version is not None:
            self._new[version] = sorted({*self.marks(version), *filter(None, marks)} - {version})

    def save(self, whole: bool) -> None:
        """After a run that saw the ``whole`` of both trees, what it did not need is dropped."""
        import tempfile

        if (record := dict(self._new) if whole else self._old | self._new) == self._old:
            return
        try:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self._folder, delete=False) as file:
                json.dump(record, file)
            os.replace(file.name, self._path)
        except OSError as error:
            logger().warning("the next sync may have to compare these files again: %s", error)


@dataclass
class Side:
    """One version of one of the two files."""

    filesystem: FileSystem
    uri: str
    stat: FileStatistics

    def version(self) -> str | None:
        """A name that no other content has had, in any store, or None if there is no such name."""
        backend, path, stat = self.filesystem.backend, self.filesystem.path(self.uri), self.stat
        if stat.signature is None:
            return None
        if os_path := backend.facts.os_path(path):
            # A program can put an mtime back after it has written, but not a ctime.
            with contextlib.suppress(OSError):
                found = os.stat(os_path)
                same = (found.st_size, found.st_mtime_ns) == (stat.length, stat.mtime_nsec)
                if same and time.time_ns() - found.st_ctime_ns > _SETTLED_NSEC:
                    return _short(found.st_dev, found.st_ino, stat.signature, found.st_ctime_ns)
            return None
        # Signatures such as counters repeat from store to store, but not with the same time.
        store = backend.facts.store_id() or (self.is_remote() and stat.mtime_nsec)
        version = RemoteFile.version_of(stat)
        is_known = store and (stat.mtime_nsec or version == stat.signature)
        return _short(store, path, version, stat.length) if is_known else None

    def settle(self) -> None:
        """Call it before reading a file whose version will be recorded. A write through ``mmap``
        changes a local file's times only if its page has been written out since the last one."""
        if os_path := self.filesystem.backend.facts.os_path(self.filesystem.path(self.uri)):
            with contextlib.suppress(OSError), open(os_path, "rb") as file:
                os.fsync(file.fileno())

    def checksum(self) -> str | None:
        return self.filesystem.backend.facts.checksum(self.stat)

    def is_remote(self) -> bool:
        return not self.filesystem.backend.facts.capabilities.local

    def digests(self, like: str | None) -> set[str]:
        """Its MD5, and the ETags of an upload in parts that could equal the checksum ``like``."""
        import hashlib

        def md5(data: bytes = b"") -> "hashlib._Hash":
            return hashlib.md5(data, usedforsecurity=False)

        count = (like or "").partition("-")[2]
        sizes = [size for size in _PART_SIZES if str(-(-self.stat.length // size)) == count]
        whole, parts = md5(), {size: list["hashlib._Hash"]() for size in sizes}
        reader, operation = self.filesystem.open_version(self.uri, self.stat)
        with operation, contextlib.closing(reader):
            offset = 0
            for piece in reader.pieces(0, sys.maxsize):
                stopping.check()
                whole.update(piece)
                for size, digests in parts.items():
                    for number in range(offset // size, (offset + len(piece) - 1) // size + 1):
                        digests += [md5()] * (number == len(digests))
                        start = number * size - offset
                        digests[number].update(piece[max(start, 0) : start + size])
                offset += len(piece)
        joined = (b"".join(part.digest() for part in digests) for digests in parts.values())
        return {whole.hexdigest(), *(f"{md5(one).hexdigest()}-{count}" for one in joined)}


def are_equal(source: Side, target: Side, record: SyncRecord) -> bool:
    """True only if that is proven. It reads a file only where what is known cannot decide."""
    if source.stat.length != target.stat.length:
        return False
    if not source.stat.length:
        for side in (source, target):
            with side.filesystem.operation("compare", side.uri):
                side.filesystem.guards.confirm_if_empty(side.filesystem.path(side.uri), side.stat)
        return True
    sides = sorted((source, target), key=Side.is_remote)
    versions = [side.version() for side in sides]
    marks = [
        record.marks(version) | {*filter(None, [side.checksum()])}
        for side, version in zip(sides, versions, strict=True)
    ]
    for at, side in enumerate(sides):
        if marks[0] & marks[1]:
            break
        if not any(len(mark) == 32 for mark in marks[at]):  # Its MD5 is not known.
            if versions[at]:
                side.settle()
            marks[at] |= (found := side.digests(sides[1 - at].checksum()))
            record.add(versions[at], found)
    return bool(marks[0] & marks[1])
