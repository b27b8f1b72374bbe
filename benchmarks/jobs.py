"""The timed jobs. Each runs in a fresh process: ``python -m benchmarks.jobs JOB CLIENT SETTING``.

A job is a generator. What precedes its first ``yield`` is set-up, what lies between that and the
second is timed, and what follows checks the bytes. The second may give a figure to show.
"""

import collections
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from crc32c import crc32c

from benchmarks.clients import CLIENTS

KIB, MIB = 1 << 10, 1 << 20
STREAMS = ["s3fs", "filecache, checked", "obstore", "PyArrow", "smart_open"]
NATIVE = ["CRT", "obstore, 16 ranges", "TensorStore"]
JOBS = {}


@dataclass
class Job:
    run: object
    title: str
    target: float | None
    """The least that the best peer's time over ours may be."""
    peers: list
    remote: bool


def job(title, target, peers, remote=True):
    def add(run):
        JOBS[run.__name__] = Job(run, title, target, peers, remote)
        return run

    return add


class Setting:
    """Where the data is: ``folder`` has a local copy of what ``bucket`` holds."""

    def __init__(self, endpoint, bucket, folder):
        self.endpoint, self.bucket, self.folder = endpoint, bucket, folder
        self.big = f"{bucket}/big"

    def client(self, name):
        """With its imports done and a connection open, as in a program that has been running."""
        client = CLIENTS[name](self.endpoint)
        client.read(f"{self.bucket}/small/warm-up")
        return client

    def local(self, name):
        with open(f"{self.folder}/{name}", "rb") as file:
            return file.read()

    def check(self, pieces, name):
        crc = 0
        for piece in pieces:
            crc = zlib.crc32(piece, crc)
        assert crc == json.loads(self.local("checksums"))[name], "wrong bytes"


def flat(arrays):
    return (arrays[name].tobytes() for name in sorted(arrays))


@job("`read_bytes` of 512 MiB", 1, [*NATIVE, *STREAMS, "boto3"])
def whole(name, setting):
    client = setting.client(name)
    yield
    data = client.read(f"{setting.bucket}/shards/0")
    yield
    setting.check([data], "shards/0")


@job("the same beside a busy Python thread", None, NATIVE[:2])
def beside_a_thread(name, setting):
    client, turns = setting.client(name), [0]

    def spin():
        while turns:
            turns[0] += 1

    def rate(work):
        before, start = turns[0], time.perf_counter()
        result = work()
        return (turns[0] - before) / (time.perf_counter() - start), result

    threading.Thread(target=spin, daemon=True).start()
    alone, _ = rate(lambda: time.sleep(1))
    yield
    beside, data = rate(lambda: client.read(f"{setting.bucket}/shards/0"))
    yield beside / alone
    setting.check([data], "shards/0")


@job("4 × 512 MiB in 256 KiB reads", 0.95, [*NATIVE[:2], *STREAMS])  # noqa: RUF001
def stream(name, setting):
    client, crcs = setting.client(name), [0] * 4
    yield
    for number in range(4):
        for piece in client.pieces(f"{setting.bucket}/shards/{number}"):
            # A stream's reader keeps nothing, so it is checked here.
            crcs[number] = crc32c(piece, crcs[number])
    yield
    assert crcs == [crc32c(setting.local(f"shards/{n}")) for n in range(4)], "wrong bytes"


@job("2,000 objects of 16 KiB as a `FileSet`", 1.3, ["obstore", "CRT", "TensorStore", "s3fs"])
def samples(name, setting):
    """The peers are given the names. A FileSet's time includes its listing."""
    client, folder = setting.client(name), f"{setting.bucket}/samples"
    yield
    if name == "tfvfs":
        import tfvfs

        found = list(tfvfs.FileSet(f"s3://{folder}", env=client.env))
    else:
        found = client.read_many([f"{folder}/{number:04}" for number in range(2000)])
    yield
    setting.check(found, "samples")


@job("names and sizes of 2,000 keys", 1, ["obstore", "CRT", "s3fs", "PyArrow"])
def listing(name, setting):
    client = setting.client(name)
    yield
    sizes = client.sizes(f"{setting.bucket}/samples")
    yield
    assert sizes == {f"{number:04}": 16 * KIB for number in range(2000)}, "wrong listing"


@job("upload 512 MiB", 1, ["obstore", "CRT", "TensorStore", "s3fs", "PyArrow", "boto3"])
def upload(name, setting):
    client, data = setting.client(name), setting.local("shards/0")
    yield
    client.write(f"{setting.bucket}/upload", data)
    yield
    checker = CLIENTS["tfvfs"](setting.endpoint)
    setting.check([checker.read(f"{setting.bucket}/upload")], "shards/0")
    checker.delete(f"{setting.bucket}/upload")


