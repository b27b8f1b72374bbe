"""A DataLoader's epochs, loading safetensors and a job's checkpoints, against their usual tools.

The network and the method are those of ``speed``: each run is a fresh process over TLS.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import tfvfs
from benchmarks.relay import relayed
from benchmarks.speed import BUCKET, trust
from tests import servers
from tests.certificates import Authority

FILES, FILE_BYTES, BATCH, WORKERS, EPOCHS = 2048, 16 << 10, 32, 2, 3
SAMPLES, MODEL = f"s3://{BUCKET}/samples/", f"s3://{BUCKET}/model.safetensors"
LITDATA = {"LitData": {}, "LitData with cache_files": {"cache_files": True}}
LITDATA["LitData with hedge_delay"] = {"hedge_delay": 0.1}


def prepare(client):
    """Gives the checksums that each job must come to."""
    import safetensors.numpy

    rng = np.random.default_rng(0)
    samples = [rng.bytes(FILE_BYTES) for _ in range(FILES)]

    def put(number):
        for folder in ("samples", "litdata"):  # LitData stores an index beside its files.
            client.put_object(Bucket=BUCKET, Key=f"{folder}/{number:05}", Body=samples[number])

    client.create_bucket(Bucket=BUCKET)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(put, range(FILES)))
    # As in a transformer: matrices of 8 and 32 MiB, and small vectors between them.
    shapes = [(2048, 2048)] * 4 + [(8192, 2048)] * 3 + [(2048,)] * 2
    arrays = {
        f"layer{layer}.{number}": rng.integers(0, 1 << 15, shape, np.int16)
        for layer in range(8)
        for number, shape in enumerate(shapes)
    }
    client.put_object(Bucket=BUCKET, Key="model.safetensors", Body=safetensors.numpy.save(arrays))
    sums = {
        "epochs": checksum(samples),
        "tail": checksum(samples),
        "weights": checksum(arrays.values()),
    }
    return sums | {"dcp": total_of(state(192, 2 << 20)), "stall": total_of(state(256, 4 << 20))}


def state(count, size):
    import torch

    generator = torch.Generator().manual_seed(0)
    return {f"w{n}": torch.rand(size // 4096, 1024, generator=generator) for n in range(count)}


def total_of(tensors):
    return checksum(tensor.numpy() for tensor in tensors.values())


def checksum(buffers):
    return sum(zlib.crc32(one) for one in buffers)


def epochs(client, count=EPOCHS):
    """The first epoch's time includes making the data set."""
    from torch.utils.data import DataLoader

    if client != "tfvfs":
        from litdata import StreamingRawDataset
    with tempfile.TemporaryDirectory() as folder:
        start, seconds, sums = time.perf_counter(), [], set()
        if client == "tfvfs":
            data = tfvfs.FileSet(SAMPLES, env=tfvfs.Env(tfvfs.CacheConfig(disk_dir=folder)))
        else:
            data = StreamingRawDataset(f"s3://{BUCKET}/litdata", folder, **LITDATA[client])
        loader = DataLoader(data, BATCH, shuffle=True, num_workers=WORKERS)
        for _ in range(count):
            sums.add(checksum(sample for batch in loader for sample in batch))
            seconds.append(time.perf_counter() - start)
            start = time.perf_counter()
    (total,) = sums
    if count == 1:
        return total, {"first epoch with a tail": seconds[0]}
    return total, {"first epoch": seconds[0], "later epochs": statistics.mean(seconds[1:])}


def tail(client):
    return epochs(client, 1)


def weights(client):
    """To tensors that the program owns, as each tool's documentation has it."""
    import boto3
    import safetensors.torch
    from runai_model_streamer import SafetensorsStreamer

    start = time.perf_counter()
    if client == "tfvfs":
        tensors = list(tfvfs.load_checkpoint(MODEL).read_all().values())
    elif client == "Run:ai":
        with SafetensorsStreamer() as streamer:
            streamer.stream_file(MODEL)
            tensors = [tensor.clone().numpy() for _, tensor in streamer.get_tensors()]
    else:
        with tempfile.TemporaryDirectory() as folder:
            boto3.client("s3").download_file(BUCKET, "model.safetensors", f"{folder}/m")
            tensors = [t.numpy() for t in safetensors.torch.load_file(f"{folder}/m").values()]
    seconds = time.perf_counter() - start
    return checksum(tensors), {"1 GiB of safetensors": seconds}


