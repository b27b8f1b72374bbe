"""Telling a writer that is at work from one that has died or stalled.

A writer has an id that names its process. On the same machine, that shows for certain when it has
ended. From elsewhere, only a silence does.
"""

import contextlib
import functools
import os
import random
import re
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Self

from tfvfs.status import StatusError

LAST_REQUEST = 20
"""The seconds within which a request that has been sent is taken to land, if it ever does."""
LEASE = 15
"""The seconds for which a sign of life lets a writer send requests that nothing else fences."""
LAPSE = LEASE + LAST_REQUEST
"""After a silence of that many seconds, nothing of such a writer's can land any more."""
DAY = 24 * 3600

ID = r"[0-9a-f]{8}-\d{1,9}-\d+-[0-9a-f]{12}"

_at_work: set[str] = set()
_jitter = random.SystemRandom()  # Programs seed the module's generator.


@functools.cache
def machine() -> str:
    """The same for processes that see each other's ids."""
    try:
        with open("/proc/sys/kernel/random/boot_id", "rb") as file:
            facts = [file.read(), os.readlink("/proc/self/ns/pid"), os.uname().nodename]
    except OSError:
        return os.urandom(4).hex()
    return f"{zlib.crc32(repr(facts).encode()):08x}"


def _started(pid: int) -> str | None:
    """When a process started, since its id may be used again. It is empty for a zombie."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return None
    return "" if fields[0] == b"Z" and fields[17] == b"1" else fields[19].decode()


def new_id() -> str:
    return f"{machine()}-{os.getpid()}-{_started(os.getpid()) or 0}-{os.urandom(6).hex()}"


@contextlib.contextmanager
def at_work() -> Iterator[str]:
    """A new id, which has ended once the block has."""
    _at_work.add(writer := new_id())
    try:
        yield writer
    finally:
        _at_work.discard(writer)


def is_this_process(writer: str) -> bool:
    return writer.startswith(f"{machine()}-{os.getpid()}-")


def has_ended(writer: str) -> bool:
    """True only if that is certain."""
    if not (re.fullmatch(ID, writer) and writer.startswith(machine())):
        return False
    if is_this_process(writer):
        return writer not in _at_work
    _, pid, start, _ = writer.split("-")
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return _started(int(pid)) not in (None, start)


class Heartbeat:
    """Calls ``beat`` every ``period`` seconds during a ``with`` block, from a thread of its own."""

    def __init__(self, beat: Callable[[], object], period: float) -> None:
        self._beat, self._period = beat, period
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._run, name="tfvfs", daemon=True)

    def __enter__(self) -> Self:
        with contextlib.suppress(RuntimeError):  # Python refuses new threads at exit.
            self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._over.set()
        if self._thread.is_alive():  # A beat that is under way should precede the clean-up.
            self._thread.join(1)

    def _run(self) -> None:
        while not self._over.wait(self._period):
            with contextlib.suppress(StatusError, OSError):
                self._beat()


class Watch:
    """How long a writer's sign of life has stayed the same, by this machine's clock alone."""

    def __init__(self, sign: object, silence: float = 0) -> None:
        self._sign, self._began = sign, time.monotonic()
        self._since = self._began - max(silence, 0)
        self.has_changed = False

    def note(self, sign: object) -> None:
        if sign != self._sign:
            self._sign, self._since, self.has_changed = sign, time.monotonic(), True

    @property
    def silence(self) -> float:
        return time.monotonic() - self._since

    @property
    def waited(self) -> float:
        return time.monotonic() - self._began


def pause(number: int, longest: float = 1) -> None:
    """The wait after that many tries. It is random, so that rivals get out of step."""
    ceiling = min(0.01 * 2 ** min(number, 16), longest)
    time.sleep(_jitter.uniform(ceiling / 2, ceiling))
