"""``tfvfs plugins``: which schemes there are, where each came from, and what it promises."""

import click

from tfvfs.cli._output import columns, print_json, printable
from tfvfs.plugins import Env
from tfvfs.plugins._internal import describe_schemes


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of a table.")
@click.pass_obj
def plugins(env: Env, as_json: bool) -> None:
    """List the schemes, where each came from, and its capabilities."""
    found = describe_schemes(env)
    if as_json:
        print_json(found)
        return
    rows = [["SCHEME", "FROM", "CAPABILITIES"]]
    for name, facts in found["schemes"].items():
        rows.append([name, facts["origin"], facts["error"] or ", ".join(facts["capabilities"])])
    click.echo("\n".join(columns(rows, "<<<")))
    for name, facts in found["schemes"].items():
        if facts["note"]:
            click.echo(f"\n{name}: {printable(facts['note'])}")
    click.echo("\n" + click.wrap_text(f"Through fsspec: {', '.join(found['fsspec'])}"))
    for problem in found["refused"]:
        click.echo(f"\nRefused: {printable(problem)}")
