"""The event loop on which HTTP, GCS and Azure requests run: one a process, started on demand."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from tfvfs.filesystems import DriverContext

T = TypeVar("T")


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
        DriverContext.after_fork(self, _Runner._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._loop: _Loop | None = None

    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                loop = _Loop()
                threading.Thread(target=loop.run_forever, name="tfvfs-io", daemon=True).start()
                DriverContext.pause_for_forks(loop.call_soon_threadsafe)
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
