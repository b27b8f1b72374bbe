"""How a shard lays out the elements of a tensor: numbers, strings and variants."""

import sys
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tfvfs.formats._coding import Damage, check_crc, extend_crc, read_varint

ByteOrder = Literal["little", "big"]
Fill = Callable[[memoryview], None]


def check_size(dtype: np.dtype[Any], count: int, size: int) -> None:
    """Refuse a stored size that cannot hold ``count`` elements."""
    if not (count <= size if dtype.hasobject else count * dtype.itemsize == size):
        raise Damage(f"its shape does not match its {size} bytes")


def read_numbers(out: NDArray[Any], fill: Fill, checksum: int, order: ByteOrder) -> None:
    """Numbers are stored as they lie in memory, so ``fill`` writes straight into ``out``."""
    target = out if out.flags.c_contiguous else np.empty(out.shape, out.dtype)
    raw = target.reshape(-1).view(np.uint8)
    fill(raw.data)
    check_crc(extend_crc(0, raw.data), checksum)
    if order != sys.byteorder:
        width = out.itemsize // 2 if out.dtype.kind == "c" else out.itemsize
        raw.view(f"u{width}").byteswap(inplace=True)
    if target is not out:
        out[...] = target


def split_strings(data: memoryview, count: int, checksum: int, order: ByteOrder) -> list[bytes]:
    """Strings are all their lengths, a checksum of those, then all their bytes."""
    lengths, position = [], 0
    for _ in range(count):
        length, position = read_varint(data, position)
        lengths.append(length)
    if position + 4 + sum(lengths) != len(data):
        raise Damage("the lengths of its strings do not add up")
    # The checksums cover each length as a fixed-width number, not as the varint that is stored.
    fixed = bytearray()
    for length in lengths:
        fixed += length.to_bytes(8 if length >> 32 else 4, order)
    crc = extend_crc(0, fixed)
    check_crc(crc, int.from_bytes(data[position : position + 4], order))
    check_crc(extend_crc(crc, data[position:]), checksum)
    position += 4
    strings = []
    for length in lengths:
        strings.append(bytes(data[position : position + length]))
        position += length
    return strings


def split_variants(data: memoryview, count: int, checksum: int, order: ByteOrder) -> list[bytes]:
    """Each variant is a length, a serialized VariantTensorDataProto and the checksum so far."""
    variants, position, crc = [], 0, 0
    for _ in range(count):
        length, start = read_varint(data, position)
        end, position = start + length, start + length + 4
        if position > len(data):
            raise Damage("the lengths of its elements do not add up")
        crc = extend_crc(extend_crc(crc, length.to_bytes(8, order)), data[start:end])
        check_crc(crc, int.from_bytes(data[end:position], order))
        crc = extend_crc(crc, data[end:position])
        variants.append(bytes(data[start:end]))
    if position != len(data):
        raise Damage("the lengths of its elements do not add up")
    check_crc(crc, checksum)
    return variants
