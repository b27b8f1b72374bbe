"""The windows between a driver's steps: rivals that write at once, and what an onlooker sees."""

import contextlib
import functools
import time
from collections.abc import Iterable

from tfvfs.conformance._case import CHANGES, THOROUGH, WRITES, Cases
from tfvfs.conformance._cases.racing import observed, race, rounds, slowly
from tfvfs.conformance._trial import Mismatch, SetUpFailed, Trial
from tfvfs.filesystems import Condition, Writer, discard
from tfvfs.status import AbortedError, AlreadyExistsError, Code, NotFoundError

cases = Cases()

_RIVALS = 4
_MIB = 1 << 20
_SIZE = 320_000  # More than an open fetches, so a reader makes two requests.
_ATOMIC = (WRITES, "atomic_writes")


def has_won(t: Trial, writer: Writer, refusal: Code) -> bool:
    """Commits, in a race."""
    with t.raises(Code.OK, refusal):
        try:
            t.direct("commit", writer.commit)
        except Exception:
            discard(writer)
            raise
        return True
    return False


@cases.add(
    "races",
    "conditional_writes: of the commits that race on one if_match, one wins.",
    WRITES,
    "conditional_writes",
    once=True,
)
def if_match(t: Trial) -> None:
    t.put("file", current := b"start")
    for number in rounds(t):
        condition = Condition(if_match=t.env.stat(t.uri("file")).signature)
        t.require(condition.if_match is not None, "a signature to make the condition of", None)
        versions = [b"%d by %d" % (number, rival) for rival in range(_RIVALS)]
        writers = [t.stage("file", version, condition) for version in versions]
        won = race(t, [functools.partial(has_won, t, w, Code.ABORTED) for w in writers], number)
        winners = [version for version, has in zip(versions, won, strict=True) if has]
        # S3 may turn all of them away, for they conflict.
        t.require(len(winners) <= 1, "one winner", winners)
        current = winners[0] if winners else current
        t.expect(t.env.read_bytes(t.uri("file")), current, "the winner's content")


@cases.add(
    "races",
    'Freshness 6: mode "x" has exactly one winner.',
    WRITES,
    "exclusive_create",
    once=True,
)
def if_absent(t: Trial) -> None:
    for number in rounds(t):
        name, writers = f"file{number}", {}
        for version in (b"rival %d" % rival for rival in range(_RIVALS)):
            with contextlib.suppress(AlreadyExistsError):  # The name may go to the first to ask.
                writers[version] = t.stage(name, version, Condition(if_absent=True))
        commits = [functools.partial(has_won, t, w, Code.ALREADY_EXISTS) for w in writers.values()]
        won = race(t, commits, number) if commits else []
        winners = [version for version, has in zip(writers, won, strict=True) if has]
        t.require(len(winners) == 1, "one winner", winners)
        t.expect(t.env.read_bytes(t.uri(name)), winners[0], "the winner's content")


@cases.add(
    "races",
    "conditional_writes: an append that races with others is in the file once, or was ABORTED.",
    WRITES,
    "conditional_writes",
    once=True,
)
def appends(t: Trial) -> None:
    def append(line: bytes) -> list[bytes]:
        with contextlib.suppress(AbortedError):
            with t.env.new_appendable_file(t.uri("log")) as file:
                file.append(line + b"\n")
            return [line]
        return []

    t.given({"log": b"start\n"})
    acknowledged = [b"start"]
    for number in rounds(t):
        lines = [b"%d.%d" % (number, rival) for rival in range(_RIVALS)]
        for won in race(t, [functools.partial(append, line) for line in lines], number):
            acknowledged += won
        t.expect(sorted(t.env.read_bytes(t.uri("log")).split()), sorted(acknowledged), "the lines")
    t.require(len(acknowledged) > 1, "an append that succeeds", "that every one was ABORTED")


