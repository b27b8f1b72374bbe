"""Ops that only make or pass on a value, of any type."""

from collections.abc import Callable
from typing import Any

from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array, Shape, to_array
from tfvfs.status import InvalidArgumentError


@kernel("Const", "HostConst", planned=True)
def const(*, value: Any, dtype: Any = None) -> Callable[[], Array]:
    array = to_array(value, dtype)
    return lambda: array


@kernel("Identity", "Snapshot", "DeepCopy", "StopGradient")
def identity(x: Any) -> Any:
    return x


@kernel("PreventGradient", ignores="message")
def prevent_gradient(x: Any) -> Any:
    return x


@kernel("IdentityN", outputs="output*T")
def identity_n(*inputs: Any, _gradient_op_type: str = "") -> tuple[Any, ...]:
    return inputs


@kernel("NoOp", "ControlTrigger", outputs="")
def no_op() -> None:
    return None


@kernel("Placeholder", "PlaceholderV2")
def placeholder(*, dtype: Any, shape: Shape = None) -> Array:
    raise InvalidArgumentError("a placeholder has no value unless it is fed")


@kernel("PlaceholderWithDefault", ignores="dtype shape")
def placeholder_with_default(default: Any) -> Any:
    return default
