"""Bringing this machine's copy of a file or a tree up to date."""

import contextlib
import itertools
import os
import stat as modes
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tfvfs._system import parallel_map, stopping
from tfvfs.cache._copies import Copy
from tfvfs.cache._disk_folder import DiskFolder
from tfvfs.filesystems import FileStatistics
from tfvfs.filesystems._internal import Client, RemoteFile
from tfvfs.status import AbortedError, NotFoundError, StatusError

_FILES_AT_ONCE = 16
_SMALL_FILE, _BATCH = 1 << 20, 64

_Versions = dict[str, Any]


@dataclass(frozen=True)
class Mirror:
    """What a copy is to hold. Folders come before their content in ``tree``, which has each entry
    by its path in the copy. ``uris`` says where each lies, and ``client`` reads them.

    ``identity`` starts with the store's id. If that is None, the copy is never used again.
    ``reader`` stands for the credentials. A cap that ``is_soft`` gives way if the disk has room.
    """

    tree: Mapping[str, FileStatistics]
    uris: Mapping[str, str]
    client: Client
    identity: tuple[object, ...]
    reader: str
    disk: DiskFolder
    cap: int
    is_soft: bool

    def current_copy(self) -> Copy:
        """ABORTED if a file has changed since it was listed."""
        wanted = {name: _version(stat) for name, stat in self.tree.items()}
        with self.disk.copies.place(*self.identity) as place, contextlib.ExitStack() as stack:
            held = [(one, _intact(one)) for one in self.disk.copies.held(place)]
            held.sort(key=lambda pair: self._shared_bytes(pair[1]) + (pair[1] == wanted))
            base, versions = held.pop() if held else (None, {})
            for other, _ in held:
                self.disk.discard(other)
            if base:
                stack.callback(base.close)
                self._require_access(versions, base.was_read_by(self.reader))
                stack.pop_all()
                if versions == wanted and None not in wanted.values():
                    base.note_reader(self.reader)
                    base.touch()
                    return base
                stack.callback(self.disk.discard, base)
            copy = self._reserved(place, base, versions)
            try:
                self._download(copy, base, versions)
            except BaseException:
                self.disk.discard(copy)
                raise
            copy.note_reader(self.reader)
            return copy

    @contextlib.contextmanager
    def using(self, copy: Copy) -> Iterator[str]:
        """The folder that holds the copy's content, until the block ends."""
        try:
            yield copy.content
        finally:
            with contextlib.suppress(OSError):
                copy.touch()
            copy.close()
            if copy.manifest() is None:
                self.disk.discard(copy)

    def _shared(self, versions: _Versions) -> list[str]:
        """The files that a copy with these versions has already."""
        files = (name for name, stat in self.tree.items() if not stat.is_directory)
        return [n for n in files if versions.get(n) and versions[n] == _version(self.tree[n])]

    def _shared_bytes(self, versions: _Versions) -> int:
        return sum(self.tree[name].length for name in self._shared(versions))

    def _require_access(self, versions: _Versions, has_read_it: bool) -> None:
        """A role that may list need not be one that may read, so the store is asked about each file
        that is here already. One file is enough for credentials that have read them all before."""
        shared = [name for name in self._shared(versions) if self.tree[name].length]

        def ask(name: str) -> None:
            try:
                self.client.require_readable(self.uris[name], self.tree[name])
            except NotFoundError as error:
                raise AbortedError(error.message, filename=error.filename) from None

        list(parallel_map(ask, shared[:1] if has_read_it else shared, _FILES_AT_ONCE))

    def _reserved(self, place: str, base: Copy | None, versions: _Versions) -> Copy:
        """An empty copy. ``base`` is an earlier one, whose unchanged files it will link to."""
        sizes = {name: stat.length for name, stat in self.tree.items() if not stat.is_directory}
        if base:
            own = [sizes[name] for name in sizes.keys() - self._shared(versions)]
            with contextlib.suppress(OSError):
                return self.disk.new_copy(place, sizes.values(), self.cap, self.is_soft, base, own)
            versions.clear()  # There is no room for both.
            self.disk.discard(base)
        return self.disk.new_copy(place, sizes.values(), self.cap, self.is_soft)

    def _download(self, copy: Copy, base: Copy | None, versions: _Versions) -> None:
        tree, shared = self.tree, {*self._shared(versions)}
        checksums = base.checksums() if base else {}

        def fetch(name: str, content: bytes | StatusError | None = None) -> None:
            path = os.path.join(copy.content, name)
            if base and name in shared:
                with contextlib.suppress(OSError):  # The disk may have no hard links.
                    return os.link(os.path.join(base.content, name), path)
            if isinstance(content, StatusError):
                raise content
            checksums[name] = self._fetch(name, path, content)

        folders = [os.path.join(copy.content, name) for name in tree if tree[name].is_directory]
        for folder in folders:
            os.mkdir(folder)
        files = {name for name in tree if not tree[name].is_directory}
        small = sorted(name for name in files - shared if tree[name].length <= _SMALL_FILE)
        arrived = self._in_batches(small) if len(small) > 1 else ()
        others = ((name, None) for name in files - {*(small if arrived else ())})
        work: Iterable[tuple[str, bytes | StatusError | None]] = itertools.chain(others, arrived)
        list(parallel_map(lambda one: fetch(*one), work, _FILES_AT_ONCE))
        for folder in (*folders, copy.content):
            os.chmod(folder, 0o555)
        if self.identity[0] is not None:
            copy.keep_checksums({name: checksums[name] for name in checksums.keys() & tree.keys()})
            copy.finish({n: [_version(tree[n]), *facts] for n, facts in _on_disk(copy).items()})

    def _in_batches(self, names: list[str]) -> Iterator[tuple[str, bytes | StatusError]]:
        def read(some: list[str]) -> Iterable[tuple[str, bytes | StatusError]]:
            versions = [(self.uris[name], self.tree[name]) for name in some]
            return zip(some, self.client.read_versions(versions), strict=True)

        batches = (names[at : at + _BATCH] for at in range(0, len(names), _BATCH))
        return itertools.chain.from_iterable(parallel_map(read, batches, 1))

    def _fetch(self, name: str, path: str, content: bytes | None) -> int:
        """It gives the file's checksum."""
        from crc32c import crc32c

        checksum, stat = 0, self.tree[name]
        with contextlib.ExitStack() as stack:
            pieces: Iterable[bytes | memoryview] = [content or b""]
            if content is None:
                source = stack.enter_context(self.client.open_version(self.uris[name], stat))
                pieces = source.pieces(0, stat.length)
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o444)
            file = stack.enter_context(open(descriptor, "wb"))
            for piece in pieces:
                stopping.check()
                checksum = crc32c(piece, checksum)
                file.write(piece)
            file.flush()
            # An mtime in the past shows any later write, however soon that comes.
            os.utime(file.fileno(), ns=(os.fstat(file.fileno()).st_mtime_ns - 10**10,) * 2)
            if self.identity[0] is not None:
                os.fsync(file.fileno())
        return checksum


