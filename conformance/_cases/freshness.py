"""The six Freshness rules."""

import contextlib
import functools

from tfvfs.conformance._case import CHANGES, WRITES, Cases
from tfvfs.conformance._cases.writing import UNBUFFERED
from tfvfs.conformance._trial import Trial
from tfvfs.status import AbortedError, AlreadyExistsError, Code

cases = Cases()

_NEWEST = "Freshness 1: opening a file gives its newest version."
_UNMIXED = "Freshness 2: a reader gives its own version's bytes or ABORTED, never another's."
_KEPT = "Freshness 3: a reader keeps its version, and its end costs no request."
_FOLLOWED = "Freshness 3: follow=True takes up a longer version, and is ABORTED by a rewritten one."
_OWN = "Freshness 4: a write, rename or delete through an Env shows in its next call."
_MISSING = 'Freshness 4: "missing" is not remembered, and nor is a listing.'
_SIGNED = "Freshness 5: a signature changes whenever the content does, or else is None."
_ATOMIC = 'Freshness 6: mode "w" publishes at close only, all or nothing.'
_ONE_WINNER = 'Freshness 6: mode "x" has exactly one winner.'

_LARGE = 700_000  # Well past what an open fetches, which may be fresh while the rest is stale.


def _alike_at_first(t: Trial, count: int) -> list[bytes]:
    """An open would notice another start, whatever the signature says."""
    start = t.random.randbytes(_LARGE // 2)
    return [start + t.random.randbytes(_LARGE // 2) for _ in range(count)]


@cases.add("freshness", _NEWEST, CHANGES)
def replaced_by_another_client(t: Trial) -> None:
    # Versions of one size in quick succession: neither length nor a coarse mtime tells them apart.
    large = _alike_at_first(t, 2)
    for version in (b"one", b"two", b"six", b"", *large, b"one"):
        t.put("file", version)
        t.expect(t.env.read_bytes(t.uri("file")), version)


@cases.add("freshness", _NEWEST, CHANGES, once=True)
def changed_only_at_the_end(t: Trial) -> None:
    start = t.random.randbytes(_LARGE)
    for end in (b"1", b"2", b"3"):
        t.put("file", start + end)
        t.expect(t.env.read_bytes(t.uri("file")), start + end)


@cases.add("freshness", _NEWEST, CHANGES)
def deleted_and_made_again(t: Trial) -> None:
    t.given({"file": b"one"})
    t.expect(t.env.read_bytes(t.uri("file")), b"one")
    t.remove("file")
    t.put("file", b"two")
    t.expect(t.env.read_bytes(t.uri("file")), b"two")
    t.remove("file")
    with t.raises(Code.NOT_FOUND):
        t.env.read_bytes(t.uri("file"))


@cases.add("freshness", _NEWEST, CHANGES, once=True)
def replaced_by_rename_copy_or_append(t: Trial) -> None:
    one, two, three = _alike_at_first(t, 3)
    t.given({"file": one, "second": two, "third": three})
    t.expect(t.env.read_bytes(t.uri("file")), one)
    t.other.rename_file(t.outside("second"), t.outside("file"))
    t.expect(t.env.read_bytes(t.uri("file")), two)
    t.other.copy_file(t.outside("third"), t.outside("file"))
    t.expect(t.env.read_bytes(t.uri("file")), three)
    with t.other.new_appendable_file(t.outside("file")) as file:
        file.append(b"more")
    t.expect(t.env.read_bytes(t.uri("file")), three + b"more")


def _read_across(t: Trial, replacement: int | None) -> None:
    old = t.random.randbytes(_LARGE)
    t.given({"file": old})
    with t.env.new_random_access_file(t.uri("file")) as file:
        t.expect(file.read(0, 10), old[:10])
        if replacement is None:
            t.remove("file")
        else:
            t.put("file", t.random.randbytes(replacement))
        with t.raises(Code.OK, Code.ABORTED):
            t.expect(file.read(_LARGE - 100, 100), old[-100:], "ABORTED, or the old version's")


@cases.add("freshness", _UNMIXED, CHANGES, "consistent_reads", once=True)
def replaced_under_a_reader(t: Trial) -> None:
    _read_across(t, _LARGE)


@cases.add("freshness", _UNMIXED, CHANGES, "consistent_reads", once=True)
def shortened_under_a_reader(t: Trial) -> None:
    _read_across(t, 10)


@cases.add("freshness", _UNMIXED, CHANGES, "consistent_reads", once=True)
def deleted_under_a_reader(t: Trial) -> None:
    _read_across(t, None)


@cases.add("freshness", _UNMIXED, "consistent_reads", WRITES, "atomic_writes", once=True)
def readers_race_a_writer(t: Trial) -> None:
    versions = [t.random.randbytes(_LARGE) for _ in range(6)]
    t.given({"file": versions[0]})

    def write() -> None:
        for version in versions[1:]:
            t.put("file", version)

    def read() -> None:
        for _ in versions:
            with contextlib.suppress(AbortedError):
                data = t.env.read_bytes(t.uri("file"))
                t.require(data in versions, "ABORTED, or one whole version", data)

    t.together([write, read, read])
    t.expect(t.env.read_bytes(t.uri("file")), versions[-1])


def _calls(t: Trial) -> list[object]:
    return [(one["calls"], one["requests"]) for one in t.env.stats()["schemes"].values()]


@cases.add("freshness", _KEPT, CHANGES, once=True)
def reader_keeps_its_end(t: Trial) -> None:
    t.given({"file": b"start"})
    with t.env.new_random_access_file(t.uri("file")) as file:
        t.expect(file.read(0, 5), b"start")
        t.put("file", b"start and more")
        before = _calls(t)
        with t.raises(Code.OUT_OF_RANGE):
            file.read(5, 1)
        t.expect(_calls(t), before, "the counts of calls")


@cases.add("freshness", _FOLLOWED, CHANGES, once=True)
def following(t: Trial) -> None:
    t.given({"log": b"one\n"})
    with t.env.open(t.uri("log"), "rb", follow=True) as log:
        t.expect(log.read(), b"one\n")
        t.expect(log.read(), b"")
        t.put("log", b"one\ntwo\n")
        t.expect(log.read(), b"two\n")
        t.put("log", b"another log altogether\n")
        with t.raises(Code.ABORTED):
            log.read()


@cases.add("freshness", _OWN, WRITES)
def own_changes(t: Trial) -> None:
    for version in (b"one", b"two"):
        t.env.write_bytes(t.uri("file"), version)
        t.expect_tree({"file": version})
    t.env.write_bytes(t.uri("next"), b"three")
    t.expect(t.env.get_file_size(t.uri("file")), 3)
    t.env.rename_file(t.uri("next"), t.uri("file"))
    t.expect(t.env.get_file_size(t.uri("file")), 5)
    t.expect_tree({"file": b"three"})
    t.env.delete_file(t.uri("file"))
    with t.raises(Code.NOT_FOUND):
        t.env.read_bytes(t.uri("file"))
    t.expect_tree({})


@cases.add("freshness", _MISSING, CHANGES)
def missing_then_present(t: Trial) -> None:
    t.expect(t.env.path_exists(t.uri("file")), False)
    with t.raises(Code.OK if t.keeps_empty_directories else Code.NOT_FOUND):
        t.expect(t.env.get_children(t.folder), [])
    with t.raises(Code.NOT_FOUND):
        t.env.read_bytes(t.uri("file"))
    t.put("file", b"content")
    t.expect(t.env.path_exists(t.uri("file")), True)
    t.expect_tree({"file": b"content"})
    t.remove("file")
    t.expect(t.env.path_exists(t.uri("file")), False)
    t.expect_tree({})


@cases.add("freshness", _SIGNED, CHANGES, once=True)
def signature_follows_content(t: Trial) -> None:
    last = None
    for version in (b"ab", b"ba", b"cd", b"dc"):
        t.put("file", version)
        signature = t.env.stat(t.uri("file")).signature
        t.require(isinstance(signature, str | None), "a str or None", signature)
        t.require(signature is None or signature != last, "a new signature or None", signature)
        again = t.env.stat(t.uri("file")).signature
        steady = signature is None or again == signature
        t.require(steady, f"{signature!r} again, for the same content", again)
        last = signature


@cases.add("freshness", _ATOMIC, WRITES, "atomic_writes")
def unseen_until_close(t: Trial) -> None:
    """What another client sees here is also what a killed writer would leave."""
    data = t.random.randbytes(UNBUFFERED)
    t.given({"old": b"old"})
    with t.env.open(t.uri("old"), "wb") as old, t.env.open(t.uri("new"), "wb") as new:
        for file in (old, new):
            file.write(data)
            file.flush()
        t.expect(t.other.read_bytes(t.uri("old")), b"old")
        t.expect(t.other.path_exists(t.uri("new")), False)
    t.expect_tree({"old": data, "new": data})


class Interruption(Exception):
    """What a case raises inside a ``with`` block."""


@cases.add("freshness", _ATOMIC, WRITES, "atomic_writes")
def exception_leaves_the_old_content(t: Trial) -> None:
    t.given({"old": b"old"})
    for name in ("old", "new"):
        with contextlib.suppress(Interruption), t.env.open(t.uri(name), "wb") as file:
            file.write(t.random.randbytes(UNBUFFERED))
            raise Interruption
    t.expect_tree({"old": b"old"})


@cases.add("freshness", _ONE_WINNER, WRITES, "exclusive_create")
def exclusive_writers_overlap(t: Trial) -> None:
    slow = t.env.open(t.uri("file"), "xb")
    slow.write(b"slow")
    try:
        with t.other.open(t.uri("file"), "xb") as quick:
            quick.write(b"quick")
    except AlreadyExistsError:  # A store may give the name to the first that asks.
        slow.close()
        t.expect_tree({"file": b"slow"})
        return
    with t.raises(Code.ALREADY_EXISTS):
        slow.close()
    t.expect_tree({"file": b"quick"})


@cases.add("freshness", _ONE_WINNER, WRITES, "exclusive_create", once=True)
def exclusive_writers_race(t: Trial) -> None:
    winners: list[bytes] = []

    def enter(data: bytes) -> None:
        with contextlib.suppress(AlreadyExistsError):
            with t.env.open(t.uri("file"), "xb") as file:
                file.write(data)
            winners.append(data)

    t.together([functools.partial(enter, b"writer %d" % number) for number in range(6)])
    t.require(len(winners) == 1, "one winner", winners)
    t.expect_tree({"file": winners[0]})
