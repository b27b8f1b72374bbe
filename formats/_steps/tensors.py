"""The tensors of a saved state: safetensors, with the marker's checksums."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfvfs._system import parallel_map
from tfvfs.formats._checkpoint.index import Entry
from tfvfs.formats._coding import extend_crc
from tfvfs.formats._paths import join
from tfvfs.formats._safetensors.reading import Safetensors
from tfvfs.formats._searching import FileSearch
from tfvfs.formats._steps.marker import INDEX, MARKER, Marker, read_marker
from tfvfs.status import DataLossError


def bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    """A view of a contiguous array."""
    return array.reshape(-1).view(np.uint8)


def checksums(arrays: dict[str, NDArray[Any]]) -> dict[str, int]:
    is_large = sum(array.nbytes for array in arrays.values()) > len(arrays) << 20
    each = (bytes_of(array) for array in arrays.values())
    found = parallel_map(_crc, each, 4) if is_large else map(_crc, each)
    return dict(zip(arrays, found, strict=True))


def _crc(raw: NDArray[np.uint8]) -> int:
    return extend_crc(0, raw.data)


def find_marker(folder: str, files: FileSearch) -> Marker | None:
    if (file := files.open(uri := join(folder, MARKER))) is None:
        return None
    with file:
        return read_marker(uri, file)


def _places(node: Any, place: tuple[object, ...] = ()) -> Iterator[tuple[str, str]]:
    """Each tensor's place in a stored structure, and the name that it is stored under."""
    if isinstance(node, list):
        node = {"items": node}
    if not isinstance(node, dict):
        return
    if "tensor" in node:
        yield "/".join(map(str, place)), node["tensor"]
    for key, inner in node.get("pairs") or enumerate(node.get("items", ())):
        if not isinstance(key, dict):
            yield from _places(inner, (*place, key))


class StepTensors(Safetensors):
    """Tied weights are stored once, and have a name for each of their places."""

    format = "run"

    def __init__(self, folder: str, marker: Marker, files: FileSearch) -> None:
        if (file := files.open(uri := join(folder, INDEX))) is None:
            files.raise_if_denied("an index", uri)
            raise DataLossError(f"the step {folder} has lost {INDEX}", filename=uri)
        with file:
            super().__init__(uri, file, files)
        self.prefix, self.marker = folder, marker
        if self.keys.keys() != marker.checksums.keys():
            raise DataLossError(f"{uri} is damaged: it lists other tensors", filename=uri)
        places = _places(marker.state)
        self._ties = {n: one for n, one in places if n and n not in self.keys and one in self.keys}
        tied = {name: self.keys[stored] for name, stored in self._ties.items()}
        self.keys = dict(sorted((self.keys | tied).items()))

    def entry(self, name: str) -> Entry:
        return super().entry(self._ties.get(name, name))

    def read(self, names: Iterable[str]) -> dict[str, NDArray[Any]]:
        stored = {name: self._ties.get(name, name) for name in names}
        arrays = super().read(dict.fromkeys(stored.values()))
        for name, found in checksums(arrays).items():
            if found != self.marker.checksums[name]:
                uri = self.uris[self.keys[name]]
                raise DataLossError(
                    f"tensor {name!r} in {uri} does not match its checksum; load another step",
                    filename=uri,
                )
        return {name: arrays[one] for name, one in stored.items()}
