"""One shard of a batch job: its records through the model, and the outputs into one file."""

import contextlib
import itertools
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfvfs.cli._batch_plan import Shard
from tfvfs.cli._run import evaluate, storable
from tfvfs.filesystems._contract.errors import reworded
from tfvfs.filesystems._driver import same_version
from tfvfs.formats import TensorInfo, parse_example, read_records
from tfvfs.formats._records.reading import read_shares
from tfvfs.plugins import Env
from tfvfs.runtime import Session
from tfvfs.status import AbortedError, InvalidArgumentError, StatusError

Arrays = dict[str, NDArray[Any]]


def run_shard(
    env: Env, session: Session, signature: str, feed: str, batch_size: int, shard: Shard
) -> None:
    """Safe to repeat: the file appears whole, and with the same content, or not at all."""
    try:
        records = read_shares(env, [shard.share])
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
    with env.open(uri, "wb") as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
