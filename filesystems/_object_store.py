"""ObjectStoreDriver: directories, walks and commits that land once, for any store of flat keys."""

import io
import os
from collections.abc import Callable
from typing import IO

from tfvfs.filesystems._context import DriverContext
from tfvfs.filesystems._driver import (
    ALWAYS,
    DIRECTORY,
    Capabilities,
    Chunk,
    Condition,
    Driver,
    Entry,
    FileStatistics,
    Page,
    Writer,
)
from tfvfs.filesystems._toolkit import SpooledWriter, classified
from tfvfs.status import (
    AbortedError,
    AlreadyExistsError,
    Code,
    IsDirectoryError,
    NotFoundError,
    UnknownError,
)


class ObjectStoreDriver(Driver):
    """A subclass writes ``head``, ``list_objects``, ``get``, ``put`` and ``delete``.

    A path is ``bucket/key``. A prefix with keys under it is a directory, and an empty directory is
    the empty object ``name/``. If ``put`` honours its condition, add ``exclusive_create`` and
    ``conditional_writes`` to the capabilities.
    """

    capabilities = Capabilities(
        object_store=True,
        buckets=True,
        conditional_reads=True,
        consistent_reads=True,
        atomic_writes=True,
    )
    context = DriverContext()

    def head(self, path: str) -> tuple[FileStatistics, str | None]:
        """The object of exactly this name, and the ``write_id`` that it was put with if the store
        keeps that. NOT_FOUND if there is none."""
        raise NotImplementedError(f"{type(self).__name__} has no head method")

    def list_objects(self, folder: str, prefix: str, flat: bool, token: object, limit: int) -> Page:
        """About ``limit`` of the keys that start with ``folder + prefix``, each with its ``stat``.

        ``folder`` ends in a slash, and the entries' names start after it. Unless ``flat``, the
        keys that have a further slash are cut after it, and given once. NOT_FOUND for a missing
        bucket.
        """
        raise NotImplementedError(f"{type(self).__name__} has no list_objects method")

    def get(self, path: str, offset: int, length: int, condition: Condition) -> Chunk | None:
        """As ``Driver.read``. The Chunk has the ``stat`` of the version that was read."""
        raise NotImplementedError(f"{type(self).__name__} has no get method")

    def put(self, path: str, content: IO[bytes], condition: Condition, write_id: str) -> str | None:
        """Creates or replaces the object, and gives its signature. ABORTED if the condition fails.

        Keep ``write_id`` with the object: after a lost reply it shows whether the write landed.
        """
        raise NotImplementedError(f"{type(self).__name__} has no put method")

    # What is made out of those.

    def attach(self, context: DriverContext) -> None:
        self.context = context

    def find(self, path: str) -> tuple[FileStatistics, str | None] | None:
        """``head``, or None if there is no such object."""
        try:
            return self.head(path)
        except Exception as error:
            if classified(error, self.classify).code is not Code.NOT_FOUND:
                raise
            return None

    def has_keys_under(self, path: str) -> bool:
        """Whether any key starts with ``path`` and a slash."""
        page = self.list_objects(_folder(path), "", True, None, 1)
        while not page.entries and page.token is not None:
            page = self.list_objects(_folder(path), "", True, page.token, 1)
        return bool(page.entries)

    def stat(self, path: str) -> FileStatistics:
        if not self.is_root(path) and (found := self.find(path)):
            return found[0]
        if self.has_keys_under(path) or self.is_root(path):
            return DIRECTORY
        raise NotFoundError("no such file or directory")

    def stat_link(self, path: str) -> FileStatistics:
        return self.stat(path)

    def is_directory(self, path: str) -> bool | None:
        if not self.has_keys_under(path):
            return self.is_root(path)
        return self.stat(path).is_directory  # An object of the same name comes first.

    def list_page(self, path: str, prefix: str, token: object) -> Page:
        page = self.list_objects(_folder(path), prefix, False, token, 1000)
        entries = (
            Entry(e.name[:-1], True) if e.name[-1] == "/" else e for e in page.entries if e.name
        )
        return Page([*entries], page.token)

    def walk_page(self, path: str, prefix: str, token: object) -> Page:
        return self.list_objects(_folder(path), prefix, True, token, 1000)

    def read(self, path: str, offset: int, length: int, condition: Condition) -> Chunk | None:
        if self.is_root(path):
            self.stat(path)
            raise IsDirectoryError("is a bucket, not a file")
        return self.get(path, offset, length, condition)

    def open_write(self, path: str, condition: Condition) -> Writer:
        once = CommitOnce(self, path, condition)

        def publish(content: IO[bytes]) -> str | None:
            once.length = content.seek(0, io.SEEK_END)
            content.seek(0)
            return once.run(lambda: self.put(path, content, condition, once.write_id))

        return SpooledWriter(publish)

    def make_dir(self, path: str) -> None:
        if not self.capabilities.no_empty_directories:
            self.put(path + "/", io.BytesIO(), ALWAYS, "directory")

    def remove_dir(self, path: str) -> None:
        if not self.capabilities.no_empty_directories:
            self.delete(path + "/")


def _folder(path: str) -> str:
    return path + "/" if path else ""


class CommitOnce:
    """Makes a commit safe to repeat, for an ObjectStoreDriver that has a Writer of its own.

    Set ``length`` if you know it: an object of another length is then never taken for this write.
    """

    length: int | None = None

    def __init__(self, driver: ObjectStoreDriver, path: str, condition: Condition) -> None:
        self.write_id = os.urandom(16).hex()
        self._driver, self._path, self._condition = driver, path, condition
        self._tried = False
        self._may_look = True
        self._found: FileStatistics | None = None
        self._is_ours = False

    def landed(self) -> str | None:
        """The object's signature, if it has our ``write_id``."""
        try:
            found, self._may_look = self._driver.find(self._path), True
        except Exception as error:
            if classified(error, self._driver.classify).code is not Code.PERMISSION_DENIED:
                raise
            found, self._may_look = None, False
        self._found = found[0] if found else None
        self._is_ours = (
            found is not None
            and found[1] == self.write_id
            and self.length in (None, found[0].length)
        )
        return self._found.signature if self._found and self._is_ours else None

    def run(self, publish: Callable[[], str | None]) -> str | None:
        """Calls ``publish``, unless an earlier call has landed and only its reply was lost."""
        if self._tried and ((signature := self.landed()) or self._is_ours):
            return signature
        DriverContext.check_cancelled()
        unsure, self._tried = self._tried, True
        try:
            return publish()
        except Exception as error:
            status = classified(error, self._driver.classify)
            if status.code not in (Code.ABORTED, Code.ALREADY_EXISTS, Code.NOT_FOUND):
                raise
        # An earlier attempt may have landed since we looked, or the client may have sent it twice.
        if (signature := self.landed()) or self._is_ours:
            return signature
        cause = status.__cause__
        if unsure and not self._may_look:
            lost = "a reply was lost, and this role may not check whose write landed"
            raise UnknownError(lost) from cause
        if self._condition.if_absent and status.code is not Code.NOT_FOUND:
            raise AlreadyExistsError("the file exists") from cause
        if self._found and self._condition.if_match == self._found.signature:
            refused = f"the write was refused, though the file seems unchanged: {status.message}"
            raise AbortedError(refused) from cause
        if self._condition.if_match:
            doubt = "; a reply was lost, so check whether it holds this write" if unsure else ""
            raise AbortedError(f"the file was changed since it was read{doubt}") from cause
        raise status from cause
