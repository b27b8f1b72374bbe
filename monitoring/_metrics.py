"""Metrics: named families of cells, and the list of those that exist."""

import itertools
import math
import os
import re
import weakref
from collections.abc import Sequence
from typing import Any, Generic, TypeVar, cast

from tfvfs.monitoring._cells import CounterCell, GaugeCell, Histogram, SamplerCell, summary
from tfvfs.monitoring._workers import Key, workers
from tfvfs.status import AlreadyExistsError, InvalidArgumentError

C = TypeVar("C", CounterCell, GaugeCell, SamplerCell)

_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")
_serials = itertools.count()
_shapes: dict[str, object] = {}
_live: dict[int, "weakref.ref[Metric[Any]]"] = {}


def live_metrics() -> list["Metric[Any]"]:
    return [metric for reference in _live.copy().values() if (metric := reference()) is not None]


def _absorb(key: Key, numbers: list[float]) -> None:
    if (reference := _live.get(key[0])) and (metric := reference()) is not None:
        metric.cell(*key[1]).absorb(numbers)


workers.absorb = _absorb


def merged(metrics: Sequence["Metric[Any]"]) -> dict[str, tuple["Metric[Any]", dict[Any, Any]]]:
    """By name: one of the metrics, and the sum of all their values. Each Env has its own set."""
    families: dict[str, tuple[Metric[Any], dict[Any, Any]]] = {}
    for metric in metrics:
        totals = families.setdefault(metric.name, (metric, {}))[1]
        for labels, value in metric.values().items():
            totals[labels] = totals[labels] + value if labels in totals else value
    return families


class Metric(Generic[C]):
    """It is collected for as long as something refers to it. Namesakes are summed."""

    def __init__(self, name: str, description: str = "", labels: Sequence[str] = ()) -> None:
        self.name = name
        self.description = description
        self.labels = (labels,) if isinstance(labels, str) else tuple(labels)
        self._cells: dict[tuple[str, ...], C] = {}
        for word in (name, *self.labels):
            if not _NAME.fullmatch(word):
                raise InvalidArgumentError(f"{word!r} is no name: use letters, digits and _")
        if _shapes.setdefault(name, self._shape()) != self._shape():
            raise AlreadyExistsError(f"a metric {name} exists with another kind, labels or buckets")
        # A child's new metrics must not take the numbers of its parent's.
        key = self._serial = os.getpid() << 32 | next(_serials)
        live = _live
        live[key] = weakref.ref(self, lambda _: live.pop(key, None))

    def cell(self, *labels: str) -> C:
        """The cell for one value of each label. Keep it, where speed matters."""
        if (cell := self._cells.get(labels)) is not None:
            return cell
        if len(labels) != len(self.labels) or not all(isinstance(text, str) for text in labels):
            raise InvalidArgumentError(f"{self.name} takes a string for each of {self.labels}")
        cell = self._new_cell()
        if self.name.startswith("tfvfs_") and not isinstance(cell, GaugeCell):
            cell.key = self._serial, labels
        return self._cells.setdefault(labels, cell)

    def values(self) -> dict[tuple[str, ...], Any]:
        """A snapshot of each cell, by its labels. tfvfs's own include forked children."""
        values: dict[tuple[str, ...], Any] = {}
        for (_, labels), numbers in workers.rows(self._serial):
            value = cast(Any, self.cell(*labels)).of_row(numbers)
            values[labels] = values[labels] + value if labels in values else value
        for labels, cell in self._cells.copy().items():
            values[labels] = values[labels] + cell.value() if labels in values else cell.value()
        return values

    def _new_cell(self) -> C:
        raise NotImplementedError

    def _shape(self) -> object:
        return type(self), self.labels


class Counter(Metric[CounterCell]):
    """Totals that only grow: ``counter.cell("label").add(1)``."""

    def _new_cell(self) -> CounterCell:
        return CounterCell()


class Gauge(Metric[GaugeCell]):
    """Values that go up and down: ``gauge.cell("label").set(3)``."""

    def _new_cell(self) -> GaugeCell:
        return GaugeCell()


class Sampler(Metric[SamplerCell]):
    """Histograms: ``sampler.cell("label").add(0.25)``. ``buckets`` are the rising upper limits."""

    def __init__(
        self,
        name: str,
        description: str = "",
        labels: Sequence[str] = (),
        *,
        buckets: Sequence[float],
    ) -> None:
        self._limits = (*(float(limit) for limit in buckets if limit != math.inf), math.inf)
        if not all(low < high for low, high in itertools.pairwise(self._limits)):
            raise InvalidArgumentError(f"the buckets of {name} must rise")
        super().__init__(name, description, labels)

    def _new_cell(self) -> SamplerCell:
        return SamplerCell(self._limits)

    def _shape(self) -> object:
        return super()._shape(), self._limits


def others_snapshot() -> dict[str, list[dict[str, Any]]]:
    """The metrics that are not tfvfs's own, as plain JSON values."""
    others = merged([metric for metric in live_metrics() if not metric.name.startswith("tfvfs_")])
    return {
        name: [
            {
                "labels": dict(zip(metric.labels, labels, strict=True)),
                "value": summary(value) if isinstance(value, Histogram) else value,
            }
            for labels, value in values.items()
        ]
        for name, (metric, values) in sorted(others.items())
    }