def dcp(client):
    import torch
    import torch.distributed.checkpoint as checkpoint
    from s3torchconnector import S3ClientConfig
    from s3torchconnector._s3client import S3Client
    from s3torchconnector.dcp import S3StorageReader, S3StorageWriter

    saved, uri = state(192, 2 << 20), f"s3://{BUCKET}/dcp/{os.getpid()}"
    loaded = {name: torch.zeros_like(tensor) for name, tensor in saved.items()}
    config = S3ClientConfig(force_path_style=True)

    def peer(kind):
        """Its writer and its reader take no endpoint, so each is given a client that has one."""
        storage = kind("us-east-1", uri, s3client_config=config)
        endpoint = os.environ["AWS_ENDPOINT_URL"]
        storage.fs._client = S3Client("us-east-1", endpoint=endpoint, s3client_config=config)
        return storage

    start, run = time.perf_counter(), tfvfs.Run(uri)
    writer = run.storage_writer(1) if client == "tfvfs" else peer(S3StorageWriter)
    checkpoint.save(saved, storage_writer=writer, no_dist=True)
    middle = time.perf_counter()
    reader = run.storage_reader(1) if client == "tfvfs" else peer(S3StorageReader)
    checkpoint.load(loaded, storage_reader=reader, no_dist=True)
    seconds = {"DCP save of 384 MiB": middle - start, "DCP load": time.perf_counter() - middle}
    tfvfs.default_env().delete_recursively(uri)
    return total_of(loaded), seconds


def stall(client):
    """How long the training loop stands still."""
    saved = state(256, 4 << 20)
    with tfvfs.Run(f"s3://{BUCKET}/stall") as run:
        start = time.perf_counter()
        if client == "tfvfs":
            run.save(1, saved)
        else:
            saved = {name: tensor.clone() for name, tensor in saved.items()}
        seconds = time.perf_counter() - start
    return total_of(run.load() if client == "tfvfs" else saved), {"stall for 1 GiB": seconds}


JOBS = {
    "epochs": (epochs, ["LitData", "LitData with cache_files"]),
    "tail": (tail, ["LitData", "LitData with hedge_delay"]),
    "weights": (weights, ["Run:ai", "download"]),
    "dcp": (dcp, ["s3torchconnector"]),
    "stall": (stall, ["clone"]),
}
TARGETS = {"first epoch": 1.3, "later epochs": 2, "first epoch with a tail": 3}
TARGETS |= {"1 GiB of safetensors": 1}
TARGETS |= {"DCP save of 384 MiB": 1, "DCP load": 1.1, "stall for 1 GiB": 0.77}


def measure(job, rounds, expected):
    runs = {client: [] for client in ["tfvfs", *JOBS[job][1]]}
    for _ in range(rounds):
        for client, results in runs.items():
            command = [sys.executable, "-m", "benchmarks.training", job, "--client", client]
            total, seconds = json.loads(subprocess.check_output(command).splitlines()[-1])
            assert total == expected, f"{client} read other bytes"
            results.append(seconds)
    for title in runs["tfvfs"][0]:
        medians = {
            c: statistics.median(one[title] for one in results) for c, results in runs.items()
        }
        ours = medians.pop("tfvfs")
        peers = ", ".join(f"{client} {seconds:.2f}" for client, seconds in medians.items())
        ratio = min(medians.values()) / ours
        target = f"{TARGETS[title]}{', missed' * (ratio < TARGETS[title])}"
        print(f"| {title} | {ours:.2f} | {peers} | **{ratio:.2f}** | {target} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}; all by default")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--client", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.client:
        print(json.dumps(JOBS[arguments.jobs[0]][0](arguments.client)))
        return
    servers.isolate_environment()
    with contextlib.ExitStack() as stack:
        storage, keys = (stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2))
        trust(authority := Authority(Path(keys)))
        server = stack.enter_context(servers.minio_server(storage, authority))
        expected = prepare(server.client)
        os.sync()
        relays = [stack.enter_context(relayed(server, tail)) for tail in (False, True)]
        os.environ["RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING"] = "0"
        print("| job | tfvfs, s | peers, s | ratio | target |\n|---|---|---|---|---|")
        for job in arguments.jobs or JOBS:
            os.environ["AWS_ENDPOINT_URL"] = relays[job == "tail"]
            measure(job, arguments.rounds, expected[job])


if __name__ == "__main__":
    main()
