"""Runs train.py on S3, kills it, starts it again, and checks that nothing was lost.

    pip install ".[demo]" torch
    python examples/kill_and_resume.py

It needs no account: the S3 server is moto, in this process, on loopback.
"""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from demo import start_s3

import tfvfs

TRAIN = [sys.executable, Path(__file__).with_name("train.py"), "s3://demo/points"]


def main() -> None:
    server = start_s3()
    for number in range(64):
        values = np.random.default_rng(number).normal(number % 2, 0.5, 8).astype(np.float32)
        tfvfs.write_bytes(f"s3://demo/points/{number % 2}/{number}", values)

    with tempfile.TemporaryDirectory() as cache:
        os.environ["TFVFS_CACHE_DISK_DIR"] = cache
        print("A run that is killed after its second epoch:")
        command = [*TRAIN, "s3://demo/killed"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as job:
            for _ in range(2):
                print(job.stdout.readline(), end="")
            os.killpg(job.pid, signal.SIGKILL)
        print("\nThe same command again:", flush=True)
        subprocess.run(command, check=True)
        print("\nA run that nothing interrupts:", flush=True)
        subprocess.run([*TRAIN, "s3://demo/whole"], check=True)

    resumed, whole = (tfvfs.Run(f"s3://demo/{run}").load()["model"] for run in ("killed", "whole"))
    assert all(np.array_equal(resumed[name], whole[name]) for name in whole)
    print("\nBoth ended with the same weights.")
    server.stop()


if __name__ == "__main__":
    main()
