"""Bugs in the optional methods."""

import contextlib
import dataclasses
import fnmatch
import io
import itertools
import unicodedata
import urllib.parse
import zlib

from tests.conformance.planting import Pieces, caught_by
from tests.fakes import Cloud, Disk, Flat, Md5, Versioned
from tfvfs.filesystems import (
    ALWAYS,
    Access,
    BufferBody,
    BytesReader,
    Chunk,
    Condition,
    FileStatistics,
    Writer,
)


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


@caught_by("checksums/after_every_kind_of_change", "outlive")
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


@caught_by("shortcuts/buffer_body", "next bytes", "BufferBody.read_into")
class ReadsAheadOfItsBuffer(Versioned):
    class Body(io.BytesIO, BufferBody):
        def read_into(self, view):
            data = self.read(max(len(view), 4096))[: len(view)]
            view[: len(data)] = data
            return len(data)

    def read(self, path, offset, length, condition):
        chunk = super().read(path, offset, length, condition)
        return Chunk(self.Body(chunk.data), chunk.stat)


@caught_by("shortcuts/open_in_place", "file's end", "Writer.sync")
class WritesInPlaceAtItsOwnOffset(Versioned):
    def open_in_place(self, path, truncate):
        writer, content = Writer(), bytearray(b"" if truncate else self.file(path)[0])
        writer.start = len(content)
        writer.write = content.extend
        writer.sync = writer.commit = lambda: self.store(path, bytes(content), Condition())
        return writer


@caught_by("shortcuts/checksum", "any byte")
class CountsInPlaceOfSumming(Versioned):
    def checksum(self, stat):
        return stat.signature


@caught_by("checksums/after_every_kind_of_change", "outlive")
class KeepsTheChecksumInACopy(Cloud):
    def copy(self, source, target, stat):
        old = self.checksum(self.stat(target))
        self.sums[super().copy(source, target, stat)] = old

    download_checker = Flat.download_checker


@caught_by("checksums/download_checker", "and no others")
class FindsNothingDamaged(Cloud):
    def download_checker(self, path, stat):
        checker = Md5("")
        checker.is_damaged = lambda: False
        return checker


@caught_by("checksums/write_id", "No other change keeps it")
class KeepsTheFirstWriteId(Flat):
    def put(self, path, content, condition, write_id):
        return super().put(path, content, condition, self.objects.get(path, [write_id])[-1])


@caught_by("checksums/write_id", "No other change keeps it")
class KeepsTheWriteIdUnderACopy(Cloud):
    def head(self, path):
        stat, write_id = super().head(path)
        ids = vars(self).setdefault("ids", {})
        ids[path] = write_id or ids.get(path)
        return stat, ids[path]


@caught_by("shortcuts/stat_link", "what stat does")
class GivesALinkNoSize(Versioned):
    def stat_link(self, path):
        return FileStatistics(is_directory=self.stat(path).is_directory)


def reading(method, wrong):
    """A Reader of which one method is wrong."""

    def open_read(self, path):
        return type("Wrong", (BytesReader,), {method: wrong})(*self.file(path))

    driver = type(f"WrongIn-{method}", (Versioned,), {"open_read": open_read})
    caught_by("shortcuts/open_read", "same bytes", f"Reader.{method}")(driver)


