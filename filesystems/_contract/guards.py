"""The checks that give every driver the contract's NOT_FOUND and FAILED_PRECONDITION."""

import contextlib
import errno
from collections.abc import Callable, Iterator

from tfvfs._system import paths, redact
from tfvfs.filesystems._contract.errors import as_status, fast_path
from tfvfs.filesystems._driver import Driver, Entry, FileStatistics, Page
from tfvfs.status import (
    FailedPreconditionError,
    NotFoundError,
    PermissionDeniedError,
    StatusError,
    UnimplementedError,
)
from tfvfs.status._internal import ABSENT, IsDirectoryError, NotDirectoryError


class Guards:
    """Looks at a driver's paths. Unless ``strict``, parents and ancestors go unchecked."""

    def __init__(self, driver: Driver, strict: bool) -> None:
        self.driver = driver
        self.strict = strict

    def find(self, path: str) -> FileStatistics | None:
        """What is at ``path``, if anything."""
        try:
            return self.driver.stat(path)
        except Exception as error:
            if isinstance(as_status(self.driver, error), ABSENT):
                return None
            raise

    def stat(
        self, path: str, look: Callable[[str], FileStatistics] | None = None
    ) -> FileStatistics:
        try:
            return (look or self.driver.stat)(path)
        except Exception as error:
            status = as_status(self.driver, error)
            if not isinstance(status, ABSENT):
                raise
        raise self.why_missing(path, status)

    def file(
        self, path: str, look: Callable[[str], FileStatistics] | None = None
    ) -> FileStatistics:
        stat = self.stat(path, look)
        if stat.is_directory:
            raise IsDirectoryError("is a directory")
        return stat

    def stat_link(self, path: str) -> FileStatistics:
        """``driver.stat`` that takes a symbolic link for a file."""
        with fast_path(self.driver):
            return self.driver.stat_link(path)
        stat, name = self.find(path), path.rpartition("/")[2]
        if (stat is None or stat.is_directory) and not self.driver.is_root(path):
            with self._unless_listing_is_denied():  # Only its parent's listing shows a link.
                if any(
                    e.is_link and e.name == name for e in self.children(paths.parent(path), name)
                ):
                    return FileStatistics()
        return stat or self.driver.stat(path)

    def page(self, path: str, prefix: str, token: object, flat: bool = False) -> Page:
        """A page of a listing, or of a flat one. It is empty if ``path`` is not a directory."""
        try:
            page = (self.driver.walk_page if flat else self.driver.list_page)(path, prefix, token)
        except Exception as error:
            if token is not None or not isinstance(as_status(self.driver, error), ABSENT):
                raise
            return Page()
        return Page([e for e in page.entries if e.name.startswith(prefix)], page.token)

    def children(self, path: str, prefix: str = "", flat: bool = False) -> Iterator[Entry]:
        """The entries of all those pages."""
        yield from (page := self.page(path, prefix, None, flat)).entries
        while page.token is not None:
            yield from (page := self.page(path, prefix, page.token, flat)).entries

    def is_directory(self, path: str) -> bool:
        quick = self.driver.is_directory(path)
        if quick is not None:
            return quick
        stat = self.find(path)
        return stat is not None and stat.is_directory

    def writable(self) -> None:
        if self.driver.capabilities.read_only:
            raise UnimplementedError("this scheme is read-only")

    def removable(self, path: str, verb: str) -> None:
        """Passes if a directory may be taken away by this name."""
        if self.driver.is_root(path):
            raise FailedPreconditionError(f"refusing to {verb} a whole filesystem or bucket")
        if not self.driver.capabilities.object_store and path.rpartition("/")[2] in (".", ".."):
            raise FailedPreconditionError(f'refusing to {verb} "." or ".."; name the directory')

    def target(self, path: str) -> None:
        """Passes if a file may be written at ``path``."""
        self.writable()
        with self._unless_listing_is_denied():
            if self.is_directory(path):
                raise IsDirectoryError("is a directory")
        self.parent(path)

    def parent(self, path: str) -> None:
        if self.driver.is_root(path):
            raise NotFoundError("no such bucket; tfvfs does not create buckets")
        parent = paths.parent(path)
        if not self.strict or not parent:
            return
        with self._unless_listing_is_denied():
            stat = self.find(parent)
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
                if self.driver.is_root(above):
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
        lenient = self.driver.capabilities.object_store
        return contextlib.suppress(*[PermissionDeniedError] if lenient else [])


def _under_a_file(ancestor: str) -> NotDirectoryError:
    return NotDirectoryError(f"{redact(ancestor)} is a file, not a directory")


def not_empty() -> FailedPreconditionError:
    advice = "the directory is not empty; delete_recursively deletes it with its content"
    return FailedPreconditionError(advice, errno=errno.ENOTEMPTY)
