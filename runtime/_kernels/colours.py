"""Converting between RGB and HSV, and adjusting hue, saturation and contrast."""

import numpy as np

from tfvfs.runtime._kernels.operands import floating, narrow, require
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array


def _channels(x: Array, rank: int = 1) -> Array:
    require(x.ndim >= rank and x.shape[-1] == 3, f"it takes {rank} axes or more, and 3 channels")
    return np.moveaxis(floating(x), -1, 0)


def _scalar(x: Array) -> Array:
    require(x.ndim == 0, "the amount must be a scalar")
    return x


def _hue_range_and_value(rgb: Array) -> tuple[Array, Array, Array]:
    (r, g, b), value = rgb, rgb.max(0)
    span = value - rgb.min(0)
    hue = np.select([r == value, g == value], [g - b, b - r + 2 * span], r - g + 4 * span)
    hue = np.where(span > 0, hue / (6 * span), 0)
    return np.where(hue < 0, hue + 1, hue), span, value


def _rgb(hue: Array, span: Array, value: Array) -> Array:
    at = 6 * hue
    shares = np.clip([np.abs(at - 3) - 1, 2 - np.abs(at - 2), 2 - np.abs(at - 4)], 0, 1)
    return np.stack(list(value - span * (1 - shares)), -1)


@kernel("RGBToHSV")
def rgb_to_hsv(x: Array) -> Array:
    hue, span, value = _hue_range_and_value(_channels(x))
    return narrow(np.stack([hue, np.where(value > 0, span / value, 0), value], -1), x)


@kernel("HSVToRGB")
def hsv_to_rgb(x: Array) -> Array:
    hue, saturation, value = _channels(x)
    return narrow(_rgb(hue, saturation * value, value), x)


@kernel("AdjustHue")
def adjust_hue(x: Array, delta: Array) -> Array:
    hue, span, value = _hue_range_and_value(_channels(x, 3))
    return narrow(_rgb((hue + _scalar(delta)) % 1, span, value), x)


@kernel("AdjustSaturation")
def adjust_saturation(x: Array, scale: Array) -> Array:
    hue, span, value = _hue_range_and_value(_channels(x, 3))
    saturation = np.clip(np.where(value > 0, span / value, 0) * _scalar(scale), 0, 1)
    return narrow(_rgb(hue, saturation * value, value), x)


@kernel("AdjustContrastv2")
def adjust_contrast(x: Array, factor: Array) -> Array:
    require(x.ndim >= 3, "it takes three axes or more")
    wide = floating(x)
    mean = wide.mean((-3, -2), np.float64, keepdims=True).astype(wide.dtype) if x.size else wide
    return narrow((wide - mean) * _scalar(factor) + mean, x)
