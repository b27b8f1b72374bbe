"""Saving a checkpoint, alone or from many workers. ``publishing`` decides among rivals."""

from __future__ import annotations  # Or help() spells ArrayLike out, in 400 characters.

import contextlib
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from numpy.typing import ArrayLike

from tfvfs._system import Uri, logger, one_slash_before_name, parallel_map, scheme_of
from tfvfs.filesystems._internal import takes_if_absent
from tfvfs.formats._checkpoint import publishing
from tfvfs.formats._checkpoint.bundle import shard_uri
from tfvfs.formats._checkpoint.pruning import check_count, keep_newest
from tfvfs.formats._checkpoint.publishing import Claim
from tfvfs.formats._checkpoint.shard_writing import index_keys, write_shard
from tfvfs.formats._checkpoint.state import STATE_FILE
from tfvfs.formats._paths import create_parent, given, is_top_level, split
from tfvfs.formats._safetensors.reading import SHARD_NAME
from tfvfs.formats._safetensors.writing import write_safetensors
from tfvfs.plugins import Env, default_env
from tfvfs.status import AbortedError, AlreadyExistsError, InvalidArgumentError, NotFoundError


@dataclass(frozen=True)
class ShardReceipt:
    """What ``save_checkpoint_shard`` wrote. It pickles, and holds no tensor's values."""

    shard_index: int
    shard_count: int
    _name: str = field(repr=False)
    _suffix: str = field(repr=False)
    """What follows the shard's name, if it waits for the merge to put it in place."""
    _version: tuple[int, str | None] = field(repr=False)
    _entries: dict[bytes, bytes] = field(repr=False, hash=False)


def save_checkpoint(
    prefix: Uri,
    arrays: Mapping[str, ArrayLike],
    *,
    overwrite: bool = False,
    format: Literal["tensorflow", "safetensors"] = "tensorflow",
    max_to_keep: int | None = None,
    env: Env | None = None,
) -> str:
    """Write a checkpoint, and make it its folder's latest.

    The values are NumPy arrays, or tensors of PyTorch, JAX or TensorFlow. They are looked up one
    at a time, so ``arrays`` may be lazy. Missing folders are created. Of several savers of one
    prefix, one wins. With ``format="safetensors"``, ``prefix`` is the file's own name.

    ``max_to_keep`` then deletes the oldest checkpoints that the folder's state file lists.

    Raises ALREADY_EXISTS if there is a finished checkpoint at ``prefix``, unless ``overwrite``,
    which in TensorFlow's format is not safe from a crash; INVALID_ARGUMENT for a name or a value
    that cannot be saved. Returns the prefix.
    """
    if format not in ("tensorflow", "safetensors"):
        raise InvalidArgumentError(f'format is "tensorflow" or "safetensors", not {format!r}')
    prefix, env = _checked(prefix), default_env() if env is None else env
    check_count(max_to_keep)
    index_keys(arrays)
    if format == "tensorflow" and prefix.endswith(".safetensors"):
        if env.path_exists(prefix):  # A load would go on finding that file.
            raise _in_another_format(prefix)
        logger().warning('%s is saved in TensorFlow\'s format; see format="safetensors"', prefix)
    if format == "safetensors" and max_to_keep and SHARD_NAME.fullmatch(prefix):
        raise InvalidArgumentError(f"max_to_keep counts whole checkpoints, and {prefix} is a shard")
    (_save_bundle if format == "tensorflow" else _save_safetensors)(prefix, arrays, overwrite, env)
    keep_newest(prefix, max_to_keep, env)
    return prefix


def _in_another_format(prefix: str) -> AlreadyExistsError:
    advice = "pass that format, or choose another name"
    return AlreadyExistsError(
        f"{prefix} is a checkpoint in the other format; {advice}", filename=prefix
    )


def _save_safetensors(uri: str, arrays: Mapping[str, ArrayLike], overwrite: bool, env: Env) -> None:
    if split(uri)[1] == STATE_FILE:
        raise InvalidArgumentError(
            f"{uri} is the name of the folder's state file; add .safetensors"
        )
    if env.path_exists(uri + ".index"):
        raise _in_another_format(uri)
    create_parent(uri, env)
    exclusive = not overwrite and takes_if_absent(env.capabilities(scheme_of(uri)))
    try:
        if not (overwrite or exclusive) and env.path_exists(uri):
            raise AlreadyExistsError()
        with env.open(uri, "xb" if exclusive else "wb") as file:
            write_safetensors(file, arrays)
    except AlreadyExistsError:
        raise publishing.exists(uri) from None
    if not SHARD_NAME.fullmatch(uri):  # That is only part of a model.
        publishing.make_latest(uri, env)


