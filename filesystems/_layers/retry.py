"""The retry layer: repeats what failed for a passing reason, and resumes what was cut."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

from tfvfs._system.leftovers import PASSING, try_later
from tfvfs.filesystems._contract.fetching import DirectBody, as_body, read_into, reported_stat
from tfvfs.filesystems._driver import (
    ALWAYS,
    Body,
    Chunk,
    Condition,
    Driver,
    Entry,
    changed,
    same_version,
)
from tfvfs.filesystems._layers.backoff import Attempts, Pace, RetryPolicy
from tfvfs.filesystems._layers.layer import Layer
from tfvfs.status import (
    AlreadyExistsError,
    NotFoundError,
    PermissionDeniedError,
    StatusError,
    UnavailableError,
)

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)

# What a repeated call finds when the attempt whose reply was lost did its work.
_ALREADY_DONE: dict[str, type[StatusError]] = {
    "delete": NotFoundError,
    "remove_dir": NotFoundError,
    "rename": NotFoundError,
    "make_dir": AlreadyExistsError,
}


_ANSWERS = (NotFoundError, AlreadyExistsError, PermissionDeniedError)


class RetryLayer(Layer):
    def __init__(self, inner: Driver, policy: RetryPolicy) -> None:
        super().__init__(inner)
        self.policy = policy
        # An abort often follows a failure that has spent one whole budget already.
        self._brief_policy = dataclasses.replace(
            policy, budget=min(policy.budget, 2), outage_budget=0
        )

    def _call(self, name: str, method: Callable[..., T], *arguments: Any) -> T:
        if name == "abort":
            return self._abort(method, *arguments)
        path = arguments[0] if isinstance(arguments[0], str) else arguments[0][0]
        server = self.inner._server(path)
        attempts = Attempts(self.policy, server)
        while True:
            try:
                result = method(*arguments)
            except StatusError as error:
                if isinstance(error, _ANSWERS):
                    self.policy.answered.add(server)
                if attempts.failures and isinstance(error, _ALREADY_DONE.get(name, ())):
                    if name == "rename":
                        self.stat(arguments[1])
                    return None  # type: ignore[return-value]
                attempts.failed(error)
            else:
                # These two may have been answered without a request.
                if name != "open_write" and (name != "is_directory" or result is not None):
                    self.policy.answered.add(server)
                return result

    def _abort(self, method: Callable[[str], T], path: str) -> T:
        attempts = Attempts(self._brief_policy)
        while True:
            try:
                return method(path)
            except PASSING as error:
                try:
                    attempts.failed(error)
                except BaseException:
                    try_later(f"an unfinished write of {path}", lambda: method(path))
                    raise

    def list(self, path: str, prefix: str) -> Iterable[Entry]:
        return self._listing(path, lambda: self.inner.list(path, prefix))

    def list_keys(self, path: str) -> Iterable[str]:
        return self._listing(path, lambda: self.inner.list_keys(path))

    def _listing(self, path: str, start: Callable[[], Iterable[H]]) -> Iterator[H]:
        """Starts a broken listing again, and passes over what it has already given."""
        seen: set[H] = set()
        server = self.inner._server(path)
        attempts = Attempts(self.policy, server)
        while True:
            before = len(seen)
            try:
                for item in start():
                    self.policy.answered.add(server)
                    if item not in seen:
                        seen.add(item)
                        yield item
                self.policy.answered.add(server)
                return
            except StatusError as error:
                if len(seen) > before:
                    attempts = Attempts(self.policy, server)
                attempts.failed(error)

    def read(self, path: str, offset: int, length: int, condition: Condition) -> Chunk | None:
        chunk = super().read(path, offset, length, condition)
        if chunk is None:
            return None
        return Chunk(_ResumingBody(self, path, offset, length, chunk), chunk.stat)


class _ResumingBody(DirectBody):
    """Goes on from the byte where a reply broke off or slowed to a drip, in the same version."""

    def __init__(self, layer: RetryLayer, path: str, offset: int, length: int, chunk: Chunk):
        self._layer = layer
        self._path = path
        self._offset = offset
        self._end = offset + length
        self._body: Body | None = as_body(chunk.data)
        self._pace = Pace()
        # Without conditional reads the caller compares versions, after the last byte.
        self._stat = reported_stat(chunk) if layer.capabilities.conditional_reads else None
        if self._stat is not None:
            self._end = min(self._end, self._stat.length)

    def read(self, size: int, /) -> bytes:
        size = min(size, self._end - self._offset)
        return self._next(lambda body: body.read(size), len) if size > 0 else b""

    def read_into(self, view: memoryview) -> int:
        view = view[: max(self._end - self._offset, 0)]
        return self._next(lambda body: read_into(body, view), int) if view else 0

    def _next(self, read: Callable[[Body], T], length: Callable[[T], int]) -> T:
        attempts = Attempts(self._layer.policy, self._layer.inner._server(self._path))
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
        condition = Condition(if_match=stat.signature) if stat else ALWAYS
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
