"""Slices, gathers and scatters."""

import math
from typing import Any

import numpy as np

from tfvfs.runtime._kernels.operands import (
    INT64,
    axis_of,
    check_indices,
    integer,
    integers,
    require,
    same_type,
    supported,
    zeros,
)
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array
from tfvfs.status import InvalidArgumentError


@kernel("Slice", ignores="Index")
def take_slice(x: Array, begin: Array, sizes: Array) -> Any:
    require(begin.shape == sizes.shape == (x.ndim,), "it wants a start and a size for each axis")
    index: list[Any] = []
    for whole, start, size in zip(x.shape, integers(begin), integers(sizes), strict=True):
        stop = whole if size == -1 else start + size
        if not 0 <= start <= stop <= whole:
            raise InvalidArgumentError(f"[{start}, {stop}) is not inside [0, {whole})")
        index.append(slice(start, stop))
    return x[tuple(index)] if index else x


def _strided(op: str, function: Any) -> None:
    """``function`` takes a NumPy index, and the inputs other than the second to the fourth."""

    @kernel(op, ignores="Index")
    def apply(
        first: Array,
        begin: Array,
        end: Array,
        strides: Array,
        *rest: Array,
        begin_mask: int = 0,
        end_mask: int = 0,
        ellipsis_mask: int = 0,
        new_axis_mask: int = 0,
        shrink_axis_mask: int = 0,
    ) -> Any:
        index: list[Any] = []
        bounds = zip(integers(begin), integers(end), integers(strides), strict=True)
        for at, (start, stop, step) in enumerate(bounds):
            if ellipsis_mask >> at & 1:
                index.append(...)
            elif new_axis_mask >> at & 1:
                index.append(None)
            elif shrink_axis_mask >> at & 1:
                require(step > 0, "a single index needs a positive stride")
                index.append(start)
            else:
                open_start, open_stop = begin_mask >> at & 1, end_mask >> at & 1
                index.append(
                    slice(None if open_start else start, None if open_stop else stop, step)
                )
        return function(tuple(index) if ... in index else (*index, ...), first, *rest)


def _spread(index: Any, shape: Array, dy: Array) -> Array:
    result = zeros(integers(shape), dy.dtype)
    require(result[index].shape == dy.shape, "the gradient does not have the slice's shape")
    result[index] = dy
    return result


def _replaced(index: Any, x: Array, value: Array) -> Array:
    same_type(x, value)
    result = x.copy()
    result[index] = value
    return result


_strided("StridedSlice", lambda index, x: x[index])
_strided("StridedSliceGrad", _spread)
_strided("TensorStridedSliceUpdate", _replaced)


@kernel("GatherV2")
def gather(x: Array, indices: Array, axis: Array, *, batch_dims: int = 0) -> Any:
    at, batch = axis_of(axis, x.ndim), batch_dims + indices.ndim * (batch_dims < 0)
    check_indices(indices, x.shape[at])
    if not batch:
        return x.take(indices.astype(np.intp, copy=False), at)
    require(0 < batch <= at and x.shape[:batch] == indices.shape[:batch], "the batches differ")
    count, inner = math.prod(x.shape[:batch]), indices.shape[batch:]
    rows = x.reshape(count, math.prod(x.shape[batch:at]), *x.shape[at:])
    taken = rows[np.arange(count)[:, None], :, indices.reshape(count, math.prod(inner))]
    return taken.swapaxes(1, 2).reshape(x.shape[:at] + inner + x.shape[at + 1 :])


@kernel("Gather", ignores="validate_indices")
def gather_rows(x: Array, indices: Array) -> Any:
    return gather(x, indices, np.array(0))


def _rows(shape: tuple[int, ...], indices: Array, policy: str) -> tuple[Array, tuple[int, ...]]:
    """The row that each index names, once a tensor of ``shape`` has the shape returned."""
    supported("bad_indices_policy", policy, "", "DEFAULT", "ERROR")
    require(indices.ndim and indices.shape[-1] <= len(shape), "an index has too many parts")
    depth, rows = indices.shape[-1], np.zeros(indices.shape[:-1], np.intp)
    for axis in range(depth):
        check_indices(indices[..., axis], shape[axis])
        rows = rows * shape[axis] + indices[..., axis]
    return rows, (math.prod(shape[:depth]), *shape[depth:])


@kernel("GatherNd")
def gather_nd(x: Array, indices: Array, *, bad_indices_policy: str = "") -> Any:
    rows, shape = _rows(x.shape, indices, bad_indices_policy)
    return x.reshape(shape).take(rows, 0)


def _scatter(op: str, function: np.ufunc | None) -> Any:
    @kernel(op)
    def scatter(x: Array, indices: Array, updates: Array, *, bad_indices_policy: str = "") -> Array:
        same_type(x, updates)
        indices = indices[:, None] if indices.ndim == 1 else indices
        rows, shape = _rows(x.shape, indices, bad_indices_policy)
        require(updates.shape == rows.shape + shape[1:], "the updates do not fit the indices")
        result = x.copy().reshape(shape)
        if function is None:
            result[rows] = updates
        else:
            function.at(result, rows, updates)
        return result.reshape(x.shape)

    return scatter


_scatter("TensorScatterUpdate", None)
_scatter("TensorScatterSub", np.subtract)
_scatter("TensorScatterMax", np.maximum)
_scatter("TensorScatterMin", np.minimum)
_scatter_add = _scatter("TensorScatterAdd", np.add)


@kernel("ScatterNd")
def scatter_nd(
    indices: Array, updates: Array, shape: Array, *, bad_indices_policy: str = ""
) -> Any:
    start = zeros(integers(shape), updates.dtype)
    return _scatter_add(start, indices, updates, bad_indices_policy=bad_indices_policy)


@kernel("OneHot")
def one_hot(indices: Array, depth: Array, on: Array, off: Array, *, axis: int = -1) -> Array:
    same_type(on, off)
    require(integer(depth) >= 0 and axis >= -1, "the depth or the axis is negative")
    return np.moveaxis(np.where(indices[..., None] == np.arange(integer(depth)), on, off), -1, axis)


@kernel("Where")
def where(x: Array) -> Array:
    return np.argwhere(x).astype(INT64, copy=False)


@kernel("DynamicPartition", outputs="outputs*num_partitions")
def partition(x: Array, parts: Array, *, num_partitions: int) -> list[Array]:
    check_indices(parts, num_partitions)
    return [x[parts == part] for part in range(num_partitions)]


@kernel("DynamicStitch", "ParallelDynamicStitch")
def stitch(*inputs: Array) -> Array:
    places, parts = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    same_type(*parts)
    count = 1 + max(int(place.max(initial=-1)) for place in places)
    row = parts[0].shape[places[0].ndim :]
    result = zeros((count, *row), parts[0].dtype)
    for place, part in zip(places, parts, strict=True):
        check_indices(place, count)
        require(part.shape == place.shape + row, "the data do not fit the indices")
        result[place.ravel()] = part.reshape(place.size, *row)
    return result
