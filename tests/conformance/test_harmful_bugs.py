"""Bugs that pass ordinary use, and destroy data in a race, on a retry, or at scale."""

import contextlib
import dataclasses
import fnmatch
import gzip
import io
import itertools
import json
import threading
import time
import unicodedata
import zlib

import pytest

import tfvfs
from tests.conformance.drivers import Bucket, Plain, Versioned
from tests.conformance.planting import Bugs, Pieces, expect_failure
from tfvfs.filesystems import BufferBody, Chunk, Condition, FileStatistics, Page, Writer

BUGS = Bugs()
caught_by = BUGS.caught_by
THOROUGH_BUGS = Bugs()
MIB = 1 << 20

# Windows between two steps.


class ChecksThenSets(Versioned):
    def store(self, path, data, condition):
        if condition.if_absent and path in self.files:
            raise FileExistsError(path)
        if condition.if_match and condition.if_match != self.files[path][1].signature:
            raise tfvfs.AbortedError("the file has changed")
        self.files[path] = node = (data, self.describe(data))
        return node[1].signature


for case, rule in [("if_match", "one wins"), ("if_absent", "one winner"), ("appends", "once")]:
    caught_by(f"races/{case}", rule)(ChecksThenSets)


@caught_by("capabilities/overlapping_appends", "neither is lost")
class IgnoresIfMatch(Versioned):
    def store(self, path, data, condition):
        return super().store(path, data, Condition(if_absent=condition.if_absent))


@caught_by("capabilities/overlapping_appends", "neither is lost")
class AppendsWithNoCondition(Versioned):
    def open_append(self, path, stat):
        writer = self.open_write(path, Condition())
        writer.write(memoryview(self.files[path][0]))
        return writer


@THOROUGH_BUGS.caught_by("repeats/condition_on_many_parts", "many parts")
class IgnoresConditionsOfLargeFiles(Versioned):
    def store(self, path, data, condition):
        return super().store(path, data, condition if len(data) < 8 * MIB else Condition())


@caught_by("races/renaming_over_a_file", "never takes the target away")
class DeletesTheTargetFirst(Versioned):
    def rename(self, source, target):
        self.file(source)
        self.files.pop(target, None)
        self.files[target] = self.files.pop(source)


@caught_by("races/renaming_over_a_file", "never takes the target away")
class DeletesTheTargetFirstAndPromisesNothing(DeletesTheTargetFirst):
    capabilities = Plain.capabilities


@caught_by("races/renaming_over_a_file", "source goes only once")
class DeletesTheSourceFirst(Versioned):
    def rename(self, source, target):
        node = self.files.pop(source)
        self.files[target] = node


@caught_by("races/copying_over_a_file", "one step")
class EmptiesTheTargetOfACopy(Versioned):
    def copy(self, source, target, stat):
        data = self.file(source)[0]
        self.store(target, b"", Condition())
        self.store(target, data, Condition())


@caught_by("races/replacing_a_file", "one step")
@caught_by("races/creating_a_file", "one step")
class PublishesBeforeItsLastWrite(Versioned):
    def open_write(self, path, condition):
        def publish(pieces):
            if len(pieces) > 1:
                self.store(path, b"".join(pieces[:-1]), Condition())
            return self.store(path, b"".join(pieces), condition)

        return Pieces(publish)


@caught_by("races/replacing_a_file_of_many_parts", "one step")
class PublishesBeforeItsLastPart(Versioned):
    def store(self, path, data, condition):
        if len(data) > 8 * MIB:
            super().store(path, data[: 8 * MIB], condition)
        return super().store(path, data, condition)


@caught_by("races/replacing_a_file", "one step")
class DeletesThenPuts(Versioned):
    def store(self, path, data, condition):
        self.files.pop(path, None)
        return super().store(path, data, condition)


@caught_by("races/replacing_a_file", "its signature")
class PublishesTheBytesBeforeTheSignature(Versioned):
    def store(self, path, data, condition):
        if path in self.files:
            self.files[path] = (data, self.files[path][1])
        return super().store(path, data, condition)


