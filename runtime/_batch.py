"""A batch job: its shards, which of them an earlier run has finished, and running one."""

import contextlib
import functools
import hashlib
import itertools
import json
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tfvfs._system import anchored, given, redact, under, without_seek
from tfvfs.filesystems import FileStatistics, same_version
from tfvfs.formats import TensorInfo, parse_example, read_records
from tfvfs.formats._internal import Share, stat_all
from tfvfs.plugins import Env
from tfvfs.runtime._graph.session import Session
from tfvfs.status import (
    AbortedError,
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    StatusError,
)
from tfvfs.status._internal import reworded

MANIFEST = "job.json"
FORMAT = 1


@dataclass(frozen=True)
class Shard:
    """A run of neighbouring records in one version of one file, and where their outputs go."""

    share: Share
    stat: FileStatistics
    output: str


class BatchJob:
    """Making one claims the folder ``output``. ``missing`` has the shards that no earlier run has
    finished, and ``run`` does one of them, in any process."""

    def __init__(
        self,
        env: Env,
        session: Session,
        signature: str,
        patterns: Sequence[str],
        output: str,
        feed: str | None,
        shard_count: int | None,
        batch_size: int,
    ) -> None:
        if signature not in session.signatures:
            raise NotFoundError(
                f"the model has no signature {signature!r}, only {list(session.signatures)}"
            )
        files = {uri: stat for one in patterns for uri, stat in input_files(env, one)}
        feed = feed or choose_feed(env, session.signatures[signature].inputs, list(files))
        self.folder = anchored(given(output))
        self.shards = plan_shards(env, list(files.items()), shard_count, self.folder)
        description = describe_job(env, session, signature, feed, self.shards)
        self.missing = unfinished(env, self.folder, description, self.shards)
        self.run = functools.partial(run_shard, env, session, signature, feed, batch_size)


def input_files(env: Env, pattern: str) -> list[tuple[str, FileStatistics]]:
    uris = list(map(anchored, env.get_matching_paths(pattern)))
    found = zip(uris, stat_all(env, uris), strict=True)
    if files := [(uri, stat) for uri, stat in found if not stat.is_directory]:
        return files
    hint = f"; for the files of a folder, write '{pattern.rstrip('/')}/*'" if uris else ""
    raise NotFoundError(f"no file matches {pattern}{hint}")


def plan_shards(
    env: Env, files: Sequence[tuple[str, FileStatistics]], wanted: int | None, folder: str
) -> list[Shard]:
    """One for each file, or about ``wanted`` of equal size. Their order is the records' order."""
    total = sum(stat.length for _, stat in files)
    parts = []
    for uri, stat in files:
        count = max(1, round(stat.length * (wanted or 0) / max(total, 1)))
        parts += [(share, stat) for share in Share.cut(env, uri, stat.length, count)]
    return [
        Shard(share, stat, under(folder, f"part-{number:05}-of-{len(parts):05}.npz"))
        for number, (share, stat) in enumerate(parts)
    ]


def describe_job(
    env: Env, session: Session, signature: str, feed: str, shards: Sequence[Shard]
) -> dict[str, Any]:
    """All that the outputs depend on."""
    model = hashlib.sha256(session.graph_def.SerializeToString(deterministic=True))
    if session._checkpoint is not None:  # The index has a checksum of each tensor.
        model.update(env.read_bytes(session._checkpoint.prefix + ".index"))
    for _, uri in sorted(getattr(session._model, "assets", {}).items()):
        with contextlib.suppress(FileNotFoundError), env.open(uri, "rb") as asset:
            model.update(hashlib.file_digest(cast(Any, asset), "sha256").digest())
    inputs = [
        {
            "uri": redact(shard.share.uri),
            "version": shard.stat.signature or f"{shard.stat.length}-{shard.stat.mtime_nsec}",
            "start": shard.share.start,
            "stop": shard.share.stop,
        }
        for shard in shards
    ]
    return {
        "format": FORMAT,
        "model": model.hexdigest(),
        "signature": signature,
        "feed": feed,
        "shards": inputs,
    }


def unfinished(env: Env, folder: str, job: dict[str, Any], shards: Sequence[Shard]) -> list[Shard]:
    """Claims the folder for this job, so that no rerun mixes two models or two data sets."""
    env.recursively_create_dir(folder)
    manifest, present = under(folder, MANIFEST), set(env.get_children(folder))
    done = {name for name in present if name.startswith("part-") and name.endswith(".npz")}
    if not done:
        env.write_bytes(manifest, json.dumps(job, indent=1).encode())
    else:
        stored = {}
        try:
            with contextlib.suppress(FileNotFoundError):
                stored = dict(json.loads(env.read_bytes(manifest)))
        except (ValueError, TypeError) as error:
            raise DataLossError(
                f"{manifest} is damaged ({error}); choose another --output"
            ) from None
        if changed := [key for key in job if stored.get(key) != job[key]]:
            raise FailedPreconditionError(
                f"{folder} holds the outputs of another job (its {MANIFEST} differs in "
                f"{', '.join(changed)}); choose another --output, or delete them"
            )
    return [shard for shard in shards if shard.output.rpartition("/")[2] not in done]


