"""Arrays into one safetensors file, one at a time. The library's own writer needs them all."""

from collections.abc import Mapping
from typing import IO

from numpy.typing import ArrayLike

from tfvfs.formats._arrays import as_array, is_torch, type_and_shape
from tfvfs.formats._checkpoint.reading import Checkpoint
from tfvfs.formats._safetensors.elements import write_elements
from tfvfs.formats._safetensors.header import build_header, is_text, objection
from tfvfs.status import InvalidArgumentError


def checked_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(metadata, Mapping):
        raise InvalidArgumentError("metadata must be a dict of strings")
    for key, value in metadata.items():
        if not (is_text(key) and is_text(value)):
            raise InvalidArgumentError(
                f"safetensors cannot hold the metadata {key!r}: its keys and values are strings "
                "of valid Unicode; convert it with str or json.dumps"
            )
    return dict(metadata)


def write_safetensors(
    file: IO[bytes], arrays: Mapping[str, ArrayLike], metadata: Mapping[str, str]
) -> None:
    """The header comes first, so each value of a lazy mapping is looked up twice."""
    tensors, implied = {}, {}
    for name in arrays:
        if isinstance(arrays, Checkpoint):
            entry = arrays._index.entry(name)
            tensors[name] = entry.dtype, entry.shape
        else:
            tensors[name] = type_and_shape(name, value := arrays[name])
            if is_torch(value):
                implied["format"] = "pt"  # transformers asks for this.
        if cause := objection(name, *tensors[name]):
            raise InvalidArgumentError(f"safetensors cannot hold tensor {name!r}: {cause}")
    header, names = build_header(tensors, {**implied, **metadata})
    file.write(header)
    for name in names:
        array = as_array(name, arrays[name])
        if (array.dtype.name, array.shape) != tensors[name]:
            raise InvalidArgumentError(f"tensor {name!r} changed its type or shape during the save")
        write_elements(array, file)
