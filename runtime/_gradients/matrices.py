"""Gradients of matrix products."""

import string
from typing import Any

from tfvfs.runtime._eager.tape import Recorded
from tfvfs.runtime._gradients.arithmetic import require_real, unbroadcast
from tfvfs.runtime._registry import gradient
from tfvfs.status import UnimplementedError


@gradient("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def matmul(op: Recorded, dz: Any) -> list[Any]:
    require_real(op)
    names = ("transpose_a", "transpose_b") if op.name == "MatMul" else ("adj_x", "adj_y")
    (a, b), (flip_a, flip_b) = op.inputs, (op.attrs[name] for name in names)

    def product(like: Any, x: Any, y: Any, adj_x: bool, adj_y: bool) -> Any:
        term = op.run("BatchMatMulV2", x, y, adj_x=adj_x, adj_y=adj_y)
        return unbroadcast(op, term, like.shape)

    for_a = (b, dz, flip_b, True) if flip_a else (dz, b, False, not flip_b)
    for_b = (dz, a, True, flip_a) if flip_b else (a, dz, not flip_a, False)
    return [
        product(a, *for_a) if op.needs[0] else None,
        product(b, *for_b) if op.needs[1] else None,
    ]


@gradient("Einsum")
def einsum(op: Recorded, dz: Any) -> list[Any]:
    require_real(op)
    equation = op.attrs["equation"]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    # An ellipsis becomes letters, lined up at its right end as in broadcasting.
    *terms, result = (
        term.replace("...", spare[: x.ndim - len(term) + 3][::-1])
        for term, x in zip(equation.replace("->", ",").split(","), [*op.inputs, dz], strict=True)
    )
    if any(len(set(term)) < len(term) for term in terms):
        raise UnimplementedError(f"{equation!r} takes a diagonal, which has no gradient function")
    gradients = []
    for at, (term, x) in enumerate(zip(terms, op.inputs, strict=True)):
        labels = ",".join([result, *terms[:at], *terms[at + 1 :]])
        others = [*op.inputs[:at], *op.inputs[at + 1 :]]
        kept = "".join(label for label in term if label in labels)
        dx = op.run("Einsum", dz, *others, equation=f"{labels}->{kept}")
        dx = op.run("Reshape", dx, [dx.shape[kept.index(c)] if c in kept else 1 for c in term])
        dx = unbroadcast(op, dx, tuple(map(min, dx.shape, x.shape)))
        gradients.append(op.run("BroadcastTo", dx, x.shape))
    return gradients


@gradient("MatrixInverse")
def inverse(op: Recorded, dz: Any) -> Any:
    require_real(op)
    z, flip = op.outputs[0], op.attrs["adjoint"]
    right = op.run("BatchMatMulV2", dz, z, adj_x=flip, adj_y=not flip)
    return -op.run("BatchMatMulV2", z, right, adj_x=not flip)
