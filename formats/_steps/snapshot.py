"""The one copy of a state's tensors, made while the job waits, and the files that hold it."""

import functools
import mmap
import os
from collections.abc import Callable, Hashable, Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tfvfs._system import parallel_map
from tfvfs.formats._safetensors.header import build_header
from tfvfs.formats._safetensors.writing import in_shards, index_text
from tfvfs.formats._steps.marker import INDEX, MARKER, Marker
from tfvfs.formats._steps.tensors import bytes_of, checksums
from tfvfs.status import InvalidArgumentError, ResourceExhaustedError

SHARD_BYTES = 4 << 30

_PIECE = 16 << 20  # What one thread copies at a time.
_ALIGNMENT = 64
_THREADS = min(os.cpu_count() or 1, 8)

Place = tuple[object, ...]
"""The keys and indices that lead to a value."""


def refusal(place: Place, cause: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"cannot save state{''.join(f'[{k!r}]' for k in place)}: {cause}")


class Snapshot:
    """Tensors are added first, so that a refusal comes before any memory is spent."""

    def __init__(self) -> None:
        self._sources: dict[str, NDArray[Any]] = {}
        self._fills: dict[str, Callable[[NDArray[Any]], object]] = {}
        self._later: dict[str, Callable[[], bytes]] = {}
        self._tied: dict[Hashable, tuple[str, object]] = {}
        self._arrays: dict[str, NDArray[Any]] = {}
        self._parts: dict[str, list[bytes | memoryview]] = {}
        self._names = {"", "__metadata__"}

    def _name(self, place: Place) -> str:
        name = start = "/".join(map(str, place)).encode(errors="replace").decode() or "state"
        while name in self._names:
            name = f"{start}#{len(self._names)}"
            start += "#"
        self._names.add(name)
        return name

    def add(
        self,
        place: Place,
        source: NDArray[Any],
        fill: Callable[[NDArray[Any]], object] | None = None,
        tie: tuple[Hashable, object] | None = None,
    ) -> str:
        """Gives the tensor's name. With ``fill``, which writes the values, ``source`` only has the
        type and the shape. ``tie`` is a key for the memory, and what keeps that alive."""
        if tie and source.size and tie[0] in self._tied:
            return self._tied[tie[0]][0]
        self._sources[name := self._name(place)] = source
        if fill:
            self._fills[name] = fill
        if tie:
            self._tied[tie[0]] = name, tie[1]
        return name

    def add_later(self, place: Place, content: Callable[[], bytes]) -> str:
        """For a value that never changes, so that the job need not wait for its bytes."""
        self._later[name := self._name(place)] = content
        return name

    def copy(self) -> None:
        """Afterwards nothing here refers to the job's own tensors."""
        spaces = [-(-one.nbytes // _ALIGNMENT) * _ALIGNMENT for one in self._sources.values()]
        try:
            # NumPy would ask for huge pages, which a virtual machine can be slow to provide.
            block = mmap.mmap(-1, sum(spaces) or 1, mmap.MAP_PRIVATE)
            memory, at = np.frombuffer(block, np.uint8), 0
        except (OSError, OverflowError) as error:
            raise ResourceExhaustedError(f"there is no memory to copy the state: {error}") from None
        for (name, source), space in zip(self._sources.items(), spaces, strict=True):
            self._arrays[name] = np.ndarray(source.shape, source.dtype, memory, at)
            at += space
        for name, fill in self._fills.items():
            fill(self._arrays[name])
        list(parallel_map(_copy_all, self._batches(), _THREADS))
        self._sources, self._fills, self._tied = {}, {}, {}

    def _batches(self) -> Iterator[list[tuple[NDArray[Any], NDArray[Any]]]]:
        batch, size = [], 0
        for name, source in self._sources.items():
            for pair in () if name in self._fills else _pieces(self._arrays[name], source):
                batch.append(pair)
                if (size := size + pair[0].nbytes) >= _PIECE:
                    yield batch
                    batch, size = [], 0
        yield batch

    def files(self, structure: object) -> dict[str, Callable[[IO[bytes]], object]]:
        arrays, parts = self._arrays, self._parts
        for name, content in self._later.items():
            arrays[name] = np.frombuffer(content(), np.uint8)
        sizes = {name: array.nbytes for name, array in arrays.items()}
        shards = in_shards("state", sizes, SHARD_BYTES)
        for shard, names in shards.items():
            types = {name: (arrays[name].dtype.name, arrays[name].shape) for name in names}
            header, order = build_header(types, {})
            parts[shard] = [header, *(bytes_of(arrays[name]).data for name in order)]
        parts[INDEX] = [index_text(shards, sum(sizes.values()))]
        lengths = {name: sum(map(len, some)) for name, some in parts.items()}
        parts[MARKER] = [Marker("state", lengths, checksums(arrays), structure).text()]
        return {name: functools.partial(_write, some) for name, some in parts.items()}

    def release(self) -> None:
        """Frees the copy at once, though an error's traceback may still lead to ``files``."""
        self._arrays.clear()
        for parts in self._parts.values():
            parts.clear()


def _pieces(out: NDArray[Any], source: NDArray[Any]) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    if source.nbytes <= _PIECE:
        yield out, source
        return
    if source.flags.c_contiguous:
        out, source = bytes_of(out), bytes_of(source)
    rows = max(_PIECE * len(source) // source.nbytes, 1)
    yield from ((out[at : at + rows], source[at : at + rows]) for at in range(0, len(source), rows))


def _copy_all(pairs: list[tuple[NDArray[Any], NDArray[Any]]]) -> None:
    for out, source in pairs:
        np.copyto(out, source)


def _write(parts: list[bytes | memoryview], file: IO[bytes]) -> None:
    for part in parts:
        for start in range(0, len(part), _PIECE):
            file.write(part[start : start + _PIECE])
