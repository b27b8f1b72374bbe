"""``tfvfs inspect --tensor``: one tensor's values, range and NaN count."""

from typing import Any

import click
import numpy as np

from tfvfs.cli._output import columns, print_json, printable, shape_text
from tfvfs.formats._internal import describe_tensor
from tfvfs.plugins import Env

_SHOWN_VALUES = 1000
_SHOWN_BYTES = 200


def show_tensor(env: Env, uri: str, name: str, as_json: bool) -> None:
    array, facts = describe_tensor(env, uri, name, _SHOWN_VALUES)
    if as_json:
        print_json(facts)
        return
    labels = {"min": "min", "max": "max", "nans": "NaN", "infinities": "infinite"}
    rows = [[label, _number(facts[key])] for key, label in labels.items() if facts[key] is not None]
    title = f"{printable(facts['name'])}: {facts['dtype']} {shape_text(array.shape)}"
    lines = [title, *columns(rows, "<<"), ""]
    # NumPy shortens only long axes, so many short ones would be printed in full.
    if np.prod(np.minimum(array.shape, 6), dtype=float) > 10 * _SHOWN_VALUES:
        array = array.reshape(-1)
    text = np.array2string(array, threshold=_SHOWN_VALUES, formatter={"object": _string})
    click.echo("\n".join([*lines, text]))


def _number(value: float) -> str:
    return f"{value:.9g}" if isinstance(value, float) else str(value)


def _string(value: Any) -> str:
    return f"{value[:_SHOWN_BYTES]!r}..." if len(value) > _SHOWN_BYTES else repr(value)
