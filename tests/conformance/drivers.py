"""Sound drivers on the public interface, for tests to plant bugs in."""

import dataclasses
import itertools
import threading
import time

import tfvfs
from tfvfs.filesystems import Capabilities, Chunk, Driver, Entry, FileStatistics, SpooledWriter

DIRECTORY = FileStatistics(is_directory=True)


class Plain(Driver):
    """Real directories, and not one promise: no capability, signature or mtime."""

    def __init__(self):
        self.files = {}
        self.directories = {""}
        self.lock = threading.RLock()

    def entries(self):
        with self.lock:
            return [*self.files, *(f"{path}/" for path in self.directories if path)]

    def file(self, path):
        with self.lock:
            if path not in self.files:
                raise FileNotFoundError(path)
            return self.files[path]

    def describe(self, data):
        return FileStatistics(len(data))

    def is_folder(self, path):
        return path in self.directories

    def stat(self, path):
        with self.lock:
            if path not in self.files and self.is_folder(path):
                return DIRECTORY
            return self.file(path)[1]

    def list(self, path, prefix):
        folder = f"{path}/" if path else ""
        below = (key.removeprefix(folder) for key in self.entries() if key.startswith(folder))
        return list({Entry(rest.partition("/")[0], "/" in rest) for rest in below if rest})

    def read(self, path, offset, length, condition):
        data, stat = self.file(path)
        return Chunk(data[offset : offset + length], stat)

    def open_write(self, path, condition):
        return SpooledWriter(lambda file: self.store(path, file.read(), condition))

    def store(self, path, data, condition):
        with self.lock:
            if condition.if_absent and path in self.files:
                raise FileExistsError(path)
            if condition.if_match and condition.if_match != self.stat(path).signature:
                raise tfvfs.AbortedError("the file has changed")
            self.files[path] = (data, self.describe(data))
            return self.files[path][1].signature

    def delete(self, path):
        with self.lock:
            self.files.pop(path, None)

    def make_dir(self, path):
        with self.lock:
            self.directories.add(path)

    def remove_dir(self, path):
        with self.lock:
            if not self.capabilities.object_store and any(Plain.list(self, path, "")):
                raise tfvfs.FailedPreconditionError("the directory is not empty")
            self.directories.discard(path)

    def after_fork(self):
        self.lock = threading.RLock()


class Versioned(Plain):
    """Keeps every promise that a driver with real directories can make."""

    capabilities = Capabilities(
        conditional_reads=True,
        consistent_reads=True,
        atomic_writes=True,
        exclusive_create=True,
        conditional_writes=True,
    )
    generations = itertools.count(1)

    def describe(self, data):
        return FileStatistics(len(data), time.time_ns(), False, str(next(self.generations)))


class Bucket(Versioned):
    """An object store with none of the fast paths."""

    capabilities = dataclasses.replace(Versioned.capabilities, object_store=True)

    def is_folder(self, path):
        return path in self.directories or any(k.startswith(f"{path}/") for k in self.entries())


class Served(Driver):
    """Serves a local folder, read-only."""

    def __init__(self, folder):
        self.folder = folder

    def stat(self, path):
        found = self.folder / path
        return DIRECTORY if found.is_dir() else FileStatistics(found.stat().st_size)

    def list(self, path, prefix):
        return [Entry(child.name, child.is_dir()) for child in (self.folder / path).iterdir()]

    def read(self, path, offset, length, condition):
        with open(self.folder / path, "rb") as file:
            file.seek(offset)
            return Chunk(file.read(length))


def serving(driver):
    """An Env in which ``lab://`` is this driver."""
    env = tfvfs.Env(options={"lab": {"retry_budget": 0}})
    env.register("lab", driver)
    return env
