"""Time and memory at ten times the size, and the hit rate of a scan. Each row is a new process."""

import contextlib
import multiprocessing
import random
import tempfile
import time
import urllib.parse

import tfvfs
from benchmarks.jobs import MIB, peak_memory
from tests import servers
from tests.proxy import Fault, Proxy


def write(env, folder, size):
    piece = bytearray(random.Random(0).randbytes(MIB))
    with env.open(f"s3://scale/{size}", "wb") as file:
        for _ in range(size):
            file.write(piece)


def read(env, folder, size):
    with env.open(f"s3://scale/{size}", "rb") as file:
        assert sum(map(len, iter(lambda: file.read(MIB), b""))) == size * MIB


def write_records(env, folder, count):
    with tfvfs.RecordWriter(f"{folder}/{count}") as writer:
        for _ in range(count):
            writer.write(bytes(1000))


def read_records(env, folder, count):
    assert sum(1 for _ in tfvfs.read_records(f"{folder}/{count}")) == count


def list_keys(env, folder, count):
    assert len(env.get_matching_paths(f"s3://keys/{count}/train-*")) == count


ROWS = [
    ("write MiB to S3", write, 192),
    ("stream them back, with a 64 MiB cache", read, 192),
    ("write 1 KB records", write_records, 100_000),
    ("stream them back", read_records, 100_000),
    ("glob keys", list_keys, 10_000),
]


def listing(request):
    """Storing 100,000 keys would take minutes, so the proxy makes their listing up."""
    if not request.path.startswith("/keys?"):
        return None
    query = dict(urllib.parse.parse_qsl(request.path.partition("?")[2]))
    count, start = int(query["prefix"].partition("/")[0]), int(query.get("continuation-token", 0))
    facts = "<LastModified>2026-01-01T00:00:00.000Z</LastModified><ETag>e</ETag><Size>1</Size>"
    keys = (
        f"<Contents><Key>{count}/train-{n}</Key>{facts}</Contents>"
        for n in range(start, start + 1000)
    )
    more = f"<IsTruncated>{str(start + 1000 < count).lower()}</IsTruncated>"
    more += f"<NextContinuationToken>{start + 1000}</NextContinuationToken>"
    return Fault(
        status=200, body=f"<ListBucketResult>{more}{''.join(keys)}</ListBucketResult>".encode()
    )


def timed(job, endpoint, folder, amount):
    env = tfvfs.Env(tfvfs.CacheConfig(max_bytes=64 * MIB), {"s3": {"endpoint_url": endpoint}})
    env.path_exists("s3://scale")
    assert tfvfs.RecordWriter  # Imports are not what is measured.
    start = time.perf_counter()
    job(env, folder, amount)
    return time.perf_counter() - start, peak_memory() >> 20


def hit_rates(endpoint, shuffle):
    env = tfvfs.Env(tfvfs.CacheConfig(max_bytes=128 * MIB), {"s3": {"endpoint_url": endpoint}})
    uris, rng, rates = [f"s3://scale/shard-{n}" for n in range(24)], random.Random(0), []
    for uri in uris:
        env.write_bytes(uri, bytes(8 * MIB))
    for _ in range(5):
        before = env.stats()["schemes"]["s3"]["bytes_read"]
        total = sum(len(env.read_bytes(uri)) for uri in uris)
        rates.append(1 - (env.stats()["schemes"]["s3"]["bytes_read"] - before) / total)
        if shuffle:
            rng.shuffle(uris)
    return ", ".join(f"{rate:.0%}" for rate in rates)


def main():
    servers.isolate_environment()
    with contextlib.ExitStack() as stack:
        folder, storage = (stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2))
        server = stack.enter_context(servers.minio_server(storage))
        server.client.create_bucket(Bucket="scale")
        proxy = stack.enter_context(contextlib.closing(Proxy(server.port)))
        proxy.choose = listing
        print("| job | amount | seconds | peak MiB |\n|---|---|---|---|")
        for title, job, amount in ROWS:
            endpoint, results = (proxy if job is list_keys else server).endpoint, []
            for factor in (1, 10):
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    results.append(pool.apply(timed, (job, endpoint, folder, amount * factor)))
            (short, small), (long, large) = results
            print(
                f"| {title} | {amount:,} → {amount * 10:,} | {short:.2f} → {long:.2f} "
                f"| {small} → {large} |",
                flush=True,
            )
        print(
            f"\nHit rates of five epochs at 1.5 times the cap: {hit_rates(server.endpoint, False)}"
        )
        print(f"The same, with the files shuffled: {hit_rates(server.endpoint, True)}")


if __name__ == "__main__":
    main()
