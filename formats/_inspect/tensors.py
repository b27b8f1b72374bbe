"""Going through a checkpoint's tensors in bounded memory, and how two checkpoints differ."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfvfs.formats._checkpoint.reading import Checkpoint, load_checkpoint
from tfvfs.plugins import Env
from tfvfs.status import InvalidArgumentError

Progress = Callable[[int | None, str], AbstractContextManager[Any]]
"""Given a total and a unit, it gives something that has ``advance(count)``."""

_BATCH_BYTES = 8 << 20
_CHUNK_ELEMENTS = 1 << 18


def batches(checkpoint: Checkpoint, names: Iterable[str]) -> Iterator[list[str]]:
    """A large tensor by itself, and small ones together, so that they share requests."""
    batch: list[str] = []
    total = 0
    for name in names:
        size = checkpoint._index.entry(name).size
        if batch and total + size > _BATCH_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(name)
        total += size
    if batch:
        yield batch


def chunks(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    flat = array.reshape(-1)
    for start in range(0, flat.size, _CHUNK_ELEMENTS):
        yield flat[start : start + _CHUNK_ELEMENTS]


def native_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """A type of NumPy's own that holds each value exactly."""
    if dtype.type.__module__ == "numpy":
        return np.dtype(dtype.type)
    if "float" in dtype.name:
        return np.dtype(np.float32)
    return np.dtype(np.uint8 if dtype.name.startswith("u") else np.int8)


def describe_tensor(
    env: Env, uri: str, name: str, shown: int
) -> tuple[NDArray[Any], dict[str, Any]]:
    """The tensor, and the object of ``inspect --tensor --json``, with its first values."""
    checkpoint = load_checkpoint(uri, env=env)
    array = checkpoint[name := _key(checkpoint, name)]
    values = array.reshape(-1)[:shown].astype(native_dtype(array.dtype)).tolist()
    head = {"kind": "tensor", "uri": checkpoint.prefix, "name": name, **_type(checkpoint, name)}
    return array, {**head, **_statistics(array), "values": values}


def _key(checkpoint: Checkpoint, name: str) -> str:
    """A variable's name stands for its key."""
    if name in checkpoint:
        return name
    keys = [key for key, variable in checkpoint.variable_names.items() if variable == name]
    if len(keys) > 1:
        raise InvalidArgumentError(
            f"{len(keys)} variables are named {name!r}; pass the key of one, such as {keys[0]!r}"
        )
    return keys[0] if keys else name


def _statistics(array: NDArray[Any]) -> dict[str, Any]:
    """The range is that of the finite values; complex numbers and strings have none."""
    ends: list[float] = []
    nans = infinities = 0
    for chunk in () if array.dtype.hasobject else chunks(array):
        values = chunk.astype(native_dtype(array.dtype), copy=False)
        finite, missing = values[np.isfinite(values)], int(np.isnan(values).sum())
        nans += missing
        infinities += values.size - finite.size - missing
        if finite.size and values.dtype.kind != "c":
            ends += [finite.min().item(), finite.max().item()]
    low, high = min(ends, default=None), max(ends, default=None)
    return {"min": low, "max": high, "nans": nans, "infinities": infinities}


def compare(env: Env, first: str, second: str, progress: Progress) -> dict[str, Any]:
    """The object of ``diff --json``. Values are read even where their checksums agree."""
    a, b = load_checkpoint(first, env=env), load_checkpoint(second, env=env)
    types = {name: {"a": _type(a, name), "b": _type(b, name)} for name in a if name in b}
    alike = [name for name, pair in types.items() if pair["a"] == pair["b"]]
    unknown = {"elements": None, "differing": None, "max_difference": None}
    changes: dict[str, dict[str, Any]] = dict.fromkeys(types.keys() - alike, unknown)
    with progress(len(alike), "tensor") as bar:
        for names in batches(a, alike):
            changes |= _changes(a.read_all(names), b.read_all(names))
            bar.advance(len(names))
    old, new = a.metadata, b.metadata
    metadata = {
        key: {"a": old.get(key), "b": new.get(key)}
        for key in sorted(old | new)
        if old.get(key) != new.get(key)
    }
    return ({"metadata": metadata} if metadata else {}) | {
        "a": a.prefix,
        "b": b.prefix,
        "only_in_a": [name for name in a if name not in b],
        "only_in_b": [name for name in b if name not in a],
        "changed": {name: pair | changes[name] for name, pair in types.items() if name in changes},
        "unchanged": len(types) - len(changes),
    }


def _type(checkpoint: Checkpoint, name: str) -> dict[str, Any]:
    entry = checkpoint._index.entry(name)
    return {"dtype": entry.dtype, "shape": entry.shape}


def _changes(old: dict[str, NDArray[Any]], new: dict[str, NDArray[Any]]) -> dict[str, Any]:
    changes = {}
    for name, array in old.items():
        count, gaps = 0, []
        for x, y in zip(chunks(array), chunks(new[name]), strict=True):
            differs = _differs(x, y)
            count += int(differs.sum())
            if differs.any() and not x.dtype.hasobject:
                gaps.append(_largest_gap(x[differs], y[differs]))
        if count:
            most = np.max(gaps).item() if gaps else None  # Python's max would drop a NaN.
            changes[name] = {"elements": array.size, "differing": count, "max_difference": most}
    return changes


def _differs(x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.bool_]:
    """By their bits, so that a NaN equals itself."""
    if x.dtype.hasobject:
        return np.asarray(x != y)
    word = f"u{min(x.itemsize, 8)}"
    return np.asarray((x.view(word) != y.view(word)).reshape(x.size, -1).any(axis=1))


def _largest_gap(x: NDArray[Any], y: NDArray[Any]) -> Any:
    kind = native_dtype(x.dtype).kind
    if kind in "fc":
        wide = np.float64 if kind == "f" else np.complex128
        with np.errstate(all="ignore"):
            return np.abs(x.astype(wide) - y.astype(wide)).max()
    x, y = (values.astype(np.uint64 if kind == "u" else np.int64) for values in (x, y))
    return (np.maximum(x, y) - np.minimum(x, y)).view(np.uint64).max()  # Exact, though it wraps.
