"""Bugs in writing, copying, renaming and deleting."""

import os

from tests.conformance.planting import Pieces, caught_by
from tests.fakes import Bucket, Versioned
from tfvfs import Page
from tfvfs.filesystems import Condition, Entry


@caught_by("new_writable_file/truncates", "truncates")
class OverwritesWithoutTruncating(Versioned):
    def store(self, path, data, condition):
        old = self.files.get(path, [b""])[0]
        return super().store(path, data + old[len(data) :], condition)


@caught_by("new_writable_file/creates_an_empty_file", "no content")
class DropsEmptyFiles(Versioned):
    def store(self, path, data, condition):
        return super().store(path, data, condition) if data else None


@caught_by("new_appendable_file/keeps_the_content", "keeps the content")
class AppendsToNothing(Versioned):
    def open_append(self, path, stat):
        return self.open_write(path, Condition())


@caught_by("write/reused_buffer", "reuse its buffer", "Writer.write")
class KeepsTheCallersBuffer(Versioned):
    def open_write(self, path, condition):
        return Pieces(lambda pieces: self.store(path, b"".join(pieces), condition), memoryview)


@caught_by("delete_file/deletes_one_file", "no other")
class DeletesByPrefix(Versioned):
    def delete(self, path):
        for key in self.entries():
            if key.startswith(path):
                super().delete(key)


@caught_by("delete_recursively/spares_the_rest", "similar names")
class BulkDeletesNeighbours(Bucket):
    def walk_page(self, path, prefix, token):
        keys = [key for key in self.entries() if key.startswith(f"{path}/")]
        return Page([Entry(key[len(path) + 1 :]) for key in keys])

    def delete_keys(self, paths):
        start = os.path.commonpath(paths)
        for key in [key for key in self.entries() if key.startswith(start)]:
            self.remove_dir(key[:-1]) if key.endswith("/") else self.delete(key)
        return {}


@caught_by("rename_file/moves", "source is gone")
class RenamesByCopying(Versioned):
    def rename(self, source, target):
        self.files[target] = self.files[source]


@caught_by("copy_file/replaces", "replaces the target")
class CopiesOnlyOntoNothing(Versioned):
    def copy(self, source, target, stat):
        self.files.setdefault(target, self.files[source])


@caught_by("sequences/*", "Any sequence")
class LosesEveryFifthWrite(Versioned):
    writes = 0

    def store(self, path, data, condition):
        self.writes += 1
        return super().store(path, data, condition) if self.writes % 5 else None


@caught_by("rename_dir/moves", "no neighbour's")
class MovesItsNeighbours(Versioned):
    def rename_dir(self, source, target):
        def moved(key):
            return target + key.removeprefix(source) if key.startswith(source) else key

        self.files = {moved(key): node for key, node in self.files.items()}
        self.directories = set(map(moved, self.directories))
