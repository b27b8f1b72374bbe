"""The layer of a mount: one folder of a backend as a whole store, perhaps read-only."""

import dataclasses
import os
import re
from collections.abc import Callable, Mapping, Sequence

from tfvfs._system import paths, redact
from tfvfs.filesystems._backend import (
    Answer,
    Backend,
    Facts,
    Look,
    Move,
    Opening,
    Piece,
    Unmounted,
    Writing,
)
from tfvfs.filesystems._driver import (
    DIRECTORY,
    Access,
    Capabilities,
    Checker,
    Chunk,
    Condition,
    FileStatistics,
    Guarding,
    Page,
    Reader,
    Writer,
)
from tfvfs.status import (
    InvalidArgumentError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    StatusError,
    UnimplementedError,
)

# Some servers would resolve these.
_CLIMBS = re.compile(r"(\A|[/\\]|%2f|%5c)(\.|%2e){2}([/\\]|%2f|%5c|\Z)", re.IGNORECASE)


class _MountFacts(Facts):
    def __init__(self, inner: Facts, folder: str, read_only: bool) -> None:
        self._inner, self._read_only = inner, read_only
        self.folder = inner.resolve(folder) if folder else ""

    def outer(self, path: str) -> str:
        """The inner backend's spelling of a path."""
        if isinstance(path, Unmounted):
            return path
        if not (self.folder and path):
            return self.folder or path
        return f"{self.folder.removesuffix('/')}/{path}"

    @property
    def capabilities(self) -> Capabilities:
        declared = self._inner.capabilities
        buckets, read_only = declared.buckets and not self.folder, declared.read_only
        return dataclasses.replace(
            declared, buckets=buckets, read_only=read_only or self._read_only
        )

    def resolve(self, path: str) -> str:
        if not self.folder:
            return self._inner.resolve(path)
        promises = self._inner.capabilities
        spelt = path.lstrip("/")
        if not promises.object_store:
            path = "" if (path := paths.clean(spelt)) == "." else path
        leaves = path.partition("/")[0] == ".." if promises.local else _CLIMBS.search(path)
        if promises.local and not leaves and ".." in spelt.split("/"):  # It may follow a link.
            path, leaves = spelt, self._climbs_out(spelt)
        if leaves:
            raise InvalidArgumentError('a name with ".." could lead out of the mount')
        return self._inner.resolve(self.outer(path))[len(self.outer("x")) - 1 :]

    def _climbs_out(self, path: str) -> bool:
        """Whether a link turns its last ".." elsewhere, and out of the mount."""
        way = f"/{path}/".rpartition("/../")[0][1:] + "/.."
        places = filter(None, map(self.os_path, ("", way, paths.clean(way))))
        match [os.path.realpath(place) for place in places]:
            case top, reached, spelt:
                return reached != spelt and os.path.commonpath([top, reached]) != top
        return True

    def is_root(self, path: str) -> bool:
        return not path if self.folder else self._inner.is_root(path)

    def same_file(self, a: str, b: str) -> bool:
        return self._inner.same_file(self.outer(a), self.outer(b))

    def server(self, path: str) -> str:
        return self._inner.server(self.outer(path))

    def store_id(self) -> str | None:
        inner = self._inner.store_id()
        return f"{inner} {redact(f'://{self.folder}')[3:]}" if inner and self.folder else inner

    def os_path(self, path: str) -> str | None:
        return self._inner.os_path(self.outer(path))

    def honours(self, path: str, condition: Condition) -> bool:
        return self._inner.honours(self.outer(path), condition)

    def checksum(self, stat: FileStatistics) -> str | None:
        return self._inner.checksum(stat)

    def checks_transfers(self) -> Guarding:
        return self._inner.checks_transfers()

    def download_checker(self, path: str, stat: FileStatistics) -> Checker | None:
        return self._inner.download_checker(self.outer(path), stat)

    def object_attributes(self, path: str, stat: FileStatistics) -> dict[str, str]:
        return self._inner.object_attributes(self.outer(path), stat)

    def stat_version(self, path: str, version_id: str) -> FileStatistics:
        return self._inner.stat_version(self.outer(path), version_id)

    def signed_url(self, path: str, seconds: int, method: str) -> str:
        if self._read_only and method != "GET":
            raise UnimplementedError("this scheme is read-only")
        return self._inner.signed_url(self.outer(path), seconds, method)

    def bucket_names(self) -> list[str]:
        if self.folder:
            raise UnimplementedError("a mount of a folder has no buckets")
        return self._inner.bucket_names()

    def unmounted(self, path: str) -> tuple[Facts, Unmounted]:
        return self._inner, Unmounted(self.outer(path))


