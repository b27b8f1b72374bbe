"""Making one tree like another, by copying only the files that differ."""

import contextlib
import dataclasses
import os
from collections.abc import Callable
from dataclasses import dataclass, field

from tfvfs._system import layouts, loosely, patterns, redact, work_through
from tfvfs.filesystems._contract.transfer import FileCopy, Route, Transfer
from tfvfs.filesystems._driver import Access, Entry, FileStatistics
from tfvfs.filesystems._folders import aliases
from tfvfs.filesystems._folders.committing import Outcome
from tfvfs.filesystems._folders.comparing import Side, SyncRecord, are_equal
from tfvfs.filesystems._folders.folder import Folder
from tfvfs.filesystems._folders.planning import CopyPlan, Planner, list_source
from tfvfs.filesystems._folders.publication import Publication
from tfvfs.filesystems._folders.publishing import publish
from tfvfs.filesystems._folders.running import Runner, Step
from tfvfs.filesystems._folders.snapshot import Lister, Listing, marked_folder
from tfvfs.filesystems._folders.tidying import sweep_up, tidy
from tfvfs.filesystems._toolkit import same_version
from tfvfs.status import (
    AbortedError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    StatusError,
)


@dataclass
class SyncReport:
    """What ``Env.sync`` did, or would do. Each list has sorted paths of files in the trees."""

    copied: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)


