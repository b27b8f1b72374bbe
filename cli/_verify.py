"""``tfvfs verify``."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from tfvfs.cli._failures import FAILED, described, say
from tfvfs.cli._json import json_option, print_json
from tfvfs.cli._operands import NAME
from tfvfs.cli._terminal import counted, printable
from tfvfs.plugins import Env
from tfvfs.status import StatusError

if TYPE_CHECKING:
    from tfvfs.cli._checksums import Findings


@click.command()
@click.argument("uris", nargs=-1, required=True, type=NAME, metavar="URI...")
@json_option
@click.pass_obj
def verify(env: Env, uris: tuple[str, ...], as_json: bool) -> None:
    """Check every checksum, and list each damaged tensor or record.

    URI is anything that inspect takes. The exit status is 1 unless all are intact.
    """
    from tfvfs.cli._checksums import Findings, check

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
            for line in _lines(findings):
                click.echo(printable(line))
    if as_json:
        print_json({"results": [{**dataclasses.asdict(r), "ok": r.ok} for r in results]})
    if not all(findings.ok for findings in results):
        click.get_current_context().exit(FAILED)


def _lines(findings: "Findings") -> Iterator[str]:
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
