"""Every live metric, for ``prometheus_client``."""

import itertools
from collections.abc import Iterator
from typing import Any

from tfvfs.monitoring._metrics import Counter, Sampler, live_metrics, merged
from tfvfs.status import UnimplementedError


class PrometheusCollector:
    """Pass one to ``prometheus_client.REGISTRY.register``. It serves the sum over every Env."""

    def __init__(self) -> None:
        try:
            from prometheus_client import core
        except ImportError as error:
            raise UnimplementedError("this needs pip install prometheus_client") from error
        self._core = core

    def collect(self) -> Iterator[Any]:
        """Gives the current values. Prometheus calls it at each scrape."""
        for name, (metric, values) in sorted(merged(live_metrics()).items()):
            family: Any
            if isinstance(metric, Sampler):
                family = self._core.HistogramMetricFamily(
                    name, metric.description, labels=metric.labels
                )
                for labels, histogram in values.items():
                    limits = [*map(repr, histogram.limits[:-1]), "+Inf"]
                    buckets = zip(limits, itertools.accumulate(histogram.counts), strict=True)
                    family.add_metric(labels, list(buckets), histogram.sum)
            else:
                counts = isinstance(metric, Counter)
                kind = self._core.CounterMetricFamily if counts else self._core.GaugeMetricFamily
                family = kind(name, metric.description, labels=metric.labels)
                for labels, value in values.items():
                    family.add_metric(labels, value)
            yield family
