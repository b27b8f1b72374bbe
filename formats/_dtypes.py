"""TensorFlow's element types, and the NumPy dtypes that hold them."""

from typing import Any

import ml_dtypes
import numpy as np

from tfvfs.formats._protos.tensor_pb2 import DataType

_NAMES: dict[int, str] = {
    number: name.removeprefix("DT_").lower() for name, number in DataType.items()
}
_RESPELT = {"float": "float32", "double": "float64", "half": "float16"}


def dtype_name(number: int) -> str:
    """The name that ``tf.DType`` gives the type, which for plain numbers is NumPy's too."""
    name = _NAMES.get(number, f"unknown_{number}").removesuffix("_ref")
    return _RESPELT.get(name, name)


def numpy_dtype(name: str) -> np.dtype[Any] | None:
    """The dtype of arrays of that type, or None if it has none."""
    if name in ("string", "variant"):
        return np.dtype(object)
    try:
        # A quantized type is its integer; the scale is a tensor of its own.
        return np.dtype(getattr(ml_dtypes, name, name.removeprefix("q")))
    except TypeError:
        return None
