"""What the numeric kernels check about their inputs, and the precision that they compute in."""

from typing import Any

import numpy as np

from tfvfs.runtime._values import Array, is_inexact, type_name
from tfvfs.status import InvalidArgumentError, UnimplementedError

DType = np.dtype[Any]
INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
FLOAT32, COMPLEX64 = np.dtype(np.float32), np.dtype(np.complex64)


def require(condition: Any, message: str) -> None:
    if not condition:
        raise InvalidArgumentError(message)


def supported(name: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        known = ", ".join(map(repr, choices))
        raise UnimplementedError(f"{name}={value!r} is not supported; the kernel takes {known}")


def same_type(first: Array, *others: Array) -> None:
    """NumPy would promote mixed types. TensorFlow refuses them."""
    for other in others:
        if other.dtype != first.dtype:
            raise InvalidArgumentError(
                f"the inputs are {type_name(first.dtype)} and {type_name(other.dtype)}; "
                "cast one of them"
            )


def numeric_type(dtype: Any) -> DType:
    """A type attribute, if NumPy has numbers of that type."""
    if not isinstance(dtype, np.dtype) or dtype.hasobject:
        raise UnimplementedError(f"the type {type_name(dtype)} is not supported here")
    return dtype


def wide(x: Array) -> Array:
    """Floats of 16 bits or fewer as float32, so that a result is rounded only once."""
    return x.astype(np.float32) if x.itemsize < 4 and is_inexact(x.dtype) else x


def floating(x: Array) -> Array:
    """``wide``, for an op that is not defined on integers."""
    if not is_inexact(x.dtype):
        raise InvalidArgumentError(f"it takes floats, not {type_name(x.dtype)}")
    return wide(x)


def narrow(result: Any, like: Array) -> Array:
    return np.asarray(result, like.dtype)


def integers(x: Array) -> list[int]:
    if x.dtype.kind not in "iu" and x.size:
        raise InvalidArgumentError(f"an index or a size is {type_name(x.dtype)}, not an integer")
    return x.ravel().tolist()


def integer(x: Array) -> int:
    if x.size != 1:
        raise InvalidArgumentError(f"it wants one integer, not the shape {list(x.shape)}")
    return integers(x)[0]


def axis_of(axis: Array | int, rank: int) -> int:
    """The axis, counted from the front."""
    number = axis if isinstance(axis, int) else integer(axis)
    if not -rank <= number < rank:
        raise InvalidArgumentError(f"the axis {number} is not in [{-rank}, {rank})")
    return number % rank


def check_indices(indices: Array, size: int) -> None:
    """NumPy would count a negative index from the end."""
    if indices.size:
        require(indices.dtype.kind in "iu", "indices must be integers")
        for index in (indices.min(), indices.max()):
            if not 0 <= index < size:
                raise InvalidArgumentError(f"the index {index} is not in [0, {size})")


def zeros(shape: Any, dtype: DType) -> Array:
    return np.full(shape, b"", object) if dtype.hasobject else np.zeros(shape, dtype)


def extreme(dtype: DType, highest: bool) -> Any:
    """The value that no other of the type passes."""
    if is_inexact(dtype):
        return np.inf if highest else -np.inf
    return np.iinfo(dtype).max if highest else np.iinfo(dtype).min
