"""The lowest layer: classifies what a driver raises, and counts its calls, bytes and errors."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from tfvfs._system import as_storage_call
from tfvfs.filesystems._contract.errors import as_status
from tfvfs.filesystems._driver import (
    Access,
    Body,
    BufferBody,
    Checker,
    Chunk,
    Condition,
    Driver,
    FileStatistics,
    Writer,
    as_body,
    finished,
    read_into,
)
from tfvfs.filesystems._layers.layer import Layer, LayerWriter
from tfvfs.monitoring import Counter, Sampler, exponential_buckets
from tfvfs.monitoring._internal import summary
from tfvfs.status import Code, InternalError, UnimplementedError

T = TypeVar("T")


class SchemeMetrics:
    """One scheme's metrics, in one Env."""

    def __init__(self, scheme: str) -> None:
        self._scheme = scheme
        by_operation = ("scheme", "operation")
        buckets = exponential_buckets(0.0005, 2, 18)
        self._requests = Counter("tfvfs_requests", "Requests to the backend.", by_operation)
        self._errors = Counter("tfvfs_errors", "Failed tries, by code.", ("scheme", "code"))
        self._retries = Counter("tfvfs_retries", "Tries that were repeated.", ("scheme",))
        self._bytes = Counter("tfvfs_bytes", "Bytes moved.", ("scheme", "direction"))
        self._latency = Sampler(
            "tfvfs_call_seconds", "Time until a driver answers.", by_operation, buckets=buckets
        )
        self.retries = self._retries.cell(scheme)
        self.bytes_read = self._bytes.cell(scheme, "read")
        self.bytes_written = self._bytes.cell(scheme, "written")

    def request(self, operation: str) -> None:
        self._requests.cell(self._scheme, operation).add()

    def call(self, operation: str, seconds: float) -> None:
        self._latency.cell(self._scheme, operation).add(seconds)

    def error(self, code: Code) -> None:
        self._errors.cell(self._scheme, code.name).add()

    def snapshot(self) -> dict[str, Any]:
        requests, errors, latency = (
            {label: value for (_, label), value in sorted(metric.values().items())}
            for metric in (self._requests, self._errors, self._latency)
        )
        return {
            "requests": requests,
            "calls": {operation: histogram.count for operation, histogram in latency.items()},
            "errors": errors,
            "retries": self.retries.value(),
            "bytes_read": self.bytes_read.value(),
            "bytes_written": self.bytes_written.value(),
            "latency": {operation: summary(histogram) for operation, histogram in latency.items()},
        }


class MetricsLayer(Layer):
    """Nothing but a StatusError gets above it, from a call, a listing, a body or a writer."""

    def __init__(self, inner: Driver, metrics: SchemeMetrics, counts_requests: bool) -> None:
        super().__init__(inner)
        self.metrics = metrics
        self._counts_requests = counts_requests

    def guarded(self, method: Callable[..., T], *arguments: Any) -> T:
        try:
            return finished(as_storage_call(method, *arguments))
        except Exception as error:
            status = as_status(self.inner, error)
            if status.code is not Code.UNIMPLEMENTED:
                self.metrics.error(status.code)
            try:
                raise status from status.__cause__
            finally:
                del status  # A cycle through this frame would keep the caller's buffer alive.

    def around(self, label: str, path: str, call: Callable[[], T]) -> T:
        start, made = time.perf_counter(), True
        try:
            return self.guarded(call)
        except UnimplementedError:  # A fast path that the driver lacks is no call to the backend.
            made = False
            raise
        finally:
            if made:
                self._count(label, start)

    def _count(self, label: str, start: float) -> None:
        if not self._counts_requests:
            self.metrics.request(label)
        self.metrics.call(label, time.perf_counter() - start)

    def is_directory(self, path: str) -> bool | None:
        start = time.perf_counter()
        if (answer := self.guarded(self.inner.is_directory, path)) is not None:
            self._count("is_directory", start)
        return answer

    def access_rights(self, path: str) -> Access | None:
        return self.guarded(self.inner.access_rights, path)

    def restrict_directory(self, path: str, limit: Access) -> None:
        self.guarded(self.inner.restrict_directory, path, limit)

    def download_checker(self, path: str, stat: FileStatistics) -> Checker | None:
        return self.guarded(self.inner.download_checker, path, stat)

    def open_write(self, path: str, condition: Condition) -> Writer:
        return self.guarded(super().open_write, path, condition)

    def read(self, path: str, offset: int, length: int, condition: Condition) -> Chunk | None:
        chunk = super().read(path, offset, length, condition)
        if chunk is None:
            return None
        if not isinstance(chunk, Chunk):
            raise InternalError(f"the driver's read returned {type(chunk).__name__}, not a Chunk")
        return Chunk(_MeteredBody(self, as_body(chunk.data)), chunk.stat)

    def wrapped(self, path: str, writer: Writer) -> Writer:
        return _MeteredWriter(self, path, writer)


class _MeteredBody(BufferBody):
    def __init__(self, layer: MetricsLayer, body: Body) -> None:
        self._layer = layer
        self._body = body

    def read(self, size: int, /) -> bytes:
        data = self._layer.guarded(self._body.read, size)
        self._layer.metrics.bytes_read.add(len(data))
        return data

    def read_into(self, view: memoryview) -> int:
        count = self._layer.guarded(read_into, self._body, view)
        self._layer.metrics.bytes_read.add(count)
        return count

    def close(self) -> None:
        self._layer.guarded(self._body.close)


class _MeteredWriter(LayerWriter):
    _layer: MetricsLayer

    def write(self, data: memoryview) -> None:
        self._layer.guarded(self._inner.write, data)
        self._layer.metrics.bytes_written.add(len(data))
