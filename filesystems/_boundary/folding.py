"""Folds a Driver's methods into the calls of a Backend, and counts them."""

import contextlib
import dataclasses
import itertools
import time
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from tfvfs.filesystems._backend import (
    Answer,
    Backend,
    Facts,
    Look,
    Move,
    Opening,
    Piece,
    Unmounted,
    Way,
    Writing,
)
from tfvfs.filesystems._boundary.guarding import Guard, GuardedBody, GuardedReader, GuardedWriter
from tfvfs.filesystems._driver import (
    ALWAYS,
    DIRECTORY,
    Access,
    Capabilities,
    Checker,
    Chunk,
    Condition,
    Driver,
    Entry,
    FileStatistics,
    Guarding,
    Page,
    Read,
    Reader,
    Writer,
)
from tfvfs.filesystems._toolkit import as_body, discard, same_version
from tfvfs.status import AlreadyExistsError, InternalError, StatusError, UnimplementedError

T = TypeVar("T")

_PAGE_ENTRIES = 1000
_NO_DIRECTORY = FileStatistics()


def _optional(driver: Driver, name: str) -> Any:
    """A plugin may use the name of a method that it does not offer for a value of its own."""
    found = getattr(driver, name)
    return found if callable(found) else types.MethodType(getattr(Driver, name), driver)


def _has(driver: Driver, name: str) -> bool:
    found = _optional(driver, name)
    return getattr(found, "__func__", found) is not getattr(Driver, name)


class _DriverFacts(Facts):
    def __init__(
        self, driver: Driver, guard: Guard, writes: bool, retry: Callable[[Callable[[], Any]], Any]
    ) -> None:
        self._driver, self._guard, self._writes, self._retry = driver, guard, writes, retry

    @property
    def capabilities(self) -> Capabilities:
        declared = self._driver.capabilities
        return declared if self._writes else dataclasses.replace(declared, read_only=True)

    def _ask(self, name: str, *arguments: object) -> Any:
        try:
            return _optional(self._driver, name)(*arguments)
        except Exception as error:
            self._guard.fail(error)

    def resolve(self, path: str) -> str:
        try:  # Every call comes this way, so it is kept short.
            return self._driver.resolve(path)
        except Exception as error:
            self._guard.fail(error)

    def is_root(self, path: str) -> bool:
        return bool(self._ask("is_root", path))

    def same_file(self, a: str, b: str) -> bool:
        return bool(self._ask("same_file", a, b))

    def server(self, path: str) -> str:
        return str(self._ask("server", path))

    def store_id(self) -> str | None:
        """The driver may have to connect for it."""
        found: str | None = self._retry(lambda: self._guard.call(self._driver.store_id))
        return found

    def os_path(self, path: str) -> str | None:
        found: str | None = self._ask("os_path", path)
        return found

    def honours(self, path: str, condition: Condition) -> bool:
        return bool(self._guard.call(_optional(self._driver, "honours"), path, condition))

    def checksum(self, stat: FileStatistics) -> str | None:
        found: str | None = self._ask("checksum", stat)
        return found

    def checks_transfers(self) -> Guarding:
        found: Guarding = self._ask("checks_transfers")
        return found

    def download_checker(self, path: str, stat: FileStatistics) -> Checker | None:
        found: Checker | None = self._ask("download_checker", path, stat)
        return found

    def _look_up(self, name: str, *arguments: object) -> Any:
        """For a question that may take a request."""
        return self._retry(lambda: self._guard.call(_optional(self._driver, name), *arguments))

    def object_attributes(self, path: str, stat: FileStatistics) -> dict[str, str]:
        return dict(self._look_up("object_attributes", path, stat))

    def stat_version(self, path: str, version_id: str) -> FileStatistics:
        found: FileStatistics = self._look_up("stat_version", path, version_id)
        return found

    def signed_url(self, path: str, seconds: int, method: str) -> str:
        return str(self._look_up("signed_url", path, seconds, method))

    def bucket_names(self) -> list[str]:
        return sorted(self._look_up("bucket_names"))

    def unmounted(self, path: str) -> tuple[Facts, Unmounted]:
        return self, Unmounted(path)


