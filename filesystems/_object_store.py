"""What the GCS and Azure drivers share: prefixes as directories, and commits that land once."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, TypeVar

from tfvfs.filesystems._driver import (
    DIRECTORY,
    Capabilities,
    Condition,
    FileStatistics,
    SpooledWriter,
    Writer,
    changed,
)
from tfvfs.filesystems._drivers.fsspec import errors
from tfvfs.filesystems._drivers.fsspec.instances import Instances
from tfvfs.filesystems._drivers.fsspec.options import BackendDriver
from tfvfs.filesystems._layers.backoff import LOWEST_RATE, RetryPolicy
from tfvfs.status import AlreadyExistsError, Code, NotFoundError

T = TypeVar("T")

PART_BYTES = 8 << 20
TOKEN = "tfvfs_token"
"""The metadata key by which a writer knows its own object."""


@dataclass(frozen=True)
class Head:
    stat: FileStatistics
    token: str | None


class ObjectDriver(BackendDriver):
    capabilities = Capabilities(
        object_store=True,
        buckets=True,
        conditional_reads=True,
        consistent_reads=True,
        atomic_writes=True,
        exclusive_create=True,
        conditional_writes=True,
    )
    _timeout: float
    _instances: Instances

    def _head(self, path: str) -> Head:
        """The object of exactly this name, or NOT_FOUND."""
        raise NotImplementedError

    def _has_keys_under(self, path: str) -> bool:
        """NOT_FOUND if there is no such bucket."""
        raise NotImplementedError

    def _upload(self, path: str, content: IO[bytes], condition: Condition, token: str) -> str:
        """Creates or replaces the object, with the token in its metadata; gives its signature."""
        raise NotImplementedError

    def classify(self, error: Exception) -> Code | None:
        code = errors.classify(error)
        if code is Code.UNAUTHENTICATED:
            self._instances.renew()  # The next call looks for credentials again.
        return code

    def _retry(self, call: Callable[[], T]) -> T:
        """For the requests inside a commit or a listing, which no layer can repeat one by one."""
        return (self._retry_policy or RetryPolicy()).run(self, call)

    def _deadline(self, size: int) -> float:
        """For a whole transfer. The clients notice only silence, and only while they read."""
        return 2 * self._timeout + size / LOWEST_RATE

    def _find(self, path: str) -> Head | None:
        try:
            return self._head(path)
        except Exception as error:
            if self.classify(error) is not Code.NOT_FOUND:
                raise
            return None

    def stat(self, path: str) -> FileStatistics:
        if self._is_root(path):
            self._has_keys_under(path)
            return DIRECTORY
        if head := self._find(path):
            return head.stat
        if self._has_keys_under(path):
            return DIRECTORY
        raise NotFoundError("no such file or directory")

    def _stat_link(self, path: str) -> FileStatistics:
        return self.stat(path)

    def open_write(self, path: str, condition: Condition) -> Writer:
        token = os.urandom(16).hex()
        tried = False

        def landed() -> str | None:
            try:
                head = self._find(path)
            except Exception as error:
                if self.classify(error) is not Code.PERMISSION_DENIED:  # It may only write.
                    raise
                return None
            return head.stat.signature if head and head.token == token else None

        def publish(content: IO[bytes]) -> str | None:
            nonlocal tried
            if tried and (signature := landed()):  # Only the reply was lost.
                return signature
            tried = True
            try:
                return self._upload(path, content, condition, token)
            except Exception as error:
                code = self.classify(error)
                gone = code is Code.NOT_FOUND and condition.if_match is not None
                if code not in (Code.ABORTED, Code.ALREADY_EXISTS) and not gone:
                    raise
                if signature := landed():
                    return signature
                lost = AlreadyExistsError("the file exists") if condition.if_absent else changed()
                raise lost from error

        return SpooledWriter(publish)


def size_of(content: IO[bytes]) -> int:
    size = content.seek(0, os.SEEK_END)
    content.seek(0)
    return size
