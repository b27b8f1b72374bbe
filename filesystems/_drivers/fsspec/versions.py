"""Reads a file's statistics, and its signature, out of what a backend calls its info."""

import contextlib
import email.utils
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from tfvfs.filesystems import DIRECTORY, FileStatistics
from tfvfs.filesystems._drivers.etags import is_telling
from tfvfs.status import UnimplementedError

_TAGS = ("generation", "md5hash", "md5", "sha", "blob_id", "hex", "crc")
_TIMES = ("mtime", "lastmodified", "last_modified", "updated", "modified", "modify")
_SETTLED_NSEC = 2 * 10**9


def nanoseconds(moment: object) -> int:
    """A time in any of the forms that backends use; 0 if it is in none. No zone means UTC."""
    if isinstance(moment, int | float):
        return int(moment * 1e9)
    if isinstance(moment, str):
        text = moment
        if text[:14].isdigit():  # FTP's 20240131235959.
            text = f"{text[:8]}T{text[8:]}"
        for parse in (datetime.fromisoformat, email.utils.parsedate_to_datetime):
            with contextlib.suppress(ValueError):
                moment = parse(text)
                break
    if not isinstance(moment, datetime):
        return 0
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e6) * 1000


def settled_signature(
    etag: str, size: int, mtime_nsec: int, now_nsec: int, *others: object
) -> str | None:
    """None while a second write could still fall in the same tick of the backend's clock. File
    servers make an ETag of the mtime, so it counts only once that does."""
    if mtime_nsec and now_nsec - mtime_nsec < _SETTLED_NSEC:
        return None
    if is_telling(etag, size):
        return etag
    return "-".join(map(str, (mtime_nsec, size, *others))) if mtime_nsec else None


def statistics(info: Mapping[str, Any], asked_nsec: int, strong_etags: bool) -> FileStatistics:
    """``asked_nsec`` is when the request was sent: a slow reply must not age the mtime."""
    if info["type"] == "directory":
        return DIRECTORY
    fields = {key.lower(): value for key, value in info.items() if value is not None}
    if "size" not in fields:
        raise UnimplementedError("the backend does not tell the size of this file")
    size = int(fields["size"])
    mtime = next((nanoseconds(fields[key]) for key in _TIMES if key in fields), 0)
    mtime = mtime or int(fields.get("modificationtime", 0)) * 10**6  # WebHDFS counts in ms.
    etag = str(fields.get("etag") or "")
    tag = next((str(fields[key]) for key in _TAGS if fields.get(key)), None)
    if strong_etags and is_telling(etag, size):
        tag = etag
    elif tag is None:
        identity = fields.get("ino") or fields.get("unique", "")
        tag = settled_signature(etag, size, mtime, asked_nsec, identity)
    return FileStatistics(size, mtime, signature=tag)
