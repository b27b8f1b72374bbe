"""Real failures of the store, which go through the driver's own handling and ``classify``."""

import contextlib
import errno
import functools
import socket
from collections.abc import Callable, Iterator

from tfvfs._system import escape
from tfvfs.conformance._case import OUTAGE, WRITES, Cases
from tfvfs.conformance._cases.writing import UNBUFFERED
from tfvfs.conformance._journal import describe
from tfvfs.conformance._trial import Mismatch, Trial
from tfvfs.status import Code, StatusError, UnavailableError
from tfvfs.status._internal import ABSENT

cases = Cases()

_PASSING = (Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED)
TREE = {"d/file": b"content"}


@cases.add("outages", "classify never takes a broken connection for a missing file.", once=True)
def classify(t: Trial) -> None:
    for error in (
        ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused"),
        ConnectionResetError(errno.ECONNRESET, "Connection reset by peer"),
        TimeoutError("timed out"),
        socket.gaierror(socket.EAI_NONAME, "Name or service not known"),
        OSError(errno.EHOSTUNREACH, "No route to host"),
        OSError(errno.EIO, "Input/output error"),
        PermissionError(errno.EACCES, "Permission denied"),
    ):
        code = t.direct(f"classify({error!r})", functools.partial(t.bare.classify, error))
        t.require(code is not Code.NOT_FOUND, "None, or another code than NOT_FOUND", code)


def failures_of_looks(t: Trial) -> list[StatusError]:
    """Looks at ``TREE`` in every way. Each look must be right, or fail as something else than a
    missing file."""
    t.env.set_configuration(t.scheme, "retry_budget", 0)
    driver, folder = t.driver("d")
    file = t.uri("d/file")

    def listed() -> list[str]:
        # Env follows an empty listing with a stat, which would hide a swallowed error.
        return [entry.name for entry in driver.list_page(folder, "", None).entries]

    looks: list[tuple[Callable[[], object], object]] = [
        (lambda: t.direct("list 'd'", listed), ["file"]),
        (lambda: t.env.path_exists(file), True),
        (lambda: t.env.is_directory(t.uri("d")), True),
        (lambda: t.env.get_file_size(file), 7),
        (lambda: t.env.read_bytes(file), b"content"),
        (lambda: t.env.get_matching_paths(escape(t.folder) + "/*/f*"), [file]),
        (lambda: [entry.name for entry in t.env.scan(t.folder, True)], ["d", "d/file"]),
    ]
    if t.may_write:
        asked = functools.partial(t.direct, "is_directory", lambda: driver.is_directory(folder))
        looks.append((lambda: asked() is not False, True))
    errors = []
    for look, truth in looks:
        try:
            t.expect(look(), truth, "an error, or else")
        except ABSENT as error:
            raise Mismatch("an error that tells of the outage", describe(error)) from error
        except StatusError as error:
            errors.append(error)
    return errors


@contextlib.contextmanager
def _stopped(t: Trial) -> Iterator[None]:
    assert t.hooks.stop is not None and t.hooks.start is not None
    try:
        t.journal.call("stop the store", t.hooks.stop)
        yield
    finally:
        t.journal.call("start the store", t.hooks.start)


@cases.add(
    "outages",
    'A store that is down is UNAVAILABLE, never "missing" or "empty", and the driver recovers.',
    OUTAGE,
    once=True,
)
def looking(t: Trial) -> None:
    t.given(TREE)
    t.expect_tree(TREE)
    with _stopped(t):
        errors = failures_of_looks(t)
    t.require(bool(errors), "a call to fail while the store is stopped", "that none did")
    for error in errors:
        if error.code not in _PASSING:
            raise Mismatch("UNAVAILABLE, so that it is retried", describe(error)) from error
    t.expect(t.other.read_bytes(t.uri("d/file")), b"content")


