"""A nested state as JSON and named arrays, and back. Nothing that is stored is ever run.

None, a bool, text, a list, a finite float and an integer under 2**63 stand as themselves. Any other
value is an object whose ``type`` is a key of ``_MAKERS`` or of ``leaves.MAKERS``.
"""

import collections
import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfvfs.formats._steps import leaves
from tfvfs.formats._steps.snapshot import Place, Snapshot, refusal

_DEEPEST = 64
_LONGEST_INLINE = 256
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")  # JSON reads it as one character.
_SEQUENCES = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_DICTS = {kind.__name__: kind for kind in (dict, collections.OrderedDict, collections.Counter)}
_FACTORIES = {kind.__name__: kind for kind in (dict, list, set, int, float, str, bool)}

Node = Any


class Encoder:
    """``other(value)`` gives a call that makes the bytes of a FileSet, or None for other values."""

    def __init__(self, other: Callable[[object], Callable[[], bytes] | None]) -> None:
        self.snapshot, self._other = Snapshot(), other

    def encode(self, value: Any, place: Place = ()) -> Node:
        kind = type(value)
        if kind is str and not value.isascii() and _SURROGATE_PAIR.search(value):
            return {"type": "str", "hex": value.encode(errors="surrogatepass").hex()}
        if value is None or kind in (bool, str):
            return value
        if kind is int:
            return value if abs(value) < 1 << 63 else {"type": "int", "hex": hex(value)}
        if kind is float:
            return value if math.isfinite(value) else {"type": "float", "text": repr(value)}
        if len(place) > _DEEPEST:
            raise refusal(place[:8], f"it holds itself, or is nested over {_DEEPEST} deep")
        if kind is list:
            return self._items(value, place)
        if node := self._container(value, place) or self._scalar(value, place):
            return node
        if node := leaves.encode(value, place, self.snapshot, self.encode):
            return node
        if content := self._other(value):
            return {"type": "FileSet", "tensor": self.snapshot.add_later(place, content)}
        advice = "pass its state_dict()" if hasattr(value, "state_dict") else _CONVERT
        raise refusal(place, f"it is a {kind.__module__}.{kind.__qualname__}; {advice}")

    def _items(self, values: Iterable[Any], place: Place) -> list[Node]:
        return [self.encode(value, (*place, at)) for at, value in enumerate(values)]

    def _pairs(self, mapping: Mapping[Any, Any], place: Place) -> list[Node]:
        return [
            [self.encode(key, (*place, key)), self.encode(value, (*place, key))]
            for key, value in list(mapping.items())
        ]

    def _container(self, value: Any, place: Place) -> Node:
        kind, name = type(value), type(value).__name__
        if kind in _SEQUENCES.values():
            return {"type": name, "items": self._items(value, place)}
        if kind in _DICTS.values():
            node = {"type": name, "pairs": self._pairs(value, place)}
            if hasattr(value, "_metadata"):  # PyTorch's modules keep their versions there.
                node["metadata"] = self.encode(value._metadata, (*place, "_metadata"))
            return node
        if kind is collections.defaultdict:
            if (factory := value.default_factory) not in (None, *_FACTORIES.values()):
                raise refusal(place, "its default_factory is code; pass dict(...) of it")
            pairs = self._pairs(value, place)
            return {"type": name, "pairs": pairs, "factory": factory and factory.__name__}
        if kind is collections.deque:
            return {"type": name, "items": self._items(value, place), "maxlen": value.maxlen}
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            pairs = self._pairs(dict(zip(kind._fields, value, strict=True)), place)
            home = {"module": kind.__module__, "name": kind.__qualname__}
            return {"type": "namedtuple", "pairs": pairs, **home}
        return None

    def _scalar(self, value: Any, place: Place) -> Node:
        kind, name = type(value), type(value).__name__
        if kind is complex:
            return {"type": name, "items": self._items((value.real, value.imag), place)}
        if kind is range:
            return {
                "type": name,
                "items": self._items((value.start, value.stop, value.step), place),
            }
        if kind in (bytes, bytearray) and len(value) <= _LONGEST_INLINE:
            return {"type": name, "hex": value.hex()}
        if kind in (bytes, bytearray):
            return {"type": name, "tensor": self.snapshot.add(place, np.frombuffer(value, "u1"))}
        return None


_CONVERT = "convert it to dicts, lists, tuples, tensors, numbers, text or bytes"


class Decoder:
    """``other`` makes a FileSet of its bytes."""

    def __init__(self, arrays: dict[str, NDArray[Any]], other: Callable[[bytes], object]) -> None:
        self.arrays, self.other = arrays, other
        self._made: dict[str, object] = {}

    def decode(self, node: Node) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        if node["type"] in _MAKERS:
            return _MAKERS[node["type"]](self, node)
        if "tensor" not in node:
            return leaves.MAKERS[node["type"]](node, None, self.decode)
        if (key := repr(node)) not in self._made:  # Tied weights come back tied.
            array = self.arrays[node["tensor"]]
            self._made[key] = leaves.MAKERS[node["type"]](node, array, self.decode)
        return self._made[key]


def _dict(decoder: Decoder, node: Node) -> Any:
    made: Any = _DICTS[node["type"]](dict(decoder.decode(node["pairs"])))
    if "metadata" in node:
        made._metadata = decoder.decode(node["metadata"])
    return made


def _namedtuple(decoder: Decoder, node: Node) -> Any:
    """Of its own class if the program has that, with the same fields. No module is imported."""
    fields = dict(decoder.decode(node["pairs"]))
    kind: Any = sys.modules.get(node["module"])
    for name in node["name"].split("."):
        kind = getattr(kind, "__dict__", {}).get(name)
    is_tuple = isinstance(kind, type) and issubclass(kind, tuple)
    if not (is_tuple and getattr(kind, "_fields", None) == tuple(fields)):
        new_class: Any = collections.namedtuple
        kind = new_class(node["name"].rpartition(".")[2], fields, rename=True)
    return tuple.__new__(kind, fields.values())


def _bytes(decoder: Decoder, node: Node) -> bytes:
    return bytes.fromhex(node["hex"]) if "hex" in node else decoder.arrays[node["tensor"]].tobytes()


_MAKERS: dict[str, Callable[[Decoder, Node], Any]] = {
    **dict.fromkeys(_SEQUENCES, lambda d, node: _SEQUENCES[node["type"]](d.decode(node["items"]))),
    **dict.fromkeys(_DICTS, _dict),
    "defaultdict": lambda d, node: collections.defaultdict(
        _FACTORIES.get(node["factory"]), d.decode(node["pairs"])
    ),
    "deque": lambda d, node: collections.deque(d.decode(node["items"]), node["maxlen"]),
    "namedtuple": _namedtuple,
    "int": lambda d, node: int(node["hex"], 16),
    "str": lambda d, node: bytes.fromhex(node["hex"]).decode(errors="surrogatepass"),
    "float": lambda d, node: float(node["text"]),
    "complex": lambda d, node: complex(*d.decode(node["items"])),
    "range": lambda d, node: range(*d.decode(node["items"])),
    "bytes": _bytes,
    "bytearray": lambda d, node: bytearray(_bytes(d, node)),
    "FileSet": lambda d, node: d.other(_bytes(d, node)),
}
