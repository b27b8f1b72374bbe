"""The slices of a partitioned tensor: their keys in the index, and whether they fill it."""

import math
from collections.abc import Sequence

import numpy as np

from tfvfs.formats._coding import Damage
from tfvfs.formats._protos.bundle_pb2 import TensorSliceProto

Region = tuple[slice, ...]

# Slices along one axis need none, and a grid of 300 by 300 needs a third of these.
_MAX_COMPARISONS = 80_000_000


def is_slice_key(key: bytes) -> bool:
    return key.startswith(b"\0") and b"\0\1" in key


def slice_key(name: bytes, part: TensorSliceProto) -> bytes:
    """0, the name, the rank, then each start and length, in an encoding that keeps their order."""
    escaped = b"\0\xff".join(run.replace(b"\xff", b"\xff\0") for run in name.split(b"\0"))
    key = _unsigned(0) + escaped + b"\0\1" + _unsigned(len(part.extent))
    for extent in part.extent:
        key += _signed(extent.start) + _signed(extent.length if extent.HasField("length") else -1)
    return key


def _unsigned(value: int) -> bytes:
    size = (value.bit_length() + 7) // 8
    return bytes([size]) + value.to_bytes(size, "big")


def _signed(value: int) -> bytes:
    # Two's complement, with as many leading bits inverted as the number has bytes.
    size = max(value, ~value).bit_length() // 7 + 1
    marker = ((1 << size) - 1) << (7 * size)
    return (value % (1 << 8 * size) ^ marker).to_bytes(size, "big")


def regions(parts: Sequence[TensorSliceProto], shape: tuple[int, ...]) -> list[Region]:
    """Where each slice goes. Together they must cover every element exactly once."""
    found = [_region(part, shape) for part in parts]
    if sum(math.prod(region_shape(region)) for region in found) != math.prod(shape):
        raise Damage("its slices do not add up to its shape")
    if len(filled := [region for region in found if all(region_shape(region))]) > 1:
        _check_apart(filled)
    return found


def _check_apart(found: list[Region]) -> None:
    # In order along the axis that is cut most, a slice can meet only those that start within it.
    most_cut = max(range(len(found[0])), key=lambda axis: len({r[axis].start for r in found}))
    found = sorted(found, key=lambda region: region[most_cut].start)
    starts = np.array([[axis.start for axis in region] for region in found], np.int64)
    stops = np.array([[axis.stop for axis in region] for region in found], np.int64)
    ends = np.searchsorted(starts[:, most_cut], stops[:, most_cut])
    counts = ends - np.arange(len(found)) - 1
    if counts.sum() * starts.shape[1] > _MAX_COMPARISONS:
        raise Damage("it has too many slices to check")
    for i in np.flatnonzero(counts):
        near = slice(i + 1, ends[i])
        if ((starts[near] < stops[i]) & (starts[i] < stops[near])).all(1).any():
            raise Damage("its slices overlap")


def region_shape(region: Region) -> tuple[int, ...]:
    return tuple(axis.stop - axis.start for axis in region)


def _region(part: TensorSliceProto, shape: tuple[int, ...]) -> Region:
    if len(part.extent) != len(shape):
        raise Damage("one of its slices has another rank")
    region = []
    for extent, size in zip(part.extent, shape, strict=True):
        whole = not extent.HasField("length") or extent.length == -1
        stop = size if whole else extent.start + extent.length
        if not 0 <= extent.start <= stop <= size:
            raise Damage("one of its slices lies outside it")
        region.append(slice(extent.start, stop))
    return tuple(region)