@cases.add(
    "races",
    "atomic_writes: writers that race leave the whole file of one, under that one's signature.",
    *_ATOMIC,
    once=True,
)
def plain_writers(t: Trial) -> None:
    for number in rounds(t):
        versions = [b"%04d%04d" % (number, rival) * (9 + rival) for rival in range(_RIVALS)]
        commits = [t.stage("file", version).commit for version in versions]
        told = race(t, [functools.partial(t.direct, "commit", one) for one in commits], number)
        content, signature = t.env.read_bytes(t.uri("file")), t.env.stat(t.uri("file")).signature
        t.require(content in versions, "the content of one writer", content)
        for version, own in zip(versions, told, strict=True):
            if signature is not None and own == signature:
                t.expect(content, version, f"the content whose commit returned {own!r}")


@cases.add(
    "races",
    "conditional_writes: a commit on if_match never replaces a plain write that races with it.",
    WRITES,
    "conditional_writes",
    once=True,
)
def if_match_and_a_plain_write(t: Trial) -> None:
    def commit_after(seconds: float, writer: Writer) -> None:
        time.sleep(seconds)
        t.direct("commit", writer.commit)

    t.put("file", b"start")
    took = 0.0
    for number in rounds(t):
        condition = Condition(if_match=t.env.stat(t.uri("file")).signature)
        careful = t.stage("file", b"conditional %d" % number, condition)
        plain = t.stage("file", content := b"plain %d" % number)
        start = time.monotonic()
        # The plain write comes at any moment of the other, judging by how long a round takes.
        t.together(
            [
                functools.partial(slowly, t, has_won, t, careful, Code.ABORTED),
                functools.partial(commit_after, t.random.uniform(0, took), plain),
            ]
        )
        took = min(took, time.monotonic() - start) if number else time.monotonic() - start
        t.expect(t.env.read_bytes(t.uri("file")), content, "whichever came first, the content")


@cases.add(
    "races", "A listing has every file that stays, whatever else changes.", CHANGES, once=True
)
def listing_and_deleting(t: Trial) -> None:
    staying = [f"d/{letter}" for letter in "acegikmo"]
    t.given(dict.fromkeys(staying, b""))

    def change(number: int) -> None:
        names = [f"d/{letter}{number}" for letter in "bfn"]
        for name in names:
            t.create(name, b"")
        time.sleep(0.003)  # For a listing to start on them.
        for name in names:
            t.remove(name)

    def look() -> None:
        found = {f"d/{name}" for name in t.onlooker.get_children(t.uri("d"))}
        t.expect([name for name in staying if name in found], staying, "an onlooker to list")

    observed(t, rounds(t), change, look)


@cases.add(
    "races",
    "remove_dir never deletes a file that arrives meanwhile.",
    WRITES,
    THOROUGH,
    once=True,
)
def removing_a_directory(t: Trial) -> None:
    def write(name: str) -> bool:
        with contextlib.suppress(SetUpFailed):  # The directory may be gone.
            t.create(f"{name}/file", b"content")
            return True
        return False

    def remove(name: str) -> bool:
        driver, path = t.driver(name)
        return t.attempt("remove_dir", lambda: driver.remove_dir(path)) is Code.OK

    for number in rounds(t, most=20):
        t.create(name := f"d{number}", None)
        written, _ = race(t, [functools.partial(one, name) for one in (write, remove)], number)
        t.env.recursively_create_dir(t.uri(name))
        if written:
            t.expect(t.env.read_bytes(t.uri(f"{name}/file")), b"content")


