"""Executing ops by name: placement, the executor and the tape, above the devices."""

import contextlib
import copy
import dataclasses
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import Message

from tfvfs.formats.protos import FunctionDef
from tfvfs.plugins import Env
from tfvfs.runtime._attributes import decode
from tfvfs.runtime._cancellation import CancellationManager
from tfvfs.runtime._devices.device import CPU, CpuDevice, Device
from tfvfs.runtime._eager import tape
from tfvfs.runtime._eager.executor import AsyncExecutor, Queued
from tfvfs.runtime._eager.handle import Operand, TensorHandle
from tfvfs.runtime._files import FileAccess
from tfvfs.runtime._graph.planning import PlannedLibrary
from tfvfs.runtime._metadata import RunMetadata
from tfvfs.runtime._registry import kernel_names
from tfvfs.runtime._step import Operation, Step
from tfvfs.runtime._values import Opaque, VariableState, frozen, is_inexact, to_array
from tfvfs.status import AlreadyExistsError, InvalidArgumentError, NotFoundError, StatusError


class _Scope(threading.local):
    device: Device | None = None


class Context:
    """Devices, functions and named resources. Threads may share one.

    With ``asynchronous``, ``execute`` queues the op and returns handles that are not ready yet.
    It has ``cpus`` local devices, and one for each worker of ``client``, a Dask client.

    An op runs on the device that it is given, or else that of the enclosing
    ``with context.device(...)``, or else that of its first input that is not on the CPU. Inputs
    from elsewhere are fetched and copied in.
    """

    def __init__(
        self,
        *,
        asynchronous: bool = False,
        cpus: int = 1,
        client: Any = None,
        env: Env | None = None,
    ) -> None:
        self._devices: dict[str, Device] = {CPU.name: CPU}
        self._library = PlannedLibrary()
        self._resources: dict[tuple[str, ...], Any] = {}
        self._files = FileAccess(env)
        self._executor = AsyncExecutor() if asynchronous else None
        self._scope = _Scope()
        self._functions: dict[str, FunctionDef] = {}
        if cpus < 1:
            raise InvalidArgumentError(f"a context needs at least one CPU device, not {cpus}")
        for number in range(1, cpus):
            self.add_device(CpuDevice(f"{CPU.name.removesuffix('0')}{number}"))
        if client is not None:
            from tfvfs.runtime._devices.remote import (
                worker_devices,
            )  # Dask is optional, and slow to import.

            for device in worker_devices(client):
                self.add_device(device)

    # Devices

    def list_devices(self) -> list[str]:
        """The names of the devices that ops can be placed on."""
        return list(self._devices)

    def add_device(self, device: Device) -> None:
        """Makes a device available under its name. A ``ParallelDevice`` adds itself."""
        if self._devices.setdefault(device.name, device) is not device:
            raise AlreadyExistsError(f"the context already has a device {device.name}")

    def check_alive(self, task: int | str) -> bool:
        """Whether a worker, by its number or its device's name, is up."""
        name = f"/job:worker/task:{task}" if isinstance(task, int) else task
        return self.find_device(name).is_alive()

    def find_device(self, name: str | Device) -> Device:
        """The one device whose name has all the parts of ``name``, such as ``CPU:0``."""
        if isinstance(name, Device):
            return name
        if name in self._devices:
            return self._devices[name]
        found = [d for d in self._devices.values() if _parts(name) <= _parts(d.name)]
        if len(found) != 1 and CPU not in found:
            raise NotFoundError(f"{name!r} is not one of the devices {self.list_devices()}")
        return found[0]

    @contextlib.contextmanager
    def device(self, name: str | Device) -> Iterator[None]:
        """Run this thread's ops on that device, until the block ends."""
        before, self._scope.device = self._scope.device, self.find_device(name)
        try:
            yield
        finally:
            self._scope.device = before

    # Functions

    def list_ops(self) -> list[str]:
        """The ops that have a kernel."""
        return kernel_names()

    def add_function(self, function: Message) -> None:
        """Add a FunctionDef, ours or TensorFlow's. ``execute`` then takes its name as an op."""
        if not isinstance(function, Message) or function.DESCRIPTOR.name != "FunctionDef":
            raise InvalidArgumentError(f"a {type(function).__name__} is not a FunctionDef")
        ours = FunctionDef.FromString(function.SerializeToString())
        name = ours.signature.name
        if not name:
            raise InvalidArgumentError("the function has no name")
        if name in kernel_names() or self._functions.setdefault(name, ours) != ours:
            raise AlreadyExistsError(f"an op or another function is already named {name!r}")
        self._publish()

    def find_function(self, name: str) -> FunctionDef | None:
        """A copy of the function, or None."""
        found = self._functions.get(name)
        return None if found is None else FunctionDef.FromString(found.SerializeToString())

    def list_functions(self) -> list[str]:
        """The names of the functions that have been added."""
        return sorted(self._functions)

    def remove_function(self, name: str) -> None:
        """Takes a function out again. NOT_FOUND if there is none of that name."""
        if self._functions.pop(name, None) is None:
            raise NotFoundError(f"there is no function named {name!r}")
        self._publish()

    def _publish(self) -> None:
        # Again if another thread changed the functions meanwhile.
        while self._library.functions != (now := self._functions.copy()):
            self._library = PlannedLibrary(now.values())

    # Ops

    def constant(
        self, value: Any, dtype: Any = None, *, device: str | Device | None = None
    ) -> TensorHandle:
        """A handle with a copy of ``value``. Python's numbers become float32 and int32."""
        if dtype is not None:
            dtype = np.dtype(
                object if isinstance(dtype, str) and dtype == "string" else decode(dtype)
            )
        if isinstance(value, Operand):
            tensor = value._tensor()
            if dtype is not None and tensor.dtype != dtype:
                raise InvalidArgumentError(
                    f"the handle is {tensor.dtype}, not {dtype}; execute Cast"
                )
            if device is None or self.find_device(device) is tensor._device:
                return tensor
            return self.execute("Identity", [tensor], device=device)[0]
        target = self._scope.device or CPU if device is None else self.find_device(device)
        try:
            array = frozen(np.array(to_array(value, dtype)))
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"cannot make a tensor of the value: {error}") from None
        return TensorHandle(self, target, target.copy_in(array))

    def execute(
        self,
        op: str,
        inputs: Iterable[Any] = (),
        attrs: Mapping[str, Any] | None = None,
        *,
        device: str | Device | None = None,
        cancellation: CancellationManager | None = None,
        metadata: RunMetadata | None = None,
    ) -> list[TensorHandle]:
        """Run an op or a function, and give its outputs.

        Inputs are handles, variables (which are read) or anything that ``constant`` takes; a Python
        float takes the type of the first floating input. Lists of inputs are flattened. Attributes
        that only repeat the inputs' types or number can be left out.
        """
        if not isinstance(inputs, list | tuple | Iterator):
            raise InvalidArgumentError(f"the inputs of {op} must be in a list")
        handles = self._handles(list(inputs))
        operation = Operation.of(op, attrs or {}, len(handles), self._library)
        step = Step(self._library, self._resources, self._files, cancellation, metadata)
        if metadata is not None:
            metadata.step_ids.append(step.id)
        target = None if device is None else self.find_device(device)
        if tape.active.tapes and operation.library is not None:
            with self.device(target) if target else contextlib.nullcontext():
                return self._inline(operation, handles, step)
        return self._dispatch(operation, handles, step, target, self._executor)

    def async_wait(self) -> None:
        """Wait for all queued work, and raise the first failure since the last wait."""
        if self._executor is not None:
            self._executor.wait()
        for device in list(self._devices.values()):
            device.wait()

    def _handles(self, inputs: list[Any]) -> list[TensorHandle]:
        typed = {
            at: value._tensor() if isinstance(value, Operand) else self.constant(value, device=CPU)
            for at, value in enumerate(inputs)
            if type(value) is not float
        }
        return [
            typed[at] if at in typed else self._matching(value, list(typed.values()), is_inexact)
            for at, value in enumerate(inputs)
        ]

    def _matching(
        self, value: Any, others: list[TensorHandle], suits: Callable[[Any], bool]
    ) -> TensorHandle:
        """``value`` in the type of the first of ``others`` that suits, without waiting for them."""

        def convert(value: Any) -> TensorHandle:
            dtype = next(filter(suits, (tensor.dtype for tensor in others)), None)
            return self.constant(value, dtype, device=CPU)

        if self._executor is None or not any(tensor._queued for tensor in others):
            return convert(value)
        kept, tensor = copy.deepcopy(value), TensorHandle(self, CPU, None)
        queued = Queued("a conversion", lambda _: [convert(kept).device_value()])
        tensor._queued = queued, 0
        self._executor.submit(queued)
        return tensor

    def _dispatch(
        self,
        op: Operation,
        inputs: Sequence[TensorHandle],
        step: Step,
        device: Device | None,
        executor: AsyncExecutor | None,
    ) -> list[TensorHandle]:
        elsewhere = (tensor._device for tensor in inputs if tensor._device is not CPU)
        target = device or self._scope.device or next(elsewhere, CPU)
        if executor is None:
            outputs = [TensorHandle(self, target, v) for v in _execute(target, op, inputs, step)]
        else:
            queued = Queued(op.name, lambda item: _execute_queued(item, target, op, inputs, step))
            outputs = [TensorHandle(self, target, None) for _ in range(op.num_outputs)]
            for index, tensor in enumerate(outputs):
                tensor._queued = queued, index
            executor.submit(queued)
        tape.record(op, inputs, outputs)
        return outputs

    # Under a tape, the nodes of functions and graphs run here one by one, and at once. Their values
    # are handles where they depend on a handle or a variable, and plain arrays elsewhere.

    def _drain(self) -> None:
        if self._executor is not None:
            self._executor.drain()

    def _inline(self, op: Operation, inputs: list[TensorHandle], step: Step) -> list[TensorHandle]:
        self._drain()
        step.tracer = self._trace
        return [self._wrap(value) for value in step.run(op, list(map(bare_if_opaque, inputs)))]

    def _trace(self, op: Operation, inputs: Sequence[Any], step: Step) -> Sequence[Any]:
        plain = dataclasses.replace(step, tracer=None, metadata=None)
        if not any(isinstance(value, TensorHandle | VariableState) for value in inputs):
            return plain._compute(op, inputs)
        outputs = self._dispatch(op, list(map(self._wrap, inputs)), plain, None, None)
        return list(map(bare_if_opaque, outputs))

    def _wrap(self, value: Any) -> TensorHandle:
        return value if isinstance(value, TensorHandle) else TensorHandle(self, CPU, value)


