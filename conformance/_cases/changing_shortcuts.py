"""The optional methods that change a store, called as tfvfs calls them after a lost reply too."""

import contextlib
import functools
from collections.abc import Callable

from tfvfs.conformance._case import WRITES, Cases
from tfvfs.conformance._cases.writing import (
    MANY_PARTS,
    UNBUFFERED,
    expect_refusal,
    expect_signature,
)
from tfvfs.conformance._trial import Lacks, Trial
from tfvfs.filesystems import ALWAYS, Condition, Writer, same_version
from tfvfs.status import Code, UnimplementedError

cases = Cases()


def _moves_a_file(t: Trial, method: str) -> None:
    t.given({"source": b"new", "target": b"the old one", "d/file": b"spared"})
    t.ask(method, t.path("source"), t.path("target"))
    t.expect_tree(tree := {"target": b"new", "d/file": b"spared"})
    with t.raises(Code.NOT_FOUND):
        t.ask(method, t.path("source"), t.path("target"))
    t.expect_tree(tree)
    t.put("empty", b"")
    t.ask(method, t.path("empty"), t.path("target"))
    t.expect_tree(tree | {"target": b""})


_MOVES = "{} replaces a file. A second one is NOT_FOUND, and changes nothing."


@cases.add("shortcuts", _MOVES.format("rename"), WRITES, once=True)
def rename(t: Trial) -> None:
    _moves_a_file(t, "rename")


@cases.add("shortcuts", _MOVES.format("promote"), WRITES, once=True)
def promote(t: Trial) -> None:
    _moves_a_file(t, "promote")


@cases.add("shortcuts", "A second rename_dir changes nothing.", WRITES, once=True)
def rename_dir(t: Trial) -> None:
    t.given({"source/d/file": b"content"})
    t.ask("rename_dir", t.path("source"), t.path("target"))
    t.attempt("again", lambda: t.ask("rename_dir", t.path("source"), t.path("target")))
    t.expect_tree({"target/d/file": b"content"})


@cases.add(
    "shortcuts",
    "copy copies the version that it is given or fails, and returns the copy's signature or None.",
    WRITES,
    once=True,
)
def copy(t: Trial) -> None:
    t.given({"source": b"one", "target": b"the old one"})
    arguments = t.path("source"), t.path("target"), (old := t.stat("source"))
    for _ in range(2):
        expect_signature(t, t.ask("copy", *arguments), "target")
        t.expect_tree({"source": b"one", "target": b"one"})
    t.put("source", b"two")
    if old.signature is not None:
        with t.raises(Code.OK, Code.ABORTED):
            t.ask("copy", *arguments)
    t.expect_tree({"source": b"two", "target": b"one"})
    t.put("source", b"")
    t.expect_tree({"source": b"", "target": b"one"})
    t.ask("copy", t.path("source"), t.path("target"), t.stat("source"))
    t.remove("source")
    t.expect_tree({"target": b""})


@cases.add(
    "shortcuts",
    "A writer of open_append adds to the version that it is given, and to no other.",
    WRITES,
    once=True,
)
def open_append(t: Trial) -> None:
    def appending(data: bytes) -> Writer:
        return t.filled("to add", lambda: t.ask("open_append", t.path("file"), stat), data)

    t.given({"file": b"start"})
    stat = t.stat("file")
    if t.capabilities.atomic_writes:
        t.direct("abort", appending(bytes(UNBUFFERED)).abort)
        t.expect_tree({"file": b"start"})
        stat = t.stat("file")
    expect_signature(t, t.direct("commit", appending(b" more").commit), "file")
    t.expect_tree({"file": b"start more"})
    if t.capabilities.conditional_writes:
        stat = t.stat("file")
        t.put("file", b"their file")
        with t.raises(Code.ABORTED):
            t.direct("commit", appending(b" late").commit)
        t.expect(t.env.read_bytes(t.uri("file")), b"their file")


