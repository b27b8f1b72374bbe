"""Writing tensors as a NumPy ``.npz`` archive that loads without pickle, or as safetensors."""

import re
import zipfile
from collections import Counter
from collections.abc import Callable
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tfvfs._system import without_seek
from tfvfs.formats._checkpoint.reading import Checkpoint, load_checkpoint
from tfvfs.formats._dtypes import numpy_dtype
from tfvfs.formats._inspect.tensors import Progress, batches, chunks, native_dtype
from tfvfs.formats._safetensors.elements import write_elements
from tfvfs.formats._safetensors.header import CODES, build_header, objection
from tfvfs.formats._safetensors.reading import ONE_SHARD, is_shard
from tfvfs.plugins import Env
from tfvfs.status import InvalidArgumentError

# What would leave the folder that the archive is unpacked in, or is not text that a zip keeps.
_UNFIT_NAME = re.compile(r"\A[/\\]|(\A|[/\\])\.\.[/\\]|[\0\ud800-\udfff]")
_MAX_NAME_BYTES = 65535 - len(".npy")
_MAX_PADDING = 1 << 30


def export_tensors(
    env: Env, uri: str, target: str, skip_unsupported: bool, progress: Progress
) -> list[str]:
    """Writes ``target`` whole or not at all, and says what was left out or converted."""
    suffix = "." + target.lower().rpartition(".")[2]
    checkpoint = load_checkpoint(uri, env=env)
    layout = Npz(checkpoint) if suffix == ".npz" else Safetensors(checkpoint)
    objections = {name: cause for name in checkpoint if (cause := layout.objection(name))}
    if objections and not skip_unsupported:
        named = [f"{name!r} ({cause})" for name, cause in list(objections.items())[:3]]
        more = f" and {len(objections) - len(named):,} more" * (len(objections) > len(named))
        raise InvalidArgumentError(
            f"{suffix} cannot hold {', '.join(named)}{more}; --skip-unsupported exports the rest"
        )
    names = [name for name in checkpoint if name not in objections]
    with env.open(target, "wb") as file, progress(len(names), "tensor") as bar:
        layout.write(file, names, bar.advance)

    notes = [f"left out {name!r}: {cause}" for name, cause in objections.items()]
    if suffix == ".npz" and (metadata := checkpoint.metadata):
        notes.append(f"left out the metadata {sorted(metadata)}: .npz has no place for it")
    if is_shard(checkpoint.prefix):
        notes.append(ONE_SHARD)
    old = {name: checkpoint._index.entry(name).dtype for name in names}
    changes = Counter((old[n], layout.dtype(n).name) for n in names if old[n] != "string")
    return notes + [
        f"{suffix} has no {was}: wrote {count:,} tensor{'s' * (count > 1)} as {now}, "
        "value for value"
        for (was, now), count in changes.items()
        if was != now
    ]


class Npz:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    def objection(self, name: str) -> str | None:
        """Why the tensor would not come back as it is, if it would not."""
        entry = self._checkpoint._index.entry(name)
        if _UNFIT_NAME.search(name) or len(name.encode()) > _MAX_NAME_BYTES:
            return "its name is not safe in a zip archive"
        if name.endswith(".npy") and name.removesuffix(".npy") in self._checkpoint:
            return "NumPy would give another tensor for its name"
        if entry.dtype == "variant" or numpy_dtype(entry.dtype) is None:
            return f"its type is {entry.dtype}"
        if entry.dtype == "string":
            strings = self._checkpoint[name].reshape(-1)
            if any(string.endswith(b"\0") for string in strings):
                return "NumPy would drop the NUL that ends one of its strings"
            if _width(strings) * strings.size - entry.size > _MAX_PADDING:
                return "padding its strings to one length would take over 1 GiB"
        return None

    def dtype(self, name: str) -> np.dtype[Any]:
        """The type that a tensor of numbers is written as."""
        return native_dtype(np.dtype(numpy_dtype(self._checkpoint._index.entry(name).dtype)))

    def write(self, file: IO[bytes], names: list[str], advance: Callable[[int], None]) -> None:
        with zipfile.ZipFile(without_seek(file), "w") as archive:
            for batch in batches(self._checkpoint, names):
                self._add(archive, batch)
                advance(len(batch))

    def _add(self, archive: zipfile.ZipFile, names: list[str]) -> None:
        for name, array in self._checkpoint.read_all(names).items():
            dtype = np.dtype(f"S{_width(array)}") if array.dtype.hasobject else self.dtype(name)
            header = {"descr": dtype.str, "fortran_order": False, "shape": array.shape}
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header)
                for chunk in chunks(array):
                    member.write(chunk.astype(dtype, copy=False).view(np.uint8).data)


def _width(strings: NDArray[Any]) -> int:
    return max(map(len, strings.reshape(-1)), default=0) or 1


class Safetensors:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    def objection(self, name: str) -> str | None:
        """Why the tensor would not come back as it is, if it would not."""
        entry = self._checkpoint._index.entry(name)
        is_number = (stored := numpy_dtype(entry.dtype)) is not None and not stored.hasobject
        return objection(name, self.dtype(name).name if is_number else entry.dtype, entry.shape)

    def dtype(self, name: str) -> np.dtype[Any]:
        """The type that a tensor of numbers is written as."""
        dtype = np.dtype(numpy_dtype(self._checkpoint._index.entry(name).dtype))
        return dtype if dtype.name in CODES else native_dtype(dtype)

    def write(self, file: IO[bytes], names: list[str], advance: Callable[[int], None]) -> None:
        entries = self._checkpoint._entries()
        tensors = {name: (self.dtype(name).name, entries[name].shape) for name in names}
        header, names = build_header(tensors, self._checkpoint.metadata)
        file.write(header)
        for batch in batches(self._checkpoint, names):
            self._add(file, batch)
            advance(len(batch))

    def _add(self, file: IO[bytes], names: list[str]) -> None:
        for name, array in self._checkpoint.read_all(names).items():
            for chunk in chunks(array):
                write_elements(chunk.astype(self.dtype(name), copy=False), file)
