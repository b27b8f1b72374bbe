"""The optional methods that read or look. Each stands in for a plain call, and must agree."""

import contextlib
import functools
import itertools

from tfvfs.conformance._case import CHANGES, WRITES, Cases
from tfvfs.conformance._trial import Lacks, Trial
from tfvfs.filesystems import (
    ALWAYS,
    Condition,
    FileStatistics,
    Read,
    as_body,
    read_into,
    same_version,
)
from tfvfs.status import Code

cases = Cases()

_MIB = 1 << 20


@cases.add("shortcuts", "A driver's is_directory agrees with stat, or is None.", WRITES, once=True)
def is_directory(t: Trial) -> None:
    t.given({"file": b"content", "full/file": b"content", "empty": None})
    kept = t.keeps_empty_directories
    for name, truth in {"file": False, "full": True, "empty": kept, "ful": False}.items():
        driver, path = t.driver(name)
        answer = t.direct(f"is_directory {name!r}", functools.partial(driver.is_directory, path))
        t.require(answer in (None, truth), f"{truth} or None", answer)


@cases.add("shortcuts", "Of what is no link, stat_link says what stat does.", once=True)
def stat_link(t: Trial) -> None:
    t.given({"file": b"content", "d/file": b""})
    found = t.ask("stat_link", t.path("file"))
    t.require(same_version(found, t.stat("file")), repr(t.stat("file")), found)
    t.expect(t.ask("stat_link", t.path("d")).is_directory, True, "is_directory")
    with t.raises(Code.NOT_FOUND):
        t.ask("stat_link", t.path("missing"))


@cases.add("shortcuts", "A BufferBody fills a buffer of any size with its next bytes.", once=True)
def buffer_body(t: Trial) -> None:
    t.given({"file": (data := t.random.randbytes(400_000))})
    driver, path = t.driver("file")

    def read() -> bytes:
        if handle := driver.open_read(path):
            with contextlib.closing(handle):
                count = handle.read_into(7, memoryview(buffer := bytearray(len(data))))
            return bytes(buffer[:count])
        chunk = driver.read(path, 7, len(data), Condition())
        assert chunk is not None
        pieces = []
        with contextlib.closing(as_body(chunk.data)) as body:
            for size in itertools.cycle((1, 70_001, 1000)):
                if not (count := read_into(body, memoryview(buffer := bytearray(size)))):
                    break
                pieces += [bytes(buffer[:count]), body.read(5)]
        return b"".join(pieces)

    t.expect(t.direct("read from byte 7, into buffers", read), data[7:])


@cases.add("shortcuts", "Every method of a Reader gives the same bytes.", once=True)
def open_read(t: Trial) -> None:
    t.given({"file": (data := t.random.randbytes(400_000))})
    if (reader := t.ask("open_read", t.path("file"))) is None:
        raise Lacks("open_read")
    with contextlib.closing(reader):
        t.require(same_version(reader.stat, t.stat("file")), repr(t.stat("file")), reader.stat)
        t.expect(t.direct("size", reader.size), len(data), "the size")
        t.expect(bytes(t.direct("region", reader.region)), data, "the region")
        for offset, size in ((300_000, 5), (7, 70_001), (399_990, 100), (400_000, 1)):
            wanted, span = data[offset : offset + size], f"of {size} bytes at {offset}"
            found = t.direct("read", functools.partial(reader.read, offset, size))
            t.expect(found, wanted, f"a read {span}")
            found = t.direct("pieces", functools.partial(b"".join, reader.pieces(offset, size)))
            t.expect(found, wanted, f"the pieces {span}")
        start, some = t.direct("peek", lambda: reader.peek(250_000, 10), lambda _: "OK")
        t.require(start <= 250_000 < start + len(some), "a peek that includes 250000", start)
        t.expect(bytes(some), data[start : start + len(some)], "a peek")
        views = [(offset, memoryview(bytearray(1000))) for offset in (0, 500, 1500, 399_000)]
        t.direct("read_ranges", lambda: reader.read_ranges(views))
        for offset, view in views:
            t.expect(bytes(view), data[offset : offset + 1000], f"the range at {offset}")


Versions = dict[str, list[tuple[bytes, FileStatistics]]]


def _check_batch(t: Trial, reads: list[tuple[str, int, int, Condition]], known: Versions) -> None:
    """Each answer is None, or is from one of the versions that are ``known`` for its name."""
    chunks = t.ask_bare("read_batch", [Read(t.bare_path(one[0]), *one[1:]) for one in reads])
    t.expect(len(chunks), len(reads), "the number of answers")
    for (name, offset, length, _), chunk in zip(reads, chunks, strict=True):
        if chunk is None:
            continue
        what = f"None, or {length} bytes at {offset} of {name!r}"
        own = [data for data, stat in known[name] if chunk.stat and same_version(stat, chunk.stat)]
        t.require(bool(own), f"{what} with the statistics of that file", chunk.stat)
        t.require(chunk.data in [data[offset : offset + length] for data in own], what, chunk.data)


_BATCH = "read_batch answers each read in its place, as read would, or with None."


@cases.add("shortcuts", _BATCH, once=True)
def read_batch(t: Trial) -> None:
    files = {f"file{number}": t.random.randbytes(1000) for number in range(8)}
    files |= {"a b+%41": b"odd", "a b A": b"ODD", "empty": b""}
    files["large"] = t.random.randbytes(2 * _MIB + 1)
    t.given({**files, "d/file": b""})
    known: Versions = {name: [(data, t.stat(name))] for name, data in files.items()}
    spans = [(name, 0, 2000) for name in (*files, "missing", "d")]
    spans += [("large", offset, _MIB) for offset in (_MIB + 2, 0, _MIB, 1)]
    # More than a server takes at once, with ranges that repeat, touch and overlap.
    spans += [
        (f"file{t.random.randrange(8)}", 50 * t.random.randrange(20), t.random.choice((1, 50, 70)))
        for _ in range(270)
    ]
    t.random.shuffle(spans)
    known |= {"missing": [], "d": []}
    _check_batch(t, [(*span, ALWAYS) for span in spans], known)
    _check_batch(t, [("file0", 2**32 + 1, 4, ALWAYS)], known)
    # One that is unusual may have sent them all the ordinary way.
    usual = [span for span in spans if known[span[0]] and files[span[0]]]
    _check_batch(t, [(*one, Condition(known[one[0]][0][1].signature)) for one in usual], known)


@cases.add("shortcuts", _BATCH, CHANGES, once=True)
def read_batch_after_a_change(t: Trial) -> None:
    t.given({"file": b"first", "gone": b"first"})
    old = {name: [(b"first", t.stat(name))] for name in ("file", "gone")}
    newest = [(name, 1, 3, ALWAYS) for name in old]
    pinned = [(name, 1, 3, Condition(old[name][0][1].signature)) for name in old]
    _check_batch(t, newest + pinned, old)
    t.put("file", b"other")
    t.remove("gone")
    new: Versions = {"file": [(b"other", t.stat("file"))], "gone": []}
    _check_batch(t, newest, new)
    _check_batch(t, pinned, {name: old[name] + new[name] for name in old})
