"""FIFO queues, through which the threads of a session hand tensors to each other."""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfvfs._system import process
from tfvfs.runtime._kernels.operands import INT32, integer, require, supported, zeros
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._step import Step
from tfvfs.runtime._values import ANONYMOUS, Array, Opaque, Shape, fits, shape_text, type_name
from tfvfs.status import CancelledError, InvalidArgumentError, OutOfRangeError

Element = tuple[Array, ...]


class Queue(Opaque):
    """Calls that wait are served in the order in which they came, so a batch stays together."""

    def __init__(
        self, name: str, types: tuple[Any, ...], shapes: tuple[Shape, ...], capacity: int
    ) -> None:
        self.name, self.types, self.shapes, self.capacity = name, types, shapes, capacity
        self.elements: collections.deque[Element] = collections.deque()
        self.closed = self._refusing = False
        self._reset()
        process.after_fork(self, Queue._reset)

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._putters: list[object] = []
        self._takers: list[object] = []

    def __reduce__(self) -> tuple[Any, ...]:
        with self._changed:
            state = dict(elements=self.elements.copy(), closed=self.closed, updates=self.updates)
        return Queue, (self.name, self.types, self.shapes, self.capacity), state

    def _notify(self) -> None:
        with self._changed:
            self._changed.notify_all()

    @contextlib.contextmanager
    def _in_line(self, step: Step, line: list[object]) -> Iterator[Callable[..., None]]:
        """Holds the lock, and gives a function that waits for this call's turn and a condition."""

        def wait(ready: Callable[[], object]) -> None:
            while not (line[0] is ticket and ready()):
                step.check_cancelled()
                self._changed.wait()

        manager = step.cancellation
        waking = manager.on_cancel(self._notify) if manager else contextlib.nullcontext()
        with waking, self._changed:
            line.append(ticket := object())
            try:
                yield wait
            finally:
                line.remove(ticket)
                self.updates += 1
                self._changed.notify_all()

    def put(self, step: Step, elements: list[Element]) -> None:
        with self._in_line(step, self._putters) as wait:
            if self.closed and elements:
                raise CancelledError(f"the queue {self.name!r} is closed")
            for element in elements:
                wait(lambda: self._refusing or not 0 <= self.capacity <= len(self.elements))
                if self._refusing:
                    raise CancelledError(f"the queue {self.name!r} was closed during the enqueue")
                self.elements.append(element)
                self._changed.notify_all()

    def take(self, step: Step, count: int, fewest: int) -> list[Element]:
        """It takes elements as they come, so ``count`` may be above the capacity. A call that
        fails puts them back."""
        taken: list[Element] = []
        with self._in_line(step, self._takers) as wait:
            try:
                while len(taken) < count:
                    wait(lambda: self.elements or (self.closed and not self._putters))
                    if not self.elements:
                        break
                    taken.append(self.elements.popleft())
                    self._changed.notify_all()
                if len(taken) < fewest:
                    raise OutOfRangeError(
                        f"the queue {self.name!r} is closed, and has {len(taken)} of the "
                        f"{count} elements that were asked for"
                    )
            except BaseException:
                self.elements.extendleft(reversed(taken))
                raise
        return taken

    def close(self, cancel_pending: bool) -> None:
        with self._changed:
            self.closed, self._refusing = True, self._refusing or cancel_pending
            self.updates += 1
            self._changed.notify_all()

    def require_types(self, types: tuple[Any, ...]) -> None:
        if types != self.types:
            held, given = (", ".join(map(type_name, one)) for one in (self.types, types))
            raise InvalidArgumentError(f"the queue {self.name!r} holds {held}, not {given}")

    def require_fit(self, components: tuple[Any, ...], skipped_axes: int) -> None:
        self.require_types(tuple(component.dtype for component in components))
        for component, shape in zip(components, self.shapes, strict=False):
            if not fits(given := component.shape[skipped_axes:], shape):
                raise InvalidArgumentError(
                    f"the queue {self.name!r} holds the shape {shape_text(shape)}, "
                    f"not {shape_text(given)}"
                )


