"""Drivers that declare what they do not keep."""

import dataclasses
import io
import socket
import tempfile
import threading
import urllib.parse
import uuid
from pathlib import Path

import tfvfs
from tests.conformance.planting import Pieces, caught_by
from tests.fakes import Cloud, Flat, Markerless, Plain, Versioned
from tfvfs import UnimplementedError
from tfvfs.filesystems import ALWAYS, Condition


@caught_by("capabilities/conditional_writes", "if_match")
class IgnoresIfMatch(Versioned):
    def open_write(self, path, condition):
        return super().open_write(path, Condition(if_absent=condition.if_absent))


@caught_by("capabilities/conditional_reads", "conditional_reads", "conditional_reads")
class AlwaysAnswersUnchanged(Versioned):
    def read(self, path, offset, length, condition):
        return None if condition.if_none_match else super().read(path, offset, length, condition)


@caught_by("capabilities/signature_of_a_commit", "signature that stat gives")
class QuotesTheSignatureOfACommit(Versioned):
    def store(self, path, data, condition):
        return f'"{super().store(path, data, condition)}"'


@caught_by("capabilities/read_only", "UNIMPLEMENTED", "read_only")
class CannotDelete(Versioned):
    def delete(self, path):
        raise UnimplementedError("not yet")


@caught_by("capabilities/overlapping_appends", "neither is lost")
class AppendsPastARival(Versioned):
    def store(self, path, data, condition):
        return super().store(path, data, Condition(if_absent=condition.if_absent))


@caught_by("capabilities/overlapping_appends", "neither is lost")
class AppendsWithNoCondition(Versioned):
    def open_append(self, path, stat):
        writer = self.open_write(path, Condition())
        writer.write(memoryview(self.files[path][0]))
        return writer


@caught_by("capabilities/conditional_writes", "if_match")
class LetsIfMatchPassOnNothing(Versioned):
    def store(self, path, data, condition):
        return super().store(path, data, condition if path in self.files else Condition())


@caught_by("capabilities/conditional_writes", "if_match", "conditional_writes")
class DropsItsConditionAfterOneTry(Versioned):
    def open_write(self, path, condition):
        conditions = iter([condition, Condition()])
        return Pieces(lambda pieces: self.store(path, b"".join(pieces), next(conditions)))


@caught_by("outages/classify", "broken connection")
class TakesEveryOsErrorForMissing(Versioned):
    def classify(self, error):
        return tfvfs.Code.NOT_FOUND if isinstance(error, OSError) else None


@caught_by("processes/leaks", "thread behind")
class StartsAThreadForEachWrite(Versioned):
    def __init__(self):
        super().__init__()
        self.closed = threading.Event()

    def store(self, path, data, condition):
        threading.Thread(target=self.closed.wait, daemon=True).start()
        return super().store(path, data, condition)

    def close(self):
        self.closed.set()


def declaring(kind, **promises):
    return dataclasses.replace(kind.capabilities, **promises)


@caught_by("capabilities/honours", "honours")
class HonoursWhatItIgnores(Plain):
    def honours(self, path, condition):
        return True

    def store(self, path, data, condition):
        return super().store(path, data, ALWAYS)


@caught_by("capabilities/best_effort_conditions", "looks at the file", "best_effort_conditions")
class LooksOnlyAtOpen(Plain):
    capabilities = declaring(Plain, best_effort_conditions=True)

    def open_write(self, path, condition):
        if condition.if_absent and path in self.files:
            raise FileExistsError(path)
        return super().open_write(path, ALWAYS)


@caught_by("object_store/without_markers", "stores nothing", "no_empty_directories")
class StoresAMarkerAsAFile(Markerless):
    def make_dir(self, path):
        if path.endswith("/b"):
            self.put(path, io.BytesIO(), ALWAYS, "")


@caught_by("capabilities/local", "network", "local")
class CallsItselfLocal(Versioned):
    capabilities = declaring(Versioned, local=True)

    def read(self, path, offset, length, condition):
        with socket.create_server(("127.0.0.1", 0)) as server:
            socket.create_connection(server.getsockname()).close()
        return super().read(path, offset, length, condition)


@caught_by("processes/fork", "forked children", "survives_fork")
class ForgetsItsFilesInAChild(Versioned):
    def after_fork(self):
        super().after_fork()
        self.files = {}


@caught_by("identity/is_root", "a bucket", "buckets")
class TakesEachFolderForABucket(Flat):
    def is_root(self, path):
        return super().is_root(path) or path.endswith("/d")


@caught_by("identity/resolve", "own result")
class DecodesEachTime(Versioned):
    def resolve(self, path):
        return super().resolve(urllib.parse.unquote(path))


@caught_by("identity/same_file", "two that are alike")
class ComparesOnlyNames(Versioned):
    def same_file(self, a, b):
        return a.rpartition("/")[2] == b.rpartition("/")[2]


@caught_by("identity/os_path", "bytes that a read gives")
class GivesAnOldCopy(Versioned):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()

    def os_path(self, path):
        copy = Path(self.folder.name, path.replace("/", "_"))
        if path in self.files and not copy.exists():
            copy.write_bytes(self.files[path][0])
        return str(copy)

    def close(self):
        self.folder.cleanup()


@caught_by("identity/plain_answers", "known answers")
class SaysNoInWords(Cloud):
    def checks_transfers(self):
        return "no"


@caught_by("identity/plain_answers", "steady")
class NamesEachConnection(Cloud):
    def server(self, path):
        return uuid.uuid4().hex


@caught_by("identity/describe", "no secret", password="open-sesame")
class DescribesItsPassword(Cloud):
    @classmethod
    def describe(cls, options):
        return str(options)


@caught_by("identity/bucket_names", "in use")
class ListsBucketsWithASlash(Cloud):
    def bucket_names(self):
        return [f"{name}/" for name in super().bucket_names()]


@caught_by("instances/store_id", "same files")
class HasOneIdForEachObject(Versioned):
    def store_id(self):
        return "lab"


@caught_by("instances/store_id", "same files", address="somewhere")
class HasOneIdForEachAddress(Cloud):
    def store_id(self):
        return "cloud"


@caught_by("instances/another_store", "same files", address="host/one")
class LeavesTheDatabaseOutOfItsId(Cloud):
    def store_id(self):
        return self.address.partition("/")[0]


@caught_by("instances/starting", "changes nothing", address="attaching")
class MakesItsTableAnew(Cloud):
    def attach(self, context):
        super().attach(context)
        self.objects.clear()


@caught_by("instances/starting", "changes nothing", address="closing")
class DropsItsTableAtClose(Cloud):
    def close(self):
        self.objects.clear()


@caught_by("instances/freshness", "another process", address="caching")
class RemembersWhatItHasSeen(Cloud):
    def __init__(self, address: str):
        super().__init__(address)
        self.seen = {}

    def found(self, path):
        return self.seen.setdefault(path, super().found(path))

    def put(self, path, *rest):
        self.seen.pop(path, None)
        return super().put(path, *rest)


@caught_by("instances/conditions", "between processes", address="locking")
class LocksOnlyItsOwnThreads(Cloud):
    def __init__(self, address: str):
        super().__init__(address)
        self.lock = threading.RLock()
