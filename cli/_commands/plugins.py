"""``tfvfs plugins``: which schemes there are, where each came from, and what it promises."""

import dataclasses
import json
from typing import Any

import click

from tfvfs.cli._output import columns, printable
from tfvfs.plugins import Env
from tfvfs.plugins._scheme import Scheme
from tfvfs.status import StatusError


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of a table.")
@click.pass_obj
def plugins(env: Env, as_json: bool) -> None:
    """List the schemes, where each came from, and its capabilities."""
    from tfvfs.filesystems._drivers.fsspec import protocols

    schemes = {scheme.name: _describe(scheme) for scheme in env._registry.all()}
    others = [name for name in protocols.protocols() if name not in schemes]
    problems = env._registry.problems
    if as_json:
        listing = {"schemes": schemes, "fsspec": others, "refused": problems}
        click.echo(json.dumps(listing, indent=2))
        return
    rows = [["SCHEME", "FROM", "CAPABILITIES"]]
    for name, facts in schemes.items():
        rows.append([name, facts["origin"], facts["error"] or ", ".join(facts["capabilities"])])
    click.echo("\n".join(columns(rows, "<<<")))
    click.echo("\n" + click.wrap_text(f"Through fsspec: {', '.join(others)}"))
    for problem in problems:
        click.echo(f"\nRefused: {printable(problem)}")


def _describe(scheme: Scheme) -> dict[str, Any]:
    facts: dict[str, Any] = {"origin": scheme.origin, "capabilities": [], "error": None}
    try:
        declared = dataclasses.asdict(scheme.declared_capabilities())
        facts["capabilities"] = [name for name, value in declared.items() if value]
    except StatusError as error:
        facts["error"] = f"{error.code.name}: {error.message}"
    return facts
