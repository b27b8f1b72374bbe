"""What a batch job's shards are, and which of them an earlier run has finished."""

import contextlib
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from tfvfs._system.secrets import redact
from tfvfs.filesystems import FileStatistics
from tfvfs.formats._paths import join
from tfvfs.formats._records.reading import Share
from tfvfs.formats._records.source import compression_of
from tfvfs.plugins import Env
from tfvfs.runtime import Session
from tfvfs.status import DataLossError, FailedPreconditionError

MANIFEST = "job.json"
FORMAT = 1


@dataclass(frozen=True)
class Shard:
    """A run of neighbouring records in one version of one file, and where their outputs go."""

    share: Share
    stat: FileStatistics
    output: str


def plan_shards(
    env: Env, files: Sequence[tuple[str, FileStatistics]], wanted: int | None, folder: str
) -> list[Shard]:
    """One for each file, or about ``wanted`` of equal size. Their order is the records' order."""
    total = sum(stat.length for _, stat in files)
    parts = []
    for uri, stat in files:
        count = max(1, round(stat.length * (wanted or 0) / max(total, 1)))
        if count > 1:
            with env.new_random_access_file(uri) as file:
                count = 1 if compression_of(file._read_up_to(0, 12)) else min(count, stat.length)
        size = stat.length
        parts += [
            (Share(uri, size * n // count, size * (n + 1) // count, size), stat)
            for n in range(count)
        ]
    return [
        Shard(share, stat, join(folder, f"part-{number:05}-of-{len(parts):05}.npz"))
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
    manifest, present = join(folder, MANIFEST), set(env.get_children(folder))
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
