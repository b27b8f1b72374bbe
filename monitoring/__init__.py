"""Labelled counters, gauges and samplers, for tfvfs and for its plugins."""

from tfvfs.monitoring._cells import Histogram, exponential_buckets
from tfvfs.monitoring._metrics import Counter, Gauge, Sampler
from tfvfs.monitoring._prometheus import PrometheusCollector

__all__ = ["Counter", "Gauge", "Histogram", "PrometheusCollector", "Sampler", "exponential_buckets"]
