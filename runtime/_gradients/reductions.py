"""Gradients of reductions, scans and segments."""

import math
from typing import Any

import numpy as np

from tfvfs.runtime._eager.tape import Recorded
from tfvfs.runtime._gradients.arithmetic import require_real, where
from tfvfs.runtime._registry import gradient


def _axes(op: Recorded) -> list[int]:
    return sorted({axis % op.inputs[0].ndim for axis in op.inputs[1].numpy().ravel().tolist()})


def _kept(op: Recorded, reduced: Any) -> Any:
    """With the reduced axes back, at the size 1."""
    axes = _axes(op)
    shape = [1 if axis in axes else size for axis, size in enumerate(op.inputs[0].shape)]
    return op.run("Reshape", reduced, shape)


@gradient("Sum")
def total(op: Recorded, dz: Any) -> Any:
    return op.run("BroadcastTo", _kept(op, dz), op.inputs[0].shape)


@gradient("Mean")
def mean(op: Recorded, dz: Any) -> Any:
    return total(op, dz / float(max(math.prod(op.inputs[0].shape[a] for a in _axes(op)), 1)))


@gradient("Max", "Min")
def extreme(op: Recorded, dz: Any) -> Any:
    """Ties share it."""
    chosen = op.run("Cast", op.inputs[0] == _kept(op, op.outputs[0]), DstT=dz.dtype)
    return chosen / op.run("Sum", chosen, _axes(op), keep_dims=True) * _kept(op, dz)


@gradient("EuclideanNorm")
def norm(op: Recorded, dz: Any) -> Any:
    require_real(op)
    return op.inputs[0] * _kept(op, dz / op.outputs[0])


@gradient("Prod")
def product(op: Recorded, dz: Any) -> Any:
    """The product of the others, without dividing, since an element may be zero."""
    require_real(op)
    x, axes = op.inputs[0], _axes(op)
    rest = [axis for axis in range(x.ndim) if axis not in axes]
    moved = op.run("Transpose", x, axes + rest)
    rows = op.run("Reshape", moved, [math.prod(x.shape[a] for a in part) for part in (axes, rest)])
    before, after = (op.run("Cumprod", rows, 0, exclusive=True, reverse=r) for r in (False, True))
    others = op.run("Reshape", before * after, moved.shape)
    return op.run("Transpose", others, np.argsort(axes + rest)) * _kept(op, dz)


@gradient("Cumsum")
def running_sum(op: Recorded, dz: Any) -> Any:
    return op.run("Cumsum", dz, op.inputs[1], **{**op.attrs, "reverse": not op.attrs["reverse"]})


@gradient("SegmentSum", "UnsortedSegmentSum")
def segment_sum(op: Recorded, dz: Any) -> Any:
    x, ids = op.inputs[:2]
    kept = op.run("Reshape", ids >= 0, ids.shape + (1,) * (x.ndim - ids.ndim))
    return where(op, kept, op.run("GatherV2", dz, op.run("Relu", ids), 0))


@gradient("SegmentMean")
def segment_mean(op: Recorded, dz: Any) -> Any:
    x, ids = op.inputs
    return op.run("GatherV2", dz / op.run("SegmentSum", op.run("OnesLike", x), ids), ids, 0)


@gradient("TopKV2")
def top_k(op: Recorded, dz: Any, _: Any) -> Any:
    shape, chosen = op.inputs[0].shape, op.outputs[1].numpy()
    rows = np.arange(math.prod(shape[:-1])).reshape(*shape[:-1], 1)
    flat = op.run("UnsortedSegmentSum", dz, rows * shape[-1] + chosen, math.prod(shape))
    return op.run("Reshape", flat, shape)
