"""Matrix products and basic linear algebra."""

from typing import Any

import numpy as np

from tfvfs.runtime._kernels.arithmetic import on_floats
from tfvfs.runtime._kernels.operands import (
    DType,
    floating,
    integer,
    integers,
    narrow,
    numeric_type,
    require,
    same_type,
    supported,
    wide,
)
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array
from tfvfs.status import InvalidArgumentError


def _adjoint(x: Array, wanted: bool = True) -> Array:
    if not wanted:
        return x
    return (x.conj() if x.dtype.kind == "c" else x).swapaxes(-1, -2)


def _product(a: Array, b: Array) -> Array:
    same_type(a, b)
    if a.shape[-1] != b.shape[-2]:
        raise InvalidArgumentError(f"cannot multiply {list(a.shape)} by {list(b.shape)}")
    if a.ndim > 2 and b.ndim == 2 and a.size:
        return _product(a.reshape(-1, len(b)), b).reshape(*a.shape[:-1], b.shape[1])
    return narrow(_for_blas(a) @ _for_blas(b), a)


def _for_blas(x: Array) -> Array:
    """NumPy leaves BLAS for a slow loop unless one axis of the matrices is dense."""
    x = wide(x)
    dense = x.itemsize in x.strides[-2:] and min(x.strides[-2:]) > 0
    return x if dense else np.ascontiguousarray(x)


@kernel("MatMul", ignores="grad_a grad_b")
def matmul(a: Array, b: Array, *, transpose_a: bool = False, transpose_b: bool = False) -> Array:
    require(a.ndim == b.ndim == 2, "it takes two matrices")
    return _product(a.T if transpose_a else a, b.T if transpose_b else b)


@kernel("BatchMatMul", "BatchMatMulV2", ignores="grad_x grad_y")
def batch_matmul(x: Array, y: Array, *, adj_x: bool = False, adj_y: bool = False) -> Array:
    require(min(x.ndim, y.ndim) >= 2, "each input needs two axes or more")
    return _product(_adjoint(x, adj_x), _adjoint(y, adj_y))


@kernel("BatchMatMulV3", ignores="grad_x grad_y")
def batch_matmul_to(
    x: Array, y: Array, *, Tout: DType, adj_x: bool = False, adj_y: bool = False
) -> Array:
    x, y = (np.asarray(z, numeric_type(Tout)) for z in (x, y))
    return batch_matmul(x, y, adj_x=adj_x, adj_y=adj_y)


@kernel("Einsum")
def einsum(*xs: Array, equation: str) -> Array:
    same_type(*xs)
    terms, arrow, result = equation.partition("->")
    require(arrow, "the equation has no '->'")
    left, _, right = terms.partition(",")
    simple = all(len(set(term)) == len(term) for term in (left, right, result))
    if not (right and simple and set(left) ^ set(right) <= set(result) <= set(left + right)):
        return narrow(np.einsum(equation, *map(wide, xs), optimize=len(xs) > 1), xs[0])
    # As one batched product, which older NumPy does not find by itself.
    sizes = dict(zip(left, xs[0].shape, strict=True))
    for label, size in zip(right, xs[1].shape, strict=True):
        if sizes.setdefault(label, size) != size:
            return narrow(np.einsum(equation, *map(wide, xs)), xs[0])
    batch = [c for c in result if c in left and c in right]
    summed = [c for c in left if c not in result]
    rows, columns = [c for c in left if c not in right], [c for c in right if c not in left]

    def grouped(x: Array, labels: str, *groups: list[str]) -> Array:
        moved = x.transpose([labels.index(c) for group in groups for c in group])
        return moved.reshape([np.prod([sizes[c] for c in group], dtype=int) for group in groups])

    a, b = grouped(xs[0], left, batch, rows, summed), grouped(xs[1], right, batch, summed, columns)
    order = batch + rows + columns
    product = _product(a, b).reshape([sizes[c] for c in order])
    return product.transpose([order.index(c) for c in result])


on_floats("Cholesky", np.linalg.cholesky)
on_floats("MatrixDeterminant", np.linalg.det)


@kernel("LogMatrixDeterminant", outputs="sign log_abs_determinant")
def log_determinant(x: Array) -> list[Array]:
    return [narrow(part, x) for part in np.linalg.slogdet(floating(x))]


@kernel("MatrixInverse")
def inverse(x: Array, *, adjoint: bool = False) -> Array:
    return narrow(np.linalg.inv(_adjoint(floating(x), adjoint)), x)


@kernel("MatrixSolve")
def solve(x: Array, rhs: Array, *, adjoint: bool = False) -> Array:
    same_type(x, rhs)
    require(rhs.ndim >= 2, "the right side must be a matrix")
    rhs = rhs.reshape((1,) * (x.ndim - rhs.ndim) + rhs.shape)
    return narrow(np.linalg.solve(_adjoint(floating(x), adjoint), floating(rhs)), x)


