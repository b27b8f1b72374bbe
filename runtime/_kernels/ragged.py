"""Ragged tensors, each as its values and the partitions of its rows: what text models use."""

from typing import Any

import numpy as np

from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array
from tfvfs.status import InvalidArgumentError, UnimplementedError


def _rows(splits: Array) -> Array:
    if not len(splits) or splits[0] or (np.diff(splits) < 0).any():
        raise InvalidArgumentError("row splits must start at 0, and never go down")
    return np.repeat(np.arange(len(splits) - 1), np.diff(splits))


def _coordinates(levels: list[Array]) -> tuple[Array, list[int]]:
    """From each level's splits: each value's index in the dense tensor, and its least shape."""
    shape = [len(levels[0]) - 1]
    places = np.arange(shape[0])[:, None]
    for splits in levels:
        rows = _rows(splits)
        places = np.hstack([places[rows], (np.arange(len(rows)) - splits[rows])[:, None]])
        shape.append(int(np.diff(splits).max(initial=0)))
    return places.astype(np.int64), shape


def _splits(lengths: Array, dtype: Any) -> Array:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(dtype)


@kernel("RaggedTensorToTensor", ignores="num_row_partition_tensors")
def to_tensor(
    shape: Array,
    values: Array,
    default: Array,
    *partitions: Array,
    row_partition_types: tuple[str, ...],
) -> Array:
    levels, count = [], 0
    for kind, partition in zip(row_partition_types, partitions, strict=True):
        if kind == "FIRST_DIM_SIZE":
            count = int(partition)
            continue
        if kind == "VALUE_ROWIDS":
            if (np.diff(partition) < 0).any():
                raise InvalidArgumentError("the row ids are out of order")
            partition = _splits(np.bincount(partition, minlength=count), np.int64)
        elif kind != "ROW_SPLITS":
            raise UnimplementedError(f"the row partition {kind!r} is not supported")
        levels.append(partition)
        count = int(partition[-1])
    places, least = _coordinates(levels)
    sizes = [*least, *values.shape[1:]]
    if shape.ndim:
        sizes = [a if b < 0 else b for a, b in zip(sizes, shape.tolist(), strict=True)]
    dense = np.empty(sizes, values.dtype)
    dense[...] = default
    kept = (places < sizes[: len(least)]).all(axis=1)
    dense[tuple(places[kept].T)] = values[kept]
    return dense


@kernel(
    "RaggedTensorToSparse",
    outputs="sparse_indices sparse_values sparse_dense_shape",
    ignores="RAGGED_RANK",
)
def to_sparse(*inputs: Array) -> tuple[Array, Array, Array]:
    *levels, values = inputs
    places, shape = _coordinates(levels)
    flat = np.indices(values.shape, np.int64).reshape(values.ndim, -1).T
    indices = np.hstack([places[flat[:, 0]], flat[:, 1:]])
    return indices, values.ravel(), np.array([*shape, *values.shape[1:]], np.int64)


@kernel("RaggedRange", outputs="rt_nested_splits rt_dense_values")
def ragged_range(*bounds: Array, Tsplits: Any = np.int64) -> tuple[Array, Array]:
    starts, limits, deltas = map(np.atleast_1d, np.broadcast_arrays(*bounds))
    if not deltas.all():
        raise InvalidArgumentError("a delta is 0")
    lengths = np.maximum(-((starts - limits) // deltas), 0).astype(np.int64)
    splits = _splits(lengths, Tsplits)
    rows, steps = _coordinates([splits])[0].T
    return splits, (starts[rows] + steps * deltas[rows]).astype(starts.dtype)


@kernel(
    "RaggedGather",
    outputs="output_nested_splits*OUTPUT_RAGGED_RANK output_dense_values",
    ignores="PARAMS_RAGGED_RANK OUTPUT_RAGGED_RANK",
)
def gather(*inputs: Array) -> list[Array]:
    *levels, values, indices = inputs
    chosen, dtype = indices.ravel(), levels[0].dtype
    if chosen.size and not 0 <= chosen.min() <= chosen.max() < len(levels[0]) - 1:
        raise InvalidArgumentError(f"an index is not in [0, {len(levels[0]) - 1})")
    made = [
        (np.arange(np.prod(indices.shape[:axis]) + 1) * indices.shape[axis]).astype(dtype)
        for axis in range(1, indices.ndim)
    ]
    for splits in levels:
        made.append(_splits(splits[chosen + 1] - splits[chosen], dtype))
        rows, steps = _coordinates(made[-1:])[0].T
        chosen = splits[chosen][rows] + steps
    return [*made, values[chosen]]


def _counts(
    rows: Array, shape: tuple[int, ...], values: Array, weights: Array, binary: bool
) -> Array:
    if (values < 0).any():
        raise InvalidArgumentError("a value to count is negative")
    counts, kept = np.zeros(shape, weights.dtype), values < shape[1]
    if binary:
        counts[rows[kept], values[kept]] = 1
    else:
        np.add.at(counts, (rows[kept], values[kept]), weights[kept] if weights.size else 1)
    return counts


@kernel("RaggedBincount")
def bincount(
    splits: Array, values: Array, size: Array, weights: Array, *, binary_output: bool = False
) -> Array:
    return _counts(_rows(splits), (len(splits) - 1, int(size)), values, weights, binary_output)


@kernel("SparseBincount")
def sparse_bincount(
    indices: Array,
    values: Array,
    shape: Array,
    size: Array,
    weights: Array,
    *,
    binary_output: bool = False,
) -> Array:
    if (indices < 0).any():
        raise InvalidArgumentError("an index is negative")
    if len(shape) > 1:
        return _counts(indices[:, 0], (int(shape[0]), int(size)), values, weights, binary_output)
    return _counts(np.zeros_like(values), (1, int(size)), values, weights, binary_output).ravel()