class MountLayer(Backend):
    """It lies above the cache, so a mount and its scheme share their blocks."""

    def __init__(self, inner: Backend, folder: str, read_only: bool) -> None:
        self.facts = facts = _MountFacts(inner.facts, folder, read_only)
        self._inner, self._outer, self._read_only = inner, facts.outer, read_only
        self._has_a_folder = bool(facts.folder)

    def _file(self, path: str) -> str:
        if self._has_a_folder and not path:
            raise IsDirectoryError("the top of a mount is a directory")
        return self._outer(path)

    def _changing(self, path: str, is_a_file: bool = True) -> str:
        if self._read_only:
            raise UnimplementedError("this scheme is read-only")
        return self._file(path) if is_a_file else self._outer(path)

    def stat(self, path: str, look: Look = Look.FILE) -> FileStatistics:
        if path or not self._has_a_folder:
            return self._inner.stat(self._outer(path), look)
        promises = self._inner.facts.capabilities
        try:
            stat = self._inner.stat(self._outer(path))
        except NotFoundError:  # A prefix that has no key yet is an empty store, if its bucket is.
            if not promises.object_store:
                raise
            if promises.buckets:
                self._inner.list(self._outer(path), "", None)
            return DIRECTORY
        if not stat.is_directory and (stat.length or not promises.object_store):
            raise NotDirectoryError("the mount's place is a file; mount the folder that holds it")
        return stat if stat.is_directory else DIRECTORY

    def list(self, path: str, prefix: str, token: object, flat: bool = False) -> Page:
        return self._inner.list(self._outer(path), prefix, token, flat)

    def access(self, path: str) -> Access | None:
        return self._inner.access(self._outer(path))

    def read(self, path: str, offset: int, length: int, condition: Condition) -> Chunk | None:
        return self._inner.read(self._file(path), offset, length, condition)

    def read_batch(self, pieces: Sequence[Piece]) -> Sequence[Answer]:
        return self._inner.read_batch([one._replace(path=self._file(one.path)) for one in pieces])

    def open(self, path: str, options: Opening) -> Reader:
        return self._inner.open(self._file(path), options)

    def write(self, path: str, options: Writing) -> Writer:
        if options.source:
            options = dataclasses.replace(options, source=self._outer(options.source))
        return self._inner.write(self._changing(path), options)

    def keep(self, path: str, stat: FileStatistics, content: Callable[[], bytes]) -> None:
        self._inner.keep(self._outer(path), stat, content)

    def copy(self, source: str, target: str, stat: FileStatistics) -> str | None:
        return self._inner.copy(self._outer(source), self._changing(target), stat)

    def move(self, source: str, target: str, what: Move = Move.FILE) -> None:
        self._inner.move(
            self._changing(source), self._changing(target, what is not Move.TREE), what
        )

    def delete(self, path: str, version: FileStatistics | None = None) -> None:
        self._inner.delete(self._changing(path), version)

    def delete_many(self, paths: Sequence[str]) -> Mapping[str, StatusError]:
        names = {self._changing(path): path for path in paths}
        return {names[key]: error for key, error in self._inner.delete_many([*names]).items()}

    def make_dir(self, path: str, limit: Access | None = None) -> None:
        self._inner.make_dir(self._changing(path, False), limit)

    def remove_dir(self, path: str) -> None:
        self._inner.remove_dir(self._changing(path, False))
