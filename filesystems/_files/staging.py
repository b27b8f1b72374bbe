"""How a store of whole files is made to sync and to append."""

import contextlib
import dataclasses
import io
import weakref
from collections.abc import Callable, Iterator
from typing import IO, Self

from tfvfs._system import stopping
from tfvfs.filesystems._backend import Way, Writing
from tfvfs.filesystems._contract.exclusion import Exclusion
from tfvfs.filesystems._contract.guards import Guards
from tfvfs.filesystems._driver import (
    ALWAYS,
    Capabilities,
    Condition,
    FileStatistics,
    Reader,
    Writer,
)
from tfvfs.filesystems._toolkit import SpooledWriter, fill, same_version
from tfvfs.status import (
    AbortedError,
    AlreadyExistsError,
    NotFoundError,
    PermissionDeniedError,
    UnimplementedError,
)

_GATHER_BYTES = 64 << 10
_COPY_BYTES = 8 << 20


def pieces(reader: Reader) -> Iterator[bytes]:
    """All of a file, in bounded memory."""
    offset = 0
    while data := reader.read(offset, _COPY_BYTES):
        yield data
        offset += len(data)


def _taken(promises: Capabilities, condition: Condition) -> Condition:
    """The part of a write's condition that a driver is given."""
    if condition.if_absent and (promises.exclusive_create or promises.best_effort_conditions):
        return condition
    return condition if condition.if_match and promises.conditional_writes else ALWAYS


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_COPY_BYTES), b"")


def _is_still(published: FileStatistics, found: FileStatistics) -> bool:
    # A commit tells a signature and no time, while a look at a young file may tell only a time.
    if found.signature is None and not (published.mtime_nsec or found.is_directory):
        return found.length == published.length
    return same_version(published, found)


def _lost_race() -> AbortedError:
    return AbortedError(
        "the file was changed or deleted meanwhile, so what was appended since the last sync was "
        "not published; open it and append again"
    )


class _OwnCopy:
    """The content so far, so that a writer need not download what it wrote.

    A file that has not been synced may be a huge one that never will be, so it is given up beyond
    what memory holds. That of a file which is ``growing`` goes on in a temporary file.
    """

    def __init__(self, growing: bool = False) -> None:
        self.growing = growing
        self._file: io.BytesIO | io.FileIO = io.BytesIO()

    def add(self, data: memoryview) -> bool:
        """False if the copy is no longer whole."""
        file = self._file
        try:
            if isinstance(file, io.BytesIO) and file.tell() + len(data) > _COPY_BYTES:
                import tempfile

                if not self.growing:
                    return False
                # Unbuffered, so that a forked child has nothing to flush into it.
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close).atexit = False
                return self.add(file.getbuffer()) and self.add(data)
            while data:
                data = data[file.write(data) :]
        except OSError:  # The store still has the content.
            return False
        return True

    def pieces(self) -> Iterator[bytes]:
        self._file.seek(0)
        return _pieces(self._file)


