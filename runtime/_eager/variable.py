"""A tensor that can be changed."""

from typing import Any

from tfvfs.runtime._devices.device import CPU
from tfvfs.runtime._eager import tape
from tfvfs.runtime._eager.context import Context
from tfvfs.runtime._eager.handle import Operand, TensorHandle
from tfvfs.runtime._values import VariableState, is_inexact, shape_text
from tfvfs.status import InvalidArgumentError


class Variable(Operand):
    """A tensor that can be updated, as in ``Variable(context, [1.0, 2.0])``.

    An op that is given a variable reads its value. ``handle`` is for ops and functions that take a
    resource. It lives on the context's current device. A tape follows it if it is trainable, which
    floating-point ones are by default.
    """

    __hash__ = object.__hash__

    def __init__(
        self, context: Context, value: Any, *, name: str = "Variable", trainable: bool | None = None
    ) -> None:
        first = context.constant(value)
        attrs = {"dtype": first.dtype, "debug_name": name}
        (made,) = context.execute("VarHandleOp", [], attrs, device=first._device)
        # Made anew from the value, so that it has the variable's own key.
        self.handle = TensorHandle(context, made._device, made.device_value())
        self.name, self.dtype = name, first.dtype
        self.trainable = is_inexact(first.dtype) if trainable is None else trainable
        context.execute("AssignVariableOp", [self.handle, first])

    @classmethod
    def _of(cls, context: Context, state: VariableState) -> "Variable":
        variable = cls.__new__(cls)
        variable.handle = TensorHandle(context, CPU, state)
        variable.name, variable.dtype = state.name, state.element_dtype
        variable._trainable = state.trainable
        return variable

    @property
    def trainable(self) -> bool:
        """Whether a tape follows it without being asked to."""
        return self._trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self._trainable = trainable
        if isinstance(state := self.handle.device_value(), VariableState):
            state.trainable = trainable

    @property
    def device(self) -> str:
        """The name of the device that holds it."""
        return self.handle.device

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of its value."""
        return self._tensor().shape

    def __repr__(self) -> str:
        return f"<Variable {self.name!r} {self.dtype} on {self.device}>"

    def assign(self, value: Any) -> None:
        """The value must have the variable's shape, if it has one yet."""
        self._update("AssignVariableOp", value, validate_shape=True)

    def assign_add(self, value: Any) -> None:
        """Adds to the value, in one step."""
        self._update("AssignAddVariableOp", value)

    def assign_sub(self, value: Any) -> None:
        """Subtracts from the value, in one step."""
        self._update("AssignSubVariableOp", value)

    def _update(self, op: str, value: Any, **attrs: Any) -> None:
        if value is None:
            raise InvalidArgumentError(
                f"the update of {self.name!r} {shape_text(self.shape)} is None, as is the gradient "
                "of a target that does not depend on it"
            )
        context = self.handle.context
        # A queued handle is not asked for its type, which would wait for it.
        tensor = value if isinstance(value, Operand) else context.constant(value, self.dtype)
        context.execute(op, [self.handle, tensor], attrs, device=self.handle._device)

    def _tensor(self) -> TensorHandle:
        for active in tape.active.tapes if self._trainable else ():
            if active._watches_variables:
                active.watch(self.handle)
        handle = self.handle
        return handle.context.execute("ReadVariableOp", [handle], device=handle._device)[0]
