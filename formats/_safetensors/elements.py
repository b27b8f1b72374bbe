"""How safetensors lays out elements: little-endian, in C order, and packed if they are narrow."""

from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tfvfs.formats._checkpoint.elements import write_numbers
from tfvfs.formats._safetensors.header import PACKED_BITS

_CHUNK_ELEMENTS = 1 << 20


def unpack(packed: NDArray[np.uint8], bits: int, skip_bits: int, out: NDArray[Any]) -> None:
    """ml_dtypes keeps each narrow element in the low bits of a byte of its own."""
    flat = out.reshape(-1).view(np.uint8)
    for start in range(0, flat.size, _CHUNK_ELEMENTS):
        part = flat[start : start + _CHUNK_ELEMENTS]
        raw = packed[start * bits // 8 :][: part.size * bits // 8 + 2]
        each = np.unpackbits(raw, bitorder="little")[skip_bits:][: part.size * bits]
        part[:] = np.packbits(each.reshape(-1, bits), axis=1, bitorder="little")[:, 0]


def write_elements(array: NDArray[Any], file: IO[bytes]) -> None:
    if (bits := PACKED_BITS.get(array.dtype.name)) is None:
        write_numbers(array, file.write)
        return
    flat = array.reshape(-1).view(np.uint8)
    for start in range(0, flat.size, _CHUNK_ELEMENTS):
        part = flat[start : start + _CHUNK_ELEMENTS, None]
        each = np.unpackbits(part, axis=1, count=bits, bitorder="little")
        file.write(np.packbits(each, bitorder="little").data)
