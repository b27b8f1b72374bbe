"""Layer: a Driver that wraps another one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from tfvfs.filesystems._driver import Chunk, Condition, Driver, Entry, FileStatistics, Writer
from tfvfs.filesystems._files.staging import Sink
from tfvfs.status import Code

T = TypeVar("T")


class Layer(Driver):
    """Passes every call on. Those that reach the backend go through ``_call``."""

    def __init__(self, inner: Driver) -> None:
        self.inner = inner
        self.capabilities = inner.capabilities
        self._secrets = inner._secrets

    def _call(self, name: str, method: Callable[..., T], *arguments: Any) -> T:
        return method(*arguments)

    def _wrap_writer(self, path: str, writer: Writer) -> Writer:
        return LayerWriter(self, path, writer)

    def stat(self, path: str) -> FileStatistics:
        return self._call("stat", self.inner.stat, path)

    def list(self, path: str, prefix: str) -> Iterable[Entry]:
        return self._call("list", self.inner.list, path, prefix)

    def read(self, path: str, offset: int, length: int, condition: Condition) -> Chunk | None:
        return self._call("read", self.inner.read, path, offset, length, condition)

    def open_write(self, path: str, condition: Condition) -> Writer:
        writer = self._call("open_write", self.inner.open_write, path, condition)
        return self._wrap_writer(path, writer)

    def delete(self, path: str) -> None:
        self._call("delete", self.inner.delete, path)

    def make_dir(self, path: str) -> None:
        self._call("make_dir", self.inner.make_dir, path)

    def remove_dir(self, path: str) -> None:
        self._call("remove_dir", self.inner.remove_dir, path)

    def rename(self, source: str, target: str) -> None:
        self._call("rename", self.inner.rename, source, target)

    def copy(self, source: str, target: str, stat: FileStatistics) -> None:
        self._call("copy", self.inner.copy, source, target, stat)

    def open_append(self, path: str, stat: FileStatistics) -> Writer:
        writer = self._call("open_append", self.inner.open_append, path, stat)
        return self._wrap_writer(path, writer)

    def list_keys(self, path: str) -> Iterable[str]:
        return self._call("list_keys", self.inner.list_keys, path)

    def delete_keys(self, paths: Sequence[str]) -> Mapping[str, Exception]:
        return self._call("delete_keys", self.inner.delete_keys, paths)

    def classify(self, error: Exception) -> Code | None:
        return self.inner.classify(error)

    def resolve(self, path: str) -> str:
        return self.inner.resolve(path)

    def store_id(self) -> str | None:
        return self.inner.store_id()

    def _open_in_place(self, path: str, truncate: bool) -> Sink | None:
        return self.inner._open_in_place(path, truncate)

    def _stat_link(self, path: str) -> FileStatistics:
        return self._call("stat", self.inner._stat_link, path)

    def _is_directory(self, path: str) -> bool | None:
        return self._call("is_directory", self.inner._is_directory, path)

    def _is_root(self, path: str) -> bool:
        return self.inner._is_root(path)

    def _server(self, path: str) -> str:
        return self.inner._server(path)

    def _same_file(self, a: str, b: str) -> bool:
        return self.inner._same_file(a, b)

    def _delete_version(self, path: str, stat: FileStatistics) -> None:
        self._call("delete", self.inner._delete_version, path, stat)


class LayerWriter(Writer):
    """A Writer whose commit and abort go through its layer, with the path as their argument."""

    def __init__(self, layer: Layer, path: str, inner: Writer) -> None:
        self._layer = layer
        self._path = path
        self._inner = inner

    def write(self, data: memoryview) -> None:
        self._inner.write(data)

    def commit(self) -> str | None:
        return self._layer._call("commit", lambda _: self._inner.commit(), self._path)

    def abort(self) -> None:
        self._layer._call("abort", lambda _: self._inner.abort(), self._path)
