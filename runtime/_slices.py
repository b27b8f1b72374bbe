"""The text by which save and restore ops name a part of a tensor: "4 5 0,2:-"."""

from collections.abc import Iterable

import numpy as np

from tfvfs.runtime._values import Array
from tfvfs.status import InvalidArgumentError, UnimplementedError


def parse_slice(text: str) -> tuple[tuple[int, ...], tuple[slice, ...]]:
    """The shape of the whole, and the part."""
    *sizes, extents = text.split()
    shape, region = tuple(map(int, sizes)), []
    for size, extent in zip(shape, extents.split(":"), strict=True):
        start, length = (0, size) if extent == "-" else map(int, extent.split(","))
        if not 0 <= start <= start + length <= size:
            raise InvalidArgumentError(f"the slice {text!r} does not lie in its tensor")
        region.append(slice(start, start + length))
    return shape, tuple(region)


def assemble(parts: Iterable[tuple[str, str, Array]]) -> dict[str, Array]:
    """Whole tensors, from each name, slice and array. TensorFlow restores any slice of a whole."""
    whole: dict[str, Array] = {}
    covered: dict[str, Array] = {}
    for name, text, array in parts:
        if name in whole and not (text and name in covered):
            raise InvalidArgumentError(f"the tensor {name!r} is saved twice")
        if not text:
            whole[name] = array
            continue
        shape, region = parse_slice(text)
        if name not in whole:
            whole[name], covered[name] = np.empty(shape, array.dtype), np.zeros(shape, bool)
        if whole[name].shape != shape or whole[name][region].shape != array.shape:
            raise InvalidArgumentError(f"a part of {name!r} does not fit its slice {text!r}")
        whole[name][region], covered[name][region] = array, True
    for name, mask in covered.items():
        if not mask.all():
            raise UnimplementedError(f"one op saves only a part of {name!r}; use Session.save")
    return whole
