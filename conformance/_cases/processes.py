"""What a long job does to a driver: it forks, and it runs out of whatever the driver leaks."""

import contextlib
import functools
import gc
import os
import pickle
import resource
import select
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator

from tfvfs.conformance._case import WRITES, Cases
from tfvfs.conformance._cases.freshness import Interruption
from tfvfs.conformance._cases.outages import TREE, commit_twice, failures_of_looks
from tfvfs.conformance._cases.racing import rounds
from tfvfs.conformance._journal import describe
from tfvfs.conformance._tracing import origin
from tfvfs.conformance._trial import Mismatch, Trial
from tfvfs.filesystems import Driver
from tfvfs.plugins._internal import scheme_at
from tfvfs.status import Code, StatusError

cases = Cases()

_BATCHES = 10


def _in_use() -> dict[str, int]:
    return {
        "open files and sockets": len(os.listdir("/dev/fd")),
        "threads": threading.active_count(),
    }


def _leaves_nothing(what: str, call: Callable[[], object], times: int = 10) -> None:
    """A pool may grow for a while. A leak grows in every batch of calls."""
    first = before = _in_use()
    for _ in range(_BATCHES):
        for _ in range(times):
            call()
        if any(count - before[kind] > times / 2 for kind, count in _in_use().items()):
            gc.collect()
            time.sleep(0.05)  # For threads that are about to end.
        now = _in_use()
        if not (grown := [kind for kind in now if now[kind] - before[kind] > times / 2]):
            return
        before = now
    seen = f"{now[grown[0]] - first[grown[0]]} more after {_BATCHES * times} of them"
    raise Mismatch(f"no {grown[0]} to be left by {what}", seen)


@cases.add("processes", "No call leaves a connection, a file or a thread behind.", once=True)
def leaks(t: Trial) -> None:
    t.given({"small": b"content", "large": t.random.randbytes(600_000)})

    def read(name: str, size: int) -> None:
        t.env.flush_caches()
        with t.env.open(t.uri(name), "rb") as file:
            file.read(size)

    def read_nothing() -> None:
        with t.raises(Code.NOT_FOUND):
            t.env.read_bytes(t.uri("missing"))

    def give_up() -> None:
        with contextlib.suppress(Interruption), t.env.open(t.uri("new"), "wb") as file:
            file.write(bytes(100_000))
            raise Interruption

    calls: dict[str, Callable[[], object]] = {
        "a read": lambda: read("small", -1),
        "a read of an unchanged file": lambda: t.env.read_bytes(t.uri("small")),
        "a read of a file's start": lambda: read("large", 10),
        "a read of a missing file": read_nothing,
        "a stat": lambda: t.env.stat(t.uri("small")),
        "a listing": lambda: t.env.get_children(t.folder),
    }
    if t.may_write:
        calls["a write"] = lambda: t.env.write_bytes(t.uri("new"), b"content")
        calls["a write that is given up"] = give_up
    for what, call in calls.items():
        _leaves_nothing(what, call)


@cases.add("processes", "close lets go of a driver's connections, and of nothing else.", once=True)
def close(t: Trial) -> None:
    t.given(TREE)
    atomic = t.may_write and t.capabilities.atomic_writes
    writer = t.stage("d/file", TREE["d/file"]) if atomic else None
    scheme, closed = scheme_at(t.onlooker, t.folder), []

    def use_another() -> None:
        another = scheme.unstarted_copy(t.own, {})
        with contextlib.suppress(StatusError):  # A store may admit one driver at a time.
            another.filesystem().read_bytes(t.uri("d/file"))
        t.journal.call("close another instance of the driver", another.close)
        closed.append(another)  # So that only close can have freed what it held.

    # A driver that was registered as an object is the only one, and others still need it.
    factory = scheme.factory()
    closes = isinstance(factory, type) and issubclass(factory, Driver)
    if closes and getattr(factory, "close", None) is not Driver.close:
        _leaves_nothing("a driver that is closed", use_another, 2)
    if writer is not None:
        t.direct("commit", writer.commit)
    t.expect_tree(TREE)


