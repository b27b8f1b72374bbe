"""Finding a model of any kind, tied to the version that was found."""

import contextlib
import hashlib
from collections.abc import Iterable
from typing import Any

from tfvfs._system import anchored, is_inside
from tfvfs.formats._checkpoint.index import Index
from tfvfs.formats._checkpoint.locate import latest_checkpoint
from tfvfs.formats._checkpoint.reading import Checkpoint, load_checkpoint
from tfvfs.formats._checkpoint.v1 import V1_SHARD, find_v1
from tfvfs.formats._file_types import Kind, identify
from tfvfs.formats._graph.graph_def import choose_graph, read_meta_graphs
from tfvfs.formats._graph.saved_model import SavedModel, load_saved_model
from tfvfs.formats._paths import split
from tfvfs.formats._protos.model_pb2 import MetaGraphDef
from tfvfs.formats._searching import FileSearch
from tfvfs.plugins import Env
from tfvfs.status import AbortedError, InvalidArgumentError, NotFoundError


class GraphFile:
    """A GraphDef or a MetaGraphDef. It pickles as a ``SavedModel`` does."""

    def __init__(self, uri: str, graph: MetaGraphDef, data: bytes, env: Env) -> None:
        self.file, self._env = anchored(uri), env
        self._graph: MetaGraphDef | None = graph
        self._fingerprint = hashlib.sha256(data).digest()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_graph": None}

    @property
    def meta_graph(self) -> MetaGraphDef:
        if self._graph is None:
            with (
                contextlib.suppress(NotFoundError),
                self._env.new_random_access_file(self.file) as f,
            ):
                _, graphs, data = read_meta_graphs(self.file, f, "a graph")
                if hashlib.sha256(data).digest() == self._fingerprint:
                    self._graph = graphs[0]
        if self._graph is None:
            raise AbortedError(
                f"{self.file} was overwritten or deleted after it was loaded; load it again",
                filename=self.file,
            )
        return self._graph


def find_model(
    uri: str, tags: str | Iterable[str] | None, checkpoint: str | None, env: Env
) -> tuple[SavedModel | GraphFile, Checkpoint | None]:
    """The graph, and the checkpoint that its variables start from."""
    chosen = None if checkpoint is None else load_checkpoint(checkpoint, env=env)
    files = FileSearch(env)
    if not uri.endswith("/") and (file := files.open(uri)):
        with file:
            if identify(file) not in (Kind.SAVED_MODEL, Kind.V1_CHECKPOINT):
                kind, graphs, data = read_meta_graphs(uri, file, "a graph")
                if kind is not Kind.SAVED_MODEL:
                    if tags is not None:
                        raise InvalidArgumentError(f"{uri} is not a SavedModel, so it has no tags")
                    found = GraphFile(uri, choose_graph(uri, graphs, None), data, env)
                    if chosen is None and found.meta_graph.HasField("saver_def"):
                        chosen = _beside(uri, env)
                    return found, chosen
            elif identify(file) is Kind.V1_CHECKPOINT and env.path_exists(meta := _meta_of(uri)):
                return find_model(meta, tags, checkpoint, env)
    try:
        model = load_saved_model(uri, tags=tags, env=env)
    except NotFoundError as error:
        if error.filename != uri or tags is not None:
            raise
        # A checkpoint's prefix or folder stands for the .meta file that was saved with it.
        if not env.path_exists(uri + ".meta") and (latest := latest_checkpoint(uri, env=env)):
            uri = latest if is_inside(latest, uri) else uri
        if not uri.endswith(".meta") and env.path_exists(_meta_of(uri)):
            return find_model(_meta_of(uri), None, checkpoint, env)
        raise NotFoundError(
            f"no SavedModel, GraphDef or .meta file at {error.filename}", filename=error.filename
        ) from None
    own = model.variables if isinstance(model.variables, Checkpoint) else None
    return model, own if chosen is None else chosen


def _meta_of(prefix: str) -> str:
    return (shards[1] if (shards := V1_SHARD.fullmatch(prefix)) else prefix) + ".meta"


def _beside(uri: str, env: Env) -> Checkpoint | None:
    index, files = uri.removesuffix(".meta") + ".index", FileSearch(env)
    if file := files.open(index):
        with file:
            return Checkpoint(Index(index, file), env)
    if old := find_v1(uri.removesuffix(".meta"), files):
        return Checkpoint(old, env)
    files.raise_if_denied("a checkpoint", index)
    return None


def home_of(model: SavedModel | GraphFile) -> str:
    return split(model._file if isinstance(model, SavedModel) else model.file)[0]
