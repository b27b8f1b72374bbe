"""``tfvfs rm``."""

import click

from tfvfs.cli._failures import Failures
from tfvfs.cli._operands import NAME
from tfvfs.cli._parallel import for_each
from tfvfs.plugins import Env
from tfvfs.status import NotFoundError
from tfvfs.status._errors import IsDirectoryError, NotDirectoryError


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