def _version(number: int, size: int = _SIZE) -> bytes:
    return b"%08d" % number * (size // 8)


class _Onlooker:
    """Checks that a file is whole whenever it is looked at. Every version has the same size."""

    def __init__(self, t: Trial, size: int = _SIZE) -> None:
        self._t, self._size = t, size
        self._signed: dict[str, bytes] = {}

    def look(self, name: str, may_be_missing: bool = False) -> None:
        t, size = self._t, self._size
        try:
            with t.onlooker.new_random_access_file(t.uri(name)) as file:
                t.expect(file.size, size, "an onlooker to find a whole file, whose size is")
                ends = [file.read(offset, 8) for offset in (0, size - 8)]
        except NotFoundError:
            if not may_be_missing:
                raise Mismatch("an onlooker to find the old file or the new", "none") from None
        except AbortedError:
            pass
        else:
            if t.capabilities.consistent_reads:
                t.expect(ends[1], ends[0], "an onlooker to find one version, which ends with")
            if t.capabilities.consistent_reads and file.signature is not None:
                first = self._signed.setdefault(file.signature, ends[0])
                t.expect(ends[0], first, f"the signature {file.signature!r} always to go with")


def _write(t: Trial, name: str, data: bytes) -> None:
    piece = len(data) // 4
    with t.env.open(t.uri(name), "wb") as file:
        for start in range(0, len(data), piece):
            file.write(data[start : start + piece])


def _replacing(t: Trial, numbers: Iterable[int], size: int) -> None:
    def change(number: int) -> None:
        slowly(t, _write, t, "file", _version(number + 1, size))

    t.given({"file": _version(0, size)})
    observed(t, numbers, change, functools.partial(_Onlooker(t, size).look, "file"))
    t.remove("file")


_ONE_STEP = "Freshness 6: a commit publishes the whole content and its signature in one step."


@cases.add("races", _ONE_STEP, *_ATOMIC, once=True)
def replacing_a_file(t: Trial) -> None:
    _replacing(t, rounds(t, seconds=1), _SIZE)


@cases.add("races", _ONE_STEP, *_ATOMIC, once=True)
def replacing_a_file_of_many_parts(t: Trial) -> None:
    _replacing(t, rounds(t, most=3), 17 * _MIB)


@cases.add("races", _ONE_STEP, *_ATOMIC, THOROUGH, once=True)
def replacing_a_large_file(t: Trial) -> None:
    _replacing(t, range(5), 70 * _MIB)


@cases.add("races", _ONE_STEP, *_ATOMIC, once=True)
def creating_a_file(t: Trial) -> None:
    onlooker, name = _Onlooker(t), "file0"

    def change(number: int) -> None:
        nonlocal name
        slowly(t, _write, t, name := f"file{number}", _version(0))

    observed(t, rounds(t, most=20), change, lambda: onlooker.look(name, may_be_missing=True))


@cases.add("races", "atomic_writes: a copy replaces its target in one step.", *_ATOMIC, once=True)
def copying_over_a_file(t: Trial) -> None:
    def change(number: int) -> None:
        t.create("source", _version(number + 1))
        slowly(t, t.env.copy_file, t.uri("source"), t.uri("file"))

    t.given({"file": _version(0)})
    observed(t, rounds(t), change, functools.partial(_Onlooker(t).look, "file"))


@cases.add(
    "races",
    "A rename never takes the target away, and the source goes only once the target has its bytes.",
    WRITES,
    once=True,
)
def renaming_over_a_file(t: Trial) -> None:
    t.given({"first": _version(0)})
    driver, source = t.driver("first")
    own = t.attempt("rename", lambda: driver.rename(source, t.driver("file")[1])) is Code.OK
    if not own:
        t.env.rename_file(t.uri("first"), t.uri("file"))
    onlooker, moving = _Onlooker(t), 0

    def change(number: int) -> None:
        nonlocal moving
        t.create(f"source{number + 1}", _version(number + 1))
        moving = number + 1
        slowly(t, t.env.rename_file, t.uri(f"source{moving}"), t.uri("file"))

    def look() -> None:
        if t.capabilities.atomic_writes:
            onlooker.look("file")
        elif own and not t.onlooker.path_exists(t.uri("file")):
            raise Mismatch("an onlooker to find the old file or the new", "none")
        number = moving
        if t.capabilities.atomic_writes and not t.onlooker.path_exists(t.uri(f"source{number}")):
            with (
                contextlib.suppress(AbortedError),
                t.onlooker.new_random_access_file(t.uri("file")) as file,
            ):
                found = int(file.read(0, 8))
                t.require(found >= number, f"version {number}, whose source is gone", found)

    observed(t, rounds(t, 120, seconds=1.5), change, look)
    t.expect_tree({"file": _version(moving)})
