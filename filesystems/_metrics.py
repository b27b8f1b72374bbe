"""The lowest layer: classifies what a driver raises, and counts its calls, bytes and errors."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tfvfs.filesystems._driver import Driver, Writer
from tfvfs.filesystems._failures import as_status
from tfvfs.filesystems._fetching import as_body
from tfvfs.filesystems._layer import Layer, LayerWriter
from tfvfs.filesystems._values import Body, Chunk, Condition, Entry
from tfvfs.monitoring._counter import Counter
from tfvfs.status import Code, InternalError

T = TypeVar("T")


@dataclass(frozen=True)
class SchemeMetrics:
    calls: Counter = field(default_factory=Counter)
    errors: Counter = field(default_factory=Counter)
    retries: Counter = field(default_factory=Counter)
    bytes_read: Counter = field(default_factory=Counter)
    bytes_written: Counter = field(default_factory=Counter)

    def snapshot(self) -> dict[str, Any]:
        return {
            "calls": self.calls.by_label(),
            "errors": self.errors.by_label(),
            "retries": self.retries.total(),
            "bytes_read": self.bytes_read.total(),
            "bytes_written": self.bytes_written.total(),
        }


class MetricsLayer(Layer):
    """Nothing but a StatusError gets above it, from a call, a listing, a body or a writer."""

    def __init__(self, inner: Driver, metrics: SchemeMetrics) -> None:
        super().__init__(inner)
        self.metrics = metrics

    def guarded(self, method: Callable[..., T], *arguments: Any) -> T:
        try:
            return method(*arguments)
        except Exception as error:
            status = as_status(self.inner, error)
            if status.code is not Code.UNIMPLEMENTED:
                self.metrics.errors.add(1, status.code.name)
            raise status from status.__cause__

    def _call(self, name: str, method: Callable[..., T], *arguments: Any) -> T:
        # A fast path that the driver does not have is no call to the backend.
        absent = getattr(method, "__func__", None) is getattr(Driver, method.__name__, False)
        if not absent or name in ("stat", "delete"):
            self.metrics.calls.add(1, name)
        return self.guarded(method, *arguments)

    def _each(self, items: Iterable[T]) -> Iterator[T]:
        iterator = self.guarded(iter, items)
        while True:
            for item in self.guarded(_next_or_nothing, iterator):
                yield item
                break
            else:
                return

    def list(self, path: str, prefix: str) -> Iterable[Entry]:
        return self._each(super().list(path, prefix))

    def list_keys(self, path: str) -> Iterable[str]:
        return self._each(super().list_keys(path))

    def read(self, path: str, offset: int, length: int, condition: Condition) -> Chunk | None:
        chunk = super().read(path, offset, length, condition)
        if chunk is None:
            return None
        if not isinstance(chunk, Chunk):
            raise InternalError(f"the driver's read returned {type(chunk).__name__}, not a Chunk")
        return Chunk(_MeteredBody(self, as_body(chunk.data)), chunk.stat)

    def _wrap_writer(self, path: str, writer: Writer) -> Writer:
        return _MeteredWriter(self, path, writer)


def _next_or_nothing(iterator: Iterator[T]) -> tuple[T, ...]:
    for item in iterator:
        return (item,)
    return ()


class _MeteredBody:
    def __init__(self, layer: MetricsLayer, body: Body) -> None:
        self._layer = layer
        self._body = body

    def read(self, size: int, /) -> bytes:
        data = self._layer.guarded(self._body.read, size)
        self._layer.metrics.bytes_read.add(len(data))
        return data

    def close(self) -> None:
        self._layer.guarded(self._body.close)


class _MeteredWriter(LayerWriter):
    _layer: MetricsLayer

    def write(self, data: memoryview) -> None:
        self._layer.guarded(self._inner.write, data)
        self._layer.metrics.bytes_written.add(len(data))
