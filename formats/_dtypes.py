"""TensorFlow's element types, and the NumPy dtypes that hold them."""

import contextlib
import functools
from typing import Any, cast

import numpy as np

from tfvfs.formats._protos.tensor_pb2 import DataType

_NAMES: dict[int, str] = {
    number: name.removeprefix("DT_").lower() for name, number in DataType.items()
}
_RESPELT = {"float": "float32", "double": "float64", "half": "float16"}
# The types that share their NumPy dtype with another. The dtype's metadata tells them apart, so
# that an array is saved as what it was read as.
_MARKED = {"variant": "object"} | {
    name: name.removeprefix("q") for name in ("qint8", "quint8", "qint16", "quint16", "qint32")
}
_MARK = "tensorflow"


class DType(str):
    """TensorFlow's name for an element type. It equals the ``tf.DType`` of that name."""

    __slots__ = ()

    @property
    def name(self) -> str:
        return str(self)

    @property
    def as_numpy_dtype(self) -> type | None:
        dtype = numpy_dtype(self)
        return None if dtype is None else dtype.type


def dtype_name(number: int) -> str:
    """The name that ``tf.DType`` gives the type, which for plain numbers is NumPy's too."""
    name = _NAMES.get(number, f"unknown_{number}").removesuffix("_ref")
    return _RESPELT.get(name, name)


@functools.lru_cache(256)
def numpy_dtype(name: str) -> np.dtype[Any] | None:
    """The dtype of arrays of that type, or None if it has none."""
    if name == "string":
        return np.dtype(object)
    if name in _MARKED:
        # A quantized type is its integer; the scale is a tensor of its own.
        return np.dtype(_MARKED[name], metadata={_MARK: str(name)})
    with contextlib.suppress(TypeError):
        return np.dtype(str(name))
    import ml_dtypes  # Slow to import, and most files do without it.

    return np.dtype(getattr(ml_dtypes, name)) if hasattr(ml_dtypes, name) else None


def dtype_number(dtype: np.dtype[Any]) -> "DataType.ValueType | None":
    """The type that arrays of that dtype are saved as, or None if TensorFlow has none."""
    # TensorFlow's own arrays of a quantized type are records of one field, named for the type.
    if dtype.names and len(dtype.names) == 1:
        mark, plain = dtype.names[0], dtype[0]
    else:
        mark, plain = dtype.metadata.get(_MARK, "") if dtype.metadata else "", dtype
    if _MARKED.get(mark) == plain.name:
        return _NUMBERS[mark]
    return _NUMBERS.get("string" if dtype.kind in "OSUT" else dtype.name)


_NUMBERS = {
    dtype_name(number): cast("DataType.ValueType", number)
    for number, name in _NAMES.items()
    if not name.endswith("_ref")
}
