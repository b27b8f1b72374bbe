"""GraphDefs, binary or text, alone or inside a MetaGraphDef or a SavedModel."""

from typing import TypeVar

from google.protobuf import text_format
from google.protobuf.message import DecodeError, EncodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from tfvfs._system import Uri, given
from tfvfs.filesystems import RandomAccessFile
from tfvfs.formats._coding import Damage
from tfvfs.formats._file_types import GRAPH_KINDS, Kind, identify, text_message_kind, wrong_kind
from tfvfs.formats._graph.versions import open_model_file, open_newest_version
from tfvfs.formats._paths import create_parent
from tfvfs.formats._protos.graph_pb2 import GraphDef
from tfvfs.formats._protos.model_pb2 import MetaGraphDef, SavedModel
from tfvfs.formats._searching import FileSearch
from tfvfs.formats._text import parse_text
from tfvfs.plugins import Env, default_env
from tfvfs.status import DataLossError, InvalidArgumentError, NotFoundError

_MAX_BYTES = (2 << 30) - 1  # protobuf's own limit
_M = TypeVar("_M", bound=Message)


def load_graph_def(uri: Uri, *, env: Env | None = None) -> GraphDef:
    """Read the graph of a GraphDef, a MetaGraphDef, or a SavedModel's file or folder.

    The content says which it is, and whether binary or text. Raises NOT_FOUND, DATA_LOSS for a
    graph that does not parse, and INVALID_ARGUMENT for a file of another kind.
    """
    uri = given(uri)
    files = FileSearch(default_env() if env is None else env)
    file = None if uri.endswith("/") else files.open(uri)
    if found := (uri, file) if file else open_saved_model(uri, files):
        with found[1]:
            return read_graph(*found)[1]
    files.raise_if_denied("a graph", uri)
    inside = files.children(uri)
    graphs = [name for name in inside if name.endswith((".pb", ".pbtxt", ".meta"))]
    hint = "; that folder has no saved_model.pb" if inside else ""
    hint += f", so pass a file in it, such as {graphs[0]!r}" if graphs else ""
    raise NotFoundError(f"no graph at {uri}{hint}", filename=uri)


def save_graph_def(uri: Uri, graph_def: Message, *, env: Env | None = None) -> None:
    """Write a GraphDef, ours or TensorFlow's, all or nothing: as text if the name ends in
    ``.pbtxt``, and otherwise binary. Missing folders are created.

    Raises INVALID_ARGUMENT, and writes nothing, if the file would not load as the same graph.
    """
    uri, env = given(uri), default_env() if env is None else env
    try:
        data = _serialize(graph_def, uri.lower().endswith(".pbtxt"))
    except Damage as error:
        raise InvalidArgumentError(f"cannot save a graph at {uri}: {error}", filename=uri) from None
    create_parent(uri, env)
    env.write_bytes(uri, data)


def _serialize(message: object, as_text: bool) -> bytes:
    if not isinstance(message, Message) or message.DESCRIPTOR.name != "GraphDef":
        raise Damage(f"it is a {type(message).__name__}, not a GraphDef")
    try:
        graph = GraphDef.FromString(message.SerializeToString())
        binary = graph.SerializeToString(deterministic=True)
    except (EncodeError, DecodeError, ValueError) as error:
        raise Damage("it is over 2 GiB or nested too deeply for a protobuf") from error
    if len(binary) > _MAX_BYTES:
        raise Damage("it is over 2 GiB, more than a protobuf can hold")
    _check(graph)
    if not as_text:
        return binary
    text = text_format.MessageToString(graph).encode()
    parse_text(text, again := GraphDef())
    if len(text) > _MAX_BYTES or again.SerializeToString(deterministic=True) != binary:
        raise Damage(
            "text cannot hold all of it (an unknown field, the bits of a NaN, or over 2 GiB); "
            "use a name that ends in .pb"
        )
    return text


def open_saved_model(folder: str, files: FileSearch) -> tuple[str, RandomAccessFile] | None:
    """The model's file in ``folder``, or else in its newest numbered version."""
    return open_model_file(folder, files) or open_newest_version(folder, files)


def read_graph(uri: str, file: RandomAccessFile, wanted: str = "a graph") -> tuple[Kind, GraphDef]:
    """The file's kind and its graph."""
    kind, graphs, _ = read_meta_graphs(uri, file, wanted)
    return kind, choose_graph(uri, graphs, None).graph_def


def read_meta_graphs(
    uri: str, file: RandomAccessFile, wanted: str
) -> tuple[Kind, list[MetaGraphDef], bytes]:
    """The file's kind, its graphs, and its bytes. A bare GraphDef comes in an empty wrapper."""
    kind = identify(file)
    if kind not in (*GRAPH_KINDS, Kind.UNKNOWN, Kind.EMPTY):
        raise wrong_kind(uri, kind, wanted)
    is_text = text_message_kind(file) is not None
    try:
        if kind is Kind.EMPTY:
            raise Damage("it is empty")
        if file.size > _MAX_BYTES:
            raise Damage("it is over 2 GiB, more than a protobuf can hold")
        data = file.read(0, file.size)
        if is_text:
            return kind, _parse(kind, data, True), data
        return *_parse_binary(kind, data), data
    except Damage as error:
        if kind is Kind.UNKNOWN:
            raise wrong_kind(uri, kind, wanted) from error
        raise DataLossError(
            f"the graph in {uri} is damaged or cut short: {error}; copy or export it again",
            filename=uri,
        ) from error


def choose_graph(uri: str, graphs: list[MetaGraphDef], tags: frozenset[str] | None) -> MetaGraphDef:
    """The graph with just those tags. Without tags: the only one, or the one for serving."""
    if tags is None and len(graphs) == 1:
        return graphs[0]
    wanted = {"serve"} if tags is None else tags
    for graph in graphs:
        if set(graph.meta_info_def.tags) == wanted:
            return graph
    offered = [sorted(graph.meta_info_def.tags) for graph in graphs]
    raise (InvalidArgumentError if tags is None else NotFoundError)(
        f"the graphs of {uri} are tagged {offered}, and none just {sorted(wanted)}; "
        "pass one of those to load_saved_model as tags=",
        filename=uri,
    )


def _parse_binary(likely: Kind, data: bytes) -> tuple[Kind, list[MetaGraphDef]]:
    # The first bytes are only a guess: writers may order fields as they like, or leave some out.
    failures = []
    for kind in sorted(GRAPH_KINDS, key=lambda kind: kind is not likely):
        try:
            return kind, _parse(kind, data, False)
        except Damage as error:
            failures.append(error)
    raise failures[0]


def _parse(kind: Kind, data: bytes, is_text: bool) -> list[MetaGraphDef]:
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
        graphs = [MetaGraphDef()]
        fill(graphs[0].graph_def)
    elif kind is Kind.META_GRAPH:
        graphs = [fill(MetaGraphDef())]
    else:
        graphs = [meta for meta in fill(SavedModel()).meta_graphs if meta.HasField("graph_def")]
        if not graphs:
            raise Damage("it holds no graph")
    if not is_text:
        # A model may hold an empty graph beside the real one.
        for meta in [meta for meta in graphs if meta.graph_def.node] or graphs:
            _check(meta.graph_def)
    return graphs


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
