"""The facts that ``tfvfs inspect`` shows of a graph, a ``.meta`` file or a SavedModel."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from google.protobuf.message import DecodeError

from tfvfs.formats._dtypes import dtype_name
from tfvfs.formats._graph.saved_model import INIT_SIGNATURE, asset_files, tensor_infos
from tfvfs.formats._inspect.contents import Graphs
from tfvfs.formats._protos.graph_pb2 import GraphDef, NodeDef
from tfvfs.formats._protos.model_pb2 import MetaGraphDef, TensorInfo
from tfvfs.status import DataLossError, NotFoundError

_INPUT_OPS = {"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"}
_EFFECT_OPS = {"NoOp", "Assert", "Save", "SaveV2", "SaveSlices", "MergeV2Checkpoints"}
_EFFECT_OPS |= {"Assign", "AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"}
# Up to this GraphDef version, a placeholder of unknown shape was written like a scalar.
_LAST_AMBIGUOUS_PRODUCER = 21


def summarize_graphs(
    subject: Graphs, tags: frozenset[str] | None, missing_ops: Callable[[MetaGraphDef], list[str]]
) -> dict[str, Any]:
    """Of the graph with just those tags; without, of the one for serving, or else the first."""
    tag_sets = [sorted(set(graph.meta_info_def.tags)) for graph in subject.graphs]
    wanted = ["serve"] if tags is None else sorted(tags)
    if tags is not None and wanted not in tag_sets:
        raise NotFoundError(f"the graphs of {subject.uri} are tagged {tag_sets}, none {wanted}")
    chosen = tag_sets.index(wanted) if wanted in tag_sets else 0
    meta = subject.graphs[chosen]
    summary = _graph(meta.graph_def)
    if missing := missing_ops(meta):
        summary["missing_ops"] = missing
    if subject.kind == "graphdef":
        return summary
    return summary | {
        "tags": tag_sets[chosen],
        "tag_sets": tag_sets,
        "signatures": {
            name: {
                "method_name": stored.method_name,
                "inputs": _tensors(stored.inputs),
                "outputs": _tensors(stored.outputs),
            }
            for name, stored in sorted(meta.signature_def.items())
            if name != INIT_SIGNATURE
        },
        "function_names": sorted(f.signature.name for f in meta.graph_def.library.function),
        "assets": asset_names(subject.uri, meta),
    }


def asset_names(uri: str, meta: MetaGraphDef) -> list[str]:
    """As the file spells them, so they may point anywhere."""
    try:
        return sorted({asset.filename for asset in asset_files(meta)})
    except DecodeError as error:
        raise DataLossError(f"the list of assets in {uri} is damaged", filename=uri) from error


def _tensors(stored: Mapping[str, TensorInfo]) -> dict[str, Any]:
    return {
        key: {"name": info.name, "dtype": info.dtype.name, "shape": info.shape}
        for key, info in tensor_infos(stored).items()
    }


def _graph(graph: GraphDef) -> dict[str, Any]:
    used = {name.removeprefix("^").partition(":")[0] for node in graph.node for name in node.input}
    no_result = _INPUT_OPS | _EFFECT_OPS | {"Const"}
    producer = graph.versions.producer or graph.version
    return {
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


def _input(node: NodeDef, producer: int) -> dict[str, Any]:
    dtype = dtype_name(node.attr["dtype"].type) if "dtype" in node.attr else None
    shape = None
    if "shape" in node.attr and not (stored := node.attr["shape"].shape).unknown_rank:
        ambiguous = node.op == "Placeholder" and producer <= _LAST_AMBIGUOUS_PRODUCER
        if stored.dim or not ambiguous:
            shape = [dim.size if dim.size >= 0 else None for dim in stored.dim]
    return {"op": node.op, "dtype": dtype, "shape": shape}
