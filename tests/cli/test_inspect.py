"""``tfvfs inspect``, and how any run of the command ends."""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest

from tests.formats.samples import EXAMPLES, bundle, upload
from tests.requirements import corpus_cases
from tfvfs.cli import main
from tfvfs.formats import GraphDef

COMMAND = [sys.executable, "-m", "tfvfs.cli"]


@pytest.fixture
def tfvfs(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def summary(tfvfs):
    def run(uri):
        status, out, err = tfvfs("inspect", uri, "--json")
        assert (status, err) == (0, "")
        return json.loads(out)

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
    graph = GraphDef(node=nodes, versions={"producer": producer})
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


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    run = subprocess.run(
        [*COMMAND, "inspect", EXAMPLES / "run"], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert run.stderr == b""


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
