"""LevelDB's sorted table, the container of a checkpoint's index.

A table is its data blocks, a block of metadata, a block that lists the data blocks, and a footer
that points to the last two. A block is followed by its compression type and a checksum.
"""

from collections.abc import Iterator

import cramjam

from tfvfs.formats._coding import Damage, check_crc, extend_crc, read_varint

MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER = 48
_TRAILER = 5
_PLAIN, _SNAPPY = 0, 1
# Snappy cannot do better than 64 bytes from 3.
_MAX_SNAPPY_RATIO = 22
# Keys share prefixes. TensorFlow spells out every 16th key, so its keys grow at most 16 times.
_MAX_KEY_RATIO = 256


def read_table(data: bytes) -> dict[bytes, bytes]:
    """Every key and value, in key order, with every checksum checked."""
    if len(data) < _FOOTER or not data.endswith(MAGIC):
        raise Damage("its footer is missing")
    body, footer = memoryview(data)[:-_FOOTER], data[-_FOOTER:]
    _, _, position = _read_handle(footer, 0)
    offset, size, _ = _read_handle(footer, position)
    # No checksum covers the footer.
    if offset + size + _TRAILER != len(body):
        raise Damage("its footer does not match its length")

    table: dict[bytes, bytes] = {}
    last_key, last_end = None, 0
    for _, handle in _entries(_read_block(body, offset, size)):
        offset, size, _ = _read_handle(handle, 0)
        if offset < last_end:
            raise Damage("its blocks overlap")
        last_end = offset + size + _TRAILER
        for key, value in _entries(_read_block(body, offset, size)):
            if last_key is not None and key <= last_key:
                raise Damage("its keys are out of order")
            table[key], last_key = value, key
    return table


def _read_handle(data: bytes, position: int) -> tuple[int, int, int]:
    offset, position = read_varint(data, position)
    size, position = read_varint(data, position)
    return offset, size, position


def _read_block(body: memoryview, offset: int, size: int) -> bytes:
    end = offset + size
    if end + _TRAILER > len(body):
        raise Damage("a block lies past its end")
    stored = int.from_bytes(body[end + 1 : end + _TRAILER], "little")
    check_crc(extend_crc(0, body[offset : end + 1]), stored)
    block, compression = bytes(body[offset:end]), body[end]
    if compression == _PLAIN:
        return block
    if compression != _SNAPPY:
        raise Damage(f"a block has the unknown compression type {compression}")
    if read_varint(block, 0)[0] > size * _MAX_SNAPPY_RATIO:
        raise Damage("a compressed block claims an impossible length")
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise Damage("a block does not decompress") from error


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    # A block ends with offsets for binary search and their count; a full scan needs neither.
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    if end < 0:
        raise Damage("a block is too short")
    key, position, budget = b"", 0, len(block) * _MAX_KEY_RATIO
    while position < end:
        shared, position = read_varint(block, position)
        unshared, position = read_varint(block, position)
        value_size, position = read_varint(block, position)
        value_start = position + unshared
        budget -= shared
        if shared > len(key) or value_start + value_size > end or budget < 0:
            raise Damage("an entry does not fit its block")
        key = key[:shared] + block[position:value_start]
        position = value_start + value_size
        yield key, block[value_start:position]
