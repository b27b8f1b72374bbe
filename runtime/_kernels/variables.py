"""Resource variables, and the reference variables of first-generation graphs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfvfs.runtime._kernels.operands import require
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._step import Step
from tfvfs.runtime._values import ANONYMOUS, Array, Shape, VariableState, fits, type_name, updating
from tfvfs.status import InvalidArgumentError, UnimplementedError


def state_of(variable: Any) -> VariableState:
    if not isinstance(variable, VariableState):
        raise InvalidArgumentError("the input is not a variable; pass a Variable's .handle")
    return variable


@kernel("VarHandleOp", "Variable", "VariableV2", ignores="allowed_devices")
def variable(
    step: Step,
    *,
    dtype: Any,
    shape: Shape = None,
    container: str = "",
    shared_name: str = "",
    debug_name: str = "",
    node_name: str = "",
) -> VariableState:
    name, element = shared_name or node_name, dtype if isinstance(dtype, np.dtype) else None
    if name in ("", ANONYMOUS):
        return VariableState(debug_name or "Variable", element)
    if (key := ("variable", container, name)) not in step.resources:
        # An old graph's shape [] means any shape.
        step.resources.setdefault(key, VariableState(name, element, shape or None))
    return state_of(step.resources[key])


@kernel("TemporaryVariable", ignores="var_name")
def temporary_variable(*, dtype: Any, shape: Shape) -> VariableState:
    state = VariableState("a temporary variable", dtype)
    state.write(np.zeros([size or 0 for size in shape or ()], dtype))
    return state


@kernel("DestroyTemporaryVariable", ignores="var_name", refs=1)
def destroy_temporary_variable(variable: Any) -> Array:
    return state_of(variable).read()


@kernel("ReadVariableOp")
def read(variable: Any, *, dtype: Any = None) -> Array:
    value = state_of(variable).read()
    if dtype is not None and value.dtype != dtype:
        raise InvalidArgumentError(
            f"{variable.name!r} holds {type_name(value.dtype)}, not {type_name(dtype)}"
        )
    return value


@kernel("VarIsInitializedOp")
def is_initialized(variable: Any) -> bool:
    return state_of(variable).value is not None


kernel("IsVariableInitialized", ignores="dtype", refs=1)(is_initialized)


@kernel("VariableShape")
def variable_shape(variable: Any, *, out_type: Any = np.int32) -> Array:
    return np.array(state_of(variable).read().shape, out_type)


@kernel("DisableCopyOnRead", outputs="")
def disable_copy_on_read(variable: Any) -> None:
    """A read never copies here."""


@kernel("DestroyResourceOp", outputs="", ignores="ignore_lookup_error", stateful=True)
def destroy(variable: Any) -> None:
    state_of(variable).value = None
    variable.updates += 1


@kernel("AssignVariableOp", outputs="", ignores="dtype", stateful=True)
def assign_resource(
    step: Step, variable: Any, value: Array, *, validate_shape: bool = False
) -> None:
    state, restored = state_of(variable), id(value) in step.restored
    with updating.lock:
        had = state.declared_shape if state.value is None else state.value.shape
        # A checkpoint of another model must not pass for this one's.
        wanted = had if validate_shape else state.declared_shape if restored else None
        if not fits(value.shape, wanted):
            raise InvalidArgumentError(
                f"the variable {state.name!r} has the shape {wanted}, and the value {value.shape}"
            )
        state.write(value if restored else value.copy())


@kernel("Assign", outputs="ref", ignores="use_locking", stateful=True, refs=1)
def assign(step: Step, variable: Any, value: Array, *, validate_shape: bool = True) -> Any:
    if not validate_shape:
        state_of(variable).declared_shape = None
    assign_resource(step, variable, value, validate_shape=validate_shape)
    return variable


def register_update(on_reference: str, on_resource: str, update: Callable[..., Any]) -> None:
    """One update, for both kinds of variable."""
    ignores = "use_locking dtype"
    kernel(on_reference, outputs="ref", ignores=ignores, stateful=True, refs=1)(update)
    kernel(on_resource, outputs="", ignores=ignores, stateful=True)(update)


def _accumulating(combine: np.ufunc) -> Callable[..., Any]:
    def update(variable: Any, value: Array) -> Any:
        with updating.lock:
            old = state_of(variable).read()
            if (old.shape, old.dtype) != (value.shape, value.dtype):
                raise InvalidArgumentError(
                    f"the variable {variable.name!r} is {old.dtype} {list(old.shape)}, and the "
                    f"update {value.dtype} {list(value.shape)}"
                )
            variable.write(np.asarray(combine(old, value)))
        return variable

    return update


register_update("AssignAdd", "AssignAddVariableOp", _accumulating(np.add))
register_update("AssignSub", "AssignSubVariableOp", _accumulating(np.subtract))


def _scatter(variable: Any, where: tuple[Array, ...], values: Array, combine: Any) -> Any:
    with updating.lock:
        new = state_of(variable).read().copy()
        for index, size in zip(where, new.shape, strict=False):
            if index.size and not 0 <= index.min() <= index.max() < size:
                raise InvalidArgumentError(f"an index is not in [0, {size})")
        if values.ndim and values.shape != where[0].shape + new.shape[len(where) :]:
            raise InvalidArgumentError(
                f"updates of the shape {values.shape} do not fit the indices"
            )
        if combine is None:
            new[where] = values
        else:
            combine.at(new, where, values)
        variable.write(new)
    return variable


def _scattering(combine: Any) -> Callable[..., Any]:
    return lambda variable, indices, values: _scatter(variable, (indices,), values, combine)


def _scattering_nd(combine: np.ufunc | None) -> Callable[..., Any]:
    def update(
        variable: Any, indices: Array, values: Array, *, bad_indices_policy: str = ""
    ) -> Any:
        if bad_indices_policy not in ("", "DEFAULT", "ERROR"):
            raise UnimplementedError(f"bad_indices_policy={bad_indices_policy!r} is not supported")
        return _scatter(variable, tuple(np.moveaxis(indices, -1, 0)), values, combine)

    return update


_COMBINERS = {
    "Update": None,
    "Add": np.add,
    "Sub": np.subtract,
    "Min": np.minimum,
    "Max": np.maximum,
}
for _name, _combine in _COMBINERS.items():
    register_update(f"Scatter{_name}", f"ResourceScatter{_name}", _scattering(_combine))
    register_update(f"ScatterNd{_name}", f"ResourceScatterNd{_name}", _scattering_nd(_combine))
register_update("ScatterMul", "ResourceScatterMul", _scattering(np.multiply))


class _Dividing:
    """For ``_scatter``. NumPy has no ufunc that rounds a quotient of integers towards zero."""

    @staticmethod
    def at(array: Array, where: tuple[Array, ...], values: Array) -> None:
        if array.dtype.kind not in "iu":
            return np.divide.at(array, where, values)
        require(values.all(), "an integer is divided by zero")
        for place in np.ndindex(where[0].shape):
            row, divisor = where[0][place], values[place] if values.ndim else values
            array[row] = (array[row] - np.fmod(array[row], divisor)) // divisor


register_update("ScatterDiv", "ResourceScatterDiv", _scattering(_Dividing))


@kernel("ResourceGather", ignores="dtype validate_indices", inline=True)
def gather(step: Step, variable: Any, indices: Any, *, batch_dims: int = 0) -> Any:
    values, axis = step.op("ReadVariableOp", variable), np.array(batch_dims, np.int32)
    return step.op("GatherV2", values, indices, axis, batch_dims=batch_dims)


@kernel("ResourceGatherNd", ignores="dtype", inline=True)
def gather_nd(step: Step, variable: Any, indices: Any) -> Any:
    return step.op("GatherNd", step.op("ReadVariableOp", variable), indices)
