"""How a store of whole files is made to sync and to append."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Self

from tfvfs._system import stopping
from tfvfs.filesystems._driver import (
    ALWAYS,
    Condition,
    Driver,
    FileStatistics,
    Reader,
    SpooledWriter,
    Writer,
    discard,
    same_version,
)
from tfvfs.status import AbortedError, AlreadyExistsError, NotFoundError, UnimplementedError

_GATHER_BYTES = 64 << 10
_COPY_BYTES = 8 << 20


def pieces(reader: Reader) -> Iterator[bytes]:
    """All of a file, in bounded memory."""
    offset = 0
    while data := reader.read(offset, _COPY_BYTES):
        yield data
        offset += len(data)


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_COPY_BYTES), b"")


def write_whole(
    driver: Driver, path: str, condition: Condition, content: Iterable[bytes | memoryview]
) -> str | None:
    writer = driver.open_write(path, condition)
    try:
        for piece in content:
            stopping.check()
            writer.write(memoryview(piece))
        stopping.check()
        return writer.commit()
    except BaseException:
        discard(writer)
        raise


def takes_if_absent(driver: Driver) -> bool:
    return driver.capabilities.exclusive_create or driver.capabilities.best_effort_conditions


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


class StagedWriter(Writer):
    """Publishes through a driver's Writer. Appending replaces the version that it continues."""

    def __init__(self, driver: Driver, path: str, reopen: Callable[[], Reader]) -> None:
        self._driver, self._path, self._reopen = driver, path, reopen
        self._writer: Writer | None = None
        self._gathered = bytearray()
        self._appending = False
        self._published: FileStatistics | None = None
        self._length = 0

    def replacing(self, condition: Condition) -> Self:
        self._writer = self._driver.open_write(self._path, condition)
        return self

    def appending(self, stat: FileStatistics | None) -> Self:
        self._appending, self._published = True, stat
        if stat is None:
            return self.replacing(Condition(if_absent=takes_if_absent(self._driver)))
        self.start = self._length = stat.length
        return self

    def write(self, data: memoryview) -> None:
        if len(self._gathered) + len(data) <= _GATHER_BYTES:
            self._gathered += data
        else:
            self._pass_on().write(data)
        self._length += len(data)

    def sync(self) -> None:
        if self._writer is None and not self._gathered:
            return
        signature = self._commit()
        if signature is not None:
            self._published = FileStatistics(self._length, signature=signature)
        else:
            self._published = dataclasses.replace(self._stat(), length=self._length)
        self._appending = True

    def commit(self) -> str | None:
        return self._commit() if self._writer is not None or self._gathered else None

    def abort(self) -> None:
        writer, self._writer = self._writer, None
        self._gathered = bytearray()
        if writer is not None:
            writer.abort()

    def _stat(self) -> FileStatistics:
        try:
            return self._driver.stat(self._path)
        except NotFoundError:
            raise _lost_race() from None

    def _commit(self) -> str | None:
        writer = self._pass_on()
        # Narrows the race on a backend that takes no condition, or ignores it.
        if self._published is not None and not _is_still(self._published, self._stat()):
            raise _lost_race()
        stopping.check()
        try:
            signature = writer.commit()
        except AlreadyExistsError:
            if self._appending:
                raise _lost_race() from None
            raise
        self._writer = None
        return signature

    def _pass_on(self) -> Writer:
        """The writer, once it has all that was gathered."""
        writer = self._writer or self._continue()
        if self._gathered:
            gathered, self._gathered = self._gathered, bytearray()
            writer.write(memoryview(gathered))
        return writer

    def _continue(self) -> Writer:
        driver, path, stat = self._driver, self._path, self._published
        assert stat is not None
        try:
            with contextlib.suppress(UnimplementedError):
                self._writer = driver.open_append(path, stat)
                return self._writer
            with contextlib.closing(self._reopen()) as reader:
                if not _is_still(stat, reader.stat):
                    raise _lost_race()
                guarded = driver.capabilities.conditional_writes
                condition = Condition(if_match=stat.signature) if guarded else ALWAYS
                if driver.capabilities.atomic_writes:
                    self._writer = driver.open_write(path, condition)
                else:  # Its writer may truncate the file that is still to be read.
                    self._writer = SpooledWriter(
                        lambda file: write_whole(driver, path, condition, _pieces(file))
                    )
                for piece in pieces(reader):
                    self._writer.write(memoryview(piece))
                return self._writer
        except (NotFoundError, AbortedError):
            raise _lost_race() from None
