"""LevelDB's sorted table, the container of a checkpoint's index and of a V1 checkpoint.

A table is its data blocks, a block of metadata, a block that lists the data blocks, and a footer
that points to the last two. A block is followed by its compression type and a checksum.
"""

import struct
from collections.abc import Callable, Iterator, Mapping

import cramjam

from tfvfs.formats._coding import (
    Damage,
    check_crc,
    extend_crc,
    mask_crc,
    read_varint,
    shared_length,
    varint,
)

MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER = 48
_TRAILER = 5
_PLAIN, _SNAPPY = 0, 1
# Snappy cannot do better than 64 bytes from 3.
MAX_SNAPPY_RATIO = 22
# Keys share prefixes. TensorFlow spells out every 16th key, so its keys grow at most 16 times.
# The ratio is to a block's stored size, so that it does not multiply with Snappy's.
_MAX_KEY_RATIO = 256
_RESTART_EVERY = 16
_BLOCK_BYTES = 256 << 10


Source = Callable[[int, int], bytes | memoryview]
"""Gives that many bytes of the table from an offset."""
Handle = tuple[int, int]
"""The offset and the stored size of a block."""


def read_table(data: bytes) -> dict[bytes, bytes]:
    """Every key and value, in key order, with every checksum checked."""

    def source(offset: int, size: int) -> memoryview:
        return memoryview(data)[offset : offset + size]

    table: dict[bytes, bytes] = {}
    last_key = None
    for _, handle in list_blocks(source, len(data)):
        for key, value in read_block(source, handle):
            if last_key is not None and key <= last_key:
                raise Damage("its keys are out of order")
            table[key], last_key = value, key
    return table


def list_blocks(source: Source, length: int) -> list[tuple[bytes, Handle]]:
    """Each data block, under a key that is no lower than its own and lower than the next one's."""
    footer = bytes(source(length - _FOOTER, _FOOTER)) if length >= _FOOTER else b""
    if not footer.endswith(MAGIC):
        raise Damage("its footer is missing")
    _, _, position = _read_handle(footer, 0)
    offset, size, _ = _read_handle(footer, position)
    # No checksum covers the footer.
    if offset + size + _TRAILER != length - _FOOTER:
        raise Damage("its footer does not match its length")
    blocks, last_end = [], 0
    for key, handle in read_block(source, (offset, size)):
        offset, size, _ = _read_handle(handle, 0)
        if offset < last_end:
            raise Damage("its blocks overlap")
        if (last_end := offset + size + _TRAILER) > length - _FOOTER:
            raise Damage("a block lies past its end")
        blocks.append((key, (offset, size)))
    return blocks


def read_block(source: Source, handle: Handle) -> Iterator[tuple[bytes, bytes]]:
    offset, size = handle
    return _entries(_unpacked(memoryview(source(offset, size + _TRAILER)), size), size)


def _read_handle(data: bytes, position: int) -> tuple[int, int, int]:
    offset, position = read_varint(data, position)
    size, position = read_varint(data, position)
    return offset, size, position


def _unpacked(stored: memoryview, size: int) -> bytes:
    check_crc(extend_crc(0, stored[: size + 1]), int.from_bytes(stored[size + 1 :], "little"))
    block, compression = bytes(stored[:size]), stored[size]
    if compression == _PLAIN:
        return block
    if compression != _SNAPPY:
        raise Damage(f"a block has the unknown compression type {compression}")
    if read_varint(block, 0)[0] > size * MAX_SNAPPY_RATIO:
        raise Damage("a compressed block claims an impossible length")
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise Damage("a block does not decompress") from error


def _entries(block: bytes, stored_size: int) -> Iterator[tuple[bytes, bytes]]:
    # A block ends with offsets for binary search and their count; a full scan needs neither.
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    if end < 0:
        raise Damage("a block is too short")
    key, position, budget = b"", 0, stored_size * _MAX_KEY_RATIO
    while position < end:
        shared, position = read_varint(block, position)
        unshared, position = read_varint(block, position)
        value_size, position = read_varint(block, position)
        value_start = position + unshared
        budget -= shared
        if shared > len(key) or value_start + value_size > end:
            raise Damage("an entry does not fit its block")
        if budget < 0:
            raise Damage(f"its keys expand more than {_MAX_KEY_RATIO} times")
        key = key[:shared] + block[position:value_start]
        position = value_start + value_size
        yield key, block[value_start:position]


def build_table(items: Mapping[bytes, bytes]) -> bytes:
    """The file that ``read_table`` reads as ``items``, with no compression."""
    out = bytearray()

    def append(entries: list[tuple[bytes, bytes]], restart_every: int) -> bytes:
        block = _build_block(entries, restart_every)
        handle = varint(len(out)) + varint(len(block))
        block.append(_PLAIN)
        out.extend(block + mask_crc(extend_crc(0, block)).to_bytes(4, "little"))
        return handle

    handles, pending, size = [], [], 0
    for count, (key, value) in enumerate(sorted(items.items()), 1):
        pending.append((key, value))
        size += len(key) + len(value)
        if size >= _BLOCK_BYTES or count == len(items):
            handles.append((key, append(pending, _RESTART_EVERY)))
            pending, size = [], 0
    footer = append([], 1) + append(handles, 1)
    return bytes(out) + footer.ljust(_FOOTER - len(MAGIC), b"\0") + MAGIC


def _build_block(entries: list[tuple[bytes, bytes]], restart_every: int) -> bytearray:
    block, restarts, previous = bytearray(), [0], b""
    for count, (key, value) in enumerate(entries):
        if count and count % restart_every == 0:
            restarts.append(len(block))
            previous = b""
        shared = shared_length(previous, key)
        block += varint(shared) + varint(len(key) - shared) + varint(len(value))
        block += key[shared:] + value
        previous = key
    return block + struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