def bare_if_opaque(tensor: TensorHandle) -> Any:
    """Inline kernels work on a local list or variable itself."""
    if tensor._device is CPU and isinstance(tensor.device_value(), Opaque):
        return tensor.device_value()
    return tensor


def _execute(
    device: Device, op: Operation, inputs: Sequence[TensorHandle], step: Step
) -> Sequence[Any]:
    values = [
        tensor.device_value()
        if tensor._device is device
        else device.copy_in(tensor._device.fetch(tensor.device_value()))
        for tensor in inputs
    ]
    step.check_cancelled()
    return device.execute(op, values, step)


def _execute_queued(
    item: Queued, device: Device, op: Operation, inputs: Sequence[TensorHandle], step: Step
) -> Sequence[Any]:
    try:
        for tensor in inputs:
            tensor.device_value()
    except StatusError as error:
        item.error = error  # It names the line that queued the op that failed first.
    else:
        try:
            return _execute(device, op, inputs, step)
        except Exception as error:
            item.error = item.blame(error)
    if op.kernel is None or op.kernel.stateful:
        for tensor in inputs:
            if isinstance(tensor._value, VariableState):
                tensor._value.poison = item.error
    return ()


def _parts(name: str) -> set[str]:
    return {part.removeprefix("device:") for part in name.lower().split("/") if part}