def _version(stat: FileStatistics) -> str | None:
    if stat.is_directory:
        return "folder"
    return stat.signature and f"{stat.length} {RemoteFile.version_of(stat)}"


def _on_disk(copy: Copy) -> dict[str, list[int]]:
    """What shows whether a program has changed the copy. Root may write in spite of any mode."""
    found = {}
    for folder, folders, files in os.walk(copy.content):
        for path in (os.path.join(folder, name) for name in folders + files):
            stat = os.lstat(path)
            facts = [] if modes.S_ISDIR(stat.st_mode) else [stat.st_size, stat.st_mtime_ns]
            found[os.path.relpath(path, copy.content)] = facts
    return found


def _intact(copy: Copy) -> dict[str, Any]:
    """The version of each file of a copy. One that is not as it was downloaded has None."""
    manifest = copy.manifest()
    if not isinstance(manifest, dict):
        return {}
    versions = {name: None for name in manifest}
    for name, facts in _on_disk(copy).items():
        version, *expected = manifest.get(name) or [None]
        versions[name] = version if facts == expected else None
    # A disk can change a byte and leave the size and the time.
    files = [name for name, version in versions.items() if version not in (None, "folder")]
    paths = (os.path.join(copy.content, name) for name in files)
    found = dict(zip(files, parallel_map(_checksum, paths, _FILES_AT_ONCE), strict=True))
    if not (checksums := copy.checksums()) and versions and None not in versions.values():
        copy.keep_checksums(checksums := {n: crc for n, crc in found.items() if crc is not None})
    return versions | {name: None for name in files if found[name] != checksums.get(name, -1)}


def _checksum(path: str) -> int | None:
    from crc32c import crc32c

    value = 0
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        while piece := file.read(1 << 20):
            stopping.check()
            value = crc32c(piece, value)
        return value
    return None
