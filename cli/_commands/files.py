"""``tfvfs cat``, ``mkdir`` and ``rm``."""

import sys

import click

from tfvfs.cli._options import NAME, reading_once
from tfvfs.cli._output import Failures
from tfvfs.cli._parallel import for_each
from tfvfs.plugins import Env
from tfvfs.status import IsDirectoryError, NotDirectoryError, NotFoundError

_CHUNK = 1 << 20


@click.command()
@click.argument("uris", nargs=-1, required=True, type=NAME, metavar="URI...")
@click.pass_context
def cat(context: click.Context, uris: tuple[str, ...]) -> None:
    """Write the bytes of files to standard output."""
    env, output = reading_once(context), sys.stdout.buffer
    with Failures() as failures:
        for uri in uris:
            with failures.passed_over(), env.open(uri, "rb") as file:
                while data := memoryview(file.read(_CHUNK)):
                    while data:  # Unbuffered output may take only a part.
                        data = data[output.write(data) :]
                    output.flush()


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


@click.command()
@click.argument("uris", nargs=-1, required=True, type=NAME, metavar="URI...")
@click.option("-r", "-R", "--recursive", is_flag=True, help="Delete directories and their content.")
@click.option("-f", "--force", is_flag=True, help="Do not mind what is missing.")
@click.pass_obj
def rm(env: Env, uris: tuple[str, ...], recursive: bool, force: bool) -> None:
    """Delete files. No link is followed, and no root or bucket is deleted."""

    def delete(uri: str) -> None:
        try:
            if uri.endswith("/") and not env.is_directory(uri):
                raise NotDirectoryError(f"delete {uri}: is a file, not a directory")
            (env.delete_recursively if recursive else env.delete_file)(uri)
        except IsDirectoryError:
            if recursive:
                raise
            raise IsDirectoryError(f"{uri} is a directory; -r deletes it") from None
        except NotFoundError:
            if not force:
                raise

    with Failures() as failures:
        # A tree is deleted in parallel by itself, and may hold a later operand.
        for_each(env, delete, uris, failures, "name", width=1 if recursive else 16)
