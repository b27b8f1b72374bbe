"""``tfvfs cat``."""

import sys

import click

from tfvfs.cli._failures import Failures
from tfvfs.cli._operands import NAME
from tfvfs.plugins import Env

_CHUNK = 1 << 20


@click.command()
@click.argument("uris", nargs=-1, required=True, type=NAME, metavar="URI...")
@click.pass_obj
def cat(env: Env, uris: tuple[str, ...]) -> None:
    """Write the bytes of files to standard output."""
    output = sys.stdout.buffer
    with Failures() as failures:
        for uri in uris:
            with failures.passed_over(), env.open(uri, "rb") as file:
                while data := memoryview(file.read(_CHUNK)):
                    while data:  # Unbuffered output may take only a part.
                        data = data[output.write(data) :]
                    output.flush()
