"""Making one tree like another, by copying only the files that differ."""

import contextlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from tfvfs._system import join, loosely, patterns, under, work_through
from tfvfs.filesystems._contract.comparing import Side, SyncRecord, are_equal
from tfvfs.filesystems._contract.filesystem import FileSystem
from tfvfs.filesystems._contract.transfer import FileCopy, Transfer
from tfvfs.filesystems._contract.trees import Planner
from tfvfs.filesystems._contract.walking import TreeWalk
from tfvfs.filesystems._driver import Entry, FileStatistics
from tfvfs.status import (
    AbortedError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    StatusError,
)
from tfvfs.status._internal import reworded

T = TypeVar("T")


@dataclass
class SyncReport:
    """What ``Env.sync`` did, or would do. Each list has sorted paths of files in the trees."""

    copied: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)


def _folders_above(name: str) -> Iterable[str]:
    while name := name.rpartition("/")[0]:
        yield name


class _Exclusions:
    """A pattern with a slash inside starts at the top of the tree, and one
    with a slash at its end takes only folders. A folder takes its content with it."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._rules = []
        for text in texts:
            if text.startswith("!"):
                raise InvalidArgumentError(
                    f'no pattern can bring files back: {text}; "\\!" is a "!"'
                )
            inner = text.rstrip("/")
            whole = inner.removeprefix("./").lstrip("/") if "/" in inner else f"**/{inner}"
            self._rules.append((patterns.parse(whole), inner != text))

    def keeps(self, entry: Entry) -> bool:
        names = entry.name.split("/")
        return not any(
            patterns.matches(parts, names[:depth])
            for parts, only_folders in self._rules
            for depth in range(1, len(names) + (entry.is_directory or not only_folders))
        )


class Sync:
    """Lists both trees when it is made, and changes nothing until ``run``."""

    def __init__(
        self,
        origin: FileSystem,
        source: str,
        destination: FileSystem,
        target: str,
        exclude: Iterable[str],
        delete: bool,
    ) -> None:
        self._origin, self._destination, self._target = origin, destination, target
        self._report, self._failures = SyncReport(), list[StatusError]()
        if not target:  # More likely an unset variable than the working directory.
            raise InvalidArgumentError('the target is empty; the working directory is "."')
        keeps, listed = _Exclusions(exclude).keeps, list[Entry]()
        with destination.operation("sync", source, target):
            self._walk = TreeWalk(
                destination.guards, destination.path(target), stats=True, enter=keeps
            )
            try:
                listed.extend(self._walk)
                self._exists = True
            except NotFoundError:
                self._exists = False
        self._there = {entry.name: entry for entry in listed}
        kinds = {name: entry.is_directory for name, entry in self._there.items()}
        planner = Planner(origin, source, destination, target, kinds, keeps)
        self._plan, self._start = planner.plan, len(under(target, "x")) - 1
        for file in self._plan.files:
            if file.stat == FileStatistics() and file.source in planner.links:
                cause = f"left out {file.source}: it is a link that leads nowhere"
                self._plan.refusals.append(NotFoundError(cause))
                self._plan.files = [other for other in self._plan.files if other is not file]

        wanted = {(entry.name, entry.is_directory) for entry in planner.entries}
        excluded = [entry.name for entry in listed if not keeps(entry)]
        staying = {*excluded, *(folder for name in excluded for folder in _folders_above(name))}
        others = [e for e in listed if (e.name, e.is_directory) not in wanted]
        self._extra = [e for e in others if e.name not in staying] if delete else []
        # What has the name of something in the source, or lies under that, has to go first. Where
        # the store ignores case, deleting it afterwards would delete the copy.
        spelt = str if destination.driver.capabilities.object_store else loosely
        new = {spelt(name) for name, kind in wanted if kinds.get(name) is not kind}
        new_files = {spelt(name) for name, kind in wanted if not kind and kinds.get(name, True)}
        self._in_the_way = {
            entry.name
            for entry in self._extra
            if spelt(entry.name) in new or new_files & {*map(spelt, _folders_above(entry.name))}
        }
        self._blocking = {
            entry.name: entry for entry in others if (entry.name, not entry.is_directory) in wanted
        }

    def run(
        self,
        record: SyncRecord,
        dry_run: bool,
        progress: Callable[[int, int], object] | None,
        on_error: Callable[[StatusError], object] | None,
    ) -> SyncReport:
        self._record, self._dry_run, self._on_error = record, dry_run, on_error
        self._progress, self._done = progress or (lambda done, total: None), 0
        self._total = len(self._plan.files) + sum(map(_is_file, self._extra))
        self._progress(0, self._total)
        for refusal in self._plan.refusals:
            self._failed(refusal)
        if self._failures:  # What was refused may be what they are in the way of.
            self._in_the_way = set()
        self._delete([entry for entry in self._extra if entry.name in self._in_the_way])
        finished = False
        try:
            if not dry_run:
                self._each(self._make_directory, self._plan.directories, False)
            self._each(self._update, self._plan.files, True)
            finished = True
        finally:
            if not dry_run:
                record.save(finished)
        if not self._failures:
            self._delete([entry for entry in self._extra if entry.name not in self._in_the_way])
        if self._failures and on_error is None:
            first, more = self._failures[0], len(self._failures) - 1
            message = first.message + f" (and {more:,} more failed)" * bool(more)
            raise reworded(first, message, first.filename)
        return SyncReport(*map(sorted, vars(self._report).values()))

    def _failed(self, error: StatusError) -> None:
        self._failures.append(error)
        if self._on_error:
            self._on_error(error)

    def _each(self, call: Callable[[T], object], items: Collection[T], counted: bool) -> None:
        def ended(failure: StatusError | None) -> None:
            if failure is not None:
                self._failed(failure)
            if counted:
                self._done += 1
                self._progress(self._done, self._total)

        work_through(call, items, ended)

    def _refuse_if_blocked(self, name: str) -> None:
        for place in (name, *_folders_above(name)) if self._blocking else ():
            if (entry := self._blocking.get(place)) and place not in self._in_the_way:
                kind = "folder" if entry.is_directory else "file"
                raise FailedPreconditionError(
                    f"left out {name}: the {kind} {under(self._target, place)} is in its way; "
                    "remove that, or sync with delete"
                )

    def _make_directory(self, uri: str) -> None:
        name = uri[self._start :]
        there = self._there.get(name)
        if not (there.is_directory if there else self._exists and not name):
            self._refuse_if_blocked(name)
            self._destination.recursively_create_dir(uri)

    def _update(self, file: FileCopy) -> None:
        assert file.stat is not None
        self._refuse_if_blocked(name := file.target[self._start :])
        source, there = Side(self._origin, file.source, file.stat), self._there.get(name)
        with (
            self._origin.operation("compare", file.source, file.target),
            contextlib.suppress(AbortedError),  # One of them has changed since the listing.
        ):
            is_plain = there and not (there.is_directory or there.is_special)
            if there and there.stat and is_plain and name not in self._in_the_way:
                target = Side(self._destination, file.target, there.stat)
                if are_equal(source, target, self._record):
                    return self._report.unchanged.append(name)
        if there and there.is_special:
            raise FailedPreconditionError(f"left out {name}: {file.target} is a pipe or a device")
        if not self._dry_run:
            self._copy(file, source)
        self._report.copied.append(name)

    def _copy(self, file: FileCopy, source: Side) -> None:
        transfer = Transfer(self._origin, self._destination, file, hashing=True)
        if version := source.version():
            source.settle()
        if (copied := transfer.copy()) is None:
            return
        listed, source = source.stat, Side(self._origin, file.source, copied)
        if copied.signature != listed.signature or source.version() != version:
            version = None
        self._record.add(version, [transfer.md5])
        stat = FileStatistics(copied.length, signature=transfer.signature)
        target = Side(self._destination, file.target, stat)
        if not (transfer.signature and target.is_remote()):
            return
        if target.version() is None:  # It takes the file's time, which no commit tells.
            target.stat = self._destination.stat(file.target)
        marks = {transfer.md5, source.checksum(), version}
        if target.stat.signature == transfer.signature and target.checksum() not in marks - {None}:
            self._record.add(target.version(), marks)

    def _delete(self, entries: list[Entry]) -> None:
        driver, root = self._destination.driver, self._destination.path(self._target)

        def delete(name: str) -> None:
            if not self._dry_run:
                operation = self._destination.operation("delete", under(self._target, name))
                with contextlib.suppress(NotFoundError), operation:
                    driver.delete(join(root, name))
            self._report.deleted.append(name)

        self._each(delete, [entry.name for entry in entries if _is_file(entry)], True)
        folders = {entry.name for entry in entries if not _is_file(entry)} - self._walk.implied
        for name in sorted(folders, reverse=True) if not self._dry_run else ():
            try:
                # A folder that has been given a file meanwhile stays.
                with (
                    contextlib.suppress(NotFoundError, FailedPreconditionError),
                    self._destination.operation("delete", under(self._target, name)),
                ):
                    driver.remove_dir(join(root, name))
            except StatusError as error:
                self._failed(error)


def _is_file(entry: Entry) -> bool:
    """A link is deleted as a file, wherever it leads."""
    return entry.is_link or not entry.is_directory
