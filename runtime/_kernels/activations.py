"""Activations, softmax and the cross-entropy losses."""

from typing import Any

import numpy as np

from tfvfs.runtime._kernels.arithmetic import binary, on_float_pairs, on_floats, sigmoid, unary
from tfvfs.runtime._kernels.operands import (
    check_indices,
    floating,
    narrow,
    require,
    same_type,
    supported,
)
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array

SELU_SCALE, SELU_SCALED_ALPHA = 1.0507009873554805, 1.7580993408473768
_LEAK = float(np.float32(0.2))


def _relu(x: Array) -> Any:
    # NumPy's vector loop for maximum needs both operands to be contiguous; a scalar is not.
    if x.size < 4096 or not x.flags.c_contiguous:
        return np.maximum(x, np.zeros((), x.dtype))
    result = np.zeros_like(x)
    return np.maximum(x, result, out=result)


def _softmax(x: Array) -> Any:
    require(x.ndim, "the logits must have an axis")
    powers = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    powers /= powers.sum(-1, keepdims=True)
    return powers


def _log_softmax(x: Array) -> Any:
    require(x.ndim, "the logits must have an axis")
    shifted = x - x.max(-1, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


unary("Relu", _relu)
unary("Relu6", lambda x: narrow(np.clip(x, 0, 6), x))
on_floats("Elu", lambda x: np.where(x < 0, np.expm1(x), x))
on_floats("Selu", lambda x: np.where(x < 0, SELU_SCALED_ALPHA * np.expm1(x), SELU_SCALE * x))
on_floats("Softplus", lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))
on_floats("Softsign", lambda x: x / (1 + np.abs(x)))
on_floats("Softmax", _softmax)
on_floats("LogSoftmax", _log_softmax)
binary("ReluGrad", lambda dy, x: narrow(dy * (x > 0), dy))
binary("Relu6Grad", lambda dy, x: narrow(dy * ((x > 0) & (x < 6)), dy))
on_float_pairs("EluGrad", lambda dy, y: np.where(y < 0, dy * (y + 1), dy))
on_float_pairs(
    "SeluGrad", lambda dy, y: np.where(y < 0, dy * (y + SELU_SCALED_ALPHA), dy * SELU_SCALE)
)
on_float_pairs("SoftplusGrad", lambda dy, x: dy * sigmoid(x))
on_float_pairs("SoftsignGrad", lambda dy, x: dy / np.square(1 + np.abs(x)))


@kernel("LeakyRelu")
def leaky_relu(x: Array, *, alpha: float = _LEAK) -> Array:
    return narrow(np.where(x > 0, x, floating(x) * alpha), x)


@kernel("LeakyReluGrad")
def leaky_relu_grad(dy: Array, x: Array, *, alpha: float = _LEAK) -> Array:
    return narrow(np.where(x > 0, dy, floating(dy) * alpha), dy)


@kernel("BiasAdd", "BiasAddV1")
def bias_add(x: Array, bias: Array, *, data_format: str = "NHWC") -> Any:
    same_type(x, bias)
    supported("data_format", data_format, "NHWC", "NCHW")
    axis = 1 if data_format == "NCHW" else x.ndim - 1
    require(x.ndim > 1 and bias.shape == (x.shape[axis],), "the bias needs one value a channel")
    return x + bias.reshape(bias.shape + (1,) * (x.ndim - 1 - axis))


@kernel("BiasAddGrad")
def bias_add_grad(dy: Array, *, data_format: str = "NHWC") -> Array:
    supported("data_format", data_format, "NHWC", "NCHW")
    axis = 1 if data_format == "NCHW" else dy.ndim - 1
    others = tuple(other for other in range(dy.ndim) if other != axis)
    return narrow(floating(dy).sum(others, np.promote_types(floating(dy).dtype, float)), dy)


@kernel("SoftmaxCrossEntropyWithLogits", outputs="loss backprop")
def cross_entropy(logits: Array, labels: Array) -> tuple[Array, Array]:
    same_type(logits, labels)
    scores, weights = np.broadcast_arrays(floating(logits), floating(labels))
    require(scores.ndim == 2, "the logits and the labels must be matrices")
    logs = _log_softmax(scores)
    return narrow(-(weights * logs).sum(-1), logits), narrow(np.exp(logs) - weights, logits)


@kernel("SparseSoftmaxCrossEntropyWithLogits", outputs="loss backprop")
def sparse_cross_entropy(logits: Array, labels: Array) -> tuple[Array, Array]:
    require(logits.ndim == 2 and labels.shape == logits.shape[:1], "it wants one label a row")
    check_indices(labels, logits.shape[1])
    logs, chosen = _log_softmax(floating(logits)), (np.arange(len(labels)), labels)
    backprop = np.exp(logs)
    backprop[chosen] -= 1
    return narrow(-logs[chosen], logits), narrow(backprop, logits)


on_floats("L2Loss", lambda x: np.square(x).sum() / 2)
