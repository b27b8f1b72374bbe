"""What is counted of a driver: its requests, calls, bytes and errors."""

import threading
import time
from typing import Any

from tfvfs._system import process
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
        self._repeats = Counter("tfvfs_sent_twice", "Late reads that were sent again.", ("scheme",))
        self._waiting = Counter(
            "tfvfs_wait_seconds", "Time during which a call was under way.", ("scheme",)
        )
        self.repeats, self._waited = self._repeats.cell(scheme), self._waiting.cell(scheme)
        self._reset()
        process.after_fork(self, SchemeMetrics._reset)
        self.retries = self._retries.cell(scheme)
        self.bytes_read = self._bytes.cell(scheme, "read")
        self.bytes_written = self._bytes.cell(scheme, "written")

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._calls, self._since = 0, 0.0

    def begin_wait(self) -> None:
        with self._lock:
            self._since = self._since if self._calls else time.perf_counter()
            self._calls += 1

    def end_wait(self) -> None:
        """Calls that overlap count once."""
        with self._lock:
            if self._calls:
                self._calls, now = self._calls - 1, time.perf_counter()
                self._waited.add(max(now - self._since, 0))
                self._since = now

    def has_counts(self) -> bool:
        return bool(self._latency.values())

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
            "retries": self._retries.values()[self.scheme,],
            "sent_twice": self._repeats.values()[self.scheme,],
            "wait_seconds": self._waiting.values()[self.scheme,],
            "bytes_read": self._bytes.values()[self.scheme, "read"],
            "bytes_written": self._bytes.values()[self.scheme, "written"],
            "latency": {operation: summary(histogram) for operation, histogram in latency.items()},
        }
