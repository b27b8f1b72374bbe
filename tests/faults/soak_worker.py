"""One process of the soak: 8 threads that read, replace and delete a few shared objects."""

import collections
import json
import os
import random
import resource
import struct
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import tfvfs

HEADER = struct.Struct("<QQ")
SIZES = [16, 1000, 131_072, 300_000, 1_500_000]


def version(seed, size):
    """Content that says which version it is, so that any mix or cut shows."""
    return HEADER.pack(seed, size) + random.Random(seed).randbytes(size - HEADER.size)


def operate(env, uri, rng):
    action = rng.choice(["whole", "whole", "stream", "ranges", "replace", "replace", "delete"])
    if action == "replace":
        size = 5_300_000 if rng.random() < 0.03 else rng.choice(SIZES)
        env.write_bytes(uri, version(rng.getrandbits(63), size))
    elif action == "delete":
        env.delete_file(uri)
    elif action == "ranges":
        with env.new_random_access_file(uri) as file:
            expected = version(*HEADER.unpack(file.read(0, HEADER.size)))
            assert file.size == len(expected)
            for _ in range(3):
                start, end = sorted(rng.randrange(file.size + 1) for _ in range(2))
                assert file.read(start, end - start) == expected[start:end]
    else:
        if action == "whole":
            data = env.read_bytes(uri)
        else:
            with env.open(uri, "rb") as file:
                data = b"".join(iter(lambda: file.read(rng.choice([5000, 200_000])), b""))
        assert data == version(*HEADER.unpack_from(data))
    return action


def main(root, endpoint, seed, operations):
    options = {"endpoint_url": endpoint, "part_size": 5 << 20, "retry_budget": 60}
    env = tfvfs.Env(tfvfs.CacheConfig(max_bytes=600_000), {"s3": options})
    peaks = collections.Counter()

    def work(thread):
        rng, outcomes = random.Random(f"{seed}/{thread}"), collections.Counter()
        for _ in range(int(operations)):
            try:
                outcomes[operate(env, f"{root}/f{rng.randrange(6)}", rng)] += 1
            except (tfvfs.NotFoundError, tfvfs.AbortedError) as error:
                outcomes[error.code.name] += 1
            except tfvfs.UnknownError as error:
                assert "reply was lost" in error.message
            now = {
                "threads": threading.active_count(),
                "descriptors": len(os.listdir("/dev/fd")),
                "cache": env.stats()["cache"]["bytes"],
            }
            peaks.__ior__(collections.Counter(now))
        return outcomes

    with ThreadPoolExecutor(8) as pool:
        outcomes = sum(pool.map(work, range(8)), collections.Counter())
    unit = 1 if sys.platform == "darwin" else 1024
    peaks["memory"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    if os.path.exists("/proc/self/status"):  # ru_maxrss also counts the parent, before the exec.
        with open("/proc/self/status") as status:
            peaks["memory"] = next(int(s.split()[1]) << 10 for s in status if "VmHWM" in s)
    print(json.dumps({"outcomes": outcomes, "peaks": peaks}))


if __name__ == "__main__":
    main(*sys.argv[1:])
