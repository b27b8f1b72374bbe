"""The varints and checksums that TensorFlow's binary formats share."""

from typing import Any

import crc32c


class Damage(Exception):
    """Bytes that break their format. Whoever knows the file's name turns this into DATA_LOSS."""


def read_varint(data: bytes | memoryview, position: int) -> tuple[int, int]:
    """The number at ``position``, and the position after it."""
    value = 0
    for count, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, position + count + 1
    raise Damage("a number in it has no end")


def extend_crc(crc: int, buffer: Any) -> int:
    """The CRC32C of what gave ``crc``, followed by ``buffer``. That of nothing is 0."""
    return crc32c.crc32c(buffer, crc)


def mask_crc(crc: int) -> int:
    """A CRC as files store it: scrambled, because a CRC of data that holds CRCs is weak."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def check_crc(crc: int, stored: int) -> None:
    if mask_crc(crc) != stored:
        raise Damage("its checksum does not match")
