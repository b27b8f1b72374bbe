"""The cache layer: opens files through the cache, and makes it forget them at each change."""

from collections.abc import Callable
from typing import Any, TypeVar

from tfvfs.cache._files import FileCache
from tfvfs.filesystems._driver import Driver, Reader
from tfvfs.filesystems._layers.layer import Layer

T = TypeVar("T")

# The calls that change files, and the paths among their arguments that they change.
_CHANGES: dict[str, Callable[..., list[str]]] = {
    "commit": lambda path: [path],
    "delete": lambda path, *_: [path],
    "rename": lambda source, target: [source, target],
    "copy": lambda source, target, _: [target],
    "delete_keys": list,
}


class CacheLayer(Layer):
    """``namespace`` stands for the driver: the same path on another endpoint is another file."""

    def __init__(self, inner: Driver, cache: FileCache, namespace: int) -> None:
        super().__init__(inner)
        self._cache = cache
        self._namespace = namespace

    def _name(self, path: str) -> str:
        return f"{self._namespace} {path}"

    def _open_reader(self, path: str, fresh: bool) -> Reader:
        return self._cache.open(self.inner, self._name(path), path, fresh)

    def _call(self, name: str, method: Callable[..., T], *arguments: Any) -> T:
        try:
            return method(*arguments)
        finally:  # A call that failed may have made its change all the same.
            if name in _CHANGES:
                for path in _CHANGES[name](*arguments):
                    self._cache.forget(self._name(path))
