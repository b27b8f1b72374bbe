"""``tfvfs run --records``: batch inference, shard by shard."""

import importlib.util
import os

import click

from tfvfs.cli._cluster import cluster, portable, spread
from tfvfs.cli._output import Failures, counted, printable, say
from tfvfs.cli._parallel import for_each, reporting
from tfvfs.plugins import Env
from tfvfs.runtime._internal import BatchJob


def run_batch(env: Env, job: BatchJob, scheduler: str | None, workers: int | None) -> None:
    shards, missing, work, folder = job.shards, job.missing, job.run, job.folder
    if scheduler is None and workers is None:
        workers = _local_workers(len(missing))
    with Failures() as failures:
        if missing and scheduler is None and not workers:
            for_each(env, work, missing, failures, "shard", width=1)
        elif missing:
            for uri in (shards[0].share.uri, folder):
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
