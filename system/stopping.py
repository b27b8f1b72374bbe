"""Asking work in other threads to stop, as at Ctrl-C, which only the main thread hears."""

import contextlib
import time
from collections.abc import Iterator
from contextvars import ContextVar

from tfvfs.status import CancelledError

GRACE = 0.4
"""The seconds that stopped work gets to end by itself, before it is left behind."""


class Stop:
    """A request to stop some work. Stopping the work around it stops it too."""

    def __init__(self) -> None:
        self._outer = current.get()
        self._requested = False

    @property
    def requested(self) -> bool:
        return self._requested or (self._outer is not None and self._outer.requested)

    def request(self) -> None:
        self._requested = True


current: ContextVar[Stop | None] = ContextVar("stop", default=None)


@contextlib.contextmanager
def under(stop: Stop | None) -> Iterator[None]:
    """The work in this block, and the tasks that it makes, answer to ``stop``."""
    token = current.set(stop)
    try:
        yield
    finally:
        current.reset(token)


class _Deadline(Stop):
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    @property
    def requested(self) -> bool:
        return time.monotonic() > self._end


def briefly() -> contextlib.AbstractContextManager[None]:
    """For a clean-up: it runs even though the work has been stopped, but waits out no outage."""
    return under(_Deadline(3))


def requested() -> bool:
    return (stop := current.get()) is not None and stop.requested


def check() -> None:
    """Work calls this between its steps, and before it publishes or deletes anything."""
    if requested():
        raise CancelledError("interrupted")
