"""One attempt at a publication: the one commit for several files.

1. The writer bids for its names.
2. If they are free, it writes to them. Otherwise it writes to spare names, and bids again.
3. One conditional write of its record commits. From then on, readers follow the record.
4. It moves the files to their plain names, and deletes the record.

Any writer may do step 4 for one that has died, and may cancel one that has not committed. Whoever
finds that this has happened to it raises Overtaken, and starts again.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tfvfs._system import layouts, liveness, logger, redact
from tfvfs.filesystems._contract.transfer import Route, Transfer
from tfvfs.filesystems._driver import Condition, Entry, FileStatistics
from tfvfs.filesystems._folders import records
from tfvfs.filesystems._folders.bidding import Bid
from tfvfs.filesystems._folders.finishing import remove
from tfvfs.filesystems._folders.folder import Folder
from tfvfs.filesystems._folders.publication import Aftermath, Publication, Situation
from tfvfs.filesystems._folders.records import Found, Move, State
from tfvfs.filesystems._folders.survey import Survey
from tfvfs.filesystems._folders.uploading import Uploader
from tfvfs.filesystems._toolkit import same_version
from tfvfs.status import (
    AbortedError,
    AlreadyExistsError,
    FailedPreconditionError,
    IsDirectoryError,
    NotDirectoryError,
    PermissionDeniedError,
    StatusError,
)


@dataclass
class Outcome:
    """For each file: its signature, if the store told that, and its transfer, if it is a copy."""

    signatures: dict[str, str | None] = field(default_factory=dict)
    transfers: dict[str, Transfer] = field(default_factory=dict)
    deleted: list[str] = field(default_factory=list)


class Attempt:
    def __init__(
        self, folder: Folder, publication: Publication, route: Route, hashing: bool, writer: str
    ) -> None:
        self._folder, self._publication = folder, publication
        self.bid = Bid(folder, publication, writer)
        self._hold = self.bid.hold
        self._uploader = Uploader(self._hold, publication, route, hashing)
        self._names = self._uploader.names
        names = (*publication.files, *publication.folders)
        self._folders = {*publication.folders, *_folders_above(names)}
        self._outcome = Outcome(transfers=self._uploader.transfers)
        self._is_staged = self._follows_tidying = False
        self._stand_ins: set[str] = set()
        self.seen: list[Entry] = []
        """The working files that the last survey has listed."""

    def run(self, steps_back: bool) -> Outcome | None:
        """If it ``steps_back``, it gives None where dead writers' work is to be tidied first."""
        self._follows_tidying = not steps_back
        self.bid.announce()
        with self._hold.beating():
            try:
                survey = self._survey()
            except PermissionDeniedError:
                if not (self._names and self._folder.backend.facts.capabilities.object_store):
                    raise
                return self._write_blindly()
            if steps_back and any(found.needs_tidying() for found in survey.found):
                self._hold.release()
                return None
            while not self._advance(survey):
                self.bid.renew()
                survey = self._survey()
            orphans = self._conclude(survey)
        try:
            self._hold.release()
            self._folder.each(remove, orphans)
        except StatusError as error:
            logger().info("the files are published, but a record of that is left: %s", error)
        return self._outcome

    def _survey(self) -> Survey:
        survey = self.bid.survey(reads_all=self._follows_tidying)
        self.seen = survey.ours
        if not survey.lists_own_record and self._folder.find_file(""):
            with self._folder.filesystem.operation("write in", self._folder.uri()):
                raise NotDirectoryError("an object has that name, and hides what lies under it")
        return survey

    def _advance(self, survey: Survey) -> bool:
        """Goes as far as this survey allows. True once the files count."""
        if self._names and not self._is_staged and self.bid.has_a_creating_rival():
            self._stage(survey)  # That one may well have finished by then.
            return False
        if not self.bid.clear({*self._names}):
            return False
        entries, unfinished = survey.entries, self._unfinished_files()
        check, doomed = self._publication.check, {*unfinished}
        doomed.update(check(self._situation(entries, unfinished)) if check else ())
        obstacles = self._obstacles(entries, doomed)
        doomed = (doomed - self._publication.files.keys() - self._folders) | obstacles
        self._check_kept(entries)
        absorbs = [one.inner + one.name for one in self.bid.rivals if self._absorbs(one, doomed)]
        missing = self._missing_folders(entries)
        if not (self._names or doomed or absorbs or missing or self._publication.then):
            return True
        if self._names and not self._is_staged:
            is_taken = doomed or absorbs or any(name in entries for name in self._names)
            if survey.lists_own_record and not is_taken:
                return self._create(missing)
            self._stage(survey, doomed)
            return False
        if self._mark(survey, doomed):
            return False
        folders = {name for name in doomed if name in entries and _is_folder(entries[name])}
        stats = {n: unfinished.get(n) or self._version(entries[n]) for n in doomed - folders}
        self._outcome.deleted = sorted(stats.keys() - unfinished.keys())
        self._stage_stand_ins(entries, doomed)
        lengths = {name: new.length for name, new in self._uploader.written.items()}
        return self.bid.go_on(
            state=State.COMMITTED,
            files=dict.fromkeys(self._publication.files) | lengths,
            moves={
                name: self._move(number, entries.get(name), name in doomed)
                for number, name in enumerate(self._names)
            },
            deletes={name: stat for name, stat in stats.items() if stat},
            new_folders=missing,
            old_folders=sorted(folders),
            absorbs=absorbs,
        )

    # What is there.

    def _cancelled(self) -> list[Found]:
        rivals = (one for one in self.bid.rivals if one.record.state is State.CANCELLED)
        return [one for one in rivals if not one.outer]

    def _unfinished_files(self) -> dict[str, FileStatistics]:
        return {
            rival.inner + name: stat
            for rival in self._cancelled()
            for name, stat in rival.unfinished_files().items()
        }

    def _situation(self, entries: dict[str, Entry], unfinished: Iterable[str]) -> Situation:
        hidden = {*unfinished, *_folders_above(unfinished)}
        hidden |= {one.inner + name for one in self._cancelled() for name in one.record.new_folders}
        whole = [one for one in self.bid.rivals if one.is_cut_short()]
        return Situation(
            {name: entry for name, entry in entries.items() if name not in hidden},
            frozenset(one.record.label for one in whole),
            frozenset(one.record.label for one in whole if not one.is_dead()),
        )

    def _absorbs(self, rival: Found, doomed: set[str]) -> bool:
        record, ours = rival.record, self._publication
        if rival.outer:
            return False
        if record.state is not State.PLACED:
            return record.state is State.CANCELLED and bool(record.files)
        names = rival.seen(record.files).values()
        is_repeated = ours.then is not None and record.label == ours.label != ""
        return is_repeated or any(name in doomed or name in ours.files for name in names)

    def _missing_folders(self, entries: dict[str, Entry]) -> list[str]:
        strict = self._folder.filesystem.guards.strict
        wanted = self._folders if strict else self._publication.folders
        return sorted(
            name for name in wanted if not (name in entries and _is_folder(entries[name]))
        )

    def _obstacles(self, entries: dict[str, Entry], doomed: set[str]) -> set[str]:
        """What has the name of a new file or folder, and is of another kind, so must go first."""
        folders = {name for name in self._names if name in entries and entries[name].is_directory}
        files = {n for n in self._folders if n in entries and not _is_folder(entries[n])}
        for name in sorted((files | folders) - doomed):
            with self._folder.filesystem.operation("write", self._folder.uri(name)):
                if name in folders:
                    raise IsDirectoryError("is a directory")
                if entries[name].is_link:
                    raise FailedPreconditionError("it is a symbolic link, which could lead out")
                raise NotDirectoryError("a folder was made for it, but it is a file")
        links = {n for n in self._names if n in doomed and n in entries and entries[n].is_link}
        return files | folders | links

    def _check_kept(self, entries: dict[str, Entry]) -> None:
        for name, file in self._uploader.kept.items():
            stat = (entries[name].stat or self._folder.find(name)) if name in entries else None
            if not (stat and file.stat and same_version(stat, file.stat)):
                uri = redact(self._folder.uri(name))
                raise AbortedError(f"{uri} was replaced or deleted meanwhile", filename=uri)

    def _version(self, entry: Entry) -> FileStatistics | None:
        return self._folder.find_link(entry.name) if entry.is_link else entry.stat

    def _move(self, number: int, old: Entry | None, is_doomed: bool) -> Move:
        name = self._names[number]
        new, replaces = self._uploader.written[name], None
        # A cancelled rival's file may yet arrive, and would pass for a newer one.
        if not (is_doomed or self._cancelled()):
            replaces = "" if old is None else (old.stat.signature or None) if old.stat else None
        has_stand_in = name in self._stand_ins and old is not None and not is_doomed
        return Move(number, new.length, new.signature, replaces, has_stand_in)

    # Writing.

    def _create(self, folders: list[str]) -> bool:
        folder, uploader, condition = self._folder, self._uploader, Condition(if_absent=True)
        with folder.filesystem.operation("write", folder.uri()):
            is_kept = folder.backend.facts.honours(folder.path(self._names[0]), condition)
        is_fenced = is_kept and not uploader.copies_on_the_server()  # That takes no condition.
        files = {name: uploader.length_of(name) for name in self._names}
        # A model may be read or published by itself. Other subfolders are not worth two requests.
        is_near = folder.backend.facts.capabilities.local
        telling = (name for name in self._names if is_near or layouts.is_of_a_model(name))
        marked = sorted(_folders_above(telling))
        if not self.bid.go_on(
            state=State.CREATING,
            files=files,
            new_folders=folders,
            is_fenced=is_fenced,
            marked=marked,
            tails=uploader.tails(),
        ):
            return False
        for name in folders:
            folder.make_dir(name)
        folder.each(self._leave_marker, marked)

        def create(name: str) -> None:
            self._hold.confirm(records.GONE / 2 if is_fenced else liveness.LEASE)
            try:
                # Turns for each file would be slow, and the record keeps out all but workers.
                uploader.write(name, name, is_kept or layouts.is_bundle_shard(name))
            except AlreadyExistsError:
                if not uploader.has_landed(name):
                    raise

        try:
            uploader.write_all(create)
        except AlreadyExistsError as error:
            # A name that another has taken must neither complete this work, nor go with it.
            ours = {name: files[name] for name in uploader.written}
            self.bid.go_on(state=State.CANCELLED, files=ours)
            raise self._hold.overtaken() from error
        self._outcome.signatures = {name: new.signature for name, new in uploader.written.items()}
        if self._publication.then:
            self._hold.change(state=State.COMMITTED, new_folders=[], is_fenced=True, tails={})
        return True

    def _stage(self, survey: Survey, doomed: Iterable[str] = ()) -> None:
        for name in survey.entries.keys() & self._names:
            self._uploader.refuse_if_read_only(survey.entries[name])
        if not self._mark(survey, doomed):
            self.bid.go_on(state=State.STAGING)
        spares = {name: self.bid.own.working_name(at) for at, name in enumerate(self._names)}
        old = self._replaced(survey.entries, doomed)
        self._uploader.write_all(
            lambda name: self._uploader.write(name, spares[name], False, old.get(name, name))
        )
        self._is_staged = True

    def _replaced(self, entries: dict[str, Entry], doomed: Iterable[str]) -> dict[str, str]:
        """For each new name, a file of the same weights that goes, as when the shards change."""
        files = (name for name in doomed if name in entries and not entries[name].is_directory)
        by_stem = {layouts.stem(n): n for n in sorted(files, key=layouts.stage, reverse=True)}
        new = (name for name in self._names if name not in entries)
        return {name: by_stem.get(layouts.stem(name), name) for name in new} if by_stem else {}

    def _stage_stand_ins(self, entries: dict[str, Entry], doomed: set[str]) -> None:
        """For each old pointer that would otherwise lead to a mix while the files change."""
        replaced = {name for name in self._names if name in entries} - doomed
        for number, name in enumerate(self._names) if len(replaced | doomed) > 1 else ():
            if name in replaced and layouts.heads_a_model(name) and name not in self._stand_ins:
                stand_in = self._folder.file(self.bid.own.working_name(f"{number}w"))
                stand_in.write(records.STAND_IN, self._folder.access(name))
                self._stand_ins.add(name)

    def _mark(self, survey: Survey, doomed: Iterable[str]) -> bool:
        """Leaves a marker in each subfolder that will change, for the readers and the rivals that
        start there. False if none was missing."""
        own, entries = self.bid.own, survey.entries
        changing = _folders_above((*self._names, *doomed)) - {*own.record.marked}
        new = sorted(name for name in changing if name in entries and _is_folder(entries[name]))
        marked = [*own.record.marked, *new]
        while new and not self.bid.go_on(state=State.STAGING, marked=marked):
            self.bid.renew()
        self._folder.each(self._leave_marker, new)
        return bool(new)

    def _leave_marker(self, name: str) -> None:
        way_down = f"{name}/".encode(errors="surrogateescape")
        self._folder.file(self.bid.own.marker(name)).write(way_down)

    def _write_blindly(self) -> Outcome:
        """For a role that may not list. It can add files, pointers last, and can replace none."""
        self._hold.release()
        uri = redact(self._folder.uri())
        refusal = PermissionDeniedError(
            f"cannot tell what is in {uri}, or replace it safely: this role may not list that "
            "folder; allow it to list, read and delete there",
            filename=uri,
        )
        if self._publication.then or self._publication.tree is not None:
            raise refusal
        try:
            self._uploader.write_all(lambda name: self._uploader.write(name, name, True))
        except AlreadyExistsError as error:
            raise refusal from error
        return self._outcome

    def _conclude(self, survey: Survey) -> list[Found]:
        """Gives the records that ``then`` has adopted."""
        hold, publication = self._hold, self._publication
        state, adopted = hold.found.record.state, list[str]()
        here = (one for one in survey.found if not (one.inner or one.outer))
        orphans = [o for o in here if o.is_cut_short() and o not in self.bid.rivals and o.is_dead()]
        if state is State.COMMITTED:
            self._outcome.signatures |= hold.finish()
        else:
            self._folder.each(hold.found.retire, map(hold.found.marker, hold.found.record.marked))
        if publication.then:
            labels = [orphan.record.label for orphan in orphans]
            publication.then(Aftermath(hold.confirm, labels, adopted.append))
        has_written = bool(hold.found.record.moves) or state is State.CREATING
        if has_written or (publication.is_exclusive and state is State.COMMITTED):
            hold.close()
        return [orphan for orphan in orphans if orphan.record.label in adopted]


def _is_folder(entry: Entry) -> bool:
    return entry.is_directory and not entry.is_link


def _folders_above(names: Iterable[str]) -> set[str]:
    return {folder for name in names for folder in layouts.folders_above(name)}
