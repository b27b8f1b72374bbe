"""Arrays into one data shard, and the index entries that describe them."""

from collections.abc import Mapping
from typing import IO, Any

from numpy.typing import ArrayLike, NDArray

from tfvfs.formats._arrays import as_array
from tfvfs.formats._checkpoint.elements import write_numbers, write_strings, write_variants
from tfvfs.formats._dtypes import dtype_number
from tfvfs.formats._protos.bundle_pb2 import BundleEntryProto
from tfvfs.formats._protos.tensor_pb2 import DT_STRING, DT_VARIANT, TensorShapeProto
from tfvfs.status import InvalidArgumentError


def index_keys(arrays: Mapping[str, ArrayLike]) -> dict[bytes, str]:
    """Each name by its key in the index, in the index's order. No value is looked up."""
    if not isinstance(arrays, Mapping):
        raise InvalidArgumentError(
            f"a checkpoint is a mapping of names to arrays, not a {type(arrays).__name__}"
        )
    keys: dict[bytes, str] = {}
    for name in arrays:
        try:
            key = name.encode(errors="surrogateescape") if isinstance(name, str) else b""
        except UnicodeEncodeError:
            key = b""
        # The header and the slices have the keys that are empty or start with a NUL.
        if not key or key.startswith(b"\0") or key in keys:
            raise InvalidArgumentError(
                f"{name!r} cannot name a tensor; use a string that is not empty, "
                "is valid Unicode and does not start with a NUL"
            )
        keys[key] = name
    return dict(sorted(keys.items()))


def write_shard(file: IO[bytes], arrays: Mapping[str, ArrayLike], shard: int) -> dict[bytes, bytes]:
    """Look up and write one array at a time. Returns the serialized entries, by key."""
    return {
        key: _write_tensor(file, name, as_array(name, arrays[name]), shard).SerializeToString()
        for key, name in index_keys(arrays).items()
    }


def _write_tensor(file: IO[bytes], name: str, array: NDArray[Any], shard: int) -> BundleEntryProto:
    dtype, offset = dtype_number(array.dtype), file.tell()
    if dtype is None:
        raise InvalidArgumentError(
            f"cannot save tensor {name!r}: TensorFlow has no type for {array.dtype}"
        )
    if dtype == DT_STRING:
        checksum = write_strings(_as_bytes(name, array), file.write)
    elif dtype == DT_VARIANT:
        checksum = write_variants(_as_bytes(name, array), file.write)
    else:
        checksum = write_numbers(array, file.write)
    return BundleEntryProto(
        dtype=dtype,
        shape=TensorShapeProto(dim=[TensorShapeProto.Dim(size=size) for size in array.shape]),
        shard_id=shard,
        offset=offset,
        size=file.tell() - offset,
        crc32c=checksum,
    )


def _as_bytes(name: str, array: NDArray[Any]) -> list[bytes]:
    elements: list[Any] = array.reshape(-1).tolist()
    for position, element in enumerate(elements):
        if isinstance(element, str):
            try:
                elements[position] = element.encode()
            except UnicodeEncodeError as error:
                raise InvalidArgumentError(f"cannot save tensor {name!r}: {error}") from error
        elif not isinstance(element, bytes):
            raise InvalidArgumentError(
                f"cannot save tensor {name!r}: it holds a {type(element).__name__}, "
                "and an array of objects may hold only bytes and str"
            )
    return elements
