"""``tfvfs sync``."""

import dataclasses

import click

from tfvfs.cli._options import NAME, filter_options, reading_once
from tfvfs.cli._output import Failures, Progress, json_option, print_json, printable
from tfvfs.status import StatusError


@click.command()
@click.argument("source", type=NAME)
@click.argument("target", type=NAME)
@click.option("--delete", is_flag=True, help="Delete the files that only TARGET has.")
@click.option("-n", "--dry-run", is_flag=True, help="Change nothing, and list what would change.")
@filter_options
@click.option("-v", "--verbose", is_flag=True, help="List what was copied and deleted.")
@json_option
@click.pass_context
def sync(
    context: click.Context,
    source: str,
    target: str,
    delete: bool,
    dry_run: bool,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    verbose: bool,
    as_json: bool,
) -> None:
    """Make the directory TARGET like SOURCE, copying only the files whose bytes differ.

    A PATTERN such as "*.tmp" matches a name at any depth, and "logs/*" a path from the top.
    """
    if "-" in (source, target):
        raise click.UsageError('sync takes two directories; one of that name is "./-".')
    env = reading_once(context)

    def failed(error: StatusError) -> None:
        with bar.hidden():
            failures.report(error)

    with Failures() as failures:
        with Progress(env, None, "file") as bar:
            report = env.sync(
                source,
                target,
                delete,
                include=include,
                exclude=exclude,
                dry_run=dry_run,
                progress=bar.show,
                on_error=failed,
            )
        lists = dataclasses.asdict(report)
        if as_json:
            print_json(lists)
            return
        for verb, names in (("copy", report.copied), ("delete", report.deleted)):
            for name in names if dry_run or verbose else ():
                click.echo(f"{verb} {printable(name)}")
        counts = ", ".join(f"{len(names):,} {title}" for title, names in lists.items())
        click.echo(f"a real run would leave {counts}" if dry_run else counts)
