"""Copying and renaming a file, on one scheme or between two, without ever losing it."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from tfvfs._system import layouts, loosely, stopping
from tfvfs.filesystems._backend import Backend, Way, Writing
from tfvfs.filesystems._contract.errors import Operation, fast_path
from tfvfs.filesystems._contract.fetching import RangeReader
from tfvfs.filesystems._contract.filesystem import FileSystem
from tfvfs.filesystems._driver import ALWAYS, Access, Condition, FileStatistics, Reader, Writer
from tfvfs.filesystems._files.staging import pieces
from tfvfs.filesystems._files.writable import WritableFile
from tfvfs.filesystems._toolkit import BytesReader, fill, same_version
from tfvfs.status import (
    AbortedError,
    AlreadyExistsError,
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    StatusError,
)
from tfvfs.status._internal import ABSENT, reworded

Route = Callable[[str], FileSystem]
"""Gives the filesystem of a URI."""


@dataclass(frozen=True)
class FileCopy:
    """One file of a ``CopyPlan``, with what the plan's listings have told about it.

    ``stat`` is the version of the source to copy. ``found`` is what is at the target, if that
    is known.
    """

    source: str
    target: str
    stat: FileStatistics | None = None
    found: Literal["nothing", "a file"] | None = None


class Transfer:
    """One file on its way from a URI to another."""

    def __init__(
        self, origin: FileSystem, destination: FileSystem, file: FileCopy, hashing: bool = False
    ) -> None:
        self.signature: str | None = None
        """That of the copy, if its store gave one."""
        self.md5: str | None = None
        """With ``hashing``, that of the bytes, if they passed through here."""
        self.copied: FileStatistics | None = None
        """The version of the source that was copied."""
        self._hashing = hashing
        self.file = file
        self._origin = origin
        self._destination = destination
        self._uris = (file.source, file.target)
        self._one_backend = origin.backend is destination.backend
        self._is_confirmed = False
        self.content: bytes | None = None
        """That of the version to copy, if a batch has fetched it."""

    def copy(self, name: str = "copy") -> FileStatistics | None:
        """Returns the version that was copied, or None if the source is the target."""
        with self._operation(name):
            stat = self._check(name)
            return stat and self._copy(name, stat)

    def copy_to(
        self, path: str, condition: Condition, like: Access | None, moves: bool
    ) -> FileStatistics:
        """For a publication, which has made the checks, and may use a spare name. The copy will
        replace a file that has the rights ``like``."""
        with self._operation("copy"):
            self._source, self._target = self._origin.path(self._uris[0]), path
            stat = self.file.stat or self._origin.guards.file(self._source)
            if moves:
                return self._copy_for_a_move(stat, condition, like)
            return self._copy("copy", stat, condition, like)

    def only_to_a_free_name(self, call: Callable[[], object]) -> None:
        """Makes the call unless the target exists. Of several that do so at once, one wins."""

        def if_free() -> None:
            if self._destination.guards.find(path):
                raise AlreadyExistsError("it exists; pass overwrite=True to replace it")
            call()

        with self._destination.operation("write", self.file.target):
            path = self._destination.path(self.file.target)
            self._destination.guards.writable()
            if not self._destination.guards.find(path):  # An intent needs its folder.
                self._destination.guards.parent(path)
            self._destination.exclusion.in_turn(path, if_free)

    def rename(self) -> None:
        with self._operation("rename"):
            self._origin.guards.writable()
            stat = self._check("rename")
            if stat is None:
                return
            if self._one_backend:
                with fast_path:
                    self._origin.backend.move(self._source, self._target)
                    return
            self.delete_source(self._copy_for_a_move(stat))

    def _operation(self, name: str, on: FileSystem | None = None) -> Operation:
        return (on or self._origin).operation(name, *self._uris)

    def _check(self, name: str) -> FileStatistics | None:
        """The source, or None if it is the target. An invalid path is reported before a missing."""
        stopping.check()
        self._source = self._origin.path(self._uris[0])
        missing: StatusError | None = None
        try:
            stat = self.file.stat or self._origin.guards.file(self._source)
        except NotFoundError as error:
            missing = error
        with self._operation(name, self._destination):
            self._target = self._destination.path(self._uris[1])
            try:
                if self._destination.guards.strict or not self.file.found:
                    self._destination.guards.target(self._target)
            except FailedPreconditionError as error:
                raise reworded(error, f"the target: {error}") from error.__cause__
            except NotFoundError as error:
                missing = missing or reworded(error, f"the target: {error}")
        if missing is not None:
            raise missing
        if self._one_backend and self._origin.backend.facts.same_file(self._source, self._target):
            return None
        # A copy onto itself is harmless where writes are atomic, but a rename never is.
        careful = name == "rename" or not self._destination.backend.facts.capabilities.atomic_writes
        if self._one_backend:
            alike = loosely(self._source) == loosely(self._target)
            careful = alike and not self._origin.backend.facts.capabilities.local
        with self._operation(name, self._destination):
            stopping.check()
            careful = careful and self.file.found != "nothing"
            return None if careful and self._two_names_for_one_file(stat) else stat

    def _copy(
        self,
        name: str,
        stat: FileStatistics,
        condition: Condition = ALWAYS,
        like: Access | None = None,
    ) -> FileStatistics:
        """Copies, and returns the version that was copied. ABORTED if one that was listed is gone.
        A copy on the server takes no condition."""
        origin, is_pinned = self._origin, self.file.stat is not None
        if origin.driver == self._destination.driver:
            with fast_path:
                try:
                    self.signature = self._destination.backend.copy(
                        self._source_there(), self._target, stat
                    )
                except NotFoundError:
                    if is_pinned and origin.guards.find(self._source) is None:
                        raise AbortedError("it was deleted after it was listed") from None
                    raise
                self.copied = stat
                return stat
        with contextlib.closing(self._reader(stat)) as reader:
            options = Writing(condition, like=like, limit=self._limit())
            with self._operation(name, self._destination):
                # A disk takes the blocks as they are. A remote writer may spend a request on each.
                gathers = not any(
                    end.backend.facts.capabilities.local for end in (origin, self._destination)
                )
                content = pieces(reader) if gathers else reader.pieces(0, sys.maxsize)
                writer = self._writer(reader.stat, options, condition != ALWAYS)
                self.signature = fill(writer, self._hashed(content) if self._hashing else content)
            self.copied, self._is_confirmed = reader.stat, reader.is_confirmed
            return reader.stat

    def unpublished(self) -> WritableFile:
        """The copy, which appears when it is closed."""
        with self._operation("copy"):
            stat = self._check("copy") or self._origin.guards.file(self._source)
            with contextlib.closing(self._reader(stat)) as reader:
                writer = self._writer(reader.stat, Writing(limit=self._limit()), True)
                file = WritableFile(writer, self._operation("copy", self._destination))
                try:
                    for piece in pieces(reader):
                        file.append(piece)
                except BaseException:
                    file.abort()
                    raise
                return file

    def _reader(self, stat: FileStatistics) -> Reader:
        if self.file.stat is None:
            return self._origin.reader(self._source, True)
        if self.content is not None:
            return BytesReader(self.content, stat)
        return self._origin.pinned_reader(self._source, stat)

    def _limit(self) -> Access | None:
        limit = self._origin.backend.access(self._source)
        is_same_driver = self._origin.driver == self._destination.driver
        return limit if limit is None or is_same_driver else limit.portable()

    def _source_there(self) -> str:
        """The source, for the target's backend. They are in one store."""
        if self._one_backend:
            return self._source
        return self._origin.backend.facts.unmounted(self._source)[1]

    def _writer(self, stat: FileStatistics, options: Writing, is_staged: bool) -> Writer:
        def opened(options: Writing) -> Writer:
            if is_staged:
                return self._destination.staged(self._target).replacing(options)
            return self._destination.backend.write(self._target, options)

        if self._origin.shares_its_store(self._destination):
            # Another driver has credentials of its own, which may not see the source.
            is_other = self._origin.driver != self._destination.driver
            unseen = (PermissionDeniedError, InvalidArgumentError, *ABSENT) if is_other else ()
            with fast_path, contextlib.suppress(*unseen):
                source = self._source_there()
                return opened(replace(options, way=Way.LIKE, stat=stat, source=source))
        return opened(options)

    def _hashed(self, content: Iterable[bytes | memoryview]) -> Iterator[bytes | memoryview]:
        import hashlib

        digest = hashlib.md5(usedforsecurity=False)
        for piece in content:
            digest.update(piece)
            yield piece
        self.md5 = digest.hexdigest()

    def doubts(self, signature: str | None) -> list[tuple[Backend, str]]:
        """The ends at which bytes may have changed unseen. The copy has ``signature``."""
        if self.md5 is None or self.copied is None:
            return []
        copy = FileStatistics(self.copied.length, signature=signature)
        ends = (
            (self._origin.backend, self._source, self.copied, False),
            (self._destination.backend, self._target, copy, True),
        )
        return [
            (backend, path)
            for backend, path, stat, is_upload in ends
            if self._is_in_doubt(backend, stat, is_upload)
        ]

    def _is_in_doubt(self, backend: Backend, stat: FileStatistics, is_upload: bool) -> bool:
        checks = backend.facts.checks_transfers()
        if checks if is_upload else checks is True or self._is_confirmed or not stat.length:
            return False
        if (checksum := stat.signature and backend.facts.checksum(stat)) == self.md5:
            return False
        return checks is not None or len(checksum or "") == len(self.md5 or "")

    def _copy_for_a_move(
        self, stat: FileStatistics, condition: Condition = ALWAYS, like: Access | None = None
    ) -> FileStatistics:
        """The source will be deleted, so what is in doubt is read again, past the cache."""
        down, up = (e.backend.facts.checks_transfers() for e in (self._origin, self._destination))
        self._hashing |= not (down is True and up)
        copied = self._copy("rename", stat, condition, like)
        md5 = self.md5
        if md5 is None and self._crosses_buckets():
            with contextlib.suppress(PermissionDeniedError):  # A role may only write there.
                found = self._destination.guards.find(self._target)
                if found is None or found.length != copied.length:
                    raise DataLossError("the copy is not at the target, so the source stays")
        for backend, path in self.doubts(self.signature):
            for _ in self._hashed(pieces(RangeReader(backend, path))):
                stopping.check()
            if self.md5 != md5:
                raise DataLossError("the copy differs from the source, so the source stays")
        return copied

    def _crosses_buckets(self) -> bool:
        """The conformance suite has one bucket, so it cannot try a driver's copy between two."""
        if self._origin.driver != self._destination.driver:
            return False
        facts, target = self._destination.backend.facts.unmounted(self._target)
        source = self._origin.backend.facts.unmounted(self._source)[1]
        return facts.capabilities.buckets and source.split("/")[0] != target.split("/")[0]

    def delete_source(self, copied: FileStatistics) -> None:
        """Deletes only what was copied: a newer version exists nowhere else."""
        backend, self._source = self._origin.backend, self._origin.path(self._uris[0])
        try:
            stopping.check()
            with fast_path:
                return backend.delete(self._source, copied)
            if not same_version(copied, backend.stat(self._source)):
                raise AbortedError()
            stopping.check()
            backend.delete(self._source)
        except StatusError as status:
            if isinstance(status, AbortedError):
                cause = "the source changed meanwhile, so it stays; the target has its old version"
                raise self._operation("rename").failure(AbortedError(cause)) from None
            if not isinstance(status, ABSENT):
                cause = f"the target is complete, but the source stays: {status}"
                raise self._operation("rename").failure(
                    reworded(status, cause)
                ) from status.__cause__

    def _two_names_for_one_file(self, stat: FileStatistics) -> bool:
        """Two schemes may serve one store, and a store may ignore case or a doubled slash. Then a
        copy and a delete would lose the file. To find out, write a temporary file beside one name
        and look for it beside the other."""
        names = {loosely(path).rpartition("/")[2] for path in (self._source, self._target)}
        twin = self._destination.guards.find(self._target) if len(names) == 1 else None
        if twin is None or twin.length != stat.length:
            return False
        token = os.urandom(6).hex()
        watched, written = (
            f"{folder}{layouts.OURS}{name}.{token}.probe"
            for folder, name in map(layouts.split, (self._source, self._target))
        )
        self._destination.guards.put(written, [])
        try:
            return self._origin.guards.find(watched) is not None
        finally:
            self._destination.backend.delete(written)
