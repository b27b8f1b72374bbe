"""Ranged, conditional GETs."""

import re
import time
from typing import Any

from tfvfs.filesystems._driver import (
    ALWAYS,
    Body,
    BufferBody,
    Chunk,
    Condition,
    FileStatistics,
    changed,
)
from tfvfs.filesystems._drivers.s3.client import Client, signature_of, split
from tfvfs.filesystems._drivers.s3.errors import field, not_s3, reply_of, translated
from tfvfs.status import DataLossError, FailedPreconditionError, StatusError, UnavailableError

_SHORTEST_HASH = 16
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")


def statistics(client: Client, reply: Any, length: int) -> FileStatistics:
    modified = reply.get("LastModified")
    if not modified and not reply.get("ETag"):
        raise not_s3()
    mtime = int(modified.timestamp()) * 10**9 if modified else 0
    signature = client.etags.signature(_etag(reply), length)
    return FileStatistics(length, mtime, False, signature)


def head(client: Client, path: str) -> tuple[FileStatistics, Any]:
    """The object as it is stored, and the whole reply."""
    reply = client.call("head_object", **split(path))
    if "ContentLength" not in reply:  # The server would unpack it.
        reply = client.call("head_object", **split(path), AcceptEncoding="gzip")
    return statistics(client, reply, field(reply, "ContentLength")), reply


def _stored(client: Client, path: str, span: str, condition: Condition) -> Any:
    """R2 and GCS unpack an object that is stored with gzip, unless the request accepts gzip. Others
    would pack a plain object for such a request, so it is made only where it has to be."""
    reply = client.get(split(path), span, condition)
    if reply["ResponseMetadata"]["HTTPStatusCode"] == 304:
        known, modified = condition.known, reply.get("LastModified")
        times = {known.mtime_nsec // 10**9, int(modified.timestamp())} if known and modified else {}
        # An ETag that is the same for every version would go on matching.
        return _stored(client, path, span, ALWAYS) if len(times) > 1 and 0 not in times else None
    if _told_length(reply) is not None:
        return reply
    reply["Body"].close()
    stat, stored = head(client, path)
    condition = Condition(if_match=condition.if_match)
    reply = client.get(split(path), span, condition, AcceptEncoding="gzip")
    if _told_length(reply) == stat.length and _etag(reply) == _etag(stored):
        return reply
    reply["Body"].close()
    return client.get(split(path), span, condition)


def _etag(reply: Any) -> str | None:
    return signature_of(reply.get("ETag"))


def _told_length(reply: Any) -> int | None:
    """The object's length, if the reply vouches for it."""
    if match := _CONTENT_RANGE.fullmatch(reply.get("ContentRange", "")):
        return int(match[2])
    weak = (reply.get("ETag") or "").startswith("W/")
    return None if weak else reply.get("ContentLength")


def get(client: Client, path: str, offset: int, length: int, condition: Condition) -> Chunk | None:
    if (known := condition.known) is not None:
        believed = client.etags.signature(known.signature, known.length) or ""
        if len(believed) < _SHORTEST_HASH:  # The reply has to show the length too.
            condition = ALWAYS
    try:
        reply = _stored(client, path, f"bytes={offset}-{offset + length - 1}", condition)
    except StatusError as error:
        status = reply_of(error)[0]
        if status == 412:
            raise changed() from error.__cause__
        if status != 416:
            raise
        stat = head(client, path)[0]  # No range fits in an empty object.
        if stat.length > offset:
            raise changed() from error.__cause__
        return Chunk(b"", stat)
    if reply is None:
        return None

    stream: Body = reply["Body"]
    body = stream if isinstance(stream, BufferBody) else _BotocoreBody(stream)
    try:
        start, size = _extent(client, path, reply)
        if start > offset:
            raise DataLossError(f"the server answered from byte {start} when asked for {offset}")
        stat = statistics(client, reply, size)
        _skip(body, min(offset, size) - start)
    except BaseException:
        body.close()
        raise
    return Chunk(body, stat)


def _extent(client: Client, path: str, reply: Any) -> tuple[int, int]:
    """Where in the object the reply starts, and the object's length."""
    if match := _CONTENT_RANGE.fullmatch(reply.get("ContentRange", "")):
        return int(match[1]), int(match[2])
    if reply["ResponseMetadata"]["HTTPStatusCode"] != 200:
        raise DataLossError("the server sent part of the object without saying which")
    if (length := _told_length(reply)) is not None:  # The server ignored the range.
        return 0, length
    (stat, stored), etag = head(client, path), _etag(reply)
    if etag == f"W/{_etag(stored)}" or reply.get("ContentLength", stat.length) != stat.length:
        raise FailedPreconditionError(
            "the server alters the object, and will not send it as stored"
        )
    if etag != _etag(stored):
        raise changed()
    return 0, stat.length


def _skip(body: Body, count: int) -> None:
    while count > 0:
        skipped = len(body.read(min(count, 1 << 20)))
        if not skipped:
            raise UnavailableError("the reply broke off")
        count -= skipped


class _BotocoreBody:
    """The stored bytes: botocore leaves any Content-Encoding as it is."""

    def __init__(self, stream: Any) -> None:
        self.close = stream.close
        # botocore's read waits for all that was asked, however slowly it comes. That of urllib3,
        # under it, can give what has arrived.
        self._read = getattr(getattr(stream, "_raw_stream", None), "read1", stream.read)
        self._failure: Exception | None = None

    def read(self, size: int, /) -> bytes:
        """Gathers TLS's small records for a moment. The bytes before a failure come first."""
        pieces: list[bytes] = []
        left, deadline = min(size, 1 << 20), time.monotonic() + 0.25
        try:
            while left and not self._failure and (piece := self._read(left)):
                pieces.append(piece)
                left = 0 if time.monotonic() > deadline else left - len(piece)
        except Exception as error:
            self._failure = error
        if self._failure and not pieces:
            raise translated(self._failure) from self._failure
        return b"".join(pieces)
