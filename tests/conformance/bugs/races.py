"""Bugs in the window between two of a driver's steps."""

import contextlib

import tfvfs
from tests.conformance.planting import MIB, Pieces, caught_by
from tests.fakes import Plain, Versioned
from tfvfs.filesystems import Chunk, Condition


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
