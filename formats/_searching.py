"""Trying the places where a file may be, without taking "denied" for "missing"."""

import contextlib
import itertools
from collections.abc import Sequence

from tfvfs._system import parallel_map, scheme_of, under
from tfvfs.filesystems import FileStatistics, RandomAccessFile
from tfvfs.formats._coding import shared_length
from tfvfs.formats._paths import has_scheme, split
from tfvfs.plugins import Env
from tfvfs.status import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    StatusError,
)


class FileSearch:
    """One search, on one thread.

    S3 tells a role that may not list that every missing key is denied. So a denial does not end
    the search, but whoever finds nothing must call ``raise_if_denied`` before saying so.
    """

    def __init__(self, env: Env) -> None:
        self._env = env
        self._denial: PermissionDeniedError | None = None
        self._listings: dict[str, list[str]] = {}

    @property
    def denied(self) -> bool:
        return self._denial is not None

    def open(self, uri: str) -> RandomAccessFile | None:
        """The file, or None if there is no file to be seen there."""
        try:
            return self._env.find_file(uri)
        except PermissionDeniedError as error:
            self._denial = self._denial or error
            folder, name = split(uri)
            # It exists, so any later candidate would be the wrong answer.
            if name in self.children(folder):
                raise
            return None

    def children(self, folder: str) -> list[str]:
        """The names that can be seen in the folder."""
        if folder not in self._listings:
            self._listings[folder] = []
            try:
                self._listings[folder] = self._env.get_children(folder or ".")
            except (NotFoundError, FailedPreconditionError):
                pass
            except InvalidArgumentError:
                # What holds the buckets cannot be listed.
                if not folder.endswith("://"):
                    raise
            except PermissionDeniedError as error:
                self._denial = self._denial or error
        return self._listings[folder]

    def may_be_directory(self, uri: str) -> bool:
        try:
            return self._env.is_directory(uri)
        except (NotFoundError, FailedPreconditionError):
            return False
        except PermissionDeniedError:
            return True

    def raise_if_denied(self, wanted: str, uri: str) -> None:
        if self._denial is not None:
            raise PermissionDeniedError(
                f"cannot tell whether there is {wanted} at {uri}: {self._denial}", filename=uri
            ) from self._denial


def stat_all(env: Env, uris: Sequence[str]) -> list[FileStatistics]:
    """``env.stat`` of each. On an object store, a listing of their folder gives most at once."""
    listed: dict[str, FileStatistics] = {}
    first, last = min(uris, default=""), max(uris, default="")
    folder, wanted = split(first[: shared_length(first, last)])[0], set(uris)
    has_bucket = has_scheme(folder) and not folder.endswith("://")
    if len(wanted) > 2 and has_bucket and env.capabilities(scheme_of(folder)).object_store:
        deep = any("/" in uri[len(folder) :] for uri in wanted)
        with contextlib.suppress(StatusError):  # A role may read what it may not list.
            # Among very many other keys, asking about each file is quicker.
            for entry in itertools.islice(
                env.scan(folder, deep, stats=False), 999 + 60 * len(wanted)
            ):
                if not entry.is_directory and entry.stat is None:
                    break
                if (
                    entry.stat
                    and not entry.is_directory
                    and (uri := under(folder, entry.name)) in wanted
                ):
                    listed[uri] = entry.stat
                if len(listed) == len(wanted):
                    break
    missing = sorted(wanted - listed.keys())
    listed |= zip(missing, parallel_map(env.stat, missing), strict=True)
    return [listed[uri] for uri in uris]
