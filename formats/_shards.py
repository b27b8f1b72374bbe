"""A checkpoint's ``.data-*`` files, opened as they are needed."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from tfvfs.filesystems import RandomAccessFile
from tfvfs.formats._paths import scheme_of
from tfvfs.plugins import Env


def shard_uri(prefix: str, shard: int, count: int) -> str:
    return f"{prefix}.data-{shard:05d}-of-{count:05d}"


class Shards:
    """Safe from many threads and across a fork, with no lock and nothing for the user to close.

    Opening a remote shard costs a request, so it stays open while this object lives. Opening a
    local one is cheap and keeping it costs a descriptor, so it is opened for each read.
    """

    def __init__(self, env: Env, prefix: str, count: int) -> None:
        self._env, self._prefix, self._count = env, prefix, count
        self._remote = scheme_of(prefix) != "file"
        self._kept: dict[int, RandomAccessFile] = {}
        # Not at exit: an atexit handler may still be reading.
        weakref.finalize(self, _close_all, self._kept).atexit = False

    def __reduce__(self) -> tuple[type["Shards"], tuple[Env, str, int]]:
        return Shards, (self._env, self._prefix, self._count)

    def uri(self, shard: int) -> str:
        return shard_uri(self._prefix, shard, self._count)

    @contextmanager
    def open(self, shard: int) -> Iterator[RandomAccessFile]:
        if not self._remote:
            with self._env.new_random_access_file(self.uri(shard)) as file:
                yield file
            return
        if shard not in self._kept:
            file = self._env.new_random_access_file(self.uri(shard))
            if self._kept.setdefault(shard, file) is not file:
                file.close()
        yield self._kept[shard]


def _close_all(files: dict[int, RandomAccessFile]) -> None:
    for file in files.values():
        file.close()
