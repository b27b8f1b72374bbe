"""Random numbers, from the Philox generator that TensorFlow uses.

A stateless op gives TensorFlow's very numbers. So does a stateful one that has a seed, for as long
as its node lives: each run goes on from where the last one stopped.
"""

import math
import os
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from tfvfs.runtime._kernels.operands import (
    FLOAT32,
    INT32,
    INT64,
    DType,
    floating,
    integer,
    integers,
    numeric_type,
    require,
    supported,
)
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array
from tfvfs.status import UnimplementedError

_WORD, _LONG = (1 << 32) - 1, (1 << 64) - 1
Stream = tuple[int, int]
"""A key of 64 bits and a counter of 128."""


def _blocks(stream: Stream, offsets: Array) -> Array:
    """Philox 4x32-10: four words for each offset from the counter."""
    (key, counter), word, half = stream, np.uint64(_WORD), np.uint64(32)
    start = np.uint64(counter & _LONG)
    low = offsets.astype(np.uint64) + start
    high = (low < start).astype(np.uint64) + np.uint64(counter >> 64 & _LONG)
    a, b, c, d = low & word, low >> half, high & word, high >> half
    for turn in range(10):
        first = np.uint64((key + turn * 0x9E3779B9) & _WORD)
        second = np.uint64(((key >> 32) + turn * 0xBB67AE85) & _WORD)
        p, q = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = (q >> half) ^ b ^ first, q & word, (p >> half) ^ d ^ second, p & word
    return np.stack([a, b, c, d], -1).astype("<u4")


