"""The checkpoints of TensorFlow before 0.12: in each shard, one table of protobuf messages.

The empty key lists the shard's tensors and their slices. Each slice has a key, as in an index.
"""

import bisect
import collections
import contextlib
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from tfvfs._system import parallel_map
from tfvfs.filesystems import RandomAccessFile
from tfvfs.formats._checkpoint.index import Entry, Piece, shape_of
from tfvfs.formats._checkpoint.pinned import PinnedFiles
from tfvfs.formats._checkpoint.slices import region_shape, regions, slice_key
from tfvfs.formats._checkpoint.spans import allocate
from tfvfs.formats._checkpoint.table import MAX_SNAPPY_RATIO, Handle, list_blocks, read_block
from tfvfs.formats._coding import Damage
from tfvfs.formats._dtypes import dtype_name, numpy_dtype
from tfvfs.formats._file_types import Kind, identify
from tfvfs.formats._paths import split
from tfvfs.formats._protos.bundle_pb2 import SavedTensorSlices
from tfvfs.formats._searching import FileSearch
from tfvfs.formats._tensors import listed_values
from tfvfs.status import DataLossError, FailedPreconditionError, UnimplementedError

V1_SHARD = re.compile(r"(.*(?<!\.data))-(?:\d{5}|\?{5})-of-(\d{5})", re.DOTALL)
"""A shard's name, or the pattern by which TensorFlow names them all."""

_FORMAT_VERSION = 1
_BLOCKS_AT_ONCE = 4  # A block is a whole tensor, and is held several times while it is parsed.


def find_v1(
    uri: str, files: FileSearch, allowed: Callable[[str], object] = str
) -> "V1Checkpoint | None":
    """``uri`` is the file, a shard, the shards' pattern or their prefix. ``allowed`` is called for
    each file before it is opened, and may raise."""

    def if_v1(name: str, then: Callable[[RandomAccessFile], V1Checkpoint]) -> V1Checkpoint | None:
        allowed(name)
        if (file := files.open(name)) is None:
            return None
        with file:
            return then(file) if identify(file) is Kind.V1_CHECKPOINT else None

    def sharded(prefix: str, count: str) -> V1Checkpoint | None:
        uris = [f"{prefix}-{number:05}-of-{count}" for number in range(int(count))]
        folder = split(prefix)[0]
        present = {folder + name for name in files.children(folder)}
        for one in uris:
            allowed(one)
        first = next((one for one in uris if one in present or files.denied), None)
        pattern = f"{prefix}-?????-of-{count}"
        return if_v1(first, lambda _: V1Checkpoint(pattern, uris, files)) if first else None

    if found := V1_SHARD.fullmatch(uri):
        return sharded(*found.groups())
    folder, name = split(uri)
    if not name:
        return None
    if whole := if_v1(uri, lambda file: V1Checkpoint(uri, [uri], files, file)):
        return whole
    shards = filter(None, map(V1_SHARD.fullmatch, files.children(folder)))
    counts = {shard[2] for shard in shards if shard[1] == name}
    if len(counts) > 1:
        raise FailedPreconditionError(
            f"{uri} has shards of several saves; pass one, such as {uri}-?????-of-{min(counts)}",
            filename=uri,
        )
    return sharded(uri, counts.pop()) if counts else None


