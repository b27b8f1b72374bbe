"""Reductions, scans, searches and segments."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfvfs.runtime._kernels.operands import (
    INT32,
    INT64,
    DType,
    axis_of,
    check_indices,
    extreme,
    integer,
    integers,
    narrow,
    require,
    same_type,
    wide,
)
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array

Axes = tuple[int, ...]


def _sum(x: Array, axes: Axes) -> Any:
    # NumPy sums pairwise only along the fastest axis. Along others, float32 would drift.
    if x.dtype == np.float32 and math.prod(x.shape[axis] for axis in axes) > 256:
        return x.sum(axes, np.float64)
    return x.sum(axes)


def _mean(x: Array, axes: Axes) -> Any:
    return _divided(_sum(x, axes), math.prod(x.shape[axis] for axis in axes))


def _divided(total: Array, count: Any) -> Any:
    if total.dtype.kind in "iu":
        return np.sign(total) * (np.abs(total) // np.asarray(count, total.dtype))
    return total / count


def _reduction(op: str, function: Callable[[Array, Axes], Any]) -> None:
    @kernel(op)
    def reduce(x: Array, indices: Array, *, keep_dims: bool = False) -> Array:
        axes = tuple(axis_of(axis, x.ndim) for axis in integers(indices))
        if not axes and op != "EuclideanNorm":
            return x
        result = np.asarray(function(wide(x), axes)).astype(x.dtype, copy=False)
        return np.expand_dims(result, axes) if keep_dims else result


_reduction("Sum", _sum)
_reduction("Mean", _mean)
_reduction("Prod", lambda x, axes: x.prod(axes))
_reduction("Max", lambda x, axes: x.max(axes, initial=extreme(x.dtype, False)))
_reduction("Min", lambda x, axes: x.min(axes, initial=extreme(x.dtype, True)))
_reduction("All", lambda x, axes: x.all(axes))
_reduction("Any", lambda x, axes: x.any(axes))
_reduction("EuclideanNorm", lambda x, axes: np.sqrt(_sum(x * np.conj(x), axes)))


def _position(op: str, function: Callable[..., Any], highest: bool) -> None:
    @kernel(op)
    def position(x: Array, axis: Array, *, output_type: DType = INT64) -> Array:
        values = wide(x)
        if values.dtype.kind == "f" and (missing := np.isnan(values)).any():
            values = np.where(missing, extreme(x.dtype, not highest), values)
        return np.asarray(function(values, axis_of(axis, x.ndim)), output_type)


_position("ArgMax", np.argmax, True)
_position("ArgMin", np.argmin, False)


def _scan(op: str, function: np.ufunc) -> None:
    @kernel(op)
    def scan(x: Array, axis: Array, *, exclusive: bool = False, reverse: bool = False) -> Array:
        along, step = axis_of(axis, x.ndim), -1 if reverse else 1
        rows = np.moveaxis(wide(x), along, 0)[::step]
        result = function.accumulate(rows, 0, rows.dtype)
        if exclusive:
            result = np.concatenate([np.full_like(rows[:1], function.identity), result[:-1]])
        return narrow(np.moveaxis(result[::step], 0, along), x)


_scan("Cumsum", np.add)
_scan("Cumprod", np.multiply)
_scan("CumulativeLogsumexp", np.logaddexp)


@kernel("TopKV2", outputs="values indices")
def top_k(
    x: Array, k: Array, *, sorted: bool = True, index_type: DType = INT32
) -> tuple[Array, Array]:
    """Without ``sorted`` any order is allowed, so this one is."""
    count = integer(k)
    require(x.ndim and 0 <= count <= x.shape[-1], f"the last axis does not have k={count} values")
    keys = ~x if x.dtype.kind in "iu" else -wide(x)
    order = np.argsort(keys, -1, kind="stable")[..., :count]
    return np.take_along_axis(x, order, -1), order.astype(index_type)


@kernel("InTopKV2")
def in_top_k(scores: Array, targets: Array, k: Array) -> Any:
    require(scores.ndim == 2 and targets.shape == scores.shape[:1], "it wants one target a row")
    known = (targets >= 0) & (targets < scores.shape[1])
    own = np.take_along_axis(scores, np.where(known, targets, 0)[:, None], 1)
    return known & np.isfinite(scores).all(1) & ((scores > own).sum(1) < integer(k))


def _bound(op: str, side: Any) -> None:
    @kernel(op)
    def bound(rows: Array, values: Array, *, out_type: DType = INT32) -> Array:
        same_type(rows, values)
        found = [np.searchsorted(*pair, side) for pair in zip(rows, values, strict=True)]
        return np.array(found, out_type).reshape(values.shape)


_bound("LowerBound", "left")
_bound("UpperBound", "right")


@kernel("UniqueWithCounts", outputs="y idx count")
def unique_with_counts(x: Array, *, out_idx: DType = INT32) -> tuple[Array, Array, Array]:
    require(x.ndim == 1, "it takes a vector")
    seen: dict[Any, int] = {}
    ids = np.array([seen.setdefault(item, len(seen)) for item in x.tolist()], out_idx)
    return np.array(list(seen), x.dtype), ids, np.bincount(ids).astype(out_idx)


@kernel("Unique", outputs="y idx")
def unique(x: Array, *, out_idx: DType = INT32) -> tuple[Array, ...]:
    return unique_with_counts(x, out_idx=out_idx)[:2]


def _combined(function: np.ufunc, x: Array, ids: Array, count: int, start: Any) -> Array:
    """Rows with a negative id are dropped."""
    require(x.shape[: ids.ndim] == ids.shape, "the data's shape must start with that of the ids")
    kept, values = ids >= 0, wide(x)
    check_indices(ids[kept], count)
    result = np.full((count, *x.shape[ids.ndim :]), start, values.dtype)
    function.at(result, ids[kept], values[kept])
    return result


def _finite_extreme(dtype: DType, highest: bool) -> Any:
    if dtype.kind in "iu":
        return extreme(dtype, highest)
    largest = np.nextafter(np.array(np.inf, dtype), np.array(0, dtype))
    return largest if highest else -largest


def _segments(name: str, function: np.ufunc) -> None:
    def start(x: Array) -> Any:
        identity = function.identity
        return _finite_extreme(x.dtype, name == "Min") if identity is None else identity

    def unsorted(x: Array, ids: Array, count: Array) -> Array:
        return narrow(_combined(function, x, ids, integer(count), start(x)), x)

    @kernel(f"Segment{name}")
    def in_order(x: Array, ids: Array) -> Array:
        require(ids.ndim == 1 and (np.diff(ids, prepend=0) >= 0).all(), "the ids must rise from 0")
        sizes = np.bincount(ids)
        first = extreme(x.dtype, name == "Min") if function.identity is None else start(x)
        result = _combined(function, x, ids, len(sizes), first)
        result[sizes == 0] = function.identity or 0
        if name == "Mean":
            result = _divided(result, np.maximum(sizes, 1).reshape(-1, *[1] * (x.ndim - 1)))
        return narrow(result, x)

    if name != "Mean":
        kernel(f"UnsortedSegment{name}")(unsorted)


_segments("Sum", np.add)
_segments("Mean", np.add)
_segments("Prod", np.multiply)
_segments("Max", np.maximum)
_segments("Min", np.minimum)


@kernel("DenseBincount")
def dense_bincount(x: Array, size: Array, weights: Array, *, binary_output: bool = False) -> Array:
    require(x.ndim <= 2 and (x >= 0).all(), "it takes at most two axes, and no negative value")
    rows, bins = np.atleast_2d(x), integer(size)
    counts, kept = np.zeros((len(rows), bins), weights.dtype), rows < bins
    where = (np.nonzero(kept)[0], rows[kept])
    if binary_output:
        counts[where] = 1
    else:
        np.add.at(counts, where, weights.reshape(rows.shape)[kept] if weights.size else 1)
    return counts if x.ndim == 2 else counts.reshape(bins)


@kernel("Bincount")
def bincount(x: Array, size: Array, weights: Array) -> Array:
    return dense_bincount(x.ravel(), size, weights)


@kernel("ListDiff", outputs="out idx")
def difference(x: Array, y: Array, *, out_idx: DType = INT32) -> tuple[Array, Array]:
    same_type(x, y)
    require(x.ndim == y.ndim == 1, "it takes two vectors")
    removed = set(y.tolist())
    kept = np.array([at for at, item in enumerate(x.tolist()) if item not in removed], out_idx)
    return x[kept], kept


@kernel("NthElement")
def nth_element(x: Array, n: Array, *, reverse: bool = False) -> Array:
    require(x.ndim and n.ndim == 0, "it takes at least one axis, and a scalar")
    check_indices(n, x.shape[-1])
    at = x.shape[-1] - 1 - integer(n) if reverse else integer(n)
    return narrow(np.partition(wide(x), at, -1)[..., at], x)


@kernel("HistogramFixedWidth")
def histogram(x: Array, ends: Array, bins: Array, *, dtype: Any = INT32) -> Array:
    same_type(x, ends)
    require(ends.shape == (2,) and ends[0] < ends[1], "the range must be two rising numbers")
    require((count := integer(bins)) > 0, "the number of bins must be positive")
    require(not np.isnan(x).any(), "a value is NaN")
    if x.dtype.kind in "iu":  # A difference may not fit their own type.
        x, ends = x.astype(float), ends.astype(float)
    step = float(ends[1] - ends[0]) / count
    places = np.minimum((np.maximum(x, ends[0]) - ends[0]).astype(float) / step, count - 1)
    return np.bincount(places.astype(int).ravel(), minlength=count).astype(dtype)
