"""The last operand of ``cp`` and ``mv``: where each source goes, and where nothing may."""

import os

from tfvfs._system.paths import split_uri
from tfvfs.cli._operands import last_name, under
from tfvfs.filesystems._contract.transfer import _loosely
from tfvfs.plugins import Env
from tfvfs.status import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
)
from tfvfs.status._errors import NotDirectoryError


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
