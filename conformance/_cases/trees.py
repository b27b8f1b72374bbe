"""Scans and moves of whole trees, and the shortcuts that a driver may offer."""

import contextlib
import functools
import itertools

from tfvfs.conformance._case import CHANGES, WRITES, Cases
from tfvfs.conformance._trial import Trial, with_parents
from tfvfs.filesystems import Condition, Writer, as_body, read_into, same_version
from tfvfs.status import Code, UnimplementedError

cases = Cases()

_TREE = {"a": b"1", "a.b": b"", "e": None, "sub/b": b"22", "sub/deep/c d%41": b"333", "sub0": b"4"}
_NEIGHBOURS = {"d2/theirs": b"5", "d.txt": b"6"}
_ONE_BYTE = (0, 100_001, 199_999)


def _under(folder: str) -> dict[str, bytes | None]:
    return {f"{folder}/{name}": data for name, data in _TREE.items()}


@cases.add("scan", "A recursive scan gives each entry of the tree once, and no neighbour's.")
def whole_tree(t: Trial) -> None:
    t.given({**_under("d"), **_NEIGHBOURS})
    expected = sorted((name, data is None) for name, data in with_parents(_TREE).items())
    for stats in (False, True):  # A stat for each would drop a name that is made up.
        found = [(e.name, e.is_directory) for e in t.env.scan(t.uri("d"), True, stats=stats)]
        t.expect(sorted(found), expected, "names and is_directory")
    shallow = sorted(e.name for e in t.env.scan(t.uri("d"), max_depth=2))
    t.expect(shallow, [name for name, _ in expected if name.count("/") < 2])


def _agrees_with_stat(t: Trial) -> None:
    for recursive in (False, True):
        for entry in t.env.scan(t.uri("d"), recursive):
            stat, listed = t.env.stat(t.uri(f"d/{entry.name}")), entry.stat
            assert listed is not None
            alike = listed.is_directory == stat.is_directory == entry.is_directory
            if not stat.is_directory:
                signatures = {listed.signature, stat.signature} - {None}
                # A listing may tell the time less exactly: FTP's has no seconds.
                times = abs(listed.mtime_nsec - stat.mtime_nsec) < 61 * 10**9
                alike &= listed.length == stat.length and len(signatures) < 2
                alike &= times or not listed.mtime_nsec
            t.require(alike, f"{entry.name!r} to be listed with {stat}", listed)


_LISTED = "A listing gives each file the length, time and signature that stat gives it."


@cases.add("scan", _LISTED, once=True)
def statistics(t: Trial) -> None:
    t.given(_under("d"))
    _agrees_with_stat(t)


@cases.add("scan", _LISTED, CHANGES, once=True)
def statistics_after_a_change(t: Trial) -> None:
    t.given({"d/file": b"one", "d/log": b"one"})
    _agrees_with_stat(t)
    t.put("d/file", b"two")
    with t.other.new_appendable_file(t.outside("d/log")) as file:
        file.append(b" more")
    _agrees_with_stat(t)


@cases.add("rename_dir", "rename_dir moves a whole tree, and no neighbour's files.", WRITES)
def moves(t: Trial) -> None:
    t.given({**_under("d"), **_NEIGHBOURS, "up": None})
    t.env.rename_dir(t.uri("d"), t.uri("up/d%_"))
    t.expect(t.env.path_exists(t.uri("d/sub/b")), False)
    t.expect_tree({**_under("up/d%_"), **_NEIGHBOURS})


@cases.add("rename_dir", "rename_dir takes the place of an empty directory, and no other.", WRITES)
def onto_a_directory(t: Trial) -> None:
    t.given({"d/file": b"1", "empty": None, "full/file": b"2"})
    with t.raises(Code.FAILED_PRECONDITION):
        t.env.rename_dir(t.uri("d"), t.uri("full"))
    t.env.rename_dir(t.uri("d"), t.uri("empty"))
    t.expect_tree({"empty/file": b"1", "full/file": b"2"})


@cases.add("rename_dir", "Freshness 1: a tree that is moved into place is read anew.", WRITES)
def swaps_trees(t: Trial) -> None:
    t.given({"current/file": b"one", "next/file": b"two"})
    t.expect(t.env.read_bytes(t.uri("current/file")), b"one")
    t.other.rename_dir(t.uri("current"), t.uri("old"))
    t.other.rename_dir(t.uri("next"), t.uri("current"))
    t.expect_tree({"current/file": b"two", "old/file": b"one"})


