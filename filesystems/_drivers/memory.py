"""The driver for ``memory://``: a tree of files that every Env of a process shares."""

import errno
import io
import itertools
import os
import threading
import time
from dataclasses import dataclass, field

from tfvfs.filesystems import (
    BytesReader,
    Capabilities,
    Chunk,
    Condition,
    Driver,
    Entry,
    FileStatistics,
    Reader,
    Writer,
    changed,
)


@dataclass(frozen=True)
class _File:
    data: bytes
    stat: FileStatistics


@dataclass
class _Directory:
    children: dict[str, "_File | _Directory"] = field(default_factory=dict)
    stat: FileStatistics = field(default_factory=lambda: FileStatistics(0, time.time_ns(), True))


_root = _Directory()
_generations = itertools.count(1)
_lock = threading.RLock()

# Held across a fork, so that the child's copy of the tree is never half changed.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def _find(path: str) -> _File | _Directory:
    node: _File | _Directory = _root
    for name in path.split("/") if path else []:
        if isinstance(node, _File):
            raise _error(errno.ENOTDIR)
        child = node.children.get(name)
        if child is None:
            raise _error(errno.ENOENT)
        node = child
    return node


def _file(path: str) -> _File:
    node = _find(path)
    if isinstance(node, _Directory):
        raise _error(errno.EISDIR)
    return node


def _children(path: str) -> dict[str, _File | _Directory]:
    node = _find(path)
    if isinstance(node, _File):
        raise _error(errno.ENOTDIR)
    return node.children


def _slot(path: str) -> tuple[dict[str, _File | _Directory], str]:
    """The children of the path's parent, and the path's name among them."""
    parent, _, name = path.rpartition("/")
    return _children(parent), name


def _store(path: str, data: bytes, condition: Condition) -> str:
    with _lock:
        siblings, name = _slot(path)
        old = siblings.get(name)
        if isinstance(old, _Directory):
            raise _error(errno.EISDIR)
        if condition.if_absent and old is not None:
            raise _error(errno.EEXIST)
        if condition.if_match not in (None, old and old.stat.signature):
            raise changed()
        signature = str(next(_generations))
        siblings[name] = _File(data, FileStatistics(len(data), time.time_ns(), False, signature))
        return signature


class MemoryDriver(Driver):
    capabilities = Capabilities(
        conditional_reads=True,
        consistent_reads=True,
        atomic_writes=True,
        exclusive_create=True,
        conditional_writes=True,
        cacheable=False,
        local=True,
    )

    def stat(self, path: str) -> FileStatistics:
        return _find(path).stat

    stat_link = stat

    def list(self, path: str, prefix: str) -> tuple[Entry, ...]:
        children = _children(path).copy()
        return tuple(
            Entry(name, node.stat.is_directory, stat=node.stat) for name, node in children.items()
        )

    def read(self, path: str, offset: int, length: int, condition: Condition) -> Chunk:
        file = _file(path)
        return Chunk(file.data[offset : offset + length], file.stat)

    def open_write(self, path: str, condition: Condition) -> Writer:
        return _MemoryWriter(path, condition)

    def delete(self, path: str) -> None:
        with _lock:
            _file(path)
            siblings, name = _slot(path)
            del siblings[name]

    def make_dir(self, path: str) -> None:
        with _lock:
            siblings, name = _slot(path)
            if name in siblings:
                raise _error(errno.EEXIST)
            siblings[name] = _Directory()

    def remove_dir(self, path: str) -> None:
        with _lock:
            if _children(path):
                raise _error(errno.ENOTEMPTY)
            siblings, name = _slot(path)
            del siblings[name]

    def rename(self, source: str, target: str) -> None:
        with _lock:
            file = _file(source)
            siblings, name = _slot(target)
            if isinstance(siblings.get(name), _Directory):
                raise _error(errno.EISDIR)
            siblings[name] = file
            self.delete(source)

    def open_read(self, path: str) -> Reader:
        file = _file(path)
        return BytesReader(file.data, file.stat)


class _MemoryWriter(Writer):
    def __init__(self, path: str, condition: Condition) -> None:
        self._path = path
        self._condition = condition
        self._content = io.BytesIO()

    def write(self, data: memoryview) -> None:
        self._content.write(data)

    def read_back(self, offset: int, size: int) -> bytes:
        return self._content.getvalue()[offset : offset + size]

    def commit(self) -> str:
        return _store(self._path, self._content.getvalue(), self._condition)

    def abort(self) -> None:
        self._content.close()
