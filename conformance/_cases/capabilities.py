"""What a driver declares is true, and what it does not declare is refused.

Env looks again before it trusts a driver, which hides a broken promise until two clients race.
So some of these cases call the driver itself.
"""

import contextlib
import threading
from collections.abc import Callable

from tfvfs.conformance._case import CHANGES, MAY_WRITE, WRITES, Cases
from tfvfs.conformance._cases.writing import expect_refusal, expect_signature
from tfvfs.conformance._faults import Faulty
from tfvfs.conformance._trial import Mismatch, Tree, Trial
from tfvfs.filesystems import Condition, FileStatistics, as_body, read_up_to, same_version
from tfvfs.status import Code

cases = Cases()


@cases.add(
    "capabilities",
    "Every change is UNIMPLEMENTED if, and only if, a driver is read_only.",
    MAY_WRITE,
)
def read_only(t: Trial) -> None:
    tree = {"file": b"content", "d": None}
    t.given(tree)
    changes: list[Callable[[], object]] = [
        lambda: t.env.write_bytes(t.uri("new"), b"content"),
        lambda: t.env.new_writable_file(t.uri("file")).close(),
        lambda: t.env.new_appendable_file(t.uri("file")).close(),
        lambda: t.env.copy_file(t.uri("file"), t.uri("new")),
        lambda: t.env.rename_file(t.uri("file"), t.uri("new")),
        lambda: t.env.delete_file(t.uri("new")),
        lambda: t.env.create_dir(t.uri("e")),
        lambda: t.env.recursively_create_dir(t.uri("e/f")),
        lambda: t.env.write_bytes(t.uri("e/file"), b""),
        lambda: t.env.delete_recursively(t.uri("e")),
    ]
    if t.keeps_empty_directories:
        changes.append(lambda: t.env.delete_dir(t.uri("d")))
    for change in changes:
        with t.raises(Code.UNIMPLEMENTED if t.capabilities.read_only else Code.OK):
            change()
    t.expect_tree(tree if t.capabilities.read_only else {})


@cases.add(
    "capabilities",
    'Mode "x" creates a file once, whether the driver keeps the condition or writers take turns.',
    MAY_WRITE,
)
def exclusive_create(t: Trial) -> None:
    t.given({})
    for data, code in ((b"first", Code.OK), (b"second", Code.ALREADY_EXISTS)):
        with (
            t.raises(code if t.may_write else Code.UNIMPLEMENTED),
            t.env.open(t.uri("file"), "xb") as file,
        ):
            file.write(data)
    t.expect_tree({"file": b"first"} if t.may_write else {})


def _read(t: Trial, condition: Condition) -> tuple[bytes, FileStatistics | None] | None:
    driver, path = t.driver("file")

    def read() -> tuple[bytes, FileStatistics | None] | None:
        chunk = driver.read(path, 1, 2, condition)
        if chunk is None:
            return None
        with contextlib.closing(as_body(chunk.data)) as body:
            return read_up_to(body, 2), chunk.stat

    return t.direct("read 2 bytes of 'file'", read)


def _expect_version(t: Trial, condition: Condition, data: bytes, stat: FileStatistics) -> None:
    answer = _read(t, condition)
    if answer is None:
        raise Mismatch(f"a Chunk of {data!r}", 'None, for "unchanged"')
    t.expect(answer[0], data)
    t.require(answer[1] is not None and same_version(answer[1], stat), repr(stat), answer[1])


@cases.add(
    "capabilities",
    "conditional_reads: a read reports the length and signature of the version that it read.",
    "conditional_reads",
    CHANGES,
    once=True,
)
def conditional_reads(t: Trial) -> None:
    t.given({"file": b"first"})
    old = t.env.stat(t.uri("file"))
    _expect_version(t, Condition(if_match=old.signature), b"ir", old)
    t.put("file", b"second")
    new = t.env.stat(t.uri("file"))
    _expect_version(t, Condition(if_none_match=old.signature), b"ec", new)
    with t.raises(Code.OK, Code.ABORTED):
        stale = _read(t, Condition(if_match=old.signature))
        honest = any(
            stale and stale[0] == data and stale[1] and same_version(stale[1], stat)
            for data, stat in ((b"ir", old), (b"ec", new))
        )
        t.require(honest, "ABORTED, or bytes with the statistics of their own version", stale)


