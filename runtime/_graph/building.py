"""Building one graph out of GraphDefs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from google.protobuf.message import Message

from tfvfs.formats import GraphDef
from tfvfs.formats.protos import NodeDef
from tfvfs.runtime._graph.frames import ENTERS
from tfvfs.runtime._graph.pruning import Tensor, by_name, parse_tensor
from tfvfs.runtime._graph.tensor_types import tensor_dtype
from tfvfs.runtime._registry import find_kernel
from tfvfs.runtime._values import type_name
from tfvfs.status import AlreadyExistsError, InvalidArgumentError, NotFoundError


@dataclass(frozen=True)
class Imported:
    tensors: list[str]
    """The name that each of ``return_tensors`` has in the graph."""
    unused_keys: list[str]
    """The keys of ``input_map`` that replaced nothing."""


class Graph:
    """Nodes and functions, which ``Session`` runs. It starts empty."""

    def __init__(self) -> None:
        self._graph = GraphDef()

    def to_graph_def(self) -> GraphDef:
        """A copy of all that has been imported."""
        return own_graph_def(self._graph)

    def import_graph_def(
        self,
        graph_def: Message,
        *,
        prefix: str = "",
        input_map: Mapping[str, str] | None = None,
        return_tensors: Iterable[str] = (),
    ) -> Imported:
        """Add a GraphDef, ours or TensorFlow's, all or nothing, with ``prefix/`` on each name.

        ``input_map`` replaces tensors of ``graph_def`` (or control inputs, as ``^name``) with those
        that the graph already has. A name that is taken is ALREADY_EXISTS.
        """
        new = own_graph_def(graph_def)
        ours, theirs = by_name(self._graph.node), by_name(new.node)
        prefix = prefix.removesuffix("/") + "/" if prefix else ""
        replacements = {_key(key): value for key, value in (input_map or {}).items()}
        for key, value in (input_map or {}).items():
            _check_replacement(key, value, theirs, ours)
        used = set()

        def renamed(text: str, user: str) -> str:
            if (key := _key(text)) in replacements:
                used.add(key)
                return replacements[key]
            if not _has(theirs, key):
                raise NotFoundError(f"{user} names {text!r}, which the GraphDef does not have")
            return f"^{prefix}{text[1:]}" if text.startswith("^") else prefix + text

        returned = [renamed(text, "return_tensors") for text in return_tensors]
        for name, node in theirs.items():
            if prefix + name in ours:
                raise AlreadyExistsError(
                    f"the graph already has a node {prefix + name!r}; import with another prefix"
                )
            node.input[:] = [renamed(text, f"the node {name!r}") for text in node.input]
            _rename(node, prefix)
        known = {function.signature.name: function for function in self._graph.library.function}
        for index, function in reversed(list(enumerate(new.library.function))):
            if (name := function.signature.name) in known:
                if known[name] != function:
                    raise AlreadyExistsError(f"the graph has another function named {name!r}")
                del new.library.function[index]
        producers = [new.versions.producer, *([self._graph.versions.producer] if ours else [])]
        consumer = max(new.versions.min_consumer, self._graph.versions.min_consumer)
        self._graph.MergeFrom(new)
        if self._graph.HasField("versions"):
            self._graph.versions.producer = min(producers)
            self._graph.versions.min_consumer = consumer
        return Imported(returned, [key for key in input_map or () if _key(key) not in used])


def own_graph_def(message: object) -> GraphDef:
    if not isinstance(message, Message) or message.DESCRIPTOR.name != "GraphDef":
        raise InvalidArgumentError(
            f"a {type(message).__name__} is not a GraphDef; runtime.load takes a URI"
        )
    return GraphDef.FromString(message.SerializeToString())


def _key(text: str) -> Tensor:
    return (text[1:], -1) if text.startswith("^") else parse_tensor(text)


def _has(nodes: Mapping[str, NodeDef], tensor: Tensor) -> bool:
    if (node := nodes.get(tensor[0])) is None:
        return False
    kernel = find_kernel(node.op)
    return kernel is None or tensor[1] < sum(
        kernel.output_sizes(node.attr, len(node.input)).values()
    )


def _check_replacement(
    key: str, value: str, theirs: Mapping[str, NodeDef], ours: Mapping[str, NodeDef]
) -> None:
    old, new = _key(key), _key(value)
    if not _has(ours, new):
        raise NotFoundError(f"input_map gives {value!r}, which the graph does not have")
    if (old[1] < 0) != (new[1] < 0):
        raise InvalidArgumentError(f"of {key!r} and {value!r}, only one is a control input")
    if old[0] in theirs and old[1] >= 0:
        was, now = tensor_dtype(theirs[old[0]], old[1]), tensor_dtype(ours[new[0]], new[1])
        if was is not None and now is not None and was != now:
            raise InvalidArgumentError(
                f"{key!r} is {type_name(was)}, and {value!r} is {type_name(now)}"
            )


def _rename(node: NodeDef, prefix: str) -> None:
    node.name = prefix + node.name
    if node.op in ENTERS:
        node.attr["frame_name"].s = prefix.encode() + node.attr["frame_name"].s
    if "_class" in node.attr:
        places = node.attr["_class"].list.s
        places[:] = [place.replace(b"loc:@", b"loc:@" + prefix.encode(), 1) for place in places]
