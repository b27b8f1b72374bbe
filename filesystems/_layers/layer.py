"""Layers: Drivers that wrap another one."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from tfvfs.filesystems._driver import (
    Access,
    Capabilities,
    Checker,
    Chunk,
    Condition,
    Driver,
    Entry,
    FileStatistics,
    Page,
    Reader,
    Writer,
)
from tfvfs.status import Code

T = TypeVar("T")


class Version1Layer(Driver):
    """Passes on the calls of version 1. Those of version 2 get ``Driver``'s own answers, so a
    version 1 driver may use their names for anything."""

    api_version = 2

    def __init__(self, inner: Driver, read_only: bool = False) -> None:
        self.inner = inner
        self._read_only = read_only

    @property
    def capabilities(self) -> Capabilities:  # type: ignore[override]
        declared = self.inner.capabilities
        return dataclasses.replace(declared, read_only=True) if self._read_only else declared

    def around(self, label: str, path: str, call: Callable[[], T]) -> T:
        """Every call that reaches the backend goes through here. ``label`` names it in metrics."""
        return call()

    def wrapped(self, path: str, writer: Writer) -> Writer:
        return LayerWriter(self, path, writer)

    def stat(self, path: str) -> FileStatistics:
        return self.around("stat", path, lambda: self.inner.stat(path))

    def list(self, path: str, prefix: str) -> Iterable[Entry]:
        return self.inner.list(path, prefix)

    def list_keys(self, path: str) -> Iterable[str]:
        return self.inner.list_keys(path)

    def read(self, path: str, offset: int, length: int, condition: Condition) -> Chunk | None:
        return self.around("read", path, lambda: self.inner.read(path, offset, length, condition))

    def open_write(self, path: str, condition: Condition) -> Writer:
        return self.wrapped(path, self.inner.open_write(path, condition))

    def open_append(self, path: str, stat: FileStatistics) -> Writer:
        writer = self.around("open_append", path, lambda: self.inner.open_append(path, stat))
        return self.wrapped(path, writer)

    def delete(self, path: str) -> None:
        self.around("delete", path, lambda: self.inner.delete(path))

    def delete_keys(self, paths: Sequence[str]) -> Mapping[str, Exception]:
        return self.around("delete_keys", paths[0], lambda: self.inner.delete_keys(paths))

    def make_dir(self, path: str) -> None:
        self.around("make_dir", path, lambda: self.inner.make_dir(path))

    def remove_dir(self, path: str) -> None:
        self.around("remove_dir", path, lambda: self.inner.remove_dir(path))

    def rename(self, source: str, target: str) -> None:
        self.around("rename", source, lambda: self.inner.rename(source, target))

    def copy(self, source: str, target: str, stat: FileStatistics) -> str | None:
        self.around("copy", source, lambda: self.inner.copy(source, target, stat))
        return None

    def classify(self, error: Exception) -> Code | None:
        return self.inner.classify(error)

    def resolve(self, path: str) -> str:
        return self.inner.resolve(path)

    def store_id(self) -> str | None:
        return self.inner.store_id()


class Layer(Version1Layer):
    """Passes on every call."""

    def list_page(self, path: str, prefix: str, token: object) -> Page:
        return self.around("list", path, lambda: self.inner.list_page(path, prefix, token))

    def walk_page(self, path: str, prefix: str, token: object) -> Page:
        return self.around("list_keys", path, lambda: self.inner.walk_page(path, prefix, token))

    def stat_link(self, path: str) -> FileStatistics:
        return self.around("stat", path, lambda: self.inner.stat_link(path))

    def is_directory(self, path: str) -> bool | None:
        return self.around("is_directory", path, lambda: self.inner.is_directory(path))

    def copy(self, source: str, target: str, stat: FileStatistics) -> str | None:
        return self.around("copy", source, lambda: self.inner.copy(source, target, stat))

    def open_rewrite(self, path: str, stat: FileStatistics) -> Writer:
        writer = self.around("open_rewrite", path, lambda: self.inner.open_rewrite(path, stat))
        return self.wrapped(path, writer)

    def open_like(
        self, source: str, stat: FileStatistics, target: str, condition: Condition
    ) -> Writer:
        opened = functools.partial(self.inner.open_like, source, stat, target, condition)
        return self.wrapped(target, self.around("open_like", target, opened))

    def checksum(self, stat: FileStatistics) -> str | None:
        return self.inner.checksum(stat)

    def delete_version(self, path: str, stat: FileStatistics) -> None:
        self.around("delete", path, lambda: self.inner.delete_version(path, stat))

    def rename_dir(self, source: str, target: str) -> None:
        self.around("rename_dir", source, lambda: self.inner.rename_dir(source, target))

    def honours(self, path: str, condition: Condition) -> bool:
        return self.inner.honours(path, condition)

    def promote(self, staged: str, target: str) -> None:
        self.around("rename", staged, lambda: self.inner.promote(staged, target))

    def access_rights(self, path: str) -> Access | None:
        return self.inner.access_rights(path)

    def restrict_directory(self, path: str, limit: Access) -> None:
        self.inner.restrict_directory(path, limit)

    def checks_transfers(self) -> bool | None:
        return self.inner.checks_transfers()

    def download_checker(self, path: str, stat: FileStatistics) -> Checker | None:
        return self.inner.download_checker(path, stat)

    def open_read(self, path: str) -> Reader | None:
        return self.inner.open_read(path)

    def open_in_place(self, path: str, truncate: bool) -> Writer | None:
        return self.inner.open_in_place(path, truncate)

    def is_root(self, path: str) -> bool:
        return self.inner.is_root(path)

    def same_file(self, a: str, b: str) -> bool:
        return self.inner.same_file(a, b)

    def server(self, path: str) -> str:
        return self.inner.server(path)


class LayerWriter(Writer):
    """A Writer whose commit and abort go through its layer."""

    def __init__(self, layer: Version1Layer, path: str, inner: Writer) -> None:
        self._layer = layer
        self._path = path
        self._inner = inner

    def permit(self, like: Access | None, limit: Access | None) -> None:
        if isinstance(self._inner, Writer):
            self._inner.permit(like, limit)

    def write(self, data: memoryview) -> None:
        self._inner.write(data)

    def commit(self) -> str | None:
        return self._layer.around("commit", self._path, self._inner.commit)

    def abort(self) -> None:
        self._layer.around("abort", self._path, self._inner.abort)