@cases.add(
    "capabilities",
    "conditional_writes: a commit is ABORTED unless the file still has the signature if_match.",
    WRITES,
    "conditional_writes",
    once=True,
)
def conditional_writes(t: Trial) -> None:
    rivals: list[tuple[Callable[[], object] | None, Tree]] = [
        (None, {"file": b"ours"}),
        (lambda: t.put("file", b"theirs"), {"file": b"theirs"}),
        (lambda: t.remove("file"), {}),
    ]
    for rival, left in rivals:
        t.put("file", b"before")
        signature = t.env.stat(t.uri("file")).signature
        t.require(signature is not None, "a signature at once, to make a condition of", signature)
        writer = t.stage("file", b"ours", Condition(if_match=signature))
        if rival is None:
            t.direct("commit", writer.commit)
        else:
            rival()
            with t.raises(Code.ABORTED, *[] if left else [Code.NOT_FOUND]):
                t.direct("commit", writer.commit)
            t.attempt("commit again", writer.commit)
            t.attempt("abort", writer.abort)
        t.expect_tree(left)


@cases.add(
    "capabilities",
    "conditional_writes: of two appends that overlap, neither is lost without ABORTED.",
    WRITES,
    "conditional_writes",
)
def overlapping_appends(t: Trial) -> None:
    t.given({"log": b"start"})
    overtaken = threading.Event()

    def overtake(method: str, path: str) -> bool:
        if method == "commit" and not overtaken.is_set():
            overtaken.set()
            with t.other.new_appendable_file(t.uri("log")) as quick:
                quick.append(b" quick")
        return False

    # Env looks at the file just before it commits. The rival comes after that look.
    client = Faulty(t, Code.INTERNAL, overtake)
    slow = client.env.new_appendable_file(client.uri("log"))
    slow.append(b" slow")
    allowed = [b"start quick"]
    with t.raises(Code.OK, Code.ABORTED):
        slow.close()
        allowed = [b"start quick slow", b"start slow quick"]
    overtake("commit", "")  # A file that is written in place has no commit to wait for.
    content = t.env.read_bytes(t.uri("log"))
    t.require(content in allowed, " or ".join(map(repr, allowed)), content)


def _refused_after_a_rival(t: Trial, condition: Condition) -> None:
    writer = t.stage("file", b"ours", condition)
    expect_refusal(t, writer, "file", condition, b"their file")
    t.attempt("abort", writer.abort)
    t.expect_tree({"file": b"their file"})


@cases.add("capabilities", "A commit keeps each condition that it honours.", WRITES, once=True)
def honours(t: Trial) -> None:
    if t.ask("honours", t.path("file"), condition := Condition(if_absent=True)):
        _refused_after_a_rival(t, condition)
    t.put("file", b"before")
    condition = Condition(if_match=t.stat("file").signature)
    if condition.if_match and t.ask("honours", t.path("file"), condition):
        _refused_after_a_rival(t, condition)


@cases.add(
    "capabilities",
    "best_effort_conditions: a commit looks at the file before it writes.",
    WRITES,
    "best_effort_conditions",
    once=True,
)
def best_effort_conditions(t: Trial) -> None:
    _refused_after_a_rival(t, Condition(if_absent=True))
    t.put("file", b"before")
    if signature := t.stat("file").signature:
        _refused_after_a_rival(t, Condition(if_match=signature))


@cases.add(
    "capabilities", "commit returns the signature that stat gives, or None.", WRITES, once=True
)
def signature_of_a_commit(t: Trial) -> None:
    expect_signature(t, t.direct("commit", t.stage("file", b"content").commit), "file")