def copy_tree(name, setting, tree, up):
    """The whole command, from the start of its process."""
    env = CLIENTS["tfvfs"](setting.endpoint).env
    with tempfile.TemporaryDirectory() as folder:
        original, stored = f"{setting.folder}/{tree}", f"s3://{setting.bucket}/{tree}"
        source, target = (original, f"{stored}-copy") if up else (stored, f"{folder}/copy")
        if name == "tfvfs":
            program = os.path.join(os.path.dirname(sys.executable), "tfvfs")
            command = [program, "cp", "-r", source, target]
        else:
            command = ["s5cmd", "--endpoint-url", setting.endpoint, "--log", "error", "cp"]
            command += [f"{source}/*", f"{target}/"]
        environ = {**os.environ, "AWS_ENDPOINT_URL": setting.endpoint, "AWS_REGION": "us-east-1"}
        yield
        subprocess.run(command, env=environ, check=True)
        yield
        names = sorted(os.listdir(original))
        assert env.get_children(target) == names, "wrong files"
        with ThreadPoolExecutor(2 if len(names) < 10 else 32) as pool:
            crcs = pool.map(lambda one: crc32c(env.read_bytes(f"{target}/{one}")), names)
            assert list(crcs) == [crc32c(setting.local(f"{tree}/{one}")) for one in names]
        env.delete_recursively(target)


@job("`cp -r` of 2,000 files of 16 KiB, up", 1, ["s5cmd"])
def small_up(name, setting):
    yield from copy_tree(name, setting, "samples", True)


@job("`cp -r` of 2,000 files of 16 KiB, down", 1, ["s5cmd"])
def small_down(name, setting):
    yield from copy_tree(name, setting, "samples", False)


@job("`cp -r` of 4 files of 512 MiB, up", 0.8, ["s5cmd"])
def large_up(name, setting):
    yield from copy_tree(name, setting, "shards", True)


@job("`cp -r` of 4 files of 512 MiB, down", 0.8, ["s5cmd"])
def large_down(name, setting):
    yield from copy_tree(name, setting, "shards", False)


@job("new process to its first S3 byte", 0.4, ["obstore", "CRT", "boto3"])
def first_byte(name, setting):
    code = f"""if True:
        import os
        from benchmarks.clients import CLIENTS
        client = CLIENTS[{name!r}]({setting.endpoint!r})
        os.write(1, client.read("{setting.bucket}/small/0"))
        os._exit(0)"""
    yield
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    yield
    assert output == setting.local("small/0"), "wrong bytes"


@job("second epoch of 192 MiB: open again, read again", 1, [*NATIVE, *STREAMS, "boto3"])
def second_epoch(name, setting):
    client = setting.client(name)
    client.read(setting.big)
    yield
    data = client.read(setting.big)
    yield
    setting.check([data], "big")


def random_reads(client, setting, count):
    rng = random.Random(0)
    offsets = [rng.randrange(191 * MIB) for _ in range(count)]
    pieces = collections.deque(maxlen=1000)
    yield
    with client.open(setting.big, "rb") as file:
        for offset in offsets:
            file.seek(offset)
            pieces.append(file.read(4 * KIB))  # The last 1,000 are kept, and checked.
    yield
    with open(f"{setting.folder}/big", "rb") as truth:
        for offset, piece in zip(offsets[-1000:], pieces, strict=True):
            assert bytes(piece) == os.pread(truth.fileno(), 4 * KIB, offset), "wrong bytes"


@job("50,000 warm random 4 KiB reads", 1.2, ["filecache, checked"])
def warm_random(name, setting):
    client = setting.client(name)
    client.read(setting.big)
    yield from random_reads(client, setting, 50_000)


@job("40 cold random 4 KiB reads", 1, ["filecache, checked", "obstore", "PyArrow", "smart_open"])
def cold_random(name, setting):
    yield from random_reads(setting.client(name), setting, 40)


@job("40 files of 1 KiB, one after another", 0.95, [*STREAMS, "boto3"])
def small_files(name, setting):
    client = setting.client(name)
    yield
    pieces = [client.read(f"{setting.bucket}/small/{number}") for number in range(40)]
    yield
    setting.check(pieces, "small")


def checkpoint_reader(name):
    if name == "tfvfs":
        import tfvfs

        load = tfvfs.load_checkpoint
        return lambda prefix, **env: load(prefix, **env).read_all()
    import tensorflow as tf

    def read_all(prefix):
        reader = tf.train.load_checkpoint(prefix)
        return {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map()}

    return read_all


@job("cold S3 checkpoint of 500 tensors, 192 MiB", 1.5, ["boto3 and TensorFlow"])
def remote_checkpoint(name, setting):
    read_all, client = checkpoint_reader(name), setting.client(name.split()[0])
    with tempfile.TemporaryDirectory() as folder:
        yield
        if name == "tfvfs":
            arrays = read_all(f"s3://{setting.bucket}/many", env=client.env)
        else:
            for key in ("many.index", "many.data-00000-of-00001"):
                client.client.download_file(setting.bucket, key, f"{folder}/{key}")
            arrays = read_all(f"{folder}/many")
        yield
    setting.check(flat(arrays), "many")


