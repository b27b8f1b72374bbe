"""A compute-bound batch job on one Dask worker and on two, each with one BLAS thread; and the
requests that each worker of a job makes."""

import collections
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

import tfvfs
from tests import servers
from tests.cluster.models import outputs_in, save_model, save_rows
from tests.proxy import Proxy
from tests.stores import S3Store

WIDTH, LAYERS, FILES, ROWS, ROUNDS = 1024, 400, 16, 256, 3


def infer(store, model, folder, *flags):
    where = ["--records", store.uri("in/*"), "--output", store.uri(folder)]
    command = [sys.executable, "-m", "tfvfs.cli", "run", store.uri(model), *where, *flags]
    start = time.perf_counter()
    subprocess.run(command, env=store.environ, check=True, capture_output=True)
    return time.perf_counter() - start


def count_requests(title, store, action, divisor=1):
    store.proxy.reset()
    action()
    kinds = ("LIST" if "list-type" in r.path else r.method for r in store.proxy.requests)
    counts = sorted(collections.Counter(kinds).items())
    print(f"| {title} | {', '.join(f'{count / divisor:.3g} {kind}' for kind, count in counts)} |")


def requests_of_one_worker(store):
    arrays = {f"t{number}": np.zeros(1 << 20, np.float32) for number in range(25)}
    tfvfs.save_checkpoint(store.uri("run/ckpt-1"), arrays, env=store.env)
    save_rows(store.env, store.uri("data"), np.zeros((25, 1 << 20), np.float32))
    env, files = store.new_env(), store.env.get_matching_paths(store.uri("in/*"))
    print("\n| one worker | requests |\n|---|---|")
    for title, action in {
        "load a 100 MiB checkpoint": lambda: tfvfs.load_checkpoint(
            store.uri("run"), env=env
        ).read_all(),
        "stream 100 MiB of records": lambda: list(tfvfs.read_records(store.uri("data"), env=env)),
        "stream them again, from the cache": lambda: list(
            tfvfs.read_records(store.uri("data"), env=env)
        ),
        f"find its shard of {FILES} files": lambda: tfvfs.read_records(
            files, shard_count=FILES, env=env
        ),
        "save a 100 MiB checkpoint shard": lambda: tfvfs.save_checkpoint_shard(
            store.uri("run/ckpt-2"), arrays, 0, 2, env=env
        ),
    }.items():
        count_requests(title, store, action)
    run = lambda: infer(store, "small", "counted", "--workers", "2")  # noqa: E731
    count_requests("run one 1 MiB shard of `tfvfs run`", store, run, FILES)


def main():
    servers.isolate_environment()
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
    rng = np.random.default_rng(0)
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(
            servers.minio_server(stack.enter_context(tempfile.TemporaryDirectory()))
        )
        store = S3Store(server, stack.enter_context(contextlib.closing(Proxy(server.port))))
        weights = (rng.normal(size=(WIDTH, WIDTH)) * 1.2 / WIDTH**0.5).astype(np.float32)
        save_model(store.env, store.uri("model"), weights, LAYERS)
        save_model(store.env, store.uri("small"), weights[:, :1].copy())
        for number in range(FILES):
            save_rows(store.env, store.uri(f"in/{number:02}"), rng.normal(size=(ROWS, WIDTH)))
        seconds = {1: [], 2: []}
        for round_number in range(ROUNDS):
            for workers, times in seconds.items():
                times.append(
                    infer(store, "model", f"{workers}-{round_number}", f"--workers={workers}")
                )
        assert np.array_equal(*(outputs_in(store.env, store.uri(f"{n}-0")) for n in seconds))
        one, two = map(statistics.median, seconds.values())
        print(f"one worker {one:.1f} s, two {two:.1f} s: {one / two:.2f} times sooner (target 1.6)")
        requests_of_one_worker(store)


if __name__ == "__main__":
    main()