class _Child:
    """Runs work in a forked process, which reports to ``wait``."""

    def __init__(self, t: Trial, work: Callable[[], object]) -> None:
        self._t = t
        self._pipe, writing = os.pipe()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python warns of a fork with threads.
            self._pid = os.fork()
        if self._pid == 0:
            try:
                with open(writing, "wb") as pipe:
                    pipe.write(self._run(work))
            finally:
                os._exit(0)
        os.close(writing)

    def _run(self, work: Callable[[], object]) -> bytes:
        journal, failure = self._t.journal, None
        journal.start_afresh()
        # It ends itself if it hangs, in time for the parent to say so.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, self._t.timeout * 0.8)
        try:
            work()
        except Mismatch as error:
            failure = (error.expected, error.seen, origin(error.__cause__, journal))
        except Exception as error:
            failure = ("OK", describe(error), origin(error, journal))
        return pickle.dumps((failure, journal.calls()))

    def has_ended(self) -> bool:
        poll = select.poll()
        poll.register(self._pipe)
        return bool(poll.poll(0))

    def wait(self) -> None:
        with open(self._pipe, "rb", closefd=False) as pipe:
            report = self._t.journal.call("wait for the child", pipe.read, lambda _: "it ended")
        if not report:
            raise Mismatch("a forked child to get answers", "that it hung or crashed")
        failure, calls = pickle.loads(report)
        if failure is not None:
            for call in calls:
                call.text = f"child: {call.text}"
                self._t.journal.add(call)
            raise Mismatch(f"in a forked child, {failure[0]}", *failure[1:])

    def end(self) -> None:
        os.close(self._pipe)
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)


@contextlib.contextmanager
def _forked(t: Trial, work: Callable[[], object]) -> Iterator[_Child]:
    child = _Child(t, work)
    try:
        yield child
        child.wait()
    finally:
        child.end()


@cases.add(
    "processes",
    "A driver works in forked children and in their parent at once; after_fork drops what they "
    "must not share.",
    "survives_fork",
    once=True,
)
def fork(t: Trial) -> None:
    files = {f"file{number}": t.random.randbytes(1000 * (number + 1)) for number in range(3)}
    t.given(files)

    def use(name: str) -> None:
        t.env.flush_caches()
        t.expect(t.env.get_file_size(t.uri(name)), len(files[name]))
        t.expect(t.env.read_bytes(t.uri(name)), files[name])

    def work(name: str) -> None:
        # Each process has a writer open meanwhile, in case they choose one name to stage under.
        writer = t.stage(f"by-{name}", files[name]) if t.may_write else None
        for _ in rounds(t):
            use(name)
        t.require(name in t.env.get_children(t.folder), f"a listing with {name}", "none")
        if writer is not None:
            t.direct("commit", writer.commit)
            t.expect(t.env.read_bytes(t.uri(f"by-{name}")), files[name])

    use("file0")
    if t.may_write:
        t.put("first", b"content")
    with (
        _forked(t, functools.partial(work, "file1")) as one,
        _forked(t, functools.partial(work, "file2")) as two,
    ):
        work("file0")
        while not (one.has_ended() and two.has_ended()):
            use("file0")
            time.sleep(0.001)
    use("file0")


@cases.add(
    "capabilities",
    "local: no call goes over a network, where it would need retries.",
    "local",
    "survives_fork",
    once=True,
)
def local(t: Trial) -> None:
    def work() -> None:
        def note(event: str, arguments: tuple[object, ...]) -> None:
            if event == "socket.connect" and isinstance(arguments[1], tuple):
                addresses.append(arguments[1])

        addresses: list[object] = []
        sys.addaudithook(note)  # It cannot be taken away, so this is done in a child.
        t.expect_tree(TREE)
        t.expect(addresses, [], "the connections")

    t.given(TREE)
    with _forked(t, work):
        pass


@contextlib.contextmanager
def _no_descriptors() -> Iterator[None]:
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@cases.add(
    "processes",
    "A commit that had no connection publishes the whole file when it is repeated, or fails.",
    WRITES,
    "survives_fork",
    once=True,
)
def commit_with_no_connection(t: Trial) -> None:
    with _forked(t, lambda: commit_twice(t, _no_descriptors())):
        pass


@cases.add(
    "processes",
    'A driver that cannot open a connection gives an error, never "missing" or "empty".',
    "survives_fork",
    once=True,
)
def no_connection(t: Trial) -> None:
    """An outage that needs no hook: the child may open no further file or socket."""

    def work() -> None:
        with _no_descriptors():
            failures_of_looks(t)

    t.given(TREE)
    t.expect_tree(TREE)  # Whatever the driver imports late, it does now.
    t.env.flush_caches()
    with _forked(t, work):
        pass
