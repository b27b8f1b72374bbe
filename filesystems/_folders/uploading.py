"""Writing the files of a publication, under their plain names or under spare ones."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, cast

from tfvfs._system import Digest, layouts, parallel_map, redact
from tfvfs.filesystems._backend import Writing
from tfvfs.filesystems._contract.filesystem import FileSystem
from tfvfs.filesystems._contract.transfer import FileCopy, Route, Transfer
from tfvfs.filesystems._driver import Condition, Entry, FileStatistics
from tfvfs.filesystems._files.staging import pieces
from tfvfs.filesystems._files.writable import WritableFile
from tfvfs.filesystems._files.write_stream import WriteStream
from tfvfs.filesystems._folders import records
from tfvfs.filesystems._folders.finishing import Hold
from tfvfs.filesystems._folders.publication import Publication
from tfvfs.status import FailedPreconditionError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_UNKNOWN_LENGTH = 1 << 30


class Uploader:
    """``hashing`` is as for a Transfer."""

    def __init__(self, hold: Hold, publication: Publication, route: Route, hashing: bool) -> None:
        self._hold, self._folder, self._files = hold, hold.found.home, publication.files
        self._route, self._hashing, self._moves = route, hashing, publication.moves
        self.copies = {n: file for n, file in self._files.items() if isinstance(file, FileCopy)}
        self.kept = {n: file for n, file in self.copies.items() if file.source == file.target}
        """The files that are in place already."""
        self.names = [name for name in self._files if name not in self.kept]
        self.written: dict[str, FileStatistics] = {}
        self.transfers: dict[str, Transfer] = {}

    def length_of(self, name: str) -> int | None:
        """If that is known before the file is written."""
        stat = self.copies[name].stat if name in self.copies else None
        return stat.length if stat else None

    def tails(self) -> dict[str, int]:
        """Of the sources that can be read with no request."""
        found = {}
        for name, file in self.copies.items():
            source = self._route(file.source)
            if name not in self.kept and file.stat and source.backend.facts.capabilities.local:
                found[name] = records.tail(source, file.source, file.stat)
        return {name: tail for name, tail in found.items() if tail is not None}

    def copies_on_the_server(self) -> bool:
        sources = (self.copies[name].source for name in self.names if name in self.copies)
        backend = self._folder.backend
        return not backend.facts.capabilities.local and any(
            self._route(one).backend is backend for one in sources
        )

    def write_all(self, write: Callable[[str], object]) -> None:
        """Pointers go last."""
        for names in layouts.in_stages(self.names):
            list(parallel_map(write, names))

    def write(self, name: str, place: str, is_new: bool, replaces: str | None = None) -> None:
        """Writes a file under the name ``place``. If it ``is_new``, that must be free. It takes
        the rights of the file that it ``replaces``."""
        filesystem, content = self._folder.filesystem, self._files[name]
        uri, path = self._folder.uri(name), self._folder.path(place)
        condition = Condition(if_absent=is_new)
        with (operation := filesystem.operation("write", uri)):
            like = filesystem.backend.access(self._folder.path(replaces)) if replaces else None
        if isinstance(content, FileCopy):
            file = dataclasses.replace(content, target=uri)
            transfer = Transfer(self._route(file.source), filesystem, file, self._hashing)
            with self._hold.moving(content.stat.length if content.stat else _UNKNOWN_LENGTH):
                length = transfer.copy_to(path, condition, like, self._moves).length
            self.transfers[name] = transfer
            self.written[name] = FileStatistics(length, signature=transfer.signature)
            return
        with operation:
            writer = filesystem.staged(path).replacing(Writing(condition, like=like))
        with WritableFile(writer, operation) as writable:
            content(cast(IO[bytes], _Watched(writable, redact(uri), self._hold.expect)))
            length = writable.tell()
        self._hold.expect(-length)
        self.written[name] = FileStatistics(length, signature=writable.signature)

    def has_landed(self, name: str) -> bool:
        """Whether the file that has taken this name is ours, as it is if a reply was lost."""
        content, ours, theirs = self._files[name], Digest(), Digest()
        if isinstance(content, FileCopy):
            _read_into(ours, self._route(content.source), content.source, content.stat)
        else:
            content(cast(IO[bytes], ours))
        if (stat := self._folder.find_file(name)) and stat.length == ours.length:
            _read_into(theirs, self._folder.filesystem, self._folder.uri(name), stat)
            if theirs.hash.digest() == ours.hash.digest():
                self.written[name] = stat
        return name in self.written

    def refuse_if_read_only(self, entry: Entry) -> None:
        """A rename would replace such a file, so a write is tried, where that costs no request."""
        folder = self._folder
        if folder.backend.facts.capabilities.local and not entry.is_directory:
            with folder.filesystem.operation("write", folder.uri(entry.name)):
                if entry.is_special:
                    raise FailedPreconditionError("it is a pipe or a device")
                if not entry.is_link:
                    folder.backend.write(folder.path(entry.name), Writing()).abort()


def _read_into(
    digest: Digest, filesystem: FileSystem, uri: str, stat: FileStatistics | None
) -> None:
    with filesystem.operation("read", uri):
        path = filesystem.path(uri)
        reader = filesystem.pinned_reader(path, stat or filesystem.guards.stat(path))
        with contextlib.closing(reader):
            for piece in pieces(reader):
                digest.write(piece)


class _Watched(WriteStream):
    """Reports each write, so that rivals can see that there is progress. The publication closes
    the file, whatever the code that writes it does."""

    def __init__(self, file: WritableFile, name: str, wrote: Callable[[int], None]) -> None:
        super().__init__(file, name, "wb")
        self._wrote = wrote

    def write(self, data: "ReadableBuffer", /) -> int:
        self._wrote(memoryview(data).nbytes)
        return super().write(data)

    def close(self) -> None:
        self._closed = True

    commit = close

    def _end(self, failed: bool) -> None:
        self.close()
