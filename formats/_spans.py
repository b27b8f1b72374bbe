"""Reading many runs of a shard's bytes: neighbours together, and large ones on several cores."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from tfvfs.filesystems import RandomAccessFile
from tfvfs.filesystems._tasks import parallel_map
from tfvfs.formats._coding import Damage, extend_crc, join_crcs
from tfvfs.formats._index import Piece

_CORES = min(os.cpu_count() or 1, 8)
_STEP = 256 << 10  # Small enough to be in the processor's cache when its CRC is taken.
_SEGMENT = 16 << 20  # What one thread takes at a time from a local shard.
_REMOTE_SPAN = 64 << 20  # The cache fetches this as 16 requests at once.
_GAP = 256 << 10  # Cheaper to fetch and drop than another request.


@dataclass(frozen=True)
class Read:
    """A piece of a tensor, and the array that it goes to."""

    name: str
    dtype: str
    piece: Piece
    out: NDArray[Any]


@dataclass
class Span:
    """Neighbours that one thread reads. Remote ones are fetched together, through a buffer."""

    shard: int
    offset: int
    end: int
    reads: list[Read]

    @property
    def size(self) -> int:
        return self.end - self.offset


def plan(reads: Iterable[Read], remote: bool) -> tuple[list[Span], int]:
    """The spans in the order of their bytes, and how many to fetch at once."""
    most = _REMOTE_SPAN if remote else _SEGMENT
    spans: list[Span] = []
    for read in sorted(reads, key=lambda read: (read.piece.shard, read.piece.offset)):
        piece, end = read.piece, read.piece.offset + read.piece.size
        if (
            spans
            and (last := spans[-1]).shard == piece.shard
            and max(piece.size, last.reads[0].piece.size) < most // 2
            and 0 <= piece.offset - last.end <= _GAP
            and end - last.offset <= most
        ):
            last.reads.append(read)
            last.end = end
        else:
            spans.append(Span(piece.shard, piece.offset, end, [read]))
    if not remote:
        return spans, _CORES
    largest = max((span.size for span in spans), default=1)
    return spans, min(max(most // largest, 1), 16)


def fill(file: RandomAccessFile, offset: int, buffer: memoryview) -> None:
    if file.read_into(offset, buffer) != len(buffer):
        raise Damage("it ends before the tensor does")


def fill_with_crc(file: RandomAccessFile, remote: bool, offset: int, buffer: memoryview) -> int:
    if remote or len(buffer) <= _STEP:
        fill(file, offset, buffer)
        return extend_crc(0, buffer)

    def segment(first: int) -> int:
        crc = 0
        for start in range(first, min(first + _SEGMENT, len(buffer)), _STEP):
            fill(file, offset + start, part := buffer[start : start + _STEP])
            crc = extend_crc(crc, part)
        return crc

    if len(buffer) <= _SEGMENT:
        return segment(0)
    crc, starts = 0, range(0, len(buffer), _SEGMENT)
    for start, part_crc in zip(starts, parallel_map(segment, starts, _CORES), strict=True):
        crc = join_crcs(crc, part_crc, min(_SEGMENT, len(buffer) - start))
    return crc
