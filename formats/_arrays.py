"""What a caller saves, as NumPy arrays. Whoever has a tensor of PyTorch has imported it."""

import contextlib
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfvfs.formats._dtypes import numpy_dtype
from tfvfs.status import InvalidArgumentError


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def as_array(name: str, value: Any) -> NDArray[Any]:
    if isinstance(value, Mapping):
        raise InvalidArgumentError(
            f"cannot save tensor {name!r}: it is a dict; tfvfs.Run saves a nested state"
        )
    try:
        if is_torch(value):
            return _from_torch(value)
        if np.ma.is_masked(value):
            raise ValueError("its mask would be lost")
        array = np.asarray(value)
        # NumPy's own string types would drop the NULs at the end of a Python string.
        if array.dtype.kind in "SU" and not isinstance(value, np.ndarray):
            return np.array(value, object)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgumentError(f"cannot save tensor {name!r}: {error}") from error
    return array


def type_and_shape(name: str, value: Any) -> tuple[str, tuple[int, ...]]:
    """Those of ``as_array``, without fetching a tensor from an accelerator."""
    dtype = str(getattr(value, "dtype", "")).removeprefix("torch.")
    if dtype.isidentifier() and hasattr(value, "shape") and numpy_dtype(dtype) is not None:
        with contextlib.suppress(RuntimeError):  # A lazy or nested tensor has no shape.
            return dtype, tuple(value.shape)
    array = as_array(name, value)
    return array.dtype.name, array.shape


def _from_torch(tensor: Any) -> NDArray[Any]:
    torch, name = sys.modules["torch"], str(tensor.dtype).removeprefix("torch.")
    if tensor.is_quantized:
        raise TypeError("its scale would be lost; dequantize it, or save that apart")
    if not name.startswith(("bfloat", "float8", "float4")):
        array: NDArray[Any] = tensor.numpy(force=True)
        return array
    # PyTorch does not know ml_dtypes, so the bits cross as integers.
    integers = torch.int16 if name == "bfloat16" else torch.uint8
    array = tensor.detach().resolve_neg().view(integers).numpy(force=True)
    if name.endswith("_x2"):  # Each byte holds two elements.
        pairs = np.stack([array & 15, array >> 4], -1)
        array = pairs.reshape(*array.shape[:-1], 2 * (array.shape or (1,))[-1])
    if (dtype := numpy_dtype(name.removesuffix("_x2"))) is None:
        raise TypeError(f"the installed ml_dtypes has no type for {name}")
    return array.view(dtype)
