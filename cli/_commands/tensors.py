"""``tfvfs verify``, ``diff`` and ``export``."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from tfvfs.cli._options import NAME
from tfvfs.cli._output import (
    FAILED,
    Progress,
    counted,
    described,
    json_option,
    print_json,
    printable,
    say,
    shape_text,
)
from tfvfs.plugins import Env
from tfvfs.status import StatusError

if TYPE_CHECKING:
    from tfvfs.formats._internal import Findings


@click.command()
@click.argument("uris", nargs=-1, required=True, type=NAME, metavar="URI...")
@json_option
@click.pass_obj
def verify(env: Env, uris: tuple[str, ...], as_json: bool) -> None:
    """Check every checksum, and list each damaged tensor or record.

    URI is anything that inspect takes. The exit status is 1 unless all are intact.
    """
    from tfvfs.formats._internal import Findings

    results = []
    for uri in uris:
        findings = Findings(uri)
        try:
            findings.check(env, partial(Progress, env))
        except StatusError as error:
            findings.error = described(error)
            say(findings.error)
        results.append(findings)
        if not as_json:
            for line in _findings_lines(findings):
                click.echo(printable(line))
    if as_json:
        print_json({"results": [{**dataclasses.asdict(r), "ok": r.ok} for r in results]})
    if not all(findings.ok for findings in results):
        click.get_current_context().exit(FAILED)


def _findings_lines(findings: "Findings") -> Iterator[str]:
    if findings.error and not findings.damaged:
        return
    noun = "record" if findings.kind in ("tfrecord", "events") else "tensor"
    intact = f"{counted(findings.intact, noun)} intact"
    if findings.damaged:
        yield f"{findings.uri}: DAMAGED, {counted(len(findings.damaged), 'fault')}, {intact}"
    elif findings.unchecked and not findings.intact:
        yield f"{findings.uri}: well-formed, but damage cannot be ruled out"
    else:
        yield f"{findings.uri}: OK, {intact}"
    yield from (f"  {damage.message}" for damage in findings.damaged)
    yield from (f"  {uri} has no checksum" for uri in findings.unchecked)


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
    from tfvfs.formats._internal import compare

    result = compare(env, a, b, partial(Progress, env))
    lines = list(_difference_lines(result))
    if as_json:
        print_json(result)
    elif lines:
        click.echo("\n".join(map(printable, lines)))
    for key, values in result.get("metadata", {}).items():
        say(f"the metadata {key!r} differs: {values['a']!r} became {values['b']!r}")
    if lines:
        click.get_current_context().exit(_DIFFERENT)


def _difference_lines(result: dict[str, Any]) -> Iterator[str]:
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


@click.command()
@click.argument("uri")
@click.argument("target", type=NAME)
@click.option("--skip-unsupported", is_flag=True, help="Leave out what the format cannot hold.")
@click.pass_obj
def export(env: Env, uri: str, target: str, skip_unsupported: bool) -> None:
    """Write a checkpoint's tensors to a .npz or .safetensors file.

    URI is a checkpoint or a SavedModel. TARGET appears whole, or not at all.
    """
    from tfvfs.formats._internal import export_tensors

    if not target.lower().endswith((".npz", ".safetensors")):
        raise click.UsageError("TARGET must end in .npz or .safetensors.")
    for note in export_tensors(env, uri, target, skip_unsupported, partial(Progress, env)):
        say(note)
