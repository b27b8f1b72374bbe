"""Making tensors, asking for their shapes, and rearranging their elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfvfs.runtime._kernels.operands import (
    INT32,
    DType,
    axis_of,
    check_indices,
    integer,
    integers,
    narrow,
    require,
    same_type,
    supported,
    wide,
    zeros,
)
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array, Shape, fits, shape_text
from tfvfs.status import InvalidArgumentError, UnimplementedError


@kernel("Shape")
def shape_of(x: Array, *, out_type: DType = INT32) -> Array:
    return np.array(x.shape, out_type)


@kernel("ShapeN", outputs="output*N")
def shapes_of(*xs: Array, out_type: DType = INT32) -> list[Array]:
    return [np.array(x.shape, out_type) for x in xs]


@kernel("Size")
def size_of(x: Array, *, out_type: DType = INT32) -> Array:
    return np.array(math.prod(x.shape), out_type)


@kernel("Rank")
def rank_of(x: Array) -> Array:
    return np.array(len(x.shape), INT32)


@kernel("EnsureShape")
def ensure_shape(x: Array, *, shape: Shape) -> Array:
    if not fits(x.shape, shape):
        raise InvalidArgumentError(f"the shape is {shape_text(x.shape)}, not {shape_text(shape)}")
    return x


@kernel("Fill", ignores="index_type")
def fill(shape: Array, value: Array) -> Array:
    return np.full(integers(shape), value.reshape(()), value.dtype)


@kernel("ZerosLike")
def zeros_like(x: Array) -> Array:
    if isinstance(x.dtype, str):
        raise UnimplementedError(f"a {x.dtype} has no zeros")
    return zeros(x.shape, x.dtype)


@kernel("OnesLike")
def ones_like(x: Array) -> Array:
    return np.ones(x.shape, x.dtype)


@kernel("Range")
def arange(start: Array, limit: Array, delta: Array) -> Array:
    same_type(start, limit, delta)
    first, last, step = (wide(x).reshape(()) for x in (start, limit, delta))
    require(step != 0 and (first <= last if step > 0 else first >= last), "it never gets there")
    if start.dtype.kind in "iu":
        count = len(range(int(first), int(last), int(step)))
    else:
        count = math.ceil(abs((last - first) / step))
    return narrow(first + np.arange(count).astype(first.dtype) * step, start)


@kernel("LinSpace")
def linspace(start: Array, stop: Array, count: Array) -> Array:
    require(integer(count) > 0, "num must be positive")
    return narrow(np.linspace(float(start), float(stop), integer(count)), start)


@kernel("Reshape")
def reshape(x: Array, shape: Array) -> Array:
    sizes = integers(shape)
    require(min(sizes, default=0) >= -1, "a size is negative")
    if -1 in sizes and 0 in sizes and not x.size:
        # TensorFlow infers the size from the axes that are not empty.
        known = math.prod(size for size in sizes if size > 0)
        sizes[sizes.index(-1)] = math.prod(filter(None, x.shape)) // known
    return x.reshape(sizes)


@kernel("ExpandDims")
def expand_dims(x: Array, axis: Array) -> Array:
    at = axis_of(axis, x.ndim + 1)
    return x.reshape((*x.shape[:at], 1, *x.shape[at:]))


@kernel("Squeeze")
def squeeze(x: Array, *, squeeze_dims: tuple[int, ...] = ()) -> Array:
    return x.squeeze(tuple({axis_of(axis, x.ndim) for axis in squeeze_dims}) or None)


@kernel("Transpose")
def transpose(x: Array, order: Array) -> Array:
    return x.transpose(integers(order))


@kernel("ConjugateTranspose")
def conjugate_transpose(x: Array, order: Array) -> Array:
    return transpose(np.asarray(x.conj()) if x.dtype.kind == "c" else x, order)


@kernel("InvertPermutation")
def invert_permutation(x: Array) -> Array:
    require(sorted(integers(x)) == list(range(len(x))), "it is not a permutation")
    return narrow(np.argsort(x), x)


@kernel("BroadcastTo")
def broadcast_to(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, integers(shape))


@kernel("BroadcastArgs")
def broadcast_args(x: Array, y: Array) -> Array:
    return narrow(np.broadcast_shapes(integers(x), integers(y)), x)


@kernel("BroadcastGradientArgs", outputs="r0 r1")
def broadcast_gradient_args(x: Array, y: Array) -> list[Array]:
    rank, shapes = len(broadcast_args(x, y)), [integers(x), integers(y)]
    if shapes[0] == shapes[1]:
        return [narrow([], x)] * 2
    padded = np.array([[1] * (rank - len(shape)) + shape for shape in shapes])
    return [narrow(np.flatnonzero(shape == 1), x) for shape in padded]


@kernel("Tile")
def tile(x: Array, multiples: Array) -> Array:
    require(multiples.shape == (x.ndim,), "it wants one multiple for each axis")
    return np.tile(x, integers(multiples))


@kernel("Pack")
def pack(*xs: Array, axis: int = 0) -> Array:
    same_type(*xs)
    return np.stack(xs, axis)


@kernel("Unpack", outputs="output*num")
def unpack(x: Array, *, num: int, axis: int = 0) -> list[Array]:
    rows = np.moveaxis(x, axis, 0)
    require(len(rows) == num, f"the axis has the size {len(rows)}, not {num}")
    return [rows[at, ...] for at in range(num)]


@kernel("ConcatV2")
def concat(*inputs: Array) -> Array:
    same_type(*inputs[:-1])
    return np.concatenate(inputs[:-1], integer(inputs[-1]))


@kernel("Concat")
def concat_axis_first(axis: Array, *xs: Array) -> Array:
    return concat(*xs, axis)


@kernel("ConcatOffset", outputs="offset*N", ignores="shape_type")
def concat_offset(axis: Array, *shapes: Array) -> list[Array]:
    offsets, at = np.zeros_like(np.stack(shapes)), axis_of(axis, len(shapes[0]))
    offsets[1:, at] = np.cumsum([shape[at] for shape in shapes[:-1]])
    return list(offsets)


@kernel("Split", outputs="output*num_split")
def split(axis: Array, x: Array, *, num_split: int) -> list[Array]:
    at = axis_of(axis, x.ndim)
    size, rest = divmod(x.shape[at], num_split)
    require(not rest, f"{num_split} does not divide the size {x.shape[at]}")
    return [x[(slice(None),) * at + (slice(i * size, (i + 1) * size),)] for i in range(num_split)]


@kernel("SplitV", outputs="output*num_split")
def split_by_sizes(x: Array, parts: Array, axis: Array, *, num_split: int) -> list[Array]:
    sizes, at = integers(parts), axis_of(axis, x.ndim)
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[at] - sum(sizes) - 1
    if len(sizes) != num_split or min(sizes) < 0 or sum(sizes) != x.shape[at]:
        raise InvalidArgumentError(f"{integers(parts)} does not split the size {x.shape[at]}")
    return np.split(x, np.cumsum(sizes[:-1], dtype=int), at)


@kernel("ReverseV2")
def reverse(x: Array, axes: Array) -> Array:
    return np.flip(x, tuple(integers(axes))) if axes.size else x


@kernel("ReverseSequence")
def reverse_sequence(x: Array, lengths: Array, *, seq_dim: int, batch_dim: int = 0) -> Array:
    rows = np.moveaxis(x, (batch_dim, seq_dim), (0, 1))
    require(lengths.shape == rows.shape[:1], "it wants one length for each sequence")
    check_indices(lengths, rows.shape[1] + 1)
    steps, ends = np.arange(rows.shape[1]), lengths[:, None]
    taken = rows[np.arange(len(rows))[:, None], np.where(steps < ends, ends - 1 - steps, steps)]
    return np.moveaxis(taken, (0, 1), (batch_dim, seq_dim))


@kernel("Roll")
def roll(x: Array, shifts: Array, axes: Array) -> Array:
    require(shifts.shape == axes.shape, "it wants one shift for each axis")
    return np.roll(x, integers(shifts), integers(axes))


def padded(x: Array, widths: Sequence[Sequence[int]], value: Any = None) -> Array:
    """A good deal faster than ``np.pad``."""
    if not any(map(any, widths)):
        return x
    pairs = list(zip(x.shape, widths, strict=True))
    shape = [size + before + after for size, (before, after) in pairs]
    result = zeros(shape, x.dtype) if value is None else np.full(shape, value, x.dtype)
    result[tuple(slice(before, before + size) for size, (before, _) in pairs)] = x
    return result


def _widths(paddings: Array, rank: int) -> Any:
    require(paddings.shape == (rank, 2), f"the paddings must have the shape [{rank}, 2]")
    require(min(integers(paddings), default=0) >= 0, "a padding is negative")
    return paddings.tolist()


@kernel("Pad", "PadV2")
def pad(x: Array, paddings: Array, value: Array | None = None) -> Array:
    if value is not None:
        same_type(x, value)
    return padded(x, _widths(paddings, x.ndim), value)


@kernel("MirrorPad")
def mirror_pad(x: Array, paddings: Array, *, mode: str) -> Array:
    supported("mode", mode, "REFLECT", "SYMMETRIC")
    widths = _widths(paddings, x.ndim)
    for size, pair in zip(x.shape, widths, strict=True):
        require(max(pair) <= max(size - (mode == "REFLECT"), 0), "a padding is wider than its axis")
    return np.pad(x, widths, "reflect" if mode == "REFLECT" else "symmetric") if x.ndim else x


@kernel("DepthToSpace")
def depth_to_space(x: Array, *, block_size: int, data_format: str = "NHWC") -> Array:
    supported("data_format", data_format, "NHWC", "NCHW")
    if data_format == "NCHW":
        return depth_to_space(x.transpose(0, 2, 3, 1), block_size=block_size).transpose(0, 3, 1, 2)
    (n, h, w, c), b = x.shape, block_size
    blocks = x.reshape(n, h, w, b, b, c // b**2).swapaxes(2, 3)
    return blocks.reshape(n, h * b, w * b, c // b**2)


@kernel("SpaceToDepth")
def space_to_depth(x: Array, *, block_size: int, data_format: str = "NHWC") -> Array:
    supported("data_format", data_format, "NHWC", "NCHW")
    if data_format == "NCHW":
        return space_to_depth(x.transpose(0, 2, 3, 1), block_size=block_size).transpose(0, 3, 1, 2)
    (n, h, w, c), b = x.shape, block_size
    return x.reshape(n, h // b, b, w // b, b, c).swapaxes(2, 3).reshape(n, h // b, w // b, c * b**2)


@kernel("SpaceToBatchND")
def space_to_batch(x: Array, block_shape: Array, paddings: Array) -> Array:
    blocks, m = integers(block_shape), block_shape.size
    rest = x.shape[m + 1 :]
    x = padded(x, [(0, 0), *_widths(paddings, m), *[(0, 0)] * len(rest)])
    outer = [size // block for size, block in zip(x.shape[1:], blocks, strict=False)]
    x = x.reshape(len(x), *[n for pair in zip(outer, blocks, strict=True) for n in pair], *rest)
    moved = np.moveaxis(x, range(2, 2 * m + 1, 2), range(m))
    return moved.reshape(len(x) * math.prod(blocks), *outer, *rest)


@kernel("BatchToSpaceND")
def batch_to_space(x: Array, block_shape: Array, crops: Array) -> Array:
    blocks, m = integers(block_shape), block_shape.size
    batch = len(x) // math.prod(blocks)
    sizes = [size * block for size, block in zip(x.shape[1:], blocks, strict=False)]
    moved = np.moveaxis(x.reshape(*blocks, batch, *x.shape[1:]), range(m), range(2, 2 * m + 1, 2))
    kept = [slice(a, size - b) for size, (a, b) in zip(sizes, _widths(crops, m), strict=True)]
    require(all(part.start <= part.stop for part in kept), "a crop is wider than its axis")
    return moved.reshape(batch, *sizes, *x.shape[m + 1 :])[(slice(None), *kept)]


@kernel("SpaceToBatch")
def space_to_batch_square(x: Array, paddings: Array, *, block_size: int) -> Array:
    return space_to_batch(x, np.full(2, block_size), paddings)


@kernel("BatchToSpace")
def batch_to_space_square(x: Array, crops: Array, *, block_size: int) -> Array:
    return batch_to_space(x, np.full(2, block_size), crops)


@kernel("Empty", ignores="init")
def empty(shape: Array, *, dtype: Any) -> Array:
    require(shape.ndim == 1, "the shape must be a vector")
    return zeros(integers(shape), dtype)


@kernel("ParallelConcat")
def parallel_concat(*rows: Array, shape: Shape) -> Array:
    same_type(*rows)
    require(all(row.shape[:1] == (1,) for row in rows), "each input must have one row")
    result = np.concatenate(rows)
    require(fits(result.shape, shape), "the inputs do not make up the shape")
    return result
