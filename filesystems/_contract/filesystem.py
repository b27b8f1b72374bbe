"""FileSystem: the contract's operations on one scheme, made out of a driver."""

import contextlib
import errno
from collections.abc import Iterator
from contextvars import ContextVar

from tfvfs._system.paths import split_uri
from tfvfs.filesystems._contract.deleting import delete_tree
from tfvfs.filesystems._contract.errors import Operation, as_status
from tfvfs.filesystems._contract.glob import matching_paths
from tfvfs.filesystems._contract.guards import ABSENT, Guards, not_empty
from tfvfs.filesystems._driver import ALWAYS, Condition, Driver, Entry, FileStatistics, Reader
from tfvfs.filesystems._files.following import FollowingReader
from tfvfs.filesystems._files.random_access import ReadOnlyMemoryRegion
from tfvfs.filesystems._files.staging import StagedSink
from tfvfs.filesystems._files.writable import WritableFile
from tfvfs.status import (
    AbortedError,
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    PermissionDeniedError,
    UnimplementedError,
    UnknownError,
)
from tfvfs.status._errors import IsDirectoryError, NotDirectoryError

_searching = ContextVar("searching", default=False)
_fresh = ContextVar("fresh", default=False)


@contextlib.contextmanager
def searching(fresh: bool = False) -> Iterator[None]:
    """Inside, an open that finds no file spends no request on telling a directory from nothing.
    With ``fresh``, it also asks the store whatever ``revalidate_after`` says."""
    token, fresh_token = _searching.set(True), _fresh.set(fresh)
    try:
        yield
    finally:
        _fresh.reset(fresh_token)
        _searching.reset(token)


