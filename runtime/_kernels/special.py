"""The error and gamma functions, which NumPy lacks."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfvfs.runtime._kernels.arithmetic import on_floats
from tfvfs.runtime._values import Array

_FAR = 10.5
"""Past this, erfc is zero in float32."""
_ERF_SERIES = [
    2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(6)
]
_DIGAMMA_SERIES = [0, 1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12]


def _each(function: Callable[[float], float], x: Array) -> Array:
    return np.fromiter(map(function, x.ravel().tolist()), float, x.size).reshape(x.shape)


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    total = np.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total *= x
        total += coefficient
    return total


@functools.cache
def _erfc_fit() -> list[float]:
    """erfc(z) exp(z²) / t is nearly a polynomial in t - 1/2, where t = 2 / (2 + z)."""
    low = 2 / (2 + _FAR)
    t = low + (1 - low) * (1 + np.cos(np.linspace(0, np.pi, 64))) / 2
    z = 2 / t - 2
    fitted: list[float] = np.polyfit(t - 0.5, _each(math.erfc, z) * np.exp(z * z) / t, 10).tolist()
    return fitted[::-1]


def _erfc(x: Array) -> Any:
    if x.dtype != np.float32:
        return _each(math.erfc, x)
    z = np.minimum(np.abs(x), np.float32(_FAR))
    t = 2 / (2 + z)
    tail = _polynomial(_erfc_fit(), t - 0.5) * t * np.exp(-z * z)
    return np.where(x < 0, 2 - tail, tail)


def _erf(x: Array) -> Any:
    if x.dtype != np.float32:
        return _each(math.erf, x)
    size = np.abs(x)
    return np.where(
        size < 0.5, x * _polynomial(_ERF_SERIES, x * x), np.copysign(1 - _erfc(size), x)
    )


def _log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def _digamma(x: Array) -> Any:
    """A negative is reflected, and a small one is moved up to where the series holds."""
    x = x.astype(float)
    z = np.where(x <= 0, 1 - x, x)
    result = -sum(1 / (z + step) for step in range(10))
    z = z + 10
    result = result + np.log(z) - 0.5 / z - _polynomial(_DIGAMMA_SERIES, np.asarray(1 / (z * z)))
    reflected = np.where(
        x == np.floor(x), np.nan, result - np.pi / np.tan(np.pi * (x - np.rint(x)))
    )
    return np.select([x == 0, x < 0], [-np.inf, reflected], result)


on_floats("Digamma", _digamma)
on_floats("Erf", _erf)
on_floats("Erfc", _erfc)
on_floats("Lgamma", lambda x: _each(_log_gamma, x))
