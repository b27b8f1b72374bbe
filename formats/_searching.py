"""Trying the places where a file may be, without taking "denied" for "missing"."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar, cast

from tfvfs._system import layouts, liveness, scheme_of
from tfvfs.filesystems import FileStatistics, PendingEntry, RandomAccessFile, same_version
from tfvfs.formats._paths import join, split
from tfvfs.plugins import Env
from tfvfs.status import (
    AbortedError,
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    UnimplementedError,
)

T = TypeVar("T")

Pending = dict[str, PendingEntry | None]

_TRIES = 20
_OF_A_MOMENT = (
    NotFoundError,
    AbortedError,
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
)


class FileSearch:
    """One search, on one thread.

    S3 tells a role that may not list that every missing key is denied. So a denial does not end
    the search, but whoever finds nothing must call ``raise_if_denied`` before saying so.
    """

    def __init__(self, env: Env, pending: Pending | None = None) -> None:
        """``pending`` has the URIs that a publication has yet to bring up to date. With it, this is
        a search that is being repeated, and trusts nothing that is cached."""
        self.env, self._is_repeat, self.pending = env, pending is not None, pending or {}
        self._denial: PermissionDeniedError | None = None
        self._listings: dict[str, list[str]] = {}
        self.looked: dict[str, FileStatistics | None] = {}
        """What it has found at each URI that it has tried."""

    @property
    def denied(self) -> bool:
        return self._denial is not None

    def place(self, uri: str) -> str:
        """Where the file of that name lies."""
        return entry.uri if (entry := self.pending.get(uri)) else uri

    def open(self, uri: str) -> RandomAccessFile | None:
        """The file, or None if there is no file to be seen there."""
        if uri in self.pending:
            entry = self.pending[uri]
            file = self.env.open_version(entry.uri, entry.stat) if entry and entry.stat else None
            self.looked[uri] = file.stat if file else None
            return file
        try:
            file = self.env.find_file(uri, fresh=self._is_repeat)
        except PermissionDeniedError as error:
            self._denial = self._denial or error
            folder, name = split(uri)
            # It exists, so any later candidate would be the wrong answer.
            if name in self.children(folder):
                raise
            return None
        self.looked[uri] = file.stat if file else None
        return file

    def versions(self, uris: Sequence[str]) -> list[FileStatistics | None]:
        """None for a file that is missing."""
        found = _versions(self.env, [uri for uri in uris if uri not in self.pending])
        for uri in uris:
            entry = self.pending.get(uri)
            self.looked[uri] = entry.stat if entry else found.get(uri)
        return [self.looked[uri] for uri in uris]

    def is_unchanged(self, uris: Iterable[str]) -> bool:
        now = _versions(self.env, [uri for uri in uris if uri not in self.pending])
        pairs = ((self.looked[uri], stat) for uri, stat in now.items())
        return all(same_version(old, new) if old and new else old is new for old, new in pairs)

    def children(self, folder: str) -> list[str]:
        """The names that can be seen in the folder."""
        if folder not in self._listings:
            self._listings[folder] = []
            try:
                self._listings[folder] = self._corrected(
                    folder, self.env.get_children(folder or ".")
                )
            except (NotFoundError, FailedPreconditionError):
                pass
            except InvalidArgumentError:
                # What holds the buckets cannot be listed.
                if not folder.endswith("://"):
                    raise
            except PermissionDeniedError as error:
                self._denial = self._denial or error
        return self._listings[folder]

    def _corrected(self, folder: str, listed: list[str]) -> list[str]:
        names, start = (
            {name for name in listed if not layouts.is_ours(name)},
            join(folder, "x")[:-1],
        )
        for uri, entry in self.pending.items():
            if split(uri)[0] == start:
                (names.add if entry else names.discard)(split(uri)[1])
        return sorted(names)

    def may_be_directory(self, uri: str) -> bool:
        try:
            return self.env.is_directory(uri)
        except (NotFoundError, FailedPreconditionError):
            return False
        except PermissionDeniedError:
            return True

    def missing_bucket(self, uri: str) -> str | None:
        """The URI of the bucket that ``uri`` is in, if the store says that there is none."""
        promises = self.env.capabilities(scheme_of(uri))
        if not (promises.object_store and promises.buckets) or promises.read_only:
            return None
        bucket = "/".join(uri.split("/")[:3])
        return None if bucket.endswith("://") or self.may_be_directory(bucket) else bucket

    def raise_if_denied(self, wanted: str, uri: str) -> None:
        if self._denial is not None:
            raise PermissionDeniedError(
                f"cannot tell whether there is {wanted} at {uri}: {self._denial}", filename=uri
            ) from self._denial


def settled(env: Env, search: Callable[[FileSearch], T]) -> T:
    """Makes a search that no save has come between, and that follows any commit under way.

    The search comes first, since as a rule there is none. If it has found one file, that is whole,
    and so are the shards of an index: a commit withdraws that before it changes them. If it has
    found several files or none, each place that it has tried is looked at again.
    """
    pending: Pending | None = None
    asked: set[str] = set()
    for number in range(_TRIES):
        files, result, failure = FileSearch(env, pending), None, None
        try:
            result = search(files)
        except _OF_A_MOMENT as error:
            failure = error
        hits = [uri for uri, stat in files.looked.items() if stat]
        parts = [uri for uri in hits if not layouts.names_the_latest(uri)]
        is_one_file = result is not None and len(parts) == 1
        if is_one_file and not pending:
            return cast(T, result)
        doubtful = [] if is_one_file else [*files.looked] if result is None else hits
        asked |= {split(uri)[0] for uri in doubtful}
        pending = _pending(env, asked)
        is_steady = pending == files.pending and files.is_unchanged(doubtful)
        if is_steady and not (isinstance(failure, AbortedError) and number < _TRIES - 1):
            if failure is not None:
                raise failure
            return cast(T, result)
        if number > 1:
            liveness.pause(number, 0.2)
    uri = next(iter(files.looked), "")
    raise AbortedError(f"the files beside {uri} keep changing; try again", filename=uri)


def _pending(env: Env, folders: Iterable[str]) -> Pending:
    found: Pending = {}
    for folder in sorted(folders):
        # A role may read what it may not list, and some stores have no listings.
        with contextlib.suppress(PermissionDeniedError, UnimplementedError, InvalidArgumentError):
            changes = env.pending_files(folder or ".")
            found |= {folder + name: entry for name, entry in changes.items()}
    return found


def _versions(env: Env, uris: Sequence[str]) -> dict[str, FileStatistics | None]:
    pairs = zip(uris, env.stat_many(uris), strict=True)
    return {uri: stat if stat and not stat.is_directory else None for uri, stat in pairs}


def stat_all(env: Env, uris: Sequence[str]) -> list[FileStatistics]:
    """It raises as ``env.stat`` does."""
    return [stat or env.stat(uri) for uri, stat in zip(uris, env.stat_many(uris), strict=True)]
