"""Two instances of a driver, as two processes have. What one keeps for itself shows here."""

import contextlib
import functools
import inspect

from tfvfs.conformance._case import OTHER_STORE, WRITES, Cases
from tfvfs.conformance._cases.races import has_won
from tfvfs.conformance._cases.racing import race, rounds
from tfvfs.conformance._trial import Lacks, LeftOut, Mismatch, Trial
from tfvfs.filesystems import ALWAYS, Condition, Driver, Writer
from tfvfs.plugins._internal import scheme_at
from tfvfs.status import AlreadyExistsError, Code, NotFoundError

cases = Cases()

_ONE_STORE = "Drivers with one store_id serve the same files."


def _sees(t: Trial, driver: Driver, name: str) -> bool:
    try:
        t.direct(f"stat {name!r} with the second instance", lambda: driver.stat(t.path(name)))
    except NotFoundError:
        return False
    return True


def _twin(t: Trial) -> Driver:
    """A second instance on the same store. It has to find "file" there."""
    if not _sees(t, driver := t.instance().driver, "file"):
        raise LeftOut("each instance of the driver has a store of its own")
    return driver


def _stage(t: Trial, driver: Driver, name: str, data: bytes, condition: Condition) -> Writer:
    return t.filled(f"for {name!r}", lambda: driver.open_write(t.path(name), condition), data)


def _store_id(t: Trial) -> str:
    if (found := t.ask("store_id")) is None:
        raise Lacks("store_id")
    t.require(isinstance(found, str) and bool(found), "a text that is not empty, or None", found)
    return str(found)


def _is_told_where(t: Trial) -> bool:
    """Whether an argument of the driver's may choose its store."""
    scheme = scheme_at(t.onlooker, t.folder)
    chosen, known = scheme.chosen_options(), scheme.configuration()
    arguments = inspect.signature(type(t.own)).parameters.values()
    required = [
        a.name for a in arguments if a.default is a.empty and a.kind is a.POSITIONAL_OR_KEYWORD
    ]
    is_passed_in = any(name != "scheme" and name not in known for name in required)
    return is_passed_in or any(not isinstance(one, int | float | None) for one in chosen.values())


@cases.add("instances", _ONE_STORE, once=True)
def store_id(t: Trial) -> None:
    t.given({"file": b"content"})
    ours = _store_id(t)
    if t.hooks.other_store is None and _is_told_where(t):
        # An object that was never given the options can know nothing of which store they choose.
        blank, kind = None, type(t.own)
        with contextlib.suppress(Exception):
            blank = object.__new__(kind).store_id()
        if blank == t.own.store_id():
            advice = "an id that depends on the options; if they choose no store, excuse this case"
            raise Mismatch(advice, f"{blank!r}, whatever they are")
    with contextlib.suppress(LeftOut):
        second = t.instance().driver
        if t.direct("store_id", second.store_id) == ours and not _sees(t, second, "file"):
            raise Mismatch("another id for a second instance that has other files", repr(ours))


@cases.add("instances", _ONE_STORE, OTHER_STORE, once=True)
def another_store(t: Trial) -> None:
    assert t.hooks.other_store is not None
    ours = _store_id(t)
    options = t.journal.call("other_store()", t.hooks.other_store, lambda _: "OK")
    theirs = t.direct("store_id", t.instance(options).driver.store_id)
    t.require(theirs != ours, "another id for the other store", theirs)


@cases.add("instances", "Starting and closing a driver changes nothing in its store.", once=True)
def starting(t: Trial) -> None:
    t.given(tree := {"d/file": b"content"})
    atomic = t.may_write and t.capabilities.atomic_writes
    writer = t.stage("d/file", data := t.random.randbytes(100_000)) if atomic else None
    second = t.instance()
    _sees(t, second.driver, "d/file")
    t.journal.call("close the second instance", second.close)
    t.expect(t.env.read_bytes(t.uri("d/file")), b"content")
    if writer is not None:
        t.direct("commit", writer.commit)
        tree = {"d/file": data}
    t.expect_tree(tree)


@cases.add("instances", "Freshness 1: what another process has changed is seen.", WRITES, once=True)
def freshness(t: Trial) -> None:
    t.given({"file": b"00"})
    drivers, signatures = (_twin(t), t.driver("")[0]), set()
    for number in range(1, 7):
        writing, looking = drivers[number % 2], drivers[1 - number % 2]
        content, name = b"%02d" % number, f"new{number}"
        t.expect(_sees(t, looking, name), False, f"that {name!r} exists")
        for written in ("file", name):
            t.direct("commit", _stage(t, writing, written, content, ALWAYS).commit)
        t.expect(_sees(t, looking, name), True, f"that {name!r} exists")
        listed = sorted(entry.name for entry in looking.list(t.path(""), ""))
        t.expect(listed, ["file", name], "the other instance to list")
        t.expect(t.env.read_bytes(t.uri("file")), content)
        signature = t.direct("stat", functools.partial(looking.stat, t.path("file"))).signature
        t.require(signature is None or signature not in signatures, "a new signature", signature)
        signatures.add(signature)
        t.direct(f"delete {name!r}", functools.partial(writing.delete, t.path(name)))
        t.expect(_sees(t, looking, name), False, f"that {name!r} exists")


@cases.add(
    "instances",
    "A condition holds between processes: the store keeps it, and not a lock of the driver's.",
    WRITES,
    once=True,
)
def conditions(t: Trial) -> None:
    def compete(name: str, condition: Condition, refusal: Code) -> None:
        writers = {}
        for rival, driver in enumerate(drivers * 2):
            with contextlib.suppress(AlreadyExistsError):  # The name may go to the first to ask.
                data = b"%d by %d" % (number, rival)
                writers[data] = _stage(t, driver, name, data, condition)
        commits = [functools.partial(has_won, t, one, refusal) for one in writers.values()]
        won = race(t, commits, number)
        winners = [data for data, has in zip(writers, won, strict=True) if has]
        t.require(len(winners) <= 1, "one winner", winners)
        for data in winners:
            t.expect(t.env.read_bytes(t.uri(name)), data, "the winner's content")

    if not (t.capabilities.exclusive_create or t.capabilities.conditional_writes):
        raise Lacks("conditional_writes")
    t.given({"file": b"start"})
    drivers = [_twin(t), t.driver("")[0]]
    for number in rounds(t):
        if t.capabilities.exclusive_create:
            compete(f"file{number}", Condition(if_absent=True), Code.ALREADY_EXISTS)
        if t.capabilities.conditional_writes:
            compete("file", Condition(if_match=t.stat("file").signature), Code.ABORTED)
