"""Gradients of the ops that pass a value on, or read it from a variable."""

from tfvfs.runtime._eager.handle import TensorHandle
from tfvfs.runtime._eager.tape import Recorded
from tfvfs.runtime._registry import gradient
from tfvfs.status import InvalidArgumentError, UnimplementedError


@gradient("Identity", "IdentityN", "Snapshot", "PlaceholderWithDefault", "ReadVariableOp")
def identity(op: Recorded, *upstream: TensorHandle | None) -> tuple[TensorHandle | None, ...]:
    if op.attrs.get("_gradient_op_type"):
        raise UnimplementedError("the model has a custom gradient here, which a tape cannot follow")
    return upstream


@gradient("StopGradient")
def stop(op: Recorded, upstream: TensorHandle) -> None:
    return None


@gradient("PreventGradient")
def prevent(op: Recorded, upstream: TensorHandle) -> None:
    raise InvalidArgumentError("the graph forbids a gradient here, with a PreventGradient node")
