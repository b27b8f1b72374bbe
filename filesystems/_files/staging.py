"""Where a WritableFile's bytes go, and how a store of whole files is made to append."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from typing import IO

from tfvfs._system import stopping
from tfvfs.filesystems._driver import (
    ALWAYS,
    Condition,
    Driver,
    FileStatistics,
    Reader,
    SpooledWriter,
    Writer,
    same_version,
)
from tfvfs.status import AbortedError, AlreadyExistsError, NotFoundError, UnimplementedError

_GATHER_BYTES = 64 << 10
_COPY_BYTES = 8 << 20


class Sink:
    """The backend of a WritableFile. After a failure only ``abort`` is called."""

    position = 0
    signature: str | None = None
    """That of the version that was published last, if the store gave one."""
    in_place = False
    """Every write is seen at once, so there is nothing to publish or to lose."""

    def write(self, data: memoryview) -> None:
        raise NotImplementedError

    def sync(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def abort(self) -> None:
        raise NotImplementedError


def pieces(reader: Reader) -> Iterator[bytes]:
    """All of a file, in bounded memory."""
    offset = 0
    while data := reader.read(offset, _COPY_BYTES):
        yield data
        offset += len(data)


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_COPY_BYTES), b"")


def write_whole(
    driver: Driver, path: str, condition: Condition, content: Iterable[bytes]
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


def discard(writer: Writer | Sink) -> None:
    """Aborts a writer on the way out of a failure, which stays the one to report."""
    with contextlib.suppress(Exception):
        writer.abort()


def _lost_race() -> AbortedError:
    return AbortedError(
        "another client changed the file, so what was appended since the last sync was not "
        "published; open it and append again"
    )


class StagedSink(Sink):
    """Publishes through a driver's Writer. Appending replaces the version that it continues."""

    def __init__(self, driver: Driver, path: str) -> None:
        self._driver = driver
        self._path = path
        self._writer: Writer | None = None
        self._gathered = bytearray()
        self._appending = False
        self._published: FileStatistics | None = None

    @classmethod
    def replacing(cls, driver: Driver, path: str, condition: Condition) -> "StagedSink":
        sink = cls(driver, path)
        sink._writer = driver.open_write(path, condition)
        return sink

    @classmethod
    def appending(cls, driver: Driver, path: str, stat: FileStatistics | None) -> "StagedSink":
        if stat is None:
            exclusive = driver.capabilities.exclusive_create
            sink = cls.replacing(driver, path, Condition(if_absent=exclusive))
        else:
            sink = cls(driver, path)
            sink._published = stat
            sink.position = stat.length
        sink._appending = True
        return sink

    def write(self, data: memoryview) -> None:
        if len(self._gathered) + len(data) <= _GATHER_BYTES:
            self._gathered += data
        else:
            self._pass_on().write(data)
        self.position += len(data)

    def sync(self) -> None:
        if self._writer is None and not self._gathered:
            return
        signature = self._commit()
        if signature is not None:
            self._published = FileStatistics(self.position, signature=signature)
        else:
            self._published = dataclasses.replace(self._stat(), length=self.position)
        self._appending = True

    def close(self) -> None:
        if self._writer is not None or self._gathered:
            self._commit()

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
        if self._published is not None and not same_version(self._published, self._stat()):
            raise _lost_race()
        stopping.check()
        try:
            signature = writer.commit()
        except AlreadyExistsError:
            if self._appending:
                raise _lost_race() from None
            raise
        self._writer, self.signature = None, signature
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
            with contextlib.closing(driver._open_reader(path, True)) as reader:
                if not same_version(reader.stat, stat):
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
