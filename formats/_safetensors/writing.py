"""Arrays into safetensors files, one at a time. The library's own writer needs them all."""

import functools
import json
import math
import numbers
import re
import threading
from collections.abc import Callable, Mapping
from typing import IO, Any

from numpy.typing import ArrayLike

from tfvfs.formats._arrays import as_array, is_torch, type_and_shape
from tfvfs.formats._checkpoint.reading import Checkpoint
from tfvfs.formats._safetensors.elements import write_elements
from tfvfs.formats._safetensors.header import bits_of, build_header, is_text, objection
from tfvfs.status import InvalidArgumentError

_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?([KMGT])(I?)B")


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


def checked_shard_size(size: Any) -> int | None:
    if isinstance(size, str) and (found := _SIZE.fullmatch(size.strip().upper())):
        size = int(float(found[1]) * (1024 if found[3] else 1000) ** "_KMGT".index(found[2]))
    if size is None:
        return None
    if isinstance(size, bool) or not (
        isinstance(size, numbers.Real) and 1 <= float(size) < math.inf
    ):
        raise InvalidArgumentError(f'max_shard_size is a number of bytes or as "5GB", not {size!r}')
    return int(float(size))


def in_shards(stem: str, sizes: Mapping[str, int], most: int) -> dict[str, list[str]]:
    """The tensors of each file, as transformers names it. A larger tensor has a file to itself."""
    shards: list[list[str]] = [[]]
    total = 0
    for name, size in sizes.items():
        if shards[-1] and total + size > most:
            shards.append([])
            total = 0
        shards[-1].append(name)
        total += size
    count = len(shards)
    return {f"{stem}-{at:05}-of-{count:05}.safetensors": some for at, some in enumerate(shards, 1)}


def index_text(shards: Mapping[str, list[str]], total_size: int) -> bytes:
    places = {name: shard for shard, names in shards.items() for name in names}
    index = {"metadata": {"total_size": total_size}, "weight_map": places}
    return json.dumps(index, indent=2, sort_keys=True).encode() + b"\n"


def safetensors_files(
    name: str, arrays: Mapping[str, ArrayLike], metadata: Mapping[str, str], most: int | None
) -> dict[str, Callable[[IO[bytes]], object]]:
    """What writes the file of that name, or the shards and the index that take its place. A header
    comes first, so each value of a lazy mapping is looked up twice."""
    tensors, implied, lock = {}, {}, threading.Lock()
    for key in arrays:
        if isinstance(arrays, Checkpoint):
            entry = arrays._index.entry(key)
            tensors[key] = entry.dtype, entry.shape
        else:
            tensors[key] = type_and_shape(key, value := arrays[key])
            if is_torch(value):
                implied["format"] = "pt"  # transformers asks for this.
        if cause := objection(key, *tensors[key]):
            raise InvalidArgumentError(f"safetensors cannot hold tensor {key!r}: {cause}")

    def write(keys: list[str], file: IO[bytes]) -> None:
        header, keys = build_header({key: tensors[key] for key in keys}, {**implied, **metadata})
        file.write(header)
        for key in keys:
            with lock:  # Shards are written side by side.
                array = as_array(key, arrays[key])
            if (array.dtype.name, array.shape) != tensors[key]:
                raise InvalidArgumentError(f"tensor {key!r} changed its type or shape in the save")
            write_elements(array, file)

    sizes = {key: math.prod(shape) * bits_of(dtype) // 8 for key, (dtype, shape) in tensors.items()}
    if most is None or len(shards := in_shards(name.removesuffix(".safetensors"), sizes, most)) < 2:
        return {name: functools.partial(write, list(tensors))}
    index = index_text(shards, sum(sizes.values()))
    files = {shard: functools.partial(write, keys) for shard, keys in shards.items()}
    return {**files, f"{name}.index.json": lambda file: file.write(index)}