@cases.add(
    "outages", "A read or a listing that is cut off fails, or is complete.", OUTAGE, once=True
)
def midway(t: Trial) -> None:
    names, data = [f"n{number:04}" for number in range(1003)], t.random.randbytes(6 << 20)
    t.given({"file": data, **{f"d/{name}": b"" for name in names}})
    t.env.set_configuration(t.scheme, "retry_budget", 0)
    driver, folder = t.driver("d")
    page = t.direct("list 'd'", lambda: driver.list_page(folder, "", None), lambda _: "a page")
    entries = list(page.entries)
    with t.env.open(t.uri("file"), "rb") as file:
        start = file.read(10)
        with _stopped(t):
            with t.raises(Code.OK, *_PASSING):
                t.expect(start + file.read(), data, "an error, or else")
            with t.raises(Code.OK, *_PASSING):
                while page.token is not None:
                    more = functools.partial(driver.list_page, folder, "", page.token)
                    entries += (page := t.direct("list on", more, lambda _: "a page")).entries
                t.expect(sorted(entry.name for entry in entries), names, "an error, or else")
    t.other.delete_recursively(t.outside("d"))


def commit_twice(t: Trial, outage: contextlib.AbstractContextManager[object]) -> None:
    """A commit that fails in the outage is made again after it, as a retry would."""
    t.env.set_configuration(t.scheme, "retry_budget", 0)
    t.put("written", b"old")
    writer = t.stage("written", data := t.random.randbytes(UNBUFFERED))
    with outage:
        code = t.attempt("commit", writer.commit)
    for _ in range(3):  # A try may be spent on a connection that the outage broke.
        code = code if code is Code.OK else t.attempt("commit again", writer.commit)
    if code is Code.OK:
        t.expect(t.other.read_bytes(t.uri("written")), data, "since a commit was OK, the content")


@cases.add(
    "outages",
    "A commit that an outage has failed publishes the whole file when it is repeated, or fails.",
    OUTAGE,
    WRITES,
    once=True,
)
def committing(t: Trial) -> None:
    commit_twice(t, _stopped(t))


@cases.add(
    "outages", "A change that the store never got is not acknowledged.", OUTAGE, WRITES, once=True
)
def changing(t: Trial) -> None:
    files = ("source", "deleted", "version", "key", "renamed", "moved/file")
    t.given({**dict.fromkeys(files, b"content"), "removed": None})
    source, version = t.env.stat(t.uri("source")), t.env.stat(t.uri("version"))
    t.env.set_configuration(t.scheme, "retry_budget", 0)
    writer = t.stage("written", data := t.random.randbytes(UNBUFFERED))
    driver = t.driver("")[0]

    def path(name: str) -> str:
        return t.driver(name)[1]

    def delete_keys() -> None:
        if driver.delete_keys([path("key")]):
            raise UnavailableError("it reported the failure")

    # Each change, with the name that it concerns and whether that then exists.
    changes: list[tuple[str, bool, Callable[[], object]]] = [
        ("copy", True, lambda: driver.copy(path("source"), path("copy"), source)),
        ("deleted", False, lambda: driver.delete(path("deleted"))),
        ("version", False, lambda: driver.delete_version(path("version"), version)),
        ("key", False, delete_keys),
        ("renamed", False, lambda: driver.rename(path("renamed"), path("target"))),
        ("moved", False, lambda: driver.rename_dir(path("moved"), path("folder"))),
        ("made", True, lambda: driver.make_dir(path("made"))),
        ("removed", False, lambda: driver.remove_dir(path("removed"))),
    ]
    changes = changes if t.keeps_empty_directories else changes[:-2]
    with _stopped(t):
        wrote = t.attempt("write more", lambda: writer.write(memoryview(data)))
        codes = {name: t.attempt(f"change {name!r}", call) for name, _, call in changes}
    for name, exists, _ in changes:
        if codes[name] in (Code.OK, Code.NOT_FOUND):  # A caller would take either for success.
            found = t.other.path_exists(t.uri(name))
            t.expect(found, exists, f"since it was {codes[name].name}, that {name!r} exists")
    if wrote is Code.OK and t.attempt("commit", writer.commit) is Code.OK:
        t.expect(t.other.read_bytes(t.uri("written")), data * 2)
