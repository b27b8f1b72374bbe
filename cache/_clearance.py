"""Whether a client may have the blocks on disk, which other credentials may have put there."""

import hashlib
import json
import os
import threading

from tfvfs._system import process
from tfvfs.cache._disk_folder import DiskFolder
from tfvfs.filesystems import FileStatistics, changed
from tfvfs.filesystems._internal import Backend, RemoteFile
from tfvfs.status._internal import ABSENT

_REMEMBERED = 1 << 16


def _group(path: str) -> str:
    """The files of one folder that have one ending. A policy may tell labels from images."""
    folder, _, name = path.rpartition("/")
    ending = os.path.splitext(name)[1]
    return f"{folder}/*{ending}" if ending[1:].isalpha() else folder


class Clearance:
    """A version that a listing gave is read from disk with no request, yet a role that may list
    need not be one that may read. So a driver first has to read from the bucket in this process,
    and its credentials from the file's group at some time. An empty entry on disk records that.
    ``reader`` stands for the credentials."""

    def __init__(self, backend: Backend, reader: str, disk: DiskFolder, cap: int) -> None:
        self._backend, self._reader, self._disk, self._cap = backend, reader, disk, cap
        self._buckets: set[str] = set()
        self._folders = set[str]()
        self._reset_lock()
        process.after_fork(self, Clearance._reset_lock)

    def _reset_lock(self) -> None:
        self._lock = threading.RLock()

    def grant(self, path: str) -> None:
        """The store has just let this driver read the file."""
        if (folder := _group(path)) not in self._folders:
            self._buckets.add(self._bucket(path))
            self._remember(folder)
            if not self._is_on_record(folder):
                self._disk.write(self._entry(folder), b"", self._cap)

    def require(self, path: str, stat: FileStatistics) -> None:
        """Raises what the store would, if these credentials may not read there."""
        if (folder := _group(path)) in self._folders:
            return
        with self._lock:  # The threads of a batch share one request.
            is_on_record = folder in self._folders or self._is_on_record(folder)
            if is_on_record and self._bucket(path) in self._buckets:
                self._remember(folder)
                return
            try:
                RemoteFile(self._backend, path).require_readable(stat)
            except ABSENT:  # Whoever may list is told that much.
                if not is_on_record:
                    raise changed() from None
            else:
                self.grant(path)

    def _remember(self, folder: str) -> None:
        if len(self._folders) == _REMEMBERED:  # The disk has them on record.
            self._folders.clear()
        self._folders.add(folder)

    def _bucket(self, path: str) -> str:
        return path.partition("/")[0] if self._backend.facts.capabilities.buckets else ""

    def _is_on_record(self, folder: str) -> bool:
        return self._disk.read(self._entry(folder), 0) is not None

    def _entry(self, folder: str) -> str:
        name = ["reader-v1", self._reader, self._backend.facts.store_id(), folder]
        return hashlib.sha256(json.dumps(name).encode()).hexdigest()[:40]
