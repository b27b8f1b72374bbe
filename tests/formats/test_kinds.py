"""A file of another kind is INVALID_ARGUMENT, and the message says what it looks like."""

import gzip
import io
import pickle
import random
import struct
import tarfile
import zipfile

import numpy as np
import pytest

from tests.formats.samples import EXAMPLES, masked, put
from tfvfs import DataLossError
from tfvfs.formats import load_checkpoint, load_graph_def
from tfvfs.status import InvalidArgumentError


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def zipped(name):
    def write(buffer):
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(name, "{}")

    return written(write)


def record(data):
    length = struct.pack("<Q", len(data))
    return length + struct.pack("<I", masked(length)) + data + struct.pack("<I", masked(data))


FILES = {
    "TFRecord": record(b"0123456789"),
    "event file": record(b"\x09" + bytes(8) + b"\x1a\x0dbrain.Event:2"),
    "Keras archive": zipped("metadata.json"),
    "PyTorch": zipped("archive/data.pkl"),
    "zip archive": zipped("notes.txt"),
    "tar archive": tarfile.TarInfo("model").tobuf(),
    "npz": written(lambda buffer: np.savez(buffer, w=[1])),
    "npy": written(lambda buffer: np.save(buffer, [1])),
    "pickle": pickle.dumps({"w": 1}),
    "gzip": gzip.compress(b"data"),
    "HDF5": b"\x89HDF\r\n\x1a\n" + bytes(50),
    "Lite": b"\x1c\0\0\0TFL3" + bytes(50),
    "ONNX": b"\x08\x07\x12\x07pytorch\x1a\x032.1",
    "safetensors": struct.pack("<Q", 8) + b'{"w":{}}',
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "HTML": b"\n<!DOCTYPE html><html></html>",
    "JSON": b'{"node": []}',
    "plain text": "name,größe\na,1\n".encode(),
}


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize(
    ("load", "name"),
    [(load_checkpoint, "m"), (load_checkpoint, "m.index"), (load_graph_def, "m.pb")],
)
def test_another_kind_of_file_is_named(local, kind, load, name):
    if kind == "safetensors" and load is load_checkpoint:
        with pytest.raises(DataLossError, match="tensor 'w' lacks a type"):
            load(put(local, name, FILES[kind]))
        return
    with pytest.raises(InvalidArgumentError, match=f"/{name} .*looks like .*{kind}"):
        load(put(local, name, FILES[kind]))


def test_graphs_and_checkpoints_point_to_each_others_reader():
    with pytest.raises(InvalidArgumentError, match="GraphDef; read it with load_graph_def"):
        load_checkpoint(EXAMPLES / "graph.pb")
    with pytest.raises(InvalidArgumentError, match="index; read it with load_checkpoint"):
        load_graph_def(EXAMPLES / "run/ckpt-7.index")


def test_other_protobufs_and_noise_are_not_taken_for_graphs(local):
    example = b"\x0a\x0e\x0a\x0c\x0a\x01x\x12\x07\x0a\x05\x0a\x03abc"
    rng = random.Random(0)
    for data in [example, b"\x08\x01", *(rng.randbytes(rng.randint(1, 300)) for _ in range(500))]:
        (local.path / "m").write_bytes(data)
        with pytest.raises(InvalidArgumentError, match="looks like"):
            load_graph_def(local.uri("m"))
