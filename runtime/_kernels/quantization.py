"""The rounding of quantization-aware training, and the weights of quantized graphs."""

from typing import Any

import numpy as np

from tfvfs.runtime._kernels.operands import FLOAT32, DType, require, supported
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array


def _rounded(x: Any) -> Any:
    """Halves go away from zero."""
    return np.copysign(np.floor(np.abs(x).astype(float) + 0.5), x).astype(np.float32)


@kernel("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quantize(
    x: Array, low: Array, high: Array, *, num_bits: int = 8, narrow_range: bool = False
) -> Any:
    require(2 <= num_bits <= 16, "num_bits must be from 2 to 16")
    if not low.ndim and low == 0 and high == 0:
        return np.zeros_like(x)
    first, last, half = np.float32(narrow_range), np.float32(2**num_bits - 1), np.float32(0.5)
    scale, inverse = (high - low) / (last - first), (last - first) / (high - low)
    # The range moves a little, so that zero is one of its steps.
    zero = _rounded(np.clip(first - low / scale, first, last))
    start, stop = (first - zero) * scale, (last - zero) * scale
    steps = (np.clip(x, start, stop) - start) * inverse
    return np.floor(steps - np.floor(-start * inverse + half) + half) * scale


@kernel("FakeQuantWithMinMaxArgs")
def fake_quantize_fixed(
    x: Array, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Any:
    require(min < max, "min must be less than max")
    low, high = np.array(min, FLOAT32), np.array(max, FLOAT32)
    return fake_quantize(x, low, high, num_bits=num_bits, narrow_range=narrow_range)


@kernel("Dequantize")
def dequantize(
    x: Array,
    low: Array,
    high: Array,
    *,
    mode: str = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
    dtype: DType = FLOAT32,
) -> Array:
    supported("mode", mode, "MIN_COMBINED", "MIN_FIRST", "SCALED")
    supported("dtype", dtype, FLOAT32)
    supported("the size of an element", x.itemsize, 1, 2)
    if mode == "MIN_FIRST":
        supported("axis", axis, -1)
    shape = () if axis == -1 else (x.shape[axis],) + (1,) * (x.ndim - 1 - axis)
    low, high, values = low.reshape(shape), high.reshape(shape), x.astype(FLOAT32)
    first, last = np.float32(np.iinfo(x.dtype).min), np.float32(np.iinfo(x.dtype).max)
    if mode == "SCALED":
        step = np.maximum(low / (first + narrow_range), high / last) if first else high / last
        return np.asarray(values * step, FLOAT32)
    step = (high - low) / (last - first)
    if mode == "MIN_FIRST":
        low = np.where(step == 0, low, _rounded(low / step) * step)
    return np.asarray((values - first) * step + low, FLOAT32)
