"""Recording ops, and running their gradient functions backwards."""

import contextlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfvfs.runtime._eager.handle import Operand, TensorHandle
from tfvfs.runtime._registry import find_gradient
from tfvfs.runtime._step import Operation
from tfvfs.runtime._values import VariableState, is_inexact
from tfvfs.status import FailedPreconditionError, InvalidArgumentError, UnimplementedError


@dataclass(frozen=True, eq=False)
class Recorded:
    """One executed op, as its gradient function sees it."""

    name: str
    attrs: Mapping[str, Any]
    """Those that the kernel declares, with their defaults."""
    inputs: Sequence[TensorHandle]
    outputs: Sequence[TensorHandle]
    needs: Sequence[bool]
    """For each input, whether its gradient will be used."""

    def run(self, name: str, /, *inputs: Any, **attrs: Any) -> Any:
        """Execute an op: its handle, or a list if the op can have any other number than one."""
        first = self.outputs[0]
        results = first.context.execute(name, inputs, attrs, device=first._device)
        kernel = Operation(name, {}, 0).kernel
        return results[0] if kernel and kernel.is_single else results


class _Active(threading.local):
    def __init__(self) -> None:
        self.tapes: list[GradientTape] = []


active = _Active()


def record(op: Operation, inputs: Sequence[TensorHandle], outputs: Sequence[TensorHandle]) -> None:
    for tape in active.tapes:
        tape._record(op, inputs, outputs)


class GradientTape:
    """Records, inside ``with``, this thread's ops on watched tensors and trainable variables.

    Tapes nest: an outer one records the ``gradient`` of an inner one. Unless ``persistent``, a tape
    gives one gradient and then lets go of its tensors.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent, self._watches_variables = persistent, watch_accessed_variables
        self._tracked: set[int] = set()
        self._ops: list[tuple[Operation, Sequence[TensorHandle], Sequence[TensorHandle]]] = []
        self._spent = False

    def __enter__(self) -> "GradientTape":
        if self in active.tapes:
            raise FailedPreconditionError("the tape is already recording")
        active.tapes.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        active.tapes.remove(self)

    def watch(self, tensors: Any) -> None:
        """Follow a handle or a variable, or a list or dict of them."""
        self._tracked.update(_source(tensor)._key for tensor in _flat(tensors))

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Ops inside this ``with`` block are not recorded."""
        before = active.tapes
        active.tapes = [tape for tape in before if tape is not self]
        try:
            yield
        finally:
            active.tapes = before

    def gradient(self, target: Any, sources: Any, output_gradients: Any = None) -> Any:
        """The gradient of the sum of ``target`` for each source, in the structure of ``sources``.

        It is None for a source that the target does not depend on. ``output_gradients`` weighs the
        target's elements. Raises UNIMPLEMENTED if an op on the way has no gradient function.
        """
        if self._spent:
            raise FailedPreconditionError(
                "the tape has given its gradient; for more, make it with persistent=True"
            )
        targets = [_handle(tensor) for tensor in _flat(target)]
        seeds = [None] * len(targets) if output_gradients is None else output_gradients
        seeds = [seeds] if output_gradients is not None and isinstance(target, Operand) else seeds
        if len(seeds := _flat(seeds, 1)) != len(targets):
            raise InvalidArgumentError("output_gradients must have one entry for each target")
        wanted = {_source(source)._key for source in _flat(sources)}
        # A persistent tape that is still open follows its own gradient, as in TensorFlow.
        with contextlib.nullcontext() if self._persistent else self.stop_recording():
            found = self._backward(targets, seeds, wanted)
        if not self._persistent:
            self._spent, self._ops, self._tracked = True, [], set()
        return _like(sources, found)

    def _record(
        self, op: Operation, inputs: Sequence[TensorHandle], outputs: Sequence[TensorHandle]
    ) -> None:
        for tensor in inputs if self._watches_variables else ():
            if isinstance(tensor._value, VariableState) and tensor._value.trainable:
                self._tracked.add(tensor._key)
        if any(tensor._key in self._tracked for tensor in inputs):
            # An op that passes a variable on gives that very variable, which needs no record.
            made = [tensor._key for tensor in outputs if not _is_variable(tensor)]
            if made:
                self._tracked.update(made)
                self._ops.append((op, tuple(inputs), tuple(outputs)))

    def _backward(
        self, targets: list[TensorHandle], seeds: list[Any], wanted: set[int]
    ) -> dict[int, TensorHandle]:
        ops, reached = [], wanted & self._tracked
        for entry in self._ops:
            if any(tensor._key in reached for tensor in entry[1]):
                ops.append(entry)
                reached.update(t._key for t in entry[2] if _is_differentiable(t))
        sums: dict[int, TensorHandle] = {}

        def add(tensor: TensorHandle, term: TensorHandle) -> None:
            sums[tensor._key] = sums[tensor._key] + term if tensor._key in sums else term

        for target, seed in zip(targets, seeds, strict=True):
            if target._key in reached and is_inexact(target.dtype):
                add(target, _seed(target, seed))
        for op, inputs, outputs in reversed(ops):
            upstream = [None if _is_variable(t) else sums.get(t._key) for t in outputs]
            for tensor in outputs:
                if tensor._key not in wanted and not _is_variable(tensor):
                    sums.pop(tensor._key, None)
            if all(term is None for term in upstream):
                continue
            if (function := find_gradient(op.name)) is None:
                raise UnimplementedError(
                    f"{op.name} has no gradient function; register one with runtime.gradient"
                )
            needs = [t._key in reached and _is_differentiable(t) for t in inputs]
            terms = function(Recorded(op.name, op.attrs, inputs, outputs, needs), *upstream)
            terms = terms if isinstance(terms, list | tuple) else [terms]
            for tensor, needed, term in zip(inputs, needs, terms, strict=False):
                if needed and term is not None:
                    term = tensor.context.constant(term)
                    add(tensor, term._device.gradient_for(tensor, term))
        return sums


