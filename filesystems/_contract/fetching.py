"""The two reads that keep the Freshness rules: opening a file, and a range of that version."""

import contextlib
import io

from tfvfs.filesystems._driver import (
    Body,
    Chunk,
    Condition,
    Driver,
    FileStatistics,
    Reader,
    as_body,
    changed,
    drain,
    read_up_to,
    same_version,
)
from tfvfs.status import AbortedError, InternalError, NotFoundError
from tfvfs.status._internal import IsDirectoryError, NotDirectoryError

OPENING_BYTES = 256 << 10
_OPENING_ATTEMPTS = 4


def reported_stat(chunk: Chunk) -> FileStatistics:
    if chunk.stat is None:
        raise InternalError("the driver declares conditional_reads, but its Chunk has no stat")
    return chunk.stat


def is_retimed(a: FileStatistics, b: FileStatistics) -> bool:
    """Whether two looks at a file gave different times. If its signature is the same, that may be
    one which never changes. A listing and a read may round a time differently."""
    return bool(a.mtime_nsec and b.mtime_nsec and abs(a.mtime_nsec - b.mtime_nsec) >= 10**9)


def open_version(
    driver: Driver, path: str, known: FileStatistics | None
) -> tuple[FileStatistics, bytes | None]:
    """The newest version and its first bytes; None for those if it is still ``known``."""
    for _ in range(_OPENING_ATTEMPTS - 1):
        with contextlib.suppress(AbortedError):  # Nothing is handed out yet, so start again.
            return _open_once(driver, path, known)
    return _open_once(driver, path, known)


def _open_once(
    driver: Driver, path: str, known: FileStatistics | None
) -> tuple[FileStatistics, bytes | None]:
    if driver.capabilities.conditional_reads:
        condition = Condition(if_none_match=known.signature if known else None, known=known)
        chunk = driver.read(path, 0, OPENING_BYTES, condition)
        if chunk is None:
            if known is None:
                raise InternalError('the driver answered "unchanged" without being asked')
            return known, None
        stat = reported_stat(chunk)
        return stat, drain(chunk.data, min(stat.length, OPENING_BYTES))
    stat = driver.stat(path)
    if stat.is_directory:
        raise IsDirectoryError("is a directory")
    if known and stat.signature and same_version(stat, known) and not is_retimed(stat, known):
        return stat, None
    size = min(stat.length, OPENING_BYTES)
    return stat, drain(fetch(driver, path, stat, 0, size), size) if size else b""


def fetch(driver: Driver, path: str, stat: FileStatistics, offset: int, size: int) -> Body:
    """A range that lies inside the version ``stat``. ABORTED if that version is gone."""
    try:
        chunk = driver.read(path, offset, size, Condition(if_match=stat.signature))
        if chunk is None:
            raise InternalError('the driver answered "unchanged" without being asked')
        body = as_body(chunk.data)
        if driver.capabilities.conditional_reads:
            now = reported_stat(chunk)
        else:
            # The second look counts only once the last byte is here.
            with contextlib.closing(body):
                content = read_up_to(body, size)
            # A server that writes in place can be caught between two versions that look alike.
            if len(content) < size and stat.signature is None:
                raise changed()
            body = io.BytesIO(content)
            now = driver.stat(path)
    except (NotFoundError, IsDirectoryError, NotDirectoryError) as error:
        raise changed() from error.__cause__
    if not same_version(stat, now):
        body.close()
        raise changed()
    return body


def try_reading(driver: Driver, path: str, stat: FileStatistics) -> None:
    """Raises what a read of the file would, at the cost of one byte at most."""
    if (chunk := driver.read(path, 0, 1, Condition(if_none_match=stat.signature))) is not None:
        with contextlib.closing(as_body(chunk.data)) as body:
            body.read(1)


class RangeReader(Reader):
    """Asks the driver for each read, with no cache in between."""

    def __init__(self, driver: Driver, path: str, pinned: FileStatistics | None = None) -> None:
        self._driver = driver
        self._path = path
        self.stat, head = (pinned, None) if pinned else open_version(driver, path, None)
        self._head = head or b""

    def read(self, offset: int, size: int) -> bytes:
        size = self.available(offset, size)
        if not size or offset + size <= len(self._head):
            return self._head[offset : offset + size]
        return drain(fetch(self._driver, self._path, self.stat, offset, size), size)

    def read_into(self, offset: int, view: memoryview) -> int:
        data = self.read(offset, len(view))
        view[: len(data)] = data
        return len(data)
