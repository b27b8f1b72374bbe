"""Gradients of convolutions, pooling, batch normalization and resizing."""

import math
from typing import Any

from tfvfs.runtime._eager.tape import Recorded
from tfvfs.runtime._registry import gradient


def _convolution(forward: str, version: str = "") -> None:
    """Each of the three ops is linear in both tensors, and the other two are its gradients."""
    to_input, to_filter = f"{forward}BackpropInput{version}", f"{forward}BackpropFilter{version}"

    def terms(op: Recorded, *calls: Any) -> list[Any]:
        pairs = zip(calls, op.needs, strict=True)
        return [op.run(*call, **op.attrs) if call and needed else None for call, needed in pairs]

    @gradient(forward)
    def of_output(op: Recorded, dy: Any) -> list[Any]:
        x, w = op.inputs
        return terms(op, (to_input, x.shape, w, dy), (to_filter, x, w.shape, dy))

    @gradient(to_input)
    def of_input(op: Recorded, dx: Any) -> list[Any]:
        _, w, y = op.inputs
        return terms(op, None, (to_filter, dx, w.shape, y), (forward, dx, w))

    @gradient(to_filter)
    def of_filter(op: Recorded, dw: Any) -> list[Any]:
        x, _, y = op.inputs
        return terms(op, (to_input, x.shape, dw, y), None, (forward, x, dw))


_convolution("Conv2D")
_convolution("Conv3D", "V2")
_convolution("DepthwiseConv2dNative")


@gradient("MaxPool", "MaxPool3D")
def max_pool(op: Recorded, dy: Any) -> Any:
    return op.run(f"{op.name}Grad", *op.inputs, *op.outputs, dy, **op.attrs)


@gradient("MaxPoolV2")
def max_pool_sized(op: Recorded, dy: Any) -> Any:
    x, ksize, strides = op.inputs
    window = {"ksize": ksize.numpy().tolist(), "strides": strides.numpy().tolist()}
    return op.run("MaxPoolGrad", x, *op.outputs, dy, **window, **op.attrs)


@gradient("MaxPoolGrad")
def max_pool_grad(op: Recorded, ddx: Any) -> list[Any]:
    x, y, _ = op.inputs
    ddy = op.run("MaxPoolGradGrad", x, y, ddx, **op.attrs)
    return [op.run("ZerosLike", x), op.run("ZerosLike", y), ddy]


@gradient("AvgPool", "AvgPool3D")
def average_pool(op: Recorded, dy: Any) -> Any:
    return op.run(f"{op.name}Grad", op.inputs[0].shape, dy, **op.attrs)


@gradient("AvgPoolGrad", "AvgPool3DGrad")
def average_pool_grad(op: Recorded, ddx: Any) -> list[Any]:
    return [None, op.run(op.name.removesuffix("Grad"), ddx, **op.attrs)]


@gradient("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(op: Recorded, dy: Any, *_: Any) -> list[Any]:
    """In plain ops, so that it has a gradient too. As in TensorFlow, the statistics pass none."""
    if dy is None:
        return []
    x, scale, _offset, mean, variance = op.inputs
    channels = 1 if op.attrs["data_format"][1] == "C" else x.ndim - 1
    axes = [axis for axis in range(x.ndim) if axis != channels]
    count = float(max(math.prod(x.shape[axis] for axis in axes), 1))
    values, dy = (op.run("Cast", tensor, DstT=scale.dtype) for tensor in (x, dy))

    def spread(vector: Any) -> Any:
        return op.run("Reshape", vector, [-1] + [1] * (x.ndim - 1 - channels))

    training = op.attrs["is_training"]
    centred = values - spread(op.run("Mean", values, axes) if training else mean)
    variance = op.run("Mean", centred * centred, axes) if training else variance
    inverse = op.run("Rsqrt", variance + op.attrs["epsilon"])
    normal = centred * spread(inverse)
    dscale, doffset = op.run("Sum", dy * normal, axes), op.run("Sum", dy, axes)
    if training:
        dy = dy - spread(doffset / count) - normal * spread(dscale / count)
    return [op.run("Cast", dy * spread(scale * inverse), DstT=x.dtype), dscale, doffset]


@gradient("ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor")
def resize(op: Recorded, dy: Any) -> Any:
    x = op.inputs[0]
    original = x.shape[1:3] if op.name == "ResizeNearestNeighbor" else x
    return op.run(f"{op.name}Grad", dy, original, **op.attrs)
