"""DriverContext: what an Env, and the process around it, do for a driver."""

import contextlib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from tfvfs._system import (
    Json,
    Pace,
    Stragglers,
    Task,
    converted,
    liveness,
    locks,
    logger,
    no_fork,
    parallel_map,
    pause_for_forks,
    process,
    settle_all,
    stopping,
    try_later,
)
from tfvfs.status import FailedPreconditionError

if TYPE_CHECKING:
    from logging import Logger

T = TypeVar("T")
U = TypeVar("U")


class TaskGroup:
    """Calls that run in tfvfs's threads, and are stopped together. Ctrl-C stops them too."""

    def __init__(self) -> None:
        self._stop = stopping.Stop()

    def task(self, call: Callable[[], T]) -> Task[T]:
        """A task that has not started. ``start()`` offers it to a thread, and ``result()`` waits
        for it, or runs it if no thread has."""
        return Task(call, self._stop)

    @property
    def is_cancelled(self) -> bool:
        """Whether ``cancel`` was called, or the work around the group was stopped."""
        return self._stop.requested

    def cancel(self, tasks: Iterable[Task[Any]], seconds: float) -> bool:
        """Asks the group's tasks to stop, and waits that long for these. False if one still runs.
        After Ctrl-C it waits only for a moment."""
        seconds = min(seconds, stopping.GRACE) if self.is_cancelled else seconds
        self._stop.request()
        return settle_all(list(tasks), seconds)


class DriverContext:
    """A driver gets one in ``attach``. This class itself stands in until then.

    The static methods concern the whole process, so any part of a driver may call them on the
    class, as in ``DriverContext.check_cancelled()``.
    """

    def retry(self, call: Callable[[], T]) -> T:
        """Makes a request inside a longer call, such as a part of an upload, with the scheme's
        retries. If it gives up, the longer call is not repeated."""
        return call()

    def count_request(self, name: str) -> None:
        """Counts a request in ``env.stats()``, for a driver that sets ``counts_requests``."""

    def stragglers(self) -> Stragglers:
        """For a driver with ``read_batch``, which sends a late read again by itself."""
        return Stragglers()

    def hide(self, secret: str) -> None:
        """Keeps this text out of messages and logs."""

    def driver(self, scheme: str) -> Any:
        """Another scheme's ``Driver``, with the user's options, for a driver that wraps it. It has
        every method of the interface, and raises only ``StatusError``. Its calls are neither
        retried nor cached, since the wrapper's are."""
        raise FailedPreconditionError("a driver gets another scheme's once it has been attached")

    def __reduce__(self) -> tuple[type["DriverContext"], tuple[()]]:
        return DriverContext, ()  # A pickled driver gets a new one from its Env.

    # Threads, and Ctrl-C.

    @staticmethod
    def check_cancelled() -> None:
        """Raises CANCELLED if the work was stopped. Call it between the steps of a long call, and
        just before anything is published or deleted."""
        stopping.check()

    @staticmethod
    def shielded() -> contextlib.AbstractContextManager[None]:
        """A block in which ``check_cancelled`` never raises, for a clean-up."""
        return stopping.under(None)

    @staticmethod
    def map(call: Callable[[T], U], items: Iterable[T], width: int = 16) -> list[U]:
        """Up to ``width`` calls at once. Unlike a thread pool of your own, it works after a fork
        and at exit."""
        return list(parallel_map(call, items, width))

    @staticmethod
    def task_group() -> TaskGroup:
        """For work that goes on between two calls, as the parts of an upload do."""
        return TaskGroup()

    @staticmethod
    def try_later(what: str, clean_up: Callable[[], object]) -> None:
        """Repeats a clean-up in the background while it is UNAVAILABLE, and once more at exit."""
        try_later(what, clean_up)

    @staticmethod
    def pace() -> Pace:
        """For one download. Its ``is_too_slow(count, seconds)`` takes note that so many bytes took
        that long, and tells whether to ask again on another connection."""
        return Pace()

    # Forks, and the exit.

    @staticmethod
    def after_fork(owner: T, callback: Callable[[T], None]) -> None:
        """Calls ``callback(owner)`` in each forked child, for as long as the owner lives."""
        process.after_fork(owner, callback)

    @staticmethod
    def at_exit(owner: T, callback: Callable[[T], None]) -> None:
        """Calls ``callback(owner)`` after every ``atexit`` handler, if the owner is alive."""
        process.at_exit(owner, callback)

    @staticmethod
    def is_forked() -> bool:
        """Whether this process is a forked child."""
        return process.generation > 0

    @staticmethod
    def no_fork() -> contextlib.AbstractContextManager[None]:
        """A block, such as a TLS handshake, for which another thread's fork waits up to 1 s."""
        return no_fork()

    @staticmethod
    def pause_for_forks(call_soon: Callable[[Callable[[], None]], object]) -> None:
        """Holds an event loop between two steps during each fork. Give it the loop's
        ``call_soon_threadsafe``."""
        pause_for_forks(call_soon)

    # Files, options and the log.

    @staticmethod
    def temporary_name() -> str:
        """A name for a file that is not yet published. It is never taken for data, and later work
        removes it if this process dies."""
        return f".tfvfs-{liveness.new_id()}.tmp"

    @staticmethod
    def try_lock(descriptor: int, *, shared: bool = False) -> bool | None:
        """Takes a local file's ``flock``. False if another has it, and None if the mount has no
        locks."""
        return locks.try_lock(descriptor, shared)

    @staticmethod
    def unlock(descriptor: int) -> None:
        """Closing is not enough: a child that was forked meanwhile shares the lock."""
        locks.unlock(descriptor)

    @staticmethod
    def convert_option(annotation: object, value: object) -> object:
        """The value in that type, as a scheme's options are converted. With None for the type,
        text that is JSON stands for its value. ValueError if it does not fit."""
        return converted(Json | object if annotation is None else annotation, value)

    @staticmethod
    def logger() -> "Logger":
        """The logger ``tfvfs``."""
        return logger()
