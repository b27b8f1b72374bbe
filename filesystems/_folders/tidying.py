"""Finishing or removing what dead writers have left in a folder."""

import contextlib
import time
from collections.abc import Iterable

from tfvfs._system import layouts, liveness
from tfvfs.filesystems._contract.leftovers import is_older, sweep
from tfvfs.filesystems._driver import Entry
from tfvfs.filesystems._folders import records
from tfvfs.filesystems._folders.bidding import outwait
from tfvfs.filesystems._folders.committing import Attempt
from tfvfs.filesystems._folders.finishing import remove, take_over
from tfvfs.filesystems._folders.folder import Folder
from tfvfs.filesystems._folders.publication import Publication
from tfvfs.filesystems._folders.records import Found, State
from tfvfs.status import StatusError


def tidy(folder: Folder, ours: Iterable[Entry], waits: bool = False) -> None:
    """``ours`` are the working files of a listing. If it ``waits``, it also sees the commits of
    writers that may be alive to their end, and raises its failures."""
    for found in filter(None, records.read_all(folder, ours).values()):
        with contextlib.suppress(*[] if waits else [StatusError]):
            if found.needs_tidying():
                tidy_one(found)
            elif waits and found.record.state is State.COMMITTED and outwait(found, False):
                take_over(found)


def tidy_one(found: Found) -> None:
    if found.record.state not in (State.PLACED, State.CANCELLED):
        take_over(found)
    home, record = found.home, found.record
    if record.state is State.CANCELLED and found.unfinished_files():
        # To delete plain files is a publication too, and this one absorbs the record.
        with liveness.at_work() as writer:
            nothing = Publication(claims=[*record.files])
            Attempt(home, nothing, lambda uri: home.filesystem, False, writer).run(False)
    elif record.state in (State.PLACED, State.CANCELLED) and found.needs_tidying():
        remove(found)


def sweep_up(
    folder: Folder, ours: list[Entry], published: Iterable[str] = (), is_thorough: bool = True
) -> None:
    """Deletes the working files that belong to no record, and the shards that wait for a merge
    into what has just been ``published``. A failure only leaves them to a later sweep."""
    sweep(folder.filesystem.guards, folder.path(), ours)
    shards = [entry.name for entry in ours if entry.name.endswith(".shard")]
    tags = {*map(layouts.tag, published)} if shards else set()
    with contextlib.suppress(StatusError):
        folder.each(folder.delete, [name for name in shards if name.split(".")[-2] in tags])
        writers = {}
        for entry in ours:
            inner, name = layouts.split(entry.name)
            if found := records.WORKING_FILE.fullmatch(name):
                writers[inner, found["id"]] = entry
        for (inner, writer), entry in writers.items():
            if is_thorough or liveness.has_ended(writer) or _is_old(folder, entry):
                _remove_strays(folder.below(inner), writer)


def _is_old(folder: Folder, entry: Entry) -> bool:
    with folder.filesystem.operation("stat", folder.uri(entry.name)):
        return is_older(folder.filesystem.guards, folder.path(entry.name), entry, records.GONE)


def _remove_strays(folder: Folder, writer: str) -> None:
    entries = folder.children(f"{layouts.OURS}{writer}.")
    for found in filter(None, records.read_all(folder, entries).values()):
        is_forgotten = time.time() - found.record.time > liveness.DAY
        if not (found.is_cut_short() and is_forgotten):
            return
    folder.each(folder.delete, [entry.name for entry in entries])
