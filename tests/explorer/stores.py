"""Stores in memory that hand each call to the scheduler. Most listings have pages of two."""

import dataclasses
import errno
import hashlib
import itertools
import time

import tfvfs
from tests.explorer.scheduler import World
from tfvfs import Capabilities, Chunk, Entry, FileStatistics, Page


@dataclasses.dataclass(frozen=True)
class File:
    data: bytes
    stat: FileStatistics
    write_id: str | None = None


def scheduled(changes):
    def wrap(method):
        def call(self, *arguments):
            paths = [path for path in arguments[:2] if isinstance(path, str)]
            if method.__name__.startswith("list"):  # A folder and a prefix.
                paths = [f"{paths[0].rstrip('/')}/{paths[1]}"]
            return World.current.call(
                method.__name__, paths, changes, lambda: method(self, *arguments)
            )

        return call

    return wrap


class Content:
    """What all clients of one store share. A folder's value is None."""

    page = 2

    def serve(self, files):
        self.files = files

    def file(self, path):
        if self.files.get(path) is None:
            raise (IsADirectoryError if path in self.files else FileNotFoundError)(path)
        return self.files[path]

    def check(self, path, condition):
        old = self.files.get(path)
        if condition.if_absent and old:
            raise FileExistsError(path)
        if condition.if_match and condition.if_match != (old and old.stat.signature):
            raise tfvfs.AbortedError("the file has changed")

    def paged(self, entries, token, limit=1000):
        rest = sorted((e for e in entries if token is None or e.name > token), key=lambda e: e.name)
        some = rest[: min(self.page, limit)]
        return Page(some, some[-1].name if len(rest) > len(some) else None)


class Bucket(Content, tfvfs.ObjectStoreDriver):
    """As on S3, equal content has an equal signature, and a copy has no condition on its target."""

    capabilities = dataclasses.replace(
        tfvfs.ObjectStoreDriver.capabilities, exclusive_create=True, conditional_writes=True
    )

    def keep(self, path, data, write_id):
        stat = FileStatistics(len(data), time.time_ns(), False, hashlib.md5(data).hexdigest())
        self.files[path] = File(data, stat, write_id)
        return stat.signature

    def checksum(self, stat):
        return stat.signature

    @scheduled(False)
    def head(self, path):
        return self.file(path).stat, self.file(path).write_id

    @scheduled(False)
    def list_objects(self, folder, prefix, flat, token, limit):
        entries = set()
        for key, file in self.files.items():
            if key.startswith(folder + prefix):
                name, slash, _ = key[len(folder) :].partition("/")
                cut = slash and not flat
                entries.add(Entry(name + "/") if cut else Entry(key[len(folder) :], stat=file.stat))
        return self.paged(entries, token, limit)

    @scheduled(False)
    def get(self, path, offset, length, condition):
        return Chunk(self.file(path).data[offset : offset + length], self.file(path).stat)

    @scheduled(True)
    def put(self, path, content, condition, write_id):
        self.check(path, condition)
        return self.keep(path, content.read(), write_id)

    @scheduled(True)
    def copy(self, source, target, stat):
        if (file := self.file(source)).stat.signature != stat.signature:
            raise tfvfs.AbortedError("the source has changed")
        return self.keep(target, file.data, file.write_id)

    @scheduled(True)
    def delete(self, path):
        self.files.pop(path, None)

    @scheduled(True)
    def delete_version(self, path, stat):
        if self.file(path).stat.signature != stat.signature:
            raise tfvfs.AbortedError("the file has changed")
        del self.files[path]


class Minio(Bucket):
    """A listing is one page, a delete has no condition, and if_match passes where no object is."""

    page = 1000
    delete_version = tfvfs.Driver.delete_version

    def check(self, path, condition):
        if path in self.files:
            super().check(path, condition)


class Garage(Bucket):
    """An object store without conditions."""

    page = 1000
    capabilities = tfvfs.ObjectStoreDriver.capabilities
    delete_version = tfvfs.Driver.delete_version

    def check(self, path, condition):
        pass


class Tree(Content, tfvfs.Driver):
    """Real directories, conditions and a rename. A listing gives names alone."""

    capabilities = Capabilities(
        conditional_reads=True,
        consistent_reads=True,
        atomic_writes=True,
        exclusive_create=True,
        conditional_writes=True,
    )
    generations = itertools.count(1)

    def names(self, path):
        start = f"{path}/" if path else ""
        below = (key[len(start) :] for key in self.files if key.startswith(start))
        return [Entry(name, self.files[start + name] is None) for name in below if "/" not in name]

    def is_folder(self, path):
        return not path or self.files.get(path, "missing") is None

    def free_for_a_file(self, path):
        if self.is_folder(path):
            raise IsADirectoryError(path)
        if not self.is_folder(path.rpartition("/")[0]):
            raise FileNotFoundError(path)

    @scheduled(False)
    def stat(self, path):
        return FileStatistics(is_directory=True) if self.is_folder(path) else self.file(path).stat

    stat_link = stat

    @scheduled(False)
    def list_page(self, path, prefix, token):
        return self.paged([e for e in self.names(path) if e.name.startswith(prefix)], token)

    @scheduled(False)
    def read(self, path, offset, length, condition):
        return Chunk(self.file(path).data[offset : offset + length], self.file(path).stat)

    def open_write(self, path, condition):
        return tfvfs.SpooledWriter(lambda file: self.put(path, file.read(), condition))

    @scheduled(True)
    def put(self, path, data, condition):
        self.free_for_a_file(path)
        self.check(path, condition)
        stat = FileStatistics(len(data), time.time_ns(), False, str(next(self.generations)))
        self.files[path] = File(data, stat)
        return stat.signature

    @scheduled(True)
    def rename(self, source, target):
        self.file(source)
        self.free_for_a_file(target)
        self.files[target] = self.files.pop(source)

    @scheduled(True)
    def delete(self, path):
        self.file(path)
        del self.files[path]

    @scheduled(True)
    def make_dir(self, path):
        if path in self.files:
            raise FileExistsError(path)
        self.free_for_a_file(path)
        self.files[path] = None

    @scheduled(True)
    def remove_dir(self, path):
        if not self.is_folder(path):
            raise FileNotFoundError(path)
        if self.names(path):
            raise OSError(errno.ENOTEMPTY, "not empty")
        del self.files[path]


class Plugin(Tree):
    """Real directories, with no conditions, no rename and no copy."""

    page = 1000
    capabilities = Capabilities(conditional_reads=True, consistent_reads=True, atomic_writes=True)
    rename = tfvfs.Driver.rename

    def check(self, path, condition):
        pass


STORES = {kind.__name__.lower(): kind for kind in (Bucket, Minio, Garage, Tree, Plugin)}
