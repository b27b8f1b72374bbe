"""One version of a safetensors file, or of the shards that an index lists, and its tensors."""

import json
import math
import re
import sys
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfvfs._system import is_plain, logger, parallel_map, redact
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
    Header,
    bits_of,
    is_text,
    read_header,
    without_repeats,
)
from tfvfs.formats._searching import FileSearch
from tfvfs.status import DataLossError

INDEX_NAME = re.compile(r".*\.safetensors\.index(\.\w+)?\.json", re.DOTALL)
SHARD_NAME = re.compile(r".*-\d{5,}-of-\d{5,}(\.\w+)?\.safetensors", re.DOTALL)
"""The names that Hugging Face's libraries give to shards."""
ONE_SHARD = "this file is one shard of a model; pass its folder or its index for all of it"
_PART = re.compile(r"(.*?)(?<!\d)\d+[-_]?of[-_]?(\d{1,9})(?!\d)(.*\.safetensors)", re.DOTALL)
_COUNTS_PROGRESS = re.compile(r"(epoch|step|iter|iteration|round|fold|trial)[-_.=]?\Z", re.I)


def is_shard(uri: str) -> bool:
    """Whether it is named as one file of several, as ``model-1-of-3.safetensors`` is."""
    found = _PART.fullmatch(name := split(uri)[1])
    if SHARD_NAME.fullmatch(name):
        return True
    return found is not None and int(found[2]) > 1 and not _COUNTS_PROGRESS.search(found[1])


class Safetensors(PinnedFiles):
    """A shard's header is read when one of its tensors is first asked for."""

    format = "safetensors"

    def __init__(self, uri: str, file: RandomAccessFile, files: FileSearch) -> None:
        """``file`` is a safetensors file, or an index of them."""
        self._headers: dict[int, Header] = {}
        if not INDEX_NAME.fullmatch(uri):
            super().__init__(uri, [uri], files, file)
            self._headers[0] = read_header(uri, file, 0)
            self.keys = dict.fromkeys(sorted(self._headers[0].entries), 0)
            return
        places = weight_map(uri, file)
        numbers = {name: at for at, name in enumerate(sorted(set(places.values())))}
        super().__init__(uri, [join(split(uri)[0], name) for name in numbers], files)
        self.keys = {name: numbers[places[name]] for name in sorted(places)}
        self._warn_of_omitted_shards()

    def _warn_of_omitted_shards(self) -> None:
        parts = filter(None, (_PART.fullmatch(split(uri)[1]) for uri in self.uris))
        for (_, count, _), listed in Counter(part.groups() for part in parts).items():
            if listed < int(count):
                logger().warning(
                    "%s lists only %d of %d shards, so the tensors of the others are left out",
                    *(redact(self.prefix), listed, int(count)),
                )

    def metadata(self) -> dict[str, str]:
        """That of all the shards. Where they disagree, the first has its way."""
        merged: dict[str, str] = {}
        disputed = set()
        for header in parallel_map(self._header, range(self.shards)):
            for key, value in header.metadata.items():
                if merged.setdefault(key, value) != value:
                    disputed.add(key)
        if disputed:
            logger().warning(
                "the shards of %s disagree on the metadata %s; the first value is taken",
                *(redact(self.prefix), sorted(disputed)),
            )
        return merged

    def entry(self, name: str) -> Entry:
        if (entry := self._header(shard := self.keys[name]).entries.get(name)) is None:
            raise DataLossError(
                f"{self.prefix} puts tensor {name!r} in {self.uris[shard]}, which lacks it; "
                "they may be from different saves",
                filename=self.uris[shard],
            )
        return entry

    def fetch_entries(self, names: Iterable[str]) -> None:
        list(parallel_map(self._header, {self.keys[name] for name in names} - {*self._headers}))

    def _header(self, shard: int) -> Header:
        if shard not in self._headers:
            with self._open(shard) as file:
                header = self._headers[shard] = read_header(self.uris[shard], file, shard)
            if omitted := sorted(name for name in header.entries if name not in self.keys):
                logger().warning(
                    "%s omits the tensors %s, so they are left out; load %s to read them",
                    *(redact(self.prefix), omitted, redact(self.uris[shard])),
                )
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


def weight_map(uri: str, file: RandomAccessFile) -> dict[str, str]:
    if (kind := identify(file)) in (Kind.LFS_POINTER, Kind.HTML):
        raise wrong_kind(uri, kind, "an index of safetensors")
    try:
        if file.size > MAX_HEADER_BYTES:
            raise ValueError("it is over 100 MB")
        index = json.loads(file.read(0, file.size), object_pairs_hook=without_repeats)
        places = index.get("weight_map") if isinstance(index, dict) else None
        if not isinstance(places, dict):
            raise ValueError("it has no weight_map")
        if not all(map(is_text, places)):
            raise ValueError("the name of a tensor is not valid Unicode")
        for place in places.values():
            name = place.removeprefix("./") if is_text(place) else ""
            if not is_plain(name, empty_parts=False) or "\0" in name:
                raise ValueError(f"it names the shard {place!r}, which is not in its folder")
    except (ValueError, RecursionError) as error:
        raise DataLossError(f"the index {uri} is damaged: {error}", filename=uri) from error
    return places
