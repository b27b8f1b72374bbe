"""``tfvfs inspect``: what one of TensorFlow's files holds."""

import math
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

import click

from tfvfs.cli._output import (
    byte_size,
    columns,
    counted,
    json_option,
    print_json,
    printable,
    say,
    shape_text,
)
from tfvfs.plugins import Env
from tfvfs.status import DataLossError

_Summary = dict[str, Any]
_Section = tuple[str, list[list[str]], str]  # A title, rows, and how to align them.
_FORMATS = {"safetensors": "safetensors (no checksums)", "v1": "V1 format", "run": "a run's step"}


@click.command()
@click.argument("uri")
@click.option("--tensor", metavar="NAME", help="Show this tensor's values, range and NaN count.")
@click.option("--tags", metavar="TAG,...", help="Show the SavedModel's graph with these tags.")
@json_option
@click.pass_obj
def inspect(env: Env, uri: str, tensor: str | None, tags: str | None, as_json: bool) -> None:
    """Show what a checkpoint, a graph, a model or a record file holds.

    URI is a checkpoint (its prefix, its folder or one of its files), safetensors, a GraphDef, a
    .meta file, a SavedModel, a TFRecord file, an event file, or a folder of event files or of runs.
    """
    # Imported here so that --help does not wait for NumPy.
    from tfvfs.cli._commands.tensor_values import show_tensor
    from tfvfs.formats._internal import summarize

    if tensor is not None:
        if tags is not None:
            raise click.UsageError("A model's graphs share its tensors, so drop --tags.")
        show_tensor(env, uri, tensor, as_json)
        return
    summary = summarize(
        uri, env, None if tags is None else frozenset(tags.split(",")), say, _missing_ops
    )
    if as_json:
        print_json(summary)
    else:
        click.echo("\n".join(_lines(summary)))
    if summary.get("damaged"):
        raise DataLossError(
            f"left out {counted(summary['damaged'], 'damaged record')} of {uri}; "
            "`tfvfs verify` says where"
        )


def _missing_ops(model: Any) -> list[str]:
    from tfvfs.runtime._internal import missing_in_model

    return missing_in_model(model)


def _lines(summary: _Summary) -> Iterator[str]:
    yield printable(f"{summary['kind']} {summary['uri']}: {', '.join(_headline(summary))}")
    for title, rows, align in _sections(summary):
        yield f"\n{printable(title)}:" + ("" if rows else " none")
        yield from columns(rows, align)
    if missing := summary.get("missing_ops"):
        yield "\n" + printable(f"ops that `tfvfs run` has no kernel for: {', '.join(missing)}")


def _headline(summary: _Summary) -> Iterator[str]:
    if summary["kind"] == "tfrecord":
        yield from (counted(summary["records"], "record"), byte_size(summary["bytes"]))
        yield summary["compression"] or "not compressed"
        if summary["features"] is None:
            yield "not Examples"
    if summary["kind"] == "events":
        yield from (counted(summary["records"], "event"), counted(summary["files"], "file"))
        if "runs" in summary:
            yield counted(len(summary["runs"]), "run")
        if summary["steps"]:
            yield f"steps {_span(summary['steps'])}"
    if "ops" in summary:
        yield from (counted(summary["nodes"], "node"), counted(summary["functions"], "function"))
    if "tensors" in summary:
        yield counted(len(summary["tensors"]), "tensor")
        yield byte_size(sum(tensor["bytes"] for tensor in summary["tensors"].values()))
    if "shards" in summary:
        yield counted(summary["shards"], "shard")
    if "format" in summary:
        yield _FORMATS[summary["format"]]


