"""Spreading a command's work over Dask workers."""

import contextlib
import functools
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import click

from tfvfs._system import redact, split_uri, stopping
from tfvfs.status import (
    InvalidArgumentError,
    StatusError,
    UnavailableError,
    UnimplementedError,
    UnknownError,
)

F = TypeVar("F", bound=Callable[..., Any])

_SUBMITTED = 4096  # At once, so that a million files do not swamp the scheduler.
_WAIT_FOR_A_WORKER = 60

# On a worker: each job's request to stop, and the threads that are running its tasks.
_jobs: dict[str, tuple[stopping.Stop, set[int]]] = {}


def cluster_options(command: F) -> F:
    scheduler = click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
    workers = click.option(
        "--workers", type=click.IntRange(0), help="Run on this many local processes; 0 for none."
    )
    return scheduler(workers(command))


def portable(uri: str) -> str:
    """The URI as another process would have to spell it."""
    scheme, path = split_uri(uri)
    if scheme == "memory":
        raise InvalidArgumentError(f"{uri} is in this process alone, so no worker can reach it")
    return os.path.join(os.getcwd(), path) if scheme == "file" else uri


@contextlib.contextmanager
def cluster(scheduler: str | None, workers: int | None) -> Iterator[Any]:
    """A client of that scheduler, or of local processes that end with the block."""
    if scheduler is not None and workers is not None:
        raise click.UsageError("--workers starts local processes, so it excludes --scheduler.")
    try:
        import distributed
    except ImportError as error:
        raise UnimplementedError(
            "workers need Dask: pip install distributed, or pass --workers 0"
        ) from error
    dask: Any = distributed
    with contextlib.ExitStack() as stack:
        where: Any = scheduler
        if scheduler is None:
            where = stack.enter_context(
                dask.LocalCluster(
                    n_workers=workers,
                    threads_per_worker=1,
                    host="127.0.0.1",
                    dashboard_address=None,
                    scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                    memory_limit=0,
                    silence_logs=50,
                )
            )
        try:
            if scheduler is not None:  # A Client that fails on a bad address hangs at exit.
                dask.comm.get_address_host_port(scheduler)
            client = stack.enter_context(dask.Client(where, timeout=15, set_as_default=False))
        except (OSError, ValueError) as error:
            raise UnavailableError(f"no Dask scheduler answers at {scheduler}: {error}") from error
        yield client


def _outcome(
    job: str, call: Callable[..., object], arguments: tuple[Any, ...]
) -> StatusError | None:
    """Returned and not raised, or the worker would log a traceback for it."""
    stop, running = _jobs.setdefault(job, (stopping.Stop(), set()))
    running.add(threading.get_ident())
    try:
        with stopping.under(stop):
            call(*arguments)
    except StatusError as error:
        return error
    finally:
        running.discard(threading.get_ident())
    return None


def _stop_job(job: str) -> None:
    """Runs on each worker. Dask cannot stop a task that has started."""
    stop, running = _jobs.setdefault(job, (stopping.Stop(), set()))
    stop.request()
    deadline = time.monotonic() + 1
    while running and time.monotonic() < deadline:
        time.sleep(0.01)


def spread(
    client: Any,
    call: Callable[..., object],
    items: Sequence[tuple[Any, ...]],
    unit: str,
    ended: Callable[[int, StatusError | None], object],
) -> None:
    """``call(*item)`` for each, past any failures. ``ended`` is given the number of each item that
    has ended. Dask repeats a call whose worker died."""
    import distributed

    dask: Any = distributed
    waiting, running = enumerate(items), dask.as_completed(loop=client.loop)
    job = os.urandom(12).hex()

    def submit(count: int) -> None:
        for number, item in itertools.islice(waiting, count):
            task = functools.partial(_outcome, job, call, item)
            running.add(client.submit(task, key=f"{unit}-{job}-{number}"))

    try:
        submit(_SUBMITTED)
        while not running.is_empty():
            if not running.has_ready():
                _wait(client, running)
                continue
            future = next(running)
            ended(int(future.key.rpartition("-")[2]), _failure(future))
            submit(1)
    except KeyboardInterrupt:
        with contextlib.suppress(Exception):
            client.run(_stop_job, job, on_error="ignore")
        raise


def _failure(future: Any) -> StatusError | None:
    try:
        error: StatusError | None = future.result()
    except Exception as failure:
        return UnknownError(redact(f"a worker failed: {type(failure).__name__}: {failure}"))
    return error


def _wait(client: Any, running: Any) -> None:
    """Until a call ends, or for a second. A cluster that has no worker would never end one."""
    with running.thread_condition:
        if running.has_ready() or running.thread_condition.wait(1):
            return
    try:
        client.wait_for_workers(1, timeout=_WAIT_FOR_A_WORKER)
    except (OSError, RuntimeError, AttributeError) as error:
        raise UnavailableError(
            "the cluster has no worker, or is gone; what is finished stays, so run this again"
        ) from error
