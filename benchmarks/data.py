"""The benchmark's seeded data. TensorFlow writes the checkpoints and the records."""

import json
import multiprocessing
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tfvfs

MIB = 1 << 20


def _write(folder):
    import numpy as np
    import tensorflow as tf

    rng, checksums = np.random.default_rng(0), {}

    def note(name, pieces):
        checksums[name] = zlib.crc32(b"".join(pieces))

    sizes = {"big": 192 * MIB, "one": MIB} | {f"shards/{n}": 512 * MIB for n in range(4)}
    for name in ("shards", "samples"):
        (folder / name).mkdir()
    for name, size in sizes.items():
        (folder / name).write_bytes(data := rng.bytes(size))
        note(name, [data])
    samples = [rng.bytes(16 << 10) for _ in range(2000)]
    for number, sample in enumerate(samples):
        (folder / f"samples/{number:04}").write_bytes(sample)
    note("samples", samples)

    (folder / "small").mkdir()
    pieces = [rng.bytes(1024) for _ in range(41)]
    for name, piece in zip([*range(40), "warm-up"], pieces, strict=True):
        (folder / "small" / str(name)).write_bytes(piece)
    note("small", pieces[:40])
    for name, count, size in (("large", 48, 384 * MIB), ("many", 500, 192 * MIB)):
        arrays = [rng.random(size // count // 4, np.float32) for _ in range(count)]
        names = [f"t{number:03}" for number in range(count)]
        tf.raw_ops.SaveV2(
            prefix=str(folder / name),
            tensor_names=names,
            shape_and_slices=[""] * count,
            tensors=arrays,
        )
        note(name, [array.tobytes() for array in arrays])
    note("first", [arrays[0].tobytes()[:4096]])
    pieces = [rng.bytes(1000) for _ in range(100_000)]
    with tf.io.TFRecordWriter(str(folder / "records")) as writer:
        for piece in pieces:
            writer.write(piece)
    note("records", pieces)
    (folder / "checksums").write_text(json.dumps(checksums))


def prepare(folder, server, bucket):
    """Writes the data, in a process that then gives its memory back, and uploads it."""
    folder = Path(folder)
    process = multiprocessing.get_context("spawn").Process(target=_write, args=(folder,))
    process.start()
    process.join()
    if process.exitcode:
        raise SystemExit("could not write the benchmark's data")
    server.client.create_bucket(Bucket=bucket)
    env = tfvfs.Env(options={"s3": {"endpoint_url": server.endpoint}})
    plan = env.plan_copy(folder, f"s3://{bucket}")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(env.run_copy, [file for file in plan.files if "/large." not in file.source]))
