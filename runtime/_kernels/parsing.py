"""Parsing serialized ``Example`` and ``SequenceExample`` messages, and lines of CSV."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tfvfs.formats.protos import Example, SequenceExample
from tfvfs.runtime._attributes import raw
from tfvfs.runtime._kernels.lists import zeros
from tfvfs.runtime._kernels.strings import to_number
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array, Shape, type_name
from tfvfs.status import InvalidArgumentError

_LISTS = {"object": "bytes_list", "int64": "int64_list", "float32": "float_list"}
Types = tuple[Any, ...]
Rows = list[Sequence[Any] | None]


def _parse(serialized: Array, message: Any) -> list[Any]:
    if serialized.ndim > 1:
        raise InvalidArgumentError(f"the examples must be a vector, not {list(serialized.shape)}")
    try:
        return [message.FromString(record) for record in serialized.ravel().tolist()]
    except (DecodeError, TypeError):
        raise InvalidArgumentError(f"an input is not a serialized {message.__name__}") from None


def _values(feature: Any, key: str, dtype: Any) -> Sequence[Any] | None:
    """None if the feature is absent, or has no list of any kind."""
    kind = None if feature is None else feature.WhichOneof("kind")
    if kind is None:
        return None
    if kind != _LISTS[dtype.name]:
        raise InvalidArgumentError(f"the feature {key!r} is a {kind}, not {type_name(dtype)}")
    return list(getattr(feature, kind).value)


def _column(features: Sequence[Any], key: str, dtype: Any) -> Rows:
    return [_values(row.feature.get(key), key, dtype) for row in features]


def _flat(rows: Rows, dtype: Any) -> tuple[Array, Array]:
    values = np.array([value for row in rows for value in row or ()], dtype)
    return values, np.array([len(row or ()) for row in rows], np.int64)


def _splits(lengths: Any, dtype: Any) -> Array:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(dtype)


def _positions(lengths: Array) -> Array:
    """The row and the place in it of each value."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return np.stack([rows, np.arange(len(rows)) - _splits(lengths, np.int64)[rows]], axis=1)


def _sparse(rows: Rows, dtype: Any, batched: bool) -> tuple[Array, Array, Array]:
    values, lengths = _flat(rows, dtype)
    shape = np.array([len(rows), lengths.max(initial=0)], np.int64)
    return _positions(lengths)[:, 1 - batched :], values, shape[1 - batched :]


