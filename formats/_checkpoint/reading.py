"""A checkpoint as a lazy mapping of names to arrays."""

import difflib
import operator
from collections.abc import ItemsView, Iterable, Iterator, Mapping, ValuesView
from typing import Any, Literal

from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from tfvfs._system import RetryingMap, Uri, given
from tfvfs.formats import _frameworks as frameworks
from tfvfs.formats._checkpoint.bundle import Bundle
from tfvfs.formats._checkpoint.index import Entry, Index
from tfvfs.formats._checkpoint.locate import find_index
from tfvfs.formats._checkpoint.pinned import PinnedFiles
from tfvfs.formats._dtypes import DType
from tfvfs.formats._protos.bundle_pb2 import TrackableObjectGraph
from tfvfs.plugins import Env, default_env
from tfvfs.status import DataLossError, InvalidArgumentError, NotFoundError, OutOfRangeError

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


class TensorNotFoundError(NotFoundError, KeyError):
    """The checkpoint has no tensor of that name."""


def load_checkpoint(uri: Uri, *, env: Env | None = None) -> "Checkpoint":
    """Open a checkpoint. Only its index is read now.

    ``uri`` is its prefix, one of its files, a folder that holds it, a SavedModel's folder, or a
    folder of numbered SavedModels. It may also be safetensors, a V1 checkpoint, a Run or its step.
    Raises NOT_FOUND if there is none, DATA_LOSS if its index is damaged, INVALID_ARGUMENT for a
    file of another kind, and FAILED_PRECONDITION for a folder of several with no state file.
    """
    env = default_env() if env is None else env
    return Checkpoint(find_index(given(uri), env), env)


