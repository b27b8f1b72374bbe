"""``tfvfs mkdir``."""

import click

from tfvfs.cli._failures import Failures
from tfvfs.cli._operands import NAME
from tfvfs.plugins import Env


@click.command()
@click.argument("uris", nargs=-1, required=True, type=NAME, metavar="URI...")
@click.option("-p", "--parents", is_flag=True, help="Make parents too; it is fine if they exist.")
@click.pass_obj
def mkdir(env: Env, uris: tuple[str, ...], parents: bool) -> None:
    """Make directories."""
    make = env.recursively_create_dir if parents else env.create_dir
    with Failures() as failures:
        for uri in uris:  # In order: one may be the parent of the next.
            with failures.passed_over():
                make(uri)
