"""A TensorProto as a NumPy array."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfvfs.formats._coding import Damage
from tfvfs.formats._dtypes import dtype_name, numpy_dtype
from tfvfs.formats._protos.tensor_pb2 import TensorProto

MAX_RANK = 32

_FIELDS = {
    "float32": "float_val",
    "float64": "double_val",
    "int64": "int64_val",
    "uint32": "uint32_val",
    "uint64": "uint64_val",
    "bool": "bool_val",
}


def tensor_to_array(tensor: TensorProto) -> NDArray[Any]:
    """The values, perhaps read-only. One value that fills a shape takes the memory of one."""
    name = dtype_name(tensor.dtype)
    dtype = numpy_dtype(name) if name != "variant" else None
    if dtype is None:
        raise Damage(f"a tensor has the type {name}, which has no array form")
    shape = [dimension.size for dimension in tensor.tensor_shape.dim]
    count = math.prod(shape)
    if len(shape) > MAX_RANK or min(shape, default=0) < 0 or math.prod(filter(None, shape)) >> 56:
        raise Damage(f"a tensor has the impossible shape {shape[: MAX_RANK + 1]}")
    if content := tensor.tensor_content:
        if dtype.hasobject or len(content) != count * dtype.itemsize:
            raise Damage(f"a {name} tensor of shape {shape} has {len(content)} bytes")
        return np.frombuffer(content, dtype).reshape(shape)
    values = listed_values(tensor, name, dtype)
    if len(values) > count:
        raise Damage(f"a tensor of shape {shape} has {len(values)} values")
    if len(values) == count:
        return values.reshape(shape)
    # The last value stands for all that follow it.
    if not len(values):
        values = np.full(1, b"", object) if dtype.hasobject else np.zeros(1, dtype)
    if len(values) == 1:
        return np.broadcast_to(values.reshape(()), shape)
    if count * dtype.itemsize > 2 << 30:
        raise Damage(f"a tensor of {len(values)} values claims the shape {shape}, over 2 GiB")
    return np.pad(values, (0, count - len(values)), "edge").reshape(shape)


def listed_values(tensor: TensorProto, name: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    if name == "string":
        return np.array(list(tensor.string_val), object)
    if name in ("float16", "bfloat16"):
        return np.array(tensor.half_val, np.int32).astype(np.uint16).view(dtype)
    if name.startswith(("float8", "float4")):
        return np.frombuffer(tensor.float8_val, dtype)
    if dtype.kind == "c":
        parts = tensor.scomplex_val if name == "complex64" else tensor.dcomplex_val
        if len(parts) % 2:
            raise Damage("a complex tensor has half a value")
        return np.array(parts, np.finfo(dtype).dtype).view(dtype)
    if name in _FIELDS:
        return np.array(getattr(tensor, _FIELDS[name]), dtype)
    return np.array(tensor.int_val, np.int32).astype(dtype)
