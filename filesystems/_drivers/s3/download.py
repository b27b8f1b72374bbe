"""HEADs, and ranged, conditional GETs."""

import contextlib
import datetime
import functools
import re
from collections.abc import Sequence

from tfvfs.filesystems import ALWAYS, Body, Chunk, Condition, FileStatistics, Read, as_body, changed
from tfvfs.filesystems._drivers.s3.client import Client
from tfvfs.filesystems._drivers.s3.errors import lacking, not_s3, reply_of
from tfvfs.filesystems._drivers.s3.messages import Request, Response
from tfvfs.status import DataLossError, FailedPreconditionError, StatusError, UnavailableError

_SHORTEST_HASH = 16
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")
_HTTP_DATE = re.compile(r"\w{3}, (\d\d) (\w{3}) (\d{4}) (\d\d:\d\d:\d\d) GMT")
_MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"
_AS_STORED = {"accept-encoding": "gzip"}


@functools.lru_cache(maxsize=4096)
def _seconds(text: str | None) -> int:
    """Of a time in a listing or in a header. 0 if it cannot be read: the ETag names the version."""
    with contextlib.suppress(ValueError, TypeError):
        if text and text[:4].isdigit():
            when = datetime.datetime.fromisoformat(text)
        elif found := _HTTP_DATE.fullmatch(text or ""):  # The general parser is slow to import.
            day, month, year, clock = found.groups()
            month = f"{_MONTHS.index(month) // 3 + 1:02}"
            when = datetime.datetime.fromisoformat(f"{year}-{month}-{day}T{clock}")
        else:
            import email.utils

            when = email.utils.parsedate_to_datetime(text or "")
        return int(when.replace(tzinfo=when.tzinfo or datetime.UTC).timestamp())
    return 0


def statistics(
    client: Client, etag: str | None, modified: str | None, length: int
) -> FileStatistics:
    if not (modified or etag):
        raise not_s3()
    signature = client.etags.signature(etag, length)
    return FileStatistics(length, _seconds(modified) * 10**9, False, signature)


def head(client: Client, path: str, version: str = "") -> tuple[FileStatistics, Response]:
    """The object as it is stored, and the whole reply."""
    query = {"versionId": version} if version else {}
    reply = client.send(Request("head_object", path, query=query))
    if reply.length is None:  # The server would unpack it.
        reply = client.send(Request("head_object", path, _AS_STORED, query))
    if reply.length is None:
        raise lacking("Content-Length")
    return statistics(client, reply.etag, reply.headers.get("last-modified"), reply.length), reply


def _request(path: str, span: str, condition: Condition, as_stored: bool = False) -> Request:
    headers = {"range": span, **(_AS_STORED if as_stored else {})}
    if condition.if_match:
        headers["if-match"] = condition.if_match
    if condition.if_none_match:
        headers["if-none-match"] = condition.if_none_match
    return Request("get_object", path, headers)


def _stored(client: Client, path: str, span: str, condition: Condition) -> Response | None:
    """R2 and GCS unpack an object that is stored with gzip, unless the request accepts gzip. Others
    would pack a plain object for such a request, so it is made only where it has to be."""
    reply = client.send(_request(path, span, condition))
    if reply.status == 304:
        known = condition.known.mtime_nsec // 10**9 if condition.known else 0
        times = {known, _seconds(reply.headers.get("last-modified"))}
        # An ETag that is the same for every version would go on matching.
        return _stored(client, path, span, ALWAYS) if len(times) > 1 and 0 not in times else None
    if _told_length(reply) is not None:
        return reply
    reply.close()
    stat, stored = head(client, path)
    condition = Condition(if_match=condition.if_match)
    reply = client.send(_request(path, span, condition, as_stored=True))
    if _told_length(reply) == stat.length and reply.etag == stored.etag:
        return reply
    reply.close()
    return client.send(_request(path, span, condition))


def _told_length(reply: Response) -> int | None:
    """The object's length, if the reply vouches for it."""
    if match := _CONTENT_RANGE.fullmatch(reply.headers.get("content-range", "")):
        return int(match[2])
    return None if (reply.etag or "").startswith("W/") else reply.length


def get(
    client: Client, path: str, offset: int, length: int, condition: Condition, version: str = ""
) -> Chunk | None:
    """``version`` is the id of an old one."""
    if (known := condition.known) is not None:
        believed = client.etags.signature(known.signature, known.length) or ""
        if len(believed) < _SHORTEST_HASH:  # The reply has to show the length too.
            condition = ALWAYS
    reply: Response | None
    try:
        span = f"bytes={offset}-{offset + length - 1}"
        if version:
            reply = client.send(
                Request("get_object", path, {"range": span}, {"versionId": version})
            )
        else:
            reply = _stored(client, path, span, condition)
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

    body = reply.body or as_body(reply.content)
    try:
        start, size = _extent(client, path, reply)
        if start > offset:
            raise DataLossError(f"the server answered from byte {start} when asked for {offset}")
        stat = statistics(client, reply.etag, reply.headers.get("last-modified"), size)
        _skip(body, min(offset, size) - start)
    except BaseException:
        body.close()
        raise
    return Chunk(body, stat)


def get_batch(client: Client, reads: Sequence[Read]) -> list[Chunk | None]:
    requests = [
        _request(path, f"bytes={offset}-{offset + length - 1}", condition)
        for path, offset, length, condition in reads
    ]
    replies = client.send_batch(requests, max((read.length for read in reads), default=0))
    return [
        _chunk(client, read, reply) if reply else None
        for read, reply in zip(reads, replies, strict=True)
    ]


def _chunk(client: Client, read: Read, reply: Response) -> Chunk | None:
    found, etag = _CONTENT_RANGE.fullmatch(reply.headers.get("content-range", "")), reply.etag
    if not (found and etag and int(found[1]) == read.offset):
        return None
    modified = reply.headers.get("last-modified")
    return Chunk(reply.content, statistics(client, etag, modified, int(found[2])))


def _extent(client: Client, path: str, reply: Response) -> tuple[int, int]:
    """Where in the object the reply starts, and the object's length."""
    if match := _CONTENT_RANGE.fullmatch(reply.headers.get("content-range", "")):
        return int(match[1]), int(match[2])
    if reply.status != 200:
        raise DataLossError("the server sent part of the object without saying which")
    if (length := _told_length(reply)) is not None:  # The server ignored the range.
        return 0, length
    stat, stored = head(client, path)
    if reply.etag == f"W/{stored.etag}" or reply.length not in (None, stat.length):
        raise FailedPreconditionError(
            "the server alters the object, and will not send it as stored"
        )
    if reply.etag != stored.etag:
        raise changed()
    return 0, stat.length


def _skip(body: Body, count: int) -> None:
    while count > 0:
        skipped = len(body.read(min(count, 1 << 20)))
        if not skipped:
            raise UnavailableError("the reply broke off")
        count -= skipped