@kernel("MatrixTriangularSolve")
def triangular_solve(x: Array, rhs: Array, *, lower: bool = True, adjoint: bool = False) -> Array:
    """By substitution, so that a zero on one diagonal gives infinities in that matrix alone."""
    same_type(x, rhs)
    is_square = min(x.ndim, rhs.ndim) >= 2 and x.shape[-1] == x.shape[-2] == rhs.shape[-2]
    require(is_square, "it takes square matrices, and right sides with as many rows")
    a, size = _adjoint(floating(x), adjoint), x.shape[-1]
    shape = np.broadcast_shapes(x.shape[:-2], rhs.shape[:-2]) + rhs.shape[-2:]
    result = np.array(np.broadcast_to(floating(rhs), shape))
    for at in range(size) if lower != adjoint else reversed(range(size)):
        row, known = slice(at, at + 1), slice(at) if lower != adjoint else slice(at + 1, size)
        result[..., row, :] -= a[..., row, known] @ result[..., known, :]
        result[..., row, :] /= a[..., row, row]
    return narrow(result, x)


@kernel("Qr", outputs="q r")
def qr(x: Array, *, full_matrices: bool = False) -> list[Array]:
    q, r = np.linalg.qr(floating(x), "complete" if full_matrices else "reduced")
    return [narrow(q, x), narrow(r, x)]


@kernel("Svd", outputs="s u v")
def svd(x: Array, *, compute_uv: bool = True, full_matrices: bool = False) -> list[Array]:
    """Each pair of singular vectors is fixed only up to its sign, which may not be TensorFlow's."""
    require(x.ndim >= 2, "it takes matrices")
    finite: Any = np.isfinite(floating(x)).all((-2, -1), keepdims=True)
    clean = np.where(finite, floating(x), 0)  # NumPy would refuse the whole batch.
    if not compute_uv:
        s = np.where(finite[..., 0], np.linalg.svd(clean, compute_uv=False), np.nan)
        return [narrow(s, x), np.zeros(0, x.dtype), np.zeros(0, x.dtype)]
    u, s, vh = np.linalg.svd(clean, full_matrices)
    parts = zip((finite[..., 0], finite, finite), (s, u, _adjoint(vh, True)), strict=True)
    return [narrow(np.where(kept, part, np.nan), x) for kept, part in parts]


@kernel("Cross")
def cross(a: Array, b: Array) -> Array:
    same_type(a, b)
    require(a.shape == b.shape and a.shape[-1:] == (3,), "it takes one shape, which ends in 3")
    return narrow(np.cross(wide(a), wide(b)), a)


@kernel("MatrixBandPart")
def band_part(x: Array, lower: Array, upper: Array) -> Array:
    below = np.subtract.outer(np.arange(x.shape[-2]), np.arange(x.shape[-1]))
    low, high = integer(lower), integer(upper)
    kept = ((low < 0) | (below <= low)) & ((high < 0) | (-below <= high))
    return np.where(kept, x, np.zeros((), x.dtype))


def _diagonal(k: Array, align: str) -> int:
    """A single diagonal, which fills its row whatever the alignment."""
    supported("align", align, "RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT")
    supported("the number of diagonals", integers(k)[-1] - integers(k)[0] + 1, 1)
    return integers(k)[0]


@kernel("MatrixDiagPartV3")
def diagonal_part(x: Array, k: Array, _padding: Array, *, align: str = "RIGHT_LEFT") -> Array:
    offset = _diagonal(k, align)
    require(not offset or -x.shape[-2] < offset < x.shape[-1], "there is no such diagonal")
    return np.diagonal(x, offset, -2, -1)


@kernel("MatrixSetDiagV3")
def set_diagonal(x: Array, values: Array, k: Array, *, align: str = "RIGHT_LEFT") -> Array:
    same_type(x, values)
    require(diagonal_part(x, k, x, align=align).shape == values.shape, "the diagonal does not fit")
    result, steps, offset = x.copy(), np.arange(values.shape[-1]), _diagonal(k, align)
    result[..., steps + max(-offset, 0), steps + max(offset, 0)] = values
    return result


@kernel("MatrixDiagV3")
def from_diagonal(
    values: Array, k: Array, rows: Array, columns: Array, fill: Array, *, align: str = "RIGHT_LEFT"
) -> Any:
    offset, given = _diagonal(k, align), [integer(rows), integer(columns)]
    least = [values.shape[-1] + max(-offset, 0), values.shape[-1] + max(offset, 0)]
    shape = [a if b == -1 else b for a, b in zip(least, given, strict=True)]
    shape = [max(least)] * 2 if given == [-1, -1] else shape
    return set_diagonal(np.full((*values.shape[:-1], *shape), fill), values, k, align=align)


_MAIN, _ANY = np.array(0), np.array(-1)
kernel("MatrixDiag")(lambda x: from_diagonal(x, _MAIN, _ANY, _ANY, np.zeros((), x.dtype)))
kernel("MatrixDiagPart")(lambda x: diagonal_part(x, _MAIN, x))
kernel("MatrixSetDiag")(lambda x, values: set_diagonal(x, values, _MAIN))
kernel("Diag")(lambda x: np.diag(x.ravel()).reshape(x.shape * 2))


@kernel("DiagPart")
def tensor_diagonal(x: Array) -> Array:
    shape = x.shape[: x.ndim // 2]
    require(x.ndim and x.shape == shape * 2, "the two halves of the shape must be the same")
    size = np.prod(shape, dtype=int)
    return x.reshape(size, size).diagonal().reshape(shape)
