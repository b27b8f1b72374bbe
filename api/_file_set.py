"""FileSet: the files of a data set, pinned by one listing."""

import collections
import contextlib
import copy
import functools
import itertools
import math
import operator
import os
import types
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Self, SupportsIndex, cast, overload

from tfvfs._listing import entries_under
from tfvfs._system import (
    Task,
    Uri,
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

_ahead = ContextVar["_Ahead | None"]("ahead", default=None)


class FileSet(Sequence[bytes]):
    """The bytes of the files under a folder, or of those that match a pattern, sorted by URI.

    One listing pins each file's version. Reading one that is cached costs no request. One that is
    not is fetched if it is still that version, and is otherwise ABORTED. So an epoch never mixes
    versions, and files that are added later are not seen until you make a new FileSet.

    It is a data set for PyTorch's DataLoader as it stands. Threads and forked children may share
    it, and it pickles as its listing. A subclass may override ``__getitem__`` to decode a sample.
    That runs in the caller's thread, in order, so a seed gives the same augmentation each time.
    Batches, loops and slices take each sample from it, and their length from ``__len__``.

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
            return self._slice(index)
        # A subclass that has only a length of its own is the first so many files.
        rows = self._rows[: len(self)] if type(self).__getitem__ is _GET else self._rows
        if not -len(rows) <= operator.index(index) < len(rows):
            raise IndexError(f"there is no file {index} in a FileSet of {len(rows)}")
        row, ahead = rows[index], _ahead.get()
        if ahead is not None and (task := ahead.take(self._table, row)):
            return task.result()
        return self._fetch(row)

    def _slice(self, index: slice) -> Self:
        if type(self) is not FileSet:
            return cast(Self, _Part.of(self, index))
        part = copy.copy(self)
        part._rows = self._rows[index]
        return part

    def _likely_row(self, index: object) -> int | None:
        """The file that ``self[index]`` reads, unless a subclass maps its indices to others."""
        is_row = isinstance(index, int) and -len(self._rows) <= index < len(self._rows)
        return self._rows[cast(int, index)] if is_row else None

    def _fetch(self, row: int) -> bytes:
        name, stat = self._table.row(row)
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
        ahead = _Ahead(self, list(map(_plain_key, indices)), math.inf)
        try:
            return list(ahead)
        finally:
            ahead.cancel()

    def __iter__(self) -> Iterator[bytes]:
        """Fetches up to 32 files or 64 MiB ahead. After an error, it tries that file again."""
        return _Ahead(self, range(len(self)), _AHEAD_BYTES)

    def __repr__(self) -> str:
        return f"<FileSet of {len(self._rows):,} files under {redact(self._folder)!r}>"


_GET = FileSet.__getitem__


def _plain_key(key: Any) -> Any:
    """An integer of NumPy or PyTorch as an int. A subclass may have keys of any other kind."""
    if isinstance(key, SupportsIndex) and not isinstance(key, int):
        with contextlib.suppress(TypeError):
            return operator.index(key)
    return key


class _Part(FileSet):
    """A slice of a subclass. The subclass may tie anything to an index, such as a label, so each
    sample comes from a copy of the whole set, under the index that it has there."""

    _whole: FileSet
    _indices: range

    @staticmethod
    def of(files: FileSet, index: slice) -> "_Part":
        whole, indices = files, range(len(files))
        if isinstance(files, _Part):
            whole, indices = files._whole, files._indices
        part = _new_part(type(whole))
        rows = files._rows[: len(files)][index]
        part.__setstate__({"_whole": whole, "_indices": indices[index], "_rows": rows})
        return part

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _Part.of(self, index)
        return self._whole[self._in_whole(index)]

    def __getitems__(self, indices: Iterable[int]) -> list[bytes]:
        return self._whole.__getitems__(list(map(self._in_whole, indices)))

    def _in_whole(self, index: int) -> int:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no sample {index} in a slice of {len(self)}")
        return self._indices[index]

    def __getattr__(self, name: str) -> Any:
        whole = vars(self).get("_whole")
        if whole is not None and name in vars(whole):
            raise AttributeError(
                f"{name} has an item for each sample of the whole FileSet, so a slice does not "
                f"have it; slice the whole set's {name} in the same way"
            )
        if whole is not None and hasattr(type(whole), "__getattr__"):
            return getattr(whole, name)
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        """A setting, such as a transform, applies to the slice's samples."""
        if not _is_per_sample(vars(self._whole).get(name), self._whole):
            setattr(self._whole, name, value)
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        shared = vars(self._whole)
        own = {k: v for k, v in vars(self).items() if k not in shared or shared[k] is not v}
        return _new_part, (type(self._whole),), own | {"_rows": self._rows}

    def __setstate__(self, own: dict[str, Any]) -> None:
        whole = copy.copy(own["_whole"])
        # A list with an item for each sample would not line up with the slice.
        shared = {k: v for k, v in vars(whole).items() if not _is_per_sample(v, whole)}
        vars(self).update(shared | own | {"_whole": whole})


@functools.lru_cache(64)
def _part_class(kind: type[FileSet]) -> type[_Part]:
    return types.new_class(f"{kind.__name__}Slice", (_Part, kind))


def _new_part(kind: type[FileSet]) -> _Part:
    """It is an instance of the subclass too, and has its methods."""
    return object.__new__(_part_class(kind))


def _is_per_sample(value: Any, files: FileSet) -> bool:
    if isinstance(value, Mapping):  # It may hold columns.
        columns = itertools.islice(value.values(), 1000)
        return any(not isinstance(one, Mapping) and _is_per_sample(one, files) for one in columns)
    if isinstance(value, str | bytes | _Table) or not hasattr(value, "__getitem__"):
        return False
    with contextlib.suppress(TypeError):  # A scalar array has no length.
        return len(value) in (len(files), len(files._rows))
    return False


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
    """``files[key]`` for each key, while the files that the next keys stand for are fetched.

    A fetch is only a guess. Its bytes, or its error, come out of ``FileSet.__getitem__`` if that is
    asked for the file, so a subclass sees what it would see without this.
    """

    def __init__(self, files: FileSet, keys: Sequence[Any], most_bytes: float) -> None:
        self._files, self._keys, self._most_bytes, self._next = files, keys, most_bytes, 0
        self._window: collections.deque[tuple[int | None, int]] = collections.deque()
        """The row and the length of the file that each of the next keys is likely to read."""
        self._tasks: dict[int | None, Task[bytes]] = {}
        self._generation = process.generation

    def __next__(self) -> bytes:
        if self._next >= len(self._keys):
            raise StopIteration
        if self._generation != process.generation:  # The parent's threads are not here.
            self._generation = process.generation
            self._window.clear()
            self._tasks.clear()
        self._fill()
        token = _ahead.set(self)
        try:
            sample: bytes = self._files[self._keys[self._next]]
        except BaseException as error:
            self.cancel()
            if isinstance(error, StopIteration):  # It would pass for the end of the data.
                raise RuntimeError("a FileSet's __getitem__ raised StopIteration") from error
            raise
        finally:
            _ahead.reset(token)
        if unused := self._tasks.pop(self._window.popleft()[0], None):
            unused.cancel()
        self._next += 1
        return sample

    def _fill(self) -> None:
        files, window = self._files, self._window
        held = sum(size for _, size in window)
        while len(window) < _AT_ONCE and (at := self._next + len(window)) < len(self._keys):
            row = files._likely_row(self._keys[at])
            size = 0 if row is None else files._table.row(row)[1].length
            held += size
            if window and held > self._most_bytes:
                break
            if row is not None and row not in self._tasks:
                self._tasks[row] = Task(functools.partial(files._fetch, row)).start()
            window.append((row, size))

    def take(self, table: _Table, row: int) -> Task[bytes] | None:
        """The fetch of that file, once: whoever tries again after an error gets a new one."""
        is_ours = table is self._files._table and self._generation == process.generation
        return self._tasks.pop(row, None) if is_ours else None

    def cancel(self) -> None:
        self._window.clear()
        while self._tasks:
            self._tasks.popitem()[1].cancel()

    def __del__(self) -> None:
        if self._generation == process.generation:
            self.cancel()
