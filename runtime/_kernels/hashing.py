"""Hashing strings into buckets, bit for bit as TensorFlow does, and crossing features."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tfvfs.runtime._kernels.strings import each
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array
from tfvfs.status import InvalidArgumentError

_MASK = (1 << 64) - 1
_MURMUR = 0xC6A4A7935BD1E995


def _fingerprinter() -> Callable[[bytes], int]:
    import farmhash

    fingerprint: Callable[[bytes], int] = farmhash.fingerprint64
    return fingerprint


def _buckets(x: Array, count: int, hashed: Callable[[bytes], int]) -> Array:
    if count < 1:
        raise InvalidArgumentError(f"there cannot be {count} buckets")
    return each(lambda text: hashed(text) % count, np.int64, x)


def _mix(value: int) -> int:
    value = value * _MURMUR & _MASK
    return (value ^ value >> 47) * _MURMUR & _MASK


def _murmur(text: bytes) -> int:
    """MurmurHash64A, with TensorFlow's seed."""
    state = 0xDECAFCAFFE ^ len(text) * _MURMUR & _MASK
    for at in range(0, len(text), 8):
        word = int.from_bytes(text[at : at + 8], "little")
        state = (state ^ (_mix(word) if at + 8 <= len(text) else word)) * _MURMUR & _MASK
    state = (state ^ state >> 47) * _MURMUR & _MASK
    return state ^ state >> 47


@kernel("StringToHashBucket")
def bucket(x: Array, *, num_buckets: int) -> Array:
    return _buckets(x, num_buckets, _murmur)


@kernel("StringToHashBucketFast")
def fast_bucket(x: Array, *, num_buckets: int) -> Array:
    return _buckets(x, num_buckets, _fingerprinter())


@kernel("StringToHashBucketStrong")
def strong_bucket(x: Array, *, num_buckets: int, key: tuple[int, int]) -> Array:
    from siphash24 import siphash24

    secret = b"".join((half & _MASK).to_bytes(8, "little") for half in key)
    return _buckets(x, num_buckets, lambda text: siphash24(text, key=secret).intdigest() & _MASK)


def _combined(first: int, second: int) -> int:
    state = ((first ^ _MURMUR) ^ _mix(second)) * _MURMUR & _MASK
    state = (state ^ state >> 47) * _MURMUR & _MASK
    return state ^ state >> 47


@kernel(
    "SparseCross",
    outputs="output_indices output_values output_shape",
    ignores="dense_types out_type internal_type",
)
def cross(
    *inputs: Array,
    sparse_types: tuple[Any, ...],
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
) -> tuple[Array, Array, Array]:
    fingerprint = _fingerprinter()

    def hashed(features: tuple[Any, ...]) -> int:
        state = hash_key & _MASK
        for f in features:
            state = _combined(state, fingerprint(f) if isinstance(f, bytes) else f & _MASK)
        return state % (num_buckets or _MASK >> 1)

    if hashed_output:
        return _cross(inputs, len(sparse_types), hashed, np.int64)
    return _cross(inputs, len(sparse_types), _joining(b"_X_"), object)


@kernel("SparseCrossV2", outputs="output_indices output_values output_shape", ignores="dense_types")
def cross_text(*inputs: Array, sparse_types: tuple[Any, ...]) -> tuple[Array, Array, Array]:
    return _cross(inputs[:-1], len(sparse_types), _joining(inputs[-1].item()), object)


def _joining(separator: bytes) -> Callable[[tuple[Any, ...]], bytes]:
    return lambda features: separator.join(
        f if isinstance(f, bytes) else b"%d" % f for f in features
    )


def _cross(
    inputs: tuple[Array, ...], count: int, crossed: Callable[[tuple[Any, ...]], Any], dtype: Any
) -> tuple[Array, Array, Array]:
    batch = int(inputs[2 * count][0]) if count else len(inputs[0])
    columns: list[list[list[Any]]] = []
    for indices, values in zip(inputs[:count], inputs[count : 2 * count], strict=True):
        columns.append([[] for _ in range(batch)])
        for row, value in zip(indices[:, 0].tolist(), values.tolist(), strict=True):
            columns[-1][row].append(value)
    columns += [dense.tolist() for dense in inputs[3 * count :]]

    rows = [list(map(crossed, itertools.product(*row))) for row in zip(*columns, strict=True)]
    places = [(row, at) for row, found in enumerate(rows) for at in range(len(found))]
    return (
        np.array(places, np.int64).reshape(-1, 2),
        np.array([value for row in rows for value in row], dtype),
        np.array([batch, max(map(len, rows), default=0)], np.int64),
    )
