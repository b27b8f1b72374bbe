"""Writing tensors as a NumPy ``.npz`` archive that loads without pickle."""

import re
import zipfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tfvfs.cli._tensor_reading import batches, chunks, native_dtype
from tfvfs.formats import Checkpoint
from tfvfs.formats._dtypes import numpy_dtype

# What would leave the folder that the archive is unpacked in, or is not text that a zip keeps.
_UNFIT_NAME = re.compile(r"\A[/\\]|(\A|[/\\])\.\.[/\\]|[\0\ud800-\udfff]")
_MAX_NAME_BYTES = 65535 - len(".npy")
_MAX_PADDING = 1 << 30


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
        with zipfile.ZipFile(file, "w") as archive:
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