def _is_variable(tensor: TensorHandle) -> bool:
    return isinstance(tensor._value, VariableState) and tensor._value.key == tensor._key


def _is_differentiable(tensor: TensorHandle) -> bool:
    dtype = tensor.dtype
    return isinstance(dtype, str) or is_inexact(dtype)


def _seed(target: TensorHandle, given: Any) -> TensorHandle:
    weights = np.ones(target.shape, target.dtype) if given is None else given
    seed = target.context.constant(weights, target.dtype, device=target._device)
    if seed.shape != target.shape:
        raise InvalidArgumentError(
            f"an output gradient has the shape {seed.shape}, and its target {target.shape}"
        )
    return seed


def _handle(tensor: Any) -> TensorHandle:
    if not isinstance(tensor, TensorHandle):
        raise InvalidArgumentError(
            f"a tape follows handles and variables, not a {type(tensor).__name__}; make a handle "
            "with context.constant, and compute with ops, not with NumPy"
        )
    return tensor


def _source(tensor: Any) -> TensorHandle:
    return _handle(
        tensor.handle if isinstance(tensor, Operand) and hasattr(tensor, "handle") else tensor
    )


def _flat(nest: Any, depth: int = -1) -> list[Any]:
    if not depth or not isinstance(nest, Mapping | list | tuple):
        return [nest]
    items = nest.values() if isinstance(nest, Mapping) else nest
    return [leaf for item in items for leaf in _flat(item, depth - 1)]


def _like(sources: Any, found: dict[int, TensorHandle]) -> Any:
    if isinstance(sources, Mapping):
        return {key: _like(source, found) for key, source in sources.items()}
    if isinstance(sources, list | tuple):
        return [_like(source, found) for source in sources]
    return found.get(_source(sources)._key)
