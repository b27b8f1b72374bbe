"""What is at a URI, as plain data: the facts that ``tfvfs inspect`` shows."""

from collections import Counter
from typing import Any

from tfvfs.formats._dtypes import dtype_name
from tfvfs.formats._graph import open_saved_model, read_graph
from tfvfs.formats._index import Index
from tfvfs.formats._kinds import GRAPH_KINDS, Kind, identify
from tfvfs.formats._locate import BUNDLE_SUFFIX, find_index
from tfvfs.formats._paths import given, join, split
from tfvfs.formats._probe import Probe
from tfvfs.formats._protos.graph_pb2 import GraphDef, NodeDef
from tfvfs.plugins import Env
from tfvfs.status import InvalidArgumentError, NotFoundError, PermissionDeniedError

Summary = dict[str, Any]

_KIND_NAMES = {
    Kind.GRAPH: "graphdef",
    Kind.META_GRAPH: "metagraph",
    Kind.SAVED_MODEL: "saved_model",
}
_INPUT_OPS = {"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"}
_EFFECT_OPS = {"NoOp", "Assert", "Save", "SaveV2", "SaveSlices", "MergeV2Checkpoints"}
_EFFECT_OPS |= {"Assign", "AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"}
# Up to this GraphDef version, a placeholder of unknown shape was written like a scalar.
_LAST_AMBIGUOUS_PRODUCER = 21


def summarize(uri: str, env: Env) -> Summary:
    """Describe a checkpoint, a graph or a SavedModel. No shard is read."""
    uri, probe = given(uri), Probe(env)
    if split(uri)[1] and not BUNDLE_SUFFIX.search(uri) and (file := probe.open(uri)):
        with file:
            kind = identify(file)
            if kind not in GRAPH_KINDS:
                try:
                    return _checkpoint(find_index(uri, env))
                except InvalidArgumentError as error:
                    if error.filename != uri:
                        raise
            kind, graph = read_graph(uri, file, "a checkpoint or a graph")
        return _graph(uri, kind, graph, env)

    try:
        index = find_index(uri, env)
    except (NotFoundError, PermissionDeniedError):
        if (model := _saved_model(uri, probe, env)) is None:
            raise
        return model
    if index.uri == join(uri, "variables/variables.index"):
        return _saved_model(uri, probe, env) or _checkpoint(index)
    return _checkpoint(index)


def _saved_model(folder: str, probe: Probe, env: Env) -> Summary | None:
    if (found := open_saved_model(folder, probe)) is None:
        return None
    with found[1]:
        return _graph(found[0], *read_graph(*found), env)


def _checkpoint(index: Index) -> Summary:
    prefix = index.uri.removesuffix(".index")
    return {"kind": "checkpoint", "uri": prefix, "shards": index.shards, "tensors": _tensors(index)}


def _tensors(index: Index) -> Summary:
    entries = ((name, index.entry(name)) for name in index.keys)
    return {
        name: {"dtype": entry.dtype, "shape": list(entry.shape), "bytes": entry.size}
        for name, entry in entries
    }


def _graph(uri: str, kind: Kind, graph: GraphDef, env: Env) -> Summary:
    used = {name.removeprefix("^").partition(":")[0] for node in graph.node for name in node.input}
    no_result = _INPUT_OPS | _EFFECT_OPS | {"Const"}
    producer = graph.versions.producer or graph.version
    summary: Summary = {
        "kind": _KIND_NAMES[kind],
        "uri": uri,
        "nodes": len(graph.node),
        "functions": len(graph.library.function),
        "inputs": {
            node.name: _input(node, producer) for node in graph.node if node.op in _INPUT_OPS
        },
        "outputs": {
            node.name: {"op": node.op}
            for node in graph.node
            if node.name not in used and node.op not in no_result
        },
        "ops": dict(sorted(Counter(node.op for node in graph.node).items())),
    }
    if kind is Kind.SAVED_MODEL:
        summary["tensors"] = _variables(split(uri)[0], env)
    return summary


def _variables(folder: str, env: Env) -> Summary:
    uri = join(folder, "variables/variables.index")
    try:
        file = env.new_random_access_file(uri)
    except NotFoundError:
        return {}
    with file:
        return _tensors(Index(uri, file))


def _input(node: NodeDef, producer: int) -> Summary:
    dtype = dtype_name(node.attr["dtype"].type) if "dtype" in node.attr else None
    shape = None
    if "shape" in node.attr and not (stored := node.attr["shape"].shape).unknown_rank:
        ambiguous = node.op == "Placeholder" and producer <= _LAST_AMBIGUOUS_PRODUCER
        if stored.dim or not ambiguous:
            shape = [dim.size if dim.size >= 0 else None for dim in stored.dim]
    return {"op": node.op, "dtype": dtype, "shape": shape}
