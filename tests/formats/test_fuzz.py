"""Valid files, mutated with a seed: the outcome is the right data or a StatusError."""

import random
import tracemalloc

import numpy as np
import pytest
from google.protobuf import text_format

from tests.formats.samples import EXAMPLES, SHARD, put, table
from tfvfs.formats import load_checkpoint, load_graph_def, load_saved_model, save_checkpoint
from tfvfs.formats._checkpoint.table import read_table
from tfvfs.formats._protos.model_pb2 import SavedModel
from tfvfs.status import StatusError

ROUNDS = 300
ARRAYS = {
    "kernel": np.arange(12, dtype=np.float32).reshape(4, 3),
    "words": np.array([b"", b"a\0", b"x" * 130], object),
    "_CHECKPOINTABLE_OBJECT_GRAPH": np.array(b"\n\x0d\x12\x0b\x12\x01k\x1a\x06kernel", object),
}
MODEL = text_format.Parse(
    """saved_model_schema_version: 1 meta_graphs {
    meta_info_def { tags: "serve" }
    graph_def {
      node { name: "x" op: "Const" attr { key: "value" value { tensor { float_val: 1.5 } } } }
      library { function { signature { name: "f" } } } }
    signature_def { key: "s" value { inputs { key: "x" value {
      name: "x:0" dtype: DT_FLOAT tensor_shape { dim { size: -1 } } } } } }
    collection_def { key: "saved_model_assets" value { any_list { value {
      type_url: "type.googleapis.com/tensorflow.AssetFileDef" value: "\\022\\001a" } } } } }""",
    SavedModel(),
)
TOKENS = [b"\xff" * 9 + b"\x01", b"\x80\x80\x80\x80\x08", b"\0", b"{", b'"', b"\\", b"[", b"\x1b["]


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        stop = start + rng.choice([0, 1, 1, 1, 4, 30])
        other = rng.randrange(len(data) + 1)
        data[start:stop] = rng.choice(
            [rng.randbytes(stop - start), rng.choice(TOKENS), data[other : other + 20], b""]
        )
    return bytes(data)


def fuzz(path, mutate, use):
    """The number of rounds that were refused."""
    rng, refused, original = random.Random(path.name), 0, path.read_bytes()
    use()
    tracemalloc.start()
    try:
        for _ in range(ROUNDS):
            path.write_bytes(mutate(original, rng))
            try:
                use()
            except StatusError as error:
                assert str(error).isprintable()
                refused += 1
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
    return refused


@pytest.mark.slow
@pytest.mark.parametrize("name", ["c.index", "c" + SHARD, "checkpoint"])
def test_a_mutated_checkpoint_gives_the_right_data_or_a_status(tmp_path, name):
    save_checkpoint(tmp_path / "c", ARRAYS)

    def use():
        np.testing.assert_equal(load_checkpoint(tmp_path).read_all(), ARRAYS)

    assert fuzz(tmp_path / name, mutated, use) > ROUNDS / 3


@pytest.mark.slow
def test_mutated_entries_under_a_good_checksum_raise_only_a_status(tmp_path):
    save_checkpoint(tmp_path / "c", ARRAYS)

    def mutate(index, rng):
        items = read_table(index)
        key = rng.choice(list(items))
        return table({**items, key: mutated(items[key], rng)})

    def use():
        checkpoint = load_checkpoint(tmp_path / "c")
        assert checkpoint.variable_names == {"kernel": "k"}
        for name in ("kernel", "words"):
            assert len(checkpoint.read_rows(name, 1, 2)) == 1
        checkpoint.read_all()

    assert fuzz(tmp_path / "c.index", mutate, use) > ROUNDS / 3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["saved_model.pb", "saved_model.pbtxt"])
def test_a_mutated_model_raises_only_a_status(local, name):
    text = name.endswith("txt")
    put(local, name, text_format.MessageToBytes(MODEL) if text else MODEL.SerializeToString())

    def use():
        model = load_saved_model(local.root)
        repr([model, model.signatures, model.functions])
        assert all(uri.startswith(local.uri("assets/")) for uri in model.assets.values())

    assert fuzz(local.path / name, mutated, use) > ROUNDS / 3


def test_a_mutated_graph_raises_only_a_status(local):
    uri = put(local, "g", (EXAMPLES / "graph.pb").read_bytes())
    assert fuzz(local.path / "g", mutated, lambda: load_graph_def(uri)) > ROUNDS / 3