def _dense(rows: Rows, key: str, default: Array, shape: Shape) -> Array:
    if shape is None or None in shape[1:]:
        raise InvalidArgumentError(f"the shape of the feature {key!r} is not known")
    sizes = [size or 0 for size in shape]
    if shape and shape[0] is None:
        stride, (values, lengths) = math.prod(sizes[1:]), _flat(rows, default.dtype)
        if (lengths % stride).any():
            raise InvalidArgumentError(
                f"the feature {key!r} must have a multiple of {stride} values"
            )
        padded = np.empty((len(rows), lengths.max(initial=0)), default.dtype)
        padded[...] = default.reshape(())
        padded[tuple(_positions(lengths).T)] = values
        return padded.reshape(len(rows), padded.shape[1] // stride, *sizes[1:])
    count, fallback = math.prod(sizes), default.ravel().tolist()
    for index, row in enumerate(rows):
        if row is None and not fallback:
            raise InvalidArgumentError(f"example {index} lacks the required feature {key!r}")
        if row is not None and len(row) != count:
            raise InvalidArgumentError(
                f"the feature {key!r} of example {index} has {len(row)} values, and needs {count}"
            )
    filled = [fallback if row is None else row for row in rows]
    return np.array(filled, default.dtype).reshape(len(rows), *sizes)


def _keys(*tensors: Array) -> list[str]:
    return [key.decode() for tensor in tensors for key in tensor.ravel().tolist()]


def _by_part(groups: Sequence[Sequence[Array]], parts: int) -> list[Array]:
    return [group[part] for part in range(parts) for group in groups]


def _features(
    features: Sequence[Any],
    batched: bool,
    sparse: tuple[Sequence[str], Types],
    dense: tuple[Sequence[str], Sequence[Array], Sequence[Shape]],
    ragged: tuple[Sequence[str], Types, Types] = ((), (), ()),
) -> list[Array]:
    sparses = [_sparse(_column(features, k, t), t, batched) for k, t in zip(*sparse, strict=True)]
    denses = [
        _dense(_column(features, key, default.dtype), key, default, shape)
        for key, default, shape in zip(*dense, strict=True)
    ]
    raggeds = []
    for key, dtype, split_type in zip(*ragged, strict=True):
        values, lengths = _flat(_column(features, key, dtype), dtype)
        raggeds.append((values, _splits(lengths, split_type)))
    denses = denses if batched else [array[0, ...] for array in denses]
    return [*_by_part(sparses, 3), *denses, *_by_part(raggeds, 2)]


_OUTPUTS = (
    "sparse_indices*sparse_types sparse_values*sparse_types sparse_shapes*sparse_types "
    "dense_values*dense_shapes"
)


@kernel("ParseExample", outputs=_OUTPUTS, ignores="Nsparse Ndense")
def parse_example(
    serialized: Array,
    names: Array,
    *rest: Array,
    sparse_types: Types = (),
    dense_shapes: Types = (),
) -> list[Array]:
    sparse, keys = len(sparse_types), len(sparse_types) + len(dense_shapes)
    return _features(
        [example.features for example in _parse(serialized, Example)],
        True,
        (_keys(*rest[:sparse]), sparse_types),
        (_keys(*rest[sparse:keys]), rest[keys:], dense_shapes),
    )


@kernel(
    "ParseExampleV2",
    outputs=f"{_OUTPUTS} ragged_values*ragged_value_types ragged_row_splits*ragged_split_types",
    ignores="num_sparse",
)
def parse_example_v2(
    serialized: Array,
    names: Array,
    sparse_keys: Array,
    dense_keys: Array,
    ragged_keys: Array,
    *defaults: Array,
    sparse_types: Types = (),
    dense_shapes: Types = (),
    ragged_value_types: Types = (),
    ragged_split_types: Types = (),
) -> list[Array]:
    return _features(
        [example.features for example in _parse(serialized, Example)],
        serialized.ndim == 1,
        (_keys(sparse_keys), sparse_types),
        (_keys(dense_keys), defaults, dense_shapes),
        (_keys(ragged_keys), ragged_value_types, ragged_split_types),
    )


@kernel("ParseSingleExample", outputs=_OUTPUTS, ignores="num_sparse")
def parse_single_example(
    serialized: Array,
    *defaults: Array,
    sparse_keys: Types = (),
    dense_keys: Types = (),
    sparse_types: Types = (),
    dense_shapes: Types = (),
) -> list[Array]:
    features = [example.features for example in _parse(serialized.reshape(()), Example)]
    return _features(
        features, False, (sparse_keys, sparse_types), (dense_keys, defaults, dense_shapes)
    )


def _steps(examples: Sequence[Any], key: str, dtype: Any) -> tuple[Rows, Array]:
    """The steps of all examples in one list, and how many each example has."""
    lists = [example.feature_lists.feature_list.get(key) for example in examples]
    steps = [() if found is None else found.feature for found in lists]
    rows: Rows = [_values(feature, key, dtype) or [] for each in steps for feature in each]
    return rows, np.array([len(each) for each in steps], np.int64)


@kernel(
    "ParseSequenceExampleV2",
    outputs="context_sparse_indices*context_sparse_types "
    "context_sparse_values*context_sparse_types "
    "context_sparse_shapes*context_sparse_types context_dense_values*context_dense_shapes "
    "context_ragged_values*context_ragged_value_types "
    "context_ragged_row_splits*context_ragged_split_types "
    "feature_list_sparse_indices*feature_list_sparse_types "
    "feature_list_sparse_values*feature_list_sparse_types "
    "feature_list_sparse_shapes*feature_list_sparse_types "
    "feature_list_dense_values*feature_list_dense_types "
    "feature_list_dense_lengths*feature_list_dense_types "
    "feature_list_ragged_values*feature_list_ragged_value_types "
    "feature_list_ragged_outer_splits*feature_list_ragged_split_types "
    "feature_list_ragged_inner_splits*feature_list_ragged_split_types",
    ignores="Ncontext_sparse Nfeature_list_sparse Nfeature_list_dense",
)
def parse_sequence_example(
    serialized: Array,
    names: Array,
    *rest: Array,
    context_sparse_types: Types = (),
    context_dense_shapes: Types = (),
    context_ragged_value_types: Types = (),
    context_ragged_split_types: Types = (),
    feature_list_sparse_types: Types = (),
    feature_list_dense_types: Types = (),
    feature_list_dense_shapes: Types = (),
    feature_list_ragged_value_types: Types = (),
    feature_list_ragged_split_types: Types = (),
) -> list[Array]:
    examples, batched = _parse(serialized, SequenceExample), serialized.ndim == 1
    keys, optional, defaults = [_keys(tensor) for tensor in rest[:6]], rest[6].ravel(), rest[7:]
    context = _features(
        [example.context for example in examples],
        batched,
        (keys[0], context_sparse_types),
        (keys[1], defaults, context_dense_shapes),
        (keys[2], context_ragged_value_types, context_ragged_split_types),
    )
    sparses, denses, raggeds = [], [], []
    for key, dtype in zip(keys[3], feature_list_sparse_types, strict=True):
        rows, counts = _steps(examples, key, dtype)
        inner, values, (_, width) = _sparse(rows, dtype, True)
        indices = np.hstack([_positions(counts)[inner[:, 0]], inner[:, 1:]])
        shape = np.array([len(examples), counts.max(initial=0), width], np.int64)
        sparses.append((indices[:, 1 - batched :], values, shape[1 - batched :]))
    described = keys[4], feature_list_dense_types, feature_list_dense_shapes, optional
    for key, dtype, sizes, may_lack in zip(*described, strict=True):
        if not (may_lack or all(key in each.feature_lists.feature_list for each in examples)):
            raise InvalidArgumentError(f"an example lacks the required feature list {key!r}")
        rows, counts = _steps(examples, key, dtype)
        padded = zeros(dtype, sizes, (len(examples), counts.max(initial=0)))
        padded[tuple(_positions(counts).T)] = _dense(rows, key, np.empty(0, dtype), sizes)
        denses.append((padded, counts) if batched else (padded[0], counts[0, ...]))
    types = feature_list_ragged_value_types, feature_list_ragged_split_types
    for key, dtype, split_type in zip(keys[5], *types, strict=True):
        rows, counts = _steps(examples, key, dtype)
        values, lengths = _flat(rows, dtype)
        raggeds.append((values, _splits(counts, split_type), _splits(lengths, split_type)))
    return [*context, *_by_part(sparses, 3), *_by_part(denses, 2), *_by_part(raggeds, 3)]


def _csv_fields(line: bytes, delimiter: bytes, quotes: bool) -> list[bytes]:
    end = re.escape(delimiter)
    plain = rb'([^"\r\n%s]*)' % end if quotes else rb"([^\r\n%s]*)" % end
    field = re.compile(
        rb'(?:"((?:[^"]|"")*)"|%s)(%s|\Z)' % (plain, end)
        if quotes
        else rb"()%s(%s|\Z)" % (plain, end)
    )
    fields, at, more = [], 0, bool(line)
    while more:
        if not (match := field.match(line, at)):
            raise InvalidArgumentError(f"a quote or a line end is out of place in {line[:80]!r}")
        fields.append(match[1].replace(b'""', b'"') if match[1] else match[2] or b"")
        at, more = match.end(), bool(match[3])
    return fields


@kernel("DecodeCSV", outputs="output*OUT_TYPE", ignores="OUT_TYPE")
def decode_csv(
    records: Array,
    *defaults: Array,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: tuple[int, ...] = (),
) -> list[Array]:
    rows = [_csv_fields(line, raw(field_delim), use_quote_delim) for line in records.flat]
    rows = [[row[at] for at in select_cols] for row in rows] if select_cols else rows
    if any(len(row) != len(defaults) for row in rows):
        raise InvalidArgumentError(f"a record does not have {len(defaults)} fields")
    columns = []
    for at, default in enumerate(defaults):
        texts = np.array([row[at] for row in rows], object)
        given = np.array([text not in (b"", raw(na_value)) for text in texts], bool)
        column = np.empty(len(rows), default.dtype)
        if not given.all():
            if not default.size:
                raise InvalidArgumentError(f"the required field {at} is empty in a record")
            column[...] = default.reshape(())
        found = texts[given]
        column[given] = found if column.dtype.hasobject else to_number(found, out_type=column.dtype)
        columns.append(column.reshape(records.shape))
    return columns
