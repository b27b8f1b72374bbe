"""The part of the fsspec view that moves, deletes and makes directories."""

import contextlib
import os
from typing import Any

from tfvfs._system import Targets, is_many, layouts, paths, redact
from tfvfs.plugins._fsspec_view import many
from tfvfs.plugins._fsspec_view.browsing import (
    WILDCARD,
    Browser,
    scheme_and_rest,
    text_of,
    texts_of,
)
from tfvfs.plugins._fsspec_view.storage_options import refuse_others
from tfvfs.plugins._fsspec_view.transactions import joined_by
from tfvfs.status import FailedPreconditionError, InvalidArgumentError, NotFoundError


class Arranger(Browser):
    def _pairs(
        self, source: str, target: Any, recursive: bool, maxdepth: int | None
    ) -> tuple[list[str], list[str]]:
        """The sources and targets for one literal name, by the rules of ``cp``."""
        name, goal = self._strip_protocol(source), self._strip_protocol(target)
        directory = self.env.is_directory(self._uri(name))
        into = text_of(target).endswith("/") or self.isdir(goal)
        if into and not (directory and source.endswith("/")):
            goal = paths.join(goal, scheme_and_rest(name)[1].rpartition("/")[2])
        if not directory:
            return [name], [goal]
        names = self._tree(name, maxdepth, maxdepth is None) if recursive else []
        tails = [one[len(name) :].removeprefix("/") for one in names]
        return names, [paths.join(goal, tail) if tail else goal for tail in tails]

    def mv(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        **kwargs: Any,
    ) -> None:
        """It deletes only what it has moved."""
        refuse_others(kwargs)
        sources = texts_of(path1) if is_many(path1) else [text_of(path1)]
        if is_many(path2):
            targets = texts_of(path2)
        elif is_many(path1):
            targets = [f"{self._strip_protocol(path2)}/"] * len(sources)
        else:
            targets = [text_of(path2)]
        if len(sources) != len(targets):
            raise InvalidArgumentError(f"mv has {len(sources)} sources and {len(targets)} targets")
        moves = {
            self._planned_move(one, goal, recursive): source
            for source, target in zip(sources, targets, strict=True)
            for one, goal in self._matches_to_move(source, target, recursive, maxdepth)
        }
        if len(moves) > 1:
            self._refuse_to_collide([*moves], maxdepth)
        for (name, goal), source in moves.items():
            if name != goal:
                if name != self._strip_protocol(source):
                    self._make_folders(source, [(name, goal)])
                self._move(name, goal, maxdepth)

    def _refuse_to_collide(self, moves: list[many.Pair], maxdepth: int | None) -> None:
        """No move may replace a file that an earlier one has brought, or take that along."""
        brought = Targets[str]()
        for name, goal in moves:
            old, new = (self.env.canonical_uri(self._uri(one)) for one in (name, goal))
            if old != new and (other := brought.files.get(old) or brought.folders.get(old)):
                raise InvalidArgumentError(redact(f"mv would put {other} at {name} too early"))
            for file in self.find(name, maxdepth):
                place = new + file[len(name) :]
                rivals = (brought.files.get(place), *brought.of_another_kind(place))
                if other := next((one for one in rivals if one and one != name), None):
                    cause = f"mv would put both {other} and {name} at {goal + file[len(name) :]}"
                    raise InvalidArgumentError(redact(cause))
                brought.add(place, name)

    def _matches_to_move(
        self, source: str, target: str, recursive: bool, maxdepth: int | None
    ) -> list[many.Pair]:
        """As in a copy, the matches of a pattern keep their paths from the folder of them all."""
        matches = set(self._to_remove(source, recursive, maxdepth))
        if matches == {self._strip_protocol(source)}:
            return [(source, target)]
        outermost = sorted(m for m in matches if matches.isdisjoint(layouts.folders_above(m)))
        start = os.path.commonprefix(outermost).rfind("/") + 1  # noqa: RUF071
        folder = paths.join(self._strip_protocol(target), "")
        return [(one, folder + layouts.split(one[start:])[0]) for one in outermost]

    def _planned_move(self, source: str, target: str, recursive: bool) -> many.Pair:
        name, goal = self._strip_protocol(source), self._strip_protocol(target)
        if name == goal:
            self.info(name)
            return name, goal
        if not recursive and self.isdir(name):
            raise FailedPreconditionError("mv moves a directory only with recursive=True")
        if goal.startswith(name + "/"):
            raise InvalidArgumentError("a directory cannot be moved into itself")
        self._refuse_in_a_transaction(name)
        self._refuse_in_a_transaction(goal := self._pairs(source, target, True, None)[1][0])
        return name, goal

    def _refuse_in_a_transaction(self, name: Any) -> None:
        if transaction := joined_by(self):
            transaction.refuse_to_remove(self._uri(name))

    def _move(self, name: str, goal: str, depth: int | None) -> None:
        """Into a directory that exists, or to a limited depth, it goes child by child."""
        is_directory = self.env.is_directory(self._uri(name))
        if is_directory and self._is_link(name):  # Its files are not ours to move.
            raise FailedPreconditionError("mv cannot move a symbolic link to a directory")
        if not is_directory or (depth is None and not self.exists(goal)):
            self._make_parent(self._uri(goal))
            (self.env.rename_dir if is_directory else self.env.rename_file)(
                self._uri(name), self._uri(goal)
            )
        elif depth != 0 and name != goal:
            self.env.recursively_create_dir(self._uri(goal), like=self._uri(name))
            for child in self.env.get_children(self._uri(name)):
                self._move(paths.join(name, child), paths.join(goal, child), depth and depth - 1)
            # A prefix goes with its last key, and what lies deeper stays.
            with contextlib.suppress(NotFoundError, *[FailedPreconditionError] if depth else []):
                self.env.delete_dir(self._uri(name))

    def _is_link(self, directory: str) -> bool:
        return not self.env.stat_link(self._uri(directory)).is_directory

    def rm(
        self, path: Any, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any
    ) -> None:
        refuse_others(kwargs)
        for one in path if is_many(path) else [path]:
            names = self._to_remove(one, recursive, maxdepth)
            for name in reversed(names):
                with contextlib.suppress(*[NotFoundError] if len(names) > 1 else []):
                    self._remove(name, recursive, maxdepth)

    def _remove(self, name: str, recursive: bool, maxdepth: int | None) -> None:
        if not recursive:
            self.rm_file(name)
        elif maxdepth is None:
            self._refuse_in_a_transaction(name)
            self.env.delete_recursively(self._uri(name))
        else:
            is_link = self.info(name)["type"] == "directory" and self._is_link(name)
            for file in [name] if is_link else self.find(name, maxdepth):
                self.rm_file(file)

    def rm_file(self, path: Any) -> None:
        self._refuse_in_a_transaction(path)
        self.env.delete_file(self._uri(path))

    # Directories.

    def _make_folders(self, top: Any, pairs: list[many.Pair]) -> None:
        """Makes the folders that fsspec's plan leaves out, each as private as its source."""
        if is_many(top) or not (pairs and self.env.needs_directories(self._uri(pairs[0][1]))):
            return
        if self._is_pattern(top):
            top = layouts.split(WILDCARD.split(top)[0])[0]
        start, folders = paths.join(self._uri(top), ""), set[many.Pair]()
        planned = {(self._uri(source), self._uri(target)) for source, target in pairs}
        for pair in planned:
            while pair[0] != start and pair[0].startswith(start) and _are_named_alike(*pair):
                folders.add(pair := (self._above(pair[0]), self._above(pair[1])))
        for source, target in sorted(folders - planned):
            self.env.recursively_create_dir(target, like=source)

    def _is_in_a_bucket(self, uri: str) -> bool:
        return self.env.capabilities(paths.place_for_options(uri)).object_store

    def _above(self, uri: str) -> str:
        return self._uri(self._parent(uri))

    def _make_parent(self, uri: str) -> None:
        if self.env.needs_directories(uri):
            self.env.recursively_create_dir(self._above(uri))

    def mkdir(self, path: Any, create_parents: bool = True, **kwargs: Any) -> None:
        # UPath always gives a mode. It matters only if it keeps somebody out of a real directory.
        if kwargs.get("mode", 0o777) & 0o055 == 0o055 or self._is_in_a_bucket(self._uri(path)):
            kwargs.pop("mode", None)
        refuse_others(kwargs)
        if create_parents:
            self.makedirs(path)
        else:
            self.env.create_dir(self._uri(path))

    def makedirs(self, path: Any, exist_ok: bool = False) -> None:
        if not exist_ok and self.exists(path):
            self.env.create_dir(self._uri(path))  # It raises ALREADY_EXISTS.
        self.env.recursively_create_dir(self._uri(path))

    def rmdir(self, path: Any) -> None:
        self.env.delete_dir(self._uri(path))


def _are_named_alike(source: str, target: str) -> bool:
    return layouts.split(source)[1] == layouts.split(target)[1] != ""
