"""FileSet: the files of a data set, pinned by one listing."""

import collections
import contextlib
import copy
import functools
import itertools
import operator
import os
import sys
import types
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Self, SupportsIndex, cast, overload

from tfvfs._file_table import Table, Uris
from tfvfs._listing import entries_under
from tfvfs._system import (
    Task,
    Uri,
    given,
    patterns,
    process,
    redact,
    scheme_of,
    split_uri,
    under,
    uri_text,
)
from tfvfs.filesystems import Entry, same_version
from tfvfs.plugins import Env, default_env
from tfvfs.status import (
    AbortedError,
    InvalidArgumentError,
    IsDirectoryError,
    NotFoundError,
    StatusError,
)
from tfvfs.status._internal import ABSENT

_FIRST_BATCH, _LARGEST_BATCH = 32, 512
_AHEAD_BYTES = 64 << 20

_ahead = ContextVar["_Ahead | None"]("ahead", default=None)


class FileSet(Sequence[bytes]):
    """The bytes of the files under a folder, or of those that match a pattern, sorted by URI. Or
    those of a list of URIs, or of another FileSet, in that order.

    One listing pins each file's version. Reading one that is cached costs no request. One that is
    not is fetched if the store still has that version, and is otherwise ABORTED. So an epoch never
    mixes versions, and files that are added later are not seen until you make a new FileSet.

    It is a data set for PyTorch's DataLoader as it stands. Threads and forked children may share
    it, and it pickles as its listing. A subclass may override ``__getitem__`` to decode a sample.
    That runs in the caller's thread, in order, so a seed gives the same augmentation each time.
    Batches, loops and slices take each sample from it, and their length from ``__len__``.

    A pattern is as for ``Env.get_matching_paths``, and ``**`` stands for any number of folders.
    Raises NOT_FOUND if the folder is missing, or no file matches.
    """

    def __init__(
        self, folder_or_pattern: "Uri | Iterable[Uri] | FileSet", *, env: Env | None = None
    ) -> None:
        source: Any = folder_or_pattern
        if isinstance(source, FileSet):
            self._env: Env = env or source._env
            self._table: Table = source._table
            self._rows: Sequence[int] = source._rows
            return
        self._env = env or default_env()
        if isinstance(source, str | bytes | os.PathLike) or not isinstance(source, Iterable):
            text = uri_text(cast(Uri, source))
            try:
                self._table = _listed(self._env, text, lazy=True)
            except AbortedError:  # Files are being published in a large tree.
                self._table = _listed(self._env, text, lazy=False)
        else:
            self._table = _named(self._env, list(map(given, source)))
        self._rows = range(len(self._table))

    @property
    def uris(self) -> Sequence[str]:
        """The URI of each file, in the same order."""
        return Uris(self._table, self._rows)

    def save(self, uri: Uri) -> None:
        """Writes the names and the versions, and no secret, for ``load``."""
        self._env.write_bytes(uri, lazy_bytes(self)())

    @classmethod
    def load(cls, uri: Uri, *, env: Env | None = None) -> Self:
        """The FileSet that ``save`` wrote, with no listing. A subclass is made of it, as by
        ``cls(files)``."""
        env = env or default_env()
        files = from_bytes(env.read_bytes(uri), env, redact(uri_text(uri)))
        return cast(Self, files) if cls is FileSet else cls(files)

    def changed(self) -> list[str]:
        """The URIs of the files that have been replaced or deleted since they were pinned."""
        rows = [self._table.row(row) for row in self._rows]
        found = self._env.stat_many(self._table.located(name) for name, _ in rows)
        return [
            under(self._table.folder, name)
            for (name, pinned), now in zip(rows, found, strict=True)
            if now is None or not same_version(pinned, now)
        ]

    def select(self, indices: Iterable[int]) -> Self:
        """The samples with these indices, in this order. ``files[[3, 1]]`` is the same."""
        chosen, count = array("q"), len(self)
        if not isinstance(listed := getattr(indices, "tolist", lambda: indices)(), Iterable):
            raise InvalidArgumentError(f"select takes a list of indices, not {indices!r}")
        for index in listed:
            if isinstance(index, bool) or not hasattr(index, "__index__"):
                raise InvalidArgumentError(f"a FileSet selects by whole numbers, not by {index!r}")
            if not -count <= (index := operator.index(index)) < count:
                raise IndexError(f"there is no file {index} in a FileSet of {count}")
            chosen.append(index % count)
        return self._slice(chosen)

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> bytes: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int]) -> Self: ...
    def __getitem__(self, index: Any) -> bytes | Self:
        if type(index) is not int and _is_many(index):
            return self._slice(index) if isinstance(index, slice) else self.select(index)
        # A subclass that has only a length of its own is the first so many files.
        count = min(len(self._rows), len(self) if type(self).__getitem__ is _GET else sys.maxsize)
        if not -count <= (index := operator.index(index)) < count:
            raise IndexError(f"there is no file {index} in a FileSet of {count}")
        row, ahead = self._rows[index % count], _ahead.get()
        if ahead is not None and (content := ahead.take(self._table, row)) is not None:
            return content
        return self._fetch(row)

    def _slice(self, index: slice | Sequence[int]) -> Self:
        if type(self) is not FileSet:
            return cast(Self, _Part.of(self, index))
        part = copy.copy(self)
        part._rows = _picked(self._rows, index)
        return part

    def _likely_row(self, index: object) -> int | None:
        """The file that ``self[index]`` reads, unless a subclass maps its indices to others."""
        is_row = isinstance(index, int) and -len(self._rows) <= index < len(self._rows)
        return self._rows[cast(int, index)] if is_row else None

    def _fetch(self, row: int) -> bytes:
        if isinstance(found := self._fetch_all([row])[row], StatusError):
            raise found
        return found

    def _fetch_all(self, rows: Sequence[int]) -> dict[int, bytes | StatusError]:
        table, found = self._table, dict[int, bytes | StatusError]()
        named = dict(zip(rows, map(table.row, rows), strict=True))
        if spares := {r: (table.spares[n], s) for r, (n, s) in named.items() if n in table.spares}:
            contents = zip(spares, self._env.read_versions(spares.values()), strict=True)
            # One that is gone may have moved to its plain name.
            found = {row: one for row, one in contents if not isinstance(one, AbortedError)}
        plain = {r: (table.located(n), s) for r, (n, s) in named.items() if r not in found}
        contents = zip(plain, self._env.read_versions(plain.values(), or_older=True), strict=True)
        for row, one in contents:
            found[row] = _replaced(plain[row][0], one) if isinstance(one, AbortedError) else one
        return found

    def __getitems__(self, indices: Iterable[int]) -> list[bytes]:
        """Several files, fetched in one batch. A DataLoader asks for each batch this way."""
        ahead = _Ahead(self, list(map(_plain_key, indices)), is_one_batch=True)
        try:
            return list(ahead)
        finally:
            ahead.cancel()

    def __iter__(self) -> Iterator[bytes]:
        """Fetches ahead, by 64 MiB at most. After an error, it tries that file again."""
        return _Ahead(self, range(len(self)), is_one_batch=False)

    def __repr__(self) -> str:
        place = f" under {redact(self._table.folder)!r}" if self._table.folder else ""
        return f"<FileSet of {len(self._rows):,} files{place}>"


