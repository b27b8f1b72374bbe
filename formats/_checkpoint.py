"""A checkpoint as a lazy mapping of names to arrays."""

import difflib
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfvfs.formats._coding import Damage
from tfvfs.formats._dtypes import numpy_dtype
from tfvfs.formats._elements import read_numbers, split_strings, split_variants
from tfvfs.formats._index import Entry, Index, Piece
from tfvfs.formats._kinds import Kind, identify
from tfvfs.formats._locate import find_index
from tfvfs.formats._paths import anchored, given
from tfvfs.formats._shards import Shards
from tfvfs.plugins import Env, default_env
from tfvfs.plugins._uri import Uri
from tfvfs.status import (
    AbortedError,
    DataLossError,
    NotFoundError,
    ResourceExhaustedError,
    StatusError,
    UnimplementedError,
)


class TensorNotFoundError(NotFoundError, KeyError):
    """The checkpoint has no tensor of that name."""


def load_checkpoint(uri: Uri, *, env: Env | None = None) -> "Checkpoint":
    """Open a checkpoint. Only its index is read now.

    ``uri`` is its prefix, one of its files, a folder that holds it, or a SavedModel's folder.
    Raises NOT_FOUND if there is none, DATA_LOSS if its index is damaged, INVALID_ARGUMENT for a
    file of another kind, and FAILED_PRECONDITION for a folder of several with no state file.
    """
    env = default_env() if env is None else env
    return Checkpoint(find_index(given(uri), env), env)


class Checkpoint(Mapping[str, NDArray[Any]]):
    """The tensors of one checkpoint, by name, in sorted order. ``load_checkpoint`` makes one.

    Each lookup reads the tensor, checks its checksum and returns a new writable array; ``in``,
    ``len`` and iteration read nothing. Every value belongs to the version that was opened: once
    that is overwritten and out of reach, a lookup raises ABORTED. Threads and forked children may
    share a checkpoint, and it needs no closing.
    """

    def __init__(self, index: Index, env: Env) -> None:
        self._index, self._env = index, env
        self._prefix = index.uri.removesuffix(".index")
        self._anchor = anchored(self._prefix)
        self._shards = Shards(env, self._anchor, index.shards)

    @property
    def prefix(self) -> str:
        """The URI that the names of its files start with."""
        return self._prefix

    def __len__(self) -> int:
        return len(self._index.keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._index.keys)

    def __contains__(self, name: object) -> bool:
        return name in self._index.keys

    # Mapping's comparison would download both sides.
    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"<Checkpoint {self._prefix!r}, {len(self)} tensors>"

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self:
            raise TensorNotFoundError(
                f"no tensor {name!r} in {self._prefix}; {self._suggest(str(name))}",
                filename=self._prefix,
            )
        return self._read(name, self._index.entry(name))

    def get(self, name: str, default: Any = None) -> Any:
        """The tensor, or ``default`` if there is none of that name."""
        # Mapping's would search for similar names only to drop them.
        return self[name] if name in self else default  # noqa: SIM401

    def read_all(self) -> dict[str, NDArray[Any]]:
        """Every tensor, by name."""
        entries = {name: self._index.entry(name) for name in self}
        # In the order of the bytes, so that reading ahead pays.
        places = {name: (e.pieces[0].shard, e.pieces[0].offset) for name, e in entries.items()}
        arrays = {
            name: self._read(name, entries[name]) for name in sorted(self, key=places.__getitem__)
        }
        return {name: arrays[name] for name in self}

    def _suggest(self, wanted: str) -> str:
        part = wanted.removesuffix(":0").lower()
        near = sorted((name for name in self if part in name.lower()), key=len)[:3]
        near = near or difflib.get_close_matches(wanted, self._index.keys)
        if near:
            return f"did you mean {' or '.join(map(repr, near))}?"
        return f"list(checkpoint) or `tfvfs inspect` shows its {len(self)} names"

    def _read(self, name: str, entry: Entry) -> NDArray[Any]:
        dtype = numpy_dtype(entry.dtype)
        if dtype is None:
            raise UnimplementedError(
                f"cannot read tensor {name!r} of {self._prefix}: "
                f"NumPy and the installed ml_dtypes have no type for {entry.dtype}",
                filename=self._prefix,
            )
        pieces = [piece for piece in entry.pieces if piece.size]
        self._check_fit(name, pieces)
        try:
            array = np.empty(entry.shape, dtype)
        except (MemoryError, ValueError) as error:
            raise ResourceExhaustedError(
                f"cannot read tensor {name!r} of {self._prefix}: {error}", filename=self._prefix
            ) from error
        for piece in pieces:
            out = array[piece.region] if entry.shape else array
            with self._reading(name, piece.shard):
                self._read_piece(entry.dtype, piece, out)
        return array

    def _check_fit(self, name: str, pieces: list[Piece]) -> None:
        """Hold the index's claims against the shards, before memory is spent on them."""
        claimed = Counter[int]()
        for piece in pieces:
            claimed[piece.shard] += piece.size
            needed = max(piece.offset + piece.size, claimed[piece.shard])
            with self._reading(name, piece.shard), self._shards.open(piece.shard) as file:
                if needed > file.size:
                    pointer = identify(file) is Kind.LFS_POINTER
                    raise Damage(
                        f"it has {file.size} bytes and needs {needed}"
                        + (f", and looks like {Kind.LFS_POINTER.value}" if pointer else "")
                    )

    def _read_piece(self, dtype: str, piece: Piece, out: NDArray[Any]) -> None:
        def fill(buffer: memoryview) -> None:
            with self._shards.open(piece.shard) as file:
                if file.read_into(piece.offset, buffer) != piece.size:
                    raise Damage("it ends before the tensor does")

        if not out.dtype.hasobject:
            read_numbers(out, fill, piece.checksum, self._index.order)
            return
        data = memoryview(bytearray(piece.size))
        fill(data)
        split = split_strings if dtype == "string" else split_variants
        elements = split(data, math.prod(out.shape), piece.checksum, self._index.order)
        out[...] = np.array(elements, object).reshape(out.shape)

    @contextmanager
    def _reading(self, name: str, shard: int) -> Iterator[None]:
        """Name the file and the tensor in a failure, and tell damage from an overwrite.

        The index in memory has a checksum for every piece, so no byte of a later version gets out.
        """
        try:
            yield
        except (Damage, NotFoundError, AbortedError) as error:
            uri = self._shards.uri(shard)
            start = f"cannot read tensor {name!r}"
            if isinstance(error, AbortedError) or self._was_replaced():
                raise AbortedError(
                    f"{start} from {uri}: the checkpoint was overwritten or deleted after it was "
                    "opened; load it again",
                    filename=uri,
                ) from error
            if isinstance(error, NotFoundError):
                raise NotFoundError(
                    f"{start}: its shard {uri} is missing; copy it beside the .index file",
                    filename=uri,
                ) from error
            raise DataLossError(
                f"{start}: {uri} is damaged or cut short: {error}; "
                "copy it again, or use an earlier checkpoint",
                filename=uri,
            ) from error

    def _was_replaced(self) -> bool:
        uri = self._anchor + ".index"
        try:
            with self._env.new_random_access_file(uri) as file:
                return not self._index.same_as(Index(uri, file))
        except (NotFoundError, AbortedError, DataLossError):
            return True
        except StatusError:
            # This only chooses between two errors, and the first is the one to report.
            return False
