"""Example and SequenceExample, to and from NumPy."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet
from numpy.typing import NDArray

from tfvfs.formats._protos.example_pb2 import Example, Feature, Features, SequenceExample
from tfvfs.status import InvalidArgumentError

M = TypeVar("M", bound=Message)
Arrays = dict[str, NDArray[Any]]


def parse_example(record: bytes) -> Arrays:
    """Parses a serialized ``tf.train.Example`` into a dict. Each feature is a flat array of int64,
    float32, or ``bytes`` objects."""
    return _arrays(_parse(Example(), record, "an Example; is it a SequenceExample?").features)


def parse_sequence_example(record: bytes) -> tuple[Arrays, dict[str, list[NDArray[Any]]]]:
    """Parses a serialized ``tf.train.SequenceExample`` into ``(context, feature_lists)``. The
    context is as ``parse_example`` gives it, and each list has an array for each step."""
    example = _parse(SequenceExample(), record, "a SequenceExample")
    lists = sorted(example.feature_lists.feature_list.items())
    return _arrays(example.context), {n: list(map(_array, steps.feature)) for n, steps in lists}


def serialize_example(features: Mapping[str, Any]) -> bytes:
    """A serialized ``tf.train.Example`` for a dict of values, each flattened. Integers and bools
    become int64, floats become float32, and ``bytes`` or ``str`` (in UTF-8) become bytes."""
    example = Example()
    _store_all(example.features, features)
    return example.SerializeToString(deterministic=True)


def serialize_sequence_example(
    context: Mapping[str, Any], feature_lists: Mapping[str, Iterable[Any]]
) -> bytes:
    """A serialized ``tf.train.SequenceExample``, with values as for ``serialize_example``. Each
    item of a list, or row of an array, is one step."""
    example = SequenceExample()
    _store_all(example.context, context)
    for name, steps in feature_lists.items():
        if isinstance(steps, str | bytes) or not np.iterable(steps):
            raise InvalidArgumentError(f"the feature list {name!r} must be a list of steps")
        stored = example.feature_lists.feature_list[name]
        for step in steps:
            _store(stored.feature.add(), name, step)
    return example.SerializeToString(deterministic=True)


def _parse(message: M, record: bytes, wanted: str) -> M:
    try:
        message.ParseFromString(record)
        if not len(UnknownFieldSet(message)):
            return message
    except (DecodeError, TypeError):
        pass
    raise InvalidArgumentError(f"the record is not {wanted}")


def _arrays(features: Features) -> Arrays:
    return {name: _array(feature) for name, feature in sorted(features.feature.items())}


def _array(feature: Feature) -> NDArray[Any]:
    kind = feature.WhichOneof("kind")
    if kind == "bytes_list":
        return np.array(list(feature.bytes_list.value), object)
    if kind == "int64_list":
        return np.array(feature.int64_list.value, np.int64)
    return np.array(feature.float_list.value, np.float32)


def _store_all(stored: Features, features: Mapping[str, Any]) -> None:
    stored.SetInParent()
    for name, value in features.items():
        _store(stored.feature[name], name, value)


def _store(feature: Feature, name: str, value: Any) -> None:
    def refuse(cause: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"the feature {name!r} cannot be stored: {cause}")

    if not isinstance(value, np.ndarray | np.number):
        # As objects first: NumPy's own strings would drop trailing NULs.
        value = np.array(bytes(value) if isinstance(value, bytearray) else value, object)
    flat = np.ravel(value)
    if flat.dtype.kind in "OSUT":
        items = flat.tolist()
        if all(isinstance(item, bytes | str) for item in items):
            feature.bytes_list.SetInParent()
            feature.bytes_list.value.extend(i.encode() if isinstance(i, str) else i for i in items)
            return
        if not all(isinstance(item, int | float | np.number | np.bool_) for item in items):
            raise refuse("its values must be all numbers or all strings, in a regular shape")
        whole = all(isinstance(item, int | np.integer | np.bool_) for item in items)
        flat = np.array([int(item) for item in items], object) if whole else np.array(items)
    if flat.dtype.kind in "Obiu":
        if flat.size and not -(2**63) <= int(flat.min()) <= int(flat.max()) < 2**63:
            raise refuse("an integer does not fit in int64")
        feature.int64_list.SetInParent()
        feature.int64_list.value.extend(flat.astype(np.int64).tolist())
    elif "float" in flat.dtype.name:
        with np.errstate(over="ignore"):
            narrow = flat.astype(np.float32)
        if (np.isinf(narrow) != np.isinf(flat)).any():
            raise refuse("a number does not fit in float32")
        feature.float_list.SetInParent()
        feature.float_list.value.extend(narrow.tolist())
    else:
        raise refuse(f"an Example has no type for {flat.dtype}")
