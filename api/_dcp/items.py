"""One item of a load's plan: the bytes that it needs, and how they get into its tensor."""

import io
import math
from typing import Any

import numpy as np
import torch
from torch.distributed.checkpoint import DefaultLoadPlanner
from torch.distributed.checkpoint.planner import LoadItemType

from tfvfs._dcp.layout import BLOCK, FORMAT, checksums
from tfvfs._dcp.writing import is_dense
from tfvfs.status import InvalidArgumentError


class Item:
    """``stored`` is the metadata of the whole tensor. Where our writer has told where the elements
    lie, only those that are asked for are read. Otherwise the whole item is."""

    def __init__(self, request: Any, info: Any, stored: Any) -> None:
        self.request, self.info = request, info
        told: Any = getattr(info, "tfvfs", None)
        told = told if told and told[0] == FORMAT else (None,) * 4
        start, length = told[1:3]
        self._checksums: bytes | None = told[3]
        self._shape = None if start is None else _shape_of(request.storage_index, stored)
        self._target: Any = None
        if self._shape is not None:
            self._dtype = stored.properties.dtype
        if self._shape is None or math.prod(self._shape) * self._dtype.itemsize != length:
            self._checksums = self._checksums if start is None else None
            self._shape, start, length = None, info.offset, info.length
        self._start, self._length, self._wanted = start, length, range(length)
        if self._shape is not None and math.prod(request.lengths):
            self._strides = [math.prod(self._shape[at + 1 :]) for at in range(len(self._shape))]
            first = sum(map(math.prod, zip(request.storage_offsets, self._strides, strict=True)))
            span = 1 + sum((n - 1) * s for n, s in zip(request.lengths, self._strides, strict=True))
            size = self._dtype.itemsize
            self._wanted = range(first * size, (first + span) * size)
        elif self._shape is not None:
            self._wanted = range(0)

    def allocate(self, planner: Any, taken: set[int]) -> int:
        """Gives the bytes of its buffers. ``taken`` has the memory that others are read into."""
        wanted = self._wanted
        if self._shape is not None and _is_plain(planner):
            target = planner.resolve_tensor(self.request).detach()
            fits = target.shape == self.request.lengths and target.dtype == self._dtype
            if fits and _is_writable(target, len(wanted)) and target.data_ptr() not in taken:
                taken.add(target.data_ptr())
                self._target = target
        if self._target is None:
            self._content = np.empty(len(wanted), np.uint8)
        else:
            self._content = self._target.view(-1).view(torch.uint8).numpy()
        # A checksum covers a whole block.
        before, after = wanted.start % BLOCK, min(-wanted.stop % BLOCK, self._length - wanted.stop)
        self._pieces = [memoryview(bytearray(before)), self._content.data]
        self._pieces.append(memoryview(bytearray(after)))
        return before + after + len(wanted) * (self._target is None)

    def ranges(self) -> list[tuple[int, memoryview]]:
        found, at = [], self._start + self._wanted.start - len(self._pieces[0])
        for piece in filter(None, self._pieces):
            found.append((at, piece))
            at += len(piece)
        return found

    def is_intact(self) -> bool:
        if self._checksums is None:
            return True
        return bool(
            self._checksums.startswith(checksums(self._pieces), self._wanted.start // BLOCK * 4)
        )

    def deliver(self, planner: Any, transforms: Any) -> None:
        request, target = self.request, self._target
        if request.type == LoadItemType.BYTE_IO:
            planner.load_bytes(request, self._stream(transforms))
        else:
            if target is None:
                source, target = self._tensor(transforms), planner.resolve_tensor(request).detach()
                if target.shape != source.shape:
                    raise InvalidArgumentError(
                        f"cannot load {request.storage_index.fqn!r}: the shape is "
                        f"{list(source.shape)}, and that of its target {list(target.shape)}"
                    )
                target.copy_(source)
            planner.commit_tensor(request, target)
        del self._content, self._pieces

    def _stream(self, transforms: Any) -> io.BytesIO:
        stream = io.BytesIO(self._content.data)
        if names := getattr(self.info, "transform_descriptors", None):
            return io.BytesIO(
                transforms.transform_load_stream(self.request, names, stream).read(-1)
            )
        return stream

    def _tensor(self, transforms: Any) -> Any:
        lengths = self.request.lengths
        if self._shape is not None:
            if not self._wanted:
                return torch.empty(lengths, dtype=self._dtype)
            elements = torch.from_numpy(self._content).view(self._dtype)
            return elements.as_strided(lengths, self._strides)
        tensor = torch.load(self._stream(transforms), map_location="cpu", weights_only=True)
        for dimension, (start, n) in enumerate(
            zip(self.request.storage_offsets, lengths, strict=True)
        ):
            tensor = tensor.narrow(dimension, start, n) if n < tensor.size(dimension) else tensor
        return tensor


def _shape_of(index: Any, stored: Any) -> tuple[int, ...] | None:
    """That of the chunk which the item was saved as."""
    chunks = getattr(stored, "chunks", [])
    hinted = chunks[index.index : index.index + 1] if index.index is not None else []
    return next((tuple(c.sizes) for c in (*hinted, *chunks) if c.offsets == index.offset), None)


def _is_plain(planner: Any) -> bool:
    """Another planner may expect each tensor to be committed before the next is resolved."""
    names = ("resolve_tensor", "transform_tensor", "commit_tensor")
    return all(getattr(type(planner), n, None) is getattr(DefaultLoadPlanner, n) for n in names)


def _is_writable(tensor: Any, size: int) -> bool:
    """Whether its memory is exactly ``size`` bytes of elements in C order."""
    if not (is_dense(tensor) and tensor.is_cpu) or tensor.is_conj() or tensor.is_neg():
        return False
    return bool(tensor.is_contiguous() and tensor.nbytes == size and tensor.view(-1).stride(0) == 1)
