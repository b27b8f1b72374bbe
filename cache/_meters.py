"""A cache's metrics."""

from tfvfs.monitoring import Counter, Gauge


class CacheMeters:
    def __init__(self) -> None:
        self._blocks = Counter("tfvfs_cache_blocks", "What happened to blocks.", ["event"])
        self._bytes = Gauge("tfvfs_cache_bytes", "Bytes held in memory.")
        self._ahead = Gauge("tfvfs_read_ahead_bytes", "Bytes that readers have asked for ahead.")
        self.bytes = self._bytes.cell()
        self.read_ahead_bytes = self._ahead.cell()
        self.hits = self._blocks.cell("hits")
        self.misses = self._blocks.cell("misses")
        self.disk_hits = self._blocks.cell("disk_hits")
        self.evictions = self._blocks.cell("evictions")
        self.rejections = self._blocks.cell("rejections")

    def snapshot(self) -> dict[str, float]:
        events = {event: count for (event,), count in self._blocks.values().items()}
        return {
            **events,
            "bytes": self.bytes.value(),
            "read_ahead_bytes": self.read_ahead_bytes.value(),
        }