class Checkpoint(Mapping[str, NDArray[Any]]):
    """The tensors of one checkpoint, by name, in sorted order. ``load_checkpoint`` makes one.

    Each lookup reads the tensor, checks its checksum (plain safetensors has none) and returns a new
    writable array; ``in``, ``len`` and iteration read nothing.

    Every value belongs to the version that was opened: once that is overwritten and out of reach,
    a lookup raises ABORTED. Threads and forked children may share a checkpoint, and it needs no
    closing. It pickles as its URI, its ``Env`` and a fingerprint of that version.
    """

    def __init__(self, index: Index | PinnedFiles, env: Env) -> None:
        self._bundle = index if isinstance(index, PinnedFiles) else Bundle(index, env)

    @property
    def _index(self) -> Index | PinnedFiles:
        return self._bundle.index

    @property
    def prefix(self) -> str:
        """The URI that the names of its files start with, or that of safetensors or its index."""
        return self._bundle.prefix

    @property
    def metadata(self) -> dict[str, str]:
        """A copy of safetensors' ``__metadata__``, from all its shards. Other formats have none."""
        return self._index.metadata() if isinstance(self._index, PinnedFiles) else {}

    def __len__(self) -> int:
        return len(self._index.keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._index.keys)

    def __contains__(self, name: object) -> bool:
        return name in self._index.keys

    def values(self) -> ValuesView[NDArray[Any]]:
        return _Values(self)

    def items(self) -> ItemsView[str, NDArray[Any]]:
        return _Items(self)

    # Mapping's comparison would download both sides.
    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"<Checkpoint {self.prefix!r}, {len(self)} tensors>"

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._bundle.read([self._known(name)])[name]

    def get(self, name: str, default: Any = None) -> Any:
        """The tensor, or ``default`` if there is none of that name."""
        # Mapping's would search for similar names only to drop them.
        return self[name] if name in self else default  # noqa: SIM401

    def read_all(
        self,
        names: Iterable[str] | None = None,
        *,
        framework: Literal["numpy", "torch", "jax"] = "numpy",
    ) -> dict[str, Any]:
        """Every tensor, or those of ``names``, fetched in parallel and with neighbours together.

        Tensors of PyTorch or JAX use the memory that was read into. Strings stay NumPy's.
        """
        if isinstance(names, str):
            raise InvalidArgumentError("read_all takes a list of names; checkpoint[name] reads one")
        if framework not in ("numpy", "torch", "jax"):
            raise InvalidArgumentError(f'framework is "numpy", "torch" or "jax", not {framework!r}')
        frameworks.framework(framework)  # If it is missing, nothing is downloaded.
        arrays = self._bundle.read(self if names is None else map(self._known, names))
        for name, array in arrays.items() if framework != "numpy" else ():
            convert = frameworks.to_torch if framework == "torch" else frameworks.to_jax
            arrays[name] = array if array.dtype.hasobject else convert(name, array)
        return arrays

    def read_rows(self, name: str, start: int, stop: int) -> NDArray[Any]:
        """``self[name][start:stop]``, without fetching the other rows of a tensor of numbers.

        A checksum covers a whole tensor or partition, so that of one read in part is not checked.
        Raises OUT_OF_RANGE unless ``0 <= start <= stop <= rows``.
        """
        entry = self._index.entry(self._known(name))
        start, stop = operator.index(start), operator.index(stop)
        if not entry.shape:
            raise InvalidArgumentError(f"tensor {name!r} of {self.prefix} is a scalar: no rows")
        if not 0 <= start <= stop <= entry.shape[0]:
            raise OutOfRangeError(
                f"cannot read rows {start}:{stop} of tensor {name!r}: it has {entry.shape[0]}",
                filename=self.prefix,
            )
        return self._bundle.read_rows(name, entry, start, stop)

    @property
    def variable_names(self) -> dict[str, str]:
        """For each key that the object graph gives one, the name of its variable.

        Empty for a checkpoint without an object graph, whose keys are the names.
        """
        if OBJECT_GRAPH not in self:
            return {}
        stored = self.get_tensor(OBJECT_GRAPH)
        try:
            if not isinstance(stored, bytes):
                raise DecodeError("it is not one string")
            graph = TrackableObjectGraph.FromString(stored)
        except (DecodeError, UnicodeDecodeError) as error:
            raise DataLossError(
                f"the object graph of {self.prefix} does not parse; its tensors can still be read",
                filename=self.prefix,
            ) from error
        found = {a.checkpoint_key: a.full_name for node in graph.nodes for a in node.attributes}
        return {key: found[key] for key in self if found.get(key)}

    # The methods of TensorFlow's CheckpointReader.

    def has_tensor(self, name: str | bytes) -> bool:
        """Whether there is a tensor of that name."""
        return _text(name) in self

    def get_tensor(self, name: str | bytes) -> Any:
        """As a lookup, but a scalar is a NumPy scalar or ``bytes``."""
        array = self[_text(name)]
        return array if array.ndim else array[()]

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        """The shape of each tensor. No values are read."""
        return {name: list(entry.shape) for name, entry in self._entries().items()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        """Each type is a string with ``name`` and ``as_numpy_dtype``, equal to its ``tf.DType``."""
        return {name: DType(entry.dtype) for name, entry in self._entries().items()}

    def _entries(self) -> dict[str, Entry]:
        if isinstance(index := self._index, PinnedFiles):
            index.fetch_entries(self)
        return {name: index.entry(name) for name in self}

    def _known(self, name: str) -> str:
        if name not in self:
            raise TensorNotFoundError(
                f"no tensor {name!r} in {self.prefix}; {self._suggest(str(name))}",
                filename=self.prefix,
            )
        return name

    def _suggest(self, wanted: str) -> str:
        part = wanted.removesuffix(":0").lower()
        near = sorted((name for name in self if part in name.lower()), key=len)[:3]
        near = near or difflib.get_close_matches(wanted, self._index.keys)
        if near:
            return f"did you mean {' or '.join(map(repr, near))}?"
        return f"list(checkpoint) or `tfvfs inspect` shows its {len(self)} names"


class _Values(ValuesView[NDArray[Any]]):
    _mapping: Checkpoint

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return RetryingMap(self._mapping.__getitem__, self._mapping)


class _Items(ItemsView[str, NDArray[Any]]):
    _mapping: Checkpoint

    def __iter__(self) -> Iterator[tuple[str, NDArray[Any]]]:
        return RetryingMap(lambda name: (name, self._mapping[name]), self._mapping)


def _text(name: str | bytes) -> str:
    return name.decode(errors="surrogateescape") if isinstance(name, bytes) else name


def index_of(checkpoint: Checkpoint) -> Index | PinnedFiles:
    return checkpoint._index
