"""``Env.rename_dir``."""

import contextlib
import errno
import zlib

from tfvfs._system import PASSING, layouts, parallel_map
from tfvfs.filesystems._backend import Move
from tfvfs.filesystems._contract.errors import fast_path
from tfvfs.filesystems._contract.filesystem import FileSystem
from tfvfs.filesystems._contract.transfer import FileCopy, Route, Transfer
from tfvfs.filesystems._driver import FileStatistics
from tfvfs.filesystems._folders.folder import Folder
from tfvfs.filesystems._folders.planning import Planner
from tfvfs.filesystems._folders.publication import Aftermath, Publication, Situation
from tfvfs.filesystems._folders.publishing import publish
from tfvfs.filesystems._folders.records import State, read_all
from tfvfs.filesystems._folders.snapshot import Lister
from tfvfs.filesystems._folders.tidying import sweep_up, tidy
from tfvfs.status import (
    AbortedError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotDirectoryError,
    NotFoundError,
    StatusError,
)
from tfvfs.status._internal import reworded


def _not_empty() -> FailedPreconditionError:
    return FailedPreconditionError("the target is not empty", errno=errno.ENOTEMPTY)


def move_directory(route: Route, source: str, target: str) -> None:
    """Moves a tree to a name that is free or an empty directory.

    Where the store cannot do that at once, the tree is published in the target, and then the
    versions that were copied are deleted.
    """
    origin, destination = route(source), route(target)
    with origin.operation("rename", source, target):
        old, new = origin.path(source), destination.path(target)
        one_backend = origin.backend is destination.backend
        origin.guards.writable()
        destination.guards.writable()
        if not (stat := origin.guards.stat(old)).is_directory:
            has_keys = Folder(origin, source).has_keys()
            if has_keys and stat.length:
                raise NotDirectoryError("is both an object and a prefix; rename the object first")
            if not has_keys:
                raise NotDirectoryError("is a file, not a directory")
        if one_backend and origin.backend.facts.same_file(old, new):
            return
        old = old.rstrip("/") or old  # With the slash, the system would follow a link.
        origin.guards.removable(old, "move")
        there = destination.guards.find(new)
        if there is None:
            destination.guards.parent(new)
        if (
            new.startswith(old + "/")
            if one_backend
            else _holds(origin, source, destination, target)
        ):
            raise InvalidArgumentError("a directory cannot be moved into itself")
        if there is not None and not there.is_directory:
            raise NotDirectoryError("the target is a file")
        is_empty = there is None or not any(destination.guards.children(new))
        # With a record there, it takes a closer look: this move may have been cut short.
        if not (is_empty or any(destination.guards.children(new, layouts.OURS))):
            raise _not_empty()
        is_link = stat.is_directory and not origin.stat_link(source.rstrip("/")).is_directory
        if one_backend and is_empty and stat.is_directory and not (is_link and there):
            with fast_path:
                origin.backend.move(old, new, Move.FILE if is_link else Move.TREE)
                return
        if is_link:  # Moving file by file would empty the directory that it points to.
            raise FailedPreconditionError("it is a link to a directory, and cannot be moved there")
        marker = None if stat.is_directory else stat
        _Move(route, source.rstrip("/"), target.rstrip("/"), marker).run()


def _holds(origin: FileSystem, source: str, destination: FileSystem, target: str) -> bool:
    return destination.place(target).startswith(origin.place(source))


def _label(source: Folder) -> str:
    place = source.filesystem.place(source.uri())
    return f"move {zlib.crc32(place.encode(errors='surrogatepass')):08x}"


def has_begun(source: Folder, target: Folder) -> bool:
    found = read_all(target, target.children(layouts.OURS)).values()
    return any(one and not one.outer and one.record.label == _label(source) for one in found)


class _Move:
    """``marker`` is the empty object that another tool has left for the source."""

    def __init__(self, route: Route, source: str, target: str, marker: FileStatistics | None):
        self._route, self._marker = route, marker
        self._source, self._target = Folder(route(source), source), Folder(route(target), target)
        listing = Lister(self._source).whole()
        if listing.ours:
            tidy(self._source, listing.ours, waits=True)
            sweep_up(self._source, listing.ours)
            listing = Lister(self._source).whole()
        if any(found.record.state is not State.PLACED for found in listing.found):
            raise AbortedError("files are being published in it; try again when that has finished")
        self._listing = listing
        self._planner = Planner(self._source, self._target, there={}, listing=listing)
        self._label = _label(self._source)
        self._failure: StatusError | None = None

    def run(self) -> None:
        planner, target = self._planner, self._target
        for refusal in planner.plan.refusals:
            raise reworded(refusal, refusal.message.replace("left out", "cannot move", 1))
        for name in self._listing.walk.markers_with_content:
            cause = "it has content, and its name ends in a slash"
            raise FailedPreconditionError(f"cannot move {self._source.uri()}/{name}: {cause}")
        target.filesystem.recursively_create_dir(target.uri())
        target.limits = planner.limits
        if "" in target.limits:
            target.make_dir("")
        publication = Publication(
            files=planner.files,
            folders=[name for name in planner.directories if name],
            tree="",
            check=self._check,
            then=self._delete_source,
            label=self._label,
            moves=True,
        )
        publish(target, publication, self._route)
        if self._failure:
            raise self._failure

    def _check(self, situation: Situation) -> list[str]:
        if situation.existing and self._label not in situation.cut_short - situation.under_way:
            raise _not_empty()
        return []

    def _delete_source(self, aftermath: Aftermath) -> None:
        source = self._source
        try:
            for names in reversed(layouts.in_stages(self._planner.files)):
                list(parallel_map(self._delete, map(self._planner.files.__getitem__, names)))
            for entry in self._listing.markers:
                source.delete_version(entry.name, entry.stat or FileStatistics())
            for found in (found for found in self._listing.found if not found.outer):
                found.retire(found.name)
            if self._marker:
                source.delete_version("", self._marker)
            self._remove_directories()
        except StatusError as error:
            if isinstance(error, PASSING):  # The record stays, and lets the move be repeated.
                raise
            self._failure = error

    def _delete(self, file: FileCopy) -> None:
        origin = self._source.filesystem
        if file.source in self._planner.links:  # What it points to may be deleted before it.
            origin.delete_file(file.source)
        else:
            assert file.stat is not None
            Transfer(origin, self._target.filesystem, file).delete_source(file.stat)

    def _remove_directories(self) -> None:
        origin, root = self._source.filesystem, self._source.path()
        left_behind = False
        for path in [*(f"{root}/{name}" for name in reversed(self._planner.directories)), root]:
            if any(origin.guards.children(path)):
                left_behind = True
            else:
                operation = origin.operation("rename", self._source.uri(), self._target.uri())
                with contextlib.suppress(NotFoundError), operation:  # A prefix goes with its keys.
                    origin.backend.remove_dir(path)
        if left_behind:
            raise FailedPreconditionError(
                "the target has all that was listed, but files that arrived since stay in the "
                "source",
                errno=errno.ENOTEMPTY,
            )
