"""The record in which a writer of several files says how far it has come.

Format 1. Each writer has files of its own in the folder that it publishes:

    .tfvfs-<id>.<tag>.record   a Record in JSON. The tag is that of its only claim, or "all"
    .tfvfs-<id>.<n>            the spare name of its n-th file
    .tfvfs-<id>.<n>w           what stands in for that file, a pointer, while the others change
    .tfvfs-<id>.alive          its last sign of life: the time, and when it last made progress
    .tfvfs-<id>.<tag>.up       in a subfolder that it changes: that folder's path from the record's

A record changes only on the condition that it is still as it was read. No name is used twice, so a
delete that comes late can do no harm.
"""

import contextlib
import dataclasses
import enum
import itertools
import json
import re
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tfvfs._system import is_plain, layouts, liveness, redact
from tfvfs.filesystems._contract.filesystem import FileSystem
from tfvfs.filesystems._contract.updating import Content
from tfvfs.filesystems._driver import Entry, FileStatistics
from tfvfs.filesystems._folders.folder import Folder
from tfvfs.status import AbortedError, PermissionDeniedError, UnimplementedError

FORMAT = 1
ANY_CLAIM = "all"
GONE = 600
"""A writer that has been silent for this many seconds is taken for dead, wherever it ran."""
DONE = b"\n"
"""What a finished record holds until it is deleted, and for good if that is denied."""
STAND_IN = b"tfvfs is replacing this model. If that was cut short, repeat it, or read with tfvfs.\n"
_TAIL = 16 << 10

WORKING_FILE = re.compile(
    rf"\.tfvfs-(?P<id>{liveness.ID})\.(?:(?P<tag>\w+)\.(?P<kind>record|up)|alive|\d+w?)"
)


class State(enum.StrEnum):
    BIDDING = "bidding"
    """It is looking for rivals, and means to go on to one of the next two states."""
    CREATING = "creating"
    """It writes new files under their plain names. They count once all of them are there."""
    COMMITTED = "committed"
    """Its files count, wherever they lie. Anybody may move them to their plain names."""
    STAGING = "staging"
    """It writes to spare names, or a rival has turned its bid down."""
    PLACED = "placed"
    """Another writer has seen its files to their plain names. It has not returned."""
    CANCELLED = "cancelled"
    """It may no longer commit. What it has put under plain names does not count."""


@dataclass(frozen=True)
class Move:
    """A file that lies under a spare name."""

    number: int
    length: int
    signature: str | None = None
    replaces: str | None = None
    """The signature of the old file, or "" if the name was free, or None if that is not known. If
    another file is there, that one is newer, and stays."""
    has_stand_in: bool = False


@dataclass(frozen=True)
class Record:
    state: State
    owners: list[str] = field(default_factory=list)
    """The writer, and then each other one that has taken its work over."""
    time: float = 0
    """When an owner last changed it."""
    label: str = ""
    claims: list[str] = field(default_factory=list)
    tree: str | None = None
    """A folder, with its final slash, of which it claims every name."""
    files: dict[str, int | None] = field(default_factory=dict)
    """Each name that it writes, and the length if that is known."""
    tails: dict[str, int] = field(default_factory=dict)
    """For each file whose source was at hand: the checksum of its end, by which it is known."""
    is_fenced: bool = True
    """False if a write of a plain name that comes late could replace a rival's file."""
    moves: dict[str, Move] = field(default_factory=dict)
    deletes: dict[str, FileStatistics] = field(default_factory=dict)
    new_folders: list[str] = field(default_factory=list)
    old_folders: list[str] = field(default_factory=list)
    marked: list[str] = field(default_factory=list)
    """The subfolders in which it leaves a marker."""
    absorbs: list[str] = field(default_factory=list)
    """The records of rivals whose files it replaces."""

    def encode(self) -> bytes:
        moves = {name: dataclasses.astuple(move) for name, move in self.moves.items()}
        deletes = {name: dataclasses.astuple(stat) for name, stat in self.deletes.items()}
        fields = {**vars(self), "moves": moves, "deletes": deletes}
        return json.dumps({"format": FORMAT, **fields}).encode()


