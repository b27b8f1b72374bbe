"""A checkpoint's ``.index`` file: what each tensor is, and where in the shards its bytes lie."""

import enum
import hashlib
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from tfvfs._system import anchored, layouts
from tfvfs.filesystems import RandomAccessFile
from tfvfs.formats._checkpoint.elements import ByteOrder, check_size
from tfvfs.formats._checkpoint.slices import Region, is_slice_key, region_shape, regions, slice_key
from tfvfs.formats._checkpoint.table import MAGIC, build_table, read_table
from tfvfs.formats._coding import Damage
from tfvfs.formats._dtypes import dtype_name, numpy_dtype
from tfvfs.formats._file_types import Kind, identify, wrong_kind
from tfvfs.formats._protos.bundle_pb2 import BundleEntryProto, BundleHeaderProto, SavedTensorSlices
from tfvfs.formats._protos.tensor_pb2 import VersionDef
from tfvfs.formats._searching import FileSearch
from tfvfs.status import DataLossError, UnimplementedError

_FORMAT_VERSION = 1
_MAX_BYTES = 1 << 30
_MAX_RANK = 254  # TensorFlow's own limit


_MARK_FIELD = 2000  # A field of the header that TensorFlow passes over.


class Mark(enum.Enum):
    """What a save of tfvfs 0.1 that was cut short has left in the index. None is written now."""

    UNFINISHED = "tfvfs: unfinished"
    """The checkpoint is whole, but its saver has not been told that it won."""
    OVERWRITING = "tfvfs: overwriting"
    """Its shard is being replaced, so it may no longer fit."""


@dataclass(frozen=True)
class Piece:
    """One run of bytes in a shard, and the region of its tensor that it fills."""

    region: Region
    shard: int
    offset: int
    size: int
    checksum: int


@dataclass(frozen=True)
class Entry:
    """A tensor: one piece, or one for each slice if it is partitioned."""

    dtype: str
    shape: tuple[int, ...]
    pieces: tuple[Piece, ...]

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)


class Index:
    """An index, read whole. It holds no file and never changes, so threads may share it."""

    def __init__(self, uri: str, file: RandomAccessFile, files: FileSearch | None = None) -> None:
        self.uri, self.prefix = uri, uri.removesuffix(".index")
        self.spares = {
            name.removeprefix(self.prefix): anchored(entry.uri)
            for name, entry in (files.pending.items() if files else ())
            if entry and layouts.bundle_prefix(name) == self.prefix
        }
        """For the suffix of each of its files that still lies under a spare name, that URI."""
        kind = identify(file)
        # Without its footer an index is just bytes, and its first few may pass for text.
        if kind not in (Kind.INDEX, Kind.UNKNOWN) and file.size >= len(MAGIC):
            raise wrong_kind(uri, kind, "a checkpoint index")
        with self._reading("it"):
            if kind is not Kind.INDEX:
                raise Damage("its footer is missing")
            if file.size > _MAX_BYTES:
                raise Damage("it is over 1 GiB, the limit for an index")
            data = file.read(0, file.size)
            self._table = read_table(data)
            header = BundleHeaderProto.FromString(self._table.get(b"", b""))
            if header.num_shards < 1:
                raise Damage("its header is missing")
        version = header.version
        if version.min_consumer > _FORMAT_VERSION or _FORMAT_VERSION in version.bad_consumers:
            raise UnimplementedError(
                f"cannot read {uri}: it is in version {version.producer} of the checkpoint format, "
                f"and tfvfs reads version {_FORMAT_VERSION}",
                filename=uri,
            )
        # The index holds each tensor's checksum, so this stands for the whole checkpoint.
        self.mark = _mark_of(header)
        self.fingerprint = hashlib.sha256(self._unmarked() if self.mark else data).digest()
        self.signature = file.signature
        self.shards = header.num_shards
        self.order: ByteOrder = "big" if header.endianness == header.BIG else "little"
        self.keys = {
            key.decode(errors="surrogateescape"): key
            for key in self._table
            if key and not is_slice_key(key)
        }

    def _unmarked(self) -> bytes:
        header = BundleHeaderProto.FromString(self._table[b""])
        header.DiscardUnknownFields()
        return build_table({**self._table, b"": header.SerializeToString()})

    def describes(self, entries: Mapping[bytes, bytes]) -> bool:
        """Whether it has just these serialized entries, and so the same checksums."""
        return {**self._table, b"": b""} == {**entries, b"": b""}

    def entry(self, name: str) -> Entry:
        """The tensor's entry, consistent in itself; only its shards can say if it fits them."""
        key = self.keys[name]
        with self._reading(f"tensor {name!r} in it"):
            whole = BundleEntryProto.FromString(self._table[key])
            shape = shape_of(whole)
            if not whole.slices:
                pieces = [self._piece(whole, tuple(slice(0, size) for size in shape))]
            else:
                pieces = []
                for part, region in zip(whole.slices, regions(whole.slices, shape), strict=True):
                    stored = BundleEntryProto.FromString(self._table.get(slice_key(key, part), b""))
                    if stored.dtype != whole.dtype or shape_of(stored) != region_shape(region):
                        raise Damage("one of its slices is missing or does not fit")
                    pieces.append(self._piece(stored, region))
            return Entry(dtype_name(whole.dtype), shape, tuple(pieces))

    def _piece(self, stored: BundleEntryProto, region: Region) -> Piece:
        if not 0 <= stored.shard_id < self.shards or stored.offset < 0 or stored.size < 0:
            raise Damage("it lies in no shard")
        if (dtype := numpy_dtype(dtype_name(stored.dtype))) is not None:
            check_size(dtype, math.prod(region_shape(region)), stored.size)
        return Piece(region, stored.shard_id, stored.offset, stored.size, stored.crc32c)

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except (Damage, DecodeError) as error:
            raise DataLossError(
                f"{self.uri} is damaged or cut short, so {what} cannot be read: {error}; "
                "copy it again, or use an earlier checkpoint",
                filename=self.uri,
            ) from error


def build_index(entries: Mapping[bytes, bytes], shards: int) -> bytes:
    """The index of those keys and serialized entries."""
    header = BundleHeaderProto(num_shards=shards, version=VersionDef(producer=_FORMAT_VERSION))
    return build_table({b"": header.SerializeToString(), **entries})


def _mark_of(header: BundleHeaderProto) -> Mark | None:
    unknown: Any = UnknownFieldSet(header)
    fields = (field.data for field in unknown if field.field_number == _MARK_FIELD)
    text = next((data for data in fields if isinstance(data, bytes)), b"")
    return next((mark for mark in Mark if text.startswith(mark.value.encode())), None)


def shape_of(stored: BundleEntryProto | SavedTensorSlices.Tensor) -> tuple[int, ...]:
    if len(stored.shape.dim) > _MAX_RANK:
        raise Damage(f"it has more than {_MAX_RANK} dimensions")
    shape = tuple(dim.size for dim in stored.shape.dim)
    if stored.shape.unknown_rank or min(shape, default=0) < 0:
        raise Damage("its shape is not known")
    return shape
