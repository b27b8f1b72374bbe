"""The checksums that a reply's headers give for a whole file, for downloads without TLS."""

import base64
import contextlib
import hashlib
import re
from collections.abc import Mapping
from typing import Any

from tfvfs.filesystems import Checker, FileStatistics
from tfvfs.filesystems._drivers.recent import Recent

_NAMED = re.compile(r"(md5|sha-256|crc32c)=:?([A-Za-z0-9+/]+=*)", re.IGNORECASE)
_SIZES = {"md5": 16, "sha-256": 32, "crc32c": 4}
_REMEMBERED = 4096


def in_headers(headers: Mapping[str, str], is_whole: bool) -> tuple[str, bytes] | None:
    """The name and the value of one. ``Content-MD5`` is that of the reply's own range."""
    names = ("x-goog-hash", "repr-digest", "digest")
    texts = [value for name, value in headers.items() if name.lower() in names]
    if is_whole and "Content-MD5" in headers:
        texts.append(f"md5={headers['Content-MD5']}")
    for name, text in _NAMED.findall(" ".join(texts)):
        with contextlib.suppress(ValueError):
            if len(value := base64.b64decode(text)) == _SIZES[name.lower()]:
                return name.lower(), value
    return None


class Checksums:
    """Those of the versions that a driver has lately read."""

    def __init__(self) -> None:
        self._known = Recent[object, tuple[str, bytes] | None](_REMEMBERED)

    def note(self, path: str, stat: FileStatistics, checksum: tuple[str, bytes] | None) -> None:
        self._known.put(_version(path, stat), checksum)

    def checker(self, path: str, stat: FileStatistics) -> Checker | None:
        checksum = self._known.get(_version(path, stat))
        return _Checker(*checksum) if checksum else None


def _version(path: str, stat: FileStatistics) -> object:
    return path, stat.length, stat.signature or stat.mtime_nsec


class _Checker:
    def __init__(self, name: str, expected: bytes) -> None:
        self._expected = expected
        self._hash: Any = None
        self._crc = 0
        if name != "crc32c":
            self._hash = hashlib.new(name.replace("-", ""), usedforsecurity=False)

    def update(self, data: bytes | memoryview, /) -> None:
        if self._hash is not None:
            self._hash.update(data)
        else:
            from crc32c import crc32c

            self._crc = crc32c(data, self._crc)

    def is_damaged(self) -> bool:
        found = self._crc.to_bytes(4) if self._hash is None else self._hash.digest()
        return bool(found != self._expected)
