"""TensorArray and Stack: the mutable lists of first-generation loops. Each lasts for one run."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfvfs.runtime._kernels.lists import concat, merged, split, stack, unstack, zeros
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._step import Step
from tfvfs.runtime._values import Array, Opaque, Shape, frozen
from tfvfs.status import InvalidArgumentError

_FLOW = frozen(np.zeros((), np.float32))
"""It only orders the ops on one array."""
_READ = object()


@dataclass(eq=False)
class TensorArray(Opaque):
    items: list[Any]
    element_dtype: Any
    element_shape: Shape
    grows: bool = False
    clears: bool = False
    uniform: bool = False
    sums: bool = False
    shapes: dict[int, Shape] = field(default_factory=dict)
    gradients: dict[str, "TensorArray"] = field(default_factory=dict)

    def check(self, index: int) -> None:
        if not 0 <= index < len(self.items):
            raise InvalidArgumentError(f"an array of {len(self.items)} has no element {index}")
        if self.items[index] is _READ:
            raise InvalidArgumentError(f"the element {index} was cleared when it was first read")

    def read(self, index: int, shape: Shape = None) -> Any:
        self.check(index)
        item = self.items[index]
        if item is None:
            return zeros(
                self.element_dtype, merged(self.shapes.get(index, self.element_shape), shape)
            )
        if self.clears:
            self.items[index] = _READ
        return item

    def write(self, step: Step, index: int, item: Any) -> None:
        if self.grows:
            self.items += [None] * (index + 1 - len(self.items))
        self.check(index)
        shape = merged(item.shape, self.element_shape)
        self.element_shape = shape if self.uniform else self.element_shape
        if self.items[index] is not None:
            if not self.sums:
                raise InvalidArgumentError(f"the element {index} has already been written")
            item = step.op("AddV2", self.items[index], item)
        self.items[index], self.shapes[index] = item, item.shape


@kernel("TensorArrayV3", outputs="handle flow", ignores="tensor_array_name", inline=True)
def create(
    size: Any,
    *,
    dtype: Any,
    element_shape: Shape = None,
    dynamic_size: bool = False,
    clear_after_read: bool = True,
    identical_element_shapes: bool = False,
) -> tuple[TensorArray, Array]:
    if int(size) < 0:
        raise InvalidArgumentError(f"an array cannot have {int(size)} elements")
    options = dynamic_size, clear_after_read, identical_element_shapes
    return TensorArray([None] * int(size), dtype, element_shape, *options), _FLOW


@kernel("TensorArrayGradV3", outputs="grad_handle flow_out", inline=True)
def gradient_array(array: TensorArray, flow: Any, *, source: str) -> tuple[TensorArray, Array]:
    if source not in array.gradients:
        blank = [None] * len(array.items)
        array.gradients[source] = TensorArray(
            blank, array.element_dtype, array.element_shape, sums=True, shapes=dict(array.shapes)
        )
    return array.gradients[source], _FLOW


@kernel("TensorArrayWriteV3", inline=True)
def write(step: Step, array: TensorArray, index: Any, item: Any, flow: Any) -> Array:
    array.write(step, int(index), item)
    return _FLOW


@kernel("TensorArrayReadV3", ignores="dtype", inline=True)
def read(array: TensorArray, index: Any, flow: Any) -> Any:
    return array.read(int(index))


@kernel("TensorArrayScatterV3", inline=True)
def scatter(step: Step, array: TensorArray, indices: Any, tensor: Any, flow: Any) -> Array:
    for index, item in zip(np.asarray(indices).tolist(), unstack(step, tensor), strict=True):
        array.write(step, index, item)
    return _FLOW


@kernel("TensorArrayGatherV3", ignores="dtype", inline=True)
def gather(
    step: Step, array: TensorArray, indices: Any, flow: Any, *, element_shape: Shape = None
) -> Any:
    items = [array.read(index, element_shape) for index in np.asarray(indices).tolist()]
    return stack(step, items, array.element_dtype, merged(array.element_shape, element_shape))


@kernel("TensorArraySplitV3", inline=True)
def split_tensor(step: Step, array: TensorArray, tensor: Any, lengths: Any, flow: Any) -> Array:
    for index, item in enumerate(split(step, tensor, lengths)):
        array.write(step, index, item)
    return _FLOW


@kernel("TensorArrayConcatV3", outputs="value lengths", ignores="dtype", inline=True)
def concat_array(
    step: Step, array: TensorArray, flow: Any, *, element_shape_except0: Shape = None
) -> tuple[Any, Array]:
    items = [array.read(index) for index in range(len(array.items))]
    return concat(step, items, array.element_dtype, element_shape_except0)


@kernel("TensorArraySizeV3", inline=True)
def size(array: TensorArray, flow: Any) -> Array:
    return np.array(len(array.items), np.int32)


@kernel("TensorArrayCloseV3", "StackCloseV2", outputs="", inline=True)
def close(array: TensorArray) -> None:
    array.items = []


@kernel("StackV2", ignores="stack_name", inline=True)
def new_stack(limit: Any, *, elem_type: Any) -> TensorArray:
    return TensorArray([], elem_type, None)


@kernel("StackPushV2", ignores="swap_memory", inline=True, stateful=True)
def push(array: TensorArray, item: Any) -> Any:
    array.items.append(item)
    return item


@kernel("StackPopV2", ignores="elem_type", inline=True, stateful=True)
def pop(array: TensorArray) -> Any:
    if not array.items:
        raise InvalidArgumentError("the stack is empty")
    return array.items.pop()
