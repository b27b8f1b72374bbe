"""WritableFile, and what becomes of one that fails, is dropped, or is inherited by a child."""

import threading
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Self, TypeVar

from tfvfs._system import byte_view, logger, process, redact
from tfvfs.filesystems._contract.errors import Operation
from tfvfs.filesystems._driver import Writer
from tfvfs.filesystems._files.staging import StagedWriter
from tfvfs.filesystems._toolkit import discard
from tfvfs.status import CancelledError, FailedPreconditionError, InvalidArgumentError, StatusError
from tfvfs.status._internal import reworded

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

T = TypeVar("T")


class WritableFile:
    """A file that is written from start to end. Others see it at ``sync`` and ``close``.

    After a failure nothing more is published, and ``close`` raises that failure again. As a
    context manager it closes, or aborts if the block raised.

    After ``close``, ``signature`` is that of the published version, if the store gave one.
    """

    def __init__(self, sink: Writer, operation: Operation, *, keep_on_drop: bool = False) -> None:
        self._writer = sink
        # Such a file has nothing to publish or to lose.
        self._in_place = not isinstance(sink, StagedWriter)
        self._length = sink.start
        self.signature: str | None = None
        self._operation = operation
        self._keep_on_drop = keep_on_drop
        self._lock = threading.RLock()
        self._closed = self._is_published = self._has_failed_to_close = False
        self._inherited = False
        self._failure: StatusError | None = None
        process.after_fork(self, WritableFile._after_fork)
        process.at_exit(self, WritableFile._drop)

    def append(self, data: "ReadableBuffer") -> None:
        """Adds all of ``data`` to the end, or raises."""
        if isinstance(data, str):
            cause = InvalidArgumentError("the data must be bytes, not str; encode it first")
            raise self._operation.failure(cause)
        with self._lock:
            self._call(self._writer.write, view := byte_view(data))
            self._length += len(view)

    def tell(self) -> int:
        """The length of the file so far."""
        self._check()
        return self._length

    def flush(self) -> None:
        """Reports any failure so far. It publishes only if opened with ``autopublish``."""
        if self._keep_on_drop and not self._in_place:
            self.sync()
        self._check()

    def sync(self) -> None:
        """Makes what was appended durable and visible to other clients. The file stays open."""
        self._call(self._writer.sync)

    def close(self) -> None:
        """Publishes the file. Closing it again does nothing, unless that has failed."""
        with self._lock:
            if self._closed:
                if self._has_failed_to_close:
                    self._check()
                return
            try:
                if not self._inherited:
                    self.signature = self._call(self._writer.commit)
                    self._is_published = True
            except StatusError:
                self._has_failed_to_close = True
                raise
            finally:
                self._closed = True

    def abort(self) -> None:
        """Drops what is not yet published, and closes the file."""
        with self._lock:
            live = self._live()
            self._closed = True
            if live:
                with self._operation:
                    self._writer.abort()

    def _require_published(self) -> None:
        if not self._is_published:
            if self._failure is not None:
                self._check()
            cause = FailedPreconditionError("the file was closed, and was not published")
            raise self._operation.failure(cause)

    def _live(self) -> bool:
        return not (self._closed or self._inherited or self._failure)

    def _check(self) -> None:
        if self._failure is not None:
            raise reworded(self._failure, self._failure.message, self._failure.filename)
        if self._closed:
            raise self._operation.failure(FailedPreconditionError("the file is closed"))
        if self._inherited:
            cause = FailedPreconditionError("the parent process opened this file, and owns it")
            raise self._operation.failure(cause)

    def _call(self, method: Callable[..., T], *arguments: object) -> T:
        with self._lock:
            self._check()
            try:
                return method(*arguments)
            except BaseException as error:
                # Part of the data may be missing now, so the file must never be published.
                cause = error if isinstance(error, Exception) else CancelledError("interrupted")
                failure = self._operation.failure(cause)
                self._failure = reworded(failure, failure.message, failure.filename)
                discard(self._writer)
                if cause is error:
                    raise failure from failure.__cause__
                raise

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        self._inherited = not self._in_place

    def _drop(self) -> None:
        # At exit a daemon thread may be in the middle of a write.
        if not self._live() or not self._lock.acquire(timeout=5):
            return
        try:
            if self._keep_on_drop or self._in_place:
                self.close()
                return
            discard(self._writer)
            message = f"{redact(self._operation.uri)} was never closed, so it was not published"
            self._failure = CancelledError(message)
        finally:
            self._lock.release()
        # Logged too, since Python hides a ResourceWarning by default.
        logger().warning(message)
        warnings.warn(message, ResourceWarning, stacklevel=3)

    def __del__(self) -> None:
        self._drop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if kind is None:
            self.close()
            return
        with self._lock:
            if self._live():
                discard(self._writer)
            self._closed = True
