"""Gradients of the ops that move elements about."""

import math
from typing import Any

import numpy as np

from tfvfs.runtime._eager.tape import Recorded
from tfvfs.runtime._gradients.arithmetic import unbroadcast
from tfvfs.runtime._registry import gradient


@gradient("ZerosLike", "OnesLike", "OneHot")
def constant(op: Recorded, dz: Any) -> None:
    return None


@gradient("Reshape", "ExpandDims", "Squeeze", "EnsureShape")
def reshape(op: Recorded, dz: Any) -> Any:
    return op.run("Reshape", dz, op.inputs[0].shape)


@gradient("Transpose")
def transpose(op: Recorded, dz: Any) -> Any:
    return op.run("Transpose", dz, np.argsort(op.inputs[1].numpy() % max(dz.ndim, 1)))


@gradient("BroadcastTo")
def broadcast_to(op: Recorded, dz: Any) -> Any:
    return unbroadcast(op, dz, op.inputs[0].shape)


@gradient("Fill")
def fill(op: Recorded, dz: Any) -> list[Any]:
    return [None, unbroadcast(op, dz, op.inputs[1].shape)]


@gradient("Tile")
def tile(op: Recorded, dz: Any) -> Any:
    x, multiples = op.inputs
    shape = np.stack([multiples.numpy(), x.shape], 1).ravel()
    return op.run("Sum", op.run("Reshape", dz, shape), np.arange(0, len(shape), 2))


def _filled(op: Recorded, upstream: tuple[Any, ...]) -> list[Any]:
    pairs = zip(upstream, op.outputs, strict=True)
    return [op.run("ZerosLike", z) if dz is None else dz for dz, z in pairs]


@gradient("Pack")
def pack(op: Recorded, dz: Any) -> Any:
    return op.run("Unpack", dz, num=len(op.inputs), axis=op.attrs["axis"])


@gradient("Unpack")
def unpack(op: Recorded, *upstream: Any) -> Any:
    return op.run("Pack", *_filled(op, upstream), axis=op.attrs["axis"])


@gradient("ConcatV2", "Concat")
def concat(op: Recorded, dz: Any) -> Any:
    axis, parts = (
        (op.inputs[0], op.inputs[1:]) if op.name == "Concat" else (op.inputs[-1], op.inputs[:-1])
    )
    sizes = [part.shape[int(axis)] for part in parts]
    return [None] * (op.name == "Concat") + op.run("SplitV", dz, sizes, axis, num_split=len(sizes))


@gradient("Split")
def split(op: Recorded, *upstream: Any) -> list[Any]:
    return [None, op.run("ConcatV2", *_filled(op, upstream), op.inputs[0])]


@gradient("SplitV")
def split_by_sizes(op: Recorded, *upstream: Any) -> Any:
    return op.run("ConcatV2", *_filled(op, upstream), op.inputs[2])


@gradient("Slice")
def take_slice(op: Recorded, dz: Any) -> Any:
    before = op.inputs[1].numpy()
    return op.run("Pad", dz, np.stack([before, op.inputs[0].shape - before - dz.shape], 1))


@gradient("Pad", "PadV2")
def pad(op: Recorded, dz: Any) -> Any:
    """As in TensorFlow, the padding's value gets none."""
    x, paddings = op.inputs[:2]
    return op.run("Slice", dz, paddings.numpy()[:, 0], x.shape)


@gradient("StridedSlice")
def strided_slice(op: Recorded, dz: Any) -> Any:
    x, *bounds = op.inputs
    return op.run("StridedSliceGrad", x.shape, *bounds, dz, **op.attrs)


@gradient("StridedSliceGrad")
def strided_slice_grad(op: Recorded, dz: Any) -> list[Any]:
    return [None] * 4 + [op.run("StridedSlice", dz, *op.inputs[1:4], **op.attrs)]


_INVERSES = {
    "DepthToSpace": "SpaceToDepth",
    "SpaceToDepth": "DepthToSpace",
    "SpaceToBatchND": "BatchToSpaceND",
    "BatchToSpaceND": "SpaceToBatchND",
}


@gradient("ReverseV2", "ReverseSequence", "MatrixBandPart", *_INVERSES)
def undo(op: Recorded, dz: Any) -> Any:
    return op.run(_INVERSES.get(op.name, op.name), dz, *op.inputs[1:], **op.attrs)


@gradient("Roll")
def roll(op: Recorded, dz: Any) -> Any:
    return op.run("Roll", dz, -op.inputs[1], op.inputs[2])


@gradient("MirrorPad")
def copies(op: Recorded, dz: Any) -> Any:
    """For an op that only copies elements: running it on their numbers tells where each went."""
    shape = op.inputs[0].shape
    numbers = op.run("Reshape", np.arange(math.prod(shape)), shape)
    origins = op.run(op.name, numbers, *op.inputs[1:], **op.attrs)
    return op.run("Reshape", op.run("UnsortedSegmentSum", dz, origins, math.prod(shape)), shape)


@gradient("GatherV2", "Gather")
def gather(op: Recorded, dz: Any) -> Any:
    x, indices, *axis = op.inputs
    if op.attrs.get("batch_dims") or (axis and int(axis[0]) % x.ndim):
        return copies(op, dz)
    return op.run("UnsortedSegmentSum", dz, indices, x.shape[0])


@gradient("GatherNd")
def gather_nd(op: Recorded, dz: Any) -> Any:
    x, indices = op.inputs
    return op.run("ScatterNd", indices[None], dz[None], x.shape)


def _scattered(op: Recorded, dz: Any, indices: Any) -> Any:
    return op.run("GatherNd", dz, indices[:, None] if indices.ndim == 1 else indices)


@gradient("ScatterNd")
def scatter_nd(op: Recorded, dz: Any) -> list[Any]:
    return [None, _scattered(op, dz, op.inputs[0])]


@gradient("TensorScatterAdd", "TensorScatterSub", "TensorScatterUpdate")
def tensor_scatter(op: Recorded, dz: Any) -> list[Any]:
    taken = _scattered(op, dz, indices := op.inputs[1])
    if op.name == "TensorScatterUpdate":
        dz = op.run(op.name, dz, indices, op.run("ZerosLike", taken))
    return [dz, None, -taken if op.name == "TensorScatterSub" else taken]


@gradient("DynamicStitch", "ParallelDynamicStitch")
def stitch(op: Recorded, dz: Any) -> list[Any]:
    places = op.inputs[: len(op.inputs) // 2]
    return [None] * len(places) + [op.run("GatherV2", dz, place, 0) for place in places]


@gradient("DynamicPartition")
def partition(op: Recorded, *upstream: Any) -> Any:
    x, parts = op.inputs
    places = [np.flatnonzero(parts.numpy() == part) for part in range(len(upstream))]
    return op.run("Reshape", op.run("DynamicStitch", *places, *_filled(op, upstream)), x.shape)
