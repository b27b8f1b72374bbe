"""A graph with its state: plans, runs, and the steps that restore and initialize it."""

import contextlib
import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import StringValue

from tfvfs.formats import Checkpoint
from tfvfs.formats._internal import OBJECT_GRAPH, asset_files
from tfvfs.formats.protos import MetaGraphDef, NodeDef, TrackableObjectGraph
from tfvfs.runtime._attributes import raw
from tfvfs.runtime._cancellation import CancellationManager
from tfvfs.runtime._files import FileAccess
from tfvfs.runtime._graph.plan import Plan
from tfvfs.runtime._graph.planning import PlannedLibrary, plan_graph
from tfvfs.runtime._graph.pruning import (
    Tensor,
    by_name,
    collection,
    graph_order,
    init_ops,
    missing_ops,
    parse_tensor,
    require_kernels,
    signature_nodes,
)
from tfvfs.runtime._step import Step
from tfvfs.runtime._values import VariableState, is_inexact
from tfvfs.status import DataLossError, InvalidArgumentError, NotFoundError, PermissionDeniedError

_MAX_PLANS = 128
_VARIABLES = frozenset({"Variable", "VariableV2", "VarHandleOp"})


class Program:
    def __init__(self, meta_graph: MetaGraphDef, files: FileAccess) -> None:
        self.meta_graph, self._files = meta_graph, files
        self.nodes = by_name(meta_graph.graph_def.node)
        self.producer = meta_graph.graph_def.versions.producer
        self.resources: dict[tuple[str, ...], Any] = {}
        self.variable_nodes = [node for node in self.nodes.values() if node.op in _VARIABLES]
        self._library = PlannedLibrary(meta_graph.graph_def.library.function)
        self._plans: dict[tuple[tuple[Tensor, ...], tuple[str, ...]], Plan] = {}

    def node(self, tensor: str) -> NodeDef:
        if not isinstance(tensor, str):
            raise InvalidArgumentError(f"a tensor is named by a str, not a {type(tensor).__name__}")
        if (name := parse_tensor(tensor)[0]) not in self.nodes:
            near = " or ".join(map(repr, difflib.get_close_matches(name, self.nodes)))
            raise NotFoundError(
                f"the graph has no node {name!r}" + (f"; did you mean {near}?" if near else "")
            )
        return self.nodes[name]

    def step(self, cancellation: CancellationManager | None = None) -> Step:
        return Step(self._library, self.resources, self._files, cancellation)

    def run(self, fetches: Sequence[str], feeds: Mapping[Tensor, Any], step: Step) -> list[Any]:
        key = tuple(sorted(feeds)), tuple(fetches)
        if (plan := self._plans.get(key)) is None:
            for fetch in fetches:
                self.node(fetch)
            plan = plan_graph(self.nodes, self._library, *key, self.producer)
            if len(self._plans) >= _MAX_PLANS:
                self._plans = {}
            self._plans[key] = plan
        with np.errstate(all="ignore"):
            return plan.run([feeds[tensor] for tensor in key[0]], step)

    def variables(self) -> list[VariableState]:
        # A run would read a reference variable, which may have no value yet.
        step = self.step()
        return [step.op(node.op, **_attrs(node)) for node in self.variable_nodes]

    def start(
        self,
        checkpoint: Checkpoint | None,
        assets: Mapping[str, str],
        cancellation: CancellationManager | None,
    ) -> None:
        """Restore the variables, and run the op that sets up tables and the like."""
        graph, step = self.meta_graph, self.step(cancellation)
        feeds = {
            parse_tensor(asset.tensor_info.name): _path(assets[asset.filename])
            for asset in (asset_files(graph) if assets else ())
        }
        restore = [] if checkpoint is None else [graph.saver_def.restore_op_name]
        if checkpoint is not None:
            if not restore[0]:
                raise InvalidArgumentError("the graph has no saver to restore a checkpoint with")
            step.checkpoints[checkpoint.prefix] = checkpoint
            feeds[parse_tensor(graph.saver_def.filename_tensor_name)] = _path(checkpoint.prefix)
        init = init_ops(graph)
        self._require_kernels([*restore, *init], feeds)
        self.run(restore, feeds, step)
        self._mark_trainable(checkpoint, step)
        self.run(init, feeds, step)
        for name in () if init else collection(graph, "table_initializer"):
            # A .meta file names its vocabularies as they were on the machine that trained it. The
            # rest of the graph is of use without them, and a lookup says what is missing.
            with contextlib.suppress(NotFoundError, PermissionDeniedError):
                self.run([name], feeds, step)

    def _require_kernels(self, targets: list[str], feeds: Mapping[Tensor, Any]) -> None:
        needed = graph_order(self.nodes, [parse_tensor(name)[0] for name in targets], feeds)
        if missing_ops(needed, self._library):
            # The one error names what the signatures lack, too.
            require_kernels(needed + signature_nodes(self.meta_graph, self.nodes), self._library)

    def _mark_trainable(self, checkpoint: Checkpoint | None, step: Step) -> None:
        graph, states = self.meta_graph, self.variables()
        try:
            if graph.object_graph_def.nodes and checkpoint and OBJECT_GRAPH in checkpoint:
                # The model and its checkpoint number their objects alike.
                objects = TrackableObjectGraph.FromString(checkpoint.get_tensor(OBJECT_GRAPH))
                keys = {
                    attribute.checkpoint_key
                    for saved, stored in zip(
                        graph.object_graph_def.nodes, objects.nodes, strict=False
                    )
                    for attribute in (stored.attributes if saved.variable.trainable else ())
                }
                chosen = [step.restored.get(id(s.value), ("",))[0] in keys for s in states]
            elif "variables" in graph.collection_def:
                listed = graph.collection_def.get("trainable_variables")
                # The first field of a VariableDef is the name of its tensor.
                names = {
                    parse_tensor(StringValue.FromString(value).value)[0]
                    for value in (listed.bytes_list.value if listed else ())
                }
                chosen = [node.name in names for node in self.variable_nodes]
            else:
                chosen = [True] * len(states)
        except (DecodeError, TypeError) as error:
            raise DataLossError(
                "the model's list of variables is damaged; export it again"
            ) from error
        for state, trainable in zip(states, chosen, strict=True):
            state.trainable = trainable and is_inexact(state.element_dtype)


def _attrs(node: NodeDef) -> dict[str, Any]:
    attrs: dict[str, Any] = dict(node.attr)
    if "shared_name" not in attrs or not attrs["shared_name"].s:
        attrs["shared_name"] = node.name
    return attrs


def _path(uri: str) -> Any:
    return np.array(raw(uri), object)
