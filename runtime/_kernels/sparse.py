"""Sparse tensors, each as its indices, its values and its shape: what feature columns use."""

import math
from typing import Any

import numpy as np

from tfvfs.runtime._registry import kernel
from tfvfs.runtime._step import Step
from tfvfs.runtime._values import Array
from tfvfs.status import InvalidArgumentError

_SPARSE = "output_indices output_values output_shape"


def _offsets(indices: Array, shape: Any) -> Array:
    """Where each index lies in the flattened tensor."""
    if ((indices < 0) | (indices >= np.asarray(shape))).any():
        raise InvalidArgumentError(f"an index is outside the shape {np.asarray(shape).tolist()}")
    strides = [math.prod(map(int, shape[axis + 1 :])) for axis in range(len(shape))]
    return np.asarray(indices @ np.array(strides, np.int64))


@kernel("SparseToDense")
def to_dense(
    indices: Array, shape: Array, values: Array, default: Array, *, validate_indices: bool = True
) -> Array:
    offsets = _offsets(indices if indices.ndim == 2 else indices.reshape(-1, 1), shape)
    if validate_indices and (np.diff(offsets) <= 0).any():
        raise InvalidArgumentError("the indices are out of order, or one is repeated")
    if values.shape not in ((), offsets.shape):
        raise InvalidArgumentError(f"there are {values.size} values for {len(offsets)} indices")
    dense = np.empty(shape.tolist(), values.dtype)
    dense[...] = default
    dense.reshape(-1)[offsets] = values
    return dense


@kernel("SparseReshape", outputs="output_indices output_shape")
def reshape(indices: Array, shape: Array, wanted: Array) -> tuple[Array, Array]:
    size, sizes = math.prod(shape.tolist()), wanted.tolist()
    if sizes.count(-1) == 1 and (known := -math.prod(sizes)):
        sizes[sizes.index(-1)] = size // known
    if math.prod(sizes) != size or min(sizes, default=0) < 0:
        raise InvalidArgumentError(f"{shape.tolist()} cannot be reshaped to {wanted.tolist()}")
    offsets, moved = _offsets(indices, shape), np.empty((len(indices), len(sizes)), np.int64)
    for axis in reversed(range(len(sizes))):
        offsets, moved[:, axis] = np.divmod(offsets, sizes[axis])
    return moved, np.array(sizes, np.int64)


@kernel("SparseReorder", outputs="output_indices output_values")
def reorder(indices: Array, values: Array, shape: Array) -> tuple[Array, Array]:
    order = np.lexsort(indices.T[::-1])
    return indices[order], values[order]


@kernel(
    "SparseFillEmptyRows",
    outputs="output_indices output_values empty_row_indicator reverse_index_map",
)
def fill_empty_rows(indices: Array, values: Array, shape: Array, default: Array) -> list[Array]:
    empty = np.bincount(_offsets(indices[:, :1], shape[:1]), minlength=int(shape[0])) == 0
    added = np.zeros((empty.sum(), len(shape)), np.int64)
    added[:, 0] = np.flatnonzero(empty)
    every = np.concatenate([indices, added])
    order = np.argsort(every[:, 0], kind="stable")
    filled = np.concatenate([values, np.broadcast_to(default, len(added))])
    return [every[order], filled[order], empty, np.argsort(order)[: len(indices)]]


@kernel("SparseSlice", outputs=_SPARSE)
def slice_(indices: Array, values: Array, shape: Array, start: Array, size: Array) -> list[Array]:
    kept = ((indices >= start) & (indices - start < size)).all(axis=1)
    return [indices[kept] - start, values[kept], np.clip(shape - start, 0, size)]


@kernel("SparseConcat", outputs=_SPARSE)
def concat(*inputs: Array, concat_dim: int) -> list[Array]:
    count = len(inputs) // 3
    shapes = np.stack(inputs[2 * count :])
    if (np.delete(shapes - shapes[0], concat_dim, axis=1) != 0).any():
        raise InvalidArgumentError("the shapes differ along another axis than concat_dim")
    moved, shape = [indices.copy() for indices in inputs[:count]], shapes[0].copy()
    shape[concat_dim] = 0
    for indices, size in zip(moved, shapes[:, concat_dim], strict=True):
        indices[:, concat_dim] += shape[concat_dim]
        shape[concat_dim] += size
    return [
        *reorder(np.concatenate(moved), np.concatenate(inputs[count : 2 * count]), shape),
        shape,
    ]


@kernel("SparseTensorDenseAdd")
def add_dense(indices: Array, values: Array, shape: Array, dense: Array) -> Array:
    total = dense.reshape(shape.tolist()).copy()
    np.add.at(total.reshape(-1), _offsets(indices, shape), values)
    return total


@kernel("SparseTensorDenseMatMul", inline=True)
def matmul(
    step: Step,
    indices: Any,
    values: Any,
    shape: Any,
    dense: Any,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Any:
    flip = slice(None, None, -1 if adjoint_a else 1)
    places, sizes = np.asarray(indices)[:, flip], np.asarray(shape)[flip]
    _offsets(places, sizes)
    if adjoint_b:
        dense = step.op("Transpose", dense, np.array([1, 0], np.int32))
    if values.dtype.kind == "c":
        values = step.op("Conj", values) if adjoint_a else values
        dense = step.op("Conj", dense) if adjoint_b else dense
    if len(dense) != sizes[1]:
        raise InvalidArgumentError(f"cannot multiply {sizes.tolist()} by {list(dense.shape)}")
    rows = step.op("GatherV2", dense, places[:, 1], np.array(0, np.int32))
    terms = step.op("Mul", rows, step.op("ExpandDims", values, np.array(1, np.int32)))
    return step.op("UnsortedSegmentSum", terms, places[:, 0], sizes[0, ...])


def _register_segments(name: str, power: float) -> None:
    op = f"SparseSegment{name}"

    @kernel(op, f"{op}WithNumSegments", ignores="sparse_gradient", inline=True)
    def reduce(step: Step, data: Any, indices: Any, segments: Any, count: Any = None) -> Any:
        ids = np.asarray(segments)
        sizes = np.bincount(ids, minlength=0 if count is None else int(count))
        if (np.diff(ids) < 0).any() or (count is not None and len(sizes) > int(count)):
            raise InvalidArgumentError("the segment ids are out of order, or out of range")
        rows = step.op("GatherV2", data, indices, np.array(0, np.int32))
        sums = step.op("UnsortedSegmentSum", rows, ids, np.array(len(sizes)))
        divisors = (np.maximum(sizes, 1) ** power).reshape(-1, *[1] * (data.ndim - 1))
        return step.op("RealDiv", sums, divisors.astype(data.dtype)) if power else sums


_register_segments("Sum", 0)
_register_segments("Mean", 1)
_register_segments("SqrtN", 0.5)
