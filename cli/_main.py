"""The group of commands, the ``Env`` that they share, and how a run ends."""

import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from tfvfs.cli._conformance import conformance
from tfvfs.cli._env_options import configurable, env_options
from tfvfs.cli._inspect import inspect
from tfvfs.cli._plugins import plugins
from tfvfs.cli._terminal import printable
from tfvfs.plugins import default_env
from tfvfs.status import StatusError

_FAILED, _INTERRUPTED = 1, 130


@click.group(
    commands=[configurable(command) for command in (conformance, inspect, plugins)],
    params=env_options(),
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="tfvfs", message="tfvfs %(version)s")
@click.pass_context
def group(context: click.Context) -> None:
    """Work with files and TensorFlow's formats on any storage, without TensorFlow."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())
    context.obj = default_env()


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command and exit: with 0, with 1 after a failure, or with 2 after a usage error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # click itself ends the run quietly when the reader of a pipe has gone.
        sys.exit(group.main(arguments, prog_name="tfvfs", standalone_mode=False) or 0)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "tfvfs"
        _fail(f"{error.format_message()} See `{command} --help`.", error.exit_code)
    except click.Abort:
        sys.exit(_INTERRUPTED)
    except StatusError as error:
        _fail(f"{error.code.name}: {error.message}", _FAILED)
    except MemoryError:
        _fail("RESOURCE_EXHAUSTED: out of memory", _FAILED)
    except OSError as error:
        # Env raises only StatusError, so this is standard output, and Python would flush it again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        _fail(f"cannot write the output: {error}", _FAILED)


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"tfvfs: {printable(message)}", err=True)
    sys.exit(status)
