"""Lookup tables, and filling them from tensors or from a vocabulary file."""

from typing import Any

import numpy as np

from tfvfs.runtime._registry import kernel
from tfvfs.runtime._step import Step
from tfvfs.runtime._values import Array, Opaque, Shape, type_name, updating
from tfvfs.status import FailedPreconditionError, InvalidArgumentError

_LINE_NUMBER, _WHOLE_LINE = -1, -2


class Table(Opaque):
    """``entries`` is None until an immutable table has been initialized."""

    def __init__(self, name: str, types: tuple[Any, Any], shape: Shape, mutable: bool) -> None:
        self.name, (self.key_dtype, self.value_dtype), self.mutable = name, types, mutable
        self.value_shape = tuple(size or 0 for size in shape or ())
        self.entries: dict[Any, Any] | None = {} if mutable else None

    def ready(self) -> dict[Any, Any]:
        if self.entries is None:
            raise FailedPreconditionError(
                f"the table {self.name!r} has not been initialized; run its initializer"
            )
        return self.entries

    def keys(self, keys: Array) -> list[Any]:
        if keys.dtype != self.key_dtype:
            raise InvalidArgumentError(
                f"the table's keys are {type_name(self.key_dtype)}, not {type_name(keys.dtype)}"
            )
        listed: list[Any] = keys.ravel().tolist()
        return listed

    def pairs(self, keys: Array, values: Array) -> list[tuple[Any, Any]]:
        if values.dtype != self.value_dtype or values.shape != keys.shape + self.value_shape:
            raise InvalidArgumentError("the values do not fit the keys, or the table's type")
        rows = values.reshape(keys.size, *self.value_shape).tolist()
        return list(zip(self.keys(keys), rows, strict=True))

    def fill(self, pairs: list[tuple[Any, Any]]) -> None:
        entries = dict(pairs)
        for key, value in () if self.mutable or len(entries) == len(pairs) else pairs:
            if entries[key] != value:
                raise FailedPreconditionError(f"the key {key!r} has two values in {self.name!r}")
        if not self.mutable and self.entries is not None and self.entries != entries:
            raise FailedPreconditionError(f"the table {self.name!r} already holds other entries")
        self.entries = entries
        self.updates += 1


def _register_table(mutable: bool, *ops: str) -> None:
    @kernel(*ops)
    def table(
        step: Step,
        *,
        key_dtype: Any,
        value_dtype: Any,
        value_shape: Shape = (),
        container: str = "",
        shared_name: str = "",
        use_node_name_sharing: bool = False,
        node_name: str = "",
    ) -> Any:
        name = shared_name or (node_name.rpartition(":")[2] if use_node_name_sharing else node_name)
        new = Table(name, (key_dtype, value_dtype), value_shape, mutable)
        return step.resources.setdefault(("table", container, name), new) if name else new


_register_table(False, "HashTable", "HashTableV2", "AnonymousHashTable")
_register_table(
    True,
    "MutableHashTable",
    "MutableHashTableV2",
    "MutableHashTableOfTensors",
    "MutableHashTableOfTensorsV2",
)


@kernel(
    "InitializeTable",
    "InitializeTableV2",
    "LookupTableImport",
    "LookupTableImportV2",
    outputs="",
    stateful=True,
)
def initialize(table: Table, keys: Array, values: Array) -> None:
    table.fill(table.pairs(keys, values))


@kernel("InitializeTableFromTextFile", "InitializeTableFromTextFileV2", outputs="", stateful=True)
def initialize_from_file(
    step: Step,
    table: Table,
    name: Array,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int = -1,
    delimiter: str = "\t",
    offset: int = 0,
) -> None:
    uri = step.files.readable(name.item())
    # TensorFlow's reader of lines drops every carriage return.
    lines = step.files.env.read_bytes(uri).replace(b"\r", b"").split(b"\n")
    lines = lines if lines[-1] else lines[:-1]
    if len(lines) < vocab_size:
        raise InvalidArgumentError(
            f"{uri} has {len(lines)} lines, and the table wants {vocab_size}"
        )

    def field(number: int, line: bytes, index: int, dtype: Any) -> Any:
        if index == _LINE_NUMBER:
            return number + offset
        text = line if index == _WHOLE_LINE else line.split(delimiter.encode())[index]
        return text if dtype.hasobject else dtype.type(text.decode()).item()

    pairs = []
    for number, line in enumerate(lines if vocab_size < 0 else lines[:vocab_size]):
        try:
            if not line:
                raise ValueError("it is empty")
            key = field(number, line, key_index, table.key_dtype)
            pairs.append((key, field(number, line, value_index, table.value_dtype)))
        except (ValueError, IndexError, OverflowError) as error:
            raise InvalidArgumentError(
                f"line {number + 1} of {uri} is not an entry: {error}"
            ) from None
    table.fill(pairs)


@kernel("LookupTableFind", "LookupTableFindV2")
def find(table: Table, keys: Array, default: Array) -> Array:
    entries, shape = table.ready(), keys.shape + table.value_shape
    fallbacks = np.broadcast_to(default, shape).reshape(keys.size, *table.value_shape).tolist()
    found = list(map(entries.get, table.keys(keys), fallbacks))
    return np.array(found, table.value_dtype).reshape(shape)


@kernel("LookupTableSize", "LookupTableSizeV2")
def size(table: Table) -> Array:
    return np.array(len(table.entries or ()), np.int64)


@kernel("LookupTableExport", "LookupTableExportV2", outputs="keys values")
def export(table: Table) -> tuple[Array, Array]:
    entries = table.ready().copy()
    values = np.array(list(entries.values()), table.value_dtype)
    return np.array(list(entries), table.key_dtype), values.reshape(
        len(entries), *table.value_shape
    )


def _changing(table: Table) -> dict[Any, Any]:
    if not table.mutable:
        raise InvalidArgumentError(f"the table {table.name!r} cannot be changed")
    table.updates += 1
    return table.ready()


@kernel("LookupTableInsert", "LookupTableInsertV2", outputs="", stateful=True)
def insert(table: Table, keys: Array, values: Array) -> None:
    with updating.lock:
        _changing(table).update(table.pairs(keys, values))


@kernel("LookupTableRemoveV2", outputs="", stateful=True)
def remove(table: Table, keys: Array) -> None:
    with updating.lock:
        entries = _changing(table)
        for key in table.keys(keys):
            entries.pop(key, None)
