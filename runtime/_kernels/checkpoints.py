"""The ops that read and write files, all through ``Env`` and within what the caller allows."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfvfs._system import escape, layouts
from tfvfs.formats import Checkpoint
from tfvfs.formats._internal import create_parent, index_of, open_prefix, overwrite
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._slices import assemble, parse_slice
from tfvfs.runtime._step import Step
from tfvfs.runtime._values import Array, type_name
from tfvfs.status import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    UnimplementedError,
)

_BATCH_BYTES = 32 << 20
"""A restore that can be cancelled looks up from its reading this often."""


def _texts(strings: Array) -> list[str]:
    return [item.decode(errors="surrogateescape") for item in strings.ravel().tolist()]


def _open(step: Step, prefix: str) -> Checkpoint:
    return open_prefix(prefix, step.files.env, step.files.readable)


def _read(step: Step, checkpoint: Checkpoint, names: list[str]) -> dict[str, Array]:
    if step.cancellation is None:
        return checkpoint.read_all(names)
    arrays: dict[str, Array] = {}
    batch, size = [], 0
    for name in names:
        batch.append(name)
        size += index_of(checkpoint).entry(name).size if name in checkpoint else 0
        if size >= _BATCH_BYTES or name == names[-1]:
            arrays |= checkpoint.read_all(batch)
            batch, size = [], 0
            step.check_cancelled()
    return arrays


@kernel("RestoreV2", outputs="tensors*dtypes")
def restore(
    step: Step, prefix: Array, names: Array, slices: Array, *, dtypes: tuple[Any, ...]
) -> list[Array]:
    (path,), keys = _texts(prefix), _texts(names)
    if path not in step.checkpoints:
        step.checkpoints[path] = _open(step, path)
    arrays, results = _read(step, step.checkpoints[path], list(dict.fromkeys(keys))), []
    for key, text, dtype in zip(keys, _texts(slices), dtypes, strict=True):
        array = arrays[key]
        if isinstance(dtype, str) or array.dtype != dtype:
            raise InvalidArgumentError(
                f"{key!r} is {type_name(array.dtype)} in {path}, not {type_name(dtype)}"
            )
        if text:
            shape, region = parse_slice(text)
            if shape != array.shape:
                raise InvalidArgumentError(
                    f"{key!r} has the shape {array.shape} in {path}, not {shape}"
                )
            array = array[region].copy()
        array.flags.writeable = False
        step.restored[id(array)] = key, array
        results.append(array)
    return results


@kernel("Restore", "RestoreSlice", ignores="preferred_shard")
def restore_one(
    step: Step, prefix: Array, name: Array, part: Array | None = None, *, dt: Any
) -> Array:
    part = np.array(b"", object) if part is None else part
    return restore(step, prefix, name, part, dtypes=(dt,))[0]


def _write(step: Step, prefix: str, arrays: Mapping[str, Array]) -> None:
    overwrite(prefix, arrays, step.files.env, step.files.writable)
    step.checkpoints.pop(prefix, None)


@kernel("SaveV2", outputs="", ignores="dtypes", stateful=True)
def save(step: Step, prefix: Array, names: Array, slices: Array, *tensors: Array) -> None:
    parts = list(zip(_texts(names), _texts(slices), tensors, strict=True))
    if step.saved is None:
        _write(step, os.fsdecode(prefix.item()), assemble(parts))
    else:
        step.saved += parts


@kernel("SaveSlices", outputs="", stateful=True)
def save_slices(step: Step, *inputs: Array) -> None:
    if step.saved is None:
        raise UnimplementedError("the V1 format is not written; use Session.save")
    save(step, *inputs)


@kernel("Save", outputs="", stateful=True)
def save_whole(step: Step, prefix: Array, names: Array, *tensors: Array) -> None:
    save_slices(step, prefix, names, np.full(names.shape, b"", object), *tensors)


@kernel("MergeV2Checkpoints", outputs="", stateful=True)
def merge(
    step: Step,
    prefixes: Array,
    destination: Array,
    *,
    delete_old_dirs: bool = True,
    allow_missing_files: bool = False,
) -> None:
    if step.saved is not None:
        return
    env, (target,), sources = step.files.env, _texts(destination), []
    for prefix in _texts(prefixes):
        if env.path_exists(step.files.writable(prefix + ".index")) or not allow_missing_files:
            sources.append((prefix, _open(step, prefix)))
    if not sources:
        raise NotFoundError(f"none of the parts of {target} is there")
    parts = [(k, "", v) for _, source in sources for k, v in source.read_all().items()]
    _write(step, target, assemble(parts))
    for prefix, source in (entry for entry in sources if entry[0] != target):
        env.delete_file(prefix + ".index")
        shards = escape(prefix) + f".data-*-of-{index_of(source).shards:05d}"
        for uri in env.get_matching_paths(shards):
            env.delete_file(step.files.writable(uri))
        if delete_old_dirs and (folder := layouts.split(prefix)[0]) != layouts.split(target)[0]:
            # Another part may still be in it, and an object store drops it with its last file.
            with contextlib.suppress(NotFoundError, FailedPreconditionError):
                env.delete_dir(folder)


@kernel("ShardedFilename")
def sharded_filename(name: Array, shard: Array, count: Array) -> bytes:
    return b"%s-%05d-of-%05d" % (name.item(), int(shard), int(count))


@kernel("ShardedFilespec")
def sharded_filespec(name: Array, count: Array) -> bytes:
    return b"%s-?????-of-%05d" % (name.item(), int(count))


@kernel("ReadFile")
def read_file(step: Step, name: Array) -> Array:
    return np.array(step.files.env.read_bytes(step.files.readable(name.item())), object)


@kernel("WriteFile", outputs="", stateful=True)
def write_file(step: Step, name: Array, contents: Array) -> None:
    create_parent(uri := step.files.writable(name.item()), step.files.env)
    step.files.env.write_bytes(uri, contents.item())