@caught_by("races/replacing_a_file", "its signature")
class ReadsTheBytesAndTheSignatureApart(Versioned):
    def read(self, path, offset, length, condition):
        stat = self.stat(path)
        return Chunk(self.file(path)[0][offset : offset + length], stat)


@caught_by("races/plain_writers", "that one's signature")
class LooksUpTheSignatureOfItsCommit(Versioned):
    def store(self, path, data, condition):
        super().store(path, data, condition)
        return self.stat(path).signature


@caught_by("races/if_match_and_a_plain_write", "plain write")
class LocksOnlyForACondition(Versioned):
    def store(self, path, data, condition):
        if condition.if_match:
            return super().store(path, data, condition)
        self.files[path] = (data, self.describe(data))


@caught_by("races/listing_and_deleting", "every file that stays")
class EndsAListingAtAFileThatIsGone(Versioned):
    def list(self, path, prefix):
        with contextlib.suppress(FileNotFoundError):
            for entry in super().list(path, prefix):
                self.stat(f"{path}/{entry.name}")
                yield entry


@caught_by("capabilities/conditional_writes", "if_match")
class LetsIfMatchPassOnNothing(Versioned):
    def store(self, path, data, condition):
        return super().store(path, data, condition if path in self.files else Condition())


# Calls that come twice, or late.


@caught_by("capabilities/conditional_writes", "if_match")
class DropsItsConditionAfterOneTry(Versioned):
    def open_write(self, path, condition):
        conditions = iter([condition, Condition()])
        return Pieces(lambda pieces: self.store(path, b"".join(pieces), next(conditions)))


@caught_by("repeats/second_commit", "second commit")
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


@THOROUGH_BUGS.caught_by("races/removing_a_directory", "arrives meanwhile")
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


# Content, names and sizes.


def altering(case, rule, change):
    def store(self, path, data, condition):
        with contextlib.suppress(ValueError, OSError, EOFError, zlib.error):
            data = change(data)
        return Versioned.store(self, path, data, condition)

    caught_by(case, rule)(type(f"Alters-{len(BUGS)}", (Versioned,), {"store": store}))


