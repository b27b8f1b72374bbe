"""Reads a checkpoint and a graph from S3 twice, and shows what the cache saved.

It needs no account and no TensorFlow: the S3 server is moto, in this process, on loopback.
"""

import logging
import os
import subprocess
import sys
from pathlib import Path

import botocore.session
from moto.server import ThreadedMotoServer

import tfvfs

DATA = Path(__file__).parent / "data"


def start_s3() -> ThreadedMotoServer:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    for name in list(os.environ):
        if name.startswith(("AWS_", "TFVFS_")):  # Keep clear of any real account.
            del os.environ[name]
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        AWS_ACCESS_KEY_ID="demo",
        AWS_SECRET_ACCESS_KEY="demo-secret",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_CONFIG_FILE=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
        no_proxy="127.0.0.1",
    )
    botocore.session.Session().create_client("s3").create_bucket(Bucket="demo")
    return server


def counts() -> tuple[int, int, int]:
    stats = tfvfs.default_env().stats()
    return stats["schemes"]["s3"]["bytes_read"], stats["cache"]["hits"], stats["cache"]["misses"]


def main() -> None:
    server = start_s3()
    for path in sorted(DATA.rglob("*")):
        if path.is_file():
            tfvfs.default_env().copy_file(path, f"s3://demo/{path.relative_to(DATA)}")

    for uri in ("s3://demo/run/ckpt-7", "s3://demo/graph.pb"):
        print(f"\n$ tfvfs inspect {uri}", flush=True)
        subprocess.run([sys.executable, "-m", "tfvfs.cli", "inspect", uri], check=True)

    print()
    for attempt in ("first", "second"):
        before = counts()
        kernel = tfvfs.load_checkpoint("s3://demo/run")["dense/kernel"]
        graph = tfvfs.load_graph_def("s3://demo/graph.pb")
        downloaded, hits, misses = (now - then for now, then in zip(counts(), before, strict=True))
        print(
            f"{attempt} read: dense/kernel {kernel.shape} and {len(graph.node)} nodes; "
            f"{downloaded:,} bytes downloaded, {hits} cache hits, {misses} misses"
        )
    server.stop()


if __name__ == "__main__":
    main()
