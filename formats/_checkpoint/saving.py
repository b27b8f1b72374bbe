"""Saving a checkpoint, alone or from many workers."""

from __future__ import annotations  # Or help() spells ArrayLike out, in 400 characters.

import contextlib
import hashlib
import io
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO, Any, Literal, cast

from numpy.typing import ArrayLike

from tfvfs._system import Digest, Uri, given, layouts, logger
from tfvfs.filesystems import FileCopy, FileStatistics, Situation, same_version
from tfvfs.formats._checkpoint.bundle import shard_uri
from tfvfs.formats._checkpoint.index import build_index
from tfvfs.formats._checkpoint.names import one_slash_before_name
from tfvfs.formats._checkpoint.pruning import check_count, keep_newest
from tfvfs.formats._checkpoint.publishing import Files, Save, in_another_format
from tfvfs.formats._checkpoint.reading import Checkpoint
from tfvfs.formats._checkpoint.shard_writing import index_keys, write_shard
from tfvfs.formats._checkpoint.state import STATE_FILE, State
from tfvfs.formats._paths import create_parent, is_top_level, split
from tfvfs.formats._safetensors.reading import SHARD_NAME, is_shard
from tfvfs.formats._safetensors.writing import (
    checked_metadata,
    checked_shard_size,
    safetensors_files,
)
from tfvfs.plugins import Env, default_env
from tfvfs.status import AbortedError, AlreadyExistsError, InvalidArgumentError


@dataclass(frozen=True)
class ShardReceipt:
    """What ``save_checkpoint_shard`` wrote. It pickles, and holds no tensor's values."""

    shard_index: int
    shard_count: int
    _name: str = field(repr=False)
    _suffix: str = field(repr=False)
    """What makes its spare name, if it waits for the merge to put it in place."""
    _version: FileStatistics = field(repr=False)
    _entries: dict[bytes, bytes] = field(repr=False, hash=False)


def _place(name: str, shard_index: int, shard_count: int, suffix: str) -> str:
    if suffix:
        return f"{layouts.OURS}{suffix}.{layouts.tag(f'{name}.index')}.shard"
    return shard_uri(name, shard_index, shard_count)


def save_checkpoint(
    prefix: Uri,
    arrays: Mapping[str, ArrayLike],
    *,
    overwrite: bool = False,
    format: Literal["tensorflow", "safetensors"] = "tensorflow",
    metadata: Mapping[str, str] | None = None,
    max_shard_size: int | str | None = None,
    max_to_keep: int | None = None,
    env: Env | None = None,
) -> str:
    """Write a checkpoint, and make it its folder's latest.

    The values are NumPy arrays, or tensors of PyTorch, JAX or TensorFlow. They are looked up one
    at a time, so ``arrays`` may be lazy. Missing folders are created. Of several savers of one
    prefix, one wins. With ``format="safetensors"``, ``prefix`` is the file's own name, and
    ``metadata`` becomes its ``__metadata__``. By default a Checkpoint keeps its own. Tensors of
    over ``max_shard_size`` bytes in all go into shards, with the index that transformers reads.

    ``max_to_keep`` then deletes the oldest checkpoints that the folder's state file lists, of those
    whose names differ from this one's only in their numbers.

    Raises ALREADY_EXISTS if there is a finished checkpoint at ``prefix``, unless ``overwrite``;
    INVALID_ARGUMENT for a name or a value that cannot be saved. Returns the prefix.
    """
    if format not in ("tensorflow", "safetensors"):
        raise InvalidArgumentError(f'format is "tensorflow" or "safetensors", not {format!r}')
    env = env or default_env()
    prefix = _checked(prefix, env)
    check_count(max_to_keep)
    index_keys(arrays)
    if format == "tensorflow" and prefix.endswith(".safetensors"):
        if env.path_exists(prefix) or env.path_exists(f"{prefix}.index.json"):
            raise in_another_format(prefix)  # A load would go on finding that one.
        logger().warning('%s is saved in TensorFlow\'s format; see format="safetensors"', prefix)
    if format == "safetensors" and max_to_keep and SHARD_NAME.fullmatch(prefix):
        raise InvalidArgumentError(f"max_to_keep counts whole checkpoints, and {prefix} is a shard")
    if (most := checked_shard_size(max_shard_size)) is not None and not (
        format == "safetensors" and prefix.endswith(".safetensors") and not is_shard(prefix)
    ):
        raise InvalidArgumentError(
            'max_shard_size is for format="safetensors", and a name such as model.safetensors'
        )
    if format == "tensorflow" and metadata:
        raise InvalidArgumentError(
            'TensorFlow\'s format has no metadata; pass format="safetensors"'
        )
    if metadata is None:
        metadata = arrays.metadata if isinstance(arrays, Checkpoint) else {}
    if format == "safetensors":
        files = safetensors_files(split(prefix)[1], arrays, checked_metadata(metadata), most)
        state = _save_safetensors(prefix, files, overwrite, env)
    else:
        if metadata:
            logger().warning("TensorFlow's format has no metadata: left out %s", sorted(metadata))
        state = _save_bundle(prefix, arrays, overwrite, env)
    keep_newest(prefix, max_to_keep, state, env)
    return prefix


