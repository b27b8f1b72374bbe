"""A folder as its readers are meant to see it: whole publications, and none of our own files."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from tfvfs._system import layouts, liveness, redact
from tfvfs.filesystems._contract.walking import TreeWalk
from tfvfs.filesystems._driver import DIRECTORY, Entry, FileStatistics
from tfvfs.filesystems._folders import records
from tfvfs.filesystems._folders.folder import Folder
from tfvfs.filesystems._folders.records import Found, State
from tfvfs.filesystems._toolkit import same_version
from tfvfs.status import AbortedError, NotFoundError

_TRIES = 12
_MANY = 10_000
_HADOOP_MARKER = "_$folder$"


@dataclass(frozen=True, slots=True)
class PendingEntry(Entry):
    """A file that has been published, and still lies at ``uri``, under a spare name."""

    uri: str = ""


Pending = dict[str, PendingEntry | None]


def pending(found: Iterable[Found], listed: dict[str, Entry] | None = None) -> Pending:
    """The names that do not hold what counts, each with the file that does, if there is one.

    It goes by ``listed``, a listing of the tree, or else asks the store.
    """
    changes: Pending = {}
    for one in sorted(found, key=lambda one: one.record.state is State.COMMITTED):
        record, look = one.record, _looking(one, listed)
        is_unfinished = record.state is State.CREATING and not one.is_whole(look)
        if is_unfinished or record.state is State.CANCELLED:
            changes |= dict.fromkeys(one.seen(one.unfinished_files(look)).values())
        if record.state is not State.COMMITTED:
            continue
        for name, seen in one.seen(record.deletes).items():
            if (stat := look(name)) and same_version(stat, record.deletes[name]):
                changes[seen] = None
        for name, seen in one.seen(record.files).items():
            changes.pop(seen, None)
            if move := record.moves.get(name):
                stat = look(spare := one.working_name(move.number))
                is_there = stat and stat.length == move.length
                if stat and is_there and not one.is_superseded(name, stat, look(name)):
                    changes[seen] = PendingEntry(seen, stat=stat, uri=one.home.uri(spare))
    return changes


def _looking(found: Found, listed: dict[str, Entry] | None) -> records.Look:
    def look(name: str) -> FileStatistics | None:
        if listed is None or not name.startswith(found.outer):
            return found.home.find_file(name)
        entry = listed.get(found.seen([name])[name])
        return entry.stat if entry and not entry.is_directory else None

    return look


def pending_in(folder: Folder) -> Pending:
    return pending(filter(None, records.read_all(folder, folder.children(layouts.OURS)).values()))


def marked_folder(entry: Entry, is_folder: Callable[[str], bool]) -> str | None:
    """The folder that an empty object stands for, as other tools leave them."""
    if entry.is_directory or not entry.stat or entry.stat.length:
        return None
    name = entry.name.removesuffix(_HADOOP_MARKER)
    return name if name and (name != entry.name or is_folder(name)) else None


class Listing:
    """One walk of a tree. ``entries`` are sorted by name, and each has its ``stat``."""

    def __init__(self, folder: Folder, walk: TreeWalk, listed: list[Entry]) -> None:
        self.walk, self._folder = walk, folder
        self.ours = [entry for entry in listed if layouts.is_ours(entry.name)]
        read = records.read_all(folder, self.ours)
        self.found = [one for one in read.values() if one]
        self.is_current = all(_is_as_listed(entry, one) for entry, one in read.items())
        """Whether the records were read as they had been listed."""
        self.markers: list[Entry] = []
        """The empty objects that other tools have left for folders."""
        self.pending: Pending = {}
        if self.found:
            # A listing that stops at some depth cannot tell what is missing below that.
            files = {entry.name: entry for entry in listed if not entry.is_directory}
            self.pending = pending(self.found, files if walk.is_whole else None)
            listed = self._corrected(listed)
        elif self.ours:
            listed = [entry for entry in listed if not layouts.is_ours(entry.name)]
        if folder.backend.facts.capabilities.object_store:
            listed = self._without_markers(listed)
        self.entries = sorted(listed, key=lambda entry: entry.name)

    def _corrected(self, listed: list[Entry]) -> list[Entry]:
        moved = [entry for entry in self.pending.values() if entry and self.walk.reaches(entry)]
        others = (e for e in listed if not layouts.is_ours(e.name))
        files = [*moved, *(e for e in others if not (e.is_directory or e.name in self.pending))]
        folders = {entry.name: entry for entry in listed if entry.is_directory}
        doubtful = {above for name in self.pending for above in layouts.folders_above(name)}
        needed = {above for entry in files for above in layouts.folders_above(entry.name)}
        for one in self.found:
            made = {*one.seen(one.record.new_folders).values()}
            counts = one.record.state in (State.COMMITTED, State.PLACED)
            doubtful |= {*one.seen(one.record.old_folders).values(), *made}
            if counts or (one.record.state is State.CREATING and not self.pending and files):
                needed |= {name for name in made if self.walk.reaches(Entry(name, True))}
        staying = {n for n in folders if not (n in doubtful or layouts.is_ours(n))} | needed
        staying |= {above for name in staying for above in layouts.folders_above(name)}
        return files + [folders.get(n) or Entry(n, True, stat=DIRECTORY) for n in staying - {""}]

    def _without_markers(self, listed: list[Entry]) -> list[Entry]:
        folders, kept = {entry.name for entry in listed if entry.is_directory}, []
        for entry in listed:
            if (name := marked_folder(entry, folders.__contains__)) is None:
                kept.append(entry)
                continue
            self.markers.append(entry)
            if name not in folders:
                kept.append(Entry(name, True, stat=DIRECTORY))
        return kept

    def changes_since(self, before: "Listing") -> tuple[set[str], set[str]]:
        """The names that differ, and those among them of files that are longer now."""
        ours, theirs = ({e.name: e for e in one.entries} for one in (self, before))
        changed, grown = ours.keys() ^ theirs.keys(), set()
        for name in ours.keys() & theirs.keys():
            new, old = ours[name], theirs[name]
            if new.is_directory != old.is_directory or type(new) is not type(old):
                changed.add(name)
            elif (
                new.stat and old.stat and not (new.is_directory or same_version(new.stat, old.stat))
            ):
                changed.add(name)
                if new.stat.length > old.stat.length:
                    grown.add(name)
        return changed, grown

    def claims_any(self, names: set[str]) -> bool:
        """Whether a writer that is at work may have changed one of these."""
        for one in self.found:
            record = one.record
            is_idle = record.state in (State.BIDDING, State.STAGING, State.PLACED)
            theirs = one.seen([*record.claims, *record.deletes]).values()
            if not (is_idle or names.isdisjoint(theirs)):
                return True
        return False


def _is_as_listed(entry: Entry, found: Found | None) -> bool:
    if found is None or entry.name.endswith(".up"):  # The record may have gone on since.
        return False
    if found.record.state in (State.BIDDING, State.STAGING):  # It has never been in another.
        return True
    return entry.stat is not None and same_version(entry.stat, found.content.stat)


class Lister:
    """Lists a tree until it has a listing that no publication has come between.

    One page of an object store shows one moment. Any other listing is made again, until two agree.
    """

    def __init__(
        self,
        folder: Folder,
        max_depth: int | None = None,
        wanted: Callable[[Entry], bool] | None = None,
    ) -> None:
        self._folder, self._max_depth, self._wanted = folder, max_depth, wanted
        self._operation = folder.filesystem.operation("list", folder.uri())

    def _walk(self) -> TreeWalk:
        def enter(entry: Entry) -> bool:
            return not layouts.is_ours(entry.name) and (not self._wanted or self._wanted(entry))

        guards = self._folder.filesystem.guards
        return TreeWalk(guards, self._folder.path(), self._max_depth, stats=True, enter=enter)

    def once(self) -> Listing:
        with self._operation:
            return Listing(self._folder, walk := self._walk(), list(walk))

    def whole(self, first: Listing | None = None) -> Listing:
        listing, is_calm = first or self.once(), False
        for number in range(_TRIES):
            if listing.is_current and listing.walk.was_one_page:
                return self._unless_unfinished(listing)
            # A record can come and go in the part of a listing that has already been passed.
            between = [*filter(records.leads_to_a_record, self._folder.children(layouts.OURS))]
            before, listing = listing, self.once()
            changed, grown = listing.changes_since(before)
            is_seen = {entry.name for entry in between} <= {entry.name for entry in listing.ours}
            if is_seen and not changed:
                return self._unless_unfinished(listing)
            # Logs and data sets may never stop growing, so twice in a row their changes are let be.
            added = changed - {entry.name for entry in before.entries}
            grown |= {*filter(layouts.may_be_a_sample, added)}
            telling = (n for n in changed if layouts.is_pointer(n) or n not in grown)
            was_calm, is_calm = is_calm, is_seen and not any(map(layouts.is_of_a_model, telling))
            is_calm = is_calm and not (before.claims_any(changed) or listing.claims_any(changed))
            if was_calm and is_calm:
                return listing
            liveness.pause(number, 0.2)
        raise self._operation.failure(AbortedError("its files keep changing; try again"))

    def _unless_unfinished(self, listing: Listing) -> Listing:
        if listing.found and not listing.entries:
            uri = redact(self._folder.uri())
            cause = "its first publication is under way, or was cut short"
            raise NotFoundError(f"{uri} has no files yet: {cause}", filename=uri)
        return listing

    def lazily(self) -> Iterator[Entry]:
        """A small tree is listed ``whole``. A large one is handed on as it is listed, and is
        ABORTED if it turns out to hold a record."""
        with self._operation:
            first = list(itertools.islice(walk := self._walk(), _MANY))
            if len(first) < _MANY:
                yield from self.whole(Listing(self._folder, walk, first)).entries
                return
            folders, empty = set(), []
            for entry in itertools.chain(first, walk):
                if layouts.is_ours(entry.name):
                    self._refuse_record([entry])
                elif entry.is_directory or (entry.stat and entry.stat.length):
                    folders.update([entry.name] if entry.is_directory else [])
                    yield entry
                else:
                    empty.append(entry)
            self._refuse_record(self._folder.children(layouts.OURS))
            has_markers = self._folder.backend.facts.capabilities.object_store
            yield from (
                e for e in empty if not (has_markers and marked_folder(e, folders.__contains__))
            )

    def _refuse_record(self, entries: Iterable[Entry]) -> None:
        if any(map(records.leads_to_a_record, entries)):
            raise AbortedError("files are being published in it")
