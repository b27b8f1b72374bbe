"""``tfvfs inspect``, and how any run of the command ends."""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version

import ml_dtypes
import numpy as np
import pytest
from google.protobuf.json_format import ParseDict

from tests.formats.logs import write_log
from tests.formats.samples import EXAMPLES, bundle, upload
from tests.requirements import corpus_cases
from tfvfs import Env
from tfvfs.formats import GraphDef, RecordWriter, save_checkpoint, serialize_example
from tfvfs.formats._protos.event_pb2 import Event
from tfvfs.formats._protos.model_pb2 import SavedModel

COMMAND = [sys.executable, "-m", "tfvfs.cli"]


@pytest.fixture
def summary(tfvfs):
    def run(uri):
        status, out, err = tfvfs("inspect", uri, "--json")
        assert (status, err) == (0, "")
        return json.loads(out, parse_constant=pytest.fail)

    return run


def test_a_checkpoint_is_a_table_of_tensors(tfvfs):
    status, out, _ = tfvfs("inspect", EXAMPLES / "run")
    assert status == 0
    assert out.splitlines()[0].endswith("ckpt-7: 6 tensors, 14.2 KiB, 1 shard")
    assert "  dense/kernel   float32  [64, 48]  12.0 KiB" in out.splitlines()


def test_a_graph_shows_inputs_outputs_and_ops(tfvfs):
    _, out, _ = tfvfs("inspect", EXAMPLES / "graph.pb")
    assert "inputs:\n  pixels  float32  [?, 64]\n\noutputs:\n  probabilities  Softmax\n" in out
    assert ["MatMul", "2"] in [line.split() for line in out.splitlines()]


def test_the_json_of_a_checkpoint_needs_only_its_index(summary, tmp_path):
    (tmp_path / "c.index").write_bytes(bundle({"w": np.zeros((2, 3), np.int32)})[0])
    assert summary(tmp_path / "c") == {
        "kind": "checkpoint",
        "uri": str(tmp_path / "c"),
        "shards": 1,
        "tensors": {"w": {"dtype": "int32", "shape": [2, 3], "bytes": 24}},
    }


@pytest.mark.parametrize(("producer", "shape"), [(21, None), (22, [])])
def test_the_json_of_a_graph_knows_when_no_dimensions_meant_any(summary, tmp_path, producer, shape):
    attributes = {"dtype": {"type": "DT_HALF"}, "shape": {"shape": {}}}
    nodes = [
        {"name": "x", "op": "Placeholder", "attr": attributes},
        {"name": "parts", "op": "Unpack", "input": ["x"]},
        {"name": "y", "op": "Neg", "input": ["parts:1"]},
        {"name": "init", "op": "NoOp"},
    ]
    graph = ParseDict({"node": nodes, "versions": {"producer": producer}}, GraphDef())
    (tmp_path / "g").write_bytes(graph.SerializeToString())
    assert summary(tmp_path / "g") == {
        "kind": "graphdef",
        "uri": str(tmp_path / "g"),
        "nodes": 4,
        "functions": 0,
        "inputs": {"x": {"op": "Placeholder", "dtype": "float16", "shape": shape}},
        "outputs": {"y": {"op": "Neg"}},
        "ops": {"Neg": 1, "NoOp": 1, "Placeholder": 1, "Unpack": 1},
    }


@pytest.mark.slow
@pytest.mark.parametrize("case", corpus_cases("checkpoint", "graphdef", "metagraph", "saved_model"))
def test_real_files_are_described_as_tensorflow_sees_them(summary, corpus, case):
    expected = json.loads((corpus / case / "expected.json").read_text())
    found = summary(corpus / case / expected["path"])
    assert [found.get(key) for key in ("kind", "nodes", "ops")] == [
        expected.get(key) for key in ("kind", "nodes", "ops")
    ]
    if found["kind"] in ("checkpoint", "saved_model"):
        assert {name: (t["dtype"], t["shape"]) for name, t in found["tensors"].items()} == {
            name: (t["dtype"], t["shape"]) for name, t in expected.get("tensors", {}).items()
        }


@pytest.mark.parametrize("case", corpus_cases("tfrecord", "events"))
def test_real_records_are_counted_as_tensorflow_counts_them(summary, corpus, case):
    expected = json.loads((corpus / case / "expected.json").read_text())
    found = summary(corpus / case / expected["path"])
    keys = ("kind", "records", "compression")
    assert [found.get(key) for key in keys] == [expected[key] for key in keys]


