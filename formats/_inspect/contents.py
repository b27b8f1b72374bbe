"""Which of TensorFlow's kinds of file is at a URI, for commands that take any of them."""

import io
from dataclasses import dataclass, field

from tfvfs._system import given
from tfvfs.filesystems import RandomAccessFile
from tfvfs.formats._checkpoint.index import Index
from tfvfs.formats._checkpoint.locate import BUNDLE_SUFFIX, find_index
from tfvfs.formats._checkpoint.reading import Checkpoint
from tfvfs.formats._file_types import GRAPH_KINDS, Kind, identify
from tfvfs.formats._graph.graph_def import open_saved_model, read_meta_graphs
from tfvfs.formats._paths import join, split
from tfvfs.formats._protos.model_pb2 import MetaGraphDef
from tfvfs.formats._records.framing import HEADER, Scanner
from tfvfs.formats._records.log_files import runs_under
from tfvfs.formats._records.source import compression_of
from tfvfs.formats._safetensors.reading import INDEX_NAME
from tfvfs.formats._searching import FileSearch
from tfvfs.plugins import Env
from tfvfs.status import InvalidArgumentError, NotFoundError, PermissionDeniedError

_VARIABLES = "variables/variables.index"
_SEARCHED_BYTES = 1 << 20
_GRAPH_NAMES = {
    Kind.GRAPH: "graphdef",
    Kind.META_GRAPH: "metagraph",
    Kind.SAVED_MODEL: "saved_model",
}


@dataclass(frozen=True)
class Graphs:
    """A GraphDef, a MetaGraphDef or a SavedModel. ``uri`` is its file."""

    kind: str
    uri: str
    graphs: list[MetaGraphDef]

    def variables(self, env: Env) -> Checkpoint | None:
        """Those of a SavedModel, if it has any."""
        uri = join(split(self.uri)[0], _VARIABLES)
        try:
            file = env.new_random_access_file(uri)
        except NotFoundError:
            return None
        with file:
            return Checkpoint(Index(uri, file), env)


@dataclass(frozen=True)
class Records:
    """A TFRecord file, an event file, a folder of event files, or a folder of such runs."""

    kind: str
    uri: str
    files: list[str]
    runs: dict[str, list[str]] = field(default_factory=dict)


Subject = Checkpoint | Graphs | Records


def find_subject(uri: str, env: Env) -> Subject:
    """In a folder, a SavedModel or a checkpoint comes before event files."""
    uri, files = given(uri), FileSearch(env)
    if split(uri)[1] and not BUNDLE_SUFFIX.search(uri) and (file := files.open(uri)):
        with file:
            return _in_file(uri, file, env)
    try:
        index = find_index(uri, env)
    except (NotFoundError, PermissionDeniedError):
        if model := _saved_model(uri, files):
            return model
        if files.children(uri) and (runs := runs_under(env, uri)):
            logs = [log for run in runs.values() for log in run]
            return Records("events", uri, logs, {} if "" in runs else runs)
        raise
    if (
        isinstance(index, Index)
        and index.uri.endswith(_VARIABLES)
        and not BUNDLE_SUFFIX.search(uri)
    ):
        model = _saved_model(uri, files)
        if model and index.uri == join(split(model.uri)[0], _VARIABLES):
            return model
    return Checkpoint(index, env)


def _in_file(uri: str, file: RandomAccessFile, env: Env) -> Subject:
    kind, name = identify(file), split(uri)[1]
    is_log = kind is Kind.EVENTS or "tfevents" in name
    records = Records("events" if is_log else "tfrecord", uri, [uri])
    if kind in (Kind.RECORDS, Kind.EVENTS):
        return records
    if name.endswith(".safetensors") or INDEX_NAME.fullmatch(name):
        return Checkpoint(find_index(uri, env), env)
    if kind not in GRAPH_KINDS:
        try:
            return Checkpoint(find_index(uri, env), env)
        except InvalidArgumentError as error:
            if error.filename != uri:
                raise
    if kind in (Kind.GZIP, Kind.UNKNOWN) and compression_of(file.read_up_to(0, HEADER.size)):
        return records
    # An empty file, or one whose start is damaged, does not show what it is.
    if kind in (Kind.EMPTY, Kind.UNKNOWN) and (is_log or "tfrec" in name or _has_a_record(file)):
        return records
    return _graphs(uri, file)


def _has_a_record(file: RandomAccessFile) -> bool:
    head = file.read_up_to(0, _SEARCHED_BYTES)
    scanner = Scanner(io.BytesIO(head).read, len(head), len(head))
    return any(isinstance(item, list) for item in scanner.scan(final=True))


def _saved_model(folder: str, files: FileSearch) -> Graphs | None:
    if (found := open_saved_model(folder, files)) is None:
        return None
    with found[1]:
        return _graphs(*found)


def _graphs(uri: str, file: RandomAccessFile) -> Graphs:
    kind, graphs, _ = read_meta_graphs(uri, file, "records, a checkpoint or a graph")
    return Graphs(_GRAPH_NAMES[kind], uri, graphs)