def _register_queue(pads: bool, *ops: str) -> None:
    @kernel(*ops)
    def queue(
        step: Step,
        *,
        component_types: tuple[Any, ...],
        shapes: tuple[Shape, ...] = (),
        capacity: int = -1,
        container: str = "",
        shared_name: str = "",
        node_name: str = "",
    ) -> Queue:
        require(component_types, "a queue needs at least one component")
        counts = {len(component_types)} | (set() if pads else {0})
        require(len(shapes) in counts, "it wants a shape for each component")
        known = all(shape is not None and (pads or None not in shape) for shape in shapes)
        require(known, "only a padding queue may leave a size open, and none may leave a rank")
        name = node_name if shared_name in ("", ANONYMOUS) else shared_name
        new = Queue(name or "queue", component_types, shapes, max(capacity, -1))
        found: Queue = step.resources.setdefault(("queue", container, name), new) if name else new
        same = (found.types, found.shapes, found.capacity) == (new.types, shapes, new.capacity)
        require(same, f"a queue named {name!r} exists with other types, shapes or capacity")
        return found


_register_queue(False, "FIFOQueue", "FIFOQueueV2")
_register_queue(True, "PaddingFIFOQueue", "PaddingFIFOQueueV2")


def _queue(handle: Any, timeout_ms: int = -1) -> Queue:
    supported("timeout_ms", timeout_ms, -1)  # As in TensorFlow.
    if not isinstance(handle, Queue):
        raise InvalidArgumentError("the input is not a queue")
    return handle


def _own(value: Any) -> Any:
    """The caller may change what it fed, once the run is over."""
    return value if isinstance(value, Opaque) else np.array(value)


@kernel("QueueEnqueue", "QueueEnqueueV2", outputs="", stateful=True)
def enqueue(step: Step, handle: Any, *components: Array, timeout_ms: int = -1) -> None:
    (queue := _queue(handle, timeout_ms)).require_fit(components, 0)
    queue.put(step, [tuple(map(_own, components))])


@kernel("QueueEnqueueMany", "QueueEnqueueManyV2", outputs="", stateful=True)
def enqueue_many(step: Step, handle: Any, *components: Array, timeout_ms: int = -1) -> None:
    counts = {component.shape[:1] for component in components}
    require(len(counts) == 1 and () not in counts, "the components must have one number of rows")
    (queue := _queue(handle, timeout_ms)).require_fit(components, 1)
    rows = range(len(components[0]))
    queue.put(step, [tuple(_own(part[row, ...]) for part in components) for row in rows])


_COMPONENTS = "components*component_types"


@kernel("QueueDequeue", "QueueDequeueV2", outputs=_COMPONENTS, stateful=True)
def dequeue(
    step: Step, handle: Any, *, component_types: tuple[Any, ...], timeout_ms: int = -1
) -> Element:
    (queue := _queue(handle, timeout_ms)).require_types(component_types)
    return queue.take(step, 1, 1)[0]


def _register_batch(op: str, whole: bool) -> None:
    @kernel(op, f"{op}V2", outputs=_COMPONENTS, stateful=True)
    def dequeue_batch(
        step: Step, handle: Any, n: Array, *, component_types: tuple[Any, ...], timeout_ms: int = -1
    ) -> list[Array]:
        (queue := _queue(handle, timeout_ms)).require_types(component_types)
        require(queue.shapes, "only a queue that was given shapes can give batches")
        require((count := integer(n)) >= 0, "it cannot take a negative number of elements")
        taken = queue.take(step, count, count if whole else min(count, 1))
        return [
            _padded_batch([element[at] for element in taken], shape, dtype)
            for at, (shape, dtype) in enumerate(zip(queue.shapes, queue.types, strict=True))
        ]


_register_batch("QueueDequeueMany", whole=True)
_register_batch("QueueDequeueUpTo", whole=False)


def _padded_batch(rows: list[Array], declared: Shape, dtype: Any) -> Array:
    least = [size or 0 for size in declared or ()]
    batch = zeros(
        (len(rows), *map(max, zip(least, *(row.shape for row in rows), strict=True))), dtype
    )
    for at, row in enumerate(rows):
        region: Any = (at, *map(slice, row.shape), ...)
        batch[region] = row
    return batch


@kernel("QueueSize", "QueueSizeV2", stateful=True)
def size(handle: Any) -> Array:
    return np.array(len(_queue(handle).elements), INT32)


@kernel("QueueIsClosed", "QueueIsClosedV2", stateful=True)
def is_closed(handle: Any) -> bool:
    return _queue(handle).closed


@kernel("QueueClose", "QueueCloseV2", outputs="", stateful=True)
def close(handle: Any, *, cancel_pending_enqueues: bool = False) -> None:
    _queue(handle).close(cancel_pending_enqueues)
