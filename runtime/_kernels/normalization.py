"""Batch normalization and local response normalization."""

from typing import Any

import numpy as np

from tfvfs.runtime._kernels.operands import floating, narrow, require
from tfvfs.runtime._kernels.shapes import padded
from tfvfs.runtime._kernels.windows import Layout
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array

_EPSILON = float(np.float32(1e-4))
_FORWARD = "y batch_mean batch_variance reserve_space_1 reserve_space_2"
_BACKWARD = "x_backprop scale_backprop offset_backprop reserve_space_{} reserve_space_{}"


def _by_channel(x: Array) -> Any:
    return x.sum(tuple(range(x.ndim - 1)), np.float64).astype(x.dtype)


def _forward(ops: str, outputs: str) -> None:
    @kernel(*ops.split(), outputs=outputs, ignores="U")
    def batch_norm(
        x: Array,
        scale: Array,
        offset: Array,
        mean: Array,
        variance: Array,
        *,
        epsilon: float = _EPSILON,
        exponential_avg_factor: float = 1.0,
        data_format: str = "NHWC",
        is_training: bool = True,
    ) -> list[Array]:
        layout, factor = Layout(data_format, len(data_format)), exponential_avg_factor
        values = floating(layout.inward(x))
        needed = [scale, offset] if is_training and factor == 1 else [scale, offset, mean, variance]
        require(all(v.shape == values.shape[-1:] for v in needed), "it wants one value a channel")
        running = used = [mean, variance]
        if is_training:
            count = values.size // max(len(scale), 1)
            centre = _by_channel(values) / count
            used = [centre, _by_channel(np.square(values - centre)) / count]
            running = [centre, used[1] * (count / max(count - 1, 1))]
            if factor != 1:
                pairs = zip((mean, variance), running, strict=True)
                running = [(1 - factor) * old + factor * new for old, new in pairs]
        y = values - used[0]
        y *= scale / np.sqrt(used[1] + epsilon)
        y += offset
        results = [layout.outward(narrow(y, x)), *running, *used, np.zeros((), scale.dtype)]
        return results[: len(outputs.split())]


_forward("FusedBatchNorm FusedBatchNormV2", _FORWARD)
_forward("FusedBatchNormV3", f"{_FORWARD} reserve_space_3")


def batch_norm_grad(
    dy: Array,
    x: Array,
    scale: Array,
    mean: Array,
    variance: Array,
    *_reserved: Array,
    epsilon: float = _EPSILON,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> list[Array]:
    layout = Layout(data_format, len(data_format))
    slope, inverse = floating(layout.inward(dy)), 1 / np.sqrt(variance + epsilon)
    normal = (floating(layout.inward(x)) - mean) * inverse
    dscale, doffset = _by_channel(slope * normal), _by_channel(slope)
    if is_training:
        slope = slope - (doffset + normal * dscale) / (x.size // max(len(scale), 1))
    dx, unused = narrow(slope * (scale * inverse), x), np.zeros(0, scale.dtype)
    return [layout.outward(dx), dscale, doffset, unused, unused]


for _version, _first in (("", 3), ("V2", 3), ("V3", 4)):
    _outputs = _BACKWARD.format(_first, _first + 1)
    kernel(f"FusedBatchNormGrad{_version}", outputs=_outputs, ignores="U")(batch_norm_grad)


@kernel("LRN")
def local_response(
    x: Array, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Array:
    require(x.ndim == 4 and depth_radius >= 0, "it takes four axes, and no negative radius")
    radius = min(depth_radius, x.shape[3])
    squares = padded(np.square(floating(x)), [(0, 0)] * 3 + [(radius, radius)])
    total = sum(squares[..., at : at + x.shape[3]] for at in range(2 * radius + 1))
    return narrow(floating(x) * (bias + alpha * total) ** -beta, x)


@kernel("BatchNormWithGlobalNormalization")
def global_norm(
    x: Array,
    mean: Array,
    variance: Array,
    offset: Array,
    scale: Array,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Array:
    factor = (scale if scale_after_normalization else 1) / np.sqrt(variance + variance_epsilon)
    return narrow((x - mean) * factor + offset, x)
