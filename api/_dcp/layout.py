"""What our writer adds to DCP's own format, which PyTorch's reader passes over.

A data file has its writer's id in its name, so no save writes over another's. Each item's entry in
``.metadata`` gets an attribute ``tfvfs``, which in format 1 is ``(1, start, length, checksums)``.
For a dense tensor, that range of the file holds its elements in C order; for anything else it is
the whole item, and ``start`` is None. ``checksums`` has the CRC32C of each 128 KiB of the range, as
big-endian words.
"""

from collections.abc import Iterable

from crc32c import crc32c

FORMAT = 1
METADATA = ".metadata"
BLOCK = 128 << 10


def checksums(pieces: Iterable[memoryview]) -> bytes:
    found, crc, room = bytearray(), 0, BLOCK
    for piece in pieces:
        while piece:
            part, piece = piece[:room], piece[room:]
            crc, room = crc32c(part, crc), room - len(part)
            if not room:
                found += crc.to_bytes(4)
                crc, room = 0, BLOCK
    return bytes(found) + (crc.to_bytes(4) if room < BLOCK else b"")


def metadata_name(rank: int | None) -> str:
    """Without collectives, each rank has its own."""
    return METADATA if rank is None else f"__{rank}{METADATA}"
