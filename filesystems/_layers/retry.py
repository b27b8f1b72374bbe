"""The retry layer: repeats what failed for a passing reason, and resumes what was cut."""

import contextlib
import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from tfvfs._system import PASSING, Pace, Stragglers, stopping, try_later
from tfvfs.filesystems._backend import Answer, Backend, Move, Opening, Piece, Way, Writing
from tfvfs.filesystems._contract.fetching import RemoteFile, reported_stat
from tfvfs.filesystems._driver import (
    ALWAYS,
    Access,
    Body,
    BufferBody,
    Chunk,
    Condition,
    FileStatistics,
    Reader,
    Writer,
)
from tfvfs.filesystems._layers.backoff import Attempts, RetryPolicy
from tfvfs.filesystems._layers.batching import racing
from tfvfs.filesystems._layers.layer import Layer, LayerWriter
from tfvfs.filesystems._toolkit import (
    as_body,
    changed,
    damaged,
    discard,
    drain,
    read_into,
    same_version,
)
from tfvfs.status import (
    AlreadyExistsError,
    NotFoundError,
    PermissionDeniedError,
    StatusError,
    UnavailableError,
    UnimplementedError,
)

T = TypeVar("T")

_DOWNLOADS = 3
_ANSWERS = (NotFoundError, AlreadyExistsError, PermissionDeniedError)


class RetryLayer(Layer):
    def __init__(self, inner: Backend, policy: RetryPolicy, stragglers: Stragglers) -> None:
        super().__init__(inner)
        self.policy, self._stragglers = policy, stragglers

    def around(
        self, label: str, path: str, call: Callable[[], T], changes: Sequence[str] = ()
    ) -> T:
        result = self._repeat(path, call)
        if label != "access":  # A driver may answer that with no request.
            self.policy.answered.add(self.facts.server(path))
        return result

    def _repeat(self, path: str, call: Callable[[], T]) -> T:
        attempts = Attempts(self.policy, server := self.facts.server(path))
        while True:
            try:
                return call()
            except StatusError as error:
                if isinstance(error, _ANSWERS):
                    self.policy.answered.add(server)
                attempts.failed(error)

    def _change(self, path: str, call: Callable[[], object], if_done: type[StatusError]) -> bool:
        """A repeat meets ``if_done`` where a try whose reply was lost did the work. True then."""
        tries = itertools.count()
        try:
            self.around("", path, lambda: (next(tries), call()))
        except if_done:
            if next(tries) == 1:
                raise
            return True
        return False

    def delete(self, path: str, version: FileStatistics | None = None) -> None:
        self._change(path, lambda: self.inner.delete(path, version), NotFoundError)

    def remove_dir(self, path: str) -> None:
        self._change(path, lambda: self.inner.remove_dir(path), NotFoundError)

    def make_dir(self, path: str, limit: Access | None = None) -> None:
        self._change(path, lambda: self.inner.make_dir(path, limit), AlreadyExistsError)

    def move(self, source: str, target: str, what: Move = Move.FILE) -> None:
        was_repeated = self._change(
            source, lambda: self.inner.move(source, target, what), NotFoundError
        )
        if was_repeated and what is not Move.STAGED:
            self.stat(target)

    def open(self, path: str, options: Opening) -> Reader:
        return self.inner.open(path, options)  # A handle takes the place of the retries.

    def write(self, path: str, options: Writing) -> Writer:
        def opened() -> Writer:
            return self._repeat(path, lambda: self.inner.write(path, options))

        if options.way.is_in_place:  # Nobody knows how much of a failed write is in the file.
            return self.inner.write(path, options)
        return _RetryingWriter(self, path, opened(), opened if options.way is Way.NEW else None)

    def read(self, path: str, offset: int, length: int, condition: Condition) -> Chunk | None:
        """A small file that comes whole is checked here, before anything can keep it."""
        for _ in range(_DOWNLOADS):
            if (chunk := super().read(path, offset, length, condition)) is None:
                return None
            body, stat = _ResumingBody(self, path, offset, length, chunk), chunk.stat
            body.or_older = condition.or_older
            is_whole = (
                stat and not offset and 0 < stat.length <= min(length, RemoteFile.OPENING_BYTES)
            )
            if not (stat and is_whole and (checker := self.facts.download_checker(path, stat))):
                return Chunk(body, stat)
            checker.update(data := drain(body, stat.length))
            if not checker.is_damaged():
                return Chunk(data, stat)
        raise damaged()

    def read_batch(self, pieces: Sequence[Piece]) -> Sequence[Answer]:
        answers: list[Answer] = [None] * len(pieces)
        stragglers = None  # A driver that has batches repeats its own stragglers.
        try:
            if not (found := self.inner.read_batch(pieces)):  # Its files are read by handles.
                return answers
            answers = list(map(self._unless_damaged, pieces, found))
        except UnimplementedError:
            stragglers = self._stragglers
        except StatusError:
            stopping.check()
        if any(answers):
            self.policy.answered.add(self.facts.server(pieces[0].path))
        left = [n for n, piece in enumerate(pieces) if answers[n] is None and piece.stat]
        calls = [functools.partial(self._fetch, pieces[number]) for number in left]
        for number, answer in zip(left, racing(calls, stragglers), strict=True):
            answers[number] = answer
        return answers

    def _unless_damaged(self, piece: Piece, answer: Answer) -> Answer:
        if isinstance(answer, Chunk) and answer.stat and isinstance(data := answer.data, bytes):
            is_whole = 0 < len(data) == answer.stat.length
            if is_whole and (checker := self.facts.download_checker(piece.path, answer.stat)):
                checker.update(data)
                return None if checker.is_damaged() else answer
        return answer

    def _fetch(self, piece: Piece) -> Answer:
        assert piece.stat is not None
        file = RemoteFile(self, piece.path, piece.or_older)
        try:
            for _ in range(_DOWNLOADS):
                data = drain(file.fetch(piece.stat, piece.offset, piece.length), piece.length)
                chunk = Chunk(data, piece.stat)
                is_checked = piece.length <= RemoteFile.OPENING_BYTES  # By read.
                if is_checked or self._unless_damaged(piece, chunk):
                    return chunk
            return damaged()
        except StatusError as error:
            return error


