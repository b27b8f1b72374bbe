"""ParallelDevice: each op on several devices at once."""

import contextlib
import dataclasses
import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from tfvfs._system import process
from tfvfs.runtime._cancellation import CancellationManager
from tfvfs.runtime._devices.device import Device
from tfvfs.runtime._eager import tape
from tfvfs.runtime._eager.context import Context
from tfvfs.runtime._eager.handle import Operand, TensorHandle
from tfvfs.runtime._registry import gradient
from tfvfs.runtime._step import Operation, Step
from tfvfs.runtime._values import Array, Opaque, VariableState, is_inexact, reworded
from tfvfs.status import FailedPreconditionError, InvalidArgumentError, StatusError

_numbers = itertools.count()


@dataclasses.dataclass(frozen=True)
class _Borrowed:
    """A variable from another device. Every part may read it, and none may change it."""

    variable: VariableState


class _UnevenShape(tuple[int, ...]):
    """Stands where the parts differ in shape, so that their dtype can still be asked for."""

    def _refuse(self, *arguments: object) -> NoReturn:
        raise InvalidArgumentError("the parts of the tensor differ in shape; unpack it")

    __iter__ = __len__ = __getitem__ = __eq__ = __ne__ = _refuse


class ParallelDevice(Device):
    """A device whose tensors have one part on each of ``devices``.

    An op with such an input runs on all the parts at once; its other inputs go to every part.
    The first failure cancels the other parts, and is the one that is raised. At most
    ``max_in_flight`` ops run at a time, however many threads ask.

    ``context`` is the one that knows the names in ``devices``. Without it they are CPUs.
    """

    def __init__(
        self, devices: Sequence[str], *, context: Context | None = None, max_in_flight: int = 4
    ) -> None:
        super().__init__(f"/job:localhost/device:PARALLEL:{next(_numbers)}")
        if isinstance(devices, str) or not devices or max_in_flight < 1:
            raise InvalidArgumentError("give a list of devices, and a max_in_flight of 1 or more")
        self.context = context or Context(cpus=len(devices))
        self._parts = [self.context.find_device(name) for name in devices]
        self._max_in_flight = max_in_flight
        self._reset()
        process.after_fork(self, ParallelDevice._reset)
        self.context.add_device(self)

    def _reset(self) -> None:
        self._slots = threading.BoundedSemaphore(self._max_in_flight)

    @property
    def devices(self) -> list[str]:
        """The devices that hold the parts, in order."""
        return [part.name for part in self._parts]

    def pack(self, tensors: Sequence[Any]) -> TensorHandle:
        """One tensor out of a handle or an array for each device."""
        if len(tensors) != len(self._parts):
            raise InvalidArgumentError(f"pack takes {len(self._parts)} tensors, not {len(tensors)}")
        pairs = zip(tensors, self._parts, strict=True)
        parts = [self.context.constant(tensor, device=part) for tensor, part in pairs]
        if len(dtypes := {str(part.dtype) for part in parts}) > 1:
            raise InvalidArgumentError(f"the parts must have one dtype, not {sorted(dtypes)}")
        packed = TensorHandle(self.context, self, tuple(part.device_value() for part in parts))
        tape.record(Operation("ParallelPack", {"device": self}, 1), parts, [packed])
        return packed

    def unpack(self, tensor: Operand) -> list[TensorHandle]:
        """The parts, each still on its device."""
        packed = self._own(tensor, "unpack")
        pairs = zip(self._parts, packed.device_value(), strict=True)
        parts = [TensorHandle(self.context, device, value) for device, value in pairs]
        tape.record(Operation("ParallelUnpack", {"device": self}, len(parts)), [packed], parts)
        return parts

    def all_reduce(self, tensor: Operand, reduction: str = "sum") -> TensorHandle:
        """The "sum" or the "mean" of the parts, on every device. It passes through this process."""
        packed = self._own(tensor, "all_reduce")
        if reduction not in ("sum", "mean"):
            raise InvalidArgumentError(f'the reduction is "sum" or "mean", not {reduction!r}')
        dtype, shape = packed.dtype, tuple(packed.shape)
        if not is_inexact(dtype) and (
            reduction == "mean" or getattr(dtype, "kind", "O") not in "iu"
        ):
            raise InvalidArgumentError(f"cannot take the {reduction} of {dtype}; execute Cast")
        wide = np.float32 if is_inexact(dtype) and dtype.itemsize < 4 else dtype
        total = np.zeros(shape, wide)
        for array in self._fetch_parts(packed.device_value()):
            total += np.asarray(array).astype(wide, copy=False)
        if reduction == "mean":
            total /= len(self._parts)
        result = TensorHandle(self.context, self, self.copy_in(total.astype(dtype, copy=False)))
        attrs = {"device": self, "reduction": reduction}
        tape.record(Operation("ParallelAllReduce", attrs, 1), [packed], [result])
        return result

    def _own(self, tensor: Operand, verb: str) -> TensorHandle:
        if not isinstance(tensor, Operand) or (handle := tensor._tensor())._device is not self:
            raise InvalidArgumentError(
                f"{verb} takes a tensor of this parallel device. The gradient of a tensor that was "
                "not packed is already the sum over the parts"
            )
        return handle

    # The Device interface.

    def execute(self, op: Operation, inputs: Sequence[Any], step: Step) -> Sequence[Any]:
        cancellation = CancellationManager()

        def run(index: int) -> Sequence[Any]:
            device = self._parts[index]
            # Each part has resources of its own, even where two parts share a device.
            resources = step.resources.setdefault((self.name, str(index)), {})
            own = dataclasses.replace(step, cancellation=cancellation, resources=resources)
            copies = {
                at: _read_only(value.variable)
                for at, value in enumerate(inputs)
                if isinstance(value, _Borrowed)
            }
            values = [
                device.copy_in(copies[at]) if at in copies else value[index]
                for at, value in enumerate(inputs)
            ]
            return device.execute(op, values, own)

        outer = step.cancellation or CancellationManager()
        with self._slots, outer.on_cancel(cancellation.cancel):
            return list(zip(*self._on_each(run, cancellation), strict=True))

    def copy_in(self, value: Array | Opaque) -> Any:
        if isinstance(value, VariableState):
            return _Borrowed(value)
        return tuple(self._on_each(lambda index: self._parts[index].copy_in(value)))

    def fetch(self, value: Any) -> Array | Opaque:
        if isinstance(value, _Borrowed):
            return value.variable
        parts = self._fetch_parts(value)
        first: Array | Opaque = parts[0]
        if isinstance(first, Opaque) or not all(_identical(first, other) for other in parts[1:]):
            raise InvalidArgumentError(
                "the parts of the tensor differ, so it has no single value; unpack or all_reduce it"
            )
        return first

    def describe(self, value: Any) -> tuple[Any, tuple[int, ...]]:
        if isinstance(value, _Borrowed):
            return value.variable.dtype, ()
        facts = [device.describe(part) for device, part in zip(self._parts, value, strict=True)]
        return (
            facts[0]
            if all(one[1] == facts[0][1] for one in facts)
            else (facts[0][0], _UnevenShape())
        )

    def is_alive(self) -> bool:
        """Whether all of those devices are up."""
        return all(part.is_alive() for part in self._parts)

    def gradient_for(self, tensor: TensorHandle, term: TensorHandle) -> TensorHandle:
        """A tensor that went to every part gets the sum of what comes back from them."""
        if tensor._device is self:
            return term

        def add(left: TensorHandle, right: TensorHandle) -> TensorHandle:
            return self.context.execute("AddV2", [left, right], device=tensor._device)[0]

        return functools.reduce(add, self.unpack(term))

    def _fetch_parts(self, value: Any) -> list[Any]:
        return self._on_each(lambda index: self._parts[index].fetch(value[index]))

    def _on_each(
        self, call: Callable[[int], Any], cancellation: CancellationManager | None = None
    ) -> list[Any]:
        """A thread for each part, so that none waits for another."""
        results: list[Any] = [None] * len(self._parts)
        failures: list[tuple[int, Exception]] = []

        def run(index: int) -> None:
            try:
                results[index] = call(index)
            except Exception as error:
                failures.append((index, error))  # Noted before it cancels the other parts.
                if cancellation is not None:
                    cancellation.cancel()

        others = range(1, len(self._parts))
        threads = [threading.Thread(target=run, args=(index,), daemon=True) for index in others]
        with contextlib.ExitStack() as stack:
            if cancellation is not None:
                stack.callback(cancellation.cancel)  # It has an effect only after Ctrl-C.
            for thread in threads:
                thread.start()
            run(0)
            for thread in threads:
                thread.join()
        if failures:
            index, error = failures[0]
            if not isinstance(error, StatusError):
                raise error
            raise reworded(error, f"{error}\n  on {self._parts[index].name}") from error
        return results


