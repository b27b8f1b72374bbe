"""``tfvfs inspect --tensor``: one tensor's values, range and NaN count."""

from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from tfvfs.cli._output import columns, print_json, printable, shape_text
from tfvfs.formats import Checkpoint, load_checkpoint
from tfvfs.formats._internal import chunks, index_of, native_dtype
from tfvfs.plugins import Env
from tfvfs.status import InvalidArgumentError

_SHOWN_VALUES = 1000
_SHOWN_BYTES = 200


def show_tensor(env: Env, uri: str, name: str, as_json: bool) -> None:
    checkpoint = load_checkpoint(uri, env=env)
    name = _key(checkpoint, name)
    array, dtype = checkpoint[name], index_of(checkpoint).entry(name).dtype
    facts = _statistics(array)
    if as_json:
        values = array.reshape(-1)[:_SHOWN_VALUES].astype(native_dtype(array.dtype)).tolist()
        head = {"kind": "tensor", "uri": checkpoint.prefix, "name": name, "dtype": dtype}
        print_json({**head, "shape": array.shape, **facts, "values": values})
        return
    labels = {"min": "min", "max": "max", "nans": "NaN", "infinities": "infinite"}
    rows = [[labels[key], _number(value)] for key, value in facts.items() if value is not None]
    lines = [f"{printable(name)}: {dtype} {shape_text(array.shape)}", *columns(rows, "<<"), ""]
    # NumPy shortens only long axes, so many short ones would be printed in full.
    if np.prod(np.minimum(array.shape, 6), dtype=float) > 10 * _SHOWN_VALUES:
        array = array.reshape(-1)
    text = np.array2string(array, threshold=_SHOWN_VALUES, formatter={"object": _string})
    click.echo("\n".join([*lines, text]))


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


def _number(value: float) -> str:
    return f"{value:.9g}" if isinstance(value, float) else str(value)


def _string(value: Any) -> str:
    return repr(value[:_SHOWN_BYTES]) + "..." * (len(value) > _SHOWN_BYTES)
