"""Reading many runs of a shard's bytes: neighbours together, and large ones on several cores."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfvfs._system import Task, fault_in, parallel_map
from tfvfs.filesystems import RandomAccessFile
from tfvfs.formats._checkpoint.index import Piece
from tfvfs.formats._coding import Damage, extend_crc, join_crcs
from tfvfs.formats._dtypes import numpy_dtype
from tfvfs.status import CancelledError, ResourceExhaustedError, UnimplementedError

_CORES = min(os.cpu_count() or 1, 8)
_STEP = 256 << 10  # Small enough to be in the processor's cache when its CRC is taken.
_SEGMENT = 16 << 20  # What one thread takes at a time from a local shard.
_IN_FLIGHT = 64 << 20  # What the cache fetches ahead in one span, as 16 requests.
_ALIGNMENT, _ALIGNED_FROM = 64, 4096  # JAX copies an array that is not aligned so.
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
    """Neighbours that one thread reads. Remote ones are fetched together."""

    shard: int
    offset: int
    end: int
    reads: list[Read]
    wanted: bool = True
    """Cleared when the caller has given up, as at Ctrl-C: a remote span may be a whole shard."""

    @property
    def size(self) -> int:
        return self.end - self.offset


def allocate(prefix: str, name: str, type_name: str, shape: tuple[int, ...]) -> NDArray[Any]:
    start = f"cannot read tensor {name!r} of {prefix}"
    if (dtype := numpy_dtype(type_name)) is None:
        raise UnimplementedError(
            f"{start}: NumPy and the installed ml_dtypes have no type for {type_name}",
            filename=prefix,
        )
    try:
        if dtype.hasobject or (size := math.prod(shape) * dtype.itemsize) < _ALIGNED_FROM:
            return np.empty(shape, dtype)
        memory = np.empty(size + _ALIGNMENT, np.uint8)
        return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)
    except (MemoryError, ValueError) as error:
        raise ResourceExhaustedError(f"{start}: {error}", filename=prefix) from error


def plan(reads: Iterable[Read], remote: bool) -> tuple[list[Span], int]:
    """The spans in the order of their bytes, and how many to fetch at once."""
    spans: list[Span] = []
    for read in sorted(reads, key=lambda read: (read.piece.shard, read.piece.offset)):
        piece, end = read.piece, read.piece.offset + read.piece.size
        if (
            spans
            and (last := spans[-1]).shard == piece.shard
            and 0 <= piece.offset - last.end <= _GAP
            and (remote or end - last.offset <= _SEGMENT)
        ):
            last.reads.append(read)
            last.end = end
        else:
            spans.append(Span(piece.shard, piece.offset, end, [read]))
    if not remote:
        return spans, _CORES
    largest = max((span.size for span in spans), default=1)
    return spans, min(max(_IN_FLIGHT // largest, 1), 16)


@contextmanager
def opened(
    file: RandomAccessFile, span: Span, remote: bool
) -> Iterator[Callable[[int, memoryview], int]]:
    """A function that fills a buffer from an offset, and gives the CRC. Offsets must ascend."""
    if not remote:
        yield partial(fill_with_crc, file, False)
        return
    pieces = file.pieces(span.offset, span.size)
    with _faulting_in(span):
        yield _Arriving(pieces, span).fill
        next(pieces, None)  # A pass that has ended can be continued by the next lookup.


@contextmanager
def _faulting_in(span: Span) -> Iterator[None]:
    """Spends the wait for the network on the arrays' page faults, in another thread."""
    over = False

    def work() -> None:
        for out in (read.out for read in span.reads):
            if out.nbytes >= _STEP // 4 and out.flags.c_contiguous and not out.dtype.hasobject:
                raw = out.reshape(-1).view("u1").data
                for start in range(0, len(raw), _SEGMENT):
                    if over:
                        return
                    fault_in(raw[start : start + _SEGMENT])

    task = Task(work)
    if span.size >= _SEGMENT:
        task.start()
    try:
        yield
    finally:
        over = True
        task.settle()


class _Arriving:
    """Copies a span's bytes to their arrays while the rest is still on its way."""

    def __init__(self, pieces: Iterator[memoryview], span: Span) -> None:
        self._pieces, self._span = pieces, span
        self._piece, self._start = memoryview(b""), span.offset

    def fill(self, offset: int, buffer: memoryview) -> int:
        crc = done = 0
        while done < len(buffer):
            at = offset + done - self._start
            if part := self._piece[at : at + len(buffer) - done]:
                buffer[done : done + len(part)] = part
                crc = extend_crc(crc, buffer[done : done + len(part)])
                done += len(part)
            elif not self._span.wanted:
                raise CancelledError("the read was given up")
            elif piece := next(self._pieces, None):
                self._piece, self._start = piece, self._start + len(self._piece)
            else:
                raise Damage("it ends before the tensor does")
        return crc


def _fill(file: RandomAccessFile, offset: int, buffer: memoryview) -> None:
    if file.read_into(offset, buffer) != len(buffer):
        raise Damage("it ends before the tensor does")


def fill_with_crc(file: RandomAccessFile, remote: bool, offset: int, buffer: memoryview) -> int:
    if remote or len(buffer) <= _STEP:
        _fill(file, offset, buffer)
        return extend_crc(0, buffer)

    def segment(first: int) -> int:
        crc = 0
        for start in range(first, min(first + _SEGMENT, len(buffer)), _STEP):
            _fill(file, offset + start, part := buffer[start : start + _STEP])
            crc = extend_crc(crc, part)
        return crc

    if len(buffer) <= _SEGMENT:
        return segment(0)
    crc, starts = 0, range(0, len(buffer), _SEGMENT)
    for start, part_crc in zip(starts, parallel_map(segment, starts, _CORES), strict=True):
        crc = join_crcs(crc, part_crc, min(_SEGMENT, len(buffer) - start))
    return crc
