"""Where each source of ``cp`` and ``mv`` goes, worked out before anything is written."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tfvfs._system.paths import split_uri
from tfvfs._system.tasks import Task
from tfvfs.cli._options import last_name, under, without_final_slash
from tfvfs.filesystems._contract.errors import Operation
from tfvfs.filesystems._contract.transfer import _loosely
from tfvfs.filesystems._contract.trees import list_tree
from tfvfs.plugins import Env
from tfvfs.status import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    StatusError,
)
from tfvfs.status._errors import IsDirectoryError, NotDirectoryError


def identity(env: Env, uri: str) -> str:
    """One spelling for all the names of a place."""
    scheme, path = split_uri(uri)[0], env._route(uri)[0].path(uri)
    return f"{scheme}://{os.path.realpath(path) if scheme == 'file' else path}".rstrip("/")


class Destination:
    def __init__(self, env: Env, uri: str, source_count: int) -> None:
        self._env, self._uri, self._several = env, uri, source_count > 1
        self._filesystem = env._route(uri)[0]
        self._object_store = self._filesystem.driver.capabilities.object_store
        self._links: dict[str, set[str]] = {}
        self._ways: dict[tuple[str, str], str | None] = {}
        self._missing: set[str] = set()
        self._claims: dict[str, str] = {}
        self._exists = self._is_directory = False
        try:
            self._is_directory, self._exists = env.is_directory(uri), True
        except NotFoundError:
            pass
        except PermissionDeniedError:
            if not self._object_store:  # There a role may write what it may not look at.
                raise
        # On an object store, writing under a prefix is what makes it.
        self._new_prefix = self._object_store and uri.endswith("/") and not self._exists
        if self._several and not (self._is_directory or self._new_prefix):
            raise NotDirectoryError(f"there are several sources, and {uri} is not a directory")

    def place(self, source: str, is_tree: bool) -> str:
        """The URI that ``source`` gets."""
        target = self._uri
        if self._is_directory or (self._new_prefix and (self._several or not is_tree)):
            # As in coreutils, "dir/." stands for what is in the directory.
            if not is_tree or last_name(source) not in ("", ".", ".."):
                target = self.inside(self._uri, last_name(source), source)
        elif self._exists and is_tree:
            raise NotDirectoryError(f"{source} is a directory, and {target} is a file")
        elif target.endswith("/") and not is_tree:
            raise NotDirectoryError(f"cannot put {source} in {target}: no such directory")
        old, new = identity(self._env, source), identity(self._env, target)
        if old == new:
            raise InvalidArgumentError(f"{source} and {target} are the same")
        if is_tree and new.startswith(old + "/"):
            raise InvalidArgumentError(f"cannot put {source} into itself, at {target}")
        return target

    def inside(self, folder: str, name: str, source: str) -> str:
        """The URI of ``name`` under ``folder``, if a write there cannot land anywhere else."""
        # Some object stores, and proxies in front of others, resolve dots and backslashes too.
        steps = set(name.replace("\\", "/").split("/"))
        parts = name.split("/")
        if ".." in steps or "." in parts or ("" in parts and not self._object_store):
            raise InvalidArgumentError(
                f"left out {source}: its name is not a plain path under {folder}; "
                "give it a target of its own"
            )
        if not self._object_store and (link := self._link_on_the_way(folder, name)):
            raise FailedPreconditionError(
                f"left out {source}: {link} is a symbolic link, which could lead out of the target"
            )
        return under(folder, name)

    def _link_on_the_way(self, folder: str, name: str) -> str | None:
        """The first link from ``folder`` down to ``name``. Each directory is looked at once."""
        unknown = [name]
        while (above := unknown[-1].rpartition("/")[0]) and (folder, above) not in self._ways:
            unknown.append(above)
        link = self._ways.get((folder, above))
        for path in reversed(unknown):
            above, _, last = path.rpartition("/")
            # The target may ignore case.
            if link is None and _loosely(last) in self._links_in(under(folder, above)):
                link = under(folder, path)
            self._ways[folder, path] = link
        return link

    def claim(self, place: str, source: str, target: str) -> None:
        """Gives the target, whose ``identity`` is ``place``, to the first source that asks."""
        if place in self._claims:
            raise InvalidArgumentError(
                f"left out {source}: {self._claims[place]} goes to {target} already"
            )
        self._claims[place] = source

    def _links_in(self, folder: str) -> set[str]:
        if folder not in self._links:
            entries = []
            if folder.rpartition("/")[0] in self._missing:
                self._missing.add(folder)
            else:
                try:
                    entries = self._filesystem.entries(folder)
                except (NotFoundError, NotDirectoryError):
                    self._missing.add(folder)
            self._links[folder] = {_loosely(entry.name) for entry in entries if entry.is_link}
        return self._links[folder]


@dataclass(frozen=True)
class Copy:
    source: str
    target: str


@dataclass
class Plan:
    """Once ``directories`` are made, ``copies`` may run in any order, or all at once."""

    directories: list[str] = field(default_factory=list)
    copies: list[Copy] = field(default_factory=list)
    refusals: list[StatusError] = field(default_factory=list)
    """Why each thing that is left out is."""


def plan_copy(env: Env, sources: Sequence[str], target: str, recursive: bool) -> Plan:
    planner = _Planner(env, Destination(env, target, len(sources)), recursive)
    looks = [Task(functools.partial(planner.is_tree, source)).start() for source in sources]
    for source, look in zip(sources, looks, strict=True):
        with planner.refusing():
            planner.add(source, look.result())
    return planner.finish()


def linked_directory(uri: str) -> StatusError:
    return FailedPreconditionError(
        f"left out {uri}: it is a link to a directory; name it by itself to follow it"
    )


class _Planner:
    def __init__(self, env: Env, destination: Destination, recursive: bool) -> None:
        self._env, self._destination, self._recursive = env, destination, recursive
        self._plan = Plan()
        self._read: set[str] = set()
        self._written: dict[str, Copy] = {}

    @contextlib.contextmanager
    def refusing(self) -> Iterator[None]:
        try:
            yield
        except StatusError as error:
            self._plan.refusals.append(error)

    def is_tree(self, source: str) -> bool:
        folder = self._folder(source)
        if self._env.is_directory(folder):
            if not self._recursive:
                raise IsDirectoryError(f"left out {source}: it is a directory; -r copies it")
            return True
        if self._recursive and self._is_also_a_prefix(folder):
            if folder == source and not source.endswith("/"):
                raise FailedPreconditionError(
                    f"{source} is both an object and a prefix; "
                    "add / for the prefix, or drop -r for the object"
                )
            return True
        if source.endswith("/"):
            raise NotDirectoryError(f"{source} is a file, not a directory")
        return False

    def add(self, source: str, is_tree: bool) -> None:
        folder = self._folder(source)
        target = self._destination.place(source, is_tree)
        if is_tree:
            self._add_tree(folder, without_final_slash(target))
        else:
            places = identity(self._env, source), identity(self._env, target)
            self._add_file(Copy(source, target), *places)

    def finish(self) -> Plan:
        for place, copy in self._written.items():
            if place in self._read:
                cause = f"left out {copy.source}: its target {copy.target} is a source too"
                self._plan.refusals.append(InvalidArgumentError(cause))
            else:
                self._plan.copies.append(copy)
        return self._plan

    def _folder(self, source: str) -> str:
        """Without a final "/.", which an object store would take for part of the key."""
        dotted = last_name(source) == "." and self._env._capabilities_at(source).object_store
        return source.rstrip("/")[:-1] if dotted and self._recursive else source

    def _is_also_a_prefix(self, uri: str) -> bool:
        filesystem = self._env._route(uri)[0]
        if not filesystem.driver.capabilities.object_store:
            return False
        with Operation(filesystem.driver, "list", uri):
            return any(filesystem.guards.children(filesystem.path(uri)))

    def _add_file(self, copy: Copy, old: str, new: str) -> None:
        self._read.add(old)
        self._destination.claim(new, copy.source, copy.target)
        self._written[new] = copy

    def _add_tree(self, source: str, target: str) -> None:
        env, inside = self._env, self._destination.inside
        old, new = identity(env, source), identity(env, target)
        if f"{new}/".startswith(f"{old}/"):
            raise InvalidArgumentError(f"cannot put {source} into itself, at {target}")
        filesystem = env._route(target)[0]
        with Operation(filesystem.driver, "copy", source, target):
            if not filesystem.driver._is_root(path := filesystem.path(target)):
                filesystem.guards.parent(path)
            filesystem.guards.writable()
        tree = list_tree(env._route(source)[0], source)
        self._plan.refusals += [linked_directory(under(source, n)) for n in tree.linked_directories]
        self._plan.refusals += [
            FailedPreconditionError(f"left out {under(source, name)}: it is a pipe or a device")
            for name in tree.special_files
        ]

        parents: set[str] = set()
        for name in tree.files:
            with self.refusing():
                copy = Copy(under(source, name), inside(target, name, under(source, name)))
                self._add_file(copy, f"{old}/{name}", f"{new}/{name}")
                parents.add(name.rpartition("/")[0])
        directories = {""}
        for name in filter(None, tree.directories):
            with self.refusing():
                inside(target, name, under(source, name))
                directories.add(name)
                parents.add(name.rpartition("/")[0])
        # A prefix needs a marker only if nothing will be under it.
        needed = directories | parents if filesystem.guards.strict else directories - parents
        needed -= {name.rpartition("/")[0] for name in needed if name}  # Its child will make it.
        self._plan.directories += [under(target, name) for name in sorted(needed)]