altering("content/line_ends", "Line ends", lambda b: b.decode().replace("\r\n", "\n").encode())
altering("content/line_ends", "white space", lambda b: b.decode().strip().encode())
altering("content/encodings", "encoding", lambda b: b.removeprefix(b"\xef\xbb\xbf"))
altering("content/encodings", "encoding", lambda b: b.decode(errors="replace").encode())
altering(
    "content/encodings", "encoding", lambda b: unicodedata.normalize("NFC", b.decode()).encode()
)
altering("content/nuls", "NUL", lambda b: b.rstrip(b"\0"))
altering("content/nuls", "long runs", lambda b: b.replace(bytes(65536), b""))
altering("content/compressed", "not unpacked", gzip.decompress)
altering("content/compressed", "not unpacked", zlib.decompress)
altering("content/values", "number", lambda b: b"%d" % int(b))
altering("content/values", "document", lambda b: json.dumps(json.loads(b)).encode())
altering("scale/whole_parts", "last part", lambda b: b[: len(b) // 2] if len(b) == 16 * MIB else b)
altering("scale/many_parts", "many parts", lambda b: b[: 32 * MIB])


@caught_by("content/copied_and_extended", "alter no content")
class CopiesAsText(Versioned):
    def copy(self, source, target, stat):
        self.store(target, self.file(source)[0].replace(b"\r\n", b"\n"), Condition())


@THOROUGH_BUGS.caught_by("scale/very_many_parts", "many parts")
@THOROUGH_BUGS.caught_by("scale/large_file", "large file")
class HoldsOnly100Mib(Versioned):
    def store(self, path, data, condition):
        return super().store(path, data[: 100 * MIB], condition)


@caught_by("read/offsets_of_64_bits", "4 GiB")
class HasOffsetsOf32Bits(Versioned):
    def read(self, path, offset, length, condition):
        return super().read(path, offset & 0xFFFFFFFF, length, condition)


@caught_by("read/offsets_of_64_bits", "4 GiB")
class RefusesOffsetsPast31Bits(Versioned):
    def read(self, path, offset, length, condition):
        offset.to_bytes(4, signed=True)
        return super().read(path, offset, length, condition)


@THOROUGH_BUGS.caught_by("scale/very_long_listing", "10,000")
class Lists5000(Versioned):
    def list(self, path, prefix):
        return super().list(path, prefix)[:5000]


@caught_by("scale/long_listing", "past 1,000")
class PagesByPosition(Versioned):
    def list(self, path, prefix):
        for start in itertools.count(0, 100):
            page = sorted(super().list(path, prefix), key=lambda e: e.name)[start : start + 100]
            if not page:
                return
            yield from page


@caught_by("names/long_path", "600 characters")
class CutsPathsAt255(Versioned):
    def resolve(self, path):
        return super().resolve(path)[:255]


@caught_by("names/prefixes", "no pattern")
class TakesThePrefixForAPattern(Versioned):
    def list(self, path, prefix):
        return [e for e in super().list(path, prefix) if fnmatch.fnmatch(e.name, prefix + "*")]


@THOROUGH_BUGS.caught_by("names/suffixes", "own files")
class HidesWhatLooksStaged(Versioned):
    def list(self, path, prefix):
        return [e for e in super().list(path, prefix) if not e.name.endswith(".part")]


@caught_by("names/escapes", "never decoded")
class DecodesSpaces(Versioned):
    def resolve(self, path):
        return super().resolve(path.replace("%20", " "))


@caught_by("names/control_characters", "kept, or is refused")
class EndsANameAtANewline(Versioned):
    def resolve(self, path):
        return super().resolve(path.partition("\n")[0])


# Signatures.


def signing(case, sign, bugs=BUGS):
    def describe(self, data):
        return FileStatistics(len(data), signature=f"{len(data)} {sign(data)}")

    driver = type(f"Signs-{len(bugs)}", (Versioned,), {"describe": describe})
    bugs.caught_by(f"signatures/{case}", "Freshness 5")(driver)


signing("one_byte_anywhere", lambda b: hash(b[:65536] + b[-65536:]))
signing("one_byte_anywhere", lambda b: hash(b[:MIB] + b[-MIB:]))
signing("one_byte_anywhere", lambda b: hash(b[::64]))
signing("one_byte_of_a_large_file", lambda b: hash(b[: 8 * MIB]), THOROUGH_BUGS)
signing("same_bytes_in_another_order", zlib.adler32)
signing("quick_succession", lambda b: time.time_ns() // 10**8)
WRAPPING = itertools.cycle(range(4))
signing("quick_succession", lambda b: next(WRAPPING))


@caught_by("signatures/every_kind_of_change", "Freshness 5")
class CountsVersionsForEachFile(Versioned):
    def store(self, path, data, condition):
        number = int(self.files[path][1].signature) + 1 if path in self.files else 1
        self.files[path] = (data, FileStatistics(len(data), signature=str(number)))


@caught_by("outages/classify", "broken connection")
class TakesEveryOsErrorForMissing(Versioned):
    def classify(self, error):
        return tfvfs.Code.NOT_FOUND if isinstance(error, OSError) else None


# The optional methods.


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


@caught_by("scale/long_listing", "past 1,000")
class SkipsAnEntryBetweenPages(Versioned):
    def list_page(self, path, prefix, token):
        entries = sorted(self.list(path, prefix), key=lambda entry: entry.name)
        rest = [entry for entry in entries if entry.name > (token or "")]
        return Page(rest[:400], rest[400].name if len(rest) > 400 else None)


@caught_by("scan/whole_tree", "no neighbour's")
class WalksItsNeighbours(Bucket):
    def walk_page(self, path, prefix, token):
        keys = [key for key in self.entries() if key.startswith(path)]
        return Page([tfvfs.Entry(key[len(path) + 1 :]) for key in keys])


@caught_by("rename_dir/moves", "no neighbour's")
class MovesItsNeighbours(Versioned):
    def rename_dir(self, source, target):
        def moved(key):
            return target + key.removeprefix(source) if key.startswith(source) else key

        self.files = {moved(key): node for key, node in self.files.items()}
        self.directories = set(map(moved, self.directories))


@caught_by("repeats/rename_dir_onto_content", "target holds")
class ClearsTheTargetOfATree(WipesDirectories):
    def rename_dir(self, source, target):
        self.stat(source)
        self.wipe(target)


@caught_by("shortcuts/is_directory", "agrees with stat")
class KnowsOnlyFullDirectories(Versioned):
    def is_directory(self, path):
        return bool(self.list(path, ""))


@caught_by("shortcuts/delete_version", "no later one")
class DeletesAnyVersion(Versioned):
    def delete_version(self, path, stat):
        self.delete(path)


@caught_by("shortcuts/checksum", "any byte")
class SumsTheEndsOfAFile(Versioned):
    def checksum(self, stat):
        [data] = [data for data, found in self.files.values() if found == stat]
        return str(zlib.crc32(data[:65536] + data[-65536:]))


@caught_by("shortcuts/checksum", "any byte")
class KeepsTheFirstChecksumOfAName(Versioned):
    def checksum(self, stat):
        [(path, data)] = [(p, data) for p, (data, found) in self.files.items() if found == stat]
        return vars(self).setdefault("sums", {}).setdefault(path, str(zlib.crc32(data)))


@caught_by("shortcuts/open_rewrite", "only the version")
class RewritesAnyVersion(Versioned):
    def open_rewrite(self, path, stat):
        return self.open_write(path, Condition())


@caught_by("shortcuts/open_rewrite", "starts empty")
class RewritesAfterTheOldContent(Versioned):
    def open_rewrite(self, path, stat):
        writer = self.open_write(path, Condition(if_match=stat.signature))
        writer.write(memoryview(self.file(path)[0]))
        return writer


@caught_by("shortcuts/buffer_body", "next bytes")
class ReadsAheadOfItsBuffer(Versioned):
    class Body(io.BytesIO, BufferBody):
        def read_into(self, view):
            data = self.read(max(len(view), 4096))[: len(view)]
            view[: len(data)] = data
            return len(data)

    def read(self, path, offset, length, condition):
        chunk = super().read(path, offset, length, condition)
        return Chunk(self.Body(chunk.data), chunk.stat)


@caught_by("shortcuts/open_in_place", "file's end")
class WritesInPlaceAtItsOwnOffset(Versioned):
    def open_in_place(self, path, truncate):
        writer, content = Writer(), bytearray(b"" if truncate else self.file(path)[0])
        writer.start = len(content)
        writer.write = content.extend
        writer.sync = writer.commit = lambda: self.store(path, bytes(content), Condition())
        return writer


@caught_by("scale/threads_on_one_reader", "threads")
class SeeksThenReads(Versioned):
    def open_read(self, path):
        def read_into(offset, view):
            file.seek(offset)
            return file.readinto(view)

        reader = tfvfs.filesystems.Reader()
        data, reader.stat = self.file(path)
        file, reader.read_into = io.BytesIO(data), read_into
        return reader


@caught_by("processes/leaks", "thread behind")
class StartsAThreadForEachWrite(Versioned):
    def store(self, path, data, condition):
        threading.Thread(target=TEST_OVER.wait, daemon=True).start()
        return super().store(path, data, condition)


TEST_OVER = threading.Event()


@pytest.mark.slow
@pytest.mark.parametrize(("driver", "case", "rule"), BUGS)
def test_the_bug_fails_the_case_for_its_rule(driver, case, rule):
    TEST_OVER.clear()
    try:
        expect_failure(driver, case, rule)
    finally:
        TEST_OVER.set()


@pytest.mark.slow
@pytest.mark.parametrize(("driver", "case", "rule"), THOROUGH_BUGS)
def test_a_thorough_run_finds_what_takes_long(driver, case, rule):
    expect_failure(driver, case, rule, thorough=True)
