"""Convolutions as matrix products, and the two ops that run each one backwards."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfvfs.runtime._kernels.operands import integers, narrow, require, same_type, wide
from tfvfs.runtime._kernels.windows import Ints, Layout, Windows
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array

_PATCH_BYTES = 8 << 20
"""Patches repeat each pixel once for every tap, so they are copied out this much at a time."""


def _groups(channels: int, filters: Ints) -> list[tuple[slice, slice]]:
    """The input and the output channels of each group."""
    depth, outputs = filters[-2:]
    require(
        depth and channels and channels % depth == 0 and outputs % (channels // depth) == 0,
        f"a filter of the shape {list(filters)} does not fit {channels} channels",
    )
    width = outputs // (channels // depth)
    return [
        (slice(g * depth, (g + 1) * depth), slice(g * width, (g + 1) * width))
        for g in range(channels // depth)
    ]


def _dense(windows: Windows, x: Array, w: Array) -> Array:
    groups, patches = _groups(x.shape[-1], w.shape), windows.view(windows.pad(x))
    depth, (batch, height) = math.prod(w.shape[:-1]), patches.shape[:2]
    parts = []
    for inputs, outputs in groups:
        matrix = np.ascontiguousarray(w[..., outputs]).reshape(depth, -1)
        y = np.empty((batch, *windows.counts, matrix.shape[1]), x.dtype)
        parts.append(y)
        if not y.size:
            continue
        rows = max(_PATCH_BYTES // (math.prod(windows.counts[1:]) * depth * x.itemsize), 1)
        images = max(rows // height, 1)
        for image in range(0, batch, images):
            for row in range(0, height, rows):
                block = slice(image, image + images), slice(row, row + rows)
                columns = np.ascontiguousarray(patches[block][..., inputs]).reshape(-1, depth)
                np.matmul(columns, matrix, out=y[block].reshape(len(columns), -1))
    return parts[0] if len(parts) == 1 else np.concatenate(parts, -1)


def _dense_input(windows: Windows, w: Array, dy: Array) -> Array:
    windows.check_output(dy, w.shape[-1])
    whole, dx = windows.canvas(dy.dtype)
    for inputs, outputs in _groups(dx.shape[-1], w.shape):
        for tap, index in windows.taps():
            whole[index][..., inputs] += np.tensordot(dy[..., outputs], w[tap][:, outputs].T, 1)
    return dx


def _dense_filter(windows: Windows, x: Array, shape: Ints, dy: Array) -> Array:
    windows.check_output(dy, shape[-1])
    x, dw, axes = windows.pad(x), np.empty(shape, x.dtype), list(range(x.ndim - 1))
    for inputs, outputs in _groups(x.shape[-1], shape):
        for tap, index in windows.taps():
            dw[tap][:, outputs] = np.tensordot(
                x[index][..., inputs], dy[..., outputs], (axes, axes)
            )
    return dw


def _depthwise(windows: Windows, x: Array, w: Array) -> Any:
    require(w.shape[2] == x.shape[3], "the filter and the input have different channels")
    x = x if w.shape[3] == 1 else x.repeat(w.shape[3], -1)
    patches = windows.view(np.ascontiguousarray(windows.pad(x)))
    return np.einsum("nhwijc,ijc->nhwc", patches, w.reshape(*w.shape[:2], -1))


def _depthwise_input(windows: Windows, w: Array, dy: Array) -> Array:
    windows.check_output(dy, math.prod(w.shape[2:]))
    whole, dx = windows.canvas(dy.dtype)
    dy = dy.reshape(*dy.shape[:3], dx.shape[3], w.shape[3])
    for tap, index in windows.taps():
        whole[index] += np.einsum("nhwcm,cm->nhwc", dy, w[tap])
    return dx


def _depthwise_filter(windows: Windows, x: Array, shape: Ints, dy: Array) -> Any:
    windows.check_output(dy, math.prod(shape[2:]))
    dy = dy.reshape(*dy.shape[:3], x.shape[3], shape[3])
    return np.einsum("nhwijc,nhwcm->ijcm", windows.view(windows.pad(x)), dy)


def _family(
    names: str,
    rank: int,
    forward: Callable[..., Array],
    to_input: Callable[..., Array],
    to_filter: Callable[..., Array],
) -> None:
    def register(op: str, function: Callable[..., Array]) -> None:
        @kernel(op, ignores="use_cudnn_on_gpu")
        def convolve(
            *inputs: Array,
            strides: Ints,
            padding: str,
            explicit_paddings: Ints = (),
            data_format: str = "NHWC" if rank == 4 else "NDHWC",
            dilations: Ints = (1,) * rank,
        ) -> Array:
            layout = Layout(data_format, rank)

            def place(shape: Ints, filters: Ints) -> Windows:
                require(len(filters) == rank, f"the filter must have {rank} axes")
                sizes = filters[:-2]
                return Windows(layout, shape, sizes, strides, padding, explicit_paddings, dilations)

            return function(layout, place, *inputs)

    def output(layout: Layout, place: Any, x: Array, w: Array) -> Array:
        same_type(x, w)
        x = layout.inward(x)
        return layout.outward(narrow(forward(place(x.shape, w.shape), wide(x), wide(w)), x))

    def input_gradient(layout: Layout, place: Any, sizes: Array, w: Array, dy: Array) -> Array:
        same_type(w, dy)
        given, dy = integers(sizes), layout.inward(dy)
        shape = (len(dy), *given, w.shape[-2]) if len(given) == 2 else layout.ordered(given)
        return layout.outward(narrow(to_input(place(shape, w.shape), wide(w), wide(dy)), dy))

    def filter_gradient(layout: Layout, place: Any, x: Array, sizes: Array, dy: Array) -> Array:
        same_type(x, dy)
        x, shape, dy = layout.inward(x), tuple(integers(sizes)), layout.inward(dy)
        return narrow(to_filter(place(x.shape, shape), wide(x), shape, wide(dy)), x)

    op, _, version = names.partition(" ")
    register(op, output)
    register(f"{op}BackpropInput{version}", input_gradient)
    register(f"{op}BackpropFilter{version}", filter_gradient)


_family("Conv2D", 4, _dense, _dense_input, _dense_filter)
_family("Conv3D V2", 5, _dense, _dense_input, _dense_filter)
_family("DepthwiseConv2dNative", 4, _depthwise, _depthwise_input, _depthwise_filter)