def _words(stream: Stream, count: int) -> Array:
    return _blocks(stream, np.arange(-(-count // 4))).ravel()[:count]


def _unit(words: Array, dtype: DType) -> Any:
    """Floats in [0, 1), whose mantissas are the low bits. A float64 takes two words."""
    supported("dtype", dtype.name, "float16", "bfloat16", "float32", "float64")
    if dtype.itemsize == 8:
        return ((words[..., ::2] & 0xFFFFF) * 2.0**32 + words[..., 1::2]) / 2.0**52
    size = 1 << {"float16": 10, "bfloat16": 7, "float32": 23}[dtype.name]
    return ((words & (size - 1)).astype(np.float32) / size).astype(dtype)


def _uniform(stream: Stream, count: int, dtype: DType) -> Any:
    return _unit(_words(stream, count * (1 + (dtype.itemsize == 8))), dtype)


def _box_muller(unit: Array) -> Array:
    radius = np.sqrt(-2 * np.log(np.maximum(unit[..., ::2], 1e-7)))
    angle = (2 * np.pi * unit[..., 1::2].astype(float)).astype(unit.dtype)
    return np.stack([np.sin(angle) * radius, np.cos(angle) * radius], -1).reshape(unit.shape)


def _normal(stream: Stream, count: int, dtype: DType) -> Array:
    unit = _uniform(stream, count + count % 2, dtype if dtype.itemsize == 8 else FLOAT32)
    return _box_muller(unit)[:count].astype(dtype)


def _truncated(stream: Stream, count: int, dtype: DType) -> Array:
    """Each group of values has its own stretch of the counter, and redraws those past 2."""
    working, group = (dtype, 2) if dtype.itemsize == 8 else (FLOAT32, 4)
    starts = np.arange(-(-count // group)) * 64 * group
    result, pending, blocks = np.empty((len(starts), group), dtype), np.arange(len(starts)), 2
    while len(pending):
        words = _blocks(stream, starts[pending, None] + np.arange(blocks))
        drawn = _box_muller(_unit(words.reshape(len(pending), -1), working))
        rejected = np.abs(drawn) >= 2
        first = np.argsort(rejected, 1, kind="stable")[:, :group]
        result[pending] = np.take_along_axis(drawn, first, 1)
        pending, blocks = pending[(~rejected).sum(1) < group], blocks * 2
    return result.ravel()[:count]


def _between(stream: Stream, shape: Array, low: Array, high: Array) -> Array:
    sizes, span = integers(shape), integer(high) - integer(low)
    require(span > 0 or 0 in sizes, "minval must be less than maxval")
    supported("dtype", low.dtype, INT32, INT64)
    bits = _words(stream, math.prod(sizes) * low.itemsize // 4).view(f"<u{low.itemsize}")
    return np.reshape((bits % bits.dtype.type(max(span, 1))).astype(low.dtype) + low, sizes)


def _seeded(seed: int, seed2: int) -> Callable[[int], Stream]:
    """A function that reserves a stretch of the counter for so many values."""
    lock, used = threading.Lock(), 0

    def reserve(count: int) -> Stream:
        nonlocal used
        if not (seed or seed2):
            # Drawn afresh, so that forked processes do not repeat each other.
            return int.from_bytes(os.urandom(8), "big"), int.from_bytes(os.urandom(16), "big")
        with lock:
            start, used = used, used + 256 * count
        return seed & _LONG, ((seed2 & _LONG) << 64) + start

    return reserve


def _scrambled(seed: Array) -> Stream:
    require(seed.shape == (2,), "the seed must have the shape [2]")
    first, second = (part & _LONG for part in integers(seed))
    a, b, c, d = _words((0x02461E293EC8F720, first | second << 64), 4).tolist()
    return a | b << 32, (c | d << 32) << 64


def _keyed(key: Array, counter: Array, algorithm: Array) -> Stream:
    if integer(algorithm) not in (1, 3):
        raise UnimplementedError("Philox is the only random algorithm that is supported")
    low, high = integers(counter)[:2]
    return integer(key), low | high << 64


def _distribution(stateful: str, stateless: str, draw: Callable[..., Array]) -> None:
    def shaped(stream: Stream, shape: Array, dtype: DType) -> Array:
        sizes = integers(shape)
        require(min(sizes, default=0) >= 0, "a size is negative")
        supported("dtype", numeric_type(dtype).name, "float16", "bfloat16", "float32", "float64")
        return draw(stream, math.prod(sizes), dtype).reshape(sizes)

    @kernel(stateful, planned=True, stateful=True)
    def plan(*, dtype: DType, seed: int = 0, seed2: int = 0) -> Callable[[Array], Array]:
        reserve = _seeded(seed, seed2)
        return lambda shape: shaped(reserve(math.prod(integers(shape))), shape, dtype)

    @kernel(stateless)
    def from_seed(shape: Array, seed: Array, *, dtype: DType = FLOAT32) -> Array:
        return shaped(_scrambled(seed), shape, dtype)

    @kernel(f"{stateless}V2")
    def from_key(shape: Array, *source: Array, dtype: DType = FLOAT32) -> Array:
        return shaped(_keyed(*source), shape, dtype)


_distribution("RandomUniform", "StatelessRandomUniform", _uniform)
_distribution("RandomStandardNormal", "StatelessRandomNormal", _normal)
_distribution("TruncatedNormal", "StatelessTruncatedNormal", _truncated)


@kernel("RandomUniformInt", planned=True, stateful=True)
def uniform_integers(*, seed: int = 0, seed2: int = 0) -> Callable[..., Array]:
    reserve = _seeded(seed, seed2)
    return lambda shape, *ends: _between(reserve(math.prod(integers(shape))), shape, *ends)


@kernel("StatelessRandomUniformIntV2", ignores="dtype")
def keyed_integers(shape: Array, key: Array, counter: Array, alg: Array, *ends: Array) -> Array:
    return _between(_keyed(key, counter, alg), shape, *ends)


@kernel("StatelessRandomGetKeyCounter", outputs="key counter")
def key_and_counter(seed: Array) -> tuple[Array, Array]:
    key, counter = _scrambled(seed)
    return np.array([key], np.uint64), np.array([0, counter >> 64], np.uint64)


@kernel("RandomShuffle", planned=True, stateful=True)
def shuffle(*, seed: int = 0, seed2: int = 0) -> Callable[[Array], Array]:
    reserve = _seeded(seed, seed2)

    def run(x: Array) -> Array:
        if x.size <= 1 or len(x) == 1:
            return x
        order = list(range(len(x)))
        for at, word in enumerate(_words(reserve(len(x)), len(x) - 1).tolist()):
            other = at + word % (len(x) - at)
            order[at], order[other] = order[other], order[at]
        return x[order]

    return run


@kernel("Multinomial", planned=True, stateful=True)
def multinomial(*, seed: int = 0, seed2: int = 0, output_dtype: DType = INT64) -> Any:
    """TensorFlow's numbers depend on its threads here, so only the distribution is the same."""
    reserve = _seeded(seed, seed2)

    def run(logits: Array, samples: Array) -> Array:
        require(logits.ndim == 2 and logits.shape[1], "the logits must be a matrix with columns")
        scores = np.where(np.isfinite(logits), floating(logits), -np.inf).astype(float)
        totals = np.exp(scores - scores.max(1, keepdims=True)).cumsum(1)
        shape = len(logits), integer(samples)
        unit = _uniform(reserve(math.prod(shape)), math.prod(shape), totals.dtype).reshape(shape)
        drawn = [t.searchsorted(u * t[-1], "right") for t, u in zip(totals, unit, strict=True)]
        return np.array(drawn, output_dtype).reshape(shape)

    return run


@kernel("StatelessRandomGetAlg")
def algorithm() -> Array:
    return np.array(1, INT32)


@kernel("StatelessRandomGetKeyCounterAlg", outputs="key counter alg")
def key_counter_and_algorithm(seed: Array) -> tuple[Array, ...]:
    return *key_and_counter(seed), algorithm()
