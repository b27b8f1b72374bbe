"""Sound drivers on the public interface, which tests use as they are or plant a fault in."""

import contextlib
import dataclasses
import hashlib
import io
import itertools
import os
import threading
import time
import uuid

import tfvfs
from tfvfs.filesystems import (
    ALWAYS,
    Access,
    BytesReader,
    Capabilities,
    Chunk,
    CommitOnce,
    Condition,
    Driver,
    Entry,
    FileStatistics,
    Page,
    SpooledWriter,
)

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


class Flat(tfvfs.ObjectStoreDriver):
    """A store of keys in a dict, with short pages."""

    capabilities = dataclasses.replace(
        tfvfs.ObjectStoreDriver.capabilities, exclusive_create=True, conditional_writes=True
    )
    page = 50

    def __init__(self):
        self.objects, self.lock, self.tokens, self.closings = {}, threading.Lock(), [], 0

    def found(self, path):
        if (found := self.objects.get(path)) is None:
            raise FileNotFoundError(path)
        return found

    def head(self, path):
        return self.found(path)[1:]

    def list_objects(self, folder, prefix, flat, token, limit):
        self.tokens.append(token)
        entries = {}
        for key, (_, stat, _) in sorted(self.objects.copy().items()):
            if key.startswith(folder + prefix):
                name, slash, _ = key[len(folder) :].partition("/")
                name = key[len(folder) :] if flat else name + slash
                entries[name] = Entry(name, stat=stat)
        names = [name for name in sorted(entries) if token is None or name > token]
        given = names[: min(limit, self.page)]
        return Page([entries[name] for name in given], given[-1] if names != given else None)

    def get(self, path, offset, length, condition):
        data, stat, _ = self.found(path)
        return Chunk(data[offset : offset + length], stat)

    def put(self, path, content, condition, write_id):
        data = content.read()
        with self.lock:
            old = self.objects.get(path)
            if (condition.if_absent and old) or (
                condition.if_match and not (old and old[1].signature == condition.if_match)
            ):
                raise tfvfs.AbortedError("the condition does not hold")
            stat = FileStatistics(len(data), signature=uuid.uuid4().hex)
            self.objects[path] = (data, stat, write_id)
        return stat.signature

    def delete(self, path):
        self.objects.pop(path, None)

    def after_fork(self):
        self.lock = threading.Lock()

    def close(self):
        self.closings += 1


class Markerless(Flat):
    capabilities = dataclasses.replace(Flat.capabilities, no_empty_directories=True)


class Md5:
    def __init__(self, expected):
        self.expected, self.digest = expected, hashlib.md5()
        self.update = self.digest.update

    def is_damaged(self):
        return self.digest.hexdigest() != self.expected


SERVERS = {}
"""The stores that instances of ``Cloud`` share, by their address."""


