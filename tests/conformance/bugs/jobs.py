"""Bugs that single calls hide, and that a job meets."""

from tests.conformance.planting import caught_by
from tests.fakes import Cloud, Flat, Plain, Versioned
from tfvfs.filesystems import ALWAYS, Chunk, FileStatistics


@caught_by("jobs/rival_writers", "one winner")
class ListsIntentsLate(Plain):
    def list(self, path, prefix):
        return [entry for entry in super().list(path, prefix) if "intent" not in entry.name]

    def store(self, path, data, condition):
        return super().store(path, data, ALWAYS)


@caught_by("jobs/folder", "published and replaced")
@caught_by("jobs/rival_publishers", "one's files remain")
@caught_by("jobs/rival_runs", "loads whole")
class RefusesHiddenNames(Versioned):
    def store(self, path, data, condition):
        if "/.tfvfs-" in path:
            raise ValueError("a name may not start with a dot")
        return super().store(path, data, condition)


@caught_by("jobs/file_set", "each file's bytes")
@caught_by("jobs/batches", "in its place")
class ReversesTheBytesOfABatch(Cloud):
    download_checker = Flat.download_checker

    def read_batch(self, reads):
        return [
            chunk and Chunk(chunk.data[::-1], chunk.stat) for chunk in super().read_batch(reads)
        ]


@caught_by("jobs/file_set_after_a_change", "versions that it listed")
class AnswersABatchUnderTheOldVersion(ReversesTheBytesOfABatch):
    def read_batch(self, reads):
        stats = (FileStatistics(read.length, signature=read.condition.if_match) for read in reads)
        return [Chunk(self.get(*read).data, s) for read, s in zip(reads, stats, strict=True)]


@caught_by("jobs/sync_to_it", "source's bytes")
class SumsTheLength(Versioned):
    def checksum(self, stat):
        return f"length {stat.length}"


@caught_by("jobs/sync_from_it", "source's bytes")
@caught_by("jobs/disk_tier", "stale byte")
class SignsWithTheLength(Versioned):
    def describe(self, data):
        return FileStatistics(len(data), 1, signature=str(len(data)))

    def store_id(self):
        return str(id(self))
