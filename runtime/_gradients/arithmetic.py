"""Gradients of element-wise arithmetic."""

from tfvfs.runtime._handle import TensorHandle
from tfvfs.runtime._registry import gradient
from tfvfs.runtime._tape import Recorded


def unbroadcast(op: Recorded, term: TensorHandle, like: TensorHandle) -> TensorHandle:
    """Sum ``term`` over the axes along which ``like`` was broadcast."""
    if term.shape == like.shape:
        return term
    padded = (1,) * (term.ndim - like.ndim) + like.shape
    axes = [axis for axis, size in enumerate(padded) if size == 1]
    summed: TensorHandle = op.run("Reshape", op.run("Sum", term, axes), like.shape)
    return summed


@gradient("AddV2", "Add")
def add(op: Recorded, dz: TensorHandle) -> list[TensorHandle]:
    return [unbroadcast(op, dz, x) for x in op.inputs]


@gradient("Mul")
def multiply(op: Recorded, dz: TensorHandle) -> list[TensorHandle]:
    x, y = op.inputs
    return [unbroadcast(op, dz * y, x), unbroadcast(op, dz * x, y)]
