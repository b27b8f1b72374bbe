"""``verify``, ``diff`` and ``export``."""

import json
import os
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import safetensors

from tests.formats.samples import EXAMPLES, SHARD
from tests.requirements import corpus_cases
from tfvfs.formats import RecordWriter, save_checkpoint
from tfvfs.formats._protos.model_pb2 import SavedModel

NUMBERS = {
    "dense/kernel": np.arange(6, dtype=np.float32).reshape(2, 3),
    "brain": np.array([1.5, -3e38], ml_dtypes.bfloat16),
    "eight": np.array([0.5, -448], ml_dtypes.float8_e4m3fn),
    "four": np.array([-8, 7], ml_dtypes.int4),
    "flags": np.array([True, False, True]),
    "step": np.array(2**62 + 1),
    "wave": np.array([1 + 2j], np.complex64),
    "nothing é": np.zeros((0, 3), np.float16),
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def flip(path, offset):
    with open(path, "r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), offset)


@pytest.mark.slow
@pytest.mark.parametrize("case", corpus_cases())
def test_real_files_are_intact_unless_tensorflow_refuses_them(as_json, corpus, case):
    expected = json.loads((corpus / case / "expected.json").read_text())
    status, found = as_json("verify", corpus / case / expected["path"])
    (result,) = found["results"]
    incomplete = case == "sm_tfnet_example1"  # Published without its variables.
    assert (status, result["kind"]) == (int(incomplete), expected["kind"])
    if result["kind"] != "metagraph":
        assert result["intact"] == expected.get("records", len(expected.get("tensors", ())))


def test_verify_names_each_damaged_tensor(tfvfs, as_json):
    save_checkpoint("./c", {name: np.zeros(16, np.float32) for name in "xyz"})
    flip("c" + SHARD, 0)
    flip("c" + SHARD, os.path.getsize("c" + SHARD) - 1)
    status, found = as_json("verify", "missing", "c")
    missing, result = found["results"]
    assert status == 1 and missing["error"].startswith("NOT_FOUND") and not missing["ok"]
    assert ([d["tensor"] for d in result["damaged"]], result["intact"]) == (["x", "z"], 1)
    assert tfvfs("verify", "c")[1].startswith("c: DAMAGED, 2 faults, 1 tensor intact\n")
    flip("c.index", 20)
    assert as_json("verify", "c")[1]["results"][0]["damaged"][0]["uri"] == "c.index"


def test_verify_gives_the_offset_of_each_damaged_record_even_the_first(as_json):
    with RecordWriter("data") as writer:
        for _ in range(5):
            writer.write(b"0123")
    flip("data", 9)
    flip("data", 53)
    os.truncate("data", 99)
    status, found = as_json("verify", "data")
    (result,) = found["results"]
    assert (status, result["intact"]) == (1, 2)
    assert [damage["offset"] for damage in result["damaged"]] == [0, 40, 80]


def test_verify_says_that_a_graph_has_no_checksum(tfvfs):
    status, out, _ = tfvfs("verify", EXAMPLES / "graph.pb")
    assert status == 0 and "has no checksum" in out and "OK" not in out


def test_verify_misses_a_models_assets_and_variables(tfvfs, tmp_path):
    graph = {
        "graph_def": {"node": [{"name": "v", "op": "VarHandleOp"}]},
        "saver_def": {},
        "asset_file_def": [{"filename": "words.txt"}, {"filename": "../saved_model.pb"}],
    }
    model = SavedModel(saved_model_schema_version=1, meta_graphs=[graph])
    (tmp_path / "saved_model.pb").write_bytes(model.SerializeToString())
    status, out, _ = tfvfs("verify", tmp_path)
    assert status == 1 and "not inside assets/" in out
    assert "words.txt is missing" in out and "variables.index is missing" in out


def test_diff_exits_as_diff_does(tfvfs):
    tensors = NUMBERS | {"nan": np.array([np.nan]), "text": np.array([b"a\0"], object)}
    save_checkpoint("./a", tensors)
    save_checkpoint("./b", tensors)
    save_checkpoint("./c", tensors | {"text": np.array([b"a"], object)})
    assert tfvfs("diff", "a", "b") == (0, "", "")
    assert tfvfs("diff", "a", "c") == (1, "text: differs in 1 of 1\n", "")
    assert tfvfs("diff", "a", "missing")[0] == 2
    flip("b" + SHARD, 0)
    assert tfvfs("diff", "a", "b")[0] == 2


def test_diff_measures_each_change(tfvfs, as_json):
    pairs = {
        "float": ([1.0, 2.0, 3.0], [1.0, 2.5, 1.0], 2, 2.0),
        "huge": ([-(2**63)], [2**63 - 1], 1, 2**64 - 1),
        "nan": ([1.0], [np.nan], 1, "NaN"),
        "complex": ([1j, 1j], [1j, 4j], 1, 3.0),
        "bool": ([True], [False], 1, 1),
        "shape": ([1], [[1]], None, None),
        "type": ([0], [0.0], None, None),
    }
    for side, only in enumerate(["old", "new"]):
        arrays = {name: np.array(pair[side]) for name, pair in pairs.items()}
        save_checkpoint("./" + "ab"[side], arrays | {only: np.int8(1), "same": np.int8(1)})
    status, found = as_json("diff", "a", "b")
    assert (status, found["only_in_a"], found["only_in_b"]) == (1, ["old"], ["new"])
    changes = {name: (c["differing"], c["max_difference"]) for name, c in found["changed"].items()}
    assert changes == {name: pair[2:] for name, pair in pairs.items()}
    assert "shape: int64 [1] became int64 [1, 1]\n" in tfvfs("diff", "a", "b")[1]


def test_an_npz_loads_without_pickle_and_each_conversion_is_told(tfvfs, store):
    tensors = NUMBERS | {"text": np.array([[b"a\0b", b""]], object), "word": np.array(b"", object)}
    save_checkpoint("./c", tensors)
    status, _, err = tfvfs("export", "c", store.uri("out.npz"), on=store)
    assert status == 0 and "no bfloat16: wrote 1 tensor as float32" in err and err.count("\n") == 3
    with store.env.open(store.uri("out.npz"), "rb") as file, np.load(file) as loaded:
        found = {name: (array.shape, array.tolist()) for name, array in loaded.items()}
        assert loaded["nothing é"].dtype == np.float16
    assert found == {name: (array.shape, array.tolist()) for name, array in tensors.items()}


def test_the_safetensors_library_reads_the_same_bits(tfvfs, tmp_path):
    save_checkpoint("./c", NUMBERS)
    assert tfvfs("export", "c", "out.safetensors")[0] == 0
    found = dict(safetensors.deserialize((tmp_path / "out.safetensors").read_bytes()))
    codes = ["F32", "BF16", "F8_E4M3", "I8", "BOOL", "I64", "C64", "F16"]
    expected = NUMBERS | {"four": NUMBERS["four"].astype(np.int8)}
    assert found == {
        name: {"dtype": code, "shape": list(array.shape), "data": array.tobytes()}
        for (name, array), code in zip(expected.items(), codes, strict=True)
    }


@pytest.mark.parametrize(
    ("target", "name", "array"),
    [
        ("o.npz", "text", np.array([b"ends\0"], object)),
        ("o.npz", "../../up", np.int8(1)),
        ("o.npz", "/absolute", np.int8(1)),
        ("o.npz", "good.npy", np.int8(1)),
        ("o.safetensors", "text", np.array([b"a"], object)),
        ("o.safetensors", "wide", np.complex128(1)),
        ("o.safetensors", "__metadata__", np.int8(1)),
    ],
)
def test_what_a_format_cannot_hold_is_an_error_unless_skipped(tfvfs, tmp_path, target, name, array):
    save_checkpoint("./c", {"good": np.int8(7), name: array})
    status, _, err = tfvfs("export", "c", target)
    assert status == 1 and name in err and "--skip-unsupported" in err
    assert not os.path.exists(target)
    status, _, err = tfvfs("export", "c", target, "--skip-unsupported")
    assert status == 0 and f"left out {name!r}" in err
    data = (tmp_path / target).read_bytes()
    loaded = np.load(target) if target == "o.npz" else dict(safetensors.deserialize(data))
    assert list(loaded) == ["good"]


@pytest.mark.parametrize("target", ["o.npz", "o.safetensors"])
def test_an_export_holds_one_tensor_at_a_time_and_is_all_or_nothing(tfvfs, tmp_path, target):
    size = 5 << 20
    save_checkpoint("./c", {str(number): np.zeros(size, np.uint8) for number in range(5)})
    flip("c" + SHARD, 5 * size - 1)
    (tmp_path / target).write_bytes(b"old")
    tfvfs("export", "missing", target)  # So that its imports are not counted.
    tracemalloc.start()
    status, _, err = tfvfs("export", "c", target)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert status == 1 and "DATA_LOSS" in err and (tmp_path / target).read_bytes() == b"old"
    assert peak < 2 * size


def test_metadata_is_shown_compared_and_exported_and_a_shard_is_called_one(tfvfs, as_json):
    name = "model-00001-of-00002.safetensors"
    save_checkpoint(f"./{name}", {"a": 1}, format="safetensors", metadata={"alpha": "16"})
    save_checkpoint("./other", {"a": 1}, format="safetensors", metadata={"alpha": "8"})
    assert "one shard" in tfvfs("export", name, "out.safetensors")[2]
    with safetensors.safe_open("out.safetensors", "np") as file:
        assert file.metadata() == {"alpha": "16"}
    assert "left out the metadata ['alpha']" in tfvfs("export", name, "out.npz")[2]
    _, shown, said = tfvfs("inspect", name)
    assert "alpha" in shown and "one shard" in said
    assert as_json("diff", name, "other")[1]["metadata"] == {"alpha": {"a": "16", "b": "8"}}
