"""Drives libcurl.c hard in a process that has a sanitizer's library: see scripts/test-sanitizers.

The server and the proxy stay outside that process.
"""

import contextlib
import math
import os
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tfvfs


def work(root):
    env = tfvfs.Env(tfvfs.CacheConfig(max_bytes=0))
    contents = [random.Random(n).randbytes(1 + n * n * 37 % 300_000) for n in range(100)]
    large = random.Random(0).randbytes(20 << 20)

    def write(number):
        env.write_bytes(f"{root}/data/{number:03}", contents[number])

    def read(number):
        assert files.__getitems__(range(100)) == contents
        with env.open(f"{root}/large", "rb") as file:  # It is left in the middle of its read-ahead.
            assert file.read(number << 20) == large[: number << 20]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(100)))
        env.write_bytes(f"{root}/large", large)
        files = tfvfs.FileSet(f"{root}/data", env=env)
        list(pool.map(read, range(8)))
    assert env.read_bytes(f"{root}/large") == large
    counts = env.stats()["schemes"]["s3"]
    assert counts["calls"]["read_batch"] and "tfvfs.filesystems._drivers.s3.libcurl" in sys.modules
    print(counts["requests"], counts["sent_twice"], "sent twice")
    env.close()


def main(library):
    from tests import servers
    from tests.certificates import Authority
    from tests.proxy import Proxy

    servers.isolate_environment()
    with contextlib.ExitStack() as stack:
        storage, keys = (stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2))
        server = stack.enter_context(servers.minio_server(storage))
        server.client.create_bucket(Bucket="bucket")
        authority, rng = Authority(Path(keys)), random.Random(0)
        proxy = Proxy(server.port, authority.server_context())
        stack.callback(proxy.close)
        for fault in ({"delay": 1.5}, {"cut_after": 100}, {"status": 503}, {"lose_reply": True}):
            proxy.inject(
                lambda request: "/data/" in request.path and rng.random() < 0.005,
                times=math.inf,
                **fault,
            )
        settings = {"AWS_ENDPOINT_URL": proxy.endpoint, "AWS_CA_BUNDLE": str(authority.bundle)}
        code = "from tests.faults.sanitized import work; work('s3://bucket')"
        environ = {**os.environ, **settings, "LD_PRELOAD": library}
        return subprocess.run([sys.executable, "-c", code], env=environ).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
