"""FileSystem: the contract's operations on one scheme, made out of a driver."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterator, Mapping, Sequence

from tfvfs._system import paths, split_uri, starting_again
from tfvfs.filesystems._backend import Backend, Opening, Way, Writing
from tfvfs.filesystems._contract.deleting import delete_tree
from tfvfs.filesystems._contract.errors import Operation, fast_path
from tfvfs.filesystems._contract.exclusion import Exclusion
from tfvfs.filesystems._contract.fetching import RangeReader
from tfvfs.filesystems._contract.glob import matching_paths
from tfvfs.filesystems._contract.guards import Guards, not_empty
from tfvfs.filesystems._contract.walking import TreeWalk
from tfvfs.filesystems._driver import Chunk, Condition, Entry, FileStatistics, Reader, Writer
from tfvfs.filesystems._files.following import FollowingReader
from tfvfs.filesystems._files.random_access import ReadOnlyMemoryRegion
from tfvfs.filesystems._files.seeking import SeekingWriter
from tfvfs.filesystems._files.staging import StagedWriter
from tfvfs.filesystems._files.writable import WritableFile
from tfvfs.filesystems._toolkit import changed, same_version
from tfvfs.status import (
    AbortedError,
    AlreadyExistsError,
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    PermissionDeniedError,
    StatusError,
    UnimplementedError,
    UnknownError,
)
from tfvfs.status._internal import ABSENT

_NEWEST, _FRESH = Opening(), Opening(fresh=True)


class FileSystem:
    """Validates each call, runs it on the driver, and words its failure. ``Env`` documents them.

    ``strict`` matters on object stores alone; any other driver always has its parents checked.
    ``driver`` names the driver, which several schemes of one Env may share.
    """

    def __init__(
        self,
        backend: Backend,
        strict: bool,
        secrets: Sequence[str],
        takes_turns: bool,
        driver: str,
    ) -> None:
        self.backend, self.driver = backend, driver
        self.guards = Guards(backend, strict or not backend.facts.capabilities.object_store)
        self.exclusion = Exclusion(self.guards, takes_turns)
        self._secrets = secrets

    def operation(self, name: str, uri: str, target: str = "") -> Operation:
        return Operation(self._secrets, name, uri, target)

    def path(self, uri: str) -> str:
        if "\0" in uri:
            raise InvalidArgumentError("a name cannot hold a NUL character")
        return self.backend.facts.resolve(split_uri(uri)[1])

    def place(self, uri: str) -> str:
        """A text that a file has under every scheme and mount of its store. It ends in a slash, and
        starts with that of any folder above."""
        with self.operation("identify", uri):
            facts, path = self.backend.facts.unmounted(self.path(uri))
            if os_path := facts.os_path(path):
                return f"file:{os.path.realpath(os_path).rstrip('/')}/"
            return f"{facts.store_id() or self.driver}:/{path}".rstrip("/") + "/"

    def shares_its_store(self, other: "FileSystem") -> bool:
        if self.driver == other.driver:
            return True
        ours, theirs = (one.backend.facts.unmounted("")[0] for one in (self, other))
        if ours.capabilities.local or theirs.capabilities.local:
            return False
        return (store := ours.store_id()) is not None and store == theirs.store_id()

    # Reading.

    def open_reader(
        self, uri: str, follow: bool = False, start: Chunk | None = None
    ) -> tuple[Reader, Operation]:
        """The newest version of a file, and the context for reading it."""
        try:  # As in stat.
            path = self.path(uri)
            reader = self._open(path, Opening(start=start)) if start else self.reader(path, follow)
            if follow and reader.seekable:
                cheap = self.backend.facts.capabilities.local  # To open it again costs no request.
                reader = FollowingReader(reader, lambda: self.reader(path, True), cheap)
        except Exception:
            with self.operation("open", uri):
                raise
        return reader, self.operation("read", uri)

    def find_reader(self, uri: str, fresh: bool) -> tuple[Reader, Operation] | None:
        with self.operation("open", uri):
            try:
                return self.reader(self.path(uri), fresh, False), self.operation("read", uri)
            except (*ABSENT, IsDirectoryError):
                return None

    def reader(self, path: str, fresh: bool, explain: bool = True) -> Reader:
        """``fresh`` overrides ``revalidate_after``. ``explain`` tells a directory from nothing."""
        # The read goes first, so that a file that exists costs no other request.
        try:
            return self._open(path, _FRESH if fresh else _NEWEST)
        except StatusError as error:
            if (
                isinstance(error, PermissionDeniedError)
                and self.backend.facts.capabilities.object_store
            ):
                self.guards.file(path)  # A role whose listing is limited gets this for a miss too.
            if not isinstance(error, (*ABSENT, UnknownError) if explain else UnknownError):
                raise
            failure = error
        if self.guards.is_directory(path):
            raise IsDirectoryError("is a directory")
        raise self.guards.why_missing(path, failure)

    def _open(self, path: str, options: Opening) -> Reader:
        try:
            return self.backend.open(path, options)
        except UnimplementedError:
            return RangeReader(self.backend, path, options)

    def open_version(
        self, uri: str, stat: FileStatistics, or_older: bool = False
    ) -> tuple[Reader, Operation]:
        with self.operation("open", uri):
            if stat.is_directory:
                raise IsDirectoryError("is a directory")
            return self.pinned_reader(self.path(uri), stat, or_older), self.operation("read", uri)

    def pinned_reader(self, path: str, stat: FileStatistics, or_older: bool = False) -> Reader:
        try:
            if stat.signature is None:
                reader = self.reader(path, True, False)
            else:
                self.guards.confirm_if_empty(path, stat)
                reader = self._open(path, Opening(version=stat, or_older=or_older))
        except (*ABSENT, IsDirectoryError):
            raise changed() from None
        if not same_version(stat, reader.stat):
            reader.close()
            raise changed()
        return reader

    def read_bytes(self, uri: str) -> bytes:
        return starting_again(lambda: self._read_bytes(uri), 3, (DataLossError,))

    def _read_bytes(self, uri: str) -> bytes:
        reader, operation = self.open_reader(uri)
        with operation:
            try:
                return reader.read(0, -1)
            finally:
                reader.close()

    def new_read_only_memory_region(self, uri: str) -> ReadOnlyMemoryRegion:
        reader, operation = self.open_reader(uri)
        with operation.named("map"), contextlib.closing(reader):
            data = reader.region()
            if not data:
                raise InvalidArgumentError("the file is empty, and a region cannot be")
        return ReadOnlyMemoryRegion(data)

    # Writing.

    def staged(self, path: str, kind: type[StagedWriter] = StagedWriter) -> StagedWriter:
        def reopen(stat: FileStatistics) -> Reader:
            if stat.signature is None:
                return self.reader(path, True, False)
            return self.pinned_reader(path, stat)

        return kind(self.guards, self.exclusion, path, reopen)

    def _in_place(self, path: str, way: Way) -> Writer | None:
        with fast_path:
            return self.backend.write(path, Writing(way=way))
        return None

    def new_writable_file(self, uri: str, *, keep_on_drop: bool = False) -> WritableFile:
        operation = self.operation("write", uri)
        with operation:
            path = self.path(uri)
            self.guards.target(path)
            sink = self._in_place(path, Way.TRUNCATED)
            sink = sink or self.staged(path).syncing()
        return WritableFile(sink, operation, keep_on_drop=keep_on_drop)

    def new_appendable_file(self, uri: str, *, keep_on_drop: bool = False) -> WritableFile:
        operation = self.operation("append to", uri)
        with operation:
            path = self.path(uri)
            self.guards.target(path)
            sink = self._in_place(path, Way.AT_THE_END)
            sink = sink or self.staged(path).appending(self.guards.find(path))
        return WritableFile(sink, operation, keep_on_drop=keep_on_drop)

    def new_atomic_file(
        self,
        uri: str,
        *,
        exclusive: bool = False,
        if_match: str | None = None,
        attributes: Mapping[str, str] | None = None,
    ) -> WritableFile:
        """A file that appears whole at ``close``, even on a local disk."""
        operation = self.operation("write", uri)
        with operation:
            path = self.path(uri)
            self.guards.target(path)
            if exclusive:
                # Only to fail early: the commit decides, also for a role that may not look.
                with contextlib.suppress(PermissionDeniedError):
                    if self.guards.find(path):
                        raise AlreadyExistsError("the file exists")
            self._require_if_match(if_match)
            with contextlib.suppress(PermissionDeniedError):
                if if_match is not None and not self.guards.find(path):  # MinIO would create it.
                    raise AbortedError("the file was deleted since it was read")
            condition = Condition(if_match=if_match, if_absent=exclusive)
            options = Writing(condition, attributes=attributes)
            return WritableFile(self.staged(path, SeekingWriter).replacing(options), operation)

    def _require_if_match(self, if_match: str | None) -> None:
        can_keep = self.exclusion.enabled or self.backend.facts.capabilities.conditional_writes
        if if_match is not None and not can_keep:
            raise UnimplementedError("if_match cannot be kept while conditions are ignored")

    # Directories and deletion.

    def create_dir(self, uri: str) -> None:
        with self.operation("create directory", uri):
            path = self.path(uri)
            self.guards.writable()
            if stat := self.guards.find(path.rstrip("/") or path):
                raise AlreadyExistsError(
                    f"a {'directory' if stat.is_directory else 'file'} is there"
                )
            self.guards.parent(path)
            self.backend.make_dir(path)

    def recursively_create_dir(self, uri: str) -> None:
        with self.operation("create directory", uri):
            path = self.path(uri)
            stat = self.guards.find(path.rstrip("/") or path)
            if stat is not None and not stat.is_directory:
                raise NotDirectoryError("a file is there")
            if stat is not None or not uri:  # "" is the working directory, as dirname gives it.
                return
            self.guards.writable()
            if path and self.backend.facts.is_root(path):
                self.guards.parent(path)
            for directory in [*self.guards.missing_ancestors(path), path]:
                self.ensure_dir(directory)

    def ensure_dir(self, path: str) -> None:
        try:
            self.backend.make_dir(path)
        except AlreadyExistsError as error:
            if not self.guards.is_directory(path):  # Otherwise another client made it first.
                raise NotDirectoryError(f"{path} is a file, not a directory") from error

    def delete_file(self, uri: str) -> None:
        with self.operation("delete", uri):
            path = self.path(uri)
            self.guards.writable()
            self.guards.file(path, self.guards.stat_link)
            self.backend.delete(path)

    def delete_dir(self, uri: str) -> None:
        with self.operation("delete directory", uri):
            path = self.path(uri)
            self.guards.writable()
            if not self.guards.stat(path, self.guards.stat_link).is_directory:
                raise NotDirectoryError("is a file, not a directory")
            if any(self.guards.children(path)):
                raise not_empty()
            if self.backend.facts.is_root(path):
                cause = "refusing to delete a whole filesystem or bucket"
                raise FailedPreconditionError(cause, errno=errno.EBUSY)
            self.backend.remove_dir(path)

    def delete_recursively(self, uri: str) -> None:
        with self.operation("delete", uri):
            delete_tree(self.guards, self.path(uri))

    # Looking.

    def path_exists(self, uri: str) -> bool:
        with self.operation("stat", uri):
            return self.guards.find(self.path(uri)) is not None

    def stat(self, uri: str) -> FileStatistics:
        try:  # A local stat is so quick that making the context would show.
            return self.guards.stat(self.path(uri))
        except Exception:
            with self.operation("stat", uri):
                raise

    def stat_link(self, uri: str) -> FileStatistics:
        with self.operation("stat", uri):
            return self.guards.stat(self.path(uri), self.guards.stat_link)

    def get_file_size(self, uri: str) -> int:
        with self.operation("get the size of", uri):
            return self.guards.file(self.path(uri)).length

    def scan(
        self,
        uri: str,
        max_depth: int | None,
        stats: bool,
        on_error: Callable[[StatusError], object] | None,
    ) -> Iterator[Entry]:
        def failed(name: str, error: StatusError) -> None:
            assert on_error is not None
            on_error(self.operation("list", paths.join(uri, name)).failure(error))

        with (operation := self.operation("list", uri)):
            if not uri:  # More likely an unset variable than the working directory.
                raise NotFoundError("no such file or directory")
            walk = TreeWalk(
                self.guards, self.path(uri), max_depth, stats, failed if on_error else None
            )
        return _Scan(walk, operation)

    def get_matching_paths(self, pattern: str) -> list[str]:
        with self.operation("match", pattern):
            self.path(pattern)
            rest = split_uri(pattern)[1]
            scheme = pattern[: len(pattern) - len(rest)]
            return [scheme + path for path in matching_paths(self.guards, rest)]


class _Scan(Iterator[Entry]):
    def __init__(self, walk: TreeWalk, operation: Operation) -> None:
        self._walk, self._operation = walk, operation

    def __next__(self) -> Entry:
        with self._operation:
            # The directory between the slashes of a "//" has no name.
            entry = next((e for e in self._walk if e.name[-1:] not in ("", "/")), None)
        if entry is None:
            raise StopIteration
        return entry
