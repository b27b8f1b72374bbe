"""``tfvfs conformance``: whether a scheme's driver keeps the contract."""

import json
import os
import sys
from typing import TYPE_CHECKING, Any, TextIO

import click

from tfvfs.cli._output import printable
from tfvfs.plugins import Env

if TYPE_CHECKING:
    from tfvfs.conformance import Report, Result

_MARKS = {"passed": ".", "failed": "F", "skipped": "s", "expected_failure": "x"}


def _excuses(context: click.Context, option: click.Parameter, given: list[str]) -> dict[str, str]:
    pairs = [text.partition("=")[::2] for text in given]
    for case, reason in pairs:
        if not reason.strip():
            raise click.BadParameter(f"give a reason too, as in '{case}=why it fails'")
    return {case.strip(): reason for case, reason in pairs}


@click.command()
@click.argument("uri", required=False)
@click.option(
    "--mirror",
    metavar="URI",
    help="A writable URI or folder whose files appear at URI. A read-only driver needs one.",
)
@click.option("--only", metavar="GLOB", multiple=True, help="Run these cases, as in 'freshness/*'.")
@click.option("--skip", metavar="GLOB", multiple=True, help="Leave out these cases.")
@click.option(
    "--expect-failure",
    metavar="CASE=REASON",
    multiple=True,
    callback=_excuses,
    help="Let a case fail, and report the reason. The run fails once that case passes.",
)
@click.option("--thorough", is_flag=True, help="Add the slow and the large cases; race longer.")
@click.option(
    "--hooks",
    metavar="FILE",
    help="A .py file or a module with make_link, other_store, or stop and start.",
)
@click.option("--list", "listing", is_flag=True, help="Print the cases, and run none.")
@click.option(
    "--export",
    "tree",
    metavar="FOLDER",
    help="Write the files of the cases that only read, to load into an immutable store.",
)
@click.option("--exported", is_flag=True, help="URI holds those files. Nothing is changed.")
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
    uri: str | None,
    mirror: str | None,
    only: tuple[str, ...],
    skip: tuple[str, ...],
    expect_failure: dict[str, str],
    thorough: bool,
    hooks: str | None,
    listing: bool,
    tree: str | None,
    exported: bool,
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
    from tfvfs.conformance import export, list_cases, run

    if listing:
        cases = list_cases(only=only, skip=skip)
        click.echo(json.dumps(cases, indent=2) if as_json else "\n".join(map(_line, cases)))
        return
    if tree is not None:
        if uri is not None:
            raise click.UsageError("--export takes no URI; test the store with --exported")
        export(tree, env=env, seed=seed, thorough=thorough)
        click.echo(f"Load {printable(tree)} into the store, and run the suite with --exported.")
        return
    if uri is None:
        raise click.UsageError("Missing argument 'URI'.")

    output = _Output(as_json, junit)
    try:
        report = run(
            uri,
            env=env,
            mirror=mirror,
            only=only,
            fail_fast=fail_fast,
            seed=seed,
            timeout=timeout,
            progress=output.result,
            thorough=thorough,
            skip=skip,
            expect_failure=expect_failure,
            hooks=hooks,
            exported=exported,
            so_far=output.so_far,
        )
    except KeyboardInterrupt:
        if output.latest is not None:
            output.end(output.latest)
        raise
    output.end(report)
    if not report.passed:
        click.get_current_context().exit(1)


def _line(case: dict[str, Any]) -> str:
    needs = f" (needs {', '.join(case['needs'])})" if case["needs"] else ""
    return f"{case['case']:<48} {case['rule']}{needs}"


class _Output:
    """Each failure is written as it comes, since the run may be killed."""

    def __init__(self, as_json: bool, junit: TextIO | None) -> None:
        self._as_json, self._junit = as_json, junit
        self._is_watched = sys.stderr.isatty()
        self._is_a_file = junit is not None and os.path.isfile(junit.name)
        self.latest: Report | None = None

    def result(self, result: "Result") -> None:
        if self._is_watched:
            click.echo(_MARKS[result.outcome], nl=False, err=True)
        if result.outcome in ("failed", "expected_failure"):
            if self._is_watched:
                click.echo(err=True)
            click.echo(_printable(f"{result}\n"), err=self._as_json)

    def so_far(self, report: "Report") -> None:
        self.latest = report
        if self._is_a_file:  # A pipe takes one document.
            self._write_junit(report)

    def end(self, report: "Report") -> None:
        if self._is_watched:
            click.echo("\n", err=True)
        self._write_junit(report)
        click.echo(report.to_json() if self._as_json else _printable(report.summary()))

    def _write_junit(self, report: "Report") -> None:
        if self._junit is None:
            return
        text = report.to_junit()
        if self._is_a_file:
            self._junit.seek(0)
        self._junit.write(text)
        self._junit.flush()
        if self._is_a_file:
            self._junit.truncate()


def _printable(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
