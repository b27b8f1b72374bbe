"""Files that other people saved, against TensorFlow's answers."""

import hashlib
import json
from collections import Counter
from pathlib import Path

import pytest

from tests.formats.samples import upload
from tests.requirements import corpus_cases
from tfvfs.formats import (
    load_checkpoint,
    load_graph_def,
    load_saved_model,
    save_checkpoint,
    save_graph_def,
)


def expected_of(folder):
    return json.loads((folder / "expected.json").read_text())


def under(root, path):
    return root if path == "." else f"{root}/{path}"


def facts(array):
    strings = array.dtype == object
    raw = (
        b"".join(len(s).to_bytes(8, "little") + s for s in array.flat)
        if strings
        else array.tobytes()
    )
    return {
        "dtype": "string" if strings else array.dtype.name,
        "shape": list(array.shape),
        "sha256": hashlib.sha256(raw).hexdigest(),
    }


def assert_tensors_match(checkpoint, expected):
    assert {name: facts(array) for name, array in checkpoint.read_all().items()} == expected[
        "tensors"
    ]


def assert_graph_matches(graph, expected):
    assert len(graph.node) == expected["nodes"]
    assert Counter(node.op for node in graph.node) == expected["ops"]
    assert len(graph.library.function) == expected.get("functions", 0)


@pytest.mark.parametrize("case", corpus_cases("checkpoint"))
def test_checkpoints_match_by_their_path_and_by_their_folder(corpus, store, case):
    expected, root = expected_of(corpus / case), upload(store, corpus / case)
    for uri in {under(root, expected["path"]), root}:
        assert_tensors_match(load_checkpoint(uri, env=store.env), expected)


@pytest.mark.slow
@pytest.mark.parametrize("case", corpus_cases("graphdef"))
def test_graphs_match(corpus, store, case):
    expected, root = expected_of(corpus / case), upload(store, corpus / case)
    assert_graph_matches(load_graph_def(under(root, expected["path"]), env=store.env), expected)


@pytest.mark.parametrize("case", corpus_cases("metagraph", "saved_model"))
def test_models_give_their_graph_and_their_variables(corpus, case):
    expected = expected_of(corpus / case)
    path = corpus / case / expected["path"]
    assert_graph_matches(load_graph_def(path), expected)
    if expected.get("tensors"):
        assert_tensors_match(load_checkpoint(path), expected)


@pytest.mark.parametrize("case", corpus_cases("saved_model"))
def test_saved_models_match_with_their_signatures_and_assets(corpus, case):
    expected = expected_of(corpus / case)
    model = load_saved_model(corpus / case / expected["path"])
    assert_graph_matches(model.graph_def, expected)
    assert len(model.functions) == expected.get("functions", 0)
    assert {name: facts(a) for name, a in model.variables.items()} == expected.get("tensors", {})
    assert {
        name: {"inputs": list(signature.inputs), "outputs": list(signature.outputs)}
        for name, signature in model.signatures.items()
    } == expected.get("signatures", {})
    # Old Keras left its own description there, which the graph does not list.
    files = {path for path in Path(model.uri).glob("assets/*") if path.name != "saved_model.json"}
    assert set(map(Path, model.assets.values())) == files


@pytest.mark.parametrize("case", corpus_cases("checkpoint"))
def test_checkpoints_match_after_they_are_saved_again(corpus, tmp_path, case):
    expected = expected_of(corpus / case)
    save_checkpoint(tmp_path / "c", load_checkpoint(corpus / case / expected["path"]))
    assert_tensors_match(load_checkpoint(tmp_path), expected)


@pytest.mark.slow
@pytest.mark.parametrize("case", corpus_cases("graphdef", "metagraph"))
def test_graphs_are_the_same_after_they_are_saved_again(corpus, tmp_path, case):
    graph = load_graph_def(corpus / case / expected_of(corpus / case)["path"])
    for name in ["g.pb", "g.pbtxt"] if graph.ByteSize() < 50_000 else ["g.pb"]:
        save_graph_def(tmp_path / name, graph)
        assert load_graph_def(tmp_path / name) == graph


@pytest.mark.parametrize(
    ("case", "looks_like"),
    [
        ("rec_iris/iris_train.csv.tfrecords", "TFRecord"),
        ("gd_estimator_pbtxt/graph.pbtxt", "GraphDef"),
        ("meta_cond/cond_test.meta", "MetaGraphDef"),
        ("sm_counter/00000123/saved_model.pb", "SavedModel"),
    ],
)
def test_other_real_files_are_named_for_what_they_are(corpus, case, looks_like):
    with pytest.raises(ValueError, match=f"looks like an? {looks_like}"):
        load_checkpoint(corpus / case)
