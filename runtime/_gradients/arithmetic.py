"""Gradients of element-wise arithmetic."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfvfs.runtime._eager.tape import Recorded
from tfvfs.runtime._registry import gradient
from tfvfs.status import UnimplementedError

Rule = Callable[..., Any]


def unbroadcast(op: Recorded, term: Any, shape: tuple[int, ...]) -> Any:
    """Sum ``term`` over the axes along which a tensor of ``shape`` was broadcast."""
    if term.shape == shape:
        return term
    padded = (1,) * (term.ndim - len(shape)) + shape
    axes = [axis for axis, size in enumerate(padded) if size == 1]
    return op.run("Reshape", op.run("Sum", term, axes), shape)


def require_real(op: Recorded) -> None:
    if any(x.dtype.kind == "c" for x in (*op.inputs, *op.outputs)):
        raise UnimplementedError(f"the gradient of {op.name} does not take complex numbers")


def where(op: Recorded, condition: Any, x: Any, otherwise: Any = 0.0) -> Any:
    return op.run("SelectV2", condition, x, otherwise)


def elementwise(ops: str, *rules: Rule | None) -> None:
    """Each input's rule takes the op, the upstream gradient, the inputs and the output."""

    @gradient(*ops.split())
    def apply(op: Recorded, dz: Any) -> list[Any]:
        require_real(op)
        return [
            unbroadcast(op, rule(op, dz, *op.inputs, *op.outputs), x.shape)
            if rule and needed
            else None
            for rule, x, needed in zip(rules, op.inputs, op.needs, strict=True)
        ]


def _same(op: Recorded, dz: Any, *_: Any) -> Any:
    return dz


def _bell(op: Recorded, x: Any) -> Any:
    return op.run("Exp", -x * x) * (2 / math.sqrt(math.pi))


elementwise("Neg", lambda op, d, x, z: -d)
elementwise("Abs", lambda op, d, x, z: d * op.run("Sign", x))
elementwise("Sign", lambda op, d, x, z: op.run("ZerosLike", x))
elementwise("Floor Ceil Round Rint", None)
elementwise("CheckNumerics CheckNumericsV2", lambda op, d, x, z: op.run(op.name, d, **op.attrs))
elementwise("Square", lambda op, d, x, z: d * (2 * x))
elementwise("Sqrt", lambda op, d, x, z: 0.5 * d / z)
elementwise("Rsqrt", lambda op, d, x, z: -0.5 * d * z * z * z)
elementwise("Reciprocal Inv", lambda op, d, x, z: -d * z * z)
elementwise("Exp", lambda op, d, x, z: d * z)
elementwise("Expm1", lambda op, d, x, z: d * op.run("Exp", x))
elementwise("Log", lambda op, d, x, z: d / x)
elementwise("Log1p", lambda op, d, x, z: d / (1 + x))
elementwise("Sigmoid", lambda op, d, x, z: d * z * (1 - z))
elementwise("Tanh", lambda op, d, x, z: d * (1 - z * z))
elementwise("Sin", lambda op, d, x, z: d * op.run("Cos", x))
elementwise("Cos", lambda op, d, x, z: -d * op.run("Sin", x))
elementwise("Tan", lambda op, d, x, z: d * (1 + z * z))
elementwise("Sinh", lambda op, d, x, z: d * op.run("Cosh", x))
elementwise("Cosh", lambda op, d, x, z: d * op.run("Sinh", x))
elementwise("Asin", lambda op, d, x, z: d * op.run("Rsqrt", 1 - x * x))
elementwise("Acos", lambda op, d, x, z: -d * op.run("Rsqrt", 1 - x * x))
elementwise("Atan", lambda op, d, x, z: d / (1 + x * x))
elementwise("Asinh", lambda op, d, x, z: d / op.run("Cosh", z))
elementwise("Acosh", lambda op, d, x, z: d / op.run("Sinh", z))
elementwise("Atanh", lambda op, d, x, z: d / (1 - x * x))
elementwise("Erf", lambda op, d, x, z: d * _bell(op, x))
elementwise("Erfc", lambda op, d, x, z: -d * _bell(op, x))

elementwise("AddV2 Add", _same, _same)
elementwise("Sub", _same, lambda op, d, x, y, z: -d)
elementwise("Mul", lambda op, d, x, y, z: d * y, lambda op, d, x, y, z: d * x)
elementwise("RealDiv Div", lambda op, d, x, y, z: d / y, lambda op, d, x, y, z: -d * (z / y))
elementwise("FloorDiv", None, None)
elementwise("FloorMod", _same, lambda op, d, x, y, z: -d * (x // y))
elementwise(
    "DivNoNan",
    lambda op, d, x, y, z: op.run("DivNoNan", d, y),
    lambda op, d, x, y, z: -d * op.run("DivNoNan", z, y),
)
elementwise(
    "MulNoNan",
    lambda op, d, x, y, z: op.run("MulNoNan", d, y),
    lambda op, d, x, y, z: op.run("MulNoNan", x, d),
)
elementwise(
    "Pow",
    lambda op, d, x, y, z: d * y * x ** (y - 1),
    lambda op, d, x, y, z: d * z * op.run("Log", where(op, x > 0, x, 1.0)),
)
elementwise(
    "Maximum",
    lambda op, d, x, y, z: where(op, x >= y, d),
    lambda op, d, x, y, z: where(op, x >= y, 0.0, d),
)
elementwise(
    "Minimum",
    lambda op, d, x, y, z: where(op, x <= y, d),
    lambda op, d, x, y, z: where(op, x <= y, 0.0, d),
)
elementwise(
    "SquaredDifference",
    lambda op, d, x, y, z: 2 * d * (x - y),
    lambda op, d, x, y, z: 2 * d * (y - x),
)
elementwise(
    "Atan2",
    lambda op, d, y, x, z: d * x / (x * x + y * y),
    lambda op, d, y, x, z: -d * y / (x * x + y * y),
)
elementwise(
    "Xlogy",
    lambda op, d, x, y, z: d * op.run("Log", y),
    lambda op, d, x, y, z: d * op.run("Xdivy", x, y),
)
elementwise(
    "SelectV2",
    None,
    lambda op, d, c, x, y, z: where(op, c, d),
    lambda op, d, c, x, y, z: where(op, c, 0.0, d),
)
elementwise(
    "Select",
    None,
    lambda op, d, c, x, y, z: op.run("Select", c, d, op.run("ZerosLike", d)),
    lambda op, d, c, x, y, z: op.run("Select", c, op.run("ZerosLike", d), d),
)
elementwise(
    "ClipByValue",
    lambda op, d, x, low, high, z: where(op, op.run("LogicalOr", x < low, x > high), 0.0, d),
    lambda op, d, x, low, high, z: where(op, x < low, d),
    lambda op, d, x, low, high, z: where(op, x > high, d),
)


@gradient("AddN")
def add_n(op: Recorded, dz: Any) -> list[Any]:
    return [dz] * len(op.inputs)


@gradient("Cast")
def cast(op: Recorded, dz: Any) -> Any:
    return op.run("Cast", dz, DstT=np.dtype(op.inputs[0].dtype))
