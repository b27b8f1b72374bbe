"""What the GCS and Azure drivers share: a client that fsspec's backend has set up."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Mapping
from typing import IO, Any, Literal

from tfvfs.filesystems import (
    Checker,
    CommitOnce,
    Condition,
    FileStatistics,
    ObjectStoreDriver,
    SpooledWriter,
    Writer,
)
from tfvfs.filesystems._drivers.checksums import Checksums
from tfvfs.filesystems._drivers.fsspec import errors
from tfvfs.filesystems._drivers.fsspec.options import BackendDriver
from tfvfs.filesystems._drivers.recent import Recent
from tfvfs.status import Code

PART_BYTES = 8 << 20
_SLOWEST = 32 << 10  # Bytes a second.
TOKEN = "tfvfs_token"
"""The metadata key that holds an object's ``write_id``."""


class CloudDriver(ObjectStoreDriver, BackendDriver):
    capabilities = dataclasses.replace(
        ObjectStoreDriver.capabilities, exclusive_create=True, conditional_writes=True
    )
    _timeout: float

    def __init__(self) -> None:
        self._checksums = Checksums()
        self._written = Recent[str, tuple[str | None, Mapping[str, Any]]](1024)
        """The signature and attributes of recent writes, so that a log's flush is one request."""

    def classify(self, error: Exception) -> Code | None:
        code = errors.classify(error)
        if code is Code.UNAUTHENTICATED:
            self._instances.renew()  # The next call looks for credentials again.
        return code

    def checks_transfers(self) -> bool | Literal["uploads"]:
        return "uploads" if "http://" in (self.store_id() or "") else True

    def stat(self, path: str) -> FileStatistics:
        self._written.pop(path, None)  # Another client may have changed its attributes.
        return super().stat(path)

    def download_checker(self, path: str, stat: FileStatistics) -> Checker | None:
        return self._checksums.checker(path, stat)

    def put(self, path: str, content: IO[bytes], condition: Condition, write_id: str) -> str:
        return self._put(path, content, condition, write_id, {})

    def open_rewrite(self, path: str, stat: FileStatistics) -> Writer:
        return self.open_like(path, stat, path, Condition(if_match=stat.signature))

    def open_like(
        self, source: str, stat: FileStatistics, target: str, condition: Condition
    ) -> Writer:
        signature, attributes = self._written.get(source, (None, {}))
        if signature is None or signature != stat.signature:
            attributes = self._attributes(source, stat)
        return self._writer(target, condition, attributes)

    def open_write(self, path: str, condition: Condition) -> Writer:
        return self._writer(path, condition, {})

    def _writer(self, path: str, condition: Condition, attributes: Mapping[str, Any]) -> Writer:
        once = CommitOnce(self, path, condition)

        def publish(content: IO[bytes]) -> str | None:
            put = functools.partial(self._put, path, content, condition, once.write_id, attributes)
            self._written.put(path, (signature := once.run(put), attributes))
            return signature

        return SpooledWriter(publish)

    def _attributes(self, path: str, stat: FileStatistics) -> Mapping[str, Any]:
        """What the store knows of that version besides its bytes. ABORTED if it is gone."""
        raise NotImplementedError

    def _put(
        self,
        path: str,
        content: IO[bytes],
        condition: Condition,
        write_id: str,
        attributes: Mapping[str, Any],
    ) -> str:
        raise NotImplementedError

    def _deadline(self, size: int) -> float:
        """For a whole transfer. The clients notice only silence, and only while they read."""
        return 2 * self._timeout + size / _SLOWEST


def size_of(content: IO[bytes]) -> int:
    size = content.seek(0, os.SEEK_END)
    content.seek(0)
    return size


def md5_of(content: IO[bytes]) -> bytes:
    md5 = hashlib.md5(usedforsecurity=False)
    while part := content.read(PART_BYTES):
        md5.update(part)
    content.seek(0)
    return md5.digest()