class Cloud(Flat):
    """Has every optional method that suits an object store. Instances share an address's files."""

    def __init__(self, address: str = "", password: str = ""):
        super().__init__()
        self.address, self.password = address or uuid.uuid4().hex, password
        shared = SERVERS.setdefault(self.address, ({}, {}, {}, threading.RLock()))
        self.objects, self.sums, self.attributes, self.lock = shared

    def after_fork(self):
        self.lock = threading.RLock()

    @classmethod
    def describe(cls, options):
        return f"at {options['address']}"

    def store_id(self):
        return f"cloud {self.address}"

    def server(self, path):
        return self.address

    def checks_transfers(self):
        return False

    def bucket_names(self):
        return {key.partition("/")[0] for key in self.objects.copy()}

    def signed_url(self, path, seconds, method):
        return f"cloud:{path}"

    def put(self, path, content, condition, write_id, attributes=None):
        digest = hashlib.md5(content.read()).hexdigest()
        content.seek(0)
        with self.lock:
            signature = super().put(path, content, condition, write_id)
            self.sums[signature], self.attributes[signature] = digest, attributes or {}
        return signature

    def found(self, path):
        with self.lock:
            return super().found(path)

    def version(self, path, stat):
        data, now, _ = self.found(path)
        if now.signature != stat.signature:
            raise tfvfs.AbortedError("the file has changed")
        return data

    def checksum(self, stat):
        return self.sums.get(stat.signature)

    def download_checker(self, path, stat):
        return Md5(self.sums[stat.signature]) if stat.signature in self.sums else None

    def read_batch(self, reads):
        def answer(read):
            with contextlib.suppress(FileNotFoundError):
                return self.get(*read)

        return [*map(answer, reads)]

    def open_with_attributes(self, path, condition, attributes):
        once = CommitOnce(self, path, condition)
        return SpooledWriter(
            lambda file: once.run(
                lambda: self.put(path, file, condition, once.write_id, attributes)
            )
        )

    def object_attributes(self, path, stat):
        return self.attributes[stat.signature]

    def stat_version(self, path, version_id):
        raise FileNotFoundError(version_id)

    def open_like(self, source, stat, target, condition):
        return self.open_with_attributes(target, condition, self.attributes[stat.signature])

    def open_rewrite(self, path, stat):
        return self.open_like(path, stat, path, Condition(if_match=stat.signature))

    def open_append(self, path, stat):
        writer = self.open_rewrite(path, stat)
        writer.write(memoryview(self.version(path, stat)))
        return writer

    def copy(self, source, target, stat):
        content = io.BytesIO(self.version(source, stat))
        return self.put(target, content, ALWAYS, None, self.attributes[stat.signature])

    def delete_version(self, path, stat):
        with self.lock:
            self.version(path, stat)
            self.delete(path)

    def delete_keys(self, paths):
        for path in paths:
            self.delete(path)
        return {}


class Disk(Versioned):
    """Has the optional methods that suit real directories."""

    def __init__(self):
        super().__init__()
        self.modes = {}

    def resolve(self, path):
        return super().resolve(path)

    def is_root(self, path):
        return not path

    def same_file(self, a, b):
        return a == b

    def honours(self, path, condition):
        return True

    def open_read(self, path):
        if self.stat(path).is_directory:
            raise IsADirectoryError(path)
        return BytesReader(*self.file(path))

    def open_write(self, path, condition):
        def publish(file):
            with self.lock:
                kept = self.access_rights(path) or Access(0o644)
                signature = self.store(path, file.read(), condition)
                like, limit = rights
                self.modes[path] = (like or kept).mode & (limit.mode if limit else 0o777)
            return signature

        writer, rights = SpooledWriter(publish), [None, None]
        writer.permit = lambda *both: rights.__setitem__(slice(None), both)
        return writer

    def access_rights(self, path):
        with self.lock:
            exists = path in self.files or path in self.directories
            return Access(self.modes.get(path, 0o755)) if exists else None

    def restrict_directory(self, path, limit):
        self.modes[path] = limit.mode

    def rename(self, source, target):
        with self.lock:
            if target in self.directories:
                raise IsADirectoryError(target)
            self.files[target] = self.file(source)
            self.modes[target] = self.modes.pop(source, 0o644)
            del self.files[source]

    def promote(self, staged, target):
        self.rename(staged, target)

    def rename_dir(self, source, target):
        def moved(path):
            is_inside = f"{path}/".startswith(f"{source}/")
            return target + path.removeprefix(source) if is_inside else path

        with self.lock:
            self.stat(source)
            if self.list(target, ""):
                raise tfvfs.FailedPreconditionError("the directory is not empty")
            self.files = {moved(path): node for path, node in self.files.items()}
            self.modes = {moved(path): mode for path, mode in self.modes.items()}
            self.directories = set(map(moved, self.directories))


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


class Folder(Served):
    """Serves a local folder that may have links."""

    def list(self, path, prefix):
        return [Entry(e.name, e.is_dir(), e.is_symlink()) for e in os.scandir(self.folder / path)]

    def open_write(self, path, condition):
        return SpooledWriter(lambda file: (self.folder / path).write_bytes(file.read()))

    def delete(self, path):
        os.unlink(self.folder / path)

    def make_dir(self, path):
        os.mkdir(self.folder / path)

    def remove_dir(self, path):
        os.rmdir(self.folder / path)


def serving(driver, **options):
    """An Env in which ``lab://`` is this driver."""
    env = tfvfs.Env(options={"lab": {"retry_budget": 0, **options}})
    env.register("lab", driver)
    return env
