"""``tfvfs run --records``: batch inference, shard by shard."""

import functools
import importlib.util
import os
from collections.abc import Sequence

import click

from tfvfs.cli._cluster import cluster, portable, spread
from tfvfs.cli._output import Failures, counted, printable, say
from tfvfs.cli._parallel import for_each, reporting
from tfvfs.formats._internal import anchored, given
from tfvfs.plugins import Env
from tfvfs.runtime import Session
from tfvfs.runtime._internal import (
    choose_feed,
    describe_job,
    input_files,
    plan_shards,
    run_shard,
    unfinished,
)
from tfvfs.status import NotFoundError


def run_batch(
    env: Env,
    session: Session,
    signature: str,
    patterns: Sequence[str],
    folder: str,
    *,
    feed: str | None,
    shard_count: int | None,
    batch_size: int,
    scheduler: str | None,
    workers: int | None,
) -> None:
    if signature not in session.signatures:
        raise NotFoundError(
            f"the model has no signature {signature!r}, only {list(session.signatures)}"
        )
    files = list({uri: stat for one in patterns for uri, stat in input_files(env, one)}.items())
    feed = feed or choose_feed(env, session.signatures[signature].inputs, [uri for uri, _ in files])
    folder = anchored(given(folder))
    shards = plan_shards(env, files, shard_count, folder)
    missing = unfinished(env, folder, describe_job(env, session, signature, feed, shards), shards)
    if scheduler is None and workers is None:
        workers = _local_workers(len(missing))

    work = functools.partial(run_shard, env, session, signature, feed, batch_size)
    with Failures() as failures:
        if missing and scheduler is None and not workers:
            for_each(env, work, missing, failures, "shard", width=1)
        elif missing:
            for uri in (files[0][0], folder):
                portable(uri)
            with (
                cluster(scheduler, workers) as client,
                reporting(env, len(missing), "shard", failures) as ended,
            ):
                spread(client, work, [(shard,) for shard in missing], "shard", ended)
    earlier = len(shards) - len(missing)
    click.echo(f"{counted(len(shards), 'shard')} in {printable(folder)}, {earlier} from before")


def _local_workers(shards: int) -> int:
    """One for each core; none where this process would do as well."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    count = min(shards, cores or 1)
    if count > 1 and not importlib.util.find_spec("distributed"):
        say("running in one process; pip install distributed to use all the cores")
        return 0
    return count if count > 1 else 0
