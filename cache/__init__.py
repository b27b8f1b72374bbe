"""The caches: one of values that expire, and one of file blocks keyed by signature."""

from tfvfs.cache._block_cache import BlockCache
from tfvfs.cache._config import CacheConfig
from tfvfs.cache._expiring import ExpiringLRUCache

__all__ = ["BlockCache", "CacheConfig", "ExpiringLRUCache"]
