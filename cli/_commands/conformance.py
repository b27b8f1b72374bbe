"""``tfvfs conformance``: whether a scheme's driver keeps the contract."""

import sys
from typing import TYPE_CHECKING, TextIO

import click

from tfvfs.cli._output import printable
from tfvfs.plugins import Env

if TYPE_CHECKING:
    from tfvfs.conformance import Result

_MARKS = {"passed": ".", "failed": "F", "skipped": "s"}


@click.command()
@click.argument("uri")
@click.option(
    "--mirror",
    metavar="URI",
    help="A writable URI or folder whose files appear at URI. A read-only driver needs one.",
)
@click.option("--only", metavar="GLOB", multiple=True, help="Run these cases, as in 'freshness/*'.")
@click.option("--fail-fast", is_flag=True, help="Stop at the first failure.")
@click.option("--seed", default=0, show_default=True, help="For random content and sequences.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="Fail a case when a call takes longer.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of text.")
@click.option(
    "--junit",
    # Opened at once, so that a bad path does not cost a whole run.
    type=click.File("w", encoding="utf-8", lazy=False),
    metavar="FILE",
    help="Also write JUnit XML.",
)
@click.pass_obj
def conformance(
    env: Env,
    uri: str,
    mirror: str | None,
    only: tuple[str, ...],
    fail_fast: bool,
    seed: int,
    timeout: float,
    as_json: bool,
    junit: TextIO | None,
) -> None:
    """Test a scheme's driver against the filesystem contract.

    The suite works in a new folder under URI and removes it afterwards. The exit status is 1
    unless the driver passes.
    """
    # Imported here so that no other command waits for the cases.
    from tfvfs.conformance import run

    watched = sys.stderr.isatty()
    report = run(
        uri,
        env=env,
        mirror=mirror,
        only=only,
        fail_fast=fail_fast,
        seed=seed,
        timeout=timeout,
        progress=_mark if watched else None,
    )
    if watched:
        click.echo("\n", err=True)
    if junit is not None:
        junit.write(report.to_junit())
        junit.flush()
    click.echo(report.to_json() if as_json else "\n".join(map(printable, str(report).split("\n"))))
    if not report.passed:
        click.get_current_context().exit(1)


def _mark(result: "Result") -> None:
    click.echo(_MARKS[result.outcome], nl=False, err=True)