def test_variable_names_are_shown_and_a_missing_shard_costs_only_them(tfvfs, corpus, tmp_path):
    shutil.copytree(corpus / "sm_half_plus_two_tf2", tmp_path / "m")
    (index,) = (tmp_path / "m").rglob("variables.index")
    key = "a/.ATTRIBUTES/VARIABLE_VALUE"
    rows = [line.split() for line in tfvfs("inspect", index)[1].splitlines()]
    assert [row[-1] for row in rows if row[:1] == [key]] == ["a"]
    assert tfvfs("inspect", index, "--tensor", "a")[1].endswith("\n0.5\n")
    index.parent.chmod(0o700)
    next(index.parent.glob("*.data-*")).unlink()
    status, out, err = tfvfs("inspect", index)
    assert status == 0 and key in out and "is missing" in err


def test_a_model_shows_versions_tags_signatures_functions_and_assets(tfvfs, summary, tmp_path):
    tensor = {"name": "x:0", "dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": -1}]}}
    graph = {"node": [{"name": "x", "op": "Placeholder"}]}
    serving = {
        "meta_info_def": {"tags": ["serve"]},
        "graph_def": graph | {"library": {"function": [{"signature": {"name": "double"}}]}},
        "signature_def": {"run\x1b": {"inputs": {"x": tensor}, "method_name": "predict"}},
        "asset_file_def": [{"filename": "words.txt"}],
    }
    training = {"meta_info_def": {"tags": ["train", "gpu"]}, "graph_def": graph}
    model = ParseDict(
        {"saved_model_schema_version": 1, "meta_graphs": [training, serving]}, SavedModel()
    )
    for number in ("9", "10"):
        save_checkpoint(tmp_path / number / "variables/variables", {f"v{number}": np.int32(1)})
        (tmp_path / number / "saved_model.pb").write_bytes(model.SerializeToString())
    (tmp_path / "11").mkdir()
    found = summary(tmp_path)
    assert (found["versions"], list(found["tensors"])) == (["9", "10"], ["v10"])
    assert (found["tags"], found["tag_sets"]) == (["serve"], [["gpu", "train"], ["serve"]])
    assert (found["function_names"], found["assets"]) == (["double"], ["words.txt"])
    inputs = {"x": {"name": "x:0", "dtype": "float32", "shape": [None]}}
    assert found["signatures"]["run\x1b"]["inputs"] == inputs
    assert "signature run\\x1b:\n  input  x  float32  [?]  x:0" in tfvfs("inspect", tmp_path)[1]
    assert "gpu,train  (shown)" in tfvfs("inspect", tmp_path, "--tags", "train,gpu")[1]
    assert tfvfs("inspect", tmp_path, "--tags", "tpu")[0] == 1
    assert summary(tmp_path / "9")["versions"] == []


@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
def test_records_show_their_count_compression_and_features(tfvfs, summary, tmp_path, compression):
    with RecordWriter(tmp_path / "r", compression) as writer:
        writer.write(serialize_example({"ids": [1, 2, 3], "text": "a"}))
        writer.write(serialize_example({"ids": [4]}))
    found = summary(tmp_path / "r")
    assert (found["records"], found["compression"]) == (2, compression)
    assert found["features"] == {
        "ids": {"dtype": "int64", "records": 2, "lengths": [1, 3]},
        "text": {"dtype": "string", "records": 1, "lengths": [1, 1]},
    }
    assert "ids   int64   length 1 to 3  in 2" in tfvfs("inspect", tmp_path / "r")[1]


def test_a_log_shows_tags_and_steps_and_fails_if_it_is_cut(tfvfs, summary, tmp_path):
    log = tmp_path / "events.out.tfevents.1"
    with RecordWriter(log) as writer:
        for step, loss in [(3, 0.5), (7, np.nan)]:
            values = [{"tag": "loss", "simple_value": loss}]
            writer.write(Event(step=step, summary={"value": values}).SerializeToString())
    loss = {"kind": "scalars", "count": 2, "steps": [3, 7], "last": "NaN"}
    assert summary(tmp_path)["tags"] == {"loss": loss}
    os.truncate(log, log.stat().st_size - 1)
    status, out, err = tfvfs("inspect", log)
    assert status == 1 and "last 0.5" in out and "1 damaged record" in err


