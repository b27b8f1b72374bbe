"""What is counted of a driver: its requests, calls, bytes and errors."""

from typing import Any

from tfvfs.monitoring import Counter, Sampler, exponential_buckets
from tfvfs.monitoring._internal import summary
from tfvfs.status import Code


class SchemeMetrics:
    """One scheme's metrics, in one Env."""

    def __init__(self, scheme: str) -> None:
        self.scheme = scheme
        by_operation = ("scheme", "operation")
        buckets = exponential_buckets(0.0005, 2, 18)
        self._requests = Counter("tfvfs_requests", "Requests to the backend.", by_operation)
        self._errors = Counter("tfvfs_errors", "Failed tries, by code.", ("scheme", "code"))
        self._retries = Counter("tfvfs_retries", "Tries that were repeated.", ("scheme",))
        self._bytes = Counter("tfvfs_bytes", "Bytes moved.", ("scheme", "direction"))
        self._latency = Sampler(
            "tfvfs_call_seconds", "Time until a driver answers.", by_operation, buckets=buckets
        )
        self.retries = self._retries.cell(scheme)
        self.bytes_read = self._bytes.cell(scheme, "read")
        self.bytes_written = self._bytes.cell(scheme, "written")

    def request(self, operation: str) -> None:
        self._requests.cell(self.scheme, operation).add()

    def call(self, operation: str, seconds: float) -> None:
        self._latency.cell(self.scheme, operation).add(seconds)

    def error(self, code: Code) -> None:
        self._errors.cell(self.scheme, code.name).add()

    def snapshot(self) -> dict[str, Any]:
        requests, errors, latency = (
            {label: value for (_, label), value in sorted(metric.values().items())}
            for metric in (self._requests, self._errors, self._latency)
        )
        return {
            "requests": requests,
            "calls": {operation: histogram.count for operation, histogram in latency.items()},
            "errors": errors,
            "retries": self.retries.value(),
            "bytes_read": self.bytes_read.value(),
            "bytes_written": self.bytes_written.value(),
            "latency": {operation: summary(histogram) for operation, histogram in latency.items()},
        }
