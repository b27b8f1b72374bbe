"""One version of a safetensors file, or of the shards that an index lists, and its tensors."""

import json
import math
import re
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfvfs._system import is_plain, parallel_map
from tfvfs.filesystems import RandomAccessFile
from tfvfs.formats._checkpoint.index import Entry
from tfvfs.formats._checkpoint.pinned import PinnedFiles
from tfvfs.formats._checkpoint.spans import allocate
from tfvfs.formats._file_types import Kind, identify, wrong_kind
from tfvfs.formats._paths import join, split
from tfvfs.formats._safetensors.elements import unpack
from tfvfs.formats._safetensors.header import (
    MAX_HEADER_BYTES,
    PACKED_BITS,
    bits_of,
    read_header,
    without_repeats,
)
from tfvfs.formats._searching import FileSearch
from tfvfs.status import DataLossError

INDEX_NAME = re.compile(r".*\.safetensors\.index(\.\w+)?\.json", re.DOTALL)
SHARD_NAME = re.compile(r".*-\d{5,}-of-\d{5,}(\.\w+)?\.safetensors", re.DOTALL)


class Safetensors(PinnedFiles):
    """A shard's header is read when one of its tensors is first asked for."""

    format = "safetensors"

    def __init__(self, uri: str, file: RandomAccessFile, files: FileSearch) -> None:
        """``file`` is a safetensors file, or an index of them."""
        self._headers: dict[int, dict[str, Entry]] = {}
        if not INDEX_NAME.fullmatch(uri):
            super().__init__(uri, [uri], files, file)
            self._headers[0] = read_header(uri, file, 0)
            self.keys = dict.fromkeys(sorted(self._headers[0]), 0)
            return
        places = _weight_map(uri, file)
        numbers = {name: at for at, name in enumerate(sorted(set(places.values())))}
        super().__init__(uri, [join(split(uri)[0], name) for name in numbers], files)
        self.keys = {name: numbers[places[name]] for name in sorted(places)}

    def entry(self, name: str) -> Entry:
        if (entry := self._header(shard := self.keys[name]).get(name)) is None:
            raise DataLossError(
                f"{self.prefix} puts tensor {name!r} in {self.uris[shard]}, which lacks it; "
                "they may be from different saves",
                filename=self.uris[shard],
            )
        return entry

    def fetch_entries(self, names: Iterable[str]) -> None:
        list(parallel_map(self._header, {self.keys[name] for name in names} - {*self._headers}))

    def _header(self, shard: int) -> dict[str, Entry]:
        if shard not in self._headers:
            with self._open(shard) as file:
                self._headers[shard] = read_header(self.uris[shard], file, shard)
        return self._headers[shard]

    def read(self, names: Iterable[str]) -> dict[str, NDArray[Any]]:
        self.fetch_entries(names := list(names))
        entries = {name: self.entry(name) for name in names}
        return self._read({name: (entry, entry.shape, 0) for name, entry in entries.items()})

    def read_rows(self, name: str, entry: Entry, start: int, stop: int) -> NDArray[Any]:
        shape, skip = (stop - start, *entry.shape[1:]), start * math.prod(entry.shape[1:])
        return self._read({name: (entry, shape, skip)})[name]

    def _read(
        self, wanted: dict[str, tuple[Entry, tuple[int, ...], int]]
    ) -> dict[str, NDArray[Any]]:
        """Each has the shape to read, and the number of elements before that."""
        arrays, packed = {}, []
        ranges: dict[int, list[tuple[int, memoryview]]] = {}
        for name, (entry, shape, skip) in wanted.items():
            array = arrays[name] = allocate(self.prefix, name, entry.dtype, shape)
            piece, bits = entry.pieces[0], bits_of(entry.dtype)
            (first, odd), raw = divmod(skip * bits, 8), array.reshape(-1).view(np.uint8)
            if entry.dtype in PACKED_BITS:
                raw = np.empty(-(-(odd + array.size * bits) // 8), np.uint8)
                packed.append((raw, bits, odd, array))
            if array.size:
                ranges.setdefault(piece.shard, []).append((piece.offset + first, raw.data))

        def read_shard(shard: int) -> None:
            with self._open(shard) as file:
                file.read_ranges(ranges[shard])

        list(parallel_map(read_shard, ranges, 4))
        for arguments in packed:
            unpack(*arguments)
        for array in arrays.values() if sys.byteorder == "big" else ():
            array.byteswap(inplace=True)
        return arrays


def _weight_map(uri: str, file: RandomAccessFile) -> dict[str, str]:
    if (kind := identify(file)) in (Kind.LFS_POINTER, Kind.HTML):
        raise wrong_kind(uri, kind, "an index of safetensors")
    try:
        if file.size > MAX_HEADER_BYTES:
            raise ValueError("it is over 100 MB")
        index = json.loads(file.read(0, file.size), object_pairs_hook=without_repeats)
        places = index.get("weight_map") if isinstance(index, dict) else None
        if not isinstance(places, dict):
            raise ValueError("it has no weight_map")
        for place in places.values():
            name = place.removeprefix("./") if isinstance(place, str) else ""
            if not is_plain(name, empty_parts=False) or "\0" in name:
                raise ValueError(f"it names the shard {place!r}, which is not in its folder")
    except (ValueError, RecursionError) as error:
        raise DataLossError(f"the index {uri} is damaged: {error}", filename=uri) from error
    return places
