"""TensorList. A list holds whatever it is given, handles too, so a tape needs no rule for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from tfvfs.runtime._registry import kernel
from tfvfs.runtime._step import Step
from tfvfs.runtime._values import Array, Opaque, Shape, fits, shape_text
from tfvfs.status import InvalidArgumentError

_TYPES = "element_dtype shape_type"


@dataclass(frozen=True, eq=False)
class TensorList(Opaque):
    """An item that has not been set is None, and reads as zeros."""

    dtype: ClassVar[str] = "variant"
    items: tuple[Any, ...]
    element_dtype: Any
    element_shape: Shape
    limit: int = -1


def merged(first: Shape, second: Shape) -> Shape:
    if not fits(first, second):
        raise InvalidArgumentError(
            f"an element has the shape {shape_text(first)}, and must have {shape_text(second)}"
        )
    if first is None or second is None:
        return second if first is None else first
    return tuple(b if a is None else a for a, b in zip(first, second, strict=True))


def zeros(dtype: Any, shape: Shape, leading: tuple[int, ...] = ()) -> Array:
    if shape is None or None in shape:
        raise InvalidArgumentError(
            f"an element was never set, and its shape {shape_text(shape)} is not fully known"
        )
    sizes = (*leading, *(size or 0 for size in shape))
    return np.full(sizes, b"", object) if dtype == np.dtype(object) else np.zeros(sizes, dtype)


def stack(step: Step, items: Sequence[Any], dtype: Any, shape: Shape) -> Any:
    if not items:
        return zeros(dtype, shape, (0,))
    if any(item is None for item in items):
        known = next((item.shape for item in items if item is not None), None)
        blank = zeros(dtype, merged(known, shape))
        items = [blank if item is None else item for item in items]
    return step.op("Pack", *items)


def unstack(step: Step, tensor: Any) -> list[Any]:
    if not tensor.shape:
        raise InvalidArgumentError("a scalar cannot be split into elements")
    return list(step.op("Unpack", tensor, num=len(tensor))) if len(tensor) else []


def split(step: Step, tensor: Any, lengths: Any) -> list[Any]:
    sizes = np.asarray(lengths)
    return list(step.op("SplitV", tensor, sizes, np.array(0, np.int32), num_split=len(sizes)))


def concat(step: Step, items: Sequence[Any], dtype: Any, tail: Shape) -> tuple[Any, Array]:
    lengths = np.array([len(item) for item in items], np.int64)
    if len(items) < 2:
        return items[0] if items else zeros(dtype, tail, (0,)), lengths
    return step.op("ConcatV2", *items, np.array(0, np.int32)), lengths


def _shape(tensor: Any) -> Shape:
    sizes = np.asarray(tensor)
    return tuple(None if size < 0 else size for size in sizes.tolist()) if sizes.ndim else None


def _position(stored: TensorList, index: Any) -> int:
    if not 0 <= (position := int(index)) < len(stored.items):
        raise InvalidArgumentError(f"a list of {len(stored.items)} has no element {position}")
    return position


def _known_shape(stored: TensorList, wanted: Any) -> Shape:
    shape = merged(stored.element_shape, _shape(wanted))
    if shape is None or None in shape:
        for item in stored.items:
            shape = shape if item is None else merged(item.shape, shape)
    return shape


@kernel("EmptyTensorList", ignores=_TYPES, inline=True)
def empty(shape: Any, limit: Any, *, element_dtype: Any) -> TensorList:
    return TensorList((), element_dtype, _shape(shape), int(limit))


@kernel("TensorListReserve", ignores=_TYPES, inline=True)
def reserve(shape: Any, count: Any, *, element_dtype: Any) -> TensorList:
    return resize(TensorList((), element_dtype, _shape(shape)), count)


@kernel("TensorListResize", inline=True)
def resize(stored: TensorList, size: Any) -> TensorList:
    if (count := int(size)) < 0:
        raise InvalidArgumentError(f"a list cannot have {count} elements")
    return replace(stored, items=stored.items[:count] + (None,) * (count - len(stored.items)))


@kernel("TensorListFromTensor", ignores=_TYPES, inline=True)
def from_tensor(step: Step, tensor: Any, shape: Any) -> TensorList:
    merged(tensor.shape[1:], _shape(shape))
    return TensorList(tuple(unstack(step, tensor)), tensor.dtype, _shape(shape))


@kernel("TensorListLength", inline=True)
def length(stored: TensorList) -> Array:
    return np.array(len(stored.items), np.int32)


@kernel("TensorListElementShape", inline=True)
def element_shape(stored: TensorList, *, shape_type: Any) -> Array:
    shape = stored.element_shape
    return np.array(-1 if shape is None else [-1 if n is None else n for n in shape], shape_type)


@kernel("TensorListGetItem", ignores=_TYPES, inline=True)
def get_item(stored: TensorList, index: Any, shape: Any) -> Any:
    item = stored.items[_position(stored, index)]
    return zeros(stored.element_dtype, _known_shape(stored, shape)) if item is None else item


@kernel("TensorListSetItem", ignores=_TYPES, inline=True)
def set_item(
    stored: TensorList, index: Any, item: Any, *, resize_if_index_out_of_bounds: bool = False
) -> TensorList:
    if resize_if_index_out_of_bounds and int(index) >= len(stored.items):
        stored = resize(stored, int(index) + 1)
    merged(item.shape, stored.element_shape)
    items = list(stored.items)
    items[_position(stored, index)] = item
    return TensorList(tuple(items), stored.element_dtype, stored.element_shape, stored.limit)


@kernel("TensorListPushBack", ignores=_TYPES, inline=True)
def push_back(stored: TensorList, item: Any) -> TensorList:
    if 0 <= stored.limit <= len(stored.items):
        raise InvalidArgumentError(f"the list is full, with {stored.limit} elements")
    merged(item.shape, stored.element_shape)
    return replace(stored, items=(*stored.items, item))


@kernel("TensorListPopBack", outputs="output_handle tensor", ignores=_TYPES, inline=True)
def pop_back(stored: TensorList, shape: Any) -> tuple[TensorList, Any]:
    return replace(stored, items=stored.items[:-1]), get_item(stored, len(stored.items) - 1, shape)


@kernel("TensorListStack", ignores=_TYPES, inline=True)
def stack_list(step: Step, stored: TensorList, shape: Any, *, num_elements: int = -1) -> Any:
    if num_elements not in (-1, len(stored.items)):
        raise InvalidArgumentError(f"the list has {len(stored.items)} elements, not {num_elements}")
    return stack(step, stored.items, stored.element_dtype, _known_shape(stored, shape))


@kernel("TensorListGather", ignores=_TYPES, inline=True)
def gather(step: Step, stored: TensorList, indices: Any, shape: Any) -> Any:
    items = [stored.items[_position(stored, index)] for index in np.asarray(indices)]
    return stack(step, items, stored.element_dtype, merged(stored.element_shape, _shape(shape)))


@kernel("TensorListScatterIntoExistingList", ignores=_TYPES, inline=True)
def scatter_into(step: Step, stored: TensorList, tensor: Any, indices: Any) -> TensorList:
    positions = np.asarray(indices).tolist()
    stored = resize(stored, max(len(stored.items), max(positions, default=-1) + 1))
    items = list(stored.items)
    for index, item in zip(positions, unstack(step, tensor), strict=True):
        items[_position(stored, index)] = item
    return replace(stored, items=tuple(items))


@kernel("TensorListScatter", "TensorListScatterV2", ignores=_TYPES, inline=True)
def scatter(step: Step, tensor: Any, indices: Any, shape: Any, count: Any = -1) -> TensorList:
    if 0 <= int(count) <= np.asarray(indices).max(initial=-1):
        raise InvalidArgumentError(f"an index is past the list's {int(count)} elements")
    blank = reserve(shape, max(int(count), 0), element_dtype=tensor.dtype)
    return scatter_into(step, blank, tensor, indices)


@kernel("TensorListSplit", ignores=_TYPES, inline=True)
def split_tensor(step: Step, tensor: Any, shape: Any, lengths: Any) -> TensorList:
    return TensorList(tuple(split(step, tensor, lengths)), tensor.dtype, _shape(shape))


@kernel("TensorListConcatV2", outputs="tensor lengths", ignores=_TYPES, inline=True)
def concat_list(step: Step, stored: TensorList, shape: Any, leading: Any) -> tuple[Any, Array]:
    whole = merged(stored.element_shape, _shape(shape))
    first, tail = (whole[0], whole[1:]) if whole else (None, None)
    for item in stored.items:
        tail = tail if item is None else merged(item.shape[1:], tail)
    sizes, items = np.asarray(leading).tolist(), list(stored.items)
    for at in (at for at, item in enumerate(items) if item is None):
        rows = sizes[at] if first is None and at < len(sizes) else first
        items[at] = zeros(stored.element_dtype, None if tail is None else (rows, *tail))
    return concat(step, items, stored.element_dtype, tail)


@dataclass(frozen=True, eq=False)
class Optional(Opaque):
    """What a branch hands on for its gradient, if it was the one taken."""

    dtype: ClassVar[str] = "variant"
    values: tuple[Any, ...] | None


@kernel("OptionalNone", "OptionalFromValue", inline=True)
def optional(*values: Any) -> Optional:
    return Optional(values or None)


@kernel("OptionalHasValue", inline=True)
def has_value(stored: Optional) -> Array:
    return np.array(stored.values is not None)


@kernel(
    "OptionalGetValue",
    outputs="components*output_types",
    ignores="output_types output_shapes",
    inline=True,
)
def get_value(stored: Optional) -> tuple[Any, ...]:
    if stored.values is None:
        raise InvalidArgumentError("the optional has no value")
    return stored.values


@kernel("FakeParam")
def fake_parameter(*, dtype: Any, shape: Shape) -> Any:
    """Stands for an output of the other branch, which nothing reads."""
    return Opaque() if isinstance(dtype, str) else zeros(dtype, tuple(n or 0 for n in shape or ()))


# A node ZerosLike or AddN of the type variant is planned as one of these.


@kernel("_VariantZerosLike", inline=True)
def zeros_like(step: Step, value: Any) -> Any:
    if isinstance(value, TensorList):
        return replace(value, items=tuple(zeros_like(step, item) for item in value.items))
    if isinstance(value, Optional):
        return Optional(value.values and tuple(zeros_like(step, item) for item in value.values))
    return value if value is None or isinstance(value, Opaque) else step.op("ZerosLike", value)


@kernel("_VariantAddN", inline=True)
def add_n(step: Step, *terms: Any) -> Any:
    def add(rows: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
        return tuple(add_n(step, *column) for column in zip(*rows, strict=True))

    given = [term for term in terms if term is not None]
    if len(given) < 2:
        return given[0] if given else None
    if isinstance(given[0], TensorList):
        return replace(given[0], items=add([term.items for term in given]))
    if isinstance(given[0], Optional):
        return Optional(add([term.values for term in given if term.values]) or None)
    return step.op("AddN", *given)
