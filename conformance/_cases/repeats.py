"""Calls that come twice, or too late.

After a lost reply a call is made again, though the first has done its work. And between Env's
checks and a change, another client may act. These cases call the driver as it is called then.
"""

import functools
from collections.abc import Callable

from tfvfs.conformance._case import WRITES, Cases
from tfvfs.conformance._cases.writing import MANY_PARTS, UNBUFFERED, expect_refusal
from tfvfs.conformance._trial import Trial
from tfvfs.filesystems import Condition, Writer
from tfvfs.status import Code

cases = Cases()


def _after_a_commit(t: Trial, steps: tuple[str, ...], sizes: tuple[int, ...]) -> None:
    def check(name: str, writer: Writer, content: bytes) -> None:
        t.direct("commit", writer.commit)
        for step in steps:
            t.attempt(f"{step}, after the commit has landed", getattr(writer, step))
            t.expect(t.other.read_bytes(t.uri(name)), content, f"after that {step}, the content")

    for size in sizes:
        tree = {"file": t.random.randbytes(size)}
        check("file", t.stage("file", tree["file"]), tree["file"])
    if t.capabilities.exclusive_create:
        tree["new"] = b"only once"
        check("new", t.stage("new", tree["new"], Condition(if_absent=True)), tree["new"])
    driver, path = t.driver("file")
    stat = t.env.stat(t.uri("file"))
    with t.raises(Code.OK, Code.UNIMPLEMENTED):
        writer = t.direct("open_append", lambda: driver.open_append(path, stat), lambda _: "OK")
        t.direct("write", lambda: writer.write(memoryview(b"more")))
        tree["file"] += b"more"
        check("file", writer, tree["file"])
    t.expect_tree(tree)


@cases.add("repeats", "A second commit may fail, and leaves the file whole.", WRITES, once=True)
def second_commit(t: Trial) -> None:
    _after_a_commit(t, ("commit", "abort"), (10, UNBUFFERED))


@cases.add("repeats", "An abort after a commit has landed leaves the file.", WRITES, once=True)
def abort_after_a_commit(t: Trial) -> None:
    _after_a_commit(t, ("abort", "abort"), (10, UNBUFFERED))


@cases.add(
    "repeats",
    "Neither harms a file of many parts: a second commit, or an abort.",
    WRITES,
    once=True,
)
def after_many_parts(t: Trial) -> None:
    _after_a_commit(t, ("commit", "abort"), (MANY_PARTS,))
    t.remove("file")


@cases.add(
    "repeats",
    "atomic_writes: writers of one file share nothing, so an abort leaves what another wrote.",
    WRITES,
    "atomic_writes",
    once=True,
)
def writers_of_one_file(t: Trial) -> None:
    versions = [t.random.randbytes(UNBUFFERED + number) for number in range(4)]
    first, early, second, late = (t.stage("file", version) for version in versions)
    t.direct("abort the second writer", early.abort)
    t.direct("commit the first", first.commit)
    t.expect(t.other.read_bytes(t.uri("file")), versions[0])
    t.direct("commit the third", second.commit)
    t.direct("abort the fourth", late.abort)
    t.expect_tree({"file": versions[2]})


@cases.add(
    "repeats",
    "conditional_writes: a condition holds for a file of many parts too.",
    WRITES,
    "conditional_writes",
    once=True,
)
def condition_on_many_parts(t: Trial) -> None:
    t.given({"file": b"before"})
    conditions = {"file": Condition(if_match=t.stat("file").signature)}
    if t.capabilities.exclusive_create:
        conditions["new"] = Condition(if_absent=True)
    for name, condition in conditions.items():
        writer = t.stage(name, bytes(MANY_PARTS), condition)
        expect_refusal(t, writer, name, condition, b"theirs")
        t.direct("abort", writer.abort)
        t.expect(t.env.read_bytes(t.uri(name)), b"theirs")


@cases.add(
    "repeats", "A rename or a copy whose source is gone leaves the target.", WRITES, once=True
)
def source_is_gone(t: Trial) -> None:
    t.given({"source": b"content", "target": b"old"})
    stat = t.env.stat(t.uri("source"))
    t.env.rename_file(t.uri("source"), t.uri("target"))
    (driver, source), target = t.driver("source"), t.driver("target")[1]
    calls: dict[str, Callable[[], object]] = {
        "rename": functools.partial(driver.rename, source, target),
        "copy": functools.partial(driver.copy, source, target, stat),
    }
    for name, call in calls.items():
        code = t.attempt(f"{name} 'source' to 'target'", call)
        t.expect_tree({"target": b"content"})
        t.require(code is not Code.OK, f"a {name} of nothing to fail", "OK")


@cases.add(
    "repeats", "A driver's rename_dir never deletes what its target holds.", WRITES, once=True
)
def rename_dir_onto_content(t: Trial) -> None:
    t.given({"target/file": b"content", "present/other": b""})
    for name in ("gone", "present"):
        (driver, source), target = t.driver(name), t.driver("target")[1]
        t.attempt(f"move {name!r} there", functools.partial(driver.rename_dir, source, target))
        t.expect(t.env.read_bytes(t.uri("target/file")), b"content")


@cases.add("repeats", "make_dir of a directory that exists keeps its content.", WRITES, once=True)
def second_make_dir(t: Trial) -> None:
    t.given(tree := {"d/file": b"content", "d/empty": None})
    driver, path = t.driver("d")
    with t.raises(Code.OK, Code.ALREADY_EXISTS):
        t.direct("make_dir 'd'", lambda: driver.make_dir(path))
    t.expect_tree(tree)


@cases.add("repeats", "remove_dir never deletes what is in the directory.", WRITES, once=True)
def remove_dir_with_content(t: Trial) -> None:
    t.given(tree := {"d/file": b"content", "e/sub/file": b"content"})
    for name in ("d", "e"):
        driver, path = t.driver(name)
        t.attempt(f"remove_dir {name!r}", functools.partial(driver.remove_dir, path))
        t.attempt(f"make_dir {name!r}", functools.partial(driver.make_dir, path))
    t.expect_tree(tree)
