"""The one boundary for errors: nothing but a StatusError gets past it, from any driver."""

import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, NoReturn, TypeVar

from tfvfs._system import as_storage_call, process
from tfvfs.filesystems._boundary.metrics import SchemeMetrics
from tfvfs.filesystems._driver import Access, Body, BufferBody, Driver, Reader, Writer
from tfvfs.filesystems._toolkit import changed, classified, finished, read_into
from tfvfs.status import Code, FailedPreconditionError, StatusError, UnimplementedError
from tfvfs.status._internal import ABSENT

T = TypeVar("T")


def forked() -> FailedPreconditionError:
    return FailedPreconditionError(
        "this scheme's driver does not survive a fork, and the parent process has used it; start "
        'the process with "spawn", as a DataLoader does with multiprocessing_context="spawn"'
    )


class Guard:
    """Makes the calls of one driver, which was started in the process ``generation``."""

    def __init__(self, driver: Driver, metrics: SchemeMetrics, generation: int) -> None:
        self._driver, self.metrics = driver, metrics
        self._counts_requests = driver.counts_requests is True
        self._generation = None if driver.capabilities.survives_fork else generation

    def failure(self, error: Exception) -> StatusError:
        status = classified(error, self._driver.classify)
        if status.code is not Code.UNIMPLEMENTED:
            self.metrics.error(status.code)
        return status

    def fail(self, error: Exception) -> NoReturn:
        status = self.failure(error)
        try:
            raise status from status.__cause__
        finally:
            del status, error  # A cycle through this frame would keep the caller's buffer alive.

    def call(self, method: Callable[..., T], *arguments: Any) -> T:
        if self._generation is not None and self._generation != process.generation:
            raise forked()
        self.metrics.begin_wait()
        try:
            return finished(as_storage_call(method, *arguments))
        except Exception as error:
            self.fail(error)
        finally:
            self.metrics.end_wait()

    def request(self, label: str, method: Callable[..., T], *arguments: Any) -> T:
        """A call that counts in the metrics, unless the driver lacks it."""
        start = time.perf_counter()
        try:
            result = self.call(method, *arguments)
        except UnimplementedError:
            raise
        except BaseException:
            self.count(label, start)
            raise
        self.count(label, start)
        return result

    def count(self, label: str, start: float) -> None:
        if not self._counts_requests:
            self.metrics.request(label)
        self.metrics.call(label, time.perf_counter() - start)

    def count_bytes(self, count: int, written: bool = False) -> None:
        (self.metrics.bytes_written if written else self.metrics.bytes_read).add(count)


class LocalGuard(Guard):
    """For a driver that is ``local``. Counting would take longer than its calls do."""

    def failure(self, error: Exception) -> StatusError:
        return classified(error, self._driver.classify)

    def call(self, method: Callable[..., T], *arguments: Any) -> T:
        try:
            return method(*arguments)
        except Exception as error:
            self.fail(error)

    def request(self, label: str, method: Callable[..., T], *arguments: Any) -> T:
        try:
            return method(*arguments)
        except Exception as error:
            self.fail(error)

    def count(self, label: str, start: float) -> None:
        pass

    def count_bytes(self, count: int, written: bool = False) -> None:
        pass


class GuardedBody(BufferBody):
    def __init__(self, guard: Guard, body: Body) -> None:
        self._guard, self._body = guard, body

    def read(self, size: int, /) -> bytes:
        data = self._guard.call(self._body.read, size)
        self._guard.count_bytes(len(data))
        return data

    def read_into(self, view: memoryview) -> int:
        count = self._guard.call(read_into, self._body, view)
        self._guard.count_bytes(count)
        return count

    def close(self) -> None:
        self._guard.call(self._body.close)


class GuardedReader(Reader):
    """A file that goes missing under its reader is ABORTED, like any version that is gone."""

    def __init__(self, guard: Guard, inner: Reader) -> None:
        self._guard, self._inner = guard, inner
        self.stat, self.seekable = inner.stat, inner.seekable

    def _call(self, method: Callable[..., T], *arguments: Any) -> T:
        try:
            return self._guard.call(method, *arguments)
        except ABSENT as error:
            raise changed() from error.__cause__

    def read_into(self, offset: int, view: memoryview) -> int:
        return self._call(self._inner.read_into, offset, view)

    def read(self, offset: int, size: int) -> bytes:
        try:  # Small reads come this way, so it is kept short.
            return self._guard.call(self._inner.read, offset, size)
        except ABSENT as error:
            raise changed() from error.__cause__

    def peek(self, offset: int, size: int) -> tuple[int, bytes | memoryview]:
        return self._call(self._inner.peek, offset, size)

    def pieces(self, offset: int, size: int) -> Generator[memoryview, None, None]:
        pieces = self._call(self._inner.pieces, offset, size)
        while (piece := self._call(next, pieces, None)) is not None:
            yield piece

    def read_ranges(self, ranges: Sequence[tuple[int, memoryview]]) -> None:
        self._call(self._inner.read_ranges, ranges)

    def region(self) -> memoryview:
        return self._call(self._inner.region)

    def size(self) -> int:
        return self._call(self._inner.size)

    def close(self) -> None:
        self._guard.call(self._inner.close)


class GuardedWriter(Writer):
    """A plugin's writer need not derive from Writer, and may then lack what is optional."""

    def __init__(self, guard: Guard, inner: Writer) -> None:
        self._guard, self._inner = guard, inner
        self.start = getattr(inner, "start", 0)

    def permit(self, like: Access | None, limit: Access | None) -> None:
        if hasattr(self._inner, "permit"):
            self._guard.call(self._inner.permit, like, limit)

    def write(self, data: memoryview) -> None:
        self._guard.call(self._inner.write, data)
        self._guard.count_bytes(len(data), written=True)

    def read_back(self, offset: int, size: int) -> bytes:
        if not hasattr(self._inner, "read_back"):
            return super().read_back(offset, size)
        return self._guard.call(self._inner.read_back, offset, size)

    def sync(self) -> None:
        self._guard.request("sync", self._inner.sync)

    def commit(self) -> str | None:
        return self._guard.request("commit", self._inner.commit)

    def abort(self) -> None:
        self._guard.request("abort", self._inner.abort)