@cases.add("shortcuts", "A driver's is_directory agrees with stat, or is None.", WRITES, once=True)
def is_directory(t: Trial) -> None:
    t.given({"file": b"content", "full/file": b"content", "empty": None})
    for name, truth in {"file": False, "full": True, "empty": True, "ful": False}.items():
        driver, path = t.driver(name)
        answer = t.direct(f"is_directory {name!r}", functools.partial(driver.is_directory, path))
        t.require(answer in (None, truth), f"{truth} or None", answer)


@cases.add("shortcuts", "delete_version deletes that version, and no later one.", WRITES, once=True)
def delete_version(t: Trial) -> None:
    t.given({"file": b"one"})
    driver, path = t.driver("file")
    old = t.env.stat(t.uri("file"))
    t.put("file", b"two")
    if same_version(old, t.env.stat(t.uri("file"))):  # Only a length can tell them apart, then.
        t.put("file", b"longer")
    content = t.env.read_bytes(t.uri("file"))
    with t.raises(Code.ABORTED, Code.UNIMPLEMENTED) as caught:
        t.direct("delete the old version", lambda: driver.delete_version(path, old))
    t.expect_tree({"file": content})
    if caught.error.code is Code.ABORTED:
        new = t.env.stat(t.uri("file"))
        t.direct("delete the new version", lambda: driver.delete_version(path, new))
        t.expect_tree({})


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


def _in_place(t: Trial, name: str, truncate: bool) -> Writer | None:
    driver, path = t.driver(name)
    text = f"open {name!r} in place"
    return t.direct(text, lambda: driver.open_in_place(path, truncate), lambda _: "a writer")


@cases.add(
    "shortcuts",
    "Writers of open_in_place each add to the file's end, and their abort takes nothing back.",
    WRITES,
    once=True,
)
def open_in_place(t: Trial) -> None:
    t.given({"log": (content := b"start")})
    writers = [writer for _ in range(2) if (writer := _in_place(t, "log", False))]
    for writer in writers:
        t.expect(writer.start, len(content), "start")
    for number, writer in enumerate(writers * 2):
        content += (piece := b" %d" % number)
        t.direct("write", functools.partial(writer.write, memoryview(piece)))
        t.direct("sync", writer.sync)
        t.expect(t.other.read_bytes(t.uri("log")), content)
    for writer, end in zip(writers, ("commit", "abort"), strict=False):
        t.direct(end, getattr(writer, end))
    t.expect_tree({"log": content})


@cases.add("shortcuts", "Files that differ in any byte never share a checksum.", WRITES, once=True)
def checksum(t: Trial) -> None:
    data = t.random.randbytes(200_000)
    contents = [data] + [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in _ONE_BYTE]
    driver, _ = t.driver("file")
    owners: dict[str, int] = {}
    # Each content under a name of its own, and then all of them in turn under one name.
    for name in ("file{}", "file"):
        for number, content in enumerate(contents):
            t.put(name.format(number), content)
            stat = t.env.stat(t.uri(name.format(number)))
            if (found := t.direct("checksum", functools.partial(driver.checksum, stat))) is None:
                return
            t.require(owners.setdefault(found, number) == number, "a new checksum", found)


@cases.add(
    "shortcuts",
    "A writer of open_rewrite starts empty, and at commit replaces only the version it was given.",
    WRITES,
    once=True,
)
def open_rewrite(t: Trial) -> None:
    t.given({"file": b"the old content"})
    driver, path = t.driver("file")

    def rewriting() -> Writer:
        stat = t.env.stat(t.uri("file"))
        writer = t.direct("open_rewrite", lambda: driver.open_rewrite(path, stat), lambda _: "OK")
        t.direct("write", lambda: writer.write(memoryview(b"ours")))
        return writer

    try:
        t.direct("abort", rewriting().abort)
    except UnimplementedError:
        return
    t.expect_tree({"file": b"the old content"})
    t.direct("commit", rewriting().commit)
    t.expect_tree({"file": b"ours"})
    if t.capabilities.conditional_writes:
        late = rewriting()
        t.put("file", b"theirs")
        with t.raises(Code.ABORTED):
            t.direct("commit", late.commit)
        t.attempt("abort", late.abort)
        t.expect_tree({"file": b"theirs"})