class Folded(Backend):
    """``writes`` is false for a driver that has no way to write, whatever it declares."""

    def __init__(
        self, driver: Driver, guard: Guard, writes: bool, retry: Callable[[Callable[[], Any]], Any]
    ) -> None:
        self.facts = _DriverFacts(driver, guard, writes, retry)
        self._driver, self._guard = driver, guard
        self._has_pages, self._has_handles = _has(driver, "list_page"), _has(driver, "open_read")

    def _request(self, label: str, name: str, *arguments: object) -> Any:
        return self._guard.request(label, _optional(self._driver, name), *arguments)

    def stat(self, path: str, look: Look = Look.FILE) -> FileStatistics:
        if look is Look.FILE:
            return self._guard.request("stat", self._driver.stat, path)
        if look is Look.LINK:
            found: FileStatistics = self._request("stat", "stat_link", path)
            return found
        start = time.perf_counter()
        if (answer := self._guard.call(_optional(self._driver, "is_directory"), path)) is None:
            raise UnimplementedError("no quick look for a directory")
        self._guard.count("is_directory", start)
        return DIRECTORY if answer else _NO_DIRECTORY

    def list(self, path: str, prefix: str, token: object, flat: bool = False) -> Page:
        if flat or self._has_pages:
            label, name = ("walk", "walk_page") if flat else ("list", "list_page")
            page: Page = self._request(label, name, path, prefix, token)
            return page
        place = token if isinstance(token, _Token) else _Token(_Paging())
        return self._guard.request("list", place.fetch, lambda: self._driver.list(path, prefix))

    def access(self, path: str) -> Access | None:
        found: Access | None = self._guard.call(_optional(self._driver, "access_rights"), path)
        return found

    def read(self, path: str, offset: int, length: int, condition: Condition) -> Chunk | None:
        chunk = self._guard.request("read", self._driver.read, path, offset, length, condition)
        if chunk is None:
            return None
        if not isinstance(chunk, Chunk):
            raise InternalError(f"the driver's read returned {type(chunk).__name__}, not a Chunk")
        return Chunk(GuardedBody(self._guard, as_body(chunk.data)), chunk.stat)

    def read_batch(self, pieces: Sequence[Piece]) -> Sequence[Answer]:
        if self._has_handles:
            return []
        reads = [
            Read(path, offset, length, Condition(stat.signature) if stat else ALWAYS)
            for path, offset, length, stat, _ in pieces
        ]
        chunks = self._request("read_batch", "read_batch", reads)
        if len(chunks) != len(pieces):
            raise InternalError(f"read_batch gave {len(chunks)} answers to {len(pieces)} reads")
        answers = [c if _is_the_answer(c, p) else None for c, p in zip(chunks, pieces, strict=True)]
        self._guard.count_bytes(sum(len(chunk.data) for chunk in answers if chunk))
        return answers

    def open(self, path: str, options: Opening) -> Reader:
        if self._has_handles and (handle := self._guard.call(self._driver.open_read, path)):
            return GuardedReader(self._guard, handle)
        raise UnimplementedError("no handle on a file")

    def write(self, path: str, options: Writing) -> Writer:
        way, stat = options.way, options.stat
        if options.attributes:
            opener = _optional(self._driver, "open_with_attributes")
            writer = self._guard.call(opener, path, options.condition, options.attributes)
        elif way is Way.NEW:
            writer = self._guard.call(self._driver.open_write, path, options.condition)
        elif way is Way.LIKE:
            source = options.source
            writer = self._request("open_like", "open_like", source, stat, path, options.condition)
        elif way.is_in_place:
            in_place = _optional(self._driver, "open_in_place")
            if (writer := self._guard.call(in_place, path, way is Way.TRUNCATED)) is None:
                raise UnimplementedError("no writing in place")
        else:
            name = "open_append" if way is Way.APPEND else "open_rewrite"
            writer = self._request(name, name, path, stat)
        guarded = GuardedWriter(self._guard, writer)
        if options.like or options.limit:
            try:
                guarded.permit(options.like, options.limit)
            except BaseException:
                discard(guarded)
                raise
        return guarded

    def keep(self, path: str, stat: FileStatistics, content: Callable[[], bytes]) -> None:
        pass

    def copy(self, source: str, target: str, stat: FileStatistics) -> str | None:
        signature = self._request("copy", "copy", source, target, stat)
        return signature if isinstance(signature, str) else None

    def move(self, source: str, target: str, what: Move = Move.FILE) -> None:
        if what is Move.TREE:
            self._request("rename_dir", "rename_dir", source, target)
        elif what is Move.STAGED and _has(self._driver, "promote"):
            self._request("rename", "promote", source, target)
        else:
            self._request("rename", "rename", source, target)

    def delete(self, path: str, version: FileStatistics | None = None) -> None:
        if version is None:
            self._guard.request("delete", self._driver.delete, path)
        else:
            self._request("delete", "delete_version", path, version)

    def delete_many(self, paths: Sequence[str]) -> Mapping[str, StatusError]:
        failures = self._request("delete_keys", "delete_keys", paths)
        return {path: self._guard.failure(error) for path, error in failures.items()}

    def make_dir(self, path: str, limit: Access | None = None) -> None:
        if limit is None:
            return self._guard.request("make_dir", self._driver.make_dir, path)
        with contextlib.suppress(AlreadyExistsError):
            self._guard.request("make_dir", self._driver.make_dir, path)
        self._guard.call(_optional(self._driver, "restrict_directory"), path, limit)

    def remove_dir(self, path: str) -> None:
        self._guard.request("remove_dir", self._driver.remove_dir, path)


def _is_the_answer(chunk: object, piece: Piece) -> bool:
    if not (isinstance(chunk, Chunk) and isinstance(chunk.data, bytes) and chunk.stat):
        return False
    due = max(min(piece.length, chunk.stat.length - piece.offset), 0)
    return len(chunk.data) == due and same_version(piece.stat or chunk.stat, chunk.stat)


@dataclasses.dataclass(eq=False)
class _Token:
    """Stands for one page of a plain listing, however often it is asked for."""

    paging: "_Paging"
    page: Page | None = None

    def fetch(self, start: Callable[[], Iterable[Entry]]) -> Page:
        self.page = self.page or self.paging.next(start)
        return self.page


class _Paging:
    """Cuts a plain listing into pages. One that breaks starts again, and skips what it gave."""

    def __init__(self) -> None:
        self._entries: Iterator[Entry] | None = None
        self._seen: set[tuple[str, bool]] = set()
        self._failure: Exception | None = None

    def next(self, start: Callable[[], Iterable[Entry]]) -> Page:
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure
        page: list[Entry] = []
        try:
            entries, self._entries = self._entries or iter(start()), None
            new = (e for e in entries if (e.name, e.is_directory) not in self._seen)
            for entry in itertools.islice(new, _PAGE_ENTRIES):
                self._seen.add((entry.name, entry.is_directory))
                page.append(entry)
        except Exception as error:
            if not page:
                raise
            self._failure = error  # The entries before it are given first.
            return Page(page, _Token(self))
        self._entries = entries
        return Page(page, _Token(self) if len(page) == _PAGE_ENTRIES else None)
