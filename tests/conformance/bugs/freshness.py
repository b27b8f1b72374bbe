"""Bugs that leave a reader with stale or mixed bytes."""

import dataclasses
import functools
import itertools
import time
import zlib

from tests.conformance.planting import BUGS, MIB, caught_by
from tests.fakes import Plain, Versioned
from tfvfs.filesystems import Chunk, Condition, FileStatistics, SpooledWriter


@caught_by("freshness/replaced_by_another_client", "Freshness 1", "cacheable")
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


@caught_by("freshness/replaced_under_a_reader", "Freshness 2", "consistent_reads")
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


@caught_by("freshness/unseen_until_close", "Freshness 6", "atomic_writes")
class TruncatesAtOpen(Versioned):
    def open_write(self, path, condition):
        self.store(path, b"", Condition())
        return super().open_write(path, condition)


@caught_by("freshness/exception_leaves_the_old_content", "Freshness 6", "Writer.abort")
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


@caught_by("freshness/exclusive_writers_overlap", "one winner", "exclusive_create")
class IgnoresIfAbsent(Versioned):
    def open_write(self, path, condition):
        return super().open_write(path, Condition(if_match=condition.if_match))


def signing(case, sign):
    def describe(self, data):
        return FileStatistics(len(data), signature=f"{len(data)} {sign(data)}")

    driver = type(f"Signs-{len(BUGS)}", (Versioned,), {"describe": describe})
    caught_by(f"signatures/{case}", "Freshness 5")(driver)


signing("one_byte_anywhere", lambda b: hash(b[:65536] + b[-65536:]))


signing("one_byte_anywhere", lambda b: hash(b[:MIB] + b[-MIB:]))


signing("one_byte_anywhere", lambda b: hash(b[::64]))


signing("one_byte_of_a_large_file", lambda b: hash(b[: 8 * MIB]))


signing("same_bytes_in_another_order", zlib.adler32)


signing("quick_succession", lambda b: time.time_ns() // 10**8)


WRAPPING = itertools.cycle(range(4))


signing("quick_succession", lambda b: next(WRAPPING))


@caught_by("signatures/every_kind_of_change", "Freshness 5")
class CountsVersionsForEachFile(Versioned):
    def store(self, path, data, condition):
        number = int(self.files[path][1].signature) + 1 if path in self.files else 1
        self.files[path] = (data, FileStatistics(len(data), signature=str(number)))