def _sections(summary: _Summary) -> Iterator[_Section]:
    if "signatures" in summary:
        yield from _model(summary)
    if "ops" in summary:
        inputs = summary["inputs"].items()
        yield "inputs", [[n, i["dtype"] or "?", shape_text(i["shape"])] for n, i in inputs], "<<<"
        yield "outputs", [[name, out["op"]] for name, out in summary["outputs"].items()], "<<"
        ops: Counter[str] = Counter(summary["ops"])
        yield "ops", [[op, str(count)] for op, count in ops.most_common()], "<>"
    if "metadata" in summary:
        yield "metadata", [[key, value] for key, value in summary["metadata"].items()], "<<"
    if "tensors" in summary:
        rows = [
            [name, t["dtype"], shape_text(t["shape"]), byte_size(t["bytes"]), t.get("variable", "")]
            for name, t in summary["tensors"].items()
        ]
        yield "tensors", rows, "<<<><"
    for key, unit in (("features", "length"), ("feature_lists", "steps")):
        if summary.get(key):
            rows = [
                [name, f["dtype"] or "?", f"{unit} {_span(f['lengths'])}", f"in {f['records']:,}"]
                for name, f in summary[key].items()
            ]
            sample = counted(summary["sampled"], "record")
            yield f"{key.replace('_', ' ')} of the first {sample}", rows, "<<<<"
    if summary["kind"] == "events":
        runs = {f"run {name}": run for name, run in summary.get("runs", {}).items()}
        for title, run in (runs or {"tags": summary}).items():
            yield title, [_tag(name, run) for name in run["tags"]], "<<><<<"
        yield from _comparisons(summary.get("runs", {}))


def _model(summary: _Summary) -> Iterator[_Section]:
    if versions := summary.get("versions"):
        yield "versions", [[v, "(shown)" * (v == versions[-1])] for v in versions], "<<"
    if any(tag_sets := summary["tag_sets"]):
        several = len(tag_sets) > 1
        rows = [[",".join(t), "(shown)" * (several and t == summary["tags"])] for t in tag_sets]
        yield "tags", rows, "<<"
    for name, signature in summary["signatures"].items():
        rows = [
            [side[:-1], key, tensor["dtype"], shape_text(tensor["shape"]), tensor["name"]]
            for side in ("inputs", "outputs")
            for key, tensor in signature[side].items()
        ]
        yield f"signature {name}", rows, "<<<<<"
    for title, key in (("assets", "assets"), ("functions", "function_names")):
        if summary[key]:
            yield title, [[name] for name in summary[key]], "<"


def _tag(name: str, run: _Summary) -> list[str]:
    facts = run["tags"][name] | run["curves"].get(name, {})
    last = f"last {facts['last']:.6g}" if "last" in facts else ""
    steps, curve = f"steps {_span(facts['steps'])}", _drawn(facts.get("means", []), [])
    return [name, facts["kind"], f"{facts['count']:,}", steps, last, curve]


def _comparisons(runs: _Summary) -> Iterator[_Section]:
    """Each scalar that several runs have, with their curves on one scale."""
    scalars: dict[str, _Summary] = {}
    for name, run in runs.items():
        for tag, curve in run["curves"].items():
            scalars.setdefault(tag, {})[name] = run["tags"][tag] | curve
    for tag, by_run in sorted(scalars.items()):
        scale = [value for facts in by_run.values() for value in facts["means"]]
        rows = [
            [
                name,
                f"steps {_span(facts['steps'])}",
                *(f"{key} {facts[key]:.6g}" for key in ("min", "max", "last")),
                _drawn(facts["means"], scale),
            ]
            for name, facts in by_run.items()
        ]
        if len(rows) > 1:
            yield f"{tag} by run", rows, "<<<<<<"


def _drawn(curve: list[float], scale: list[float]) -> str:
    """A "!" stands where a value is not finite."""
    levels = "▁▂▃▄▅▆▇█" if "utf" in (sys.stdout.encoding or "").lower() else "_.-=+*%#"
    finite = [value for value in scale or curve if math.isfinite(value)]
    low, high = min(finite, default=0) / 2, max(finite, default=0) / 2  # So nothing overflows.
    return "".join(
        levels[round(7 * ((value / 2 - low) / (high - low or 1)))] if math.isfinite(value) else "!"
        for value in curve
    )


def _span(ends: list[int]) -> str:
    return str(ends[0]) if ends[0] == ends[1] else f"{ends[0]} to {ends[1]}"