class V1Checkpoint(PinnedFiles):
    """Opening reads each shard's list of blocks and its list of tensors."""

    format = "v1"

    def __init__(
        self, prefix: str, uris: list[str], files: FileSearch, file: RandomAccessFile | None = None
    ) -> None:
        super().__init__(prefix, uris, files, file)
        self._blocks: list[list[tuple[bytes, Handle]]] = []
        self._length = 0
        tensors = collections.defaultdict[str, list[tuple[int, bytes]]](list)
        for shard, (blocks, length, listed) in enumerate(
            parallel_map(self._list, range(len(uris)))
        ):
            self._blocks.append(blocks)
            self._length += length
            for tensor in listed:
                tensors[tensor.name].append((shard, tensor.SerializeToString()))
        self.keys = dict(sorted(tensors.items()))

    @contextlib.contextmanager
    def _reading(self, uri: str, what: str) -> Iterator[None]:
        try:
            yield
        except (Damage, DecodeError, UnicodeDecodeError) as error:
            raise DataLossError(
                f"{uri} is damaged or cut short, so {what} cannot be read: {error}; "
                "copy it again, or use an earlier checkpoint",
                filename=uri,
            ) from error

    def _list(self, shard: int) -> tuple[list[tuple[bytes, Handle]], int, Any]:
        uri = self.uris[shard]
        with self._reading(uri, "it"), self._open(shard) as file:
            blocks = list_blocks(file.read, file.size)
            first = dict(read_block(file.read, blocks[0][1])) if blocks else {}
            if not (stored := SavedTensorSlices.FromString(first.get(b"", b""))).HasField("meta"):
                raise Damage("its list of tensors is missing")
        version = stored.meta.versions
        if version.min_consumer > _FORMAT_VERSION or _FORMAT_VERSION in version.bad_consumers:
            raise UnimplementedError(f"{uri} is in a newer version of its format", filename=uri)
        return blocks, file.size, stored.meta.tensor

    def _slices(self, name: str) -> tuple[Entry, list[bytes]]:
        """The tensor's entry, and the key of each of its pieces."""
        with self._reading(self.prefix, f"tensor {name!r}"):
            found = [(at, SavedTensorSlices.Tensor.FromString(one)) for at, one in self.keys[name]]
            kinds = {(dtype_name(tensor.type), shape_of(tensor)) for _, tensor in found}
            if len(kinds) > 1:
                raise Damage("its shards disagree about its type or shape")
            dtype, shape = kinds.pop()
            if math.prod(shape) > self._length * MAX_SNAPPY_RATIO:
                raise Damage("it has more elements than its files could hold")
            parts = [(shard, part) for shard, tensor in found for part in tensor.slice]
            width = 1 if (held := numpy_dtype(dtype)) is None or held.hasobject else held.itemsize
            pieces = (
                Piece(region, shard, 0, math.prod(region_shape(region)) * width, 0)
                for (shard, _), region in zip(
                    parts, regions([p for _, p in parts], shape), strict=True
                )
            )
            return Entry(dtype, shape, tuple(pieces)), [
                slice_key(name.encode(), p) for _, p in parts
            ]

    def entry(self, name: str) -> Entry:
        return self._slices(name)[0]

    def read(self, names: Iterable[str]) -> dict[str, NDArray[Any]]:
        arrays = {}
        wanted = collections.defaultdict[tuple[int, int], list[Any]](list)
        for name in names:
            entry, keys = self._slices(name)
            array = arrays[name] = allocate(self.prefix, name, entry.dtype, entry.shape)
            for piece, key in zip(entry.pieces, keys, strict=True):
                block = bisect.bisect_left(self._blocks[piece.shard], (key,))
                out = array[piece.region] if entry.shape else array
                if piece.size:
                    wanted[piece.shard, block].append((name, entry.dtype, key, out))

        def read_block_of(place: tuple[int, int]) -> None:
            (shard, block), uri = place, self.uris[place[0]]
            with self._reading(uri, f"tensor {wanted[place][0][0]!r}"), self._open(shard) as file:
                handles = self._blocks[shard][block : block + 1]
                values = dict(read_block(file.read, handles[0][1])) if handles else {}
            for name, dtype, key, out in wanted[place]:
                with self._reading(uri, f"tensor {name!r}"):
                    stored = SavedTensorSlices.FromString(values.pop(key, b"")).data.data
                    if (elements := listed_values(stored, dtype, out.dtype)).size != out.size:
                        raise Damage(f"a slice has {elements.size} of its {out.size} elements")
                    out[...] = elements.reshape(out.shape)

        list(parallel_map(read_block_of, sorted(wanted), _BLOCKS_AT_ONCE))
        return arrays
