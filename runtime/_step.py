"""One op or one run in progress, and what its kernels can reach."""

import functools
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfvfs.runtime._attributes import FunctionRef, decode
from tfvfs.runtime._cancellation import CancellationManager
from tfvfs.runtime._files import FileAccess
from tfvfs.runtime._library import Library
from tfvfs.runtime._metadata import OpTiming, RunMetadata
from tfvfs.runtime._registry import Kernel, find_kernel
from tfvfs.runtime._values import as_value, reworded
from tfvfs.status import (
    InvalidArgumentError,
    ResourceExhaustedError,
    StatusError,
    UnimplementedError,
)

_step_ids = itertools.count(1)


@dataclass(frozen=True)
class Operation:
    """An op or a function, with its attributes decoded and their defaults filled in."""

    name: str
    attrs: Mapping[str, Any]
    num_outputs: int
    library: Library | None = None
    """Set if it is a function, or names one in an attribute."""

    @property
    def kernel(self) -> Kernel | None:
        """None for a function."""
        return None if self.library and self.name in self.library else find_kernel(self.name)

    @functools.cached_property
    def function(self) -> Callable[..., Any]:
        """The kernel, bound to the attributes."""
        if (kernel := self.kernel) is None:
            raise UnimplementedError(f"this process has no kernel for {self.name}")
        return kernel.bind(self.attrs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Operation, (self.name, self.attrs, self.num_outputs, self.library)

    @staticmethod
    def of(name: str, attrs: Mapping[str, Any], inputs: int, library: Library) -> "Operation":
        if name in library:
            decoded = {key: decode(value) for key, value in attrs.items()}
            count = library.prepare(FunctionRef(name, decoded)).num_outputs
            return Operation(name, decoded, count, library)
        if (kernel := find_kernel(name)) is None:
            raise UnimplementedError(f"there is no kernel or function named {name!r}")
        decoded = kernel.attributes(attrs)
        count = 1 if kernel.is_single else sum(kernel.output_sizes(attrs, inputs).values())
        return Operation(name, decoded, count, library if kernel.inline else None)


@dataclass
class Step:
    """``resources`` holds variables and tables by name, and outlives the step."""

    library: Library = field(default_factory=Library)
    resources: dict[tuple[str, ...], Any] = field(default_factory=dict)
    files: FileAccess = field(default_factory=FileAccess)
    cancellation: CancellationManager | None = None
    metadata: RunMetadata | None = None
    tracer: Callable[[Operation, Sequence[Any], "Step"], Sequence[Any]] | None = None
    """Under a tape: executes each plain op that gets a handle or a variable, and records it."""
    checkpoints: dict[str, Any] = field(default_factory=dict)
    """Those opened so far, by prefix, so that a step restores from one version."""
    restored: dict[int, tuple[str, Any]] = field(default_factory=dict)
    """The key and the array of each restored tensor, by the array's ``id``."""
    saved: list[tuple[str, str, Any]] | None = None
    """If set, save ops add each name, slice and array here, and write nothing."""
    id: int = field(default_factory=_step_ids.__next__)

    def check_cancelled(self) -> None:
        if self.cancellation is not None:
            self.cancellation.check()

    def op(self, name: str, *inputs: Any, **attrs: Any) -> Any:
        """For inline kernels: a plain op's output, or the list of them unless it has just one."""
        op = Operation.of(name, attrs, len(inputs), self.library)
        results = self.tracer(op, inputs, self) if self.tracer else self._compute(op, inputs)
        return results[0] if op.kernel and op.kernel.is_single else results

    def call(self, function: FunctionRef | str, inputs: Sequence[Any]) -> list[Any]:
        """Run a function of the library."""
        reference = FunctionRef(function) if isinstance(function, str) else function
        return self.library.plan(reference).run(inputs, self)

    def run(self, op: Operation, inputs: Sequence[Any]) -> Sequence[Any]:
        """Run one operation in this process."""
        self.check_cancelled()
        if op.library is not None:
            self.library = op.library
        start = time.perf_counter()
        try:
            with np.errstate(all="ignore"):
                return self._compute(op, inputs)
        except Exception as error:
            raise located(error, op.name) from error
        finally:
            if self.metadata is not None:
                self.time(op.name, op.name, start)

    def time(self, node: str, op: str, start: float) -> None:
        if self.metadata is not None:
            seconds = time.perf_counter() - start
            self.metadata.timings.append(OpTiming(self.id, node, op, start, seconds))

    def _compute(self, op: Operation, inputs: Sequence[Any]) -> Sequence[Any]:
        if (kernel := op.kernel) is None:
            if op.name not in self.library:
                raise UnimplementedError(f"this process has no kernel for {op.name}")
            return self.call(FunctionRef(op.name, op.attrs), inputs)
        function = op.function
        result = function(self, *inputs) if kernel.takes_step else function(*inputs)
        results = [result] if kernel.is_single else list(result) if op.num_outputs else []
        if len(results) != op.num_outputs:
            raise InvalidArgumentError(f"it gave {len(results)} outputs, not {op.num_outputs}")
        return results if kernel.inline and self.tracer else list(map(as_value, results))


def located(error: Exception, place: str) -> StatusError:
    """A kernel's failure as a status that says where it happened."""
    if isinstance(error, StatusError):
        return reworded(error, f"{error}\n  in {place}")
    if isinstance(error, RecursionError):
        return ResourceExhaustedError(f"functions call each other too deeply\n  in {place}")
    if isinstance(error, MemoryError):
        return ResourceExhaustedError(f"out of memory: {error}\n  in {place}")
    return InvalidArgumentError(f"{str(error) or type(error).__name__}\n  in {place}")
