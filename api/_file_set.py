"""FileSet: the files of a data set, pinned by one listing."""

import collections
import contextlib
import copy
import functools
import itertools
import operator
import os
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import MappingProxyType
from typing import Self, overload

from tfvfs._listing import entries_under
from tfvfs._system import (
    Task,
    Uri,
    parallel_map,
    patterns,
    process,
    redact,
    scheme_of,
    split_uri,
    under,
    uri_text,
)
from tfvfs.filesystems import Entry, FileStatistics, PendingEntry
from tfvfs.plugins import Env, default_env
from tfvfs.status import AbortedError, InvalidArgumentError, NotFoundError
from tfvfs.status._internal import ABSENT

_AT_ONCE = 32
_AHEAD_BYTES = 64 << 20

_fetched = ContextVar[Mapping[tuple[int, int], bytes]]("fetched", default=MappingProxyType({}))


class FileSet(Sequence[bytes]):
    """The bytes of the files under a folder, or of those that match a pattern, sorted by URI.

    One listing pins each file's version. Reading one that is cached costs no request. One that is
    not is fetched if it is still that version, and is otherwise ABORTED. So an epoch never mixes
    versions, and files that are added later are not seen until you make a new FileSet.

    It is a data set for PyTorch's DataLoader as it stands. Threads and forked children may share
    it, and it pickles as its listing. A subclass may override ``__getitem__`` to decode a sample.
    That runs in the caller's thread, in order, so a seed gives the same augmentation each time.
    A slice is a FileSet too.

    A pattern is as for ``Env.get_matching_paths``, and ``**`` stands for any number of folders.
    Raises NOT_FOUND if the folder is missing, or no file matches.
    """

    def __init__(self, folder_or_pattern: Uri, *, env: Env | None = None) -> None:
        self._env = env or default_env()
        try:
            self._fill(uri_text(folder_or_pattern), lazy=True)
        except AbortedError:  # Files are being published in a large tree.
            self._fill(uri_text(folder_or_pattern), lazy=False)

    def _fill(self, text: str, lazy: bool) -> None:
        self._folder, entries = _list(self._env, text, lazy)
        # A worker may have another working directory.
        is_bare = split_uri(self._folder)[1] == self._folder
        self._anchor = os.path.join(os.getcwd(), self._folder) if is_bare else self._folder
        self._table = _Table.sorted_from(entry for entry in entries if not entry.is_directory)
        self._rows = range(len(self._table))

    @property
    def uris(self) -> Sequence[str]:
        """The URI of each file, in the same order."""
        return _Uris(self._folder, self._table, self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> bytes: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> bytes | Self:
        if isinstance(index, slice):
            part = copy.copy(self)
            part._rows = self._rows[index]
            return part
        if (data := _fetched.get().get((id(self), operator.index(index)))) is not None:
            return data
        return self._fetch(index)

    def _fetch(self, index: int) -> bytes:
        if not -len(self._rows) <= operator.index(index) < len(self._rows):
            raise IndexError(f"there is no file {index} in a FileSet of {len(self._rows)}")
        name, stat = self._table.row(self._rows[index])
        uri = under(self._anchor, name)
        try:
            if spare := self._table.spares.get(name):
                with contextlib.suppress(AbortedError):  # It may have moved to its plain name.
                    return self._read(spare, stat)
            return self._read(uri, stat)
        except AbortedError as error:
            raise AbortedError(
                f"{redact(uri)} was replaced or deleted after this FileSet listed it; "
                "make a new FileSet to read the files as they are now",
                filename=redact(uri),
            ) from error

    def _read(self, uri: str, stat: FileStatistics) -> bytes:
        with self._env.open_version(uri, stat) as file:
            return file.read(0, stat.length)

    def __getitems__(self, indices: Iterable[int]) -> list[bytes]:
        """Several files, fetched in parallel. A DataLoader asks for each batch this way."""
        numbers = list(map(operator.index, indices))
        return self._decoded(numbers, parallel_map(self._fetch, numbers, _AT_ONCE))

    def _decoded(self, indices: list[int], contents: Iterable[bytes]) -> list[bytes]:
        """What a subclass's ``__getitem__`` makes of files that are already here."""
        ready = {(id(self), index): data for index, data in zip(indices, contents, strict=True)}
        token = _fetched.set(ready)
        try:
            return [self[index] for index in indices]
        finally:
            _fetched.reset(token)

    def __iter__(self) -> Iterator[bytes]:
        """Fetches up to 32 files or 64 MiB ahead. After an error, it tries that file again."""
        return _Ahead(self)

    def __repr__(self) -> str:
        return f"<FileSet of {len(self._rows):,} files under {redact(self._folder)!r}>"


def _list(env: Env, text: str, lazy: bool) -> tuple[str, Iterable[Entry]]:
    if not text:
        raise InvalidArgumentError('the path is empty; the working directory is "."')
    if not any(character in text for character in "*?[\\"):
        return text, entries_under(env, text, lazy=lazy)
    with contextlib.suppress(*ABSENT):
        if "*" not in text and env.is_directory(text):  # A folder may be named "run [1]".
            return text, entries_under(env, text, lazy=lazy)
    path = split_uri(text)[1]
    parts = patterns.parse(path + "**" * path.endswith("/"))  # Folders stand for their files.
    literal = [part.stem for part in itertools.takewhile(lambda part: not part.regex, parts)]
    rest = [part for part in parts[len(literal) :] if part.regex or part.stem]
    folder = text[: len(text) - len(path)] + "/".join([*literal, ""])
    if not rest:
        return folder, entries_under(env, folder, lazy=lazy)
    promises = env.capabilities(scheme_of(text))
    if promises.buckets and not literal:
        raise InvalidArgumentError("the name of a bucket or host cannot hold a wildcard")
    deep = any(part.any_depth for part in rest) or (promises.object_store and len(rest) > 1)

    def wanted(name: str) -> bool:
        return patterns.matches(rest, name.split("/"))

    found = entries_under(env, folder or ".", None if deep else len(rest), wanted, lazy=lazy)
    files = (entry for entry in found if not entry.is_directory)
    if (first := next(files, None)) is None:
        raise NotFoundError(f"no file matches {redact(text)}", filename=redact(text))
    return folder, itertools.chain([first], files)


class _Table:
    """Names and versions in a few buffers. A million objects would take far more memory, and each
    forked worker would copy them as it counted their references."""

    def __init__(self) -> None:
        self._text = bytearray()
        self._numbers = array("q")
        """For each row: where its name and its signature end in the text, its length, its mtime."""
        self._order: array[int] | None = None
        self.spares: dict[str, str] = {}
        """Where the files of a publication lie that has yet to be finished."""

    @classmethod
    def sorted_from(cls, entries: Iterable[Entry]) -> "_Table":
        table, last, in_order = cls(), "", True
        for entry in entries:
            table._add(entry.name, entry.stat or FileStatistics())
            if isinstance(entry, PendingEntry):
                is_bare = split_uri(entry.uri)[1] == entry.uri
                table.spares[entry.name] = os.path.abspath(entry.uri) if is_bare else entry.uri
            in_order, last = in_order and last <= entry.name, entry.name
        if not in_order:
            # Sorting indices by a key would hold two objects for each row, and this holds one.
            rows = [table._name(4 * at) + b"\0" + at.to_bytes(5) for at in range(len(table))]
            rows.sort()
            table._order = array("q", (int.from_bytes(row[-5:]) for row in rows))
        return table

    def __len__(self) -> int:
        return len(self._numbers) // 4

    def _add(self, name: str, stat: FileStatistics) -> None:
        for text in (name, stat.signature or ""):
            self._text += text.encode(errors="surrogatepass")
            self._numbers.append(len(self._text))
        self._numbers.extend((stat.length, min(max(stat.mtime_nsec, -(2**63)), 2**63 - 1)))

    def _name(self, at: int) -> bytes:
        return bytes(self._text[self._numbers[at - 3] if at else 0 : self._numbers[at]])

    def row(self, number: int) -> tuple[str, FileStatistics]:
        at = 4 * (number if self._order is None else self._order[number])
        middle, end, length, mtime = self._numbers[at : at + 4]
        name = self._name(at).decode(errors="surrogatepass")
        signature = self._text[middle:end].decode(errors="surrogatepass")
        return name, FileStatistics(length, mtime, False, signature or None)


class _Uris(Sequence[str]):
    """It equals a list of the same URIs."""

    def __init__(self, folder: str, table: _Table, rows: range) -> None:
        self._folder, self._table, self._rows = folder, table, rows

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        return under(self._folder, self._table.row(self._rows[index])[0])

    def __eq__(self, other: object) -> bool:
        is_sequence = isinstance(other, _Uris | list | tuple)
        return is_sequence and list(self) == list(other)  # type: ignore[call-overload]

    def __repr__(self) -> str:
        more = [f"... {len(self) - 6:,} more"] * (len(self) > 6)
        return f"[{', '.join([*map(repr, self[:6]), *more])}]"


class _Ahead(Iterator[bytes]):
    def __init__(self, files: FileSet) -> None:
        self._files, self._next = files, 0
        self._pending: collections.deque[tuple[Task[bytes], int]] = collections.deque()
        self._generation = process.generation

    def __next__(self) -> bytes:
        files, pending = self._files, self._pending
        if self._generation != process.generation:  # The parent's threads are not here.
            self._generation = process.generation
            pending.clear()
        held = sum(size for _, size in pending)
        while len(pending) < _AT_ONCE and (at := self._next + len(pending)) < len(files._rows):
            size = files._table.row(files._rows[at])[1].length
            if pending and (held := held + size) > _AHEAD_BYTES:
                break
            held = held or size
            pending.append((Task(functools.partial(files._fetch, at)).start(), size))
        if not pending:
            raise StopIteration
        try:
            (data,) = files._decoded([self._next], [pending[0][0].result()])
        except BaseException:
            self._cancel()
            raise
        pending.popleft()
        self._next += 1
        return data

    def _cancel(self) -> None:
        while self._pending:
            self._pending.pop()[0].cancel()

    def __del__(self) -> None:
        if self._generation == process.generation:
            self._cancel()
