"""A sampler's cell as TensorFlow's HistogramProto."""

import sys

from tfvfs.formats._protos.event_pb2 import HistogramProto
from tfvfs.monitoring import Histogram
from tfvfs.monitoring._internal import SamplerCell


def histogram_proto(cell: SamplerCell | Histogram) -> HistogramProto:
    """The message that TensorFlow's own sampler would give for the same samples."""
    histogram = cell if isinstance(cell, Histogram) else cell.value()
    largest = sys.float_info.max
    return HistogramProto(
        min=min(histogram.min, largest),
        max=max(histogram.max, -largest),
        num=histogram.count,
        sum=histogram.sum,
        sum_squares=histogram.sum_squares,
        bucket_limit=[min(limit, largest) for limit in histogram.limits],
        bucket=histogram.counts,
    )
