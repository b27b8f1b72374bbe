"""Planning the copy of a whole tree, and moving one."""

import contextlib
import errno
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from tfvfs._system import is_plain, loosely, parallel_map, under
from tfvfs.filesystems._contract.errors import fast_path
from tfvfs.filesystems._contract.filesystem import FileSystem
from tfvfs.filesystems._contract.transfer import FileCopy, Transfer
from tfvfs.filesystems._contract.walking import TreeWalk
from tfvfs.filesystems._driver import Entry
from tfvfs.status import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    StatusError,
    UnimplementedError,
)
from tfvfs.status._internal import NotDirectoryError, reworded


@dataclass
class CopyPlan:
    """What copying a tree takes. Once ``directories`` are made with ``recursively_create_dir``,
    ``files`` may go to ``Env.run_copy`` in any order, at once, or in other processes.

    ``refusals`` has an error for each entry of the tree that cannot be copied.
    """

    directories: list[str] = field(default_factory=list)
    files: list[FileCopy] = field(default_factory=list)
    refusals: list[StatusError] = field(default_factory=list)


def plan_copy(origin: FileSystem, source: str, destination: FileSystem, target: str) -> CopyPlan:
    return Planner(origin, source, destination, target).plan


class Planner:
    def __init__(
        self,
        origin: FileSystem,
        source: str,
        destination: FileSystem,
        target: str,
        there: dict[str, bool] | None = None,
        wanted: Callable[[Entry], bool] | None = None,
    ):
        """``there`` says whether each name in the target is a directory, if the caller has listed
        it. Only the entries that are ``wanted`` are planned, and they then have their ``stat``."""
        self.plan = CopyPlan()
        self._destination, self._target = destination, target
        guards = destination.guards
        with destination.operation("copy", source, target):
            if not guards.driver.is_root(path := destination.path(target)) and there is None:
                guards.parent(path)
            guards.writable()
            is_new = there == {}
            with contextlib.suppress(PermissionDeniedError):  # A role may write, and not list.
                is_new = is_new or (there is None and not any(guards.children(path)))
        with origin.operation("list", source):
            if not source:  # More likely an unset variable than the working directory.
                raise NotFoundError("no such file or directory")
            walk = self.walk = TreeWalk(
                origin.guards, origin.path(source), stats=bool(wanted), enter=wanted
            )
            entries = self.entries = sorted(filter(wanted, walk), key=lambda entry: entry.name)
        self.links = {under(source, entry.name) for entry in entries if entry.is_link}
        # The target's directories that exist already, and so may hold links.
        self._existing = {} if is_new or guards.driver.capabilities.object_store else {"": target}
        self._listings: dict[str, dict[str, Entry]] = {}
        self._behind_links: dict[str, str] = {}
        self.directories: list[str] = []
        """Those of the source that are more than a prefix, parents first."""
        parents = set()
        with destination.operation("copy", source, target):
            if there is None:
                there = {} if is_new else self._listed(path, len(entries))

        def found(name: str) -> Literal["nothing", "a file"] | None:
            if there is None or there.get(name):
                return None
            return "a file" if name in there else "nothing"

        for entry in entries:
            name, uri = entry.name, under(source, entry.name)
            if entry.is_directory and name in walk.implied:
                self._link_at(name)
            elif not name:  # The marker "source//".
                self.directories.append(name)
            elif refusal := self._refusal(entry, uri):
                self.plan.refusals.append(refusal)
            else:
                parents.add(name.rpartition("/")[0])
                if entry.is_directory:
                    self.directories.append(name)
                else:
                    self.plan.files.append(
                        FileCopy(uri, under(target, name), entry.stat, found(name))
                    )
        # On an object store only a folder that stays empty has to be made. Making a folder also
        # makes its parents.
        needed = {"", *self.directories}
        needed = needed | parents if guards.strict else needed - parents
        needed -= {name.rpartition("/")[0] for name in needed if name}
        self.plan.directories = [under(target, name) for name in sorted(needed)]

    def _listed(self, path: str, wanted: int) -> dict[str, bool] | None:
        """Whether each name in an object store's target is a directory. None if listing them all
        would cost more than to look before each of ``wanted`` writes."""
        if not self._destination.driver.capabilities.object_store:
            return None
        names: dict[str, bool] = {}
        with contextlib.suppress(PermissionDeniedError, UnimplementedError):
            for count, entry in enumerate(self._destination.guards.children(path, flat=True)):
                if count > 100 * wanted:
                    return None
                names.setdefault(name := entry.name, False)
                while name := name.rpartition("/")[0]:
                    names[name] = True
            return names
        return None

    def _refusal(self, entry: Entry, uri: str) -> StatusError | None:
        if entry.is_special:
            return FailedPreconditionError(f"left out {uri}: it is a pipe or a device")
        if entry.is_link and entry.is_directory:
            cause = "it is a link to a directory; name it by itself to follow it"
            return FailedPreconditionError(f"left out {uri}: {cause}")
        literal = self._destination.driver.capabilities.object_store
        if not is_plain(entry.name, empty_parts=literal):
            cause = (
                f"its name is not a plain path under {self._target}; give it a target of its own"
            )
            return InvalidArgumentError(f"left out {uri}: {cause}")
        if link := self._link_at(entry.name):
            cause = f"{link} is a symbolic link, which could lead out of the target"
            return FailedPreconditionError(f"left out {uri}: {cause}")
        return None

    def _link_at(self, name: str) -> str | None:
        """The link in the target that a write of ``name`` would go through. Parents come first."""
        above, _, last = name.rpartition("/")
        link = self._behind_links.get(above)
        if link is None and above in self._existing and is_plain(name, empty_parts=False):
            if above not in self._listings:
                entries = self._destination.scan(self._existing[above], 1, False, None)
                kept = sorted(
                    (e for e in entries if e.is_link or e.is_directory), key=lambda e: e.is_link
                )
                self._listings[above] = {loosely(e.name): e for e in kept}  # It may ignore case.
            if (there := self._listings[above].get(loosely(last))) and there.is_link:
                link = under(self._target, name)
            elif there and self._destination.path_exists(under(self._target, name)):
                self._existing[name] = under(self._target, name)
        if link is not None:
            self._behind_links[name] = link
        return link


