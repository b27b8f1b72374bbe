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
    changed,
    same_version,
)
from tfvfs.status import AbortedError, DataLossError, InternalError, NotFoundError
from tfvfs.status._errors import IsDirectoryError, NotDirectoryError

OPENING_BYTES = 256 << 10
_OPENING_ATTEMPTS = 4


def as_body(data: bytes | Body) -> Body:
    return io.BytesIO(data) if isinstance(data, bytes | bytearray | memoryview) else data


def read_up_to(body: Body, size: int) -> bytes:
    pieces = []
    while size > 0 and (piece := body.read(size)):
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


class DirectBody:
    """One of our own bodies, which can fill a buffer with no copy in between.

    A class, not a method to look for: a plugin's body may inherit or forward such a method, which
    would then bypass what its ``read`` does to the bytes.
    """

    def read_into(self, view: memoryview) -> int:
        raise NotImplementedError


def read_into(body: Body, view: memoryview) -> int:
    """One read, into ``view``."""
    if isinstance(body, DirectBody):
        return body.read_into(view)
    data = memoryview(body.read(len(view)) or b"").cast("B")
    if len(data) > len(view):
        raise InternalError(f"a body gave {len(data)} bytes where {len(view)} were asked for")
    view[: len(data)] = data
    return len(data)


def drain(data: bytes | Body, size: int) -> bytes:
    """Exactly ``size`` bytes. A reply that ends sooner is never taken for the end of the file."""
    with contextlib.closing(as_body(data)) as body:
        content = read_up_to(body, size)
    if len(content) != size:
        raise DataLossError(f"the backend gave {len(content)} bytes where {size} were due")
    return content


def reported_stat(chunk: Chunk) -> FileStatistics:
    if chunk.stat is None:
        raise InternalError("the driver declares conditional_reads, but its Chunk has no stat")
    return chunk.stat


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
        condition = Condition(if_none_match=known.signature if known else None)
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
    if known and stat.signature is not None and same_version(stat, known):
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
            body = io.BytesIO(content)
            now = driver.stat(path)
    except (NotFoundError, IsDirectoryError, NotDirectoryError) as error:
        raise changed() from error.__cause__
    if not same_version(stat, now):
        body.close()
        raise changed()
    return body


class RangeReader(Reader):
    """Asks the driver for each read, with no cache in between."""

    def __init__(self, driver: Driver, path: str) -> None:
        self._driver = driver
        self._path = path
        self.stat, head = open_version(driver, path, None)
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
