"""The values of NumPy, PyTorch and JAX in a state, and generators of random numbers.

A tensor's node names a stored array. That has the tensor's own type if safetensors has it, and is
otherwise its bytes, with one more dimension. Whoever saves a framework's value has imported it.
"""

import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

from tfvfs.formats._dtypes import numpy_dtype
from tfvfs.formats._frameworks import framework, to_jax
from tfvfs.formats._safetensors.header import CODES, PACKED_BITS
from tfvfs.formats._steps.snapshot import Place, Snapshot, refusal

Node = Any
Encode = Callable[[Any, Place], Node]
Decode = Callable[[Node], Any]

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_SPARSE_PARTS = {
    "sparse_coo": ("_indices", "_values"),
    **dict.fromkeys(("sparse_csr", "sparse_bsr"), ("crow_indices", "col_indices", "values")),
    **dict.fromkeys(("sparse_csc", "sparse_bsc"), ("ccol_indices", "row_indices", "values")),
}
_SHARDED = "it lies on several ranks; save it through run.storage_writer"


def encode(value: Any, place: Place, snapshot: Snapshot, inner: Encode) -> Node:
    """None for a value of another kind."""
    if type(value) in (np.ndarray, np.memmap) or isinstance(value, np.generic):
        kind = "numpy scalar" if isinstance(value, np.generic) else "numpy"
        return {"type": kind, **_array(np.asarray(value), place, snapshot, inner)}
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.Array):
        return _jax(jax, value, place, snapshot, inner)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return _torch(torch, value, place, snapshot, inner)
    return (torch and _of_torch(torch, value, place, inner)) or _generator(value, place, inner)


def _is_native(name: str) -> bool:
    return name in CODES and name not in PACKED_BITS


# NumPy and JAX.


def _array(array: NDArray[Any], place: Place, snapshot: Snapshot, inner: Encode) -> Node:
    dtype = array.dtype
    if dtype.hasobject:
        raise refusal(place, "it is an array of Python objects; pass its tolist()")
    tie = (array.ctypes.data, dtype, array.shape, array.strides), array
    if _is_native(dtype.name) and dtype.isnative:
        return {"tensor": snapshot.add(place, array, tie=tie)}
    described = dtype.name if dtype.isbuiltin == 2 else dtype_to_descr(dtype)
    if _dtype(described) != dtype:
        raise refusal(place, f"its type {dtype} cannot be described")
    raw = array[..., None].view(np.uint8) if dtype.itemsize else np.empty((*array.shape, 0), "u1")
    return {"tensor": snapshot.add(place, raw, tie=tie), "dtype": inner(described, place)}


def _dtype(described: Any) -> np.dtype[Any]:
    is_a_name = isinstance(described, str) and described.isidentifier()
    dtype = numpy_dtype(described) if is_a_name else descr_to_dtype(described)
    if dtype is None or dtype.hasobject:
        raise ValueError(f"there is no type {described!r}")
    return dtype


def _make_array(node: Node, stored: NDArray[Any], inner: Decode) -> NDArray[Any]:
    if "dtype" not in node:
        return stored
    dtype, shape = _dtype(inner(node["dtype"])), stored.shape[:-1]
    return stored.view(dtype).reshape(shape) if stored.size else np.zeros(shape, dtype)


def _jax(jax: Any, value: Any, place: Place, snapshot: Snapshot, inner: Encode) -> Node:
    if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        data = inner(jax.random.key_data(value), place)
        return {"type": "jax key", "data": data, "impl": str(jax.random.key_impl(value))}
    try:
        array = np.asarray(value)
    except (RuntimeError, TypeError) as error:
        raise refusal(place, str(error)) from error
    weak = {"weak": True} if value.weak_type else {}
    return {"type": "jax", **_array(array, place, snapshot, inner), **weak}


def _make_jax(node: Node, stored: NDArray[Any], inner: Decode) -> Any:
    made = to_jax(node["tensor"], _make_array(node, stored, inner))
    if not node.get("weak"):
        return made
    weak = framework("jax").numpy.full(made.shape, np.zeros((), made.dtype).item())
    return weak.at[...].set(made) if weak.dtype == made.dtype else made


# PyTorch.


def _short(torch_name: object) -> str:
    return str(torch_name).removeprefix("torch.")