class _ReadOnlyVariable(VariableState):
    def write(self, value: Array) -> NoReturn:
        raise FailedPreconditionError(
            f"the variable {self.name!r} is not on the parallel device, so its parts cannot all "
            "update it; unpack the update first"
        )


def _read_only(variable: VariableState) -> VariableState:
    copy = _ReadOnlyVariable(variable.name, variable.element_dtype)
    copy.value, copy.poison = variable.value, variable.poison
    return copy


def _identical(a: Array, b: Array) -> bool:
    return a.shape == b.shape and bool(np.all((a == b) | ((a != a) & (b != b))))


@gradient("ParallelPack")
def _unpacked(op: tape.Recorded, upstream: TensorHandle) -> Any:
    device = op.attrs["device"]
    return device.unpack(device.context.constant(upstream, device=device))


@gradient("ParallelUnpack")
def _packed(op: tape.Recorded, *upstream: TensorHandle | None) -> Any:
    pairs = zip(upstream, op.outputs, strict=True)
    terms = [np.zeros(part.shape, part.dtype) if term is None else term for term, part in pairs]
    return op.attrs["device"].pack(terms)


@gradient("ParallelAllReduce")
def _reduced(op: tape.Recorded, upstream: TensorHandle) -> Any:
    device = op.attrs["device"]
    return device.all_reduce(
        device.context.constant(upstream, device=device), op.attrs["reduction"]
    )
