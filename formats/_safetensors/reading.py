"""One version of a safetensors file, or of the shards that an index lists, and its tensors."""

import contextlib
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfvfs._system import is_plain, parallel_map, scheme_of
from tfvfs.filesystems import FileStatistics, RandomAccessFile
from tfvfs.formats._checkpoint.index import Entry
from tfvfs.formats._checkpoint.spans import allocate
from tfvfs.formats._file_types import Kind, identify, wrong_kind
from tfvfs.formats._paths import anchored, join, split
from tfvfs.formats._safetensors.elements import unpack
from tfvfs.formats._safetensors.header import (
    MAX_HEADER_BYTES,
    PACKED_BITS,
    bits_of,
    read_header,
    without_repeats,
)
from tfvfs.formats._searching import stat_all
from tfvfs.plugins import Env
from tfvfs.status import AbortedError, DataLossError, NotFoundError

INDEX_NAME = re.compile(r".*\.safetensors\.index(\.\w+)?\.json", re.DOTALL)
SHARD_NAME = re.compile(r".*-\d{5}-of-\d{5}(\.\w+)?\.safetensors", re.DOTALL)


class Safetensors:
    """Safe from many threads and across a fork. Every shard's version is fixed when this is made,
    and a shard's header is read when one of its tensors is first asked for."""

    def __init__(self, uri: str, file: RandomAccessFile, env: Env) -> None:
        """``file`` is a safetensors file, or an index of them."""
        self.prefix, self._env = uri, env
        self._remote = scheme_of(uri) not in ("file", "memory")
        self._headers: dict[int, dict[str, Entry]] = {}
        self._versions: list[FileStatistics | None]
        if not INDEX_NAME.fullmatch(uri):
            self.uris, self._versions = [uri], [file.stat]
            self._headers[0] = read_header(uri, file, 0)
            self.keys = dict.fromkeys(sorted(self._headers[0]), 0)
        else:
            places = _weight_map(uri, file)
            numbers = {name: at for at, name in enumerate(sorted(set(places.values())))}
            self.keys = {name: numbers[places[name]] for name in sorted(places)}
            self.uris = [join(split(uri)[0], name) for name in numbers]
            self._versions = _versions(env, self.uris)
        self._anchors = [anchored(one) for one in self.uris]
        self.shards = len(self.uris)

    @property
    def index(self) -> "Safetensors":
        return self

    def entry(self, name: str) -> Entry:
        if (entry := self._header(shard := self.keys[name]).get(name)) is None:
            raise DataLossError(
                f"{self.prefix} puts tensor {name!r} in {self.uris[shard]}, which lacks it; "
                "they may be from different saves",
                filename=self.uris[shard],
            )
        return entry

    def fetch_headers(self, names: Iterable[str]) -> None:
        """At once, where ``entry`` would fetch them one after another."""
        list(parallel_map(self._header, {self.keys[name] for name in names} - {*self._headers}))

    def _header(self, shard: int) -> dict[str, Entry]:
        if shard not in self._headers:
            with self._open(shard) as file:
                self._headers[shard] = read_header(self.uris[shard], file, shard)
        return self._headers[shard]

    @contextlib.contextmanager
    def _open(self, shard: int) -> Iterator[RandomAccessFile]:
        uri, anchor, version = self.uris[shard], self._anchors[shard], self._versions[shard]
        if version is None:
            advice = f"copy it beside {split(self.prefix)[1]}"
            raise NotFoundError(f"the shard {uri} is missing; {advice}", filename=uri)
        try:
            with self._env.open_version(anchor, version) as file:
                yield file
            if not self._remote:  # With no checksum, only this shows a write in place.
                self._env.open_version(anchor, version).close()
        except AbortedError as error:
            raise AbortedError(
                f"cannot read {uri}: it was overwritten or deleted after the checkpoint was "
                "opened; load it again",
                filename=uri,
            ) from error

    def read(self, names: Iterable[str]) -> dict[str, NDArray[Any]]:
        self.fetch_headers(names := list(names))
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


def _versions(env: Env, uris: list[str]) -> list[FileStatistics | None]:
    """None for a shard that is missing. The others' tensors can still be read."""

    def find(uri: str) -> FileStatistics | None:
        with contextlib.suppress(NotFoundError):
            return env.stat(uri)
        return None

    with contextlib.suppress(NotFoundError):
        return [*stat_all(env, uris)]
    return list(parallel_map(find, uris))
