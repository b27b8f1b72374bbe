"""Bugs that show when a call comes twice, or late."""

from tests.conformance.planting import MIB, Pieces, caught_by
from tests.fakes import Versioned
from tfvfs.filesystems import Condition


@caught_by("repeats/condition_on_many_parts", "many parts")
class IgnoresConditionsOfLargeFiles(Versioned):
    def store(self, path, data, condition):
        return super().store(path, data, condition if len(data) < 8 * MIB else Condition())


@caught_by("repeats/second_commit", "second commit", "Writer.commit")
class ForgetsItsPartsAtCommit(Versioned):
    def open_write(self, path, condition):
        def publish(pieces):
            data, pieces[:] = b"".join(pieces), []
            return self.store(path, data, condition)

        return Pieces(publish)


@caught_by("repeats/abort_after_a_commit", "abort after a commit")
class AbortsANewFileByDeletingIt(Versioned):
    def open_write(self, path, condition):
        writer = super().open_write(path, condition)
        if path not in self.files:
            writer.abort = lambda: self.delete(path)
        return writer


@caught_by("repeats/after_many_parts", "many parts")
class AbortsAnUploadByDeletingItsParts(Versioned):
    def open_write(self, path, condition):
        writer = Pieces(lambda pieces: self.store(path, b"".join(pieces), condition))
        writer.abort = lambda: sum(map(len, writer.pieces)) > 8 * MIB and self.delete(path)
        return writer


@caught_by("repeats/writers_of_one_file", "share nothing")
class StagesUnderTheFilesName(Versioned):
    def __init__(self):
        super().__init__()
        self.staged = {}

    def open_write(self, path, condition):
        writer = Pieces(lambda _: self.store(path, b"".join(self.staged[path]), condition))
        self.staged[path] = writer.pieces
        return writer


@caught_by("repeats/source_is_gone", "leaves the target")
class ClearsTheTargetBeforeItLooks(Versioned):
    def rename(self, source, target):
        with self.lock:
            self.delete(target)
            self.files[target] = self.file(source)
            self.delete(source)


class WipesDirectories(Versioned):
    def wipe(self, path):
        for key in self.entries():
            if key.startswith(path + "/"):
                self.files.pop(key, None)
                self.directories.discard(key.removesuffix("/"))


@caught_by("repeats/remove_dir_with_content", "never deletes")
class RemovesADirectoryWithItsContent(WipesDirectories):
    def remove_dir(self, path):
        self.wipe(path)
        self.directories.discard(path)


@caught_by("races/removing_a_directory", "arrives meanwhile")
class LooksAndThenRemovesAll(WipesDirectories):
    def remove_dir(self, path):
        if not self.list(path, ""):
            self.directories.discard(path)
            self.wipe(path)


@caught_by("repeats/second_make_dir", "keeps its content")
class MakesADirectoryAnew(WipesDirectories):
    def make_dir(self, path):
        self.wipe(path)
        super().make_dir(path)


@caught_by("repeats/rename_dir_onto_content", "target holds")
class ClearsTheTargetOfATree(WipesDirectories):
    def rename_dir(self, source, target):
        self.stat(source)
        self.wipe(target)
