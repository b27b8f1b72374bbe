"""A metric's value for one set of labels. Threads may share a cell."""

import bisect
import itertools
import math
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tfvfs.monitoring._workers import Key, workers
from tfvfs.status import InvalidArgumentError

# One lock for all cells: an update is too short to contend, and a forked child has a single thing
# to rebuild. Reentrant, since a finalizer may count while its thread holds it.
_lock = threading.RLock()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@dataclass(frozen=True)
class Histogram:
    """``counts[i]`` samples were below ``limits[i]`` and not below the limit before it. The last
    limit is infinity."""

    limits: tuple[float, ...]
    counts: tuple[int, ...]
    sum: float = 0.0
    sum_squares: float = 0.0
    min: float = math.inf
    max: float = -math.inf

    @property
    def count(self) -> int:
        """The number of samples."""
        return sum(self.counts)

    def __add__(self, other: "Histogram") -> "Histogram":
        return Histogram(
            self.limits,
            tuple(a + b for a, b in zip(self.counts, other.counts, strict=True)),
            self.sum + other.sum,
            self.sum_squares + other.sum_squares,
            min(self.min, other.min),
            max(self.max, other.max),
        )


def exponential_buckets(scale: float, growth_factor: float, count: int) -> list[float]:
    """``count`` limits: ``scale``, ``scale * growth_factor``, and so on."""
    if not (scale > 0 and growth_factor > 1 and count > 0):
        raise InvalidArgumentError("buckets need a scale above 0, a factor above 1, and a count")
    return [scale * growth_factor**power for power in range(count)]


class CounterCell:
    key: Key | None = None
    """With one, a forked child's counts reach its parent."""

    def __init__(self) -> None:
        self._value: float = 0
        self._ticks = itertools.count()
        self._readings = 0

    @property
    def add_one(self) -> Callable[[], object]:
        """One atomic C call, for the hottest paths."""
        return self.add if workers.own else self._ticks.__next__

    def add(self, amount: float = 1) -> None:
        if not amount >= 0:
            raise InvalidArgumentError(f"a counter only grows; {amount} needs a Gauge")
        with _lock:
            self._value += amount
            if workers.own and self.key:
                workers.own.row(self.key, 1)[0] += amount

    def of_row(self, numbers: list[float]) -> float:
        return int(numbers[0]) if numbers[0].is_integer() else numbers[0]

    def absorb(self, numbers: list[float]) -> None:
        self.add(self.of_row(numbers))

    def value(self) -> float:
        with _lock:  # A count can be read only by advancing it.
            self._readings += 1
            return self._value + next(self._ticks) - self._readings + 1


class GaugeCell:
    def __init__(self) -> None:
        self._value: float | Callable[[], float] = 0

    def set(self, value: float | Callable[[], float]) -> None:
        """A number, or a function that is asked for one whenever the gauge is read."""
        self._value = value

    def value(self) -> float:
        value = self._value
        return value() if callable(value) else value


class SamplerCell:
    key: Key | None = None

    def __init__(self, limits: tuple[float, ...]) -> None:
        self._limits = limits
        self._counts = [0] * len(limits)
        self._moments = (0.0, 0.0, math.inf, -math.inf)

    def add(self, sample: float) -> None:
        if not math.isfinite(sample := float(sample)):
            raise InvalidArgumentError(f"a sample must be finite, not {sample}")
        with _lock:
            self._counts[bucket := bisect.bisect_right(self._limits, sample)] += 1
            total, squares, low, high = self._moments
            low, high = min(low, sample), max(high, sample)
            self._moments = (total + sample, squares + sample * sample, low, high)
            if workers.own and self.key:
                row = workers.own.row(self.key, 4 + len(self._limits))
                row[2], row[3] = min(row[2] or sample, sample), max(row[3], sample)
                row[0], row[1] = row[0] + sample, row[1] + sample * sample
                row[4 + bucket] += 1

    def of_row(self, numbers: list[float]) -> Histogram:
        return Histogram(self._limits, tuple(map(int, numbers[4:])), *numbers[:4])

    def absorb(self, numbers: list[float]) -> None:
        with _lock:
            total = self.value() + self.of_row(numbers)
            self._counts = list(total.counts)
            self._moments = total.sum, total.sum_squares, total.min, total.max

    def value(self) -> Histogram:
        with _lock:
            return Histogram(self._limits, tuple(self._counts), *self._moments)


def summary(histogram: Histogram) -> dict[str, Any]:
    """A histogram as plain JSON values, with only the buckets that hold something."""
    pairs = zip(histogram.limits, histogram.counts, strict=True)
    facts = {"count": histogram.count, "sum": histogram.sum}
    extremes = {"min": histogram.min, "max": histogram.max} if histogram.count else {}
    return {**facts, **extremes, "below": {f"{limit:g}": count for limit, count in pairs if count}}
