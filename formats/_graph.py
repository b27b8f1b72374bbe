"""GraphDefs, binary or text, alone or inside a MetaGraphDef or a SavedModel."""

from typing import TypeVar

from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from tfvfs.filesystems import RandomAccessFile
from tfvfs.formats._coding import Damage
from tfvfs.formats._kinds import GRAPH_KINDS, Kind, identify, text_message_kind, wrong_kind
from tfvfs.formats._paths import given, join
from tfvfs.formats._probe import Probe
from tfvfs.formats._protos.graph_pb2 import GraphDef
from tfvfs.formats._protos.model_pb2 import MetaGraphDef, SavedModel
from tfvfs.formats._text import parse_text
from tfvfs.plugins import Env, default_env
from tfvfs.plugins._uri import Uri
from tfvfs.status import DataLossError, InvalidArgumentError, NotFoundError

_MAX_BINARY = (2 << 30) - 1  # protobuf's own limit
_M = TypeVar("_M", bound=Message)


def load_graph_def(uri: Uri, *, env: Env | None = None) -> GraphDef:
    """Read the graph of a GraphDef, a MetaGraphDef, or a SavedModel's file or folder.

    The content says which it is, and whether binary or text. Raises NOT_FOUND, DATA_LOSS for a
    graph that does not parse, and INVALID_ARGUMENT for a file of another kind.
    """
    uri = given(uri)
    probe = Probe(default_env() if env is None else env)
    file = None if uri.endswith("/") else probe.open(uri)
    if found := (uri, file) if file else open_saved_model(uri, probe):
        with found[1]:
            return read_graph(*found)[1]
    probe.raise_if_denied("a graph", uri)
    inside = probe.children(uri)
    graphs = [name for name in inside if name.endswith((".pb", ".pbtxt", ".meta"))]
    hint = "; that folder has no saved_model.pb" if inside else ""
    hint += f", so pass a file in it, such as {graphs[0]!r}" if graphs else ""
    raise NotFoundError(f"no graph at {uri}{hint}", filename=uri)


def open_saved_model(folder: str, probe: Probe) -> tuple[str, RandomAccessFile] | None:
    for name in ("saved_model.pb", "saved_model.pbtxt"):
        if file := probe.open(uri := join(folder, name)):
            return uri, file
    return None


def read_graph(uri: str, file: RandomAccessFile, wanted: str = "a graph") -> tuple[Kind, GraphDef]:
    """The file's kind and its graph."""
    kind = identify(file)
    if kind not in (*GRAPH_KINDS, Kind.UNKNOWN, Kind.EMPTY):
        raise wrong_kind(uri, kind, wanted)
    is_text = text_message_kind(file) is not None
    try:
        if kind is Kind.EMPTY:
            raise Damage("it is empty")
        if not is_text and file.size > _MAX_BINARY:
            raise Damage("it is over 2 GiB, more than a protobuf can hold")
        data = file.read(0, file.size)
        return (kind, _parse(uri, kind, data, True)) if is_text else _parse_binary(uri, kind, data)
    except Damage as error:
        if kind is Kind.UNKNOWN:
            raise wrong_kind(uri, kind, wanted) from error
        raise DataLossError(
            f"the graph in {uri} is damaged or cut short: {error}; copy or export it again",
            filename=uri,
        ) from error


def _parse_binary(uri: str, likely: Kind, data: bytes) -> tuple[Kind, GraphDef]:
    # The first bytes are only a guess: writers may order fields as they like, or leave some out.
    failures = []
    for kind in sorted(GRAPH_KINDS, key=lambda kind: kind is not likely):
        try:
            return kind, _parse(uri, kind, data, False)
        except Damage as error:
            failures.append(error)
    raise failures[0]


def _parse(uri: str, kind: Kind, data: bytes, is_text: bool) -> GraphDef:
    def fill(message: _M) -> _M:
        if is_text:
            parse_text(data, message)
            return message
        try:
            message.ParseFromString(data)
        except (DecodeError, UnicodeDecodeError) as error:
            raise Damage("it does not parse") from error
        return message

    if kind is Kind.GRAPH:
        graph = fill(GraphDef())
    elif kind is Kind.META_GRAPH:
        graph = fill(MetaGraphDef()).graph_def
    else:
        graph = _served(uri, fill(SavedModel())).graph_def
    if not is_text:
        _check(graph)
    return graph


def _served(uri: str, model: SavedModel) -> MetaGraphDef:
    """The only graph of the model, or else the one that is tagged for serving."""
    graphs = [meta for meta in model.meta_graphs if meta.HasField("graph_def")]
    if not graphs:
        raise Damage("it holds no graph")
    served = [meta for meta in graphs if set(meta.meta_info_def.tags) == {"serve"}]
    if len(graphs) > 1 and len(served) != 1:
        tags = [sorted(meta.meta_info_def.tags) for meta in graphs]
        raise InvalidArgumentError(
            f"cannot choose among the graphs of {uri}: they are tagged {tags}, and none just "
            "['serve']; export the one you want alone",
            filename=uri,
        )
    return (served or graphs)[0]


def _check(graph: GraphDef) -> None:
    """A graph has no checksum, and many other bytes parse as one. These signs tell them apart."""
    for node in graph.node:
        if not (node.name and node.op and (node.name + node.op).isprintable()):
            raise Damage(f"the node {node.name[:80]!r} has no proper name or op")
    functions = graph.library.function
    if not all(function.signature.name.isprintable() for function in functions):
        raise Damage("a function has no proper name")
    if not graph.node and (
        len(UnknownFieldSet(graph)) or not (functions or graph.HasField("versions"))
    ):
        raise Damage("it holds no nodes")