def _decode(data: bytes, uri: str) -> Record | None:
    """None if it is not a whole record."""
    try:
        fields: dict[str, Any] = dict(json.loads(data))
        if (version := fields.pop("format")) == FORMAT:
            fields["state"] = State(fields["state"])
            fields["moves"] = {name: Move(*move) for name, move in fields["moves"].items()}
            fields["deletes"] = {n: FileStatistics(*stat) for n, stat in fields["deletes"].items()}
            record = Record(**fields)
            names = [*record.files, *record.moves, *record.deletes, *record.absorbs]
            names += [*record.new_folders, *record.old_folders, *record.marked]
            stays_inside = all(is_plain(name, empty_parts=True) for name in names)
            return record if stays_inside and float(record.time) >= 0 else None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None
    raise UnimplementedError(
        f"{redact(uri)} is a record in format {version!r}, and this tfvfs reads format {FORMAT}; "
        "upgrade tfvfs",
        filename=redact(uri),
    )


def tail(filesystem: FileSystem, uri: str, stat: FileStatistics) -> int | None:
    """The checksum of the end of that version. None if it has gone."""
    with (
        contextlib.suppress(AbortedError),
        filesystem.operation("read", uri),
        contextlib.closing(filesystem.pinned_reader(filesystem.path(uri), stat)) as reader,
    ):
        return zlib.crc32(reader.read(max(stat.length - _TAIL, 0), min(stat.length, _TAIL)))
    return None


Look = Callable[[str], FileStatistics | None]


@dataclass(eq=False)
class Found:
    """One version of a record, as it was found from some folder.

    The record may lie ``inner`` below that folder, or so far above it that ``outer`` leads back.
    """

    home: Folder
    name: str
    record: Record
    content: Content
    inner: str = ""
    outer: str = ""

    @property
    def id(self) -> str:
        return self.name.split(".")[1].removeprefix("tfvfs-")

    def working_name(self, end: object) -> str:
        return f"{layouts.OURS}{self.id}.{end}"

    def marker(self, folder: str) -> str:
        return f"{folder}/{self.name.removesuffix('.record')}.up"

    def seen(self, names: Iterable[str]) -> dict[str, str]:
        """For each of the record's names that lies in that folder, its name from there."""
        start = len(self.outer)
        return {name: self.inner + name[start:] for name in names if name.startswith(self.outer)}

    def again(self) -> "Found | None":
        return read(self.home, self.name, self.inner, self.outer)

    def change(self, **fields: Any) -> bool:
        """False if another writer has changed the record since it was read."""
        data = (record := dataclasses.replace(self.record, **fields)).encode()
        if swapped := self.swap(data):
            self.record = record
        return swapped

    def swap(self, data: bytes) -> bool:
        landed: list[Content] = []

        def if_unchanged(now: Content | None) -> bytes | None:
            if now and now.data == data:  # It has been written, and only the reply was lost.
                landed.append(now)
            return data if now and now.data == self.content.data else None

        written = self.home.file(self.name).update(if_unchanged, self.content)
        self.content = written or next(iter(landed), self.content)
        return self.content.data == data

    def sign_of_life(self) -> tuple[float, float]:
        """When its owner last said that it is alive, and that it makes progress."""
        with contextlib.suppress(ValueError):
            if content := self.home.file(self.working_name("alive")).read():
                alive, busy = map(float, content.data.split())
                return alive, busy
        return 0, 0

    def is_dead(self) -> bool:
        if all(map(liveness.has_ended, self.record.owners or [self.id])):
            return True
        is_old = time.time() - self.record.time > GONE
        return is_old and time.time() - self.sign_of_life()[0] > GONE

    def is_cut_short(self) -> bool:
        return self.record.state is State.PLACED and bool(self.record.label)

    def needs_tidying(self) -> bool:
        """One that was cut short stays, for its writer's repeat or the next save to find."""
        return not self.is_cut_short() and self.is_dead()

    def is_whole(self, look: Look | None = None) -> bool:
        """Whether all the files of a CREATING record are there."""
        is_atomic = self.home.backend.facts.capabilities.atomic_writes
        for name in sorted(self.record.files, key=layouts.stage, reverse=True):
            stat = (look or self.home.find_file)(name)
            if stat is None or not (is_atomic or stat.length == self.record.files[name]):
                return False
        return True

    def unfinished_files(self, look: Look | None = None) -> dict[str, FileStatistics]:
        """What a CREATING or CANCELLED record has put under plain names. Where another program has
        saved since, nothing is listed, as some of its files may be the same as these."""
        names, is_atomic = self.record.files, self.home.backend.facts.capabilities.atomic_writes
        stats = zip(names, self.home.each(look or self.home.find_file, names), strict=True)
        there = {name: stat for name, stat in stats if stat}
        if there and self.is_dead():
            if self._cannot_have_written(there):
                return {}
            known = [n for n in there if is_atomic and n in self.record.tails]
            differs = self.home.each(lambda name: self._differs(name, there[name]), known)
            taken = {layouts.split(name)[0] for name in itertools.compress(known, differs)}
            there = {n: stat for n, stat in there.items() if layouts.split(n)[0] not in taken}
        return {n: s for n, s in there.items() if names[n] in (None, s.length) or not is_atomic}

    def _differs(self, name: str, stat: FileStatistics) -> bool:
        found = tail(self.home.filesystem, self.home.uri(name), stat)
        return found not in (None, self.record.tails[name])

    def _cannot_have_written(self, there: dict[str, FileStatistics]) -> bool:
        newest = max(stat.mtime_nsec for stat in there.values()) / 1e9
        if newest > self.record.time + GONE and newest > self.sign_of_life()[0] + GONE:
            return True
        # It writes a file only when those of the earlier stages have arrived.
        missing = map(layouts.stage, self.record.files.keys() - there.keys())
        last = max(map(layouts.stage, there))
        return any(stage < last for stage in missing)

    def is_superseded(self, name: str, spare: FileStatistics, plain: FileStatistics | None) -> bool:
        """Whether the plain name has the file already, or one that was written since."""
        move = self.record.moves[name]
        if not (plain and plain.signature) or move.replaces in (None, plain.signature):
            return False
        index = f"{layouts.bundle_prefix(name)}.index"
        if layouts.is_bundle_shard(name) and (of_index := self.record.moves.get(index)):
            # A newer shard is of no use without a newer index.
            ours = self.home.find_file(self.working_name(of_index.number))
            if not (ours and self.is_superseded(index, ours, self.home.find_file(index))):
                return False
        if move.has_stand_in and plain.length == len(STAND_IN):
            return False
        # In a copy of the folder, the old file has another signature too.
        is_original = spare.signature == move.signature and plain.mtime_nsec >= spare.mtime_nsec
        return is_original and self.home.backend.facts.capabilities.atomic_writes

    def retire(self, name: str, length: int | None = None) -> None:
        """Deletes a working file. A role that may not delete makes it void instead."""
        try:
            self.home.delete(name)
        except PermissionDeniedError:
            self.home.file(name).write(b"" if length == len(DONE) else DONE)


