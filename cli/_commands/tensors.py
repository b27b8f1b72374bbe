"""``tfvfs verify``, ``diff`` and ``export``."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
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
from tfvfs.status import InvalidArgumentError, StatusError

if TYPE_CHECKING:
    from tfvfs.formats._inspect.verify import Findings


@click.command()
@click.argument("uris", nargs=-1, required=True, type=NAME, metavar="URI...")
@json_option
@click.pass_obj
def verify(env: Env, uris: tuple[str, ...], as_json: bool) -> None:
    """Check every checksum, and list each damaged tensor or record.

    URI is anything that inspect takes. The exit status is 1 unless all are intact.
    """
    from tfvfs.formats._inspect.verify import Findings, check

    results = []
    for uri in uris:
        findings = Findings(uri)
        try:
            check(env, findings)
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
    from tfvfs.formats._inspect.tensors import compare

    result = compare(env, a, b)
    lines = list(_difference_lines(result))
    if as_json:
        print_json(result)
    elif lines:
        click.echo("\n".join(map(printable, lines)))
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


_MAX_NAMED = 3


@click.command()
@click.argument("uri")
@click.argument("target", type=NAME)
@click.option("--skip-unsupported", is_flag=True, help="Leave out what the format cannot hold.")
@click.pass_obj
def export(env: Env, uri: str, target: str, skip_unsupported: bool) -> None:
    """Write a checkpoint's tensors to a .npz or .safetensors file.

    URI is a checkpoint or a SavedModel. TARGET appears whole, or not at all.
    """
    from tfvfs.formats import load_checkpoint
    from tfvfs.formats._inspect.export import Npz, Safetensors

    suffix = "." + target.lower().rpartition(".")[2]
    if not target.lower().endswith((".npz", ".safetensors")):
        raise click.UsageError("TARGET must end in .npz or .safetensors.")
    checkpoint = load_checkpoint(uri, env=env)
    layout = Npz(checkpoint) if suffix == ".npz" else Safetensors(checkpoint)
    objections = {name: cause for name in checkpoint if (cause := layout.objection(name))}
    if objections and not skip_unsupported:
        named = [f"{name!r} ({cause})" for name, cause in list(objections.items())[:_MAX_NAMED]]
        more = f" and {len(objections) - len(named):,} more" * (len(objections) > len(named))
        raise InvalidArgumentError(
            f"{suffix} cannot hold {', '.join(named)}{more}; --skip-unsupported exports the rest"
        )
    names = [name for name in checkpoint if name not in objections]
    with env.open(target, "wb") as file, Progress(env, len(names), "tensor") as progress:
        layout.write(file, names, progress.advance)

    for name, cause in objections.items():
        say(f"left out {name!r}: {cause}")
    converted = defaultdict(list)
    for name in names:
        old = checkpoint._index.entry(name).dtype
        if old != "string" and (new := layout.dtype(name).name) != old:
            converted[old, new].append(name)
    for (old, new), some in converted.items():
        say(
            f"{suffix} has no {old}: wrote {counted(len(some), 'tensor')} as {new}, value for value"
        )