def _torch(torch: Any, value: Any, place: Place, snapshot: Snapshot, inner: Encode) -> Node:
    if (kind := type(value)) not in (torch.Tensor, torch.nn.Parameter):
        is_sharded = kind.__name__ in ("DTensor", "ShardedTensor")
        raise refusal(place, _SHARDED if is_sharded else f"it is a {kind.__name__}, not a Tensor")
    if value.is_meta or value.is_nested or _short(value.layout) not in ("strided", *_SPARSE_PARTS):
        raise refusal(place, "it is a meta, nested or mkldnn tensor; pass a plain one")
    node: Node = {"dtype": _short(value.dtype)}
    node |= {"parameter": True} if kind is torch.nn.Parameter else {}
    node |= {"requires_grad": True} if value.requires_grad else {}
    tensor = value.detach()
    if tensor.is_quantized:
        return {"type": "torch quantized", **node, **_quantized(torch, tensor, place, inner)}
    if (layout := _short(tensor.layout)) in _SPARSE_PARTS:
        parts = inner(_loadable_parts(torch, tensor, place), place)
        facts = {"layout": layout, "shape": list(tensor.shape), "parts": parts}
        is_coalesced = layout == "sparse_coo" and tensor.is_coalesced()
        return {"type": "torch sparse", **node, **facts, "coalesced": is_coalesced}
    if not tensor.is_contiguous():  # A fused optimizer needs its state laid out as the weights are.
        node["strides"] = list(torch.empty_like(tensor, dtype=torch.uint8, device="meta").stride())
    return {"type": "torch", **node, "tensor": _dense(torch, tensor, place, snapshot)}


def _dense(torch: Any, tensor: Any, place: Place, snapshot: Snapshot) -> str:
    name = _short(tensor.dtype)
    memory = tensor.device, tensor.data_ptr(), tensor.is_conj(), tensor.is_neg()
    tie = (*memory, name, tensor.shape, tensor.stride()), tensor
    plain = _as_bits(torch, tensor.resolve_conj().resolve_neg())
    words = np.dtype(_short(plain.dtype))
    host = plain.numpy() if plain.is_cpu else np.broadcast_to(np.zeros((), words), plain.shape)
    source = host.view(_dtype(name)) if _is_native(name) else host[..., None].view(np.uint8)

    def fetch(out: NDArray[Any]) -> None:
        torch.from_numpy(out.reshape(-1).view(words)).view(plain.shape).copy_(plain)

    return snapshot.add(place, source, None if plain.is_cpu else fetch, tie)


def _as_bits(torch: Any, tensor: Any) -> Any:
    """NumPy lacks some types, and PyTorch cannot copy some."""
    size = tensor.element_size()
    return tensor.view(torch.complex128 if size == 16 else getattr(torch, f"int{8 * size}"))


def _torch_dtype(torch: Any, name: str) -> Any:
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise ValueError(f"this PyTorch has no type {name}")
    return dtype


def _make_torch(node: Node, stored: NDArray[Any], inner: Decode) -> Any:
    torch = framework("torch")
    dtype = _torch_dtype(torch, node["dtype"])
    shape = stored.shape if _is_native(node["dtype"]) else stored.shape[:-1]
    if not stored.size:
        return _as_it_was(torch, torch.empty(shape, dtype=dtype), node)
    tensor = torch.from_numpy(stored.reshape(-1).view(np.uint8)).view(dtype).view(shape)
    if "strides" in node:
        bits = _as_bits(torch, tensor)
        tensor = (
            torch.empty_strided(shape, node["strides"], dtype=bits.dtype).copy_(bits).view(dtype)
        )
    return _as_it_was(torch, tensor, node)


def _as_it_was(torch: Any, tensor: Any, node: Node) -> Any:
    if node.get("parameter"):
        return torch.nn.Parameter(tensor, node.get("requires_grad", False))
    return tensor.detach().requires_grad_() if node.get("requires_grad") else tensor


def _checked_sparse(torch: Any, layout: str, parts: list[Any], is_coalesced: bool) -> Any:
    if layout == "sparse_coo":
        return torch.sparse_coo_tensor(*parts, is_coalesced=is_coalesced, check_invariants=True)
    kind = {name: getattr(torch, name) for name in _SPARSE_PARTS}[layout]
    return torch.sparse_compressed_tensor(*parts, layout=kind, check_invariants=True)


