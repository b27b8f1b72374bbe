"""How a shard lays out the elements of a tensor: numbers, strings and variants."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tfvfs.formats._coding import Damage, check_crc, extend_crc, mask_crc, read_varint, varint

ByteOrder = Literal["little", "big"]
Fill = Callable[[memoryview], int]
"""Fills a buffer with stored bytes, and returns their CRC."""
Write = Callable[[Any], object]

_CHUNK_BYTES = 1 << 20


def check_size(dtype: np.dtype[Any], count: int, size: int) -> None:
    """Refuse a stored size that cannot hold ``count`` elements."""
    if not (count <= size if dtype.hasobject else count * dtype.itemsize == size):
        raise Damage(f"its shape does not match its {size} bytes")


def read_numbers(out: NDArray[Any], fill: Fill, checksum: int | None, order: ByteOrder) -> None:
    """Numbers are stored as they lie in memory, so ``fill`` writes straight into ``out``."""
    target = out if out.flags.c_contiguous else np.empty(out.shape, out.dtype)
    raw = target.reshape(-1).view(np.uint8)
    crc = fill(raw.data)
    if checksum is not None:
        check_crc(crc, checksum)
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


def write_numbers(array: NDArray[Any], write: Write) -> int:
    """Each ``write_`` function writes little-endian, and returns the checksum for the index."""
    crc = 0
    little = array.dtype.isnative and sys.byteorder == "little"
    for chunk in _chunks(array):
        # A copy, so that the checksum fits the bytes even if another thread changes the array.
        copy = chunk.astype(array.dtype if little else array.dtype.newbyteorder("<"), order="C")
        raw = copy.reshape(-1).view(np.uint8).data
        crc = extend_crc(crc, raw)
        write(raw)
    return mask_crc(crc)


def _chunks(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Views of bounded size that hold the elements in C order, whatever the strides."""
    if array.nbytes <= _CHUNK_BYTES:
        yield array
    elif rows := _CHUNK_BYTES // (array.nbytes // len(array)):
        yield from (array[start : start + rows] for start in range(0, len(array), rows))
    else:
        for row in array:
            yield from _chunks(row)


def write_strings(strings: list[bytes], write: Write) -> int:
    lengths, fixed = bytearray(), bytearray()
    for length in map(len, strings):
        lengths += varint(length)
        fixed += length.to_bytes(8 if length >> 32 else 4, "little")
    crc = extend_crc(0, fixed)
    write(lengths)
    pending = bytearray(mask_crc(crc).to_bytes(4, "little"))
    for string in strings:
        pending += string
        if len(pending) >= _CHUNK_BYTES:
            crc = extend_crc(crc, pending)
            write(pending)
            pending = bytearray()
    write(pending)
    return mask_crc(extend_crc(crc, pending))


def write_variants(variants: list[bytes], write: Write) -> int:
    crc = 0
    for variant in variants:
        crc = extend_crc(extend_crc(crc, len(variant).to_bytes(8, "little")), variant)
        so_far = mask_crc(crc).to_bytes(4, "little")
        crc = extend_crc(crc, so_far)
        write(varint(len(variant)) + variant + so_far)
    return mask_crc(crc)
