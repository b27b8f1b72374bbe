"""Going through a checkpoint's tensors, and through a tensor's elements, in bounded memory."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfvfs.formats import Checkpoint

_BATCH_BYTES = 8 << 20
_CHUNK_ELEMENTS = 1 << 18


def batches(checkpoint: Checkpoint, names: Iterable[str]) -> Iterator[list[str]]:
    """A large tensor by itself, and small ones together, so that they share requests."""
    batch: list[str] = []
    total = 0
    for name in names:
        size = checkpoint._index.entry(name).size
        if batch and total + size > _BATCH_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(name)
        total += size
    if batch:
        yield batch


def chunks(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    flat = array.reshape(-1)
    for start in range(0, flat.size, _CHUNK_ELEMENTS):
        yield flat[start : start + _CHUNK_ELEMENTS]


def native_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """A type of NumPy's own that holds each value exactly."""
    if dtype.type.__module__ == "numpy":
        return np.dtype(dtype.type)
    if "float" in dtype.name:
        return np.dtype(np.float32)
    return np.dtype(np.uint8 if dtype.name.startswith("u") else np.int8)
