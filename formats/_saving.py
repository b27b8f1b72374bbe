"""Publishing a checkpoint: its shards, then its index, then the state file.

A checkpoint exists once its index does. Until then its shards are only files, so a crash leaves
nothing that looks whole, and a later attempt may replace them.
"""

import contextlib
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

from numpy.typing import ArrayLike

from tfvfs.filesystems._tasks import parallel_map
from tfvfs.formats._index import build_index
from tfvfs.formats._paths import create_parent, given, is_top_level, scheme_of, split
from tfvfs.formats._shard_writing import index_keys, write_shard
from tfvfs.formats._shards import shard_uri
from tfvfs.formats._state import record_latest
from tfvfs.plugins import Env, default_env
from tfvfs.plugins._uri import Uri
from tfvfs.status import (
    AbortedError,
    AlreadyExistsError,
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    StatusError,
)


@dataclass(frozen=True)
class ShardReceipt:
    """What ``save_checkpoint_shard`` wrote. It pickles, and holds no tensor's values."""

    shard_index: int
    shard_count: int
    _name: str = field(repr=False)
    _suffix: str = field(repr=False)
    """What follows the shard's name, if it waits for the merge to rename it."""
    _version: tuple[int, str | None] = field(repr=False)
    _entries: dict[bytes, bytes] = field(repr=False, hash=False)


def save_checkpoint(
    prefix: Uri,
    arrays: Mapping[str, ArrayLike],
    *,
    overwrite: bool = False,
    env: Env | None = None,
) -> str:
    """Write a checkpoint that TensorFlow restores, and make it its folder's latest.

    Missing folders are created. The arrays are looked up one at a time, so ``arrays`` may be lazy.
    Raises ALREADY_EXISTS if there is a checkpoint at ``prefix``, unless ``overwrite``, which is not
    safe from a crash; INVALID_ARGUMENT for a name or a value that cannot be saved. Returns the
    prefix.
    """
    prefix, env = _checked(prefix), default_env() if env is None else env
    if not overwrite:
        receipt = save_checkpoint_shard(prefix, arrays, 0, 1, env=env)
        try:
            return merge_checkpoint_shards(prefix, [receipt], env=env)
        finally:
            if receipt._suffix:
                _discard(shard_uri(prefix, 0, 1) + receipt._suffix, env)
    index_keys(arrays)
    create_parent(prefix, env)
    with env.open(shard_uri(prefix, 0, 1), "wb") as file:
        entries = write_shard(file, arrays, 0)
    env.write_bytes(prefix + ".index", build_index(entries, 1))
    return _make_latest(prefix, env)


def save_checkpoint_shard(
    prefix: Uri,
    arrays: Mapping[str, ArrayLike],
    shard_index: int,
    shard_count: int,
    *,
    env: Env | None = None,
) -> ShardReceipt:
    """Write one worker's tensors, for ``merge_checkpoint_shards`` to make a checkpoint of.

    It never replaces a file, so it may be run again, late or twice at once. Raises ALREADY_EXISTS
    if there is a checkpoint at ``prefix``.
    """
    prefix, env = _checked(prefix), default_env() if env is None else env
    if not 0 <= shard_index < shard_count < 1 << 31:
        raise InvalidArgumentError(
            f"there is no shard {shard_index} of {shard_count}; they are numbered from 0"
        )
    index_keys(arrays)
    if env.path_exists(prefix + ".index"):
        raise _exists(prefix)
    create_parent(prefix, env)
    uri = shard_uri(prefix, shard_index, shard_count)

    def write(suffix: str, mode: str) -> ShardReceipt:
        with env.open(uri + suffix, mode) as file:
            entries = write_shard(file, arrays, shard_index)
        version = _version(uri + suffix, env)
        return ShardReceipt(shard_index, shard_count, split(prefix)[1], suffix, version, entries)

    # Under its own name a shard needs no rename, which on an object store is a copy.
    if env._capabilities_at(uri).exclusive_create:
        try:
            return write("", "xb")
        except AlreadyExistsError:
            if env.path_exists(prefix + ".index"):
                raise _exists(prefix) from None
    # The name may be an earlier attempt's or a rival's. Only the merge knows which one counts.
    return write(f".tempstate{uuid.uuid4().hex}", "wb")


def merge_checkpoint_shards(
    prefix: Uri, receipts: Iterable[ShardReceipt], *, env: Env | None = None
) -> str:
    """Write the index for one receipt of each shard, and make that checkpoint the latest.

    Raises INVALID_ARGUMENT if a shard has no receipt or a tensor is in two, ABORTED if a shard is
    no longer as its worker left it, and ALREADY_EXISTS if another checkpoint is at ``prefix``.
    Running it again after it wrote the index finishes the job. Returns the prefix.
    """
    prefix, env = _checked(prefix), default_env() if env is None else env
    shards = list(receipts)
    index = build_index(_merged_entries(prefix, shards), len(shards))

    if not _is_published(prefix, index, env):
        list(parallel_map(partial(_check_untouched, prefix, env), shards))
        _publish(prefix, [shard for shard in shards if shard._suffix], index, env)
    return _make_latest(prefix, env)