_GET = FileSet.__getitem__


def _replaced(uri: str, cause: AbortedError) -> AbortedError:
    error = AbortedError(
        f"{redact(uri)} was replaced or deleted after this FileSet listed it; "
        "make a new FileSet to read the files as they are now",
        filename=redact(uri),
    )
    error.__cause__ = cause
    return error


def lazy_bytes(files: FileSet) -> Callable[[], bytes]:
    files._table.refuse_secrets(files._rows)
    return functools.partial(files._table.to_bytes, files._rows)


def from_bytes(content: bytes, env: Env, uri: str = "the FileSet") -> FileSet:
    files = FileSet([], env=env)
    files._table = Table.from_bytes(content, uri)
    files._rows = range(len(files._table))
    return files


def _is_many(index: object) -> bool:
    return isinstance(index, slice | list | tuple | range) or getattr(index, "ndim", 0) == 1


def _picked(numbers: Sequence[int], index: slice | Sequence[int]) -> Sequence[int]:
    if isinstance(index, slice):
        return numbers[index]
    return array("q", (numbers[at] for at in index if at < len(numbers)))


def _plain_key(key: Any) -> Any:
    """An integer of NumPy or PyTorch as an int. A subclass may have keys of any other kind."""
    if not isinstance(key, int) and isinstance(key, SupportsIndex):
        with contextlib.suppress(TypeError):
            return operator.index(key)
    return key


