"""Asking work in other threads to stop, as at Ctrl-C, which only the main thread hears."""

import contextlib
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


def requested() -> bool:
    return (stop := current.get()) is not None and stop.requested


def check() -> None:
    """Work calls this between its steps, and before it publishes or deletes anything."""
    if requested():
        raise CancelledError("interrupted")
