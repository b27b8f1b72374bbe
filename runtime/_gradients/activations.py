"""Gradients of activations and losses."""

from typing import Any

from tfvfs.runtime._eager.tape import Recorded
from tfvfs.runtime._gradients.arithmetic import elementwise, unbroadcast, where
from tfvfs.runtime._kernels.activations import SELU_SCALE, SELU_SCALED_ALPHA
from tfvfs.runtime._registry import gradient


def _row_sums(op: Recorded, x: Any) -> Any:
    return op.run("Sum", x, -1, keep_dims=True)


def _through_softmax(op: Recorded, d: Any, probabilities: Any) -> Any:
    return (d - _row_sums(op, d * probabilities)) * probabilities


elementwise("Relu", lambda op, d, x, z: where(op, x > 0, d))
elementwise("Relu6", lambda op, d, x, z: where(op, op.run("LogicalAnd", x > 0, x < 6), d))
elementwise("LeakyRelu", lambda op, d, x, z: where(op, x > 0, d, d * op.attrs["alpha"]))
elementwise("Elu", lambda op, d, x, z: where(op, z < 0, d * (z + 1), d))
elementwise("Selu", lambda op, d, x, z: d * where(op, z < 0, z + SELU_SCALED_ALPHA, SELU_SCALE))
elementwise("Softplus", lambda op, d, x, z: d * op.run("Sigmoid", x))
elementwise("Softsign", lambda op, d, x, z: d / op.run("Square", 1 + abs(x)))
elementwise("Softmax", lambda op, d, x, z: _through_softmax(op, d, z))
elementwise("LogSoftmax", lambda op, d, x, z: d - _row_sums(op, d) * op.run("Exp", z))
elementwise("L2Loss", lambda op, d, x, z: d * x)


@gradient("BiasAdd", "BiasAddV1")
def bias_add(op: Recorded, dz: Any) -> list[Any]:
    channels = 1 if op.attrs["data_format"] == "NCHW" else dz.ndim - 1
    return [dz, op.run("Sum", dz, [axis for axis in range(dz.ndim) if axis != channels])]


@gradient("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits")
def cross_entropy(op: Recorded, dloss: Any, dbackprop: Any) -> list[Any]:
    (logits, labels), backprop = op.inputs, op.outputs[1]
    weights = op.run("ZerosLike", backprop) if dloss is None else dloss[:, None]
    dlogits = weights * backprop
    if dbackprop is not None:
        dlogits = dlogits + _through_softmax(op, dbackprop, op.run("Softmax", logits))
    terms = [unbroadcast(op, dlogits, logits.shape)]
    if op.needs[1]:
        dlabels = -weights * op.run("LogSoftmax", logits)
        dlabels = dlabels if dbackprop is None else dlabels - dbackprop
        terms.append(unbroadcast(op, dlabels, labels.shape))
    return terms
