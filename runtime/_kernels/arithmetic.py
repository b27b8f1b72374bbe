"""Element-wise arithmetic, comparisons, logic and casts."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tfvfs.runtime._kernels.operands import (
    COMPLEX64,
    FLOAT32,
    INT32,
    DType,
    floating,
    narrow,
    numeric_type,
    require,
    same_type,
    supported,
    wide,
)
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array, is_inexact
from tfvfs.status import InvalidArgumentError

Unary = Callable[[Array], Any]
Binary = Callable[[Array, Array], Any]


def unary(ops: str, function: Unary) -> None:
    kernel(*ops.split())(lambda x: function(x))


def on_floats(ops: str, function: Unary) -> None:
    kernel(*ops.split())(lambda x: narrow(function(floating(x)), x))


def binary(ops: str, function: Binary) -> None:
    @kernel(*ops.split())
    def apply(x: Array, y: Array) -> Any:
        if x.dtype != y.dtype:
            same_type(x, y)
        return function(x, y)


def on_float_pairs(ops: str, function: Binary) -> None:
    binary(ops, lambda x, y: narrow(function(floating(x), floating(y)), x))


def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _dividing(function: Binary) -> Binary:
    def divide(x: Array, y: Array) -> Array:
        require(y.dtype.kind not in "iu" or not x.size or y.all(), "integer division by zero")
        return narrow(function(x, y), x)

    return divide


def _divide(x: Array, y: Array) -> Any:
    return (x - np.fmod(x, y)) // y if x.dtype.kind in "iu" else x / y


def _shift(function: Binary) -> Binary:
    return lambda x, y: function(x, narrow(np.clip(y, 0, 8 * x.itemsize - 1), x))


def _round(x: Array) -> Any:
    return x if x.dtype.kind in "iu" else np.rint(x)


unary("Abs", np.abs)
unary("Neg", np.negative)
unary("Square", np.square)
unary(
    "Sign",
    lambda x: narrow(np.where(x == 0, 0, x / abs(x)), x) if x.dtype.kind == "c" else np.sign(x),
)
unary("Round Rint", _round)
unary("Conj", np.conj)
unary("IsNan", np.isnan)
unary("IsInf", np.isinf)
unary("IsFinite", np.isfinite)
unary("LogicalNot", np.logical_not)
unary("Invert", np.invert)
on_floats("Floor", np.floor)
on_floats("Ceil", np.ceil)
on_floats("Reciprocal Inv", np.reciprocal)
on_floats("Sqrt", np.sqrt)
on_floats("Rsqrt", lambda x: 1 / np.sqrt(x))
on_floats("Exp", np.exp)
on_floats("Expm1", np.expm1)
on_floats("Log", np.log)
on_floats("Log1p", np.log1p)
on_floats("Sigmoid", sigmoid)
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    on_floats(_name.title(), getattr(np, _name))
    on_floats(f"A{_name}", getattr(np, f"arc{_name}"))

binary("AddV2 Add", np.add)
binary("Sub", np.subtract)
binary("Mul", np.multiply)
binary("RealDiv Div", _dividing(_divide))
binary("TruncateDiv", _dividing(lambda x, y: _round_to_zero(_divide(x, y))))
binary("FloorDiv", _dividing(lambda x, y: x // y if x.dtype.kind in "iu" else np.floor(x / y)))
binary("FloorMod", _dividing(np.mod))
binary("Mod TruncateMod", _dividing(np.fmod))
binary("Pow", np.power)
binary("Maximum", np.maximum)
binary("Minimum", np.minimum)
binary("SquaredDifference", lambda x, y: _squared(x - y))
binary("Less", np.less)
binary("LessEqual", np.less_equal)
binary("Greater", np.greater)
binary("GreaterEqual", np.greater_equal)
binary("LogicalAnd", np.logical_and)
binary("LogicalOr", np.logical_or)
binary("BitwiseAnd", np.bitwise_and)
binary("BitwiseOr", np.bitwise_or)
binary("BitwiseXor", np.bitwise_xor)
binary("LeftShift", _shift(np.left_shift))
binary("RightShift", _shift(np.right_shift))
on_float_pairs("Atan2", np.arctan2)
on_float_pairs("DivNoNan", lambda x, y: np.where(y == 0, 0, x / y))
on_float_pairs("MulNoNan", lambda x, y: np.where(y == 0, 0, x * y))
on_float_pairs("Xdivy", lambda x, y: np.where(x == 0, 0, x / y))
on_float_pairs("Xlogy", lambda x, y: np.where(x == 0, 0, x * np.log(y)))
on_float_pairs("Xlog1py", lambda x, y: np.where(x == 0, 0, x * np.log1p(y)))
on_float_pairs("SigmoidGrad", lambda y, dy: dy * np.conj(y * (1 - y)))
on_float_pairs("TanhGrad", lambda y, dy: dy * np.conj(1 - y * y))
on_float_pairs("SqrtGrad", lambda y, dy: 0.5 * dy / np.conj(y))
on_float_pairs("RsqrtGrad", lambda y, dy: -0.5 * dy * np.conj(y * y * y))
on_float_pairs("ReciprocalGrad", lambda y, dy: -dy * np.conj(y * y))


def _round_to_zero(x: Array) -> Any:
    return x if x.dtype.kind in "iu" else np.trunc(x)


def _squared(x: Array) -> Any:
    return x * (np.conj(x) if x.dtype.kind == "c" else x)


def _comparison(function: Binary, if_incompatible: bool) -> Callable[..., Any]:
    def compare(x: Array, y: Array, *, incompatible_shape_error: bool = True) -> Any:
        same_type(x, y)
        try:
            return function(x, y)
        except ValueError:
            if incompatible_shape_error:
                raise
            return np.array(if_incompatible)

    return compare


kernel("Equal")(_comparison(np.equal, False))
kernel("NotEqual")(_comparison(np.not_equal, True))


@kernel("AddN")
def add_n(*terms: Array) -> Any:
    same_type(*terms)
    require(len({term.shape for term in terms}) == 1, "the inputs must have one shape")
    return functools.reduce(np.add, terms)


kernel("AccumulateNV2", ignores="shape")(add_n)


@kernel("ClipByValue")
def clip(x: Array, low: Array, high: Array) -> Any:
    same_type(x, low, high)
    return np.maximum(np.minimum(x, high), low)


@kernel("SelectV2")
def select_broadcasting(condition: Array, x: Array, y: Array) -> Array:
    same_type(x, y)
    require(condition.dtype == bool, "the condition must be bool")
    return np.where(condition, x, y)


@kernel("Select")
def select(condition: Array, x: Array, y: Array) -> Array:
    if x.shape != y.shape or condition.shape not in (x.shape, x.shape[:1], ()):
        raise InvalidArgumentError(f"the shapes {condition.shape}, {x.shape}, {y.shape} differ")
    rows = condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim))
    return select_broadcasting(rows, x, y)


@kernel("Cast", ignores="SrcT")
def cast(x: Array, *, DstT: DType, Truncate: bool = False) -> Array:
    if x.dtype == DstT:
        return x
    numeric_type(x.dtype)
    numeric_type(DstT)
    if Truncate and is_inexact(x.dtype) and is_inexact(DstT):
        supported("Truncate", Truncate, False)
    return (x.real if x.dtype.kind == "c" and DstT.kind != "c" else x).astype(DstT)


@kernel("Bitcast")
def bitcast(x: Array, *, type: DType) -> Array:
    ratio = numeric_type(type).itemsize // numeric_type(x.dtype).itemsize
    if ratio > 1:
        require(x.shape[-1:] == (ratio,), f"the last axis must have the size {ratio}")
    shape = x.shape[:-1] if ratio > 1 else x.shape
    return x.ravel().view(type).reshape(shape if ratio else (*shape, x.itemsize // type.itemsize))


@kernel("Complex")
def to_complex(real: Array, imag: Array, *, Tout: DType = COMPLEX64) -> Array:
    same_type(real, imag)
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), Tout)
    result.real, result.imag = real, imag
    return result


def _part(function: Unary) -> Callable[..., Array]:
    return lambda x, *, Tout=FLOAT32: np.asarray(function(x), Tout)


kernel("Real")(_part(np.real))
kernel("Imag")(_part(np.imag))
kernel("Angle")(_part(np.angle))
kernel("ComplexAbs")(_part(np.abs))


@kernel("CheckNumerics", "CheckNumericsV2", stateful=True)
def check_numerics(x: Array, *, message: str) -> Array:
    if not np.isfinite(x).all():
        raise InvalidArgumentError(f"{message}: it has {'NaN' if np.isnan(x).any() else 'Inf'}")
    return x


@kernel("Bucketize")
def bucketize(x: Array, *, boundaries: tuple[float, ...]) -> Array:
    edges = np.array(boundaries, np.float32)
    require((edges[1:] >= edges[:-1]).all(), "the boundaries must be sorted")
    # C++ compares an integer with a float as floats.
    values = x.astype(np.float32) if x.dtype.kind == "i" else wide(x)
    return np.asarray(np.searchsorted(edges, values, "right"), INT32)
