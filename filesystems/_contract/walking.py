"""The one walk of a tree. Listing, copying, moving and deleting all go by it."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from tfvfs._system import join, parallel_map
from tfvfs.filesystems._contract.guards import Guards
from tfvfs.filesystems._driver import DIRECTORY, Entry, FileStatistics, Page
from tfvfs.status import NotDirectoryError, PermissionDeniedError, StatusError, UnimplementedError

T = TypeVar("T")
U = TypeVar("U")

_FOLDERS_AT_ONCE = 16


@dataclass(eq=False)
class _Folder:
    start: str
    """What its entries' names start with: its path from the root, and a slash."""
    depth: int
    token: object = None
    page: Page | None = None
    """Fetched, and not yet handed out."""
    failures: list[tuple[str, StatusError]] = field(default_factory=list)


class TreeWalk(Iterator[Entry]):
    """The entries under ``root``, named by their paths from it. A directory precedes its content.

    A whole tree is listed flat where the driver can, and otherwise several folders at a time. No
    link is entered. After a failure the walk goes on from where it was; with ``on_error``, it
    reports what failed below the root and passes over it. Under a key with ``//``, a directory's
    name can be empty or end in a slash.
    """

    def __init__(
        self,
        guards: Guards,
        root: str,
        max_depth: int | None = None,
        stats: bool = False,
        on_error: Callable[[str, StatusError], object] | None = None,
        enter: Callable[[Entry], bool] | None = None,
    ) -> None:
        """A folder that ``enter`` refuses is not listed, unless the whole tree comes at once."""
        self._enter = enter or (lambda entry: True)
        self.implied: set[str] = set()
        """The directories so far that have no marker of their own."""
        self.markers_with_content: list[str] = []
        self.pages = 0
        self.is_whole = max_depth is None
        """Whether it has entered every directory so far."""
        self._asks_each_file = False
        self._guards, self._root = guards, root
        self._max_depth, self._stats, self._on_error = max_depth, stats, on_error
        self._flat = max_depth != 1 and guards.backend.facts.capabilities.object_store
        self._waiting = collections.deque([_Folder("", 1)])
        self._ready: collections.deque[Entry] = collections.deque()
        self._directories: set[str] = set()

    @property
    def was_one_page(self) -> bool:
        """Whether all came in one reply of an object store, and so shows one moment."""
        is_flat = self._guards.backend.facts.capabilities.object_store and not self._asks_each_file
        return is_flat and self.pages == 1

    def reaches(self, entry: Entry) -> bool:
        return self._max_depth is None or entry.name.count("/") < self._max_depth

    def __next__(self) -> Entry:
        while not self._ready:
            if not self._waiting:
                raise StopIteration
            folders = list(itertools.islice(self._waiting, _FOLDERS_AT_ONCE))
            self._each(self._fetch, [folder for folder in folders if not folder.failures])
            for folder in folders:
                while folder.failures and self._on_error:
                    self._on_error(*folder.failures.pop())
                self._take(self._waiting.popleft())
        return self._ready.popleft()

    def _each(self, call: Callable[[T], U], items: Iterable[T]) -> list[U]:
        remote = not self._guards.backend.facts.capabilities.local
        return list(parallel_map(call, items) if remote else map(call, items))

    def _fetch(self, folder: _Folder) -> None:
        path = join(self._root, folder.start[:-1]) if folder.start else self._root
        try:
            page = folder.page = folder.page or self._list(folder, path)
        except StatusError as error:
            if not (self._on_error and folder.start):
                raise
            folder.failures.append((folder.start[:-1], error))
            return
        if self._stats and not all(e.stat or self._is_prefix(e) for e in page.entries):
            self._asks_each_file = True
            entries = self._each(lambda entry: self._with_stat(folder, entry), page.entries)
            folder.page = Page([entry for entry in entries if entry], page.token)

    def _list(self, folder: _Folder, path: str) -> Page:
        try:
            page = self._guards.page(path, "", folder.token, self._flat)
        except StatusError as error:
            # A role's policy may allow only listings with a delimiter.
            unable = isinstance(error, UnimplementedError | PermissionDeniedError)
            if not (unable and self._flat and folder.token is None):
                raise
            self._flat = False
            return self._list(folder, path)
        if self._flat and self._max_depth and page.token is not None:
            self._flat = False  # Most of a large tree may lie too deep to be wanted.
            return self._list(folder, path)
        nothing = not (folder.start or page.entries) and folder.token is page.token is None
        if nothing and not self._guards.stat(path).is_directory:
            raise NotDirectoryError("is a file, not a directory")
        return page

    def _is_prefix(self, entry: Entry) -> bool:
        directory = entry.name[-1:] in ("/", "") if self._flat else entry.is_directory
        return directory and self._guards.backend.facts.capabilities.object_store

    def _with_stat(self, folder: _Folder, entry: Entry) -> Entry | None:
        """None if it was deleted just now. A link that leads nowhere has an empty ``stat``."""
        if entry.stat or self._is_prefix(entry):
            return entry
        name = folder.start + entry.name
        try:
            stat = self._guards.find(join(self._root, name))
        except StatusError as error:
            if not (self._on_error or entry.is_link):
                raise
            folder.failures.append((name, error))
            stat = FileStatistics(is_directory=entry.is_directory)
        if stat is None and not entry.is_link:
            return None
        return dataclasses.replace(entry, stat=stat or FileStatistics())

    def _take(self, folder: _Folder) -> None:
        page, self.pages = folder.page or Page(), self.pages + 1
        for entry in page.entries:
            if self._flat:
                self._take_key(entry)
                continue
            name = folder.start + entry.name
            if entry.is_directory:
                if name in self._directories:  # A marker and its prefix may be listed apart.
                    continue
                self._directories.add(name)
                is_open = not entry.is_link and folder.depth != self._max_depth
                if is_open and self._enter(Entry(name, True)):
                    self._waiting.append(_Folder(name + "/", folder.depth + 1))
                else:
                    self.is_whole = False
            stat = entry.stat or (DIRECTORY if self._is_prefix(entry) else None)
            self._ready.append(
                Entry(name, entry.is_directory, entry.is_link, entry.is_special, stat)
            )
        if page.token is not None:
            self._waiting.append(_Folder(folder.start, folder.depth, page.token))

    def _take_key(self, entry: Entry) -> None:
        above, missing = entry.name, []
        while "/" in above and (above := above.rpartition("/")[0]) not in self._directories:
            missing.append(above)
        self._directories.update(missing)
        self.implied.update(missing)
        found = [Entry(name, True, stat=DIRECTORY) for name in reversed(missing)]
        if entry.name.endswith("/"):
            self.implied.discard(entry.name[:-1])
        if entry.name[-1:] not in ("", "/"):
            found.append(entry)
        elif entry.stat and entry.stat.length:
            self.markers_with_content.append(entry.name)
        self._ready.extend(filter(self.reaches, found))