Arrays = dict[str, NDArray[Any]]


def run_shard(
    env: Env, session: Session, signature: str, feed: str, batch_size: int, shard: Shard
) -> None:
    """Safe to repeat: the file appears whole, and with the same content, or not at all."""
    try:
        records = shard.share.read(env)
        inputs, results = session.signatures[signature].inputs, []
        while batch := list(itertools.islice(records, batch_size)):
            results.append(evaluate(session, signature, (), _feeds(inputs, feed, batch)))
            for name, array in results[-1].items():
                if array.shape[:1] != (len(batch),):
                    raise InvalidArgumentError(
                        f"the output {name!r} has the shape {list(array.shape)} for "
                        f"{len(batch)} records, so it has no row for each"
                    )
        if not same_version(env.stat(shard.share.uri), shard.stat):
            raise AbortedError("the file changed during the job")
        _write(
            env, shard.output, _joined(results or [_empty(session.signatures[signature].outputs)])
        )
    except StatusError as error:
        cause = error.message.partition("; skip_damaged")[0]
        raise reworded(error, f"{shard.share.uri}: {cause}", error.filename) from error


def choose_feed(env: Env, inputs: Mapping[str, TensorInfo], uris: Sequence[str]) -> str:
    """A lone vector of strings gets the "records" themselves; other inputs get "features"."""
    if len(inputs) != 1:
        return "features"
    ((key, info),) = inputs.items()
    if info.dtype != "string" or len(info.shape or (None,)) != 1:
        return "features"
    features: Arrays = {}
    with contextlib.suppress(StatusError), read_records(uris, env=env) as records:
        features = parse_example(next(records, b""))  # The shard will report any damage.
    if key in features:
        raise InvalidArgumentError(
            f"the input {key!r} could take whole records or their feature of that name; "
            "pass --feed records or --feed features"
        )
    return "records"


def _empty(outputs: Mapping[str, TensorInfo]) -> Arrays:
    return {
        key: np.empty(
            [0, *(size or 0 for size in (info.shape or ())[1:])], info.dtype.as_numpy_dtype
        )
        for key, info in outputs.items()
    }


def _feeds(inputs: Mapping[str, TensorInfo], feed: str, records: list[bytes]) -> Arrays:
    if feed == "records":
        return {key: np.array(records, object) for key in list(inputs)[:1]}
    examples = list(map(parse_example, records))
    feeds = {}
    for key, info in inputs.items():
        if lacking := next((example for example in examples if key not in example), None):
            raise InvalidArgumentError(f"a record has no feature {key!r}, only {list(lacking)}")
        row = [-1 if size is None else size for size in (info.shape or (None, None))[1:]]
        try:
            feeds[key] = np.stack([example[key].reshape(row) for example in examples])
        except (ValueError, KeyError):
            sizes = sorted({len(example.get(key, ())) for example in examples})
            raise InvalidArgumentError(
                f"the feature {key!r} has {sizes} values, which do not make rows of the shape "
                f"{row}; if rows may differ, pass --batch-size 1"
            ) from None
    return feeds


def _joined(results: list[Arrays]) -> Arrays:
    arrays = {}
    for name in results[0]:
        try:
            arrays[name] = storable(name, np.concatenate([result[name] for result in results]))
        except ValueError as error:
            raise InvalidArgumentError(f"cannot join the rows of {name!r}: {error}") from None
    return arrays


def _write(env: Env, uri: str, arrays: Arrays) -> None:
    with env.open(uri, "wb") as file, zipfile.ZipFile(without_seek(file), "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def choose_signature(session: Session, signature: str | None) -> str:
    offered = list(session.signatures)
    if not offered:
        raise InvalidArgumentError(
            "the model has no signatures; name its outputs with --fetch (see `tfvfs inspect`)"
        )
    return signature or (offered[0] if len(offered) == 1 else "serving_default")


def evaluate(
    session: Session, signature: str | None, fetch: Iterable[str], feeds: Mapping[str, Any]
) -> dict[str, NDArray[Any]]:
    """The outputs by name. The components of a sparse or ragged one are ``NAME.0`` and so on."""
    if names := list(fetch):
        results = dict(zip(names, session.run(names, feeds), strict=True))
    else:
        results = session.call(choose_signature(session, signature), feeds)
    outputs: dict[str, NDArray[Any]] = {}
    for name, value in results.items():
        if isinstance(value, tuple):
            outputs |= {f"{name}.{index}": part for index, part in enumerate(value)}
        elif value is not None:
            outputs[name] = value
    return outputs


def storable(name: str, array: NDArray[Any]) -> NDArray[Any]:
    """The same values, in a dtype that NumPy reads back without pickle or ml_dtypes."""
    if array.dtype.hasobject:
        if any(item.endswith(b"\0") for item in array.flat):
            raise InvalidArgumentError(
                f"a string of the output {name!r} ends in a NUL byte, which a .npy file would lose"
            )
        return array.astype(bytes)
    if array.dtype.kind == "V":
        return array.astype("float32" if "float" in array.dtype.name else "int8")
    return array
