"""Lets the writers of one file take turns, on a store that cannot make a write conditional.

A writer puts an intent beside the file, under a name of its own, and lists the intents. It goes on
only if its own is alone, and deletes that afterwards. Of two that do so at once, at least one sees
the other, provided that the store lists what was just written.

An intent is the file ``.tfvfs-<hash of the name>-<writer>.intent``, whose length changes with each
sign of life. A writer sends nothing once its last sign is older than its lease. So the intent of
one that has been silent for a lease, and for as long as a request can take, may be removed.
"""

import contextlib
import itertools
import time
import zlib
from collections.abc import Callable
from typing import TypeVar

from tfvfs._system import PASSING, join, layouts, liveness, logger, loosely, redact, stopping
from tfvfs.filesystems._contract.guards import Guards
from tfvfs.filesystems._contract.leftovers import sweep
from tfvfs.filesystems._driver import ALWAYS, Condition, FileStatistics
from tfvfs.status import (
    AbortedError,
    CancelledError,
    PermissionDeniedError,
    StatusError,
    UnknownError,
)

T = TypeVar("T")

_PATIENCE = 10  # With one rival that is alive.
_LONGEST_WAIT = 300


class Exclusion:
    """``enabled`` is false where the user has said that there are no rivals."""

    def __init__(self, guards: Guards, enabled: bool) -> None:
        self._guards, self.enabled = guards, enabled
        self._warned = False

    def is_needed(self, path: str, condition: Condition) -> bool:
        """Whether it is up to us to keep the condition."""
        return condition != ALWAYS and not self._guards.backend.facts.honours(path, condition)

    def in_turn(self, path: str, call: Callable[[], T]) -> T:
        """Makes the call while no other that is in turn for ``path`` runs."""
        if not self.enabled:
            return call()
        queue = _Queue(self._guards, path)
        while True:
            with liveness.at_work() as writer:
                intent = _Intent(self._guards, queue.path_of(writer))
                try:
                    is_alone = queue.enter(intent)
                except PermissionDeniedError as error:
                    self._warn(path, error.message)
                    break
                if is_alone:
                    if not queue.lists_intents:
                        self._warn(path, "the store does not list a file that was just written")
                    try:
                        return intent.during(call)
                    except CancelledError:
                        stopping.check()  # Otherwise the lease has run out, as in an outage.
            queue.wait()
        return call()

    def _warn(self, path: str, cause: str) -> None:
        if not self._warned:
            self._warned = True
            logger().warning("rival writers of %s cannot be kept out: %s", redact(path), cause)


class _Intent(stopping.Stop):
    """Work that runs under it is stopped when its lease runs out."""

    def __init__(self, guards: Guards, path: str) -> None:
        super().__init__()
        self._guards, self.path, self._beats = guards, path, itertools.count(1)
        self._until = time.monotonic() + liveness.LEASE

    @property
    def requested(self) -> bool:
        return super().requested or time.monotonic() > self._until

    def put(self) -> None:
        sent = time.monotonic()
        self._guards.put(self.path, [b"." * (next(self._beats) % 999)])
        if not self.requested:
            self._until = sent + liveness.LEASE

    def remove(self) -> None:
        with contextlib.suppress(Exception), stopping.briefly():
            self._guards.backend.delete(self.path)

    def during(self, call: Callable[[], T]) -> T:
        try:
            with liveness.Heartbeat(self.put, liveness.LEASE / 5), stopping.under(self):
                stopping.check()
                result = call()
        except BaseException as error:
            # If a request may still land, the intent stays until it lapses.
            if isinstance(error, Exception) and not isinstance(error, PASSING):
                self.remove()
            raise
        if time.monotonic() > self._until and self._guards.find(self.path) is None:
            raise UnknownError(
                "this writer stalled for so long that another took its turn, and the later of "
                "the two writes has won; check what the file holds"
            )
        self.remove()
        return result


class _Queue:
    """The intents of the others, as one writer has seen them."""

    def __init__(self, guards: Guards, path: str) -> None:
        self._guards = guards
        self._folder, name = layouts.split(path)
        code = zlib.crc32(loosely(name).encode(errors="surrogatepass"))
        self._start = f"{layouts.OURS}{code:08x}-"
        self._watches: dict[str, liveness.Watch] = {}
        self._deadline, self._tries = time.monotonic() + _LONGEST_WAIT, itertools.count()
        self._warned = False
        self.lists_intents = True

    def path_of(self, writer: str) -> str:
        return f"{self._folder}{self._start}{writer}.intent"

    def enter(self, intent: _Intent) -> bool:
        """Puts the intent. If it is not alone, it takes it away again."""
        try:
            intent.put()
            self._look(intent.path)
        except Exception:
            intent.remove()
            raise
        if self._watches:
            intent.remove()
        return not self._watches

    def wait(self) -> None:
        """Until there is no intent. ABORTED if a rival that is alive keeps its turn."""
        while True:
            stopping.check()
            liveness.pause(next(self._tries))
            self._look(None)
            for path, watch in self._watches.items():
                self._mind(path, watch)
            if time.monotonic() > self._deadline:
                raise AbortedError(f"other writers have kept it busy for {_LONGEST_WAIT} s")
            if not self._watches:
                return

    def _mind(self, path: str, watch: liveness.Watch) -> None:
        if watch.has_changed and watch.waited > _PATIENCE and watch.silence < _PATIENCE / 2:
            raise AbortedError(
                "another writer is changing it, and this store cannot make a write conditional; "
                f"try again once that one has finished, or {liveness.LAPSE} s after it has died"
            )
        if watch.silence > _PATIENCE / 2 and not self._warned:
            self._warned = True
            message = "the writer of %s seems to have died; its last request gets %.0f s to land"
            logger().warning(message, redact(path), max(liveness.LAPSE - watch.silence, 0))

    def _look(self, own: str | None) -> None:
        folder = self._folder[:-1] or self._folder
        entries = list(self._guards.children(folder, layouts.OURS))
        intents = {join(folder, e.name): e for e in entries if e.name.startswith(self._start)}
        mine = intents.pop(own or "", None)
        now = FileStatistics()
        if own is not None:
            self.lists_intents = mine is not None
            if intents and mine:
                now = mine.stat or self._guards.find(own) or now
            sweep(self._guards, folder, (e for e in entries if join(folder, e.name) != own))
        watches = {}
        for path, entry in intents.items():
            if (stat := entry.stat or self._guards.find(path)) is None:
                continue
            # Both times are the store's, which may round them.
            age = (now.mtime_nsec - stat.mtime_nsec) / 1e9 - 2 if stat.mtime_nsec else 0
            watch = self._watches.get(path) or liveness.Watch(stat.length, age)
            watch.note(stat.length)
            writer = entry.name[len(self._start) :].removesuffix(".intent")
            is_own = liveness.is_this_process(writer) and liveness.has_ended(writer)
            if is_own or watch.silence > liveness.LAPSE:
                with contextlib.suppress(StatusError, OSError):
                    self._guards.backend.delete(path)
            else:
                watches[path] = watch
        self._watches = watches
