"""``tfvfs diff``."""

from collections.abc import Iterator
from typing import Any

import click

from tfvfs.cli._json import json_option, print_json
from tfvfs.cli._terminal import printable, shape_text
from tfvfs.plugins import Env

_DIFFERENT = 1


@click.command()
@click.argument("a")
@click.argument("b")
@json_option
@click.pass_obj
def diff(env: Env, a: str, b: str, as_json: bool) -> None:
    """Compare the tensors of two checkpoints, bit for bit.

    The exit status is 0 if they are the same, 1 if they differ, and 2 after a failure.
    """
    from tfvfs.cli._comparison import compare

    result = compare(env, a, b)
    lines = list(_lines(result))
    if as_json:
        print_json(result)
    elif lines:
        click.echo("\n".join(map(printable, lines)))
    if lines:
        click.get_current_context().exit(_DIFFERENT)


def _lines(result: dict[str, Any]) -> Iterator[str]:
    for side in "ab":
        yield from (f"only in {result[side]}: {name}" for name in result[f"only_in_{side}"])
    for name, change in result["changed"].items():
        if change["differing"] is None:
            types = (f"{change[s]['dtype']} {shape_text(change[s]['shape'])}" for s in "ab")
            yield f"{name}: {' became '.join(types)}"
            continue
        gap = change["max_difference"]
        most = "" if gap is None else f", by up to {gap:.6g}"
        yield f"{name}: differs in {change['differing']:,} of {change['elements']:,}{most}"