class Sync(Runner):
    hashing = True

    def __init__(
        self,
        route: Route,
        source: str,
        target: str,
        choice: patterns.Filter,
        delete: bool,
        dry_run: bool,
        record: SyncRecord,
        progress: Callable[[int, int], object] | None,
        on_error: Callable[[StatusError], object] | None,
    ) -> None:
        super().__init__(route, progress, on_error)
        if not target:  # More likely an unset variable than the working directory.
            raise InvalidArgumentError('the target is empty; the working directory is "."')
        self._source, self._target = Folder(route(source), source), Folder(route(target), target)
        self._start = len(self._target.uri("x")) - 1
        self._choice, self._deletes = choice, delete
        self._dry_run, self._record = dry_run, record
        self._names = {"copied": set[str](), "deleted": set[str](), "unchanged": set[str]()}
        self._versions: dict[str, str | None] = {}

    def _keeps(self, entry: Entry) -> bool:
        return self._choice.takes(entry.name, entry.is_directory)

    def sync(self) -> SyncReport:
        finished = False
        try:
            self.run(self._plan)
            finished = True
        finally:
            if not self._dry_run:
                self._record.save(finished)
        if not self.failures:
            self._delete(self._still_superfluous())
        self.raise_first_failure()
        self._names["unchanged"] -= self._names["copied"]
        return SyncReport(**{title: sorted(names) for title, names in self._names.items()})

    # Planning.

    def _list_target(self) -> Listing | None:
        with contextlib.suppress(NotFoundError):
            return Lister(self._target, None, self._keeps).once()
        return None

    def _plan(self) -> CopyPlan:
        listing, source = self._list_target(), list_source(self._source, self._keeps)
        if listing and listing.ours and not self._dry_run:
            self._clear_away(listing, {entry.name for entry in source.entries})
            listing = self._list_target()
        self._listing, listed = listing, listing.entries if listing else []
        self._there = {entry.name: entry for entry in listed}
        kinds = {name: entry.is_directory for name, entry in self._there.items()}
        planner = Planner(self._source, self._target, kinds, source, self._choice)
        self._files = planner.files

        wanted = {(entry.name, entry.is_directory) for entry in planner.entries}
        excluded = [entry.name for entry in listed if not self._keeps(entry)]
        excluded += self._behind(planner.links, listed)
        staying = {*excluded, *(f for name in excluded for f in layouts.folders_above(name))}
        others = [e for e in listed if (e.name, e.is_directory) not in wanted]
        self._extra = {e.name: e for e in others if self._deletes and e.name not in staying}
        if not planner.plan.refusals:  # After one, nothing is deleted.
            self._refuse_to_destroy()
        # What has the name of something of another kind in the source has to go first, and so does
        # what lies under it. A store with folders of its own may ignore case.
        spelt = str if self._target.backend.facts.capabilities.object_store else loosely
        new = {(spelt(name), kind) for name, kind in wanted if kinds.get(name) is not kind}
        self._in_the_way = {
            name
            for name, entry in self._extra.items()
            if (spelt(name), not entry.is_directory) in new
            or any((spelt(folder), False) in new for folder in layouts.folders_above(name))
        }
        self._blocking = {
            entry.name: entry for entry in others if (entry.name, not entry.is_directory) in wanted
        }
        return planner.plan

    def _clear_away(self, listing: Listing, names: set[str]) -> None:
        """Ends other writers' work in the target, which would hide or undo our copies."""
        tidy(self._target, listing.ours, waits=True)
        for found in listing.found:
            claims = [
                name for name, seen in found.seen(found.record.files).items() if seen in names
            ]
            if claims and found.again():
                publish(found.home, Publication(claims=claims), self._route)
        sweep_up(self._target, listing.ours)

    def _behind(self, links: set[str], listed: list[Entry]) -> list[str]:
        """The target's files to which links of the source lead."""
        source = self._source.filesystem
        paths = [source.backend.facts.os_path(source.path(link)) for link in links]
        if not (any(paths) and (root := self._target.backend.facts.os_path(self._target.path()))):
            return []
        goals, root = {os.path.realpath(path) for path in paths if path}, os.path.realpath(root)
        return [entry.name for entry in listed if os.path.join(root, entry.name) in goals]

    def _refuse_to_destroy(self) -> None:
        source, target = self._source, self._target
        extra = {n: e.stat.length for n, e in self._extra.items() if e.stat and _is_file(e)}
        if not extra:
            return
        start = redact(f"cannot sync {source.uri()} to {target.uri()}")
        if not self._files:
            raise FailedPreconditionError(
                f"{start}: the source has no file, so all {len(extra):,} of the target would be "
                "deleted; if that is meant, delete the target itself",
                filename=redact(source.uri()),
            )
        files = {name: file.stat.length for name, file in self._files.items() if file.stat}
        if not self._dry_run and (
            aliases.holds(target, extra, source, files, writes_in=target)
            or aliases.holds(source, files, target, extra, writes_in=target)
        ):
            raise InvalidArgumentError(f"{start}: one holds the other, under another spelling")

    # Copying.

    def further_work(self) -> int:
        return sum(map(_is_file, self._extra.values()))

    def begin(self, plan: CopyPlan) -> None:
        if self.failures:  # What was refused may be what they are in the way of.
            self._in_the_way = set()
        self._delete([self._extra.pop(name) for name in self._in_the_way])

    def _refuse_if_blocked(self, name: str) -> None:
        for place in (name, *layouts.folders_above(name)) if self._blocking else ():
            if (entry := self._blocking.get(place)) and place not in self._in_the_way:
                kind = "folder" if entry.is_directory else "file"
                raise FailedPreconditionError(
                    f"left out {name}: the {kind} {self._target.uri(place)} is in its way; "
                    "remove that, or sync with delete"
                )

    def make_directory(self, uri: str) -> None:
        name = uri[self._start :]
        there = self._there.get(name)
        if not (self._dry_run or (there.is_directory if there else self._listing and not name)):
            self._refuse_if_blocked(name)
            super().make_directory(uri)

    def make_private(self, uri: str, limit: Access) -> None:
        name = uri[self._start :]
        is_blocked = any(place in self._blocking for place in (name, *layouts.folders_above(name)))
        if not self._dry_run and (name in self._in_the_way or not is_blocked):
            super().make_private(uri, limit)

    def has_to_copy(self, file: FileCopy) -> bool:
        assert file.stat is not None
        self._refuse_if_blocked(name := file.target[self._start :])
        source, there = Side(self._source.filesystem, file.source, file.stat), self._there.get(name)
        if there and there.is_special:
            raise FailedPreconditionError(f"left out {name}: {file.target} is a pipe or a device")
        with (
            self._source.filesystem.operation("compare", file.source, file.target),
            contextlib.suppress(AbortedError),  # One of them has changed since the listing.
        ):
            if there and there.stat and not (there.is_directory or name in self._in_the_way):
                target = Side(self._target.filesystem, file.target, there.stat)
                if are_equal(source, target, self._record):
                    self._names["unchanged"].add(name)
                    return False
        return True

    def as_it_lies(self, file: FileCopy) -> FileCopy | None:
        there = self._there[file.target[self._start :]]
        return dataclasses.replace(file, source=file.target, stat=there.stat)

    def is_superfluous(self, uri: str) -> bool:
        return uri[self._start :] in self._extra

    def run_step(self, step: Step) -> None:
        changing = [file for file in step if file.target in self._wanted]
        if not self._dry_run:
            for file in changing:
                assert file.stat is not None
                source = Side(self._source.filesystem, file.source, file.stat)
                if version := source.version():
                    source.settle()
                self._versions[file.source] = version
            super().run_step(step)
        self._names["copied"].update(file.target[self._start :] for file in changing)

    def committed(self, folder: Folder, outcome: Outcome) -> None:
        super().committed(folder, outcome)
        for uri in map(folder.uri, outcome.deleted):
            self._names["deleted"].add(uri[self._start :])
            self.settle(uri)

    def copied(self, transfer: Transfer, signature: str | None) -> None:
        """Records what is now known to be equal."""
        file, copied = transfer.file, transfer.copied
        assert copied is not None
        if transfer.doubts(signature):  # The next sync compares the two.
            return
        source = Side(self._source.filesystem, file.source, copied)
        version = self._versions.get(file.source)
        if file.stat is None or source.version() != version:
            version = None
        self._record.add(version, [transfer.md5])
        stat = FileStatistics(copied.length, signature=signature)
        target = Side(self._target.filesystem, file.target, stat)
        if not (signature and target.is_remote()):
            return
        if target.version() is None:  # It takes the file's time, which no commit tells.
            target.stat = self._target.filesystem.stat(file.target)
        marks = {transfer.md5, source.checksum(), version}
        if target.stat.signature == signature and target.checksum() not in marks - {None}:
            self._record.add(target.version(), marks)

    # Deleting.

    def _still_superfluous(self) -> list[Entry]:
        """The store may spell a name in its own way, and then lists a copy under that name."""
        extra = [e for name, e in self._extra.items() if name not in self._names["deleted"]]
        if self._dry_run or not (extra and self._names["copied"]):
            return extra
        listing = self._list_target()
        now = {entry.name: entry.stat for entry in listing.entries} if listing else {}
        respelt = {name: file.stat for name, file in self._files.items() if name not in now}
        spellings = {
            loosely(one) for name in respelt for one in (name, *layouts.folders_above(name))
        }
        lengths = {stat.length for stat in respelt.values() if stat}

        def is_as_listed(entry: Entry) -> bool:
            if not _is_file(entry):
                return True
            old, new = entry.stat, now.get(entry.name)
            is_same = bool(old and new and (entry.is_link or same_version(old, new)))
            return is_same and not (old and old.length in lengths)

        return [e for e in extra if loosely(e.name) not in spellings and is_as_listed(e)]

    def _delete(self, entries: list[Entry]) -> None:
        def delete(name: str) -> None:
            if not self._dry_run:
                self._target.delete(name)
            self._names["deleted"].add(name)

        def ended(name: str, failure: StatusError | None) -> None:
            if failure is not None:
                self.fail(failure)
            self.settle(self._target.uri(name))

        failures = len(self.failures)
        # A pointer goes before what it names, so that it never leads to a missing file.
        for names in reversed(layouts.in_stages(e.name for e in entries if _is_file(e))):
            if len(self.failures) == failures:
                work_through(delete, names, ended)
        implied = self._listing.walk.implied if self._listing else set()
        folders = {entry.name for entry in entries if not _is_file(entry)} - implied
        markers = self._listing.markers if self._listing and not self._dry_run else []
        gone = {entry.name for entry in entries}
        doomed = [m.name for m in markers if marked_folder(m, lambda name: True) in gone]
        work_through(delete, doomed, ended)
        for name in sorted(folders, reverse=True) if not self._dry_run else ():
            try:
                self._target.remove_dir(name)
            except StatusError as error:
                self.fail(error)


def _is_file(entry: Entry) -> bool:
    """A link is deleted as a file, wherever it leads."""
    return entry.is_link or not entry.is_directory
