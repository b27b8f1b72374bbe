"""The varints and checksums that TensorFlow's binary formats share."""

import functools
import sys
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

import crc32c

# CRC32C's polynomial, and the polynomial 1, with the lowest power in the highest bit.
_POLYNOMIAL, _ONE = 0x82F63B78, 1 << 31
_MASK_DELTA = 0xA282EAD8


class Damage(Exception):
    """Bytes that break their format. Whoever knows the file's name turns this into DATA_LOSS."""


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """How many items the two start with in common."""
    differing = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def read_varint(data: bytes | memoryview, position: int) -> tuple[int, int]:
    """The number at ``position``, and the position after it."""
    value = 0
    for count, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, position + count + 1
    raise Damage("a number in it has no end")


def varint(value: int) -> bytes:
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def extend_crc(crc: int, buffer: Any) -> int:
    """The CRC32C of what gave ``crc``, followed by ``buffer``. That of nothing is 0."""
    return crc32c.crc32c(buffer, crc)


def join_crcs(first: int, second: int, second_size: int) -> int:
    """The CRC32C of two runs of bytes, one after the other, from the CRC of each."""
    return _multiply(first, _power_of_x(8 * second_size)) ^ second


@functools.lru_cache(256)
def _power_of_x(exponent: int) -> int:
    if not exponent:
        return _ONE
    root = _power_of_x(exponent // 2)
    return _multiply(_multiply(root, root), _ONE >> exponent % 2)


def _multiply(a: int, b: int) -> int:
    product = 0
    for power in range(32):
        if a & _ONE >> power:
            product ^= b
        b = b >> 1 ^ (_POLYNOMIAL if b & 1 else 0)
    return product


def mask_crc(crc: int) -> int:
    """A CRC as files store it: scrambled, because a CRC of data that holds CRCs is weak."""
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def are_masked(crcs: Iterable[int], stored: list[int]) -> bool:
    """Whether ``mask_crc`` of each CRC is the stored one.

    They are masked at once, as 64-bit lanes of one integer: NumPy would cost more to import than
    it saves.
    """
    lanes = int.from_bytes(array("Q", crcs), sys.byteorder)
    ones = int.from_bytes(array("Q", [1]) * len(stored), sys.byteorder)
    low = ones * 0xFFFFFFFF
    rotated = (lanes | lanes << 32) >> 15 & low
    masked = (rotated + ones * _MASK_DELTA) & low
    return masked == int.from_bytes(array("Q", stored), sys.byteorder)


def check_crc(crc: int, stored: int) -> None:
    if mask_crc(crc) != stored:
        raise Damage("its checksum does not match")
