"""Element-wise arithmetic."""

from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array


@kernel("AddV2", "Add")
def add(x: Array, y: Array) -> Array:
    return x + y


@kernel("Mul")
def multiply(x: Array, y: Array) -> Array:
    return x * y
