"""Attributes as kernels get them.

int, float and bool are Python's; a string is ``str`` (``surrogateescape`` keeps any bytes); a list
is a tuple; a type is a NumPy dtype (``object`` for strings), or the text "resource" or "variant"; a
shape is a ``Shape``; a tensor is a read-only array; a function is a ``FunctionRef``.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfvfs.formats._internal import Damage, dtype_name, numpy_dtype, tensor_to_array
from tfvfs.formats.protos import AttrValue, NameAttrList, TensorProto, TensorShapeProto
from tfvfs.runtime._values import Array, Shape, frozen
from tfvfs.status import InvalidArgumentError, UnimplementedError


@dataclass(frozen=True)
class FunctionRef:
    """A function of the library, with the values of the attributes that its body leaves open."""

    name: str
    attrs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> tuple[str, str]:
        return self.name, repr(sorted(self.attrs.items())) if self.attrs else ""


def decode(attr: Any, bound: Mapping[str, Any] | None = None) -> Any:
    """The value of an ``AttrValue``, or of a caller's attribute. ``bound`` fills placeholders."""
    if not isinstance(attr, AttrValue):
        return _given(attr)
    kind = attr.WhichOneof("value")
    if kind is None:
        return ()
    if kind == "placeholder":
        if not bound or attr.placeholder not in bound:
            raise InvalidArgumentError(f"the call gives no attribute {attr.placeholder!r}")
        return decode(bound[attr.placeholder])
    if kind != "list":
        return _item(kind, getattr(attr, kind), bound)
    return tuple(
        _item(stored.name, item, bound)
        for stored, items in attr.list.ListFields()
        for item in items
    )


def _given(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_given, value))
    if isinstance(value, type):
        return np.dtype(object if value in (bytes, str) else value)
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return value.item() if isinstance(value, np.generic) else value


def _item(kind: str, value: Any, bound: Mapping[str, Any] | None) -> Any:
    if kind == "s":
        return value.decode(errors="surrogateescape")
    if kind == "type":
        return decode_type(value)
    if kind == "shape":
        return decode_shape(value)
    if kind == "tensor":
        return decode_tensor(value)
    return _function(value, bound) if kind == "func" else value


def decode_type(number: int) -> Any:
    name = dtype_name(number)
    return name if name in ("resource", "variant") or (d := numpy_dtype(name)) is None else d


def decode_shape(shape: TensorShapeProto) -> Shape:
    if shape.unknown_rank:
        return None
    return tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)


def decode_tensor(tensor: TensorProto) -> Array:
    if (name := dtype_name(tensor.dtype)) in ("resource", "variant"):
        raise UnimplementedError(f"a constant of the type {name} is not supported")
    try:
        return frozen(tensor_to_array(tensor))
    except Damage as error:
        raise InvalidArgumentError(str(error)) from None


def _function(stored: NameAttrList, bound: Mapping[str, Any] | None) -> FunctionRef:
    attrs = {name: decode(a, bound) for name, a in stored.attr.items() if not name.startswith("_")}
    return FunctionRef(stored.name, attrs)


def raw(text: str) -> bytes:
    """The bytes of a string attribute."""
    return text.encode(errors="surrogateescape")
