"""A SavedModel: one of its graphs, with the signatures, functions, variables and assets."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from tfvfs._system import Uri, anchored, given
from tfvfs.formats._checkpoint.index import Index
from tfvfs.formats._checkpoint.reading import Checkpoint
from tfvfs.formats._dtypes import DType, dtype_name
from tfvfs.formats._file_types import Kind, wrong_kind
from tfvfs.formats._graph.graph_def import choose_graph, open_saved_model, read_meta_graphs
from tfvfs.formats._paths import join, split
from tfvfs.formats._protos import model_pb2
from tfvfs.formats._protos.graph_pb2 import FunctionDef, GraphDef
from tfvfs.formats._searching import FileSearch, settled
from tfvfs.plugins import Env, default_env
from tfvfs.status import AbortedError, DataLossError, InvalidArgumentError, NotFoundError

INIT_SIGNATURE = "__saved_model_init_op"
_ASSET_COLLECTION = "saved_model_assets"
LEAVES_FOLDER = re.compile(r"\A([/\\]|[A-Za-z]:)|(\A|[/\\])\.\.([/\\]|\Z)|://|[\0-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output of a signature. An unknown dimension or rank is None.

    A sparse or ragged one has an empty ``name``, and the names of its tensors in ``components``.
    """

    name: str
    dtype: DType
    shape: tuple[int | None, ...] | None
    components: tuple[str, ...] = ()


@dataclass(frozen=True)
class Signature:
    """One way to call a model. The keys are in sorted order."""

    inputs: Mapping[str, TensorInfo]
    outputs: Mapping[str, TensorInfo]
    method_name: str


def load_saved_model(
    uri: Uri, *, tags: str | Iterable[str] | None = None, env: Env | None = None
) -> "SavedModel":
    """Read a SavedModel's graph and the index of its variables.

    ``uri`` is its folder, its file, or a folder of numbered versions, of which the newest is taken.
    ``tags`` picks the graph with exactly those tags; without, it is the only graph or the one
    tagged ``serve``. Raises NOT_FOUND, DATA_LOSS, and INVALID_ARGUMENT for a file of another kind.
    """
    uri, env = given(uri), default_env() if env is None else env
    wanted = None if tags is None else frozenset([tags] if isinstance(tags, str) else tags)
    return settled(env, lambda files: _load(uri, wanted, files))


def _load(uri: str, wanted: frozenset[str] | None, files: FileSearch) -> "SavedModel":
    found = open_saved_model(uri, files)
    if not found and split(uri)[1] and (file := files.open(uri)):
        found = uri, file
    if not found:
        files.raise_if_denied("a SavedModel", uri)
        hint = "; that folder has no saved_model.pb, and no numbered version with one"
        raise NotFoundError(
            f"no SavedModel at {uri}{hint if files.children(uri) else ''}", filename=uri
        )
    file_uri, file = found
    with file:
        kind, graphs, data = read_meta_graphs(file_uri, file, "a SavedModel")
    if kind is not Kind.SAVED_MODEL:
        raise wrong_kind(file_uri, kind, "a SavedModel")
    meta_graph = choose_graph(file_uri, graphs, wanted)
    variables = _open_variables(split(file_uri)[0], meta_graph, files)
    return SavedModel(file_uri, meta_graph, hashlib.sha256(data).digest(), variables, files.env)


def _open_variables(
    folder: str, graph: model_pb2.MetaGraphDef, files: FileSearch
) -> Checkpoint | None:
    if file := files.open(uri := join(folder, "variables/variables.index")):
        with file:
            return Checkpoint(Index(uri, file, files), files.env)
    # A graph with no saver restores nothing, so a denial can hide nothing that it needs.
    if graph.HasField("saver_def"):
        files.raise_if_denied("an index of variables", uri)
    return None


