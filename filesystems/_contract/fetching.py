"""The two reads that keep the Freshness rules: opening a file, and a range of that version."""

import contextlib
import io
import re

from tfvfs._system import starting_again
from tfvfs.filesystems._backend import Backend, Opening
from tfvfs.filesystems._driver import Body, Chunk, Condition, FileStatistics, Reader
from tfvfs.filesystems._toolkit import as_body, changed, drain, read_up_to, same_version
from tfvfs.status import InternalError, IsDirectoryError
from tfvfs.status._internal import ABSENT

_OPENING_ATTEMPTS = 4
_NEWEST = Opening()
_KNOWN_ETAG = re.compile(r'"([0-9a-f]{32}(-\d+)?|0x[0-9A-F]+)"')  # An MD5, or Azure's counter.


def reported_stat(chunk: Chunk) -> FileStatistics:
    if chunk.stat is None:
        raise InternalError("the driver declares conditional_reads, but its Chunk has no stat")
    return chunk.stat


class RemoteFile:
    """One path of a backend that is read by ranges."""

    OPENING_BYTES = 256 << 10

    def __init__(
        self, backend: Backend, path: str, or_older: bool = False, start: Chunk | None = None
    ) -> None:
        self.backend, self.path, self.or_older, self.start = backend, path, or_older, start

    @staticmethod
    def is_retimed(a: FileStatistics, b: FileStatistics) -> bool:
        """Whether two looks at a file gave different times. If its signature is the same, that may
        be one which never changes. A listing and a read may round a time differently."""
        return bool(a.mtime_nsec and b.mtime_nsec and abs(a.mtime_nsec - b.mtime_nsec) >= 10**9)

    @staticmethod
    def version_of(stat: FileStatistics) -> str | None:
        """The signature, to keep bytes under. An ETag of an unknown make may be the same for every
        version, so it counts only together with the time."""
        signature = stat.signature
        if signature and signature[0] == '"' and not _KNOWN_ETAG.fullmatch(signature):
            return f"{signature} {stat.mtime_nsec // 10**9}"
        return signature

    def open(self, known: FileStatistics | None) -> tuple[FileStatistics, bytes | None]:
        """The newest version and its first bytes; None for those if it is still ``known``."""
        if (start := self.start) and start.stat and isinstance(start.data, bytes):
            return start.stat, start.data
        return starting_again(lambda: self._open(known), _OPENING_ATTEMPTS)

    def _open(self, known: FileStatistics | None) -> tuple[FileStatistics, bytes | None]:
        if self.backend.facts.capabilities.conditional_reads:
            condition = Condition(if_none_match=known.signature if known else None, known=known)
            chunk = self.backend.read(self.path, 0, self.OPENING_BYTES, condition)
            if chunk is None:
                if known is None:
                    raise InternalError('the driver answered "unchanged" without being asked')
                return known, None
            stat = reported_stat(chunk)
            return stat, drain(chunk.data, min(stat.length, self.OPENING_BYTES))
        stat = self.backend.stat(self.path)
        if stat.is_directory:
            raise IsDirectoryError("is a directory")
        is_known = known and stat.signature and same_version(stat, known)
        if known and is_known and not self.is_retimed(stat, known):
            return stat, None
        size = min(stat.length, self.OPENING_BYTES)
        return stat, drain(self.fetch(stat, 0, size), size) if size else b""

    def fetch(self, stat: FileStatistics, offset: int, size: int) -> Body:
        """A range that lies inside the version ``stat``. ABORTED if that version is gone."""
        try:
            condition = Condition(if_match=stat.signature, or_older=self.or_older)
            chunk = self.backend.read(self.path, offset, size, condition)
            if chunk is None:
                raise InternalError('the driver answered "unchanged" without being asked')
            body = as_body(chunk.data)
            if self.backend.facts.capabilities.conditional_reads:
                now = reported_stat(chunk)
            else:
                # The second look counts only once the last byte is here.
                with contextlib.closing(body):
                    content = read_up_to(body, size)
                # A server that writes in place can be caught between two versions that look alike.
                if len(content) < size and stat.signature is None:
                    raise changed()
                body = io.BytesIO(content)
                now = self.backend.stat(self.path)
        except (*ABSENT, IsDirectoryError) as error:
            raise changed() from error.__cause__
        if not same_version(stat, now):
            body.close()
            raise changed()
        return body

    def require_readable(self, stat: FileStatistics) -> None:
        """Raises what a read of the file would, at the cost of one byte at most."""
        chunk = self.backend.read(self.path, 0, 1, Condition(if_none_match=stat.signature))
        if chunk is not None:
            with contextlib.closing(as_body(chunk.data)) as body:
                body.read(1)


class RangeReader(Reader):
    """Asks the driver for each read, with no cache in between."""

    def __init__(self, backend: Backend, path: str, options: Opening = _NEWEST) -> None:
        self._file = RemoteFile(backend, path, options.or_older, options.start)
        pinned = options.version
        self.stat, head = (pinned, None) if pinned else self._file.open(None)
        self._head = head or b""

    def read(self, offset: int, size: int) -> bytes:
        size = self.available(offset, size)
        if not size or offset + size <= len(self._head):
            return self._head[offset : offset + size]
        return drain(self._file.fetch(self.stat, offset, size), size)

    def read_into(self, offset: int, view: memoryview) -> int:
        data = self.read(offset, len(view))
        view[: len(data)] = data
        return len(data)