class _RetryingWriter(LayerWriter):
    _layer: RetryLayer

    def __init__(
        self, layer: RetryLayer, path: str, inner: Writer, anew: Callable[[], Writer] | None = None
    ) -> None:
        super().__init__(layer, path, inner)
        self._anew = anew

    def write(self, data: memoryview) -> None:
        # Nobody knows how much of a failed write arrived, so it takes a new writer. That is
        # possible only for the first: the data of earlier ones is gone.
        anew, self._anew = self._anew, None
        if anew is None:
            return self._inner.write(data)
        attempts = Attempts(self._layer.policy, self._layer.facts.server(self._path))
        while True:
            try:
                return self._inner.write(data)
            except StatusError as error:
                attempts.failed(error)
            discard(self)
            self._inner = anew()

    def abort(self) -> None:
        # An abort often follows a failure that has spent one whole budget already.
        budget = min(self._layer.policy.budget, 2)
        brief = dataclasses.replace(self._layer.policy, budget=budget, outage_budget=0)
        try:
            with stopping.under(None):
                brief.run(self._inner.abort)
        except PASSING:
            try_later(f"an unfinished write of {self._path}", self._inner.abort)
            raise


class _ResumingBody(BufferBody):
    """Goes on from the byte where a reply broke off or slowed to a drip, in the same version."""

    or_older = False

    def __init__(self, layer: RetryLayer, path: str, offset: int, length: int, chunk: Chunk):
        self._layer = layer
        self._path = path
        self._offset = offset
        self._end = offset + length
        self._body: Body | None = as_body(chunk.data)
        self._pace = Pace()
        # Without conditional reads the caller compares versions, after the last byte.
        self._stat = reported_stat(chunk) if layer.facts.capabilities.conditional_reads else None
        if self._stat is not None:
            self._end = min(self._end, self._stat.length)

    def read(self, size: int, /) -> bytes:
        size = min(size, self._end - self._offset)
        return self._next(lambda body: body.read(size), len) if size > 0 else b""

    def read_into(self, view: memoryview) -> int:
        view = view[: max(self._end - self._offset, 0)]
        return self._next(lambda body: read_into(body, view), int) if view else 0

    def _next(self, read: Callable[[Body], T], length: Callable[[T], int]) -> T:
        attempts = Attempts(self._layer.policy, self._layer.facts.server(self._path))
        while True:
            try:
                start = time.monotonic()
                resumed = self._body is None
                self._body = self._body or self._resume()
                count = length(result := read(self._body))
                if not count and self._stat is not None:
                    raise UnavailableError(f"the reply broke off at byte {self._offset}")
                if count or resumed:
                    self._offset += count
                    if count and self._pace.is_too_slow(count, time.monotonic() - start):
                        self.close()  # The next read asks again, on another connection.
                    return result
                self.close()  # Cut, or the file has shrunk: asking again tells which.
            except StatusError as error:
                self.close()
                attempts.failed(error)

    def _resume(self) -> Body:
        stat = self._stat
        condition = Condition(if_match=stat.signature, or_older=self.or_older) if stat else ALWAYS
        try:
            left = self._end - self._offset
            chunk = self._layer.inner.read(self._path, self._offset, left, condition)
        except NotFoundError:
            raise changed() from None
        if chunk is None:
            raise changed()
        body = as_body(chunk.data)
        if stat is not None and not same_version(stat, reported_stat(chunk)):
            body.close()
            raise changed()
        return body

    def close(self) -> None:
        body, self._body = self._body, None
        if body is not None:
            with contextlib.suppress(StatusError):
                body.close()