def move_directory(origin: FileSystem, source: str, destination: FileSystem, target: str) -> None:
    """Moves a tree to a name that is free or an empty directory.

    Where the store cannot do that at once, every file is copied before any is deleted, and only
    the versions that were copied are deleted.
    """
    with origin.operation("rename", source, target):
        old, new = origin.path(source), destination.path(target)
        one_driver = origin.driver is destination.driver
        origin.guards.writable()
        destination.guards.writable()
        if not origin.guards.stat(old).is_directory:
            with contextlib.suppress(PermissionDeniedError):  # Listing may be denied.
                if origin.driver.capabilities.object_store and any(origin.guards.children(old)):
                    cause = "is both an object and a prefix; rename the object first"
                    raise NotDirectoryError(cause)
            raise NotDirectoryError("is a file, not a directory")
        if one_driver and origin.driver.same_file(old, new):
            return
        old = old.rstrip("/") or old  # With the slash, the system would follow a link.
        origin.guards.removable(old, "move")
        there = destination.guards.find(new)
        if there is None:
            destination.guards.parent(new)
        if one_driver and new.startswith(old + "/"):
            raise InvalidArgumentError("a directory cannot be moved into itself")
        if there is not None and not there.is_directory:
            raise NotDirectoryError("the target is a file")
        if there is not None and any(destination.guards.children(new)):
            raise FailedPreconditionError("the target is not empty", errno=errno.ENOTEMPTY)
        is_link = not origin.guards.stat(old, origin.guards.stat_link).is_directory
        if one_driver and not (is_link and there):
            with fast_path(origin.driver):
                (origin.driver.rename if is_link else origin.driver.rename_dir)(old, new)
                return
        if is_link:  # Moving file by file would empty the directory that it points to.
            raise FailedPreconditionError("it is a link to a directory, and cannot be moved there")
        _move_files(origin, source, destination, target)


def _move_files(origin: FileSystem, source: str, destination: FileSystem, target: str) -> None:
    source, target = source.rstrip("/"), target.rstrip("/")
    planner = Planner(origin, source, destination, target)
    for refusal in planner.plan.refusals:
        raise reworded(refusal, refusal.message.replace("left out", "cannot move", 1))
    for name in planner.walk.markers_with_content:
        raise FailedPreconditionError(
            f"cannot move {source}/{name}: it has content, and its name ends in a slash"
        )
    for link in planner.links:
        origin.stat(link)  # One that leads nowhere has nothing to copy.
    markers = [] if destination.guards.strict else [under(target, n) for n in planner.directories]
    for uri in sorted({target, *markers, *planner.plan.directories}):
        destination.recursively_create_dir(uri)

    def copy(file: FileCopy) -> Callable[[], object]:
        """Gives the call that deletes the source."""
        transfer = Transfer(origin, destination, file)
        stat = transfer.copy("rename")
        if file.source in planner.links:  # What it points to may be deleted before it.
            return lambda: origin.delete_file(file.source)
        return lambda: transfer.delete_source(stat) if stat else None

    list(parallel_map(operator.call, list(parallel_map(copy, planner.plan.files))))
    root = origin.path(source)
    left_behind = False
    for path in [*(f"{root}/{name}" for name in reversed(planner.directories)), root]:
        if any(origin.guards.children(path)):
            left_behind = True
        else:
            with contextlib.suppress(NotFoundError):  # A prefix goes with its last key.
                origin.driver.remove_dir(path)
    if left_behind:
        raise FailedPreconditionError(
            "the target has all that was listed, but files that arrived since stay in the source",
            errno=errno.ENOTEMPTY,
        )
