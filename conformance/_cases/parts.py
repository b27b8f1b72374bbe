"""Files on both sides of a part's size, where a driver takes another way through its code."""

from tfvfs.conformance._case import CHANGES, WRITES, Cases
from tfvfs.conformance._cases.checksums import Checksums, flipped
from tfvfs.conformance._cases.trees import agrees_with_stat
from tfvfs.conformance._cases.writing import MANY_PARTS, expect_signature
from tfvfs.conformance._trial import Trial
from tfvfs.status import Code

cases = Cases()

_MIB = 1 << 20
_EDGES = (_MIB, 4 * _MIB, 5 * _MIB, 8 * _MIB)


def _expect_ends(t: Trial, name: str, data: bytes) -> None:
    with t.env.new_random_access_file(t.uri(name)) as file:
        t.expect(file.size, len(data), "the size")
        for offset in (0, max(len(data) - 1000, 0)):
            t.expect(file.read_up_to(offset, 1000), data[offset : offset + 1000], f"at {offset:,}")


@cases.add("parts", "A file that ends at or next to a part's edge is whole.", WRITES, once=True)
def written(t: Trial) -> None:
    data = t.random.randbytes(_EDGES[-1] + 1)
    for size in (edge + shift for edge in _EDGES for shift in (1, 0, -1)):
        expect_signature(t, t.direct("commit", t.stage("file", data[:size]).commit), "file")
        _expect_ends(t, "file", data[:size])
    t.put("file", b"small")
    t.expect_tree({"file": b"small"})


@cases.add(
    "parts",
    "A file grows whole across a part's edge, and no append to it is lost.",
    WRITES,
    once=True,
)
def appended(t: Trial) -> None:
    for edge in _EDGES[:3]:
        t.put("file", data := t.random.randbytes(edge - 1))
        for more in (b"1", b"2", b"3"):
            t.append("file", more)
            _expect_ends(t, "file", data := data + more)
    t.append("file", more := t.random.randbytes(9 * _MIB))
    t.expect_tree({"file": data + more})
    driver, path = t.driver("file")
    if t.capabilities.conditional_writes:
        with t.raises(Code.ABORTED, Code.UNIMPLEMENTED):
            late = t.filled("to add", lambda: driver.open_append(path, t.stat("file")), b"late")
            t.put("file", b"their file")
            t.direct("commit", late.commit)
    t.remove("file")


@cases.add("parts", "A copy of many parts shares none with its source.", WRITES, once=True)
def copied(t: Trial) -> None:
    t.given({"source": (data := t.random.randbytes(MANY_PARTS))})
    old = t.stat("source")
    t.env.copy_file(t.uri("source"), t.uri("copy"))
    t.put("source", other := flipped(data, 9 * _MIB))
    driver, source = t.driver("source")
    if old.signature is not None:
        with t.raises(Code.OK, Code.ABORTED, Code.UNIMPLEMENTED):
            t.direct("copy the old version", lambda: driver.copy(source, t.path("copy"), old))
    _expect_ends(t, "source", other)
    t.remove("source")
    t.expect_tree({"copy": data})
    t.remove("copy")


@cases.add("parts", "delete_version spares a later file of many parts.", WRITES, once=True)
def deleted(t: Trial) -> None:
    with t.needing("delete_version"):
        t.given({"file": bytes(MANY_PARTS)})
    old = t.stat("file")
    t.put("file", data := bytes(MANY_PARTS + 1))
    with t.raises(Code.ABORTED):
        t.ask("delete_version", t.path("file"), old)
    _expect_ends(t, "file", data)
    t.remove("file")


@cases.add(
    "parts",
    "The signature, the checksum and the listed size of a file cover each of its parts.",
    CHANGES,
    once=True,
)
def described(t: Trial) -> None:
    t.given({"d/small": b"content"})
    data, sums, signatures = t.random.randbytes(MANY_PARTS), Checksums(t), set()
    for content in (data, flipped(data, 9 * _MIB + 70_001), flipped(data, len(data) - 1)):
        sums.put("file", content)
        signature = t.stat("file").signature
        t.require(signature is None or signature not in signatures, "a new signature", signature)
        signatures.add(signature)
    t.other.rename_file(t.outside("file"), t.outside("d/large"))
    agrees_with_stat(t)
    t.remove("d/large")