class _Part(FileSet):
    """A slice of a subclass. The subclass may tie anything to an index, such as a label, so each
    sample comes from a copy of the whole set, under the index that it has there."""

    _whole: FileSet
    _indices: Sequence[int]

    @staticmethod
    def of(files: FileSet, index: slice | Sequence[int]) -> "_Part":
        whole, indices = files, cast(Sequence[int], range(len(files)))
        if isinstance(files, _Part):
            whole, indices = files._whole, files._indices
        part = _new_part(type(whole))
        rows = _picked(files._rows[: len(files)], index)
        part.__setstate__({"_whole": whole, "_indices": _picked(indices, index), "_rows": rows})
        return part

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        if _is_many(index):
            return _Part.of(self, index) if isinstance(index, slice) else self.select(index)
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
    if isinstance(value, str | bytes | Table) or not hasattr(value, "__getitem__"):
        return False
    with contextlib.suppress(TypeError):  # A scalar array has no length.
        return len(value) in (len(files), len(files._rows))
    return False


def _named(env: Env, uris: list[str]) -> Table:
    table = Table("")
    for uri, stat in zip(uris, env.stat_many(uris), strict=True):
        if (stat := stat or env.stat(uri)).is_directory:
            raise IsDirectoryError(f"{redact(uri)} is a folder, and a list names files")
        table.add(uri, stat)
    return table


def _listed(env: Env, text: str, lazy: bool) -> Table:
    folder, entries = _list(env, text, lazy)
    return Table.sorted_from(folder, (entry for entry in entries if not entry.is_directory))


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


_Contents = dict[int, bytes | StatusError]


class _Ahead(Iterator[bytes]):
    """``files[key]`` for each key, while the files that the next keys stand for are fetched.

    A fetch is only a guess. Its bytes, or its error, come out of ``FileSet.__getitem__`` if that is
    asked for the file, so a subclass sees what it would see without this. A loop has two batches
    under way, which grow as it goes on. One batch alone is fetched by the caller's thread.
    """

    def __init__(self, files: FileSet, keys: Sequence[Any], is_one_batch: bool) -> None:
        self._files, self._keys, self._is_one_batch = files, keys, is_one_batch
        self._next = self._planned = 0
        self._batches: collections.deque[tuple[int, set[int], Task[_Contents]]] = (
            collections.deque()
        )
        """Each has where its keys end, and the rows that have not been taken."""
        self._generation = process.generation

    def __next__(self) -> bytes:
        if self._next >= len(self._keys):
            raise StopIteration
        if self._generation != process.generation:  # The parent's threads are not here.
            self._generation, self._planned = process.generation, self._next
            self._batches.clear()
        while len(self._batches) < 2 and self._planned < len(self._keys):
            self._plan()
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
        self._next += 1
        if self._batches[0][0] == self._next:
            self._batches.popleft()[2].cancel()
        return sample

    def _plan(self) -> None:
        files, rows, size = self._files, list[int](), 0
        count = min(max(2 * self._planned, _FIRST_BATCH), _LARGEST_BATCH)
        end = len(self._keys) if self._is_one_batch else min(self._planned + count, len(self._keys))
        while self._planned < end:
            if (row := files._likely_row(self._keys[self._planned])) is not None:
                size += files._table.length(row)
                if rows and size > _AHEAD_BYTES // 2 and not self._is_one_batch:
                    break
                rows.append(row)
            self._planned += 1
        task = Task(functools.partial(files._fetch_all, rows))
        is_early = bool(self._batches) and size > _AHEAD_BYTES and len(rows) == 1
        self._batches.append((self._planned, {*rows}, task))
        if not (self._is_one_batch or is_early):
            task.start()

    def take(self, table: Table, row: int) -> bytes | None:
        """That file, once: whoever tries again after an error gets a new fetch."""
        if table is self._files._table and self._generation == process.generation:
            for _, rows, task in self._batches:
                if row in rows:
                    rows.discard(row)
                    if isinstance(found := task.result().pop(row), StatusError):
                        raise found
                    return found
        return None

    def cancel(self) -> None:
        self._planned = self._next
        while self._batches:
            self._batches.pop()[2].cancel()

    def __del__(self) -> None:
        if self._generation == process.generation:
            self.cancel()
