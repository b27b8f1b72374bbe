"""``Env.publish``: attempts, until one is not overtaken, and the tidying around them."""

import contextlib

from tfvfs._system import PASSING, is_plain, layouts, liveness, stopping
from tfvfs.filesystems._contract.transfer import Route
from tfvfs.filesystems._folders.committing import Attempt, Outcome
from tfvfs.filesystems._folders.finishing import Overtaken, remove
from tfvfs.filesystems._folders.folder import Folder
from tfvfs.filesystems._folders.publication import Publication
from tfvfs.filesystems._folders.records import Found, State
from tfvfs.filesystems._folders.tidying import sweep_up, tidy, tidy_one
from tfvfs.status import (
    AbortedError,
    InvalidArgumentError,
    NotDirectoryError,
    PermissionDeniedError,
    StatusError,
)

_ATTEMPTS = 8


def publish(
    folder: Folder, publication: Publication, route: Route, hashing: bool = False
) -> Outcome:
    """``route`` gives the filesystem of a source. ``hashing`` is as for a Transfer."""
    _prepare(folder, publication)
    left, is_tidy = _ATTEMPTS, False
    while True:
        attempt = None
        try:
            with liveness.at_work() as writer:
                attempt = Attempt(folder, publication, route, hashing, writer)
                outcome = attempt.run(steps_back=not is_tidy)
        except BaseException as error:
            if attempt:
                _abandon(attempt.bid.own, error)
            if not isinstance(error, Overtaken):
                raise
            if not (left := left - 1):
                raise AbortedError(error.message, filename=error.filename) from error.__cause__
            is_tidy = False
            continue
        if outcome is not None:
            others = [entry for entry in attempt.seen if writer not in entry.name]
            made = [*publication.files, *(publication.claims if publication.label else ())]
            sweep_up(folder, others, made, is_thorough=is_tidy)
            return outcome
        tidy(folder, attempt.seen)  # First, since the disk may be full of dead writers' files.
        is_tidy = True


def _prepare(folder: Folder, publication: Publication) -> None:
    """Refuses what cannot work, and makes the folder."""
    filesystem, literal = folder.filesystem, folder.backend.facts.capabilities.object_store
    with filesystem.operation("write in", folder.uri()):
        filesystem.guards.writable()
        for name in (*publication.files, *publication.folders):
            if not name or "\0" in name or not is_plain(name, literal):
                raise InvalidArgumentError(f"{name!r} is not a plain path")
            if layouts.is_ours(name):
                raise InvalidArgumentError(f"names that start with {layouts.OURS} are reserved")
    if not (publication.files or publication.folders):
        return
    folder.limits |= publication.limits
    if limit := publication.limits.get(""):
        folder.make_private(limit)
    if filesystem.guards.strict:
        filesystem.recursively_create_dir(folder.uri())
        return
    # The first file makes the folder. An empty object in its place is another tool's marker.
    with contextlib.suppress(PermissionDeniedError):
        if found := filesystem.find_reader(folder.uri(), True):
            with found[1].named("write in"), contextlib.closing(found[0]) as reader:
                if reader.stat.length:
                    raise NotDirectoryError("a file is there")


def _abandon(own: Found, error: BaseException) -> None:
    """Removes what a failed attempt has left, unless that counts already."""
    is_urgent = isinstance(error, PASSING) or not isinstance(error, Exception)
    in_time = stopping.briefly() if is_urgent or stopping.requested() else contextlib.nullcontext()
    with contextlib.suppress(StatusError), in_time:
        found = own.again()
        if found and found.record.state in (State.BIDDING, State.STAGING) and not is_urgent:
            remove(found)  # No change of the record can still be on its way.
        elif found and found.record.state is not State.COMMITTED:
            tidy_one(found)
