"""The one planner of the copy of a tree."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from tfvfs._system import is_plain, layouts, loosely, patterns, under
from tfvfs.filesystems._contract.transfer import FileCopy
from tfvfs.filesystems._driver import Access, Entry, FileStatistics
from tfvfs.filesystems._folders.folder import Folder
from tfvfs.filesystems._folders.snapshot import Lister, Listing, PendingEntry
from tfvfs.status import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    StatusError,
    UnimplementedError,
)


@dataclass
class CopyPlan:
    """What copying a tree takes, for ``Env.run_plan``.

    ``refusals`` has an error for each entry of the tree that cannot be copied. ``left_out`` has the
    targets of those that a pointer may name. ``private`` has the rights of each directory of the
    source that not everybody may read, by its target, parents first.
    """

    directories: list[str] = field(default_factory=list)
    files: list[FileCopy] = field(default_factory=list)
    refusals: list[StatusError] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    private: dict[str, Access] = field(default_factory=dict)


def list_source(source: Folder, wanted: Callable[[Entry], bool] | None = None) -> Listing:
    """A tree of plain data is listed once: to copy a version that has gone is ABORTED anyway."""
    listing = (lister := Lister(source, None, wanted)).once()
    if listing.ours or any(layouts.is_of_a_model(entry.name) for entry in listing.entries):
        return lister.whole(listing)
    return listing


class Planner:
    def __init__(
        self,
        source: Folder,
        target: Folder,
        there: dict[str, bool] | None = None,
        listing: Listing | None = None,
        choice: patterns.Filter | None = None,
    ):
        """``there`` says whether each name in the target is a directory, if the caller has listed
        it. Only the entries of the source's ``listing`` that ``choice`` takes are planned."""
        self.plan = CopyPlan()
        destination = self._destination = target.filesystem
        self._target = target.uri()
        guards, operation = (
            destination.guards,
            destination.operation("copy", source.uri(), self._target),
        )
        with operation:
            if not guards.backend.facts.is_root(path := target.path()) and there is None:
                guards.parent(path)
            guards.writable()
            is_new = there == {}
            with contextlib.suppress(PermissionDeniedError):  # A role may write, and not list.
                is_new = is_new or (there is None and not any(guards.children(path)))

        def wanted(entry: Entry) -> bool:
            return not choice or choice.takes(entry.name, entry.is_directory)

        listing = listing or list_source(source, wanted if choice else None)
        entries = self.entries = list(filter(wanted, listing.entries))
        if choice and choice.is_choosy:  # A folder is copied only for the sake of its files.
            used = {f for e in entries if not e.is_directory for f in layouts.folders_above(e.name)}
            entries = [entry for entry in entries if not entry.is_directory or entry.name in used]
        self.links = {source.uri(entry.name) for entry in entries if entry.is_link}
        # The target's directories that exist already, and so may hold links.
        has_links = not (is_new or guards.backend.facts.capabilities.object_store)
        self._existing = {"": self._target} if has_links else {}
        self._listings: dict[str, dict[str, Entry]] = {}
        self._behind_links: dict[str, str] = {}
        self.directories: list[str] = []
        """Those of the source that are more than a prefix, parents first."""
        self.files: dict[str, FileCopy] = {}
        parents = set()
        with operation:
            if there is None:
                there = {} if is_new else self._listed(path, len(entries))

        def found(name: str) -> Literal["nothing", "a file"] | None:
            if there is None or there.get(name):
                return None
            return "a file" if name in there else "nothing"

        for entry in entries:
            name, uri = entry.name, source.uri(entry.name)
            if entry.is_directory and name in listing.walk.implied:
                self._link_at(name)
            elif not name:  # The marker "source//".
                self.directories.append(name)
            elif refusal := self._refusal(entry, uri):
                self.plan.refusals.append(refusal)
                if not (entry.is_special or entry.is_directory):
                    self.plan.left_out.append(target.uri(name))
            else:
                parents.add(name.rpartition("/")[0])
                if entry.is_directory:
                    self.directories.append(name)
                else:
                    place = entry.uri if isinstance(entry, PendingEntry) else uri
                    self.files[name] = FileCopy(place, target.uri(name), entry.stat, found(name))
        self.plan.files = list(self.files.values())
        # On an object store only a folder that stays empty has to be made. Making a folder also
        # makes its parents.
        needed = {"", *self.directories}
        needed = needed | parents if guards.strict else needed - parents
        needed -= {name.rpartition("/")[0] for name in needed if name}
        self.plan.directories = [target.uri(name) for name in sorted(needed)]
        self.limits = {
            name: limit
            for name in ("", *self.directories)
            if (limit := target.limit_from(source, name))
        }
        self.plan.private = {target.uri(name): limit for name, limit in self.limits.items()}

    def _listed(self, path: str, wanted: int) -> dict[str, bool] | None:
        """Whether each name in an object store's target is a directory. None if listing them all
        would cost more than to look before each of ``wanted`` writes."""
        if not self._destination.backend.facts.capabilities.object_store:
            return None
        names: dict[str, bool] = {}
        with contextlib.suppress(PermissionDeniedError, UnimplementedError):
            for count, entry in enumerate(self._destination.guards.children(path, flat=True)):
                if count > 100 * wanted:
                    return None
                names.setdefault(entry.name, False)
                names |= dict.fromkeys(layouts.folders_above(entry.name), True)
            return names
        return None

    def _refusal(self, entry: Entry, uri: str) -> StatusError | None:
        if entry.is_special:
            return FailedPreconditionError(f"left out {uri}: it is a pipe or a device")
        if entry.is_link and entry.is_directory:
            cause = "it is a link to a directory; name it by itself to follow it"
            return FailedPreconditionError(f"left out {uri}: {cause}")
        if entry.is_link and entry.stat == FileStatistics():
            return NotFoundError(f"left out {uri}: it is a link that leads nowhere")
        literal = self._destination.backend.facts.capabilities.object_store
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
