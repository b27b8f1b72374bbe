"""``tfvfs cp`` and ``mv``."""

import contextlib
import dataclasses
import functools
import select
import sys
from collections.abc import Callable, Sequence
from typing import Any

import click

from tfvfs._system import without_final_slash
from tfvfs.cli._cluster import cluster, cluster_options, portable, spread
from tfvfs.cli._commands.destination import Destination, plan_cp
from tfvfs.cli._commands.files import write_out
from tfvfs.cli._options import NAME, filter_options, last_name, reading_once
from tfvfs.cli._output import Failures, Progress
from tfvfs.cli._parallel import for_each
from tfvfs.filesystems import FileCopy
from tfvfs.plugins import Env
from tfvfs.status import (
    FailedPreconditionError,
    InvalidArgumentError,
    IsDirectoryError,
    NotDirectoryError,
    StatusError,
)


@click.command()
@click.argument("sources", nargs=-1, required=True, type=NAME, metavar="SOURCE...")
@click.argument("target", type=NAME)
@click.option("-r", "-R", "--recursive", is_flag=True, help="Copy directories and their content.")
@filter_options
@cluster_options
@click.pass_context
def cp(
    context: click.Context,
    sources: tuple[str, ...],
    target: str,
    recursive: bool,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    scheduler: str | None,
    workers: int | None,
) -> None:
    """Copy files between any two schemes, each all or nothing.

    If TARGET is a directory, the sources go into it. "SOURCE/." stands for what is in SOURCE.
    The SOURCE "-" is standard input, which is published once it ends. The TARGET "-" is standard
    output.
    """
    env = reading_once(context)
    if (include or exclude) and not recursive:
        raise click.UsageError("--include and --exclude need -r.")
    if target == "-":
        if recursive or "-" in sources:
            raise click.UsageError('only files go to "-"; a file of that name is "./-".')
        write_out(env, sources)
        return
    if "-" in sources:
        if len(sources) > 1:
            raise click.UsageError('"-" must be the only source; a file of that name is "./-".')
        _copy_input(env, target)
        return
    destination = Destination(env, target, len(sources))

    def failed(error: StatusError) -> None:
        with bar.hidden():
            failures.report(error)

    with Failures() as failures, contextlib.ExitStack() as stack:
        on_cluster = None
        if scheduler is not None or workers:
            client = stack.enter_context(cluster(scheduler, workers))
            on_cluster = functools.partial(_spread_steps, env, client)
        bar = stack.enter_context(Progress(env, None, "file"))
        plan = functools.partial(plan_cp, env, sources, destination, recursive, include, exclude)
        env.run_plan(plan, progress=bar.show, on_error=failed, spread=on_cluster)


def _spread_steps(
    env: Env,
    client: Any,
    steps: Sequence[tuple[FileCopy, ...]],
    ended: Callable[[tuple[FileCopy, ...], StatusError | None], object],
) -> None:
    def sent(file: FileCopy) -> FileCopy:
        return dataclasses.replace(file, source=portable(file.source), target=portable(file.target))

    items = [tuple(map(sent, step)) for step in steps]
    spread(client, env.run_copy, items, "file", lambda at, error: ended(steps[at], error))


def _copy_input(env: Env, target: str) -> None:
    if target.endswith("/"):
        raise IsDirectoryError(f"standard input has no name to take in {target}; name the file")
    if sys.stdin is None:
        raise FailedPreconditionError("standard input is closed")
    with env.open(target, "wb") as file:
        while data := _next_input():
            file.write(data)


def _next_input() -> bytes:
    try:
        while (data := sys.stdin.buffer.read(1 << 20)) is None:  # A pipe that does not block.
            select.select([sys.stdin], [], [])
    except OSError as error:
        raise FailedPreconditionError(f"cannot read standard input: {error}") from error
    return data


@click.command()
@click.argument("sources", nargs=-1, required=True, type=NAME, metavar="SOURCE...")
@click.argument("target", type=NAME)
@click.pass_context
def mv(context: click.Context, sources: tuple[str, ...], target: str) -> None:
    """Move files and directories between any two schemes.

    If TARGET is a directory, the sources go into it. Only what has been copied is deleted.
    """
    if target == "-":
        raise click.UsageError('mv cannot write to standard output; a file of that name is "./-".')
    env = reading_once(context)
    destination = Destination(env, target, len(sources))
    files: list[tuple[str, str]] = []
    trees: list[tuple[str, str]] = []
    with Failures() as failures:
        for source in sources:
            with failures.passed_over():
                is_tree = env.is_directory(source, or_marker=True)
                if is_tree and last_name(source) in ("", ".", ".."):
                    raise InvalidArgumentError(f"cannot move {source}; name the directory")
                if not is_tree and source.endswith("/"):
                    raise NotDirectoryError(f"{source} is a file, not a directory")
                place = destination.place(source, is_tree)
                if is_tree and place != target and env.is_being_moved(source, target):
                    place = target  # The directory is what that move has made so far.
                destination.claim(env.canonical_uri(place), source, place)
                (trees if is_tree else files).append(
                    (without_final_slash(source), without_final_slash(place))
                )
        # Files first, as a tree may hold one of them. A tree's own files move in parallel.
        for_each(env, lambda pair: env.rename_file(*pair), files, failures)
        for_each(env, lambda pair: env.rename_dir(*pair), trees, failures, "folder", width=1)