class StagedWriter(Writer):
    """Publishes through a driver's Writer. Appending replaces the version that it continues."""

    def __init__(
        self,
        guards: Guards,
        exclusion: Exclusion,
        path: str,
        reopen: Callable[[FileStatistics], Reader],
    ) -> None:
        self._guards, self._backend, self._exclusion = guards, guards.backend, exclusion
        self._path, self._reopen = path, reopen
        self._condition = self._passed_on = ALWAYS
        self._writer: Writer | None = None
        self._gathered = bytearray()
        self._appending = self._is_ours = self._guarded = False
        self._published: FileStatistics | None = None
        self._length = 0
        self._copy: _OwnCopy | None = None

    def syncing(self) -> Self:
        """A new file, which may be published several times."""
        self._copy = _OwnCopy()
        return self.replacing(Writing())

    def replacing(self, options: Writing) -> Self:
        """It keeps the condition of ``options`` also where the driver does not."""
        self._condition = options.condition
        self._passed_on = _taken(self._backend.facts.capabilities, options.condition)
        options = dataclasses.replace(options, condition=self._passed_on)
        self._writer = self._backend.write(self._path, options)
        return self

    def appending(self, stat: FileStatistics | None) -> Self:
        self._appending, self._published = True, stat
        if stat is None:
            self._copy = _OwnCopy()
            return self.replacing(Writing(Condition(if_absent=True)))
        self.start = self._length = stat.length
        return self

    def write(self, data: memoryview) -> None:
        if len(self._gathered) + len(data) <= _GATHER_BYTES:
            self._gathered += data
        else:
            self._send(self._pass_on(), data)
        self._length += len(data)

    def sync(self) -> None:
        if self._writer is None and not self._gathered:
            return
        signature = self._commit(closing=False)
        if signature is not None:
            self._published = FileStatistics(self._length, signature=signature)
        else:
            self._published = dataclasses.replace(self._stat(), length=self._length)
        self._appending = self._is_ours = True
        if self._copy:
            self._copy.growing = True

    def commit(self) -> str | None:
        signature = self._published.signature if self._published and self._is_ours else None
        if self._writer is not None or self._gathered:
            signature = self._commit(closing=True)
        copy, self._copy = self._copy, None
        if copy and signature and self._appending and self._length <= _COPY_BYTES:
            stat = FileStatistics(self._length, signature=signature)
            self._backend.keep(self._path, stat, lambda: b"".join(copy.pieces()))
        return signature

    def abort(self) -> None:
        writer, self._writer, self._copy = self._writer, None, None
        self._gathered = bytearray()
        if writer is not None:
            writer.abort()

    def _stat(self) -> FileStatistics:
        try:
            return self._backend.stat(self._path)
        except NotFoundError:
            raise _lost_race() from None

    def _commit(self, closing: bool) -> str | None:
        writer, condition = self._pass_on(), self._condition
        if self._published:
            condition = Condition(if_match=self._published.signature)
        lacks_signature = self._published is not None and condition == ALWAYS
        if lacks_signature or self._exclusion.is_needed(self._path, condition):
            return self._exclusion.in_turn(self._path, lambda: self._publish(writer, True))
        # A log's flush trusts a declared condition, so that it costs one request.
        trusts = self._guarded and self._is_ours and not closing
        return self._publish(writer, self._published is not None and not trusts)

    def _check(self) -> None:
        """Raises what the store would, if it kept the condition."""
        if self._published:
            if not _is_still(self._published, self._stat()):
                raise _lost_race()
            return
        if self._passed_on == self._condition:  # The driver looks.
            return
        with contextlib.suppress(PermissionDeniedError):  # A role may write, and not look.
            found = self._guards.find(self._path)
            if self._condition.if_absent and found:
                raise AlreadyExistsError("the file exists")
            if self._condition.if_match not in (None, found and found.signature):
                raise AbortedError("the file was changed since it was read")

    def _publish(self, writer: Writer, checking: bool) -> str | None:
        try:
            if checking:
                self._check()
            stopping.check()
            signature = writer.commit()
        except AlreadyExistsError:
            if self._appending:
                raise _lost_race() from None
            raise
        except AbortedError as error:
            if self._published and not _is_still(self._published, self._stat()):
                raise _lost_race() from error
            raise
        self._writer = None
        return signature

    def _pass_on(self) -> Writer:
        """The writer, once it has all that was gathered."""
        writer = self._writer or self._continue()
        if self._gathered:
            gathered, self._gathered = self._gathered, bytearray()
            self._send(writer, memoryview(gathered))
        return writer

    def _send(self, writer: Writer, data: memoryview) -> None:
        writer.write(data)
        if self._copy and not self._copy.add(data):
            self._copy = None

    def _continue(self) -> Writer:
        stat, self._guarded = self._published, False
        assert stat is not None
        try:
            with contextlib.suppress(UnimplementedError):
                self._writer = self._backend.write(self._path, Writing(way=Way.APPEND, stat=stat))
                self._copy = None
                return self._writer
            if self._copy:
                writer = self._writer = self._rewriter(stat)
                for piece in self._copy.pieces():
                    writer.write(memoryview(piece))
                return writer
            with contextlib.closing(self._reopen(stat)) as reader:
                if not _is_still(stat, reader.stat):
                    raise _lost_race()
                writer = self._writer = self._rewriter(stat)
                self._copy = _OwnCopy(growing=True)
                for piece in pieces(reader):
                    self._send(writer, memoryview(piece))
                return writer
        except (NotFoundError, AbortedError):
            raise _lost_race() from None

    def _rewriter(self, stat: FileStatistics) -> Writer:
        backend, path, writer = self._backend, self._path, None
        with contextlib.suppress(UnimplementedError):
            writer = backend.write(path, Writing(way=Way.REWRITE, stat=stat))
        self._guarded = backend.facts.capabilities.conditional_writes and stat.signature is not None
        condition = Condition(if_match=stat.signature) if self._guarded else ALWAYS
        if writer is not None or backend.facts.capabilities.atomic_writes:
            return writer or backend.write(path, Writing(condition))
        # Its writer may truncate the file that is still to be read.
        return SpooledWriter(
            lambda file: fill(backend.write(path, Writing(condition)), _pieces(file))
        )
