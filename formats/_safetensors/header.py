"""A safetensors file's header: its length as a uint64, then JSON that places each tensor."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfvfs.filesystems import RandomAccessFile
from tfvfs.formats._checkpoint.index import Entry, Piece
from tfvfs.formats._coding import Damage
from tfvfs.formats._dtypes import numpy_dtype
from tfvfs.formats._file_types import Kind, identify, wrong_kind
from tfvfs.status import DataLossError, InvalidArgumentError

TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F6_E2M3": "float6_e2m3fn",
    "F6_E3M2": "float6_e3m2fn",
    "F4": "float4_e2m1fn",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
CODES = {name: code for code, name in TYPES.items()}
PACKED_BITS = {"float4_e2m1fn": 4, "float6_e2m3fn": 6, "float6_e3m2fn": 6}
"""The types whose elements share bytes in the file, the first in the lowest bits."""

MAX_HEADER_BYTES = 100_000_000  # The format's own limit.
_METADATA = "__metadata__"
_NOT_UTF8 = re.compile(r"[\ud800-\udfff]")
_TYPE_CODE = re.compile(r"\w{1,32}", re.ASCII)
_MAX_RANK = 64  # NumPy's limit.


def bits_of(dtype: str) -> int:
    found = numpy_dtype(dtype)
    return PACKED_BITS.get(dtype) or (8 * found.itemsize if found is not None else 0)


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("it has one name twice")
    return found


@dataclass(frozen=True)
class Header:
    entries: dict[str, Entry]
    metadata: dict[str, str]


def read_header(uri: str, file: RandomAccessFile, shard: int) -> Header:
    """Its tensors together fill the file exactly, so none can claim more than it holds."""
    if (kind := identify(file)) not in (Kind.SAFETENSORS, Kind.UNKNOWN, Kind.EMPTY):
        raise wrong_kind(uri, kind, "safetensors")
    try:
        size = int.from_bytes(file.read_up_to(0, 8), "little")
        if size + 8 > file.size or size > MAX_HEADER_BYTES:
            raise Damage(f"it has {file.size:,} bytes, and claims a header of {size:,}")
        try:
            header = json.loads(file.read(8, size).decode(), object_pairs_hook=without_repeats)
        except (ValueError, RecursionError) as error:
            raise Damage(f"its header does not parse: {error}") from error
        if not isinstance(header, dict):
            raise Damage("its header is not a JSON object")
        metadata = _metadata(header.pop(_METADATA, None))
        entries = {name: _entry(name, facts, shard, 8 + size) for name, facts in header.items()}
        end = 8 + size
        for offset, length in sorted((e.pieces[0].offset, e.size) for e in entries.values()):
            if offset != end:
                raise Damage("its tensors overlap, or leave a gap")
            end += length
        if end != file.size:
            raise Damage(f"it has {file.size:,} bytes, and its header describes {end:,}")
    except Damage as error:
        raise DataLossError(
            f"{uri} is damaged or cut short: {error}; copy it again", filename=uri
        ) from error
    return Header(entries, metadata)


def is_text(value: object) -> bool:
    """Whether it is a string that UTF-8 can hold."""
    return isinstance(value, str) and not _NOT_UTF8.search(value)


def _metadata(stored: object) -> dict[str, str]:
    if not isinstance(stored, dict | None):
        raise Damage(f"its {_METADATA} is not a JSON object")
    # The format allows only strings, but some writers put numbers there.
    found = {key: v if isinstance(v, str) else json.dumps(v) for key, v in (stored or {}).items()}
    if not all(map(is_text, [*found, *found.values()])):
        raise Damage(f"its {_METADATA} is not valid Unicode")
    return found


def _are_counts(values: object) -> bool:
    return isinstance(values, list) and all(type(v) is int and 0 <= v < 1 << 63 for v in values)


def _entry(name: str, facts: Any, shard: int, start: int) -> Entry:
    facts = facts if isinstance(facts, dict) else {}
    code, shape, offsets = (facts.get(key) for key in ("dtype", "shape", "data_offsets"))
    if not (isinstance(code, str) and _are_counts(shape) and _are_counts(offsets)):
        raise Damage(f"tensor {name!r} lacks a type, a shape or a place")
    if not (is_text(name) and _TYPE_CODE.fullmatch(code)):
        raise Damage(f"tensor {name!r} has an impossible name or type")
    if len(offsets) != 2 or offsets[0] > offsets[1] or len(shape) > _MAX_RANK:
        raise Damage(f"tensor {name!r} has an impossible shape or place")
    dtype, size = TYPES.get(code, f"unknown_{code}"), offsets[1] - offsets[0]
    if (bits := bits_of(dtype)) and math.prod(shape) * bits != 8 * size:
        raise Damage(f"the shape of tensor {name!r} does not match its {size:,} bytes")
    region = tuple(slice(0, length) for length in shape)
    return Entry(dtype, tuple(shape), (Piece(region, shard, start + offsets[0], size, 0),))


def objection(name: object, dtype: str, shape: tuple[int, ...]) -> str | None:
    """Why the format cannot hold such a tensor, if it cannot."""
    if not is_text(name) or name == _METADATA:
        return "its name is reserved, or is not UTF-8"
    if dtype not in CODES:
        return f"its type is {dtype}"
    if math.prod(shape) * bits_of(dtype) % 8:
        return f"its elements of {dtype} do not fill whole bytes"
    return None


def build_header(
    tensors: Mapping[str, tuple[str, tuple[int, ...]]], metadata: Mapping[str, str]
) -> tuple[bytes, list[str]]:
    """The start of a file of these types and shapes, and the order in which they must follow."""
    # With the widest types first, every tensor is aligned for a reader that maps the file.
    names = sorted(tensors, key=lambda name: (-bits_of(tensors[name][0]), name))
    entries: dict[str, object] = {_METADATA: dict(sorted(metadata.items()))} if metadata else {}
    end = 0
    for name in names:
        dtype, shape = tensors[name]
        start, end = end, end + math.prod(shape) * bits_of(dtype) // 8
        entries[name] = {"dtype": CODES[dtype], "shape": shape, "data_offsets": [start, end]}
    header = json.dumps(entries, separators=(",", ":")).encode()
    if len(header) > MAX_HEADER_BYTES:
        raise InvalidArgumentError(
            "the list of tensors, with the metadata, is too long for safetensors"
        )
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header, names
