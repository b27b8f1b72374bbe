"""Reading files into the disk tier, and making sure that they are there."""

from collections.abc import Sequence

import click

from tfvfs._system.paths import split_uri
from tfvfs.cli._failures import Failures
from tfvfs.cli._operands import under
from tfvfs.cli._parallel import for_each
from tfvfs.cli._terminal import byte_size, counted
from tfvfs.filesystems import FileStatistics
from tfvfs.filesystems._contract.errors import Operation
from tfvfs.filesystems._contract.trees import list_tree
from tfvfs.plugins import Env
from tfvfs.status import FailedPreconditionError, ResourceExhaustedError

_CHUNK = 4 << 20
_FILES_AT_ONCE = 8  # Each also reads ahead.


def warm_up(env: Env, uris: Sequence[str]) -> None:
    """``env`` has a ``disk_dir``."""
    sizes: dict[str, int] = {}
    versions: dict[str, FileStatistics] = {}

    def measure(uri: str) -> None:
        sizes[uri] = env.get_file_size(uri)

    def read(uri: str) -> None:
        with env.new_random_access_file(uri) as file:
            if file.signature is None:
                raise FailedPreconditionError(f"cannot warm {uri}: it has no signature yet")
            for offset in range(0, file.size, _CHUNK):
                file.read(offset, min(_CHUNK, file.size - offset))
            versions[uri] = FileStatistics(file.size, signature=file.signature)

    with Failures() as failures:
        files: list[str] = []
        for uri in uris:
            with failures.passed_over():
                files += _files(env, uri)
        for_each(env, measure, list(dict.fromkeys(files)), failures)
        config, total = env._cache.config, sum(sizes.values())
        if total > config.disk_max_bytes:
            raise ResourceExhaustedError(
                f"the files have {byte_size(total)}, more than the cap of "
                f"{byte_size(config.disk_max_bytes)}, so none was read; "
                "raise TFVFS_CACHE_DISK_MAX_BYTES, or warm fewer"
            )
        for_each(env, read, sorted(sizes), failures, width=_FILES_AT_ONCE)
        # The tier hides its troubles from a reader, so a read proves nothing.
        kept = [stat for uri, stat in versions.items() if _is_on_disk(env, uri, stat)]
        if kept or not sizes:
            size = byte_size(sum(stat.length for stat in kept))
            click.echo(f"{counted(len(kept), 'file')} in the disk cache, {size}")
        if len(kept) < len(versions):
            raise ResourceExhaustedError(
                f"{counted(len(versions) - len(kept), 'file')} did not stay in {config.disk_dir}: "
                f"it is full, not writable, or at its cap of {byte_size(config.disk_max_bytes)}"
            )


def _files(env: Env, uri: str) -> list[str]:
    filesystem, scheme = env._route(uri)[0], split_uri(uri)[0]
    with Operation(filesystem.driver, "warm", uri):
        if not filesystem.driver.capabilities.cacheable:
            raise FailedPreconditionError(f"{scheme}:// is read directly, and never cached")
        if filesystem.driver.store_id() is None:
            raise FailedPreconditionError(
                f"the driver of {scheme}:// has no store_id, so its blocks are not kept on disk"
            )
    if not env.is_directory(uri):
        return [uri]
    return [under(uri, name) for name in list_tree(filesystem, uri).files]


def _is_on_disk(env: Env, uri: str, stat: FileStatistics) -> bool:
    filesystem = env._route(uri)[0]
    disk = env._cache._disk(filesystem.driver, filesystem.path(uri))
    return disk is not None and disk.holds(stat)
