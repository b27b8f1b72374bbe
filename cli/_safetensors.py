"""Writing tensors as a safetensors file: the length of a JSON header, the header, the data.

The library's own writer needs every tensor in memory at once.
"""

import json
import math
import re
import sys
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from tfvfs.cli._tensor_reading import batches, chunks, native_dtype
from tfvfs.formats import Checkpoint
from tfvfs.formats._dtypes import numpy_dtype
from tfvfs.status import InvalidArgumentError

_CODES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "complex64": "C64",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}
_NOT_UTF8 = re.compile(r"[\ud800-\udfff]")
_MAX_HEADER_BYTES = 100_000_000  # Readers refuse a larger one.


class Safetensors:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    def objection(self, name: str) -> str | None:
        """Why the tensor would not come back as it is, if it would not."""
        if name == "__metadata__" or _NOT_UTF8.search(name):
            return "its name is reserved, or is not UTF-8"
        stored = self._checkpoint._index.entry(name).dtype
        if numpy_dtype(stored) is None or self.dtype(name).name not in _CODES:
            return f"its type is {stored}"
        return None

    def dtype(self, name: str) -> np.dtype[Any]:
        """The type that a tensor of numbers is written as."""
        dtype = np.dtype(numpy_dtype(self._checkpoint._index.entry(name).dtype))
        return dtype if dtype.name in _CODES else native_dtype(dtype)

    def write(self, file: IO[bytes], names: list[str], advance: Callable[[int], None]) -> None:
        # With the widest types first, every tensor is aligned for a reader that maps the file.
        names = sorted(names, key=lambda name: -self.dtype(name).itemsize)
        header = self._header(names)
        file.write(len(header).to_bytes(8, "little") + header)
        for batch in batches(self._checkpoint, names):
            self._add(file, batch)
            advance(len(batch))

    def _header(self, names: list[str]) -> bytes:
        entries, end = {}, 0
        for name in names:
            dtype, shape = self.dtype(name), self._checkpoint._index.entry(name).shape
            start, end = end, end + math.prod(shape) * dtype.itemsize
            code = _CODES[dtype.name]
            entries[name] = {"dtype": code, "shape": shape, "data_offsets": [start, end]}
        header = json.dumps(entries, separators=(",", ":")).encode()
        if len(header) > _MAX_HEADER_BYTES:
            raise InvalidArgumentError("the list of tensors is too long for safetensors; use .npz")
        return header + b" " * (-len(header) % 8)

    def _add(self, file: IO[bytes], names: list[str]) -> None:
        arrays = self._checkpoint.read_all(names)
        for name in names:
            dtype = self.dtype(name)
            for chunk in chunks(arrays[name]):
                values = chunk.astype(dtype, copy=False)
                little = values if sys.byteorder == "little" else values.byteswap()
                file.write(little.view(np.uint8).data)
