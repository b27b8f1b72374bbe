"""The checks that give every driver the contract's NOT_FOUND and FAILED_PRECONDITION."""

import contextlib
import errno
from collections.abc import Callable, Iterable, Iterator

from tfvfs._system import paths, redact
from tfvfs.filesystems._backend import Backend, Look, Writing
from tfvfs.filesystems._contract.errors import fast_path
from tfvfs.filesystems._driver import Entry, FileStatistics, Page
from tfvfs.filesystems._toolkit import fill
from tfvfs.status import (
    AbortedError,
    FailedPreconditionError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    PermissionDeniedError,
    StatusError,
    UnimplementedError,
)
from tfvfs.status._internal import ABSENT

_MD5_OF_NOTHING = "d41d8cd98f00b204e9800998ecf8427e"


class Guards:
    """Looks at a driver's paths. Unless ``strict``, parents and ancestors go unchecked."""

    def __init__(self, backend: Backend, strict: bool) -> None:
        self.backend = backend
        self.strict = strict

    def find(self, path: str) -> FileStatistics | None:
        """What is at ``path``, if anything."""
        try:
            return self.backend.stat(path)
        except ABSENT:
            return None

    def stat(
        self, path: str, look: Callable[[str], FileStatistics] | None = None
    ) -> FileStatistics:
        try:
            return (look or self.backend.stat)(path)
        except ABSENT as error:
            missing = error
        raise self.why_missing(path, missing)

    def file(
        self, path: str, look: Callable[[str], FileStatistics] | None = None
    ) -> FileStatistics:
        stat = self.stat(path, look)
        if stat.is_directory:
            raise IsDirectoryError("is a directory")
        return stat

    def stat_link(self, path: str) -> FileStatistics:
        """``driver.stat`` that takes a symbolic link for a file."""
        with fast_path:
            return self.backend.stat(path, Look.LINK)
        stat, name = self.find(path), path.rpartition("/")[2]
        if (stat is None or stat.is_directory) and not self.backend.facts.is_root(path):
            with self._unless_listing_is_denied():  # Only its parent's listing shows a link.
                if any(
                    e.is_link and e.name == name for e in self.children(paths.parent(path), name)
                ):
                    return FileStatistics()
        return stat or self.backend.stat(path)

    def page(self, path: str, prefix: str, token: object, flat: bool = False) -> Page:
        """A page of a listing, or of a flat one. It is empty if ``path`` is not a directory."""
        try:
            page = self.backend.list(path, prefix, token, flat)
        except ABSENT:
            if token is not None:
                raise
            return Page()
        return Page([e for e in page.entries if e.name.startswith(prefix)], page.token)

    def children(self, path: str, prefix: str = "", flat: bool = False) -> Iterator[Entry]:
        """The entries of all those pages."""
        yield from (page := self.page(path, prefix, None, flat)).entries
        while page.token is not None:
            yield from (page := self.page(path, prefix, page.token, flat)).entries

    def is_directory(self, path: str) -> bool:
        with fast_path:
            return self.backend.stat(path, Look.KIND).is_directory
        stat = self.find(path)
        return stat is not None and stat.is_directory

    def confirm_if_empty(self, path: str, listed: FileStatistics) -> None:
        """A read shows up any other wrong size in a listing, but an empty file is never read."""
        if listed.length or self.backend.facts.checksum(listed) == _MD5_OF_NOTHING:
            return
        now = self.find(path)
        if now and now.length and listed.signature in (None, now.signature):
            raise AbortedError(f"it was listed as empty, and has {now.length} bytes")

    def writable(self) -> None:
        if self.backend.facts.capabilities.read_only:
            raise UnimplementedError("this scheme is read-only")

    def removable(self, path: str, verb: str) -> None:
        """Passes if a directory may be taken away by this name."""
        if self.backend.facts.is_root(path):
            raise FailedPreconditionError(f"refusing to {verb} a whole filesystem or bucket")
        if not self.backend.facts.capabilities.object_store and path.rpartition("/")[2] in (
            ".",
            "..",
        ):
            raise FailedPreconditionError(f'refusing to {verb} "." or ".."; name the directory')

    def put(self, path: str, content: Iterable[bytes]) -> str | None:
        """Writes a small file of ours, with no check and no condition."""
        return fill(self.backend.write(path, Writing()), content)

    def target(self, path: str) -> None:
        """Passes if a file may be written at ``path``."""
        self.writable()
        with self._unless_listing_is_denied():
            if self.is_directory(path):
                raise IsDirectoryError("is a directory")
        self.parent(path)

    def parent(self, path: str) -> None:
        if self.backend.facts.is_root(path):
            raise NotFoundError("no such bucket; tfvfs does not create buckets")
        parent = paths.parent(path)
        if not self.strict or not parent:
            return
        with self._unless_listing_is_denied():
            stat = self.find(parent)
            if stat is None and self.backend.facts.capabilities.no_empty_directories:
                self.missing_ancestors(parent)  # Only this write can make the directory.
                return
            if stat is None:
                advice = f"its directory {redact(parent)} does not exist; create that first"
                raise self.why_missing(parent, NotFoundError(advice))
            if not stat.is_directory:
                raise _under_a_file(parent)

    def why_missing(self, path: str, error: StatusError) -> StatusError:
        """The error for a path with nothing at it: a file among its ancestors comes first."""
        if self.strict:
            try:
                self.missing_ancestors(path)
            except NotDirectoryError as invalid:
                return invalid
        return error

    def missing_ancestors(self, path: str) -> list[str]:
        """The missing ancestors, outermost first. The nearest other one must not be a file."""
        missing: list[str] = []
        with self._unless_listing_is_denied():
            while (above := paths.parent(path)) and above != path:
                if self.backend.facts.is_root(above):
                    break
                stat = self.find(above)
                if stat is not None and not stat.is_directory:
                    raise _under_a_file(above)
                if stat is not None:
                    break
                missing.insert(0, path := above)
        return missing

    def _unless_listing_is_denied(self) -> contextlib.suppress:
        """A role may be allowed to write a key, yet not to look around it."""
        lenient = self.backend.facts.capabilities.object_store
        return contextlib.suppress(*[PermissionDeniedError] if lenient else [])


def _under_a_file(ancestor: str) -> NotDirectoryError:
    return NotDirectoryError(f"{redact(ancestor)} is a file, not a directory")


def not_empty() -> FailedPreconditionError:
    advice = "the directory is not empty; delete_recursively deletes it with its content"
    return FailedPreconditionError(advice, errno=errno.ENOTEMPTY)
