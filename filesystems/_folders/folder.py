"""One folder of one scheme, with the calls that work on several files needs."""

import contextlib
from collections.abc import Callable, Iterable
from typing import TypeVar

from tfvfs._system import parallel_map, under, without_final_slash
from tfvfs.filesystems._contract.errors import fast_path
from tfvfs.filesystems._contract.filesystem import FileSystem
from tfvfs.filesystems._contract.updating import SharedFile
from tfvfs.filesystems._driver import Access, Entry, FileStatistics, Page
from tfvfs.filesystems._toolkit import same_version
from tfvfs.status import AbortedError, FailedPreconditionError, PermissionDeniedError
from tfvfs.status._internal import ABSENT

T = TypeVar("T")
U = TypeVar("U")


class Folder:
    """Names are paths from the folder, and "" is the folder itself. Each failure is worded."""

    def __init__(self, filesystem: FileSystem, uri: str) -> None:
        self.filesystem, self.backend = filesystem, filesystem.backend
        self._uri = without_final_slash(uri)
        self.limits: dict[str, Access] = {}
        """For the directories that ``make_dir`` makes, by name."""

    def uri(self, name: str = "") -> str:
        return under(self._uri, name) or "."

    def path(self, name: str = "") -> str:
        return self.filesystem.path(self.uri(name))

    def below(self, name: str) -> "Folder":
        return Folder(self.filesystem, self.uri(name))

    def above(self, levels: int) -> "Folder":
        if self.backend.facts.capabilities.object_store:
            return Folder(self.filesystem, self._uri.rsplit("/", levels)[0])
        return self.below("/".join([".."] * levels))

    def each(self, call: Callable[[T], U], items: Iterable[T]) -> list[U]:
        """For small requests, which are worth a thread only on a remote store."""
        remote = not self.backend.facts.capabilities.local
        return list(parallel_map(call, items) if remote else map(call, items))

    def file(self, name: str) -> SharedFile:
        return SharedFile(self.filesystem, self.uri(name))

    def find(self, name: str) -> FileStatistics | None:
        with self.filesystem.operation("stat", self.uri(name)):
            return self.filesystem.guards.find(self.path(name))

    def find_file(self, name: str) -> FileStatistics | None:
        stat = self.find(name)
        return None if stat is None or stat.is_directory else stat

    def find_link(self, name: str) -> FileStatistics | None:
        """``find`` that takes a symbolic link for a file."""
        with contextlib.suppress(*ABSENT), self.filesystem.operation("stat", self.uri(name)):
            return self.filesystem.guards.stat_link(self.path(name))
        return None

    def first_page(self) -> Page:
        with self.filesystem.operation("list", self.uri()):
            return self.filesystem.guards.page(self.path(), "", None)

    def children(self, prefix: str = "") -> list[Entry]:
        with self.filesystem.operation("list", self.uri()):
            return list(self.filesystem.guards.children(self.path(), prefix))

    def has_keys(self) -> bool:
        """Whether an object store has keys under this name, even if it is an object's too."""
        with contextlib.suppress(PermissionDeniedError):  # Listing may be denied.
            return self.backend.facts.capabilities.object_store and bool(self.first_page().entries)
        return False

    def delete(self, name: str) -> None:
        with contextlib.suppress(*ABSENT), self.filesystem.operation("delete", self.uri(name)):
            self.backend.delete(self.path(name))

    def delete_version(self, name: str, stat: FileStatistics) -> None:
        """A file that is no longer that version stays."""
        operation = self.filesystem.operation("delete", self.uri(name))
        with contextlib.suppress(AbortedError, *ABSENT), operation:
            with fast_path:
                return self.backend.delete(self.path(name), stat)
            if (found := self.find_link(name)) and same_version(stat, found):
                self.backend.delete(self.path(name))

    def make_dir(self, name: str) -> None:
        with self.filesystem.operation("create directory", self.uri(name)):
            self.filesystem.ensure_dir(self.path(name))
            if limit := self.limits.get(name):
                self.backend.make_dir(self.path(name), limit)

    def make_private(self, limit: Access) -> None:
        """Makes the folder and its parents. One that exists keeps its rights, as with cp."""
        if self.find("") is None:
            self.filesystem.recursively_create_dir(self.uri())
            with self.filesystem.operation("create directory", self.uri()):
                self.backend.make_dir(self.path(), limit)

    def limit_from(self, source: "Folder", name: str) -> Access | None:
        """For a copy here of that directory of ``source``. None if everybody may read it."""
        if self.backend.facts.capabilities.object_store:
            return None
        if (limit := source.access(name)) is None or limit.is_public:
            return None
        return limit if source.filesystem.driver == self.filesystem.driver else limit.portable()

    def access(self, name: str) -> Access | None:
        with self.filesystem.operation("stat", self.uri(name)):
            return self.backend.access(self.path(name))

    def remove_dir(self, name: str) -> None:
        """One that is not empty stays."""
        operation = self.filesystem.operation("delete directory", self.uri(name))
        with contextlib.suppress(FailedPreconditionError, *ABSENT), operation:
            # Some servers would delete its content with it.
            if self.backend.facts.capabilities.object_store or not self.below(name).children():
                self.backend.remove_dir(self.path(name))