class FileSystem:
    """Validates each call, runs it on the driver, and words its failure. ``Env`` documents them.

    ``strict`` matters on object stores alone; any other driver always has its parents checked.
    """

    def __init__(self, driver: Driver, *, strict: bool = False) -> None:
        self.driver = driver
        self.guards = Guards(driver, strict or not driver.capabilities.object_store)

    def path(self, uri: str) -> str:
        if "\0" in uri:
            raise InvalidArgumentError("a name cannot hold a NUL character")
        return self.driver.resolve(split_uri(uri)[1])

    # Reading.

    def open_reader(self, uri: str, follow: bool = False) -> tuple[Reader, Operation]:
        """The newest version of a file, and the context for reading it."""
        with Operation(self.driver, "open", uri):
            path = self.path(uri)
            reader = self.reader(path, follow or _fresh.get())
            if follow and reader.seekable:
                cheap = not self.driver.capabilities.cacheable  # To open it again costs no request.
                reader = FollowingReader(reader, lambda: self.reader(path, True), cheap)
        return reader, Operation(self.driver, "read", uri)

    def reader(self, path: str, fresh: bool) -> Reader:
        # The read goes first, so that a file that exists costs no other request.
        try:
            return self.driver._open_reader(path, fresh)
        except Exception as error:
            status = as_status(self.driver, error)
            if isinstance(status, PermissionDeniedError) and self.driver.capabilities.object_store:
                self.guards.file(path)  # A role whose listing is limited gets this for a miss too.
            if not isinstance(
                status, UnknownError if _searching.get() else (*ABSENT, UnknownError)
            ):
                raise
        if self.guards.is_directory(path):
            raise IsDirectoryError("is a directory")
        raise self.guards.why_missing(path, status)

    def read_bytes(self, uri: str, attempts: int = 3) -> bytes:
        reader, operation = self.open_reader(uri)
        try:
            with operation, contextlib.closing(reader):
                return reader.read(0, -1)
        except AbortedError:
            if attempts == 1:
                raise
        return self.read_bytes(uri, attempts - 1)  # Nothing was handed out, so take the new one.

    def new_read_only_memory_region(self, uri: str) -> ReadOnlyMemoryRegion:
        reader, operation = self.open_reader(uri)
        with operation.named("map"), contextlib.closing(reader):
            data = reader.region()
            if not data:
                raise InvalidArgumentError("the file is empty, and a region cannot be")
        return ReadOnlyMemoryRegion(data)

    # Writing.

    def new_writable_file(self, uri: str, *, keep_on_drop: bool = False) -> WritableFile:
        operation = Operation(self.driver, "write", uri)
        with operation:
            path = self.path(uri)
            self.guards.target(path)
            sink = self.driver._open_in_place(path, True)
            sink = sink or StagedSink.replacing(self.driver, path, ALWAYS)
        return WritableFile(sink, operation, keep_on_drop=keep_on_drop)

    def new_appendable_file(self, uri: str, *, keep_on_drop: bool = False) -> WritableFile:
        operation = Operation(self.driver, "append to", uri)
        with operation:
            path = self.path(uri)
            self.guards.target(path)
            sink = self.driver._open_in_place(path, False)
            sink = sink or StagedSink.appending(self.driver, path, self.guards.find(path))
        return WritableFile(sink, operation, keep_on_drop=keep_on_drop)

    def new_atomic_file(
        self, uri: str, *, exclusive: bool = False, if_match: str | None = None
    ) -> WritableFile:
        """A file that appears whole at ``close``, even on a local disk."""
        operation = Operation(self.driver, "write", uri)
        with operation:
            path = self.path(uri)
            self.guards.target(path)
            if exclusive:
                if not self.driver.capabilities.exclusive_create:
                    raise UnimplementedError('this scheme cannot promise one winner for mode "x"')
                # Only to fail early: the commit decides, also for a role that may not look.
                with contextlib.suppress(PermissionDeniedError):
                    if self.guards.find(path):
                        raise AlreadyExistsError("the file exists")
            if if_match is not None and not self.driver.capabilities.conditional_writes:
                raise UnimplementedError("this scheme cannot write on the condition if_match")
            with contextlib.suppress(PermissionDeniedError):
                if if_match is not None and not self.guards.find(path):  # MinIO would create it.
                    raise AbortedError("the file was deleted since it was read")
            condition = Condition(if_match=if_match, if_absent=exclusive)
            sink = StagedSink.replacing(self.driver, path, condition)
        return WritableFile(sink, operation)

    # Directories and deletion.

    def create_dir(self, uri: str) -> None:
        with Operation(self.driver, "create directory", uri):
            path = self.path(uri)
            self.guards.writable()
            if stat := self.guards.find(path.rstrip("/") or path):
                raise AlreadyExistsError(
                    f"a {'directory' if stat.is_directory else 'file'} is there"
                )
            self.guards.parent(path)
            self.driver.make_dir(path)

    def recursively_create_dir(self, uri: str) -> None:
        with Operation(self.driver, "create directory", uri):
            path = self.path(uri)
            stat = self.guards.find(path.rstrip("/") or path)
            if stat is not None and not stat.is_directory:
                raise NotDirectoryError("a file is there")
            if stat is not None or not path:  # "" is the working directory, as dirname gives it.
                return
            self.guards.writable()
            if self.driver._is_root(path):
                self.guards.parent(path)
            for directory in [*self.guards.missing_ancestors(path), path]:
                self._ensure_dir(directory)

    def _ensure_dir(self, path: str) -> None:
        try:
            self.driver.make_dir(path)
        except Exception as error:
            if not isinstance(as_status(self.driver, error), AlreadyExistsError):
                raise
            if not self.guards.is_directory(path):  # Otherwise another client made it first.
                raise NotDirectoryError(f"{path} is a file, not a directory") from error

    def delete_file(self, uri: str) -> None:
        with Operation(self.driver, "delete", uri):
            path = self.path(uri)
            self.guards.writable()
            self.guards.file(path, self.driver._stat_link)
            self.driver.delete(path)

    def delete_dir(self, uri: str) -> None:
        with Operation(self.driver, "delete directory", uri):
            path = self.path(uri)
            self.guards.writable()
            if not self.guards.stat(path, self.driver._stat_link).is_directory:
                raise NotDirectoryError("is a file, not a directory")
            if any(self.guards.children(path)):
                raise not_empty()
            if self.driver._is_root(path):
                cause = "refusing to delete a whole filesystem or bucket"
                raise FailedPreconditionError(cause, errno=errno.EBUSY)
            self.driver.remove_dir(path)

    def delete_recursively(self, uri: str) -> None:
        with Operation(self.driver, "delete", uri):
            delete_tree(self.guards, self.path(uri))

    # Looking.

    def path_exists(self, uri: str) -> bool:
        with Operation(self.driver, "stat", uri):
            return self.guards.find(self.path(uri)) is not None

    def stat(self, uri: str) -> FileStatistics:
        with Operation(self.driver, "stat", uri):
            return self.guards.stat(self.path(uri))

    def get_file_size(self, uri: str) -> int:
        with Operation(self.driver, "get the size of", uri):
            return self.guards.file(self.path(uri)).length

    def get_children(self, uri: str) -> list[str]:
        return list(dict.fromkeys(entry.name for entry in self.entries(uri)))

    def entries(self, uri: str) -> list[Entry]:
        """Sorted by name. An object and a prefix that share a name are two entries."""
        with Operation(self.driver, "list", uri):
            path = self.path(uri)
            found = set(self.guards.children(path)) if uri else set()
            if not found and not self.guards.stat(path).is_directory:
                raise NotDirectoryError("is a file, not a directory")
            named = (entry for entry in found if entry.name)  # A key with "//" gives no name.
            return sorted(named, key=lambda entry: (entry.name, entry.is_directory))

    def get_matching_paths(self, pattern: str) -> list[str]:
        with Operation(self.driver, "match", pattern):
            self.path(pattern)
            rest = split_uri(pattern)[1]
            scheme = pattern[: len(pattern) - len(rest)]
            return [scheme + path for path in matching_paths(self.guards, rest)]
