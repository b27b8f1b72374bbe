"""``tfvfs cat``, ``mkdir`` and ``rm``."""

import contextlib
import os
import sys

import click

from tfvfs._system import (
    layouts,
    patterns,
    place_for_options,
    split_uri,
    under,
    without_final_slash,
)
from tfvfs.cli._options import NAME, filter_options, last_name, reading_once
from tfvfs.cli._output import Failures
from tfvfs.cli._parallel import for_each
from tfvfs.plugins import Env
from tfvfs.status import InvalidArgumentError, IsDirectoryError, NotDirectoryError, NotFoundError

_CHUNK = 1 << 20


def _byte_range(context: click.Context, parameter: click.Parameter, text: str | None) -> slice:
    if text is None:
        return slice(None)
    first, dash, last = text.partition("-")
    if dash and len(text) < 50 and text.isascii() and (first + last).isdecimal():
        if not first:
            return slice(-int(last), None) if int(last) else slice(0)
        if not last or int(first) <= int(last):
            return slice(int(first), int(last) + 1 if last else None)
    raise click.BadParameter("write FIRST-LAST, FIRST- or -COUNT, as in 0-99.")


@click.command()
@click.argument("uris", nargs=-1, required=True, type=NAME, metavar="URI...")
@click.option(
    "-r",
    "--range",
    "part",
    callback=_byte_range,
    metavar="FIRST-LAST",
    help="Only these bytes, both included. FIRST- goes to the end, and -COUNT takes the last.",
)
@click.pass_context
def cat(context: click.Context, uris: tuple[str, ...], part: slice) -> None:
    """Write the bytes of files to standard output."""
    write_out(reading_once(context), uris, part)


def write_out(env: Env, uris: tuple[str, ...], part: slice = slice(None)) -> None:
    if sys.stdout is None:
        raise InvalidArgumentError("standard output is closed")
    output = sys.stdout.buffer
    with Failures() as failures:
        for uri in uris:
            with failures.passed_over(), env.open(uri, "rb") as file:
                left = sys.maxsize
                if part != slice(None):
                    if not file.seekable():
                        raise InvalidArgumentError(f"{uri} is a pipe or a device; it has no ranges")
                    span = range(file.seek(0, os.SEEK_END))[part]
                    file.seek(span.start)
                    left = len(span)
                while data := memoryview(file.read(min(left, _CHUNK))):
                    left -= len(data)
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
@filter_options
@click.pass_obj
def rm(
    env: Env,
    uris: tuple[str, ...],
    recursive: bool,
    force: bool,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
) -> None:
    """Delete files. No link is followed, and no root or bucket is deleted.

    With --include or --exclude, it deletes the files that they leave, and no directory.
    """
    if (include or exclude) and not recursive:
        raise click.UsageError("--include and --exclude need -r.")
    choice = patterns.Filter(include, exclude)

    def delete_file(uri: str) -> None:
        with contextlib.suppress(NotFoundError):
            env.delete_file(uri)

    def delete(uri: str) -> None:
        try:
            if include or exclude:
                for some in _chosen(env, uri, choice):
                    for_each(env, delete_file, some, failures)
                return
            if uri.endswith("/") and not env.is_directory(uri):
                raise NotDirectoryError(f"delete {uri}: is a file, not a directory")
            (env.delete_recursively if recursive else env.delete_file)(uri)
        except IsDirectoryError:
            if recursive:
                raise
            raise IsDirectoryError(f"{uri} is a directory; -r deletes it") from None
        except NotFoundError:
            if not force or "*" in uri:  # A shell or the user may have meant a pattern.
                raise

    with Failures() as failures:
        # A tree is deleted in parallel by itself, and may hold a later operand.
        for_each(env, delete, uris, failures, "name", width=1 if recursive else 16)


def _chosen(env: Env, uri: str, choice: patterns.Filter) -> tuple[list[str], list[str]]:
    """The pointers, which go first, and the other files."""
    if not env.stat_link(without_final_slash(uri)).is_directory:
        return [], [uri] * choice.takes(last_name(uri))
    path = split_uri(env.canonical_uri(uri))[1]
    is_a_bucket = "/" not in path and env.capabilities(place_for_options(uri)).buckets
    is_a_top = is_a_bucket or last_name(uri) in ("", ".", "..")
    if not path.strip("/") or (is_a_top and not choice.is_choosy):
        raise InvalidArgumentError(f'{uri} is a root, a bucket, "." or ".."; name a directory')
    found: tuple[list[str], list[str]] = [], []
    for entry in env.scan(uri, True, stats=False):
        is_a_file = entry.is_link or not entry.is_directory
        if is_a_file and choice.takes(entry.name) and not layouts.is_ours(entry.name):
            found[not layouts.is_pointer(entry.name)].append(under(uri, entry.name))
    return found