reading("read", lambda self, offset, size: BytesReader.read(self, 0, size))
reading("read_into", lambda self, offset, view: BytesReader.read_into(self, offset // 2, view))
reading("peek", lambda self, offset, size: (offset, self.read(0, size)))
reading("pieces", lambda self, offset, size: iter([self.read(offset, -1)]))
reading("read_ranges", lambda self, ranges: self.read_into(*ranges[0]))
reading("region", lambda self: memoryview(self.read(0, 65536)))
reading("size", lambda self: self.stat.length - 1)
reading("available", lambda self, offset, size: size % 65536)
reading("close", lambda self: 1 / 0)


@caught_by("shortcuts/read_batch", "in its place")
class AnswersInTheOrderOfTheKeys(Cloud):
    def read_batch(self, reads):
        return super().read_batch(sorted(reads, key=lambda read: read[:3]))


@caught_by("shortcuts/read_batch", "in its place")
class FetchesEachFileOnce(Cloud):
    def read_batch(self, reads):
        found = dict(zip((read.path for read in reads), super().read_batch(reads), strict=True))
        return [found[read.path] for read in reads]


@caught_by("shortcuts/read_batch_after_a_change", "in its place")
class EchoesTheSignaturesOfABatch(Cloud):
    def read_batch(self, reads):
        return [
            chunk and Chunk(chunk.data, dataclasses.replace(chunk.stat, signature=signature))
            if (signature := read.condition.if_match)
            else chunk
            for read, chunk in zip(reads, super().read_batch(reads), strict=True)
        ]


@caught_by("shortcuts/promote", "changes nothing")
class ClearsThePlaceOfAStagedFile(Disk):
    def promote(self, staged, target):
        self.delete(target)
        self.rename(staged, target)


@caught_by("shortcuts/rename", "changes nothing")
class RenamesNothingWithSuccess(Disk):
    def rename(self, source, target):
        with contextlib.suppress(FileNotFoundError):
            super().rename(source, target)


@caught_by("shortcuts/copy", "the version that it is given")
class CopiesTheNewestVersion(Cloud):
    def copy(self, source, target, stat):
        return super().copy(source, target, self.stat(source))


@caught_by("shortcuts/copy", "the copy's signature")
class ReturnsTheSourcesSignature(Cloud):
    def copy(self, source, target, stat):
        super().copy(source, target, stat)
        return stat.signature


@caught_by("shortcuts/open_append", "and to no other")
class AppendsToTheNewestVersion(Cloud):
    def open_append(self, path, stat):
        return super().open_append(path, self.stat(path))


@caught_by("shortcuts/delete_keys", "each key and no other")
class StopsAtAKeyThatIsGone(Cloud):
    def delete_keys(self, paths):
        return super().delete_keys(list(itertools.takewhile(self.objects.get, paths)))


@caught_by("shortcuts/open_like", "keeps its condition")
class DropsTheConditionOfACopy(Cloud):
    def open_like(self, source, stat, target, condition):
        return super().open_like(source, stat, target, ALWAYS)


@caught_by("shortcuts/read_back", "goes on at its end", "Writer.read_back")
class ReadsBackOnlyTheLastPiece(Versioned):
    def open_write(self, path, condition):
        writer = Pieces(lambda pieces: self.store(path, b"".join(pieces), condition))
        writer.read_back = lambda offset, size: writer.pieces[-1][offset : offset + size]
        return writer


@caught_by("attributes/written", "keeps a condition")
class DropsAConditionForAttributes(Cloud):
    def open_with_attributes(self, path, condition, attributes):
        return super().open_with_attributes(path, ALWAYS, attributes)


@caught_by("attributes/written", "attributes that it was written with")
class GivesTheNewestAttributes(Cloud):
    def object_attributes(self, path, stat):
        return super().object_attributes(path, self.stat(path))


@caught_by("attributes/kept", "keep attributes")
class CopiesOnlyTheBytes(Cloud):
    def copy(self, source, target, stat):
        return self.put(target, io.BytesIO(self.version(source, stat)), ALWAYS, None)


@caught_by("attributes/stat_version", "and no other")
class IgnoresTheVersionId(Cloud):
    def stat_version(self, path, version_id):
        return self.stat(path)


@caught_by("attributes/signed_url", "gives its file")
class SignsADecodedName(Cloud):
    def signed_url(self, path, seconds, method):
        return f"cloud:{urllib.parse.unquote_plus(path)}"


@caught_by("rights/files", "stays private", "Writer.permit")
class IgnoresALimit(Disk):
    def open_write(self, path, condition):
        writer = super().open_write(path, condition)
        writer.permit = lambda like, limit: None
        return writer


@caught_by("rights/files", "stays private")
class CallsEachFilePublic(Disk):
    def access_rights(self, path):
        return Access(0o644)


@caught_by("rights/directories", "takes rights away")
class RestrictsNothing(Disk):
    def restrict_directory(self, path, limit):
        pass


@caught_by("shortcuts/literal_names", "literally")
class DeletesAVersionByLike(Cloud):
    def delete_version(self, path, stat):
        for key in fnmatch.filter(self.objects, path.replace("_", "?")):
            self.delete(key)


@caught_by("shortcuts/literal_names", "literally")
class NormalizesTheTargetOfACopy(Cloud):
    def copy(self, source, target, stat):
        return super().copy(source, unicodedata.normalize("NFC", target), stat)


@caught_by("shortcuts/copy", "the version that it is given")
class CopiesNoEmptyFile(Cloud):
    def copy(self, source, target, stat):
        return super().copy(source, target, stat) if stat.length else None


@caught_by("shortcuts/checksum", "any byte")
class SumsTo16Bits(Cloud):
    def checksum(self, stat):
        return super().checksum(stat)[:4]