class SavedModel:
    """One graph of a SavedModel, and what goes with it. ``load_saved_model`` makes one.

    It pickles as its URI, its ``Env`` and a fingerprint. The copy reads the graph on first use,
    and raises ABORTED if that is no longer the same.
    """

    def __init__(
        self,
        file_uri: str,
        meta_graph: model_pb2.MetaGraphDef,
        fingerprint: bytes,
        variables: Checkpoint | None,
        env: Env,
    ) -> None:
        folder = split(file_uri)[0] or "."
        self._uri = folder if folder == "/" or folder.endswith("://") else folder.removesuffix("/")
        self._file = anchored(file_uri)
        self._tags = frozenset(meta_graph.meta_info_def.tags)
        self._meta_graph: model_pb2.MetaGraphDef | None = meta_graph
        self._fingerprint, self._variables, self._env = fingerprint, variables, env

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_meta_graph": None}

    def __repr__(self) -> str:
        return f"<SavedModel {self._uri!r}, tags {sorted(self._tags)}>"

    @property
    def uri(self) -> str:
        """The folder that holds the model's file."""
        return self._uri

    @property
    def tags(self) -> frozenset[str]:
        """The tags of the graph that was chosen."""
        return self._tags

    @property
    def meta_graph(self) -> model_pb2.MetaGraphDef:
        """Its ``MetaGraphDef`` message."""
        if self._meta_graph is None:
            self._meta_graph = self._read_again()
        return self._meta_graph

    @property
    def graph_def(self) -> GraphDef:
        """Its ``GraphDef`` message."""
        return self.meta_graph.graph_def

    @property
    def variables(self) -> Mapping[str, NDArray[Any]]:
        """A ``Checkpoint``, or an empty mapping if the model has no ``variables/``."""
        return {} if self._variables is None else self._variables

    @property
    def functions(self) -> dict[str, FunctionDef]:
        """Each ``FunctionDef`` of its library, by name."""
        return {function.signature.name: function for function in self.graph_def.library.function}

    @property
    def signatures(self) -> dict[str, Signature]:
        """The ways to call it, by name."""
        return signatures_of(self.meta_graph)

    @property
    def assets(self) -> dict[str, str]:
        """The URI of each asset, by its file name. DATA_LOSS if one lies outside ``assets/``."""
        folder = join(split(self._file)[0], "assets")
        try:
            names = sorted(asset.filename for asset in asset_files(self.meta_graph))
        except DecodeError as error:
            raise DataLossError(
                f"the list of assets in {self._file} is damaged; copy or export it again",
                filename=self._file,
            ) from error
        for name in names:
            if LEAVES_FOLDER.search(name) or join(folder, name) == folder:
                raise DataLossError(
                    f"{self._file} lists the asset {name[:200]!r}, which is not the name of a file "
                    "inside assets/; export it again",
                    filename=self._file,
                )
        return {name: join(folder, name) for name in names}

    def _read_again(self) -> model_pb2.MetaGraphDef:
        changed = AbortedError(
            f"{self._file} was overwritten or deleted after it was loaded; load it again",
            filename=self._file,
        )
        try:
            with self._env.new_random_access_file(self._file) as file:
                _, graphs, data = read_meta_graphs(self._file, file, "a SavedModel")
        except (NotFoundError, DataLossError, InvalidArgumentError) as error:
            if isinstance(error, InvalidArgumentError) and error.filename != self._file:
                raise
            raise changed from error
        if hashlib.sha256(data).digest() != self._fingerprint:
            raise changed
        return choose_graph(self._file, graphs, self._tags)


def asset_files(graph: model_pb2.MetaGraphDef) -> list[model_pb2.AssetFileDef]:
    """Each asset's file name and the tensor that takes its path. Older models use a collection."""
    if graph.asset_file_def or _ASSET_COLLECTION not in graph.collection_def:
        return list(graph.asset_file_def)
    packed = graph.collection_def[_ASSET_COLLECTION].any_list.value
    return [model_pb2.AssetFileDef.FromString(asset.value) for asset in packed]


def signatures_of(graph: model_pb2.MetaGraphDef) -> dict[str, Signature]:
    return {
        name: Signature(
            tensor_infos(stored.inputs), tensor_infos(stored.outputs), stored.method_name
        )
        for name, stored in sorted(graph.signature_def.items())
        if name != INIT_SIGNATURE
    }


def tensor_infos(stored: Mapping[str, model_pb2.TensorInfo]) -> dict[str, TensorInfo]:
    infos = {}
    for key in sorted(stored):
        info = stored[key]
        shape = tuple(dim.size if dim.size >= 0 else None for dim in info.tensor_shape.dim)
        known = info.HasField("tensor_shape") and not info.tensor_shape.unknown_rank
        components = () if info.name else tuple(component_names(info))
        infos[key] = TensorInfo(
            info.name, DType(dtype_name(info.dtype)), shape if known else None, components
        )
    return infos


def component_names(info: model_pb2.TensorInfo) -> Iterator[str]:
    if info.name:
        yield info.name
    elif info.HasField("coo_sparse"):
        yield info.coo_sparse.indices_tensor_name
        yield info.coo_sparse.values_tensor_name
        yield info.coo_sparse.dense_shape_tensor_name
    for component in info.composite_tensor.components:
        yield from component_names(component)
