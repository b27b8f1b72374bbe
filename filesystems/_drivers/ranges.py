"""One ranged GET, which gives the stored bytes whatever the server makes of the range."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp
import yarl

from tfvfs.filesystems import DriverContext
from tfvfs.filesystems._drivers import checksums, redirects
from tfvfs.filesystems._drivers.fsspec import versions
from tfvfs.filesystems._drivers.fsspec.errors import reply_error
from tfvfs.status import DataLossError, StatusError

_CONTENT_RANGE = re.compile(r"bytes[ =](\d+)-(\d+)/(\d+)")


@dataclass(frozen=True)
class Reply:
    data: bytes
    """Fewer than are due if the reply broke off. The retry layer asks for the rest."""
    size: int
    headers: Mapping[str, str]
    url: yarl.URL
    checksum: tuple[str, bytes] | None
    """That of the whole file, if the reply gave one and came without TLS."""


def timeouts(seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=None, sock_connect=min(seconds, 5), sock_read=seconds)


async def refusal(response: aiohttp.ClientResponse) -> StatusError:
    """The error for a reply that is not a success, with the reason that a JSON body gives."""
    detail = response.reason or ""
    if response.content_type == "application/json":
        body = await response.content.read(4096)
        if found := re.search(rb'"message":\s*"((?:[^"\\]|\\.)*)"', body):
            detail += f": {found[1].decode(errors='replace')}"
    return reply_error(response.status, detail)


async def get(
    session: aiohttp.ClientSession,
    url: yarl.URL,
    offset: int,
    length: int,
    headers: Mapping[str, str],
    known_nsec: int = 0,
    **options: Any,
) -> Reply | None:
    """None for "not modified". That is not believed of a file whose time is not ``known_nsec``."""
    ranged = {**headers, "Range": f"bytes={offset}-{offset + length - 1}"}
    for sent in (ranged, headers):
        async with redirects.get(session, url, sent, auto_decompress=False, **options) as response:
            if response.status == 304:
                modified = versions.nanoseconds(response.headers.get("Last-Modified"))
                if not known_nsec or modified in (0, known_nsec):
                    return None
                anew = {name: text for name, text in headers.items() if name != "If-None-Match"}
                return await get(session, url, offset, length, anew, **options)
            start, size = 0, response.content_length
            found = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
            if response.status == 206 and found and int(found[1]) <= offset:
                start, size = int(found[1]), int(found[3])
            elif response.status in (206, 416) and sent is ranged:
                continue  # Past the end, or a range that cannot be placed. The whole can be.
            elif response.status == 204:
                size = 0
            elif response.status not in (200, 203):
                raise await refusal(response)
            if size is None:
                data, size = await _measure(response, offset, length)
            else:
                data = await _take(response, offset - start, min(length, size - offset))
            checksum = None
            if response.url.scheme == "http":
                checksum = checksums.in_headers(response.headers, response.content_length == size)
            return Reply(data, size, response.headers, response.url, checksum)
    raise AssertionError("the second request is always answered")


async def _take(response: aiohttp.ClientResponse, skip: int, count: int) -> bytes:
    pieces, pace, then = [], DriverContext.pace(), time.monotonic()
    try:
        while count > 0 and (piece := await response.content.readany()):
            slow = pace.is_too_slow(len(piece), time.monotonic() - then)
            then = time.monotonic()
            piece, skip = piece[skip : skip + count], max(skip - len(piece), 0)
            if piece:
                pieces.append(piece)
                count -= len(piece)
                if slow:
                    break
    except (aiohttp.ClientError, TimeoutError):
        if not pieces:
            raise
    if count > 0 and not pieces:
        raise DataLossError("the server's reply does not hold the range that was asked for")
    return b"".join(pieces)


async def _measure(response: aiohttp.ClientResponse, offset: int, length: int) -> tuple[bytes, int]:
    """The range and the size, out of a body whose length only its end can tell."""
    pieces, size = [], 0
    while piece := await response.content.readany():
        if size < offset + length and size + len(piece) > offset:
            pieces.append(piece[max(offset - size, 0) : offset + length - size])
        size += len(piece)
    return b"".join(pieces), size
