"""A tensor on a device, perhaps not computed yet."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from tfvfs.runtime._devices.device import Device
from tfvfs.runtime._eager.executor import Queued
from tfvfs.runtime._values import Array, Opaque, VariableState, frozen, new_key
from tfvfs.status import InvalidArgumentError


class Executes(Protocol):
    """What a handle asks of its ``Context``."""

    @property
    def execute(self) -> Callable[..., list["TensorHandle"]]: ...
    @property
    def constant(self) -> Callable[..., "TensorHandle"]: ...
    @property
    def _matching(self) -> Callable[..., Any]: ...


def _operator(op: str, swap: bool = False) -> Callable[["Operand", Any], "TensorHandle"]:
    def apply(self: "Operand", other: Any) -> "TensorHandle":
        left = self._tensor()
        if not isinstance(other, Operand):
            other = left.context._matching(other, [left], lambda dtype: True)
        return left.context.execute(op, [other, left] if swap else [left, other])[0]

    return apply


class Operand:
    """The operators of handles and variables. Each executes an op, so a tape records it.

    NumPy's functions take them too, but give plain arrays, which no tape follows.
    """

    # So that `array * handle` comes here.
    __array_priority__ = 100

    def _tensor(self) -> "TensorHandle":
        raise NotImplementedError

    def numpy(self) -> Array:
        """A new array with its values. It waits for them, and raises if they failed."""
        return np.array(self._tensor()._array(), order="C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array = frozen(self._tensor()._array())
        return np.array(array, dtype) if copy else np.asarray(array, dtype)

    def __bool__(self) -> bool:
        return bool(self.__array__())

    def __int__(self) -> int:
        return int(self.__array__())

    def __index__(self) -> int:
        return self.__array__().__index__()

    def __float__(self) -> float:
        return float(self.__array__())

    def __len__(self) -> int:
        if not (shape := self._tensor().shape):
            raise TypeError("a scalar has no length")
        return shape[0]

    def __iter__(self) -> Iterator["TensorHandle"]:
        tensor = self._tensor()
        return iter(tensor.context.execute("Unpack", [tensor], {"num": len(tensor)}))

    def __getitem__(self, index: Any) -> "TensorHandle":
        """Integers, slices, None and ``...``."""
        masks = dict.fromkeys(("begin", "end", "ellipsis", "new_axis", "shrink_axis"), 0)
        bounds = []
        for at, item in enumerate(index if isinstance(index, tuple) else (index,)):
            if isinstance(item, slice):
                masks["begin"] |= (item.start is None) << at
                masks["end"] |= (item.stop is None) << at
                stride = 1 if item.step is None else item.step
                bounds.append((item.start or 0, item.stop or 0, stride))
            elif item is None or item is Ellipsis:
                masks["new_axis" if item is None else "ellipsis"] |= 1 << at
                bounds.append((0, 0, 1))
            elif isinstance(item, int | np.integer) and not isinstance(item, bool):
                masks["shrink_axis"] |= 1 << at
                bounds.append((item, item + 1, 1))
            else:
                raise InvalidArgumentError(
                    f"a {type(item).__name__} cannot index a handle; execute GatherV2, or index "
                    "its .numpy()"
                )
        tensor, attrs = self._tensor(), {f"{name}_mask": mask for name, mask in masks.items()}
        limits = np.array(bounds, np.int64).reshape(-1, 3).T
        return tensor.context.execute("StridedSlice", [tensor, *limits], attrs)[0]

    def __neg__(self) -> "TensorHandle":
        tensor = self._tensor()
        return tensor.context.execute("Neg", [tensor])[0]

    def __abs__(self) -> "TensorHandle":
        tensor = self._tensor()
        op = "ComplexAbs" if tensor.dtype.kind == "c" else "Abs"
        attrs = {"Tout": np.finfo(tensor.dtype).dtype} if op == "ComplexAbs" else {}
        return tensor.context.execute(op, [tensor], attrs)[0]

    __add__, __radd__ = _operator("AddV2"), _operator("AddV2", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("RealDiv"), _operator("RealDiv", True)
    __floordiv__, __rfloordiv__ = _operator("FloorDiv"), _operator("FloorDiv", True)
    __mod__, __rmod__ = _operator("FloorMod"), _operator("FloorMod", True)
    __pow__, __rpow__ = _operator("Pow"), _operator("Pow", True)
    __matmul__, __rmatmul__ = _operator("BatchMatMulV2"), _operator("BatchMatMulV2", True)
    __lt__, __le__ = _operator("Less"), _operator("LessEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterEqual")

    def __eq__(self, other: object) -> Any:
        return NotImplemented if other is None else _operator("Equal")(self, other)

    def __ne__(self, other: object) -> Any:
        return NotImplemented if other is None else _operator("NotEqual")(self, other)


class TensorHandle(Operand):
    """An immutable tensor. A ``Context`` makes them; asking about one waits until it is ready.

    A device's code wraps one of its values as ``TensorHandle(context, device, value)``, and gets
    it back from ``device_value()``.
    """

    def __init__(self, context: Executes, device: Device, value: Any) -> None:
        self.context, self._device, self._value = context, device, value
        self._queued: tuple[Queued, int] | None = None
        # A tape knows a variable by one key, however many handles it has.
        self._key = value.key if isinstance(value, VariableState) else new_key()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a TensorHandle belongs to its process; pickle its .numpy()")

    @property
    def device(self) -> str:
        """The name of the device that holds it."""
        return self._device.name

    @property
    def dtype(self) -> Any:
        """A NumPy dtype (``object`` for strings), or "resource" or "variant"."""
        return self._device.describe(self.device_value())[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """Its size along each axis."""
        return self._device.describe(self.device_value())[1]

    @property
    def ndim(self) -> int:
        """The number of its axes."""
        return len(self.shape)

    def is_ready(self) -> bool:
        """Whether it has been computed, or has failed."""
        if (queued := self._queued) and (not queued[0].done() or queued[0].error):
            return queued[0].done()
        return self._device.is_ready(self.device_value())

    def device_value(self) -> Any:
        """The device's own value, once the executor has given the op to the device."""
        if queued := self._queued:
            self._value, self._queued = queued[0].result(queued[1]), None
        return self._value

    def __repr__(self) -> str:
        if not self.is_ready():
            return f"<TensorHandle on {self.device}, not ready>"
        if self._queued and self._queued[0].error:
            return f"<TensorHandle on {self.device}, failed>"
        return f"<TensorHandle {self.dtype} {list(self.shape)} on {self.device}>"

    def _tensor(self) -> "TensorHandle":
        return self

    def _array(self) -> Array:
        value = self._device.fetch(self.device_value())
        if isinstance(value, Opaque):
            raise InvalidArgumentError(f"a {value.dtype} has no array form")
        return value
