"""What flows between kernels: NumPy arrays, and the opaque values that stand for state."""

import itertools
import threading
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tfvfs._system import process
from tfvfs.status import FailedPreconditionError, InvalidArgumentError, StatusError

Array = NDArray[Any]
"""A tensor. A scalar has the shape ``()``; strings are ``bytes`` in an array of objects."""

Shape = tuple[int | None, ...] | None
"""A shape as a graph declares it. An unknown dimension or rank is None."""

ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
"""The shared name by which TensorFlow asks for a resource that is not shared."""

new_key = itertools.count().__next__
"""A number that no other handle or variable of this process has."""


class Opaque:
    """A scalar of the type ``resource`` or ``variant``, such as a table or a list of tensors."""

    dtype: ClassVar[str] = "resource"
    shape: ClassVar[tuple[int, ...]] = ()
    updates = 0
    """How often it has been changed."""


DEAD = Opaque()
"""What the branch that a Switch does not take gets in place of a tensor."""


class _UpdateLock:
    """Held to read, change and write a resource. One for all, so that resources pickle."""

    def __init__(self) -> None:
        self._reset()
        process.after_fork(self, _UpdateLock._reset)

    def _reset(self) -> None:
        self.lock = threading.RLock()


updating = _UpdateLock()


class VariableState(Opaque):
    """A variable's storage. An update replaces the array, so a value once read never changes."""

    def __init__(self, name: str, dtype: np.dtype[Any] | None = None, shape: Shape = None) -> None:
        self.name, self.element_dtype, self.key = name, dtype, new_key()
        self.declared_shape = shape
        self.value: Array | None = None
        self.trainable = False
        self.poison: StatusError | None = None
        """The failure of a queued update, which leaves the value out of date."""

    def __reduce__(self) -> tuple[Any, ...]:
        # A key means nothing in another process.
        state: dict[str, Any] = {
            "value": self.value,
            "trainable": self.trainable,
            "updates": self.updates,
        }
        state["poison"] = self.poison
        return VariableState, (self.name, self.element_dtype, self.declared_shape), state

    def read(self) -> Array:
        if self.poison is not None:
            raise reworded(self.poison, f"an update of {self.name!r} failed: {self.poison}")
        if (value := self.value) is None:
            raise FailedPreconditionError(
                f"the variable {self.name!r} has no value; restore it, or run its initializer"
            )
        return value

    def write(self, value: Array) -> None:
        """Takes ``value`` over: the caller must hold the only way to write to it."""
        if self.element_dtype is not None and value.dtype != self.element_dtype:
            raise InvalidArgumentError(
                f"the variable {self.name!r} holds {type_name(self.element_dtype)}, "
                f"not {type_name(value.dtype)}"
            )
        value.flags.writeable = False
        self.value, self.poison = value, None
        self.updates += 1


def reworded(error: StatusError, message: str) -> StatusError:
    """A new error of the same class."""
    return type(error)(message, filename=error.filename)


def type_name(dtype: Any) -> str:
    return "string" if dtype == np.dtype(object) else str(dtype)


def shape_text(shape: Shape) -> str:
    if shape is None:
        return "of any shape"
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def fits(actual: Shape, declared: Shape) -> bool:
    """Whether some tensor could have both shapes."""
    if actual is None or declared is None:
        return True
    return len(actual) == len(declared) and all(
        a is None or b is None or a == b for a, b in zip(actual, declared, strict=True)
    )


def as_value(result: Any) -> Any:
    """A kernel's result as a value. NumPy gives scalars where a graph has arrays of no axes."""
    if type(result) is np.ndarray or isinstance(result, Opaque):
        return result
    return np.array(result, object) if isinstance(result, bytes) else np.asarray(result)


def frozen(array: Array) -> Array:
    """A view through which nothing can be written."""
    view = array.view()
    view.flags.writeable = False
    return view


def to_array(value: Any, dtype: np.dtype[Any] | None = None) -> Array:
    """A caller's value as a tensor, perhaps sharing its memory.

    Without ``dtype``, Python's floats become float32 and its integers int32, as in TensorFlow. With
    it, floats may be rounded; any other conversion that would change a number is refused.
    """
    typed = hasattr(value, "dtype")
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        raise InvalidArgumentError(f"it is not a regular array ({error})") from None
    if array.dtype.kind in "OSUT":
        # As objects: NumPy's own strings drop trailing NULs.
        array = _strings(array if typed else np.array(value, object))
    elif not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if dtype is None and not typed:
        if array.dtype == np.float64:
            dtype = np.dtype(np.float32)
        elif array.dtype == np.int64 and (array.astype(np.int32) == array).all():
            dtype = np.dtype(np.int32)
    return array if dtype is None or array.dtype == dtype else _converted(array, dtype)


def _strings(array: Array) -> Array:
    items = array.ravel().tolist()
    for item in items:
        if not isinstance(item, bytes | str):
            raise InvalidArgumentError(
                f"it holds a {type(item).__name__}; a tensor is all numbers or all strings"
            )
    encoded = [item.encode() if isinstance(item, str) else bytes(item) for item in items]
    return np.array(encoded, object).reshape(array.shape)


def is_inexact(dtype: Any) -> bool:
    """Whether it is a floating or complex type, those of ml_dtypes included."""
    return isinstance(dtype, np.dtype) and (
        dtype.kind in "fc" or (dtype.kind == "V" and "float" in dtype.name)
    )


def _converted(array: Array, dtype: np.dtype[Any]) -> Array:
    if not array.size:
        return np.empty(array.shape, dtype)
    lost = array.dtype.kind == "c" and dtype.kind != "c"
    if not (lost or array.dtype.hasobject or dtype.hasobject):
        with np.errstate(all="ignore"):
            result = array.astype(dtype)
            same = np.isinf(result) == np.isinf(array) if is_inexact(dtype) else result == array
        if np.all(same):
            return result
    raise InvalidArgumentError(
        f"its {type_name(array.dtype)} values do not convert to {type_name(dtype)} without loss"
    )