def _check_untouched(prefix: str, env: Env, shard: ShardReceipt) -> None:
    uri = shard_uri(prefix, shard.shard_index, shard.shard_count) + shard._suffix
    with contextlib.suppress(NotFoundError):
        if _version(uri, env) == shard._version:
            return
    raise AbortedError(
        f"cannot finish the checkpoint {prefix}: {uri} was replaced or deleted after it was "
        "written; save that shard again",
        filename=uri,
    )


def _publish(prefix: str, waiting: list[ShardReceipt], index: bytes, env: Env) -> None:
    """Give the waiting shards their names, and write the index."""
    # A file in the way is a dead attempt's or a rival's. It is kept until the index says which.
    set_aside: dict[str, str] = {}

    def move(shard: ShardReceipt) -> None:
        uri = shard_uri(prefix, shard.shard_index, shard.shard_count)
        with contextlib.suppress(NotFoundError):
            env.rename_file(uri, aside := f"{uri}{shard._suffix}-old")
            set_aside[aside] = uri
        env.rename_file(uri + shard._suffix, uri)

    list(parallel_map(move, waiting))
    mode = "xb" if env._capabilities_at(prefix + ".index").exclusive_create else "wb"
    try:
        with env.open(prefix + ".index", mode) as file:
            file.write(index)
    except AlreadyExistsError:
        if env.read_bytes(prefix + ".index") != index:
            for aside, uri in set_aside.items():
                env.rename_file(aside, uri)
            raise _exists(prefix) from None
    for aside in set_aside:
        _discard(aside, env)


def _discard(uri: str, env: Env) -> None:
    # A file that stays costs only space, and must not hide how the save ended.
    with contextlib.suppress(StatusError):
        env.delete_file(uri)


def _checked(uri: Uri) -> str:
    prefix = given(uri)
    name = split(prefix)[1]
    # A bucket's name with ".index" added is somebody else's bucket.
    if name in ("", ".", "..") or (is_top_level(prefix) and scheme_of(prefix) != "memory"):
        raise InvalidArgumentError(
            f"{prefix} is a folder; a checkpoint's prefix ends in a name, as in "
            f"{prefix.removesuffix('/')}/ckpt-1",
            filename=prefix,
        )
    if any("\ud800" <= character <= "\udfff" for character in name):
        raise InvalidArgumentError(
            f"a state file cannot name {name!r}, which is not valid Unicode", filename=prefix
        )
    return prefix


def _merged_entries(prefix: str, shards: list[ShardReceipt]) -> dict[bytes, bytes]:
    def refusal(reason: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"cannot merge {prefix}: {reason}", filename=prefix)

    if not shards or not all(isinstance(shard, ShardReceipt) for shard in shards):
        raise refusal("pass what save_checkpoint_shard returned for each shard")
    if others := {shard._name for shard in shards} - {split(prefix)[1]}:
        raise refusal(f"a receipt is for the checkpoint {min(others)!r}")
    numbers = sorted(shard.shard_index for shard in shards)
    counts = {shard.shard_count for shard in shards}
    if counts != {len(shards)} or numbers != list(range(len(shards))):
        raise refusal(
            f"it needs one receipt for each of {' or '.join(map(str, sorted(counts)))} shards, "
            f"and has those of {numbers}"
        )
    entries: dict[bytes, bytes] = {}
    for shard in shards:
        if twice := [key for key in shard._entries if key in entries]:
            raise refusal(f"the tensor {twice[0].decode(errors='replace')!r} is in two shards")
        entries |= shard._entries
    return entries


def _version(uri: str, env: Env) -> tuple[int, str | None]:
    stat = env.stat(uri)
    return stat.length, stat.signature


def _is_published(prefix: str, index: bytes, env: Env) -> bool:
    """Whether this very index is there already. Any other is ALREADY_EXISTS."""
    if not env.path_exists(prefix + ".index"):
        return False
    if env.read_bytes(prefix + ".index") != index:
        raise _exists(prefix)
    return True


def _exists(prefix: str) -> AlreadyExistsError:
    return AlreadyExistsError(
        f"there is a checkpoint at {prefix}; choose another prefix, "
        "or pass overwrite=True to save_checkpoint",
        filename=prefix,
    )


def _make_latest(prefix: str, env: Env) -> str:
    try:
        record_latest(prefix, env)
    except (DataLossError, InvalidArgumentError, FailedPreconditionError) as error:
        raise FailedPreconditionError(
            f"the checkpoint {prefix} is saved whole, but could not be made the latest; "
            f"repair or remove the state file: {error}",
            filename=error.filename,
        ) from error
    return prefix
