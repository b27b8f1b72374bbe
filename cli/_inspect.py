"""``tfvfs inspect``: what a checkpoint or a graph holds."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import click

from tfvfs.cli._terminal import byte_size, columns, counted, printable
from tfvfs.plugins import Env


@click.command()
@click.argument("uri")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of a table.")
@click.pass_obj
def inspect(env: Env, uri: str, as_json: bool) -> None:
    """Show a checkpoint's tensors, or a graph's inputs, outputs and ops.

    URI is a checkpoint (its prefix, its folder or one of its files), a GraphDef, a .meta file or
    a SavedModel. No tensor's data is read.
    """
    # Imported here so that --help does not wait for NumPy.
    from tfvfs.formats._summary import summarize

    summary = summarize(uri, env)
    click.echo(json.dumps(summary, indent=2) if as_json else "\n".join(_lines(summary)))


def _lines(summary: dict[str, Any]) -> Iterator[str]:
    facts = []
    sections: list[tuple[str, list[list[str]], str]] = []
    if "ops" in summary:
        facts += [counted(summary["nodes"], "node"), counted(summary["functions"], "function")]
        inputs = [[n, i["dtype"] or "?", _shape(i["shape"])] for n, i in summary["inputs"].items()]
        outputs = [[name, output["op"]] for name, output in summary["outputs"].items()]
        ops = [[op, str(count)] for op, count in Counter(summary["ops"]).most_common()]
        sections += [("inputs", inputs, "<<<"), ("outputs", outputs, "<<"), ("ops", ops, "<>")]
    if "tensors" in summary:
        tensors = summary["tensors"]
        total = byte_size(sum(tensor["bytes"] for tensor in tensors.values()))
        facts += [counted(len(tensors), "tensor"), total]
        rows = [
            [n, t["dtype"], _shape(t["shape"]), byte_size(t["bytes"])] for n, t in tensors.items()
        ]
        sections.append(("tensors", rows, "<<<>"))
    if "shards" in summary:
        facts.append(counted(summary["shards"], "shard"))

    yield f"{summary['kind']} {printable(summary['uri'])}: {', '.join(facts)}"
    for title, rows, align in sections:
        yield f"\n{title}:" if rows else f"\n{title}: none"
        yield from columns(rows, align)


def _shape(shape: list[int | None] | None) -> str:
    if shape is None:
        return "unknown"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"