def _save_safetensors(
    uri: str, files: Mapping[str, Callable[[IO[bytes]], object]], overwrite: bool, env: Env
) -> State | None:
    save = Save(uri, env, is_bundle=False)
    if save.name == STATE_FILE:
        raise InvalidArgumentError(
            f"{uri} is the name of the folder's state file; add .safetensors"
        )

    def is_the_same(name: str) -> bool:
        files[name](cast(IO[bytes], ours := Digest()))
        with contextlib.suppress(FileNotFoundError), env.open(save.folder + name, "rb") as file:
            theirs = hashlib.file_digest(cast(io.BufferedReader, file), "sha256")
            return theirs.digest() == ours.hash.digest()
        return False

    def is_repeat() -> bool:
        return all(map(is_the_same, files))

    check = None if overwrite else partial(save.refuse_if_finished, is_repeat=is_repeat)
    return save.run(files, check, makes_latest=not SHARD_NAME.fullmatch(uri))  # Part of a model.


def _bundle_files(name: str, arrays: Mapping[str, ArrayLike]) -> Files:
    entries: dict[bytes, bytes] = {}
    return {
        shard_uri(name, 0, 1): lambda file: entries.update(write_shard(file, arrays, 0)),
        f"{name}.index": lambda file: file.write(build_index(entries, 1)),  # It is written last.
    }


def _save_bundle(
    prefix: str, arrays: Mapping[str, ArrayLike], overwrite: bool, env: Env
) -> State | None:
    save = Save(prefix, env, is_bundle=True)

    def is_repeat() -> bool:
        return _describes(save, write_shard(cast(IO[bytes], Digest()), arrays, 0))

    check = None if overwrite else partial(save.refuse_if_finished, is_repeat=is_repeat)
    return save.run(_bundle_files(save.name, arrays), check)


def overwrite(
    prefix: str, arrays: Mapping[str, ArrayLike], env: Env, writable: Callable[[str], str]
) -> None:
    """As TensorFlow's op, it replaces what is there and leaves the state file alone. ``writable``
    raises for a file that may not be written."""
    for uri in (shard_uri(prefix, 0, 1), prefix + ".index"):
        writable(uri)
    save = Save(prefix, env, is_bundle=True)
    save.run(_bundle_files(save.name, arrays), None, makes_latest=False)


def _describes(save: Save, entries: Mapping[bytes, bytes]) -> bool:
    return (index := save.index()) is not None and index.describes(entries)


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
    env = env or default_env()
    prefix = _checked(prefix, env)
    if not 0 <= shard_index < shard_count < 1 << 31:
        raise InvalidArgumentError(
            f"there is no shard {shard_index} of {shard_count}; they are numbered from 0"
        )
    index_keys(arrays)
    save = Save(prefix, env, is_bundle=True)
    if save.index() is not None:  # Whether these are the same tensors is for the merge to see.
        save.look(partial(save.refuse_if_finished, is_repeat=lambda: True))
    create_parent(prefix, env)

    def write(suffix: str, mode: str) -> ShardReceipt:
        name = _place(save.name, shard_index, shard_count, suffix)
        with env.open(save.folder + name, mode) as file:
            entries = write_shard(file, arrays, shard_index)
            length = file.tell()
        # A rival's merge may already have put another file there.
        version = FileStatistics(length, signature=cast(Any, file).signature)
        if version.signature is None:
            version = replace(env.stat(save.folder + name), length=length)
        return ShardReceipt(shard_index, shard_count, save.name, suffix, version, entries)

    with contextlib.suppress(AlreadyExistsError):
        return write("", "xb")
    # The name may be an earlier attempt's or a rival's. Only the merge knows which one counts.
    return write(os.urandom(8).hex(), "wb")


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
    env = env or default_env()
    prefix = _checked(prefix, env)
    check_count(max_to_keep)
    keep_newest(prefix, max_to_keep, _merge(prefix, list(receipts), env), env)
    return prefix


class _AlreadyMerged(Exception):
    """These very tensors are there: an earlier run got that far."""


def _merge(prefix: str, shards: list[ShardReceipt], env: Env) -> State | None:
    entries, count = _merged_entries(prefix, shards), len(shards)
    save = Save(prefix, env, is_bundle=True)
    refuse_if_finished = partial(save.refuse_if_finished, is_repeat=lambda: False)

    def check(situation: Situation) -> None:
        if save.head in situation.existing and _describes(save, entries):
            raise _AlreadyMerged
        refuse_if_finished(situation)

    def is_still_merged(situation: Situation) -> None:
        if not _describes(save, entries):
            refuse_if_finished(situation)
            raise AbortedError(f"{prefix} was replaced or deleted during the merge; merge again")

    copies = {}
    for shard in shards:
        name = shard_uri(save.name, shard.shard_index, count)
        place = _place(save.name, shard.shard_index, count, shard._suffix)
        copies[name] = FileCopy(save.folder + place, save.folder + name, shard._version)
    files: Files = {**copies, save.head: lambda file: file.write(build_index(entries, count))}
    try:
        return save.run(files, check)
    except _AlreadyMerged:
        return save.run({}, is_still_merged)
    except AbortedError:
        save.look(refuse_if_finished)  # A winner removes the shards that wait.
        for copy in copies.values():
            _check_untouched(prefix, copy, env)
        raise


def _check_untouched(prefix: str, shard: FileCopy, env: Env) -> None:
    with contextlib.suppress(FileNotFoundError):
        if shard.stat and same_version(env.stat(shard.source), shard.stat):
            return
    raise AbortedError(
        f"cannot finish the checkpoint {prefix}: {shard.source} was replaced or deleted after it "
        "was written; save that shard again",
        filename=shard.source,
    )


def _checked(uri: Uri, env: Env) -> str:
    prefix = one_slash_before_name(given(uri))
    name = split(prefix)[1]
    # A bucket's name with ".index" added is somebody else's bucket.
    if name in ("", ".", "..") or (is_top_level(prefix) and env.capabilities(prefix).buckets):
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
