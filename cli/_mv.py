"""``tfvfs mv``."""

import click

from tfvfs.cli._destination import Destination, identity
from tfvfs.cli._failures import Failures
from tfvfs.cli._operands import NAME, last_name, without_final_slash
from tfvfs.cli._parallel import for_each
from tfvfs.filesystems._contract.trees import move_directory
from tfvfs.plugins import Env
from tfvfs.status import InvalidArgumentError
from tfvfs.status._errors import NotDirectoryError


@click.command()
@click.argument("sources", nargs=-1, required=True, type=NAME, metavar="SOURCE...")
@click.argument("target", type=NAME)
@click.pass_obj
def mv(env: Env, sources: tuple[str, ...], target: str) -> None:
    """Move files and directories between any two schemes.

    If TARGET is a directory, the sources go into it. Only what has been copied is deleted.
    """
    destination = Destination(env, target, len(sources))
    files: list[tuple[str, str]] = []
    trees: list[tuple[str, str]] = []
    with Failures() as failures:
        for source in sources:
            with failures.passed_over():
                is_tree = env.is_directory(source)
                if is_tree and last_name(source) in ("", ".", ".."):
                    raise InvalidArgumentError(f"cannot move {source}; name the directory")
                if not is_tree and source.endswith("/"):
                    raise NotDirectoryError(f"{source} is a file, not a directory")
                place = destination.place(source, is_tree)
                destination.claim(identity(env, place), source, place)
                (trees if is_tree else files).append((source, place))
        # Files first, as a tree may hold one of them. A tree's own files move in parallel.
        for_each(env, lambda pair: env.rename_file(*pair), files, failures)
        for_each(env, lambda pair: _move_tree(env, *pair), trees, failures, "folder", width=1)


def _move_tree(env: Env, source: str, target: str) -> None:
    source, target = without_final_slash(source), without_final_slash(target)
    move_directory(*env._route(source), *env._route(target))
