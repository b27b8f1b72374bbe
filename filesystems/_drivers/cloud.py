"""What the GCS and Azure drivers share: a client that fsspec's backend has set up."""

import dataclasses
import os
from typing import IO

from tfvfs._system import LOWEST_RATE
from tfvfs.filesystems._drivers.fsspec import errors
from tfvfs.filesystems._drivers.fsspec.options import BackendDriver
from tfvfs.filesystems._object_store import ObjectStoreDriver
from tfvfs.status import Code

PART_BYTES = 8 << 20
TOKEN = "tfvfs_token"
"""The metadata key that holds an object's ``write_id``."""


class CloudDriver(ObjectStoreDriver, BackendDriver):
    capabilities = dataclasses.replace(
        ObjectStoreDriver.capabilities, exclusive_create=True, conditional_writes=True
    )
    _timeout: float

    def classify(self, error: Exception) -> Code | None:
        code = errors.classify(error)
        if code is Code.UNAUTHENTICATED:
            self._instances.renew()  # The next call looks for credentials again.
        return code

    def _deadline(self, size: int) -> float:
        """For a whole transfer. The clients notice only silence, and only while they read."""
        return 2 * self._timeout + size / LOWEST_RATE


def size_of(content: IO[bytes]) -> int:
    size = content.seek(0, os.SEEK_END)
    content.seek(0)
    return size
