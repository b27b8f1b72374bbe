"""``python -m tfvfs.bridge``: runs a program with the bridge on."""

import os
import runpy
import sys

import click

from tfvfs.bridge._registration import TENSORFLOW_SCHEME, import_tensorflow, register
from tfvfs.plugins import default_env
from tfvfs.status import StatusError


@click.command(context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
@click.option("--scheme", "schemes", multiple=True, help="Also serve this fsspec protocol.")
@click.option("--plugin", "plugins", multiple=True, help="Load a storage plugin first.")
@click.option("-m", "as_module", is_flag=True, help="PROGRAM is a module, as for python -m.")
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def _prepare(
    schemes: tuple[str, ...],
    plugins: tuple[str, ...],
    as_module: bool,
    program: str,
    arguments: tuple[str, ...],
) -> bool:
    """Run a script or module in which TensorFlow can use every scheme of tfvfs's."""
    if not as_module and not os.path.exists(program):
        raise click.UsageError(f"no script at {program}; use -m for a module.")
    env = default_env()
    for plugin in plugins:
        env.load_plugin(plugin)
    taken = import_tensorflow().io.gfile.get_registered_schemes()
    free = [
        name for name in env.schemes() if name not in taken and TENSORFLOW_SCHEME.fullmatch(name)
    ]
    for name in (*free, *schemes):
        register(name)
    sys.argv = [program, *arguments]
    return as_module


def _main() -> None:
    # The program runs outside click, so that its exceptions and its exit status are its own.
    try:
        as_module = _prepare.main(prog_name="python -m tfvfs.bridge", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except StatusError as error:
        sys.exit(f"tfvfs: {error.code.name}: {error.message}")
    if as_module is True:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    elif as_module is False:  # Otherwise click has shown the help.
        sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    _main()
