"""SavedModels: versions, tags, signatures and assets."""

import pickle

import numpy as np
import pytest
from google.protobuf.json_format import ParseDict

from tests.formats.samples import EXAMPLES, put, save
from tfvfs.formats import TensorInfo, load_checkpoint, load_graph_def, load_saved_model
from tfvfs.formats._protos.model_pb2 import SavedModel
from tfvfs.status import (
    AbortedError,
    DataLossError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
)


def graph(node="x", tags=("serve",), **fields):
    nodes = [{"name": node, "op": "NoOp"}]
    return {"meta_info_def": {"tags": list(tags)}, "graph_def": {"node": nodes}, **fields}


def export(store, folder, *graphs):
    model = ParseDict({"saved_model_schema_version": 1, "meta_graphs": list(graphs)}, SavedModel())
    put(store, f"{folder}/saved_model.pb", model.SerializeToString())
    return store.uri(folder)


def test_a_folder_of_versions_means_the_highest_number_that_is_finished(store):
    for version in (9, 10, 11):
        save(store, f"m/{version}/variables/variables", {"w": np.int32(version)})
    for name in ("9", "10", "temp-12"):
        export(store, f"m/{name}", graph(f"v{name}"))
    model = load_saved_model(store.uri("m"), env=store.env)
    assert (model.uri, model.variables["w"]) == (store.uri("m/10"), 10)
    assert load_graph_def(store.uri("m"), env=store.env).node[0].name == "v10"
    assert load_checkpoint(store.uri("m"), env=store.env)["w"] == 10


def test_an_older_version_never_stands_in_for_the_newest(s3):
    save(s3, "m/1/variables/variables", {"w": np.int32(1)})
    for version in "12":
        export(s3, f"m/{version}", graph())
    assert load_saved_model(s3.uri("m"), env=s3.env).variables == {}
    with pytest.raises(NotFoundError, match="without variables"):
        load_checkpoint(s3.uri("m"), env=s3.env)
    s3.proxy.inject("m(/|%2F)2", status=403, code="AccessDenied", times=float("inf"))
    with pytest.raises(PermissionDeniedError):
        load_saved_model(s3.uri("m"), env=s3.env)


def test_tags_choose_the_graph_with_just_those(local):
    uri = export(local, "m", graph("a", ["serve", "gpu"]), graph("b"), graph("c", ["train"]))
    chosen = [load_saved_model(uri, tags=tags) for tags in (["gpu", "serve"], None, "train")]
    assert [model.graph_def.node[0].name for model in chosen] == ["a", "b", "c"]
    assert chosen[0].tags == {"serve", "gpu"}
    with pytest.raises(NotFoundError, match=r"\['train'\].*none just \['gpu'\]"):
        load_saved_model(uri, tags="gpu")


def test_a_model_is_found_by_its_file_and_other_things_are_named(local):
    uri = export(local, "m", graph())
    assert load_saved_model(uri + "/saved_model.pb").uri == load_saved_model(uri + "/").uri == uri
    with pytest.raises(InvalidArgumentError, match="looks like a GraphDef"):
        load_saved_model(EXAMPLES / "graph.pb")
    with pytest.raises(NotFoundError, match=r"no saved_model\.pb"):
        load_saved_model(EXAMPLES / "run")


def test_a_sparse_input_lists_its_tensors(local):
    parts = {f"{part}_tensor_name": f"{part}:0" for part in ("values", "indices", "dense_shape")}
    signatures = {"s": {"inputs": {"x": {"coo_sparse": parts, "dtype": 1}}}}
    model = load_saved_model(export(local, "m", graph(signature_def=signatures)))
    assert model.signatures["s"].inputs == {
        "x": TensorInfo("", "float32", None, ("indices:0", "values:0", "dense_shape:0"))
    }


@pytest.mark.parametrize(
    "name", ["../x", "a/../../x", "/x", "..\\x", "C:\\x", "memory://x", "", ".", "\x1b[2J"]
)
def test_an_asset_cannot_lie_outside_its_folder(local, name):
    model = load_saved_model(export(local, "m", graph(asset_file_def=[{"filename": name}])))
    with pytest.raises(DataLossError, match="inside assets/") as caught:
        dict(model.assets)
    assert str(caught.value).isprintable()


def test_a_model_pickles_small_and_stays_tied_to_its_version(local):
    save(local, "m/1/variables/variables", {"w": np.int32(1)})
    export(local, "m/1", graph("x" * 5000), graph("t" * 5000, ["train"]))
    model = load_saved_model(local.uri("m"), tags="train")
    pickled = pickle.dumps(model)
    assert len(pickled) < 1500
    export(local, "m/2", graph())
    copy = pickle.loads(pickled)
    assert copy.meta_graph == model.meta_graph and copy.variables["w"] == 1
    export(local, "m/1", graph("y", ["train"]))
    with pytest.raises(AbortedError, match="load it again"):
        dict(pickle.loads(pickled).signatures)
