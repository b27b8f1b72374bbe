"""The event loop on which HTTP, GCS and Azure requests run: one a process, started on demand."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from tfvfs._system import process

T = TypeVar("T")

_PAUSE_SECONDS = 1


class _Loop(asyncio.SelectorEventLoop):
    def run_in_executor(  # type: ignore[override]
        self, executor: Any, function: Callable[..., T], *arguments: Any
    ) -> "asyncio.Future[T]":
        try:
            return super().run_in_executor(executor, function, *arguments)
        except RuntimeError:  # Executors take no work during atexit, and name lookups need one.
            future: asyncio.Future[T] = self.create_future()
            future.set_result(function(*arguments))
            return future


class _Runner:
    def __init__(self) -> None:
        self._reset()
        process.after_fork(self, _Runner._reset)
        os.register_at_fork(before=self._pause, after_in_parent=self._resume)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._loop: _Loop | None = None
        self._forking = threading.local()

    def _pause(self) -> None:
        """Holds the loop between two steps. In one, it may have a lock of OpenSSL's, which a child
        would inherit with no thread to release it."""
        paused, forked = threading.Event(), threading.Event()
        self._forking.done = forked

        def hold() -> None:
            paused.set()
            forked.wait(2 * _PAUSE_SECONDS)

        if self._loop is not None:
            self._loop.call_soon_threadsafe(hold)
            paused.wait(_PAUSE_SECONDS)

    def _resume(self) -> None:
        self._forking.done.set()

    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                loop = _Loop()
                threading.Thread(target=loop.run_forever, name="tfvfs-io", daemon=True).start()
                self._loop = loop
            return self._loop


current = _Runner().loop


def run(work: Coroutine[Any, Any, T], deadline: float | None = None) -> T:
    """Waits for the result, at most ``deadline`` seconds. An interrupt cancels the work."""
    future = asyncio.run_coroutine_threadsafe(work, current())
    try:
        return future.result(deadline)
    finally:
        future.cancel()