@pytest.mark.parametrize(
    ("array", "facts"),
    [
        (
            np.array([np.nan, -np.inf, 2, -1], ml_dtypes.bfloat16),
            [-1, 2, 1, 1, ["NaN", "-Infinity", 2, -1]],
        ),
        (np.array([2**63 - 1, -5]), [-5, 2**63 - 1, 0, 0, [2**63 - 1, -5]]),
        (np.arange(300_000, dtype=np.int32), [0, 299_999, 0, 0, list(range(1000))]),
        (np.complex64(1 + 2j), [None, None, 0, 0, [[1, 2]]]),
        (np.array([b"\x1b[2J\0"], object), [None, None, 0, 0, ["\x1b[2J\0"]]),
        (np.zeros((0, 3)), [None, None, 0, 0, []]),
    ],
)
def test_a_tensor_shows_its_values_range_and_nans(tfvfs, as_json, tmp_path, array, facts):
    save_checkpoint(tmp_path / "c", {"t": array})
    _, found = as_json("inspect", tmp_path / "c", "--tensor", "t")
    assert [found[key] for key in ("min", "max", "nans", "infinities", "values")] == facts
    status, out, _ = tfvfs("inspect", tmp_path / "c", "--tensor", "t")
    assert status == 0 and out.replace("\n", "").isprintable() and len(out) < 500


@pytest.mark.slow
def test_a_checkpoint_on_s3_is_inspected_without_its_shard(s3):
    upload(s3, EXAMPLES)
    s3.proxy.reset()
    command = [*COMMAND, "inspect", s3.uri("run/ckpt-7")]
    run = subprocess.run(command, env=os.environ | s3.environ, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "") and "dense/kernel" in run.stdout
    assert not [request for request in s3.proxy.requests if ".data-" in request.path]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["inspect", "missing\nname"], 1, "NOT_FOUND"),
        (["inspect", "notes.txt"], 1, "a checkpoint or a graph: it looks like plain text"),
        (["inspect", "cut.pb", "--json"], 1, "DATA_LOSS"),
        (["inspect", "run"], 1, "DATA_LOSS"),
        (["inspect", "nonesuch://a/b"], 1, "UNIMPLEMENTED"),
        (["inspect", EXAMPLES / "run", "--tensor", "dense"], 1, "did you mean 'dense/bias'"),
        (["inspect", ""], 1, "INVALID_ARGUMENT"),
        (["inspect"], 2, "tfvfs inspect --help"),
        (["inspekt"], 2, "No such command"),
    ],
)
def test_a_failure_is_one_line_on_stderr(tfvfs, tmp_path, monkeypatch, arguments, status, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("some notes")
    (tmp_path / "cut.pb").write_bytes((EXAMPLES / "graph.pb").read_bytes()[:999])
    shutil.copytree(EXAMPLES / "run", tmp_path / "run")
    os.truncate(tmp_path / "run/ckpt-7.index", 99)
    code, out, err = tfvfs(*arguments)
    assert (code, out, err.count("\n")) == (status, "", 1)
    assert err.startswith("tfvfs: ") and words in err


def test_names_put_no_control_codes_on_the_terminal(tfvfs, summary, tmp_path):
    name = "a\x1b[2J\x07\x7f\x9b\u202e\rb"
    (tmp_path / "c.index").write_bytes(bundle({name: np.int32(1)})[0])
    for options in ([], ["--json"]):
        assert tfvfs("inspect", tmp_path, *options)[1].replace("\n", "").isprintable()
    assert list(summary(tmp_path)["tensors"]) == [name]


@pytest.mark.parametrize("arguments", [["inspect", "run"], ["cat", "graph.pb"]])
def test_a_closed_pipe_is_quiet(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    run = subprocess.run(
        [*COMMAND, *arguments], cwd=EXAMPLES, stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (run.returncode, run.stderr) == (141, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_that_cannot_be_written_is_a_failure():
    with open("/dev/full", "w") as full:
        run = subprocess.run(
            [*COMMAND, "inspect", EXAMPLES / "run"], stdout=full, stderr=subprocess.PIPE
        )
    assert (run.returncode, run.stderr.count(b"\n")) == (1, 1)


@pytest.mark.parametrize(
    ("option", "words"), [("--help", "inspect"), ("--version", version("tfvfs"))]
)
def test_help_and_version_load_nothing_heavy(option, words):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], option]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert words in run.stdout
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "click" in loaded and not loaded & {"numpy", "google.protobuf", "botocore"}


def test_a_folder_of_runs_shows_each_run_whatever_else_is_there(tfvfs, as_json, tmp_path):
    env = Env()
    for run, steps in {"train": [1, 2, 3], "nested/validation": [3]}.items():
        (tmp_path / run).mkdir(parents=True)
        write_log(env, tmp_path / run / "events.out.tfevents.1.host", steps)
        (tmp_path / run / "output.index").write_bytes(bytes(range(27)))
    status, summary = as_json("inspect", tmp_path)
    assert (status, summary["files"], summary["steps"]) == (0, 2, [1, 3])
    counts = {name: run["tags"]["loss"]["count"] for name, run in summary["runs"].items()}
    assert counts == {"nested/validation": 1, "train": 3}
    assert "run train:" in tfvfs("inspect", tmp_path)[1]
    assert tfvfs("verify", tmp_path, tmp_path / "train")[0] == 0
