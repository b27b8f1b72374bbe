"""Each driver here has one bug. The suite must fail it, under the rule that the bug breaks."""

import dataclasses
import fnmatch
import functools
import os
import threading
import unicodedata
import urllib.parse

import pytest

from tests.conformance.drivers import DIRECTORY, Bucket, Plain, Versioned, serving
from tests.conformance.planting import Bugs, Pieces, expect_failure
from tfvfs import Page, UnimplementedError, conformance
from tfvfs.filesystems import Chunk, Condition, Driver, Entry, FileStatistics, SpooledWriter

BUGS = Bugs()
caught_by = BUGS.caught_by


# Reading.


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


@caught_by("scale/threads_on_one_reader", "threads")
class WorksInOneThreadOnly(Versioned):
    owner = None

    def read(self, path, offset, length, condition):
        self.owner = self.owner or threading.current_thread()
        if self.owner is not threading.current_thread():
            raise RuntimeError("the connection belongs to another thread")
        return super().read(path, offset, length, condition)


# Looking.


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


@caught_by("scale/long_listing", "past 1,000")
class ListsOnePage(Versioned):
    def list(self, path, prefix):
        return super().list(path, prefix)[:1000]


@caught_by("object_store/implied_directories", "prefix that has keys")
class KnowsOnlyMarkedDirectories(Bucket):
    is_folder = Plain.is_folder


# Names.


@caught_by("names/hidden", "hidden")
class HidesDotFiles(Versioned):
    def list(self, path, prefix):
        return [entry for entry in super().list(path, prefix) if entry.name[0] != "."]


@caught_by("names/case", "only in case")
class FoldsCase(Versioned):
    def resolve(self, path):
        return super().resolve(path).lower()


@caught_by("names/url_characters", "URL")
class DecodesPercentSigns(Versioned):
    def resolve(self, path):
        return super().resolve(urllib.parse.unquote(path))


@caught_by("names/unicode", "not normalized")
class NormalizesUnicode(Versioned):
    def resolve(self, path):
        return super().resolve(unicodedata.normalize("NFC", path))


@caught_by("names/deleting", "literally")
class DeletesByPattern(Versioned):
    def delete(self, path):
        for match in {path, *fnmatch.filter(self.entries(), path)}:
            super().delete(match)


# Changing.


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


@caught_by("write/reused_buffer", "reuse its buffer")
class KeepsTheCallersBuffer(Versioned):
    def open_write(self, path, condition):
        return Pieces(lambda pieces: self.store(path, b"".join(pieces), condition), memoryview)


@caught_by("scale/many_parts", "many parts")
class LosesTheLastPart(Versioned):
    def store(self, path, data, condition):
        whole_parts = len(data) >> 23 << 23
        return super().store(path, data[:whole_parts] or data, condition)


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


# Freshness, and promises that are not kept.


@caught_by("freshness/replaced_by_another_client", "Freshness 1")
class SignsWithTheSize(Versioned):
    def describe(self, data):
        return FileStatistics(len(data), signature=str(len(data)))


@caught_by("freshness/changed_only_at_the_end", "Freshness 1")
class SignsOnlyTheStart(Versioned):
    def describe(self, data):
        return FileStatistics(len(data), signature=f"{len(data)} {hash(data[:4096])}")


@caught_by("freshness/replaced_by_rename_copy_or_append", "Freshness 1")
class KeepsTheTargetsSignatureInARename(Versioned):
    def rename(self, source, target):
        data, stat = self.files.pop(source)
        self.files[target] = (data, self.files.get(target, (data, stat))[1])


@caught_by("freshness/replaced_under_a_reader", "Freshness 2")
class EchoesTheSignatureAskedFor(Versioned):
    def read(self, path, offset, length, condition):
        chunk = super().read(path, offset, length, condition)
        signature = condition.if_match or chunk.stat.signature
        return Chunk(chunk.data, dataclasses.replace(chunk.stat, signature=signature))


@caught_by("freshness/replaced_under_a_reader", "Freshness 2")
class ClaimsConsistencyWithNoVersions(Plain):
    capabilities = dataclasses.replace(Plain.capabilities, consistent_reads=True)


@caught_by("freshness/missing_then_present", "Freshness 4")
class CachesListings(Versioned):
    def __init__(self):
        super().__init__()
        self.list = functools.cache(self.list)


@caught_by("freshness/signature_follows_content", "Freshness 5")
class SignsWithTheSumOfTheBytes(Versioned):
    def describe(self, data):
        return FileStatistics(len(data), signature=str(sum(data)))


@caught_by("freshness/unseen_until_close", "Freshness 6")
class TruncatesAtOpen(Versioned):
    def open_write(self, path, condition):
        self.store(path, b"", Condition())
        return super().open_write(path, condition)


@caught_by("freshness/exception_leaves_the_old_content", "Freshness 6")
class PublishesOnAbort(Versioned):
    def open_write(self, path, condition):
        writer = super().open_write(path, condition)
        writer.abort = writer.commit
        return writer


@caught_by("freshness/exception_leaves_the_old_content", "Freshness 6")
class LeavesItsStagingFileOnAbort(Versioned):
    def open_write(self, path, condition):
        self.store(f"{path}.part", b"", Condition())

        def publish(file):
            self.delete(f"{path}.part")
            return self.store(path, file.read(), condition)

        return SpooledWriter(publish)


@caught_by("freshness/exclusive_writers_overlap", "one winner")
class IgnoresIfAbsent(Versioned):
    def open_write(self, path, condition):
        return super().open_write(path, Condition(if_match=condition.if_match))


@caught_by("capabilities/conditional_writes", "if_match")
class IgnoresIfMatch(Versioned):
    def open_write(self, path, condition):
        return super().open_write(path, Condition(if_absent=condition.if_absent))


@caught_by("capabilities/conditional_reads", "conditional_reads")
class AlwaysAnswersUnchanged(Versioned):
    def read(self, path, offset, length, condition):
        return None if condition.if_none_match else super().read(path, offset, length, condition)


@caught_by("capabilities/signature_of_a_commit", "signature that stat gives")
class QuotesTheSignatureOfACommit(Versioned):
    def store(self, path, data, condition):
        return f'"{super().store(path, data, condition)}"'


@caught_by("capabilities/read_only", "UNIMPLEMENTED")
class CannotDelete(Versioned):
    def delete(self, path):
        raise UnimplementedError("not yet")


@pytest.mark.slow
@pytest.mark.parametrize(("driver", "case", "rule"), BUGS)
def test_a_planted_bug_fails_the_case_for_its_rule(driver, case, rule):
    expect_failure(driver, case, rule)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Plain, Versioned, Bucket])
def test_the_drivers_pass_without_their_bugs(kind):
    driver = kind()
    report = conformance.run("lab://scratch", env=serving(driver))
    assert report.passed, str(report)
    assert driver.entries() == []


def refuse(self, *arguments):
    raise UnimplementedError("not written yet")


METHODS = ["stat", "list", "read", "open_write", "delete", "make_dir", "remove_dir"]


@pytest.mark.parametrize(
    "method",
    [refuse, lambda *arguments: None, lambda *arguments: DIRECTORY],
    ids=["unimplemented", "nothing", "a directory"],
)
def test_a_driver_that_does_nothing_passes_no_case(method):
    idle = type("Idle", (Driver,), dict.fromkeys(METHODS, method))
    report = conformance.run("lab://scratch", env=serving(idle))
    assert not report.passed
    assert {result.outcome for result in report.results} == {"failed"}