def read(home: Folder, name: str, inner: str = "", outer: str = "") -> Found | None:
    """None if it is finished."""
    number = 4
    while (content := home.file(name).read()) is not None and content.data != DONE:
        record = _decode(content.data, home.uri(name))
        if record is None and (number := number + 1) < 8:
            liveness.pause(number)  # A store that writes in place may show part of it.
            continue
        torn = Record(State.CANCELLED, time=content.stat.mtime_nsec / 1e9)
        return Found(home, name, record or torn, content, inner, outer)
    return None


def leads_to_a_record(entry: Entry) -> bool:
    found = WORKING_FILE.fullmatch(layouts.split(entry.name)[1])
    is_done = entry.name.endswith(".record") and entry.stat and entry.stat.length == len(DONE)
    return bool(found and found["kind"]) and not (is_done or entry.is_directory)


def read_all(folder: Folder, entries: Iterable[Entry]) -> Mapping[Entry, Found | None]:
    """The record behind each record or marker that was listed in ``folder``, once."""
    first: dict[str, Entry] = {}
    for entry in sorted(filter(leads_to_a_record, entries), key=lambda e: e.name.count("/")):
        first.setdefault(layouts.split(entry.name)[1].rpartition(".")[0], entry)

    def follow(entry: Entry) -> Found | None:
        inner, name = layouts.split(entry.name)
        if name.endswith(".record"):
            return read(folder.below(inner), name, inner)
        marker = folder.file(entry.name).read()
        way_down = marker.data.decode(errors="surrogateescape") if marker else ""
        if not (way_down.endswith(inner) and (outer := way_down[: len(way_down) - len(inner)])):
            return None
        record = name.removesuffix(".up") + ".record"
        return read(folder.above(outer.count("/")), record, "", outer)

    return dict(zip(first.values(), folder.each(follow, first.values()), strict=True))
