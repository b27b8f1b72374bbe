"""NumPy arrays as tensors of PyTorch or JAX, in the same memory. Each is imported on demand."""

import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfvfs.status import FailedPreconditionError, UnimplementedError


def framework(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise UnimplementedError(f"these tensors need {name}: pip install {name}") from error


def to_torch(name: str, array: NDArray[Any]) -> Any:
    torch, kind = framework("torch"), array.dtype.name
    if array.dtype.type.__module__ == "numpy":
        return torch.from_numpy(array)
    if kind == "float4_e2m1fn" and array.ndim and array.shape[-1] % 2 == 0:  # Two to a byte.
        bits = array.view(np.uint8)
        array, kind = bits[..., ::2] | bits[..., 1::2] << 4, f"{kind}_x2"
    if "float" not in kind or not hasattr(torch, kind):
        raise UnimplementedError(f"PyTorch has no type for tensor {name!r}, which is {kind}")
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, kind))


def to_jax(name: str, array: NDArray[Any]) -> Any:
    jax = framework("jax")
    if (dtype := jax.dtypes.canonicalize_dtype(array.dtype)) != array.dtype:
        with np.errstate(all="ignore"):
            narrow = array.astype(dtype)
        if not np.array_equal(narrow, array, equal_nan=True):
            raise FailedPreconditionError(
                f"JAX would change tensor {name!r} from {array.dtype} to {dtype}, which cannot "
                'hold its values; call jax.config.update("jax_enable_x64", True) first'
            )
        array = narrow
    return jax.device_put(array)
