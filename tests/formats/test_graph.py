"""Graphs in each of their forms, whole and damaged."""

import pytest
from google.protobuf import text_format

from tests.formats.samples import EXAMPLES, put
from tfvfs.formats import GraphDef, load_graph_def, save_graph_def
from tfvfs.formats._protos.model_pb2 import MetaGraphDef, SavedModel
from tfvfs.status import DataLossError, InvalidArgumentError, NotFoundError

TEXT = """\
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "y" op: "Relu" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
versions { producer: 27 }
"""
GRAPH = text_format.Parse(TEXT, GraphDef())
META = MetaGraphDef(meta_info_def={"tags": ["serve"]}, graph_def=GRAPH)


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    "message",
    [
        GRAPH,
        META,
        MetaGraphDef(graph_def=GRAPH),
        MetaGraphDef(meta_info_def={"meta_graph_version": "v1", "tags": ["a"]}, graph_def=GRAPH),
        SavedModel(meta_graphs=[META]),
        SavedModel(saved_model_schema_version=1, meta_graphs=[{"graph_def": {}}, META]),
    ],
)
def test_the_content_and_not_the_name_says_what_form_a_graph_has(local, message, as_text):
    data = text_format.MessageToBytes(message) if as_text else message.SerializeToString()
    assert load_graph_def(put(local, "graph.pb" if as_text else "graph.pbtxt", data)) == GRAPH


@pytest.mark.parametrize(
    "graph",
    [
        GraphDef(versions={"producer": 27}, library={}),
        GraphDef(library={"function": [{"signature": {"name": "f"}}]}),
        GraphDef(node=[{"name": "node", "op": "NoOp"}]),
        GraphDef(node=[{"name": "TFL3", "op": "NoOp"}]),
        GraphDef(node=[{"name": "é x", "op": "NoOp"}]),
        GraphDef(node=[{"name": "n" * 32, "op": "O" * 32, "input": ["i" * 50]}]),
    ],
)
def test_unusual_binary_graphs_are_graphs(local, graph):
    assert load_graph_def(put(local, "g", graph.SerializeToString())) == graph


@pytest.mark.parametrize(
    "data",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        b"# \xa9 someone\n\n" * 9000 + TEXT.encode(),
        TEXT.replace("node {", "node: {").encode(),
    ],
    ids=["bom-crlf", "utf-16", "comments", "colons"],
)
def test_text_reads_the_same_however_it_was_saved(local, data):
    assert load_graph_def(put(local, "g", data)) == GRAPH


def test_unknown_binary_fields_survive(local):
    data = GRAPH.SerializeToString() + b"\xfa\x06\x03new"
    assert load_graph_def(put(local, "g", data)).SerializeToString().endswith(b"\xfa\x06\x03new")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (TEXT[:-30], "Expected"),
        (TEXT.replace("input", "inpot"), "line 2.*inpot"),
        ("node { experimental_type { " + "args { " * 5000, "nested too deeply"),
        ("node { experimental_type { " + "args { " * 120 + "}" * 122, "nested too deeply"),
        ('node { name: "\x1b[2J' + "x" * 9000, "line 1"),
    ],
    ids=["cut", "unknown field", "deep", "deeper than binary allows", "long line"],
)
def test_broken_text_is_data_loss_in_one_short_line(local, text, complaint):
    with pytest.raises(DataLossError, match=complaint) as caught:
        load_graph_def(put(local, "g", text.encode()))
    assert str(caught.value).isprintable() and len(str(caught.value)) < 600


def test_a_binary_graph_cut_inside_a_node_is_data_loss(local):
    data = (EXAMPLES / "graph.pb").read_bytes()
    nodes = GraphDef.FromString(data).node
    ends = {GraphDef(node=nodes[: n + 1]).ByteSize() for n in range(len(nodes))}
    for size in {0, *range(5, 200), *range(200, max(ends), 97)} - ends:
        (local.path / "g").write_bytes(data[:size])
        with pytest.raises(DataLossError, match=local.uri("g")):
            load_graph_def(local.uri("g"))


def test_a_flipped_bit_that_breaks_a_graph_is_data_loss(local):
    data, refused = GRAPH.SerializeToString(), 0
    for bit in range(8 * len(data)):
        flipped = int.from_bytes(data, "little") ^ 1 << bit
        (local.path / "g").write_bytes(flipped.to_bytes(len(data), "little"))
        try:
            load_graph_def(local.uri("g"))
        except DataLossError:
            refused += 1
    assert refused > 2 * len(data)


def test_several_graphs_with_none_for_serving_are_not_guessed_at(local):
    metas = [{"meta_info_def": {"tags": [tag]}, "graph_def": GRAPH} for tag in ("train", "eval")]
    put(local, "saved_model.pb", SavedModel(meta_graphs=metas).SerializeToString())
    with pytest.raises(InvalidArgumentError, match=r"train.*eval"):
        load_graph_def(local.root)


def test_a_folder_that_is_no_saved_model_points_to_its_graph():
    with pytest.raises(NotFoundError, match=r"such as 'graph\.pb'"):
        load_graph_def(EXAMPLES)


@pytest.mark.parametrize(("name", "start"), [("g.pb", b"\n"), ("g.pbtxt", b"node {")])
def test_a_saved_graph_loads_the_same_and_its_name_picks_the_form(store, name, start):
    save_graph_def(uri := store.uri(f"new/folder/{name}"), GRAPH, env=store.env)
    assert store.env.read_bytes(uri).startswith(start)
    assert load_graph_def(uri, env=store.env) == GRAPH


def test_what_only_binary_can_hold_is_kept_there_and_refused_as_text(local):
    graph = GraphDef.FromString(GRAPH.SerializeToString() + b"\xfa\x06\x03new")
    save_graph_def(local.uri("g.pb"), graph)
    assert local.env.read_bytes(local.uri("g.pb")).endswith(b"\xfa\x06\x03new")
    with pytest.raises(InvalidArgumentError, match="unknown field"):
        save_graph_def(local.uri("g.pbtxt"), graph)
    assert local.env.get_children(local.root) == ["g.pb"]


@pytest.mark.parametrize("graph", [META, b"bytes", GraphDef(), GraphDef(node=[{"name": "x"}])])
def test_what_would_not_load_as_a_graph_is_not_saved(local, graph):
    with pytest.raises(InvalidArgumentError, match="cannot save a graph"):
        save_graph_def(put(local, "g.pb", b"old"), graph)
    assert local.env.read_bytes(local.uri("g.pb")) == b"old"
