"""Max and average pooling, forwards and backwards, image patches, and dilation."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfvfs.runtime._kernels.operands import (
    INT64,
    extreme,
    floating,
    integers,
    narrow,
    require,
    same_type,
    wide,
)
from tfvfs.runtime._kernels.windows import Ints, Layout, Windows
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array


def _fold(function: np.ufunc, windows: Windows, padded: Array) -> Array:
    first, *others = (padded[index] for _, index in windows.taps())
    result = first.copy()
    for other in others:
        function(result, other, out=result)
    return result


def _max(windows: Windows, x: Array) -> Array:
    return _fold(np.maximum, windows, windows.pad(wide(x), extreme(x.dtype, False)))


def _coverage(windows: Windows, dtype: Any) -> Array:
    """How many values each window has. The padding does not count."""
    return _fold(np.add, windows, windows.pad(np.ones((1, *windows.shape[1:-1], 1), dtype)))


def _average(windows: Windows, x: Array) -> Any:
    total = _fold(np.add, windows, windows.pad(floating(x)))
    return total / _coverage(windows, total.dtype)


def _average_grad(windows: Windows, dy: Array) -> Array:
    windows.check_output(dy, windows.shape[-1])
    share = floating(dy) / _coverage(windows, floating(dy).dtype)
    whole, dx = windows.canvas(share.dtype)
    for _, index in windows.taps():
        whole[index] += share
    return dx


def _winners(windows: Windows, x: Array) -> Iterator[tuple[Any, Array]]:
    """For each tap, the windows whose first maximum it is."""
    best, padded = _max(windows, x), windows.pad(floating(x), np.nan)
    undecided = np.ones(best.shape, bool)
    for _, index in windows.taps():
        won = undecided & (padded[index] == best)
        undecided &= ~won
        yield index, won


def _max_grad(windows: Windows, x: Array, _y: Array, dy: Array) -> Array:
    windows.check_output(dy, x.shape[-1])
    whole, dx = windows.canvas(wide(dy).dtype)
    for index, won in _winners(windows, x):
        whole[index] += np.where(won, wide(dy), 0)
    return dx


def _max_grad_grad(windows: Windows, x: Array, y: Array, ddx: Array) -> Array:
    padded, result = windows.pad(ddx), np.zeros_like(y)
    for index, won in _winners(windows, x):
        np.copyto(result, padded[index], where=won)
    return result


def _pooling(op: str, rank: int, function: Callable[..., Array]) -> Callable[..., Array]:
    @kernel(op)
    def pool(
        *inputs: Array,
        ksize: Ints,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints = (),
        data_format: str = "NHWC" if rank == 4 else "NDHWC",
    ) -> Array:
        layout, from_shape = Layout(data_format, rank), function is _average_grad
        images = [layout.inward(x) for x in inputs[from_shape:]]
        shape = layout.ordered(integers(inputs[0])) if from_shape else images[0].shape
        sizes = layout.spatial("ksize", ksize)
        windows = Windows(layout, shape, sizes, strides, padding, explicit_paddings)
        return layout.outward(narrow(function(windows, *images), images[-1]))

    return pool


_max_pool = _pooling("MaxPool", 4, _max)
_pooling("MaxPool3D", 5, _max)
for _suffix, _rank in (("", 4), ("3D", 5)):
    _pooling(f"MaxPool{_suffix}Grad", _rank, _max_grad)
    _pooling(f"AvgPool{_suffix}", _rank, _average)
    _pooling(f"AvgPool{_suffix}Grad", _rank, _average_grad)
_pooling("MaxPoolGradGrad", 4, _max_grad_grad)


@kernel("MaxPoolV2")
def max_pool(
    x: Array, ksize: Array, strides: Array, *, padding: str, data_format: str = "NHWC"
) -> Array:
    sizes, steps = integers(ksize), integers(strides)
    return _max_pool(x, ksize=sizes, strides=steps, padding=padding, data_format=data_format)


@kernel("ExtractImagePatches")
def image_patches(x: Array, *, ksizes: Ints, strides: Ints, rates: Ints, padding: str) -> Array:
    layout = Layout("NHWC", 4)
    sizes = layout.spatial("ksizes", ksizes)
    windows = Windows(layout, layout.inward(x).shape, sizes, strides, padding, (), rates)
    depth = sizes[0] * sizes[1] * x.shape[3]
    return windows.view(windows.pad(x)).reshape(len(x), *windows.counts, depth)


@kernel("MaxPoolWithArgmax", outputs="output argmax")
def max_pool_with_places(
    x: Array,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    Targmax: Any = INT64,
    include_batch_in_index: bool = False,
) -> tuple[Array, Array]:
    layout = Layout("NHWC", 4)
    windows = Windows(
        layout, layout.inward(x).shape, layout.spatial("ksize", ksize), strides, padding
    )
    places = np.arange(x.size, dtype=Targmax).reshape(x.shape)
    places = windows.pad(
        places if include_batch_in_index else np.broadcast_to(places[:1], x.shape), -1
    )
    padded = windows.pad(x)
    best = np.zeros((len(x), *windows.counts, x.shape[3]), x.dtype)
    found = np.full(best.shape, -1, Targmax)
    for _, index in windows.taps():
        wins = (places[index] >= 0) & ((found < 0) | (padded[index] > best))
        np.copyto(best, padded[index], where=wins)
        np.copyto(found, places[index], where=wins)
    return best, found


@kernel("Dilation2D")
def dilation(x: Array, weights: Array, *, strides: Ints, rates: Ints, padding: str) -> Array:
    same_type(x, weights)
    layout = Layout("NHWC", 4)
    fits = weights.ndim == 3 and weights.shape[2] == layout.inward(x).shape[3]
    require(fits, "the filter must have a height, a width and the input's channels")
    windows = Windows(layout, x.shape, weights.shape[:2], strides, padding, (), rates)
    import ml_dtypes  # Slow to import, and most graphs do without it.

    lowest = (np.iinfo if x.dtype.kind in "iu" else ml_dtypes.finfo)(x.dtype).min
    result = np.full((len(x), *windows.counts, x.shape[3]), lowest, x.dtype)
    padded, inside = windows.pad(x), windows.pad(np.ones((1, *x.shape[1:3], 1), bool))
    for tap, index in windows.taps():
        np.fmax(result, padded[index] + weights[tap], out=result, where=inside[index])
    return result