def _save_bundle(prefix: str, arrays: Mapping[str, ArrayLike], overwrite: bool, env: Env) -> None:
    if overwrite:
        create_parent(prefix, env)
        publishing.overwrite(prefix, arrays, env)
        publishing.make_latest(prefix, env)
        return
    claim = Claim(prefix, env)
    claim.refuse_if_finished()
    create_parent(prefix, env)
    if (entries := _create(shard_uri(prefix, 0, 1), arrays, 0, env)) is not None:
        claim.win(entries, 1)
        return
    claim.refuse_if_finished()
    with claim.spare_names(1) as spare:
        with env.open(shard_uri(prefix, 0, spare), "wb") as file:
            entries = write_shard(file, arrays, 0)
        claim.win(entries, spare)
    claim.take_usual_names(entries, spare, 1, [0])


def _create(
    uri: str, arrays: Mapping[str, ArrayLike], shard: int, env: Env
) -> dict[bytes, bytes] | None:
    """Writes a shard under its usual name, and gives its entries. None if that name is taken."""
    if takes_if_absent(env.capabilities(scheme_of(uri))):
        try:
            with env.open(uri, "xb") as file:
                return write_shard(file, arrays, shard)
        except AlreadyExistsError:
            return None
    if env.path_exists(uri):
        return None
    # The nearest that such a store allows: look again just before the file gets its name.
    with env.open(staged := uri + _new_suffix(), "wb") as file:
        entries = write_shard(file, arrays, shard)
    if env.path_exists(uri):
        publishing.discard(staged, env)
        return None
    env.rename_file(staged, uri)
    return entries


def _new_suffix() -> str:
    return f".tempstate{uuid.uuid4().hex}"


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
    if there is a finished checkpoint at ``prefix``.
    """
    prefix, env = _checked(prefix), default_env() if env is None else env
    if not 0 <= shard_index < shard_count < 1 << 31:
        raise InvalidArgumentError(
            f"there is no shard {shard_index} of {shard_count}; they are numbered from 0"
        )
    index_keys(arrays)
    claim = Claim(prefix, env)
    claim.refuse_if_finished()
    create_parent(prefix, env)
    uri, suffix = shard_uri(prefix, shard_index, shard_count), ""
    if (entries := _create(uri, arrays, shard_index, env)) is None:
        claim.refuse_if_finished()
        # The name may be an earlier attempt's or a rival's. Only the merge knows which one counts.
        with env.open(uri + (suffix := _new_suffix()), "wb") as file:
            entries = write_shard(file, arrays, shard_index)
    version = _version(uri + suffix, env)
    return ShardReceipt(shard_index, shard_count, split(prefix)[1], suffix, version, entries)


def merge_checkpoint_shards(
    prefix: Uri,
    receipts: Iterable[ShardReceipt],
    *,
    max_to_keep: int | None = None,
    env: Env | None = None,
) -> str:
    """Write the index for one receipt of each shard, and make that checkpoint the latest.

    Raises INVALID_ARGUMENT if a shard has no receipt or a tensor is in two, ABORTED if a shard is
    no longer as its worker left it, and ALREADY_EXISTS if another checkpoint is at ``prefix``.
    Running it again after it wrote the index finishes the job. ``max_to_keep`` is as in
    ``save_checkpoint``. Returns the prefix.
    """
    prefix, env = _checked(prefix), default_env() if env is None else env
    check_count(max_to_keep)
    _merge(prefix, list(receipts), env)
    keep_newest(prefix, max_to_keep, env)
    return prefix


def _merge(prefix: str, shards: list[ShardReceipt], env: Env) -> None:
    entries, count = _merged_entries(prefix, shards), len(shards)
    claim = Claim(prefix, env)
    if (found := claim.index()) is not None:
        if found.describes(entries):  # These very tensors: an earlier run got that far.
            claim.finish(entries, found.shards)
            if found.shards in publishing.SPARE_COUNTS:
                claim.take_usual_names(entries, found.shards, count, list(range(count)))
            return
        claim.refuse_if_finished()

    def source(shard: ShardReceipt) -> str:
        return shard_uri(prefix, shard.shard_index, count) + shard._suffix

    def copy(spare: int, shard: ShardReceipt) -> None:
        env.copy_file(source(shard), shard_uri(prefix, shard.shard_index, spare))

    list(parallel_map(partial(_check_untouched, prefix, env), shards))
    if not (waiting := [shard for shard in shards if shard._suffix]):
        claim.win(entries, count)
        return
    with claim.spare_names(count) as spare:
        list(parallel_map(partial(copy, spare), shards))
        claim.win(entries, spare)
    claim.take_usual_names(entries, spare, count, [shard.shard_index for shard in waiting])
    for shard in waiting:
        publishing.discard(source(shard), env)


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


def _checked(uri: Uri) -> str:
    prefix = one_slash_before_name(given(uri))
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
