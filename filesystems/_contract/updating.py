"""Changing a small file that several writers share, so that no change is lost."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from tfvfs._system import liveness, starting_again
from tfvfs.filesystems._backend import Way, Writing
from tfvfs.filesystems._contract.errors import fast_path
from tfvfs.filesystems._contract.filesystem import FileSystem
from tfvfs.filesystems._driver import ALWAYS, Access, Condition, FileStatistics
from tfvfs.filesystems._toolkit import fill
from tfvfs.status import AbortedError, AlreadyExistsError, FailedPreconditionError, NotFoundError

_TRIES = 200
_FALSE_REFUSALS = 3
_LARGEST = 1 << 30


@dataclass(frozen=True)
class Content:
    """One version of a small file."""

    data: bytes
    stat: FileStatistics


class SharedFile:
    def __init__(self, filesystem: FileSystem, uri: str, limit: int = _LARGEST) -> None:
        self._filesystem, self._uri, self._limit = filesystem, uri, limit

    def read(self) -> Content | None:
        try:
            return starting_again(self._read, _TRIES)
        except AbortedError:
            raise self._busy() from None

    def _read(self) -> Content | None:
        if (found := self._filesystem.find_reader(self._uri, True)) is None:
            return None
        with found[1], contextlib.closing(found[0]) as reader:
            if reader.stat.length > self._limit:
                raise FailedPreconditionError(f"it is over {self._limit >> 20} MiB")
            return Content(reader.read(0, -1), reader.stat)

    def write(self, data: bytes, like: Access | None = None) -> Content:
        """With no condition. It gets the rights ``like``."""
        with self._filesystem.operation("write", self._uri):
            writer = self._filesystem.backend.write(self._path(), Writing(like=like))
            signature = fill(writer, [data])
        return Content(data, FileStatistics(len(data), signature=signature))

    def update(
        self, change: Callable[[Content | None], bytes | None], known: Content | None = None
    ) -> Content | None:
        """Writes what ``change`` makes of the content, or nothing if that gives None. It is called
        again if another writer has come between. ``known`` saves the first read."""
        seen, refusals = known or self.read(), 0
        for number in range(_TRIES):
            condition = _condition(seen)
            with self._filesystem.operation("write", self._uri):
                takes_turns = self._filesystem.exclusion.is_needed(self._path(), condition)
            # Some servers refuse every If-Match, although the file stays as it is.
            if takes_turns or condition == ALWAYS or refusals == _FALSE_REFUSALS:
                return self._update_in_turn(change)
            if (data := change(seen)) is None:
                return None
            if written := self._replace(seen, data):
                return written
            before, seen = seen, self.read()
            refusals = refusals + 1 if seen == before else 0
            if number:
                liveness.pause(number, 0.5)
        raise self._busy()

    def _update_in_turn(self, change: Callable[[Content | None], bytes | None]) -> Content | None:
        refusals: list[Exception] = []  # The caller's own errors keep their wording.

        def update() -> Content | None:
            seen = self.read()
            try:
                data = change(seen)
            except Exception as error:
                refusals.append(error)
                return None
            return None if data is None else self.write(data)

        with self._filesystem.operation("write", self._uri):
            written = self._filesystem.exclusion.in_turn(self._path(), update)
        if refusals:
            raise refusals[0]
        return written

    def _replace(self, seen: Content | None, data: bytes) -> Content | None:
        backend, path, writer = self._filesystem.backend, self._path(), None
        lost = (AbortedError, NotFoundError) if seen else (AlreadyExistsError,)
        with self._filesystem.operation("write", self._uri):
            try:
                with fast_path:
                    writer = seen and backend.write(path, Writing(way=Way.REWRITE, stat=seen.stat))
                signature = fill(writer or backend.write(path, Writing(_condition(seen))), [data])
            except lost:
                return None
        return Content(data, FileStatistics(len(data), signature=signature))

    def _path(self) -> str:
        return self._filesystem.path(self._uri)

    def _busy(self) -> Exception:
        cause = AbortedError("it keeps changing; try again")
        return self._filesystem.operation("update", self._uri).failure(cause)


def _condition(seen: Content | None) -> Condition:
    return Condition(if_match=seen.stat.signature) if seen else Condition(if_absent=True)