@job("local 384 MiB checkpoint, `read_all`", 2, ["TensorFlow"], remote=False)
def local_checkpoint(name, setting):
    read_all = checkpoint_reader(name)
    yield
    arrays = read_all(f"{setting.folder}/large")
    yield
    setting.check(flat(arrays), "large")


def tf_data(path):
    import tensorflow as tf

    # Dropping an iterator waits for the next tick of its autotuner, at 0.16, 0.32 or 0.64 s, which
    # would round every time up to one of those. So they are kept.
    iterators = []

    def read():
        iterators.append(iter(tf.data.TFRecordDataset(path).batch(1000)))
        return [record for batch in iterators[-1] for record in batch.numpy()]

    return read


@job("100,000 local 1 KB records, CRCs checked", 1, ["TensorFlow", "tf.data"], remote=False)
def records(name, setting):
    path = f"{setting.folder}/records"
    if name == "tfvfs":
        from tfvfs import read_records as iterate
    else:
        import tensorflow as tf

        iterate = tf.compat.v1.io.tf_record_iterator
    read = tf_data(path) if name == "tf.data" else lambda: list(iterate(path))
    read()
    yield
    found = read()
    yield
    setting.check(found, "records")


@job("the same records from S3, cold", None, ["boto3 and TensorFlow"])
def remote_records(name, setting):
    client = setting.client(name.split()[0])
    if name == "tfvfs":
        from tfvfs import read_records
    else:
        import tensorflow as tf
    with tempfile.TemporaryDirectory() as folder:
        yield
        if name == "tfvfs":
            found = list(read_records(f"s3://{setting.bucket}/records", env=client.env))
        else:
            client.client.download_file(setting.bucket, "records", f"{folder}/records")
            found = list(tf.compat.v1.io.tf_record_iterator(f"{folder}/records"))
        yield
    setting.check(found, "records")


@job("`tf.data` through the bridge, cold", None, ["boto3 and TensorFlow"])
def cold_bridge(name, setting):
    client = setting.client(name.split()[0])
    with tempfile.TemporaryDirectory() as folder:
        read = tf_data(f"s3://{setting.bucket}/records" if name == "tfvfs" else f"{folder}/records")
        if name == "tfvfs":
            from tfvfs.bridge import register

            register("s3", env=client.env)
        yield
        if name != "tfvfs":
            client.client.download_file(setting.bucket, "records", f"{folder}/records")
        found = read()
        yield
    setting.check(found, "records")


@job("`tf.data` through the bridge, five warm epochs, against a local file", 0.8, ["TensorFlow"])
def bridge(name, setting):
    read = tf_data(
        f"s3://{setting.bucket}/records" if name == "tfvfs" else f"{setting.folder}/records"
    )
    if name == "tfvfs":
        from tfvfs.bridge import register

        register("s3", env=setting.client(name).env)
    read()
    yield
    for _ in range(5):
        found = read()
    yield
    setting.check(found, "records")


@job("new process to first tensor", 20, ["TensorFlow"], remote=False)
def first_tensor(name, setting):
    prefix = f"{setting.folder}/many"
    code = f"import tfvfs; t = tfvfs.load_checkpoint({prefix!r})['t000']"
    if name != "tfvfs":
        code = f"import tensorflow as tf; t = tf.train.load_variable({prefix!r}, 't000')"
    code += "; import os; os.write(1, t.tobytes()[:4096]); os._exit(0)"
    yield
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    yield
    setting.check([output], "first")


@job("local `open` and `read` of 1 MiB, 2,000 times", 1 / 1.5, ["built-in"], remote=False)
def local_read(name, setting):
    import tfvfs

    opener, path = tfvfs.open if name == "tfvfs" else open, f"{setting.folder}/one"
    yield
    for _ in range(2000):
        with opener(path, "rb") as file:
            data = file.read()
    yield
    setting.check([data], "one")


def peak_memory():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))


def main(name, client, *setting):
    steps = JOBS[name].run(client, Setting(*setting))
    next(steps)
    before, start = os.times(), time.perf_counter()
    figure = next(steps)
    seconds, after = time.perf_counter() - start, os.times()
    # A job that runs a command has the command's memory.
    in_child = after.children_user > before.children_user
    memory = (
        resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << 10 if in_child else peak_memory()
    )
    next(steps, None)
    cpu = sum(after[:4]) - sum(before[:4])
    print(json.dumps({"seconds": seconds, "cpu": cpu, "memory": memory, "figure": figure or 0}))


if __name__ == "__main__":
    main(*sys.argv[1:])
