"""``delete_recursively``: removes all that it can, and then reports what is left."""

import contextlib
import itertools
from collections.abc import Callable, Mapping

from tfvfs._system import parallel_map, paths, stopping
from tfvfs.filesystems._contract.errors import fast_path
from tfvfs.filesystems._contract.guards import Guards
from tfvfs.filesystems._contract.walking import TreeWalk
from tfvfs.status import (
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    PermissionDeniedError,
    StatusError,
    UnavailableError,
    UnimplementedError,
)
from tfvfs.status._internal import ABSENT, reworded

_BATCH = 1000
_PASSES = 8


def delete_tree(guards: Guards, path: str) -> None:
    backend = guards.backend
    path = path.rstrip("/") or path  # With the slash, the system would follow a link.
    try:
        guards.writable()
        stat = guards.stat(path, guards.stat_link)
        if stat.is_directory:
            guards.removable(path, "delete")
    except StatusError as error:
        raise _with_counts(error, "", 0, 1) from error.__cause__

    sweep = _Sweep(guards)
    if stat.is_directory:
        sweep.directory(path)
    elif sweep.attempt(backend.delete, path, False) and backend.facts.capabilities.object_store:
        with contextlib.suppress(PermissionDeniedError):  # Listing may be denied.
            if guards.is_directory(path):  # A prefix shared the object's name.
                sweep.directory(path)
    if sweep.first is not None:
        left = f"{len(sweep.files)} files and {len(sweep.directories)} directories remain; "
        raise _with_counts(sweep.first, left, len(sweep.files), len(sweep.directories))


def _with_counts(error: StatusError, preface: str, files: int, directories: int) -> StatusError:
    counted = reworded(error, preface + error.message)
    counted.undeleted_files = files
    counted.undeleted_dirs = directories
    return counted


class _Sweep:
    """One deletion, with what it failed on."""

    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._backend = guards.backend
        self._unreachable = False
        self.files: set[str] = set()
        self.directories: set[str] = set()
        self.first: StatusError | None = None

    def attempt(self, call: Callable[[str], object], path: str, is_directory: bool) -> bool:
        if self._unreachable:  # Each further path would spend a whole retry budget.
            (self.directories if is_directory else self.files).add(path)
            return False
        stopping.check()
        try:
            call(path)
        except ABSENT:
            pass
        except StatusError as error:
            self._unreachable = isinstance(error, UnavailableError | DeadlineExceededError)
            self._failed(path, is_directory, error)
            return False
        return True

    def _failed(self, path: str, is_directory: bool, error: StatusError) -> None:
        (self.directories if is_directory else self.files).add(path)
        self.first = self.first or reworded(error, f"{path}: {error}")

    def directory(self, root: str) -> None:
        self.attempt(self._flat_or_walk, root, True)
        # Whatever is left keeps every directory above it.
        for path in [*self.files, *self.directories]:
            while len(path := paths.parent(path)) >= len(root):
                self.directories.add(path)

    def _flat_or_walk(self, root: str) -> None:
        object_store = self._backend.facts.capabilities.object_store
        with fast_path:
            # With no key under it, the store keeps the directory in some other way.
            if object_store and self._delete_listed_keys(root):
                # MinIO hides the keys under p/ until the object p is gone, so look again.
                if all(self._delete_listed_keys(root) for _ in range(_PASSES - 1)):
                    cause = f"it still lists files after {_PASSES} rounds of deleting them"
                    raise FailedPreconditionError(cause)
                if self.first is None and self._is_still_listed(root):
                    self._remove_directories(root)
                return
        self._walk(root)
        # A listing may have passed over a key, such as one with "//" in it.
        if self.first is None and object_store and self._guards.is_directory(root):
            raise FailedPreconditionError("keys remain that no listing showed")

    def _is_still_listed(self, root: str) -> bool:
        """SeaweedFS has real directories, which outlast their keys. Only the parent's listing shows
        one, and not if the prefix is its whole name."""
        parent, _, name = root.rpartition("/")
        with contextlib.suppress(PermissionDeniedError, InvalidArgumentError):
            entries = self._guards.page(parent, name[:-1], None).entries
            return any(entry.name == name and entry.is_directory for entry in entries)
        return False

    def _remove_directories(self, path: str) -> None:
        for entry in list(self._guards.children(path)):
            if entry.is_directory and entry.name:
                self._remove_directories(f"{path}/{entry.name}")
        self.attempt(self._backend.remove_dir, path, True)

    def _delete_listed_keys(self, root: str) -> bool:
        """Whether there was any key that has not failed before."""
        keys = (
            key
            for key in (f"{root}/{entry.name}" for entry in self._guards.children(root, flat=True))
            if key not in self.files and not (key[-1] == "/" and key[:-1] in self.directories)
        )
        found = False
        while batch := list(itertools.islice(keys, _BATCH)):
            found = True
            try:
                failures = self._backend.delete_many(batch)
            except PermissionDeniedError as error:
                failures = dict.fromkeys(batch, error)
            except UnimplementedError:
                raise
            except StatusError as error:
                self._count(dict.fromkeys(batch, error))
                with contextlib.suppress(StatusError):
                    self._count(dict.fromkeys(keys, error))
                raise
            self._count(failures)
        return found

    def _count(self, failures: Mapping[str, StatusError]) -> None:
        for key, failure in failures.items():
            self._failed(key.removesuffix("/"), key.endswith("/"), failure)

    def _walk(self, root: str) -> None:
        def unlisted(name: str, error: StatusError) -> None:
            self._failed(f"{root}/{name}", True, error)
            if isinstance(error, UnavailableError | DeadlineExceededError):
                raise error

        def delete(path: str) -> bool:
            return self.attempt(self._backend.delete, path, False)

        files: list[str] = []
        directories = [root]
        for entry in TreeWalk(self._guards, root, on_error=unlisted):
            descend = entry.is_directory and not entry.is_link
            (directories if descend else files).append(f"{root}/{entry.name}")
        remote = not self._backend.facts.capabilities.local
        list(parallel_map(delete, files) if remote else map(delete, files))
        blocked = {paths.parent(path) for path in self.files}
        for directory in reversed(directories):
            if (
                directory in blocked
                or directory in self.directories
                or not self.attempt(self._backend.remove_dir, directory, True)
            ):
                blocked.add(paths.parent(directory))
