"""The local driver. The operating system resolves every path, so none is cleaned first."""

import contextlib
import dataclasses
import os
import stat as modes
from collections.abc import Iterator

from tfvfs.filesystems import (
    Access,
    Capabilities,
    Chunk,
    Condition,
    Driver,
    Entry,
    FileStatistics,
    Reader,
    Writer,
)
from tfvfs.filesystems._drivers.local import permissions
from tfvfs.filesystems._drivers.local.locking import has_locks
from tfvfs.filesystems._drivers.local.reading import open_reader, statistics
from tfvfs.filesystems._drivers.local.writing import (
    InPlaceWriter,
    open_writer,
    promote,
    sync_directory,
)


class LocalDriver(Driver):
    capabilities = Capabilities(
        conditional_reads=True,
        consistent_reads=True,
        atomic_writes=True,
        exclusive_create=True,
        conditional_writes=True,
        cacheable=False,
        local=True,
    )

    def _note_no_rename(self) -> None:
        self.capabilities = dataclasses.replace(self.capabilities, atomic_writes=False)

    def resolve(self, path: str) -> str:
        return path

    def os_path(self, path: str) -> str:
        return path or "."

    def stat(self, path: str) -> FileStatistics:
        return statistics(os.stat(path))

    def list(self, path: str, prefix: str) -> Iterator[Entry]:
        with os.scandir(path or ".") as entries:
            for entry in entries:
                if entry.name.startswith(prefix):
                    if link := entry.is_symlink():
                        directory, file = os.path.isdir(entry), os.path.isfile(entry)
                    else:
                        directory, file = entry.is_dir(), entry.is_file()
                    special = not (directory or file) and os.path.exists(entry)
                    yield Entry(entry.name, directory, link, special)

    def read(self, path: str, offset: int, length: int, condition: Condition) -> Chunk:
        with contextlib.closing(open_reader(path)) as reader:
            return Chunk(reader.read(offset, length), reader.stat)

    def open_write(self, path: str, condition: Condition) -> Writer:
        return open_writer(path, condition, self._note_no_rename)

    def delete(self, path: str) -> None:
        os.unlink(path)

    def make_dir(self, path: str) -> None:
        os.mkdir(path)
        sync_directory(os.path.dirname(path.rstrip("/")))

    def remove_dir(self, path: str) -> None:
        os.rmdir(path)

    def rename(self, source: str, target: str) -> None:
        os.replace(source, target)  # Across devices it is EXDEV: UNIMPLEMENTED, so a copy.
        sync_directory(os.path.dirname(target))

    rename_dir = rename

    def promote(self, staged: str, target: str) -> None:
        promote(staged, target)

    def access_rights(self, path: str) -> Access | None:
        # The mode of a pipe or a device says nothing about what comes out of it.
        if os.path.isfile(path) or os.path.isdir(path):
            with contextlib.suppress(FileNotFoundError):
                return permissions.access_of(path)
        return None

    def restrict_directory(self, path: str, limit: Access) -> None:
        permissions.permit(path, None, dataclasses.replace(limit, mode=limit.mode | 0o700))

    def checks_transfers(self) -> bool:
        return True

    def honours(self, path: str, condition: Condition) -> bool:
        return condition.if_absent or has_locks(path)

    def open_read(self, path: str) -> Reader:
        return open_reader(path)

    def open_in_place(self, path: str, truncate: bool) -> Writer:
        return InPlaceWriter(path, truncate)

    def stat_link(self, path: str) -> FileStatistics:
        return statistics(os.lstat(path))

    def is_directory(self, path: str) -> bool:
        try:
            return modes.S_ISDIR(os.stat(path).st_mode)
        except (FileNotFoundError, NotADirectoryError):
            return False

    def is_root(self, path: str) -> bool:
        try:
            return os.path.samefile(path, os.sep)
        except OSError:
            return False

    def same_file(self, a: str, b: str) -> bool:
        with contextlib.suppress(FileNotFoundError):  # Either may be deleted at any moment.
            return os.path.exists(b) and os.path.samefile(a, b)
        return False
