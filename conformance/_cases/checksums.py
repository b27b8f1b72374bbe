"""What a driver says of a file's content without reading it. tfvfs then reads it no more."""

import functools
import io
from collections.abc import Callable

from tfvfs.conformance._case import CHANGES, WRITES, Cases
from tfvfs.conformance._cases.writing import MANY_PARTS
from tfvfs.conformance._trial import Lacks, Trial
from tfvfs.filesystems import ALWAYS, Condition, ObjectStoreDriver
from tfvfs.status import Code

cases = Cases()

_MIB = 1 << 20
_NEVER_SHARED = "Files that differ in any byte never share a checksum."
_LENGTH_OF_A_CRC, _UNIQUE_LENGTH = 8, 16


def flipped(data: bytes, at: int) -> bytes:
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


class Checksums:
    """The content that each checksum so far has stood for."""

    def __init__(self, t: Trial) -> None:
        self._t = t
        self.owners: dict[str, int] = {}

    def look(self, name: str, content: bytes) -> str | None:
        """Both at what ``stat`` gives, and at what a listing does."""
        t, found = self._t, None
        listed = [e.stat for e in t.env.scan(t.folder) if e.name == name and e.stat]
        for stat in (*listed, t.stat(name)):
            if found := t.direct("checksum", functools.partial(t.driver(name)[0].checksum, stat)):
                is_its_own = self.owners.setdefault(found, hash(content)) == hash(content)
                t.require(is_its_own, "a checksum that no other content has had", found)
        return found

    def put(self, name: str, content: bytes) -> str | None:
        self._t.put(name, content)
        return self.look(name, content)


@cases.add("shortcuts", _NEVER_SHARED, WRITES, once=True)
def checksum(t: Trial) -> None:
    sums, data = Checksums(t), t.random.randbytes(2 * _MIB + 1)
    with t.needing("checksum"):
        first, twin = (sums.put(name, b"twin") for name in ("first", "twin"))
    if first and twin and first != twin:  # A counter would meet the same number in another store.
        t.require(len(twin) >= _UNIQUE_LENGTH, f"{first!r}, or an id that no other store has", twin)
    places = (0, len(data) - 1, _MIB + 70_001, *t.random.sample(range(1, len(data) - 1), 2))
    contents = [data, *(flipped(data, at) for at in places)]
    contents += [data[_MIB:-1] + data[:_MIB] + data[-1:], b"\1\0\0\1", b"\0\1\1\0", b"Twin"]
    for number, content in enumerate(dict.fromkeys(contents)):
        sums.put(f"file{number}", content)
    if not sums.owners:
        raise Lacks("checksum")
    longest = max(sums.owners, key=len)
    t.require(len(longest) >= _LENGTH_OF_A_CRC, "a checksum of 32 bits or more", longest)


@cases.add("checksums", "A checksum does not outlive a change of any kind.", CHANGES, once=True)
def after_every_kind_of_change(t: Trial) -> None:
    sums = Checksums(t)
    with t.needing("checksum"):
        t.given({"file": b"1", "renamed": b"2", "copied": b"3"})
    sums.look("file", b"1")
    t.other.rename_file(t.outside("renamed"), t.outside("file"))
    sums.look("file", b"2")
    t.other.copy_file(t.outside("copied"), t.outside("file"))
    sums.look("file", b"3")
    sums.put("file", b"4")
    t.append("file", b"5")
    sums.look("file", b"45")
    t.remove("file")
    sums.put("file", b"6")
    t.append("file", b"5")
    sums.look("file", b"65")
    if not sums.owners:
        raise Lacks("checksum")


@cases.add(
    "checksums",
    "A download_checker accepts the file's bytes, and no others, or says that it cannot tell.",
    CHANGES,
    once=True,
)
def download_checker(t: Trial) -> None:
    def verdict(data: bytes) -> bool | None:
        if (checker := t.ask("download_checker", t.path("file"), t.stat("file"))) is None:
            return None
        for start in range(0, len(data), 700_001):
            checker.update(memoryview(data)[start : start + 700_001])
        found: bool | None = t.direct("is_damaged", checker.is_damaged)
        return found

    def check(data: bytes) -> None:
        t.require(not (found := verdict(data)), "that the right bytes are not damaged", found)
        for at in (0, len(data) // 2, len(data) - 1):
            found = verdict(flipped(data, at))
            t.require(found is not False, f"True or None, with byte {at:,} changed", found)

    with t.needing("download_checker"):
        for size in (MANY_PARTS, 1000, 1000):
            t.put("file", data := t.random.randbytes(size))
            check(data)
    t.append("file", b"more")
    check(data + b"more")


@cases.add(
    "checksums",
    "head gives the write_id of the put that made the object, or None. No other change keeps it.",
    WRITES,
    "object_store",
    once=True,
)
def write_id(t: Trial) -> None:
    if not isinstance(t.own, ObjectStoreDriver):
        raise Lacks("head")
    path = t.bare_path("file")

    def put() -> str:
        name = t.random.randbytes(16).hex()
        t.ask_bare("put", path, io.BytesIO(name.encode()), ALWAYS, name)
        found = t.ask_bare("head", path)[1]
        t.require(found in (name, None), f"the write_id {name!r}, or None", found)
        return name

    t.given({"renamed": b"1", "copied": b"2"})
    changes: dict[str, Callable[[], object]] = {
        "a write": lambda: t.put("file", b"theirs"),
        "a write of many parts": lambda: t.put("file", bytes(MANY_PARTS)),
        "an append": lambda: t.append("file", b"more"),
        "a copy onto it": lambda: t.other.copy_file(t.uri("copied"), t.uri("file")),
        "a rename onto it": lambda: t.other.rename_file(t.uri("renamed"), t.uri("file")),
    }
    for how, change in changes.items():
        name = put()
        change()
        found = t.ask_bare("head", path)[1]
        t.require(found != name, f"another write_id, or None, after {how}", found)
    if t.capabilities.exclusive_create:
        with t.raises(Code.ABORTED, Code.ALREADY_EXISTS):
            t.ask_bare("put", path, io.BytesIO(b"late"), Condition(if_absent=True), "refused")
        t.require(t.ask_bare("head", path)[1] != "refused", "no id of a put that failed", "refused")
