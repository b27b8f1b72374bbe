"""Stopping work from another thread."""

import contextlib
from collections.abc import Callable, Iterator

from tfvfs.status import CancelledError


class CancellationManager:
    """Once cancelled, it stops every op and run that was given it, before their next node."""

    def __init__(self) -> None:
        self._cancelled = False
        self._callbacks: dict[object, Callable[[], object]] = {}

    @property
    def is_cancelled(self) -> bool:
        """Whether ``cancel`` has been called."""
        return self._cancelled

    def cancel(self) -> None:
        """Makes the work that was given this manager raise CANCELLED. Any thread may call it."""
        self._cancelled = True
        for key in list(self._callbacks):
            self._fire(key)

    def check(self) -> None:
        """Raises CANCELLED if it has been cancelled."""
        if self._cancelled:
            raise CancelledError("the work was cancelled")

    @contextlib.contextmanager
    def on_cancel(self, callback: Callable[[], object]) -> Iterator[None]:
        """Calls ``callback`` once if it is cancelled before the block ends."""
        key = object()
        self._callbacks[key] = callback
        try:
            if self._cancelled:
                self._fire(key)
            yield
        finally:
            self._callbacks.pop(key, None)

    def _fire(self, key: object) -> None:
        # dict.pop is atomic, so one caller wins.
        if callback := self._callbacks.pop(key, None):
            callback()
