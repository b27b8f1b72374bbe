"""The group of commands, and how a run ends."""

import io
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from tfvfs.cli._commands.cache import cache
from tfvfs.cli._commands.completion import completion
from tfvfs.cli._commands.conformance import conformance
from tfvfs.cli._commands.copying import cp, mv
from tfvfs.cli._commands.files import cat, mkdir, rm
from tfvfs.cli._commands.inspect import inspect
from tfvfs.cli._commands.listing import du, ls, stat
from tfvfs.cli._commands.plugins import plugins
from tfvfs.cli._commands.run import run as run_model
from tfvfs.cli._commands.sync import sync
from tfvfs.cli._commands.tensors import diff, export, verify
from tfvfs.cli._interrupts import Interrupted, interruptible
from tfvfs.cli._options import configured_env, env_options, wants_stats, without_view
from tfvfs.cli._output import FAILED, described, say, stats_lines
from tfvfs.status import StatusError

_TROUBLE = 2  # For diff, whose 1 is an answer.
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # What a shell reports for SIGINT and SIGPIPE.


@click.group(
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


def _equipped(command: click.Command) -> click.Command:
    """Gives a command the shared options, its Env, and an exit status for each way to fail."""
    command.params += env_options()
    if isinstance(command, click.Group):
        for inner in command.commands.values():
            _equipped(inner)
        return command
    run, failed = command.callback, _TROUBLE if command is diff else FAILED
    assert run is not None

    def guarded(**arguments: Any) -> None:
        context = click.get_current_context()
        arguments = {name: without_view(value) for name, value in arguments.items()}
        try:
            with interruptible(patient=command is conformance):
                context.obj = configured_env(context, arguments)
                run(**arguments)
        except Interrupted as interruption:
            context.exit(interruption.status)
        except (StatusError, MemoryError) as error:
            say(described(error))
            context.exit(failed)
        except BrokenPipeError:
            _drop_output()
            context.exit(_PIPE_CLOSED)
        except OSError as error:  # Env raises only StatusError, so this is standard output.
            _drop_output()
            say(f"cannot write the output: {error}")
            context.exit(failed)
        finally:
            if wants_stats(context) and context.obj is not None:
                click.echo("\n".join(stats_lines(context.obj.stats())), err=True)

    command.callback = guarded
    return command


for _command in (
    *(ls, du, stat, cat, cp, mv, sync, rm, mkdir),
    *(inspect, verify, diff, export, run_model),
    *(cache, conformance, plugins),
):
    group.add_command(_equipped(_command))
group.add_command(completion)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command and exit: with 0, with 1 after a failure, or with 2 after a usage error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(group.main(arguments, prog_name="tfvfs", standalone_mode=False) or 0)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "tfvfs"
        say(f"{error.format_message()} See `{command} --help`.")
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(_INTERRUPTED)
    except OSError as error:
        _drop_output()
        say(f"cannot write the output: {error}")
        sys.exit(FAILED)


def _drop_output() -> None:
    """Python would otherwise try to flush it again at exit, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