@cases.add("shortcuts", "delete_version deletes that version, and no later one.", WRITES, once=True)
def delete_version(t: Trial) -> None:
    t.given({"file": b"one"})
    old = t.env.stat(t.uri("file"))
    t.put("file", b"two")
    if same_version(old, t.env.stat(t.uri("file"))):  # Only a length can tell them apart, then.
        t.put("file", b"longer")
    content = t.env.read_bytes(t.uri("file"))
    with t.raises(Code.ABORTED):
        t.ask("delete_version", t.path("file"), old)
    t.expect_tree({"file": content})
    t.ask("delete_version", t.path("file"), new := t.stat("file"))
    t.expect_tree({})
    t.put("file", b"made again")
    with t.raises(Code.ABORTED, Code.NOT_FOUND):
        t.ask("delete_version", t.path("file"), new)
    t.expect_tree({"file": b"made again"})


@cases.add(
    "shortcuts",
    "delete_keys deletes each key and no other, or reports it. It may be repeated.",
    WRITES,
    "object_store",
    once=True,
)
def delete_keys(t: Trial) -> None:
    doomed = ["a", "b*", "c%", "d &<+", "e/file"]
    spared = dict.fromkeys(["a2", "b1", "c1", "e/other", "f/file"], b"spared")
    t.given(dict.fromkeys(doomed, b"") | spared)
    keys = [t.path(name) for name in (doomed[0], "missing", *doomed[1:])]
    keys += [t.path("f") + "/"] if t.keeps_empty_directories else []
    for _ in range(2):
        failures = t.ask("delete_keys", keys)
        real = {key: error for key, error in failures.items() if error.code is not Code.NOT_FOUND}
        t.expect(real, {}, "the failures")
        t.expect_tree(spared)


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
    if not writers:
        raise Lacks("open_in_place")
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
    if emptying := _in_place(t, "log", True):
        t.expect(emptying.start, 0, "after truncating, start")
        t.direct("commit", emptying.commit)
        t.expect_tree({"log": b""})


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

    with t.needing("open_rewrite"):
        t.direct("abort", rewriting().abort)
    t.expect_tree({"file": b"the old content"})
    expect_signature(t, t.direct("commit", rewriting().commit), "file")
    t.expect_tree({"file": b"ours"})
    if t.capabilities.conditional_writes:
        late = rewriting()
        t.put("file", b"theirs")
        with t.raises(Code.ABORTED):
            t.direct("commit", late.commit)
        t.attempt("abort", late.abort)
        t.expect_tree({"file": b"theirs"})


def expect_conditions(t: Trial, opened: Callable[[str, Condition], Writer]) -> None:
    """A writer for a name keeps the conditions that those of ``open_write`` do."""
    conditions = {}
    if t.capabilities.exclusive_create:
        conditions["new"] = Condition(if_absent=True)
    if t.capabilities.conditional_writes:
        t.put("old", b"before")
        conditions["old"] = Condition(if_match=t.stat("old").signature)
    for name, condition in conditions.items():
        writer = opened(name, condition)
        expect_refusal(t, writer, name, condition, b"theirs")
        t.attempt("abort", writer.abort)
        t.expect(t.env.read_bytes(t.uri(name)), b"theirs")


@cases.add(
    "shortcuts",
    "A writer of open_like starts empty, keeps its condition, and leaves the source alone.",
    WRITES,
    once=True,
)
def open_like(t: Trial) -> None:
    def opened(name: str, condition: Condition) -> Writer:
        arguments = t.path("source"), t.stat("source"), t.path(name), condition
        return t.filled(f"for {name!r}", lambda: t.ask("open_like", *arguments), b"ours")

    t.given({"source": b"the source"})
    expect_signature(t, t.direct("commit", opened("target", ALWAYS).commit), "target")
    t.expect_tree({"source": b"the source", "target": b"ours"})
    expect_conditions(t, opened)


@cases.add(
    "shortcuts",
    "read_back gives what was written or is UNIMPLEMENTED, and the writer goes on at its end.",
    WRITES,
    once=True,
)
def read_back(t: Trial) -> None:
    writer, content = t.stage("file", first := t.random.randbytes(UNBUFFERED)), first
    for more in (t.random.randbytes(MANY_PARTS), b"end"):
        for offset, size in ((0, 10), (len(content) - 10, 10), (50_000, 40_000)):
            with contextlib.suppress(UnimplementedError):
                found = t.direct("read_back", functools.partial(writer.read_back, offset, size))
                t.expect(found, content[offset : offset + size], f"at {offset:,}")
        t.direct("write", functools.partial(writer.write, memoryview(more)))
        content += more
    t.direct("commit", writer.commit)
    t.expect_tree({"file": content})
    t.remove("file")
