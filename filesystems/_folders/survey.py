"""What a writer finds in a folder: its rivals' records, and the files that it may replace."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterable

from tfvfs._system import layouts, liveness
from tfvfs.filesystems._contract.leftovers import is_older
from tfvfs.filesystems._contract.walking import TreeWalk
from tfvfs.filesystems._driver import DIRECTORY, Entry
from tfvfs.filesystems._folders import records
from tfvfs.filesystems._folders.folder import Folder
from tfvfs.filesystems._folders.records import Found
from tfvfs.filesystems._folders.snapshot import marked_folder
from tfvfs.status._internal import ABSENT

_PREFIXES = 16  # For more names than that, a large folder is listed whole.


class Survey:
    """Lists the folders in which ``names`` lie, and all of ``tree``.

    ``entries`` has what bears on those names, as it was once the records had been read.
    """

    def __init__(
        self, own: Found, names: Collection[str], tree: str | None, reads_all: bool
    ) -> None:
        self._folder, self._own, self._tree = own.home, own, tree
        self._stems = {*map(layouts.stem, names)}
        self._above = {folder for name in names for folder in layouts.folders_above(name)}
        if tree:
            self._above |= {*layouts.folders_above(tree)}
        self._starts: dict[str, set[str]] = {folder: set() for folder in ("", *self._above)}
        for name in (*self._stems, *self._above):
            folder, start = layouts.split(name)
            aliases = ["pytorch_model"] if start == "model" else []
            self._starts[folder[:-1]].update([start, *aliases])
        self._is_one_moment = True
        listed = self._list()
        self.ours = [entry for entry in listed if layouts.is_ours(entry.name)]
        self.lists_own_record = any(entry.name == own.name for entry in self.ours)
        others = [entry for entry in self.ours if own.id not in entry.name]
        read = records.read_all(
            self._folder, others if reads_all else filter(self._may_matter, others)
        )
        self.found = [one for one in read.values() if one]
        if read or not self._is_one_moment:
            listed = self._list()
        self.entries = self._described([entry for entry in listed if self._concerns(entry.name)])

    def _may_matter(self, entry: Entry) -> bool:
        """Many ranks may save to one folder, each under its own name, and need not read each
        other's records."""
        match = records.WORKING_FILE.fullmatch(layouts.split(entry.name)[1])
        if not (match and records.leads_to_a_record(entry)):
            return False
        tags = {match["tag"], self._own.name.split(".")[-2]}
        if len(tags) == 1 or records.ANY_CLAIM in tags or liveness.has_ended(match["id"]):
            return True
        guards, path = self._folder.filesystem.guards, self._folder.path(entry.name)
        has_no_time = entry.stat is not None and not entry.stat.mtime_nsec
        with self._folder.filesystem.operation("stat", self._folder.uri(entry.name)):
            return has_no_time or is_older(guards, path, entry, records.GONE)

    def _is_in_tree(self, name: str) -> bool:
        return self._tree is not None and name.startswith(self._tree)

    def _concerns(self, name: str) -> bool:
        if layouts.is_ours(name):
            return False
        return self._is_in_tree(name) or name in self._above or layouts.stem(name) in self._stems

    def _list(self) -> list[Entry]:
        listed: list[Entry] = []
        level = [""]
        while level:
            found = [entry for some in self._folder.each(self._children, level) for entry in some]
            listed += found
            folders = (e.name for e in found if e.is_directory and not e.is_link)
            level = [n for n in folders if n in self._above and not self._is_in_tree(n)]
        return listed

    def _children(self, name: str) -> Iterable[Entry]:
        folder, start = self._folder.below(name), f"{name}/" if name else ""
        if start == self._tree:
            entries = self._walk(folder)
        elif (page := folder.first_page()).token is None:
            entries = list(page.entries)
        else:
            self._is_one_moment = False
            starts = self._starts[name] | {layouts.OURS}
            starts = starts if len(starts) <= _PREFIXES else {""}
            entries = list({e.name: e for one in starts for e in folder.children(one)}.values())
        if start != self._tree:  # A run may have thousands of other files.
            wanted = (*self._starts[name], layouts.OURS)
            entries = [entry for entry in entries if entry.name.startswith(wanted)]
        return (dataclasses.replace(entry, name=start + entry.name) for entry in entries)

    def _walk(self, folder: Folder) -> list[Entry]:
        def enter(entry: Entry) -> bool:
            return not layouts.is_ours(entry.name)

        with contextlib.suppress(*ABSENT), folder.filesystem.operation("list", folder.uri()):
            entries = list(walk := TreeWalk(folder.filesystem.guards, folder.path(), enter=enter))
            self._is_one_moment &= walk.pages == 1
            return entries
        return []

    def _described(self, entries: list[Entry]) -> dict[str, Entry]:
        def describe(entry: Entry) -> Entry:
            if entry.stat or entry.is_link:
                return entry
            stat = DIRECTORY if entry.is_directory else self._folder.find(entry.name)
            return dataclasses.replace(entry, stat=stat)

        has_markers = self._folder.backend.facts.capabilities.object_store
        return {
            entry.name: entry
            for entry in self._folder.each(describe, entries)
            if (entry.stat or entry.is_link)
            and not (has_markers and marked_folder(entry, self._above.__contains__) in self._above)
        }
