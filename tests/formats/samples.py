"""Files for the tests: the examples, and checkpoints that TensorFlow would not or cannot write."""

import struct
from pathlib import Path

import cramjam
import crc32c
import numpy as np

from tfvfs.formats._protos.bundle_pb2 import BundleEntryProto, BundleHeaderProto

EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "data"
SHARD = ".data-00000-of-00001"
DTYPES = {"float32": 1, "int32": 3, "uint8": 4, "complex64": 8, "int64": 9}


def upload(store, folder, name=""):
    """Copy a local folder into the store, and return its URI there."""
    for path in sorted(Path(folder).rglob("*")):
        if path.is_file() and path.suffix != ".npy":
            put(
                store,
                f"{name}/{path.relative_to(folder).as_posix()}".lstrip("/"),
                path.read_bytes(),
            )
    return store.uri(name) if name else store.root


def put(store, name, data):
    uri = store.uri(name)
    store.env.recursively_create_dir(uri.rpartition("/")[0])
    store.env.write_bytes(uri, data)
    return uri


def masked(data):
    crc = crc32c.crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def block(items):
    body = b"".join(b"\0" + varint(len(k)) + varint(len(v)) + k + v for k, v in items)
    return body + struct.pack("<II", 0, 1)


def table(items, *, snappy=False, per_block=1000, tamper=bytes):
    """``tamper`` changes each data block before its checksum is taken."""
    out = bytearray()

    def add(data, compression=0):
        handle = varint(len(out)) + varint(len(data))
        data += bytes([compression])
        out.extend(data + struct.pack("<I", masked(data)))
        return handle

    items, handles = sorted(items.items()), []
    for start in range(0, len(items), per_block):
        some = items[start : start + per_block]
        data = bytes(cramjam.snappy.compress_raw(block(some))) if snappy else block(some)
        handles.append((some[-1][0], add(tamper(data), snappy)))
    footer = add(block([])) + add(block(handles))
    return bytes(out) + footer.ljust(40, b"\0") + struct.pack("<Q", 0xDB4775248B80FB57)


def header(shards=1, **fields):
    return BundleHeaderProto(num_shards=shards, **fields).SerializeToString()


def entry(shape, dtype=1, **fields):
    dims = {"dim": [{"size": size} for size in shape]}
    return BundleEntryProto(dtype=dtype, shape=dims, **fields).SerializeToString()


def bundle(arrays, *, big_endian=False, **options):
    """The index and the only shard of a checkpoint of plain numbers."""
    items, data = {b"": header(endianness=int(big_endian), version={"producer": 1})}, b""
    for name, array in arrays.items():
        array = np.asarray(array)
        raw = (array.byteswap() if big_endian else array).tobytes()
        items[name.encode()] = entry(
            array.shape,
            DTYPES[array.dtype.name],
            offset=len(data),
            size=len(raw),
            crc32c=masked(raw),
        )
        data += raw
    return table(items, **options), data


def save(store, prefix, arrays, **options):
    index, data = bundle(arrays, **options)
    put(store, prefix + SHARD, data)
    put(store, prefix + ".index", index)
    return store.uri(prefix)


class Local:
    """A local folder with the shape of the ``store`` fixture, for what needs only one store."""

    def __init__(self, folder, env):
        self.path, self.root, self.env = folder, folder.as_posix(), env

    def uri(self, name):
        return f"{self.root}/{name}"
