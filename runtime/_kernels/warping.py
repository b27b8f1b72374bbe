"""Resampling images through a filter, and moving their pixels by a projective transform."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfvfs.runtime._kernels.operands import integers, require, supported
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array

_ONE, _HALF = np.float32(1), np.float32(0.5)


def _lanczos(radius: int) -> Callable[[Array], Any]:
    return lambda d: np.where(d > radius, 0, np.sinc(d) * np.sinc(d / radius))


def _cubic(near: list[float], far: list[float]) -> Callable[[Array], Any]:
    return lambda d: np.select([d < 1, d < 2], [np.polyval(near, d), np.polyval(far, d)])


# How far each reaches, and its weight at a distance.
_FILTERS: dict[str, tuple[float, Callable[[Array], Any]]] = {
    **{f"lanczos{radius}": (radius, _lanczos(radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda d: np.where(d < 1.5, np.exp(-2 * d * d), 0)),
    "box": (1, lambda d: (d < 0.5) + (d == 0.5) / 2),
    "triangle": (1, lambda d: np.maximum(1 - d, 0)),
    "keyscubic": (2, _cubic([1.5, -2.5, 0, 1], [-0.5, 2.5, -4, 2])),
    "mitchellcubic": (2, _cubic([7 / 6, -2, 0, 8 / 9], [-7 / 18, 2, -10 / 3, 16 / 9])),
}


@kernel("ScaleAndTranslate")
def scale_and_translate(
    x: Array,
    size: Array,
    scale: Array,
    translation: Array,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Array:
    supported("kernel_type", kernel_type.lower(), *_FILTERS)
    require(x.ndim == 4 and all(x.shape[1:]), "it takes four axes, and images that have pixels")
    require(size.shape == scale.shape == translation.shape == (2,), "it wants a pair of each")
    require(size.min() > 0 and scale.min() > 0, "the size and the scale must be positive")
    (radius, weigh), x = _FILTERS[kernel_type.lower()], np.asarray(x, np.float32)
    for axis, new, factor, shift in zip((1, 2), integers(size), scale, translation, strict=True):
        # In float32, as in TensorFlow: the rounding decides on which side of an edge a pixel is.
        old, inverse = x.shape[axis], _ONE / factor
        stretch = max(inverse, _ONE) if antialias else _ONE
        centres = (np.arange(new, dtype=np.float32) + _HALF) * inverse - inverse * shift
        reach = np.float32(radius) * stretch
        first = np.clip(np.ceil(centres - reach - _HALF), 0, old - 1)
        last = np.clip(np.floor(centres + reach - _HALF), 0, old - 1)
        sources = first + np.arange((last - first).max() + 1, dtype=np.float32)[:, None]
        weights = weigh(np.abs((sources + _HALF - centres) * (_ONE / stretch)))
        weights = weights * ((sources <= last) & (centres >= 0) & (centres <= old))
        total = weights.sum(0)
        weights = np.where(np.abs(total) > 1e-35, weights / total, 0).astype(np.float32)
        taps = zip(np.minimum(sources, old - 1).astype(int), weights, strict=True)
        shape = (-1,) + (1,) * (3 - axis)
        x = np.asarray(sum(x.take(at, axis) * weight.reshape(shape) for at, weight in taps))
    return x


def _folded(at: Array, size: int, mode: str) -> Array:
    """Where a coordinate outside the image takes its value from."""
    if mode == "CONSTANT":
        return at
    below, above = at < 0, at > size - 1
    if mode == "REFLECT":
        period = np.float32(2 * size)
        low = np.where(at < period, period * np.trunc(-at / period) + at, at)
        high = at - period * np.trunc(at / period)
        low = np.where(low < -size, low + period, -low - 1)
        at = np.select([below, above], [low, np.where(high >= size, period - high - 1, high)], at)
    elif mode == "WRAP" and size > 1:
        turns = np.trunc(np.abs(at) / np.float32(size - 1))
        at = np.select([below, above], [at + size * (turns + 1), at - size * turns], at)
    return np.clip(at, 0, size - 1)


@kernel("ImageProjectiveTransformV2", "ImageProjectiveTransformV3", ignores="dtype")
def projective_transform(
    images: Array,
    transforms: Array,
    size: Array,
    fill_value: Any = 0.0,
    *,
    interpolation: str,
    fill_mode: str = "CONSTANT",
) -> Array:
    supported("interpolation", interpolation, "NEAREST", "BILINEAR")
    supported("fill_mode", fill_mode, "CONSTANT", "NEAREST", "REFLECT", "WRAP")
    require(images.ndim == 4 and all(images.shape[1:3]), "it takes four axes, and some pixels")
    require(transforms.shape in ((1, 8), (len(images), 8)), "it wants 8 numbers for each image")
    require(size.shape == (2,) and size.min() > 0, "it wants a positive height and width")
    (height, width), fill = images.shape[1:3], np.asarray(fill_value).astype(images.dtype)
    row, column = np.indices(integers(size), np.float32)
    a0, a1, a2, b0, b1, b2, c0, c1 = transforms.T[:, :, None, None]
    depth = c0 * column + c1 * row + _ONE
    x = _folded((a0 * column + a1 * row + a2) / depth, width, fill_mode)
    y = _folded((b0 * column + b1 * row + b2) / depth, height, fill_mode)

    def pixels(y: Array, x: Array) -> Array:
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        places = (np.where(inside, at, 0).astype(int) for at in (y, x))
        return np.where(
            inside[..., None], images[np.arange(len(images))[:, None, None], *places], fill
        )

    if interpolation == "NEAREST":
        result = pixels(*(np.trunc(at + np.copysign(0.5, at, dtype=float)) for at in (y, x)))
    else:
        top, left = np.floor(y), np.floor(x)

        def between(low: Array, at: Array, first: Array, second: Array) -> Any:
            near, far = (low + 1 - at)[..., None], (at - low)[..., None]
            return near * first.astype(np.float32) + far * second.astype(np.float32)

        rows = (between(left, x, pixels(at, left), pixels(at, left + 1)) for at in (top, top + 1))
        result = between(top, y, *rows).astype(images.dtype)
    return np.where(depth[..., None] == 0, fill, result)
