"""Where each source of ``cp`` and ``mv`` goes, worked out before anything is written."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence

from tfvfs._system import (
    Targets,
    Task,
    is_plain,
    loosely,
    patterns,
    scheme_of,
    under,
    without_final_slash,
)
from tfvfs.cli._options import last_name
from tfvfs.filesystems import CopyPlan, FileCopy
from tfvfs.plugins import Env
from tfvfs.status import (
    FailedPreconditionError,
    InvalidArgumentError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    PermissionDeniedError,
    StatusError,
)


class Destination:
    def __init__(self, env: Env, uri: str, source_count: int) -> None:
        self._env, self._uri, self._several = env, uri, source_count > 1
        self._object_store = env.capabilities(scheme_of(uri)).object_store
        self._claims: dict[str, str] = {}
        self._exists = self._is_directory = False
        try:
            self._is_directory, self._exists = env.is_directory(uri, or_marker=True), True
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
                target = self._inside(last_name(source), source)
        elif self._exists and is_tree:
            raise NotDirectoryError(f"{source} is a directory, and {target} is a file")
        elif target.endswith("/") and not is_tree:
            raise NotDirectoryError(f"cannot put {source} in {target}: no such directory")
        old, new = self._env.canonical_uri(source), self._env.canonical_uri(target)
        if old == new:
            raise InvalidArgumentError(f"{source} and {target} are the same")
        if is_tree and new.startswith(old + "/"):
            raise InvalidArgumentError(f"cannot put {source} into itself, at {target}")
        return target

    def _inside(self, name: str, source: str) -> str:
        """The URI of ``name`` in the directory, if a write there cannot land anywhere else."""
        target = under(self._uri, name)
        if not is_plain(name, empty_parts=self._object_store):
            raise InvalidArgumentError(
                f"left out {source}: its name is not a plain path under {self._uri}; "
                "give it a target of its own"
            )
        if not self._object_store and loosely(name) in self._links:  # The target may ignore case.
            raise FailedPreconditionError(
                f"left out {source}: {target} is a symbolic link, "
                "which could lead out of the target"
            )
        return target

    @functools.cached_property
    def _links(self) -> set[str]:
        return {loosely(e.name) for e in self._env.scan(self._uri, stats=False) if e.is_link}

    def forget_claims(self) -> None:
        self._claims.clear()

    def claim(self, place: str, source: str, target: str) -> None:
        """Gives the target, whose canonical URI is ``place``, to the first source that asks."""
        if place in self._claims:
            raise InvalidArgumentError(
                f"left out {source}: {self._claims[place]} goes to {target} already"
            )
        self._claims[place] = source


def plan_cp(
    env: Env,
    sources: Sequence[str],
    destination: Destination,
    recursive: bool,
    include: Sequence[str],
    exclude: Sequence[str],
) -> CopyPlan:
    """The plan of each source, less what two of them would write, or one write and another read."""
    plan = CopyPlan()
    destination.forget_claims()
    read: set[str] = set()
    written: dict[str, FileCopy] = {}
    earlier = Targets[FileCopy]()

    def add(source: str, tree: str | None) -> None:
        if tree is None and not patterns.Filter(include, exclude).takes(last_name(source)):
            return
        goal = destination.place(source, tree is not None)
        if tree is None:
            part, top = CopyPlan(files=[FileCopy(source, goal)]), FileCopy(source, goal)
        else:
            top = FileCopy(without_final_slash(tree), without_final_slash(goal))
            part = env.plan_copy(top.source, top.target, include=include, exclude=exclude)
        plan.directories += part.directories
        plan.refusals += part.refusals
        plan.left_out += part.left_out
        plan.private |= part.private
        old, new = env.canonical_uri(top.source), env.canonical_uri(top.target)
        ours = {}
        for file in part.files:
            rest = file.target[len(top.target) :]
            read.add(old + rest)
            with _failing_into(plan.refusals):
                _refuse_another_kind(earlier, new + rest, file)
                destination.claim(new + rest, file.source, file.target)
                ours[new + rest] = file
        written.update(ours)
        for place, file in ours.items() if len(sources) > 1 else ():
            earlier.add(place, file)

    looks = [Task(functools.partial(_tree, env, source, recursive)).start() for source in sources]
    for source, look in zip(sources, looks, strict=True):
        with _failing_into(plan.refusals):
            add(source, look.result())
    for place, file in written.items():
        if place in read:
            cause = f"left out {file.source}: its target {file.target} is a source too"
            plan.refusals.append(InvalidArgumentError(cause))
        else:
            # Another source may make a directory of its name.
            plan.files.append(file if len(sources) == 1 else dataclasses.replace(file, found=None))
    return plan


def _refuse_another_kind(earlier: Targets[FileCopy], place: str, file: FileCopy) -> None:
    """Some object stores would take both, and hide one."""
    if earlier.files and (others := earlier.of_another_kind(place)):
        raise InvalidArgumentError(
            f"left out {file.source}: {others[0].source} goes to {others[0].target}, "
            "and one name cannot be both a file and a directory"
        )


@contextlib.contextmanager
def _failing_into(refusals: list[StatusError]) -> Iterator[None]:
    try:
        yield
    except StatusError as error:
        refusals.append(error)


def _tree(env: Env, source: str, recursive: bool) -> str | None:
    """The directory that a source stands for, or None if it is a file."""
    literal = recursive and env.capabilities(scheme_of(source)).object_store
    # An object store would take a final "/." for part of the key.
    folder = source.rstrip("/")[:-1] if literal and last_name(source) == "." else source
    if env.is_directory(folder, or_marker=recursive):
        if not recursive:
            raise IsDirectoryError(f"left out {source}: it is a directory; -r copies it")
        return folder
    with contextlib.suppress(NotADirectoryError):
        if literal and any(env.scan(folder, stats=False)):
            if folder != source or source.endswith("/"):
                return folder
            raise FailedPreconditionError(
                f"{source} is both an object and a prefix; "
                "add / for the prefix, or drop -r for the object"
            )
    if source.endswith("/"):
        raise NotDirectoryError(f"{source} is a file, not a directory")
    return None
