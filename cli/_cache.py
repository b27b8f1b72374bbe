"""``tfvfs cache``: the disk tier's folder."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from tfvfs.cache import CacheConfig
from tfvfs.cli._json import json_option, print_json
from tfvfs.cli._operands import NAME
from tfvfs.cli._terminal import byte_size, printable
from tfvfs.filesystems._contract.errors import builtin_code
from tfvfs.plugins import Env
from tfvfs.status import Code, error_class

if TYPE_CHECKING:
    from tfvfs.cache._disk_folder import DiskFolder

_WARMING_MEMORY = 64 << 20

_dir_option = click.option(
    "--dir", "folder", type=NAME, metavar="FOLDER", help="Instead of TFVFS_CACHE_DISK_DIR."
)


@click.group(invoke_without_command=True)
@click.pass_context
def cache(context: click.Context) -> None:
    """Look at, empty or fill the disk cache."""
    if context.invoked_subcommand is None:
        raise click.UsageError("Missing command: info, clear or warm.")


@cache.command()
@_dir_option
@json_option
@click.pass_obj
def info(env: Env, folder: str | None, as_json: bool) -> None:
    """Show how full the disk cache is."""
    config = _config(env, folder)
    with _opened(config) as disk:
        entries, used = disk.usage()
    cap = config.disk_max_bytes
    if as_json:
        print_json({"path": disk.path, "entries": entries, "bytes": used, "max_bytes": cap})
    else:
        fill = f"{byte_size(used)} of {byte_size(cap)}"
        click.echo(f"{printable(disk.path)}: {fill}; entries: {entries:,}")


@cache.command()
@_dir_option
@click.pass_obj
def clear(env: Env, folder: str | None) -> None:
    """Empty the disk cache. Running programs fetch again what they need."""
    with _opened(_config(env, folder)) as disk:
        disk.clear()


@cache.command()
@click.argument("uris", nargs=-1, required=True, type=NAME, metavar="URI...")
@_dir_option
@click.pass_context
def warm(context: click.Context, uris: tuple[str, ...], folder: str | None) -> None:
    """Download files, or whole directories, into the disk cache."""
    from tfvfs.cli._warming import warm_up

    config = _config(context.obj, folder)
    # It takes the place of the command's Env, so that --stats counts its work.
    context.obj = context.obj._sibling(
        same_metrics=True,
        cache=dataclasses.replace(config, max_bytes=_WARMING_MEMORY, revalidate_after=0),
    )
    warm_up(context.obj, uris)


def _config(env: Env, folder: str | None) -> CacheConfig:
    if folder is not None:
        return dataclasses.replace(env._cache.config, disk_dir=folder)
    if env._cache.config.disk_dir is None:
        raise click.UsageError("Pass --dir, or set TFVFS_CACHE_DISK_DIR.")
    return env._cache.config


@contextlib.contextmanager
def _opened(config: CacheConfig) -> Iterator["DiskFolder"]:
    from tfvfs.cache._disk_folder import disk_folder

    assert config.disk_dir is not None
    disk = disk_folder(config.disk_dir)
    try:
        yield disk
    except OSError as error:
        kind = error_class(builtin_code(error) or Code.UNKNOWN)
        raise kind(f"cannot use the disk cache in {disk.path}: {error}") from error