def _loadable_parts(torch: Any, tensor: Any, place: Place) -> list[Any]:
    """A load checks the indices, and PyTorch's own product of two matrices leaves them unsorted."""
    layout = _short(tensor.layout)
    parts = [getattr(tensor, name)() for name in _SPARSE_PARTS[layout]]
    try:
        if layout != "sparse_coo" and parts[0].ndim == 1:
            starts, others, values = parts
            order = others.argsort(stable=True)
            order = order[torch.repeat_interleave(starts.diff())[order].argsort(stable=True)]
            parts = [starts, others[order], values[order]]
        is_coalesced = layout == "sparse_coo" and tensor.is_coalesced()
        _checked_sparse(torch, layout, [*parts, tensor.shape], is_coalesced)
    except (RuntimeError, IndexError) as error:
        raise refusal(place, f"its indices are not valid: {error}") from error
    return parts


def _make_sparse(node: Node, stored: None, inner: Decode) -> Any:
    torch, parts = framework("torch"), [*inner(node["parts"]), node["shape"]]
    return _as_it_was(torch, _checked_sparse(torch, node["layout"], parts, node["coalesced"]), node)


def _quantized(torch: Any, tensor: Any, place: Place, inner: Encode) -> Node:
    if (integers := tensor.int_repr()).shape != tensor.shape:
        raise refusal(place, f"{tensor.dtype} is packed; dequantize it")
    if tensor.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
        return {"parts": inner([integers, tensor.q_scale(), tensor.q_zero_point()], place)}
    scales, zeros = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
    return {"parts": inner([integers, scales, zeros, tensor.q_per_channel_axis()], place)}


def _make_quantized(node: Node, stored: None, inner: Decode) -> Any:
    torch, parts = framework("torch"), inner(node["parts"])
    if len(parts) == 3:
        return torch._make_per_tensor_quantized_tensor(*parts)
    return torch._make_per_channel_quantized_tensor(*parts)


def _of_torch(torch: Any, value: Any, place: Place, inner: Encode) -> Node:
    if type(value) is torch.Size:
        return {"type": "torch.Size", "items": list(value)}
    if type(value) in (torch.dtype, torch.device):
        return {"type": f"torch.{type(value).__name__}", "text": _short(value)}
    if type(value) is torch.Generator:
        state = inner(value.get_state(), place)
        return {"type": "torch.Generator", "device": str(value.device), "state": state}
    return None


# Generators.


def _generator(value: Any, place: Place, inner: Encode) -> Node:
    if type(value) is random.Random:
        return {"type": "Random", "state": inner(value.getstate(), place)}
    if type(value) is np.random.RandomState:
        return {"type": "RandomState", "state": inner(value.get_state(legacy=False), place)}
    if type(value) is np.random.Generator and type(value.bit_generator).__name__ in _BIT_GENERATORS:
        seeds = getattr(value.bit_generator.seed_seq, "state", None)  # What spawn goes on from.
        state = {"bits": value.bit_generator.state, "seeds": seeds}
        return {"type": "Generator", "state": inner(state, place)}
    return None


def _bit_generator(state: dict[str, Any], seeds: dict[str, Any] | None = None) -> Any:
    kind = {name: getattr(np.random, name) for name in _BIT_GENERATORS}[state["bit_generator"]]
    return kind(np.random.SeedSequence(**seeds) if seeds else 0)


def _make_generator(node: Node, stored: None, inner: Decode) -> Any:
    state = inner(node["state"])
    if node["type"] == "Random":
        (python := random.Random()).setstate(state)
        return python
    if node["type"] == "RandomState":
        (legacy := np.random.RandomState(_bit_generator(state))).set_state(state)
        return legacy
    if node["type"] == "Generator":
        (bits := _bit_generator(state["bits"], state["seeds"])).state = state["bits"]
        return np.random.Generator(bits)
    return framework("torch").Generator(node["device"]).set_state(state)


MAKERS: dict[str, Callable[[Node, Any, Decode], Any]] = {
    "numpy": _make_array,
    "numpy scalar": lambda node, stored, inner: _make_array(node, stored, inner)[()],
    "jax": _make_jax,
    "jax key": lambda node, _, inner: framework("jax").random.wrap_key_data(
        inner(node["data"]), impl=node["impl"]
    ),
    "torch": _make_torch,
    "torch sparse": _make_sparse,
    "torch quantized": _make_quantized,
    "torch.Size": lambda node, *_: framework("torch").Size(node["items"]),
    "torch.dtype": lambda node, *_: _torch_dtype(framework("torch"), node["text"]),
    "torch.device": lambda node, *_: framework("torch").device(node["text"]),
    **dict.fromkeys(("Random", "RandomState", "Generator", "torch.Generator"), _make_generator),
}
