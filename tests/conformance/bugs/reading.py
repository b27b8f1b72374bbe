"""Bugs in reading and looking."""

import dataclasses

import tfvfs
from tests.conformance.planting import caught_by
from tests.fakes import DIRECTORY, Bucket, Flat, Plain, Versioned
from tfvfs import Page
from tfvfs.filesystems import Chunk, Entry, FileStatistics


@caught_by("read/block_edges", "A range anywhere")
class IgnoresTheOffset(Versioned):
    def read(self, path, offset, length, condition):
        return super().read(path, 0, length, condition)


@caught_by("read/sizes_at_block_edges", "block's edge")
class TakesALoneByteForTheEnd(Plain):
    def read(self, path, offset, length, condition):
        return super().read(path, offset, 0 if length == 1 else length, condition)


@caught_by("read/whole_file", "byte for byte")
class TranslatesNewlines(Versioned):
    def store(self, path, data, condition):
        return super().store(path, data.replace(b"\r\n", b"\n"), condition)


@caught_by("new_random_access_file/missing", "NOT_FOUND")
class LeavesItsErrorsUnclassified(Versioned):
    def read(self, path, offset, length, condition):
        self.files[path]
        return super().read(path, offset, length, condition)


@caught_by("new_random_access_file/missing", "NOT_FOUND")
class ReadsAMissingFileAsEmpty(Versioned):
    def read(self, path, offset, length, condition):
        if path not in self.files:
            return Chunk(b"", FileStatistics())
        return super().read(path, offset, length, condition)


@caught_by("stat/modification_time", "nanoseconds")
class GivesTheMtimeInSeconds(Versioned):
    def describe(self, data):
        stat = super().describe(data)
        return dataclasses.replace(stat, mtime_nsec=stat.mtime_nsec // 10**9)


@caught_by("stat/files", "no directory")
class TakesAnEmptyFileForADirectory(Versioned):
    def stat(self, path):
        stat = super().stat(path)
        return stat if stat.length else DIRECTORY


@caught_by("path_exists/start_of_a_name", "start of another name")
class ForgetsTheSlashAfterAPrefix(Bucket):
    def is_folder(self, path):
        return any(key.startswith(path) for key in self.entries())


@caught_by("get_children/files_and_directories", "trailing slash")
class ListsDirectoriesWithASlash(Versioned):
    def list(self, path, prefix):
        entries = super().list(path, prefix)
        return [Entry(e.name + "/" * e.is_directory, e.is_directory) for e in entries]


@caught_by("get_matching_paths/levels", "span levels")
class ListsDirectoriesAsFiles(Versioned):
    def list(self, path, prefix):
        return [Entry(entry.name) for entry in super().list(path, prefix)]


@caught_by("object_store/implied_directories", "prefix that has keys")
class KnowsOnlyMarkedDirectories(Bucket):
    is_folder = Plain.is_folder


@caught_by("read/offsets_of_64_bits", "4 GiB")
class HasOffsetsOf32Bits(Versioned):
    def read(self, path, offset, length, condition):
        return super().read(path, offset & 0xFFFFFFFF, length, condition)


@caught_by("read/offsets_of_64_bits", "4 GiB")
class RefusesOffsetsPast31Bits(Versioned):
    def read(self, path, offset, length, condition):
        offset.to_bytes(4, signed=True)
        return super().read(path, offset, length, condition)


@caught_by("scan/statistics", "listing gives")
class ListsAnotherSignature(Versioned):
    def list(self, path, prefix):
        for entry in super().list(path, prefix):
            stat = self.stat(f"{path}/{entry.name}")
            signature = stat.signature and f'"{stat.signature}"'
            yield dataclasses.replace(entry, stat=dataclasses.replace(stat, signature=signature))


@caught_by("scan/statistics_after_a_change", "listing gives")
class ListsTheFirstVersion(Versioned):
    def __init__(self):
        super().__init__()
        self.first = {}

    def list(self, path, prefix):
        for entry in super().list(path, prefix):
            name = f"{path}/{entry.name}"
            yield dataclasses.replace(entry, stat=self.first.setdefault(name, self.stat(name)))


@caught_by("scan/whole_tree", "no neighbour's")
class WalksItsNeighbours(Bucket):
    def walk_page(self, path, prefix, token):
        keys = [key for key in self.entries() if key.startswith(path)]
        return Page([tfvfs.Entry(key[len(path) + 1 :]) for key in keys])


@caught_by("scan/statistics_after_a_change", "listing gives")
class ListsWhatAFileTakesUp(Flat):
    def list_objects(self, *arguments):
        page = super().list_objects(*arguments)
        sizes = (dataclasses.replace(e.stat, length=min(e.stat.length, 4096)) for e in page.entries)
        return Page(
            [Entry(e.name, stat=s) for e, s in zip(page.entries, sizes, strict=True)], page.token
        )


@caught_by("scan/statistics", "listing gives")
class TakesAnEmptyFileForAPipe(Versioned):
    def list(self, path, prefix):
        for entry in super().list(path, prefix):
            is_empty = self.files.get(f"{path}/{entry.name}", [None])[0] == b""
            yield dataclasses.replace(entry, is_special=is_empty)


@caught_by("read/ranges", "exactly those bytes")
class GivesAByteTooLate(Flat):
    def get(self, path, offset, length, condition):
        chunk = super().get(path, offset, length, condition)
        return Chunk(chunk.data[1:] + chunk.data[:1], chunk.stat)


@caught_by("object_store/implied_directories", "prefix that has keys", "object_store")
class KnowsOnlyMarkers(Flat):
    def has_keys_under(self, path):
        return f"{path}/" in self.objects
