"""The optimizers' updates that training graphs hold, for both kinds of variable."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfvfs.runtime._kernels.variables import state_of
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array, updating
from tfvfs.status import InvalidArgumentError


def _optimizer(op: str, variables: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The rule takes the attributes, and gives a function from old values to new ones."""

    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        def update(*inputs: Any, **attrs: Any) -> Any:
            states = [state_of(state) for state in inputs[:variables]]
            with updating.lock:
                old = [state.read() for state in states]
                if any(value.ndim and value.shape != old[0].shape for value in inputs[variables:]):
                    raise InvalidArgumentError(f"the gradient does not fit {states[0].name!r}")
                for state, new in zip(
                    states, rule(*old, *inputs[variables:], **attrs), strict=True
                ):
                    state.write(np.array(new))
            return states[0]

        update.__wrapped__ = rule  # type: ignore[attr-defined]
        if op != "ApplyKerasMomentum":
            kernel(op, outputs="ref", ignores="use_locking", stateful=True, refs=variables)(update)
        kernel(f"Resource{op}", outputs="", ignores="use_locking", stateful=True)(update)
        return rule

    return register


@_optimizer("ApplyGradientDescent", 1)
def gradient_descent(var: Array, rate: Array, grad: Array) -> list[Array]:
    return [var - rate * grad]


@_optimizer("ApplyMomentum", 2)
def momentum(
    var: Array, accum: Array, rate: Array, grad: Array, keep: Array, *, use_nesterov: bool = False
) -> list[Array]:
    accum = accum * keep + grad
    return [var - rate * (grad + accum * keep if use_nesterov else accum), accum]


@_optimizer("ApplyKerasMomentum", 2)
def keras_momentum(
    var: Array, accum: Array, rate: Array, grad: Array, keep: Array, *, use_nesterov: bool = False
) -> list[Array]:
    accum = accum * keep - rate * grad
    return [var + (accum * keep - rate * grad if use_nesterov else accum), accum]


@_optimizer("ApplyAdagrad", 2)
def adagrad(
    var: Array, accum: Array, rate: Array, grad: Array, *, update_slots: bool = True
) -> list[Array]:
    accum = accum + grad * grad if update_slots else accum
    return [var - rate * grad / np.sqrt(accum), accum]


@_optimizer("ApplyRMSProp", 3)
def rms_prop(
    var: Array, ms: Array, mom: Array, rate: Array, rho: Array, keep: Array, eps: Array, grad: Array
) -> list[Array]:
    ms = ms + (grad * grad - ms) * (1 - rho)
    mom = mom * keep + rate * grad / np.sqrt(ms + eps)
    return [var - mom, ms, mom]


@_optimizer("ApplyAdam", 3)
def adam(var: Array, m: Array, v: Array, *rest: Array, use_nesterov: bool = False) -> list[Array]:
    power1, power2, rate, beta1, beta2, epsilon, grad = rest
    m, v = m + (grad - m) * (1 - beta1), v + (grad * grad - v) * (1 - beta2)
    direction = grad * (1 - beta1) + beta1 * m if use_nesterov else m
    return [
        var - rate * np.sqrt(1 - power2) / (1 - power1) * direction / (np.sqrt(v) + epsilon),
        m,
        v,
    ]
