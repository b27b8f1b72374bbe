"""``tfvfs cache``: the disk tier's folder."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

import click

from tfvfs._system import under, user_cache_folder
from tfvfs.cache import CacheConfig
from tfvfs.cache._internal import DiskFolder
from tfvfs.cli._options import NAME
from tfvfs.cli._output import Failures, byte_size, counted, json_option, print_json, printable
from tfvfs.cli._parallel import for_each
from tfvfs.filesystems import FileStatistics
from tfvfs.plugins import Env
from tfvfs.plugins._internal import is_on_disk
from tfvfs.status import (
    Code,
    FailedPreconditionError,
    ResourceExhaustedError,
    builtin_code,
    error_class,
)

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

    config = _config(context.obj, folder)
    with _opened(config) as disk:
        disk.forget_evictions()  # Or the rule for scans could keep these files out.
    # It takes the place of the command's Env, so that --stats counts its work.
    context.obj = context.obj.new_client(
        stats=True,
        cache=dataclasses.replace(config, max_bytes=_WARMING_MEMORY, revalidate_after=0),
    )
    warm_up(context.obj, uris)


def _config(env: Env, folder: str | None) -> CacheConfig:
    if folder is not None:
        return dataclasses.replace(env.cache_config, disk_dir=folder)
    if env.cache_config.disk_dir is None:
        raise click.UsageError(
            "Pass --dir, or set TFVFS_CACHE_DISK_DIR. Without a disk cache, local_path keeps its "
            f"copies in {printable(user_cache_folder())}."
        )
    return env.cache_config


@contextlib.contextmanager
def _opened(config: CacheConfig) -> Iterator[DiskFolder]:
    assert config.disk_dir is not None
    disk = DiskFolder.at(config.disk_dir)
    try:
        yield disk
    except OSError as error:
        kind = error_class(builtin_code(error) or Code.UNKNOWN)
        raise kind(f"cannot use the disk cache in {disk.path}: {error}") from error


_CHUNK = 4 << 20
_FILES_AT_ONCE = 8  # Each also reads ahead.


def warm_up(env: Env, uris: Sequence[str]) -> None:
    """``env`` has a ``disk_dir``."""
    sizes: dict[str, int] = {}
    versions: dict[str, FileStatistics] = {}

    def read(uri: str) -> None:
        with env.new_random_access_file(uri) as file:
            if file.signature is None:
                raise FailedPreconditionError(f"cannot warm {uri}: it has no signature yet")
            for offset in range(0, file.size, _CHUNK):
                file.read(offset, min(_CHUNK, file.size - offset))
            versions[uri] = FileStatistics(file.size, signature=file.signature)

    with Failures() as failures:
        for uri in uris:
            with failures.passed_over():
                sizes.update(_sizes(env, uri))
        config, total = env.cache_config, sum(sizes.values())
        if total > config.disk_max_bytes:
            raise ResourceExhaustedError(
                f"the files have {byte_size(total)}, more than the cap of "
                f"{byte_size(config.disk_max_bytes)}, so none was read; "
                "raise TFVFS_CACHE_DISK_MAX_BYTES, or warm fewer"
            )
        for_each(env, read, sorted(sizes), failures, width=_FILES_AT_ONCE)
        # The tier hides its troubles from a reader, so a read proves nothing.
        kept = [stat for uri, stat in versions.items() if is_on_disk(env, uri, stat)]
        if kept or not sizes:
            size = byte_size(sum(stat.length for stat in kept))
            click.echo(f"{counted(len(kept), 'file')} in the disk cache, {size}")
        if len(kept) < len(versions):
            raise ResourceExhaustedError(
                f"{counted(len(versions) - len(kept), 'file')} did not stay in {config.disk_dir}: "
                f"it is full, not writable, or at its cap of {byte_size(config.disk_max_bytes)}"
            )


def _sizes(env: Env, uri: str) -> dict[str, int]:
    is_on_disk(env, uri, FileStatistics())  # It raises for a scheme that is never kept there.
    if not (stat := env.stat(uri)).is_directory:
        return {uri: stat.length}
    entries = (
        entry for entry in env.scan(uri, True) if not (entry.is_directory or entry.is_special)
    )
    return {under(uri, entry.name): entry.stat.length for entry in entries if entry.stat}
