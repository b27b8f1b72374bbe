"""Layer: a Backend around another, which sends every call through one method."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from tfvfs.filesystems._backend import Answer, Backend, Look, Move, Opening, Piece, Writing
from tfvfs.filesystems._driver import Access, Chunk, Condition, FileStatistics, Page, Reader, Writer
from tfvfs.status import StatusError

T = TypeVar("T")


class Layer(Backend):
    def __init__(self, inner: Backend) -> None:
        self.inner, self.facts = inner, inner.facts

    def around(
        self, label: str, path: str, call: Callable[[], T], changes: Sequence[str] = ()
    ) -> T:
        """``label`` is the call's name, or the writer's. ``changes`` has the files that it may
        change. The label "move_tree" stands for any number of them."""
        return call()

    def stat(self, path: str, look: Look = Look.FILE) -> FileStatistics:
        return self.around("stat", path, lambda: self.inner.stat(path, look))

    def list(self, path: str, prefix: str, token: object, flat: bool = False) -> Page:
        return self.around("list", path, lambda: self.inner.list(path, prefix, token, flat))

    def access(self, path: str) -> Access | None:
        return self.around("access", path, lambda: self.inner.access(path))

    def read(self, path: str, offset: int, length: int, condition: Condition) -> Chunk | None:
        return self.around("read", path, lambda: self.inner.read(path, offset, length, condition))

    def read_batch(self, pieces: Sequence[Piece]) -> Sequence[Answer]:
        return self.inner.read_batch(pieces)

    def open(self, path: str, options: Opening) -> Reader:
        return self.around("open", path, lambda: self.inner.open(path, options))

    def write(self, path: str, options: Writing) -> Writer:
        in_place = options.way.is_in_place
        changes = [path] if in_place else []
        writer = self.around("write", path, lambda: self.inner.write(path, options), changes)
        return LayerWriter(self, path, writer, in_place)

    def keep(self, path: str, stat: FileStatistics, content: Callable[[], bytes]) -> None:
        self.inner.keep(path, stat, content)

    def copy(self, source: str, target: str, stat: FileStatistics) -> str | None:
        return self.around("copy", source, lambda: self.inner.copy(source, target, stat), [target])

    def move(self, source: str, target: str, what: Move = Move.FILE) -> None:
        label = "move_tree" if what is Move.TREE else "move"
        self.around(label, source, lambda: self.inner.move(source, target, what), [source, target])

    def delete(self, path: str, version: FileStatistics | None = None) -> None:
        self.around("delete", path, lambda: self.inner.delete(path, version), [path])

    def delete_many(self, paths: Sequence[str]) -> Mapping[str, StatusError]:
        return self.around("delete_many", paths[0], lambda: self.inner.delete_many(paths), paths)

    def make_dir(self, path: str, limit: Access | None = None) -> None:
        self.around("make_dir", path, lambda: self.inner.make_dir(path, limit))

    def remove_dir(self, path: str) -> None:
        self.around("remove_dir", path, lambda: self.inner.remove_dir(path))


class LayerWriter(Writer):
    """Those of its calls that change the file go through its layer."""

    def __init__(self, layer: Layer, path: str, inner: Writer, in_place: bool = False) -> None:
        self._layer, self._path, self._inner, self._in_place = layer, path, inner, in_place
        self.start = inner.start

    def write(self, data: memoryview) -> None:
        if self._in_place:
            self._layer.around("append", self._path, lambda: self._inner.write(data), [self._path])
        else:
            self._inner.write(data)

    def read_back(self, offset: int, size: int) -> bytes:
        return self._inner.read_back(offset, size)

    def sync(self) -> None:
        self._layer.around("sync", self._path, self._inner.sync, [self._path])

    def commit(self) -> str | None:
        return self._layer.around("commit", self._path, self._inner.commit, [self._path])

    def abort(self) -> None:
        self._layer.around("abort", self._path, self._inner.abort)
