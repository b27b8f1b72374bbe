"""Running queued ops in order, on a thread that lives only while there are some."""

import collections
import contextlib
import threading
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from tfvfs._system import process
from tfvfs.runtime._step import located
from tfvfs.runtime._values import reworded
from tfvfs.status import AbortedError, StatusError

MAX_QUEUED = 1024
"""Whoever queues more waits, so that a fast producer does not fill the memory with inputs."""


class Queued:
    """One op's outputs, or its failure, once the executor gets to it."""

    def __init__(self, name: str, work: Callable[["Queued"], Sequence[Any]]) -> None:
        self._name = name
        self._work: Callable[[Queued], Sequence[Any]] | None = work
        self._stack = traceback.StackSummary.extract(
            traceback.walk_stack(None), limit=16, lookup_lines=False
        )
        self._generation = process.generation
        self._done = threading.Event()
        self.retired = threading.Event()
        """Set once the executor has noted the outcome."""
        self._results: Sequence[Any] = ()
        self.error: StatusError | None = None

    def run(self) -> None:
        work, self._work = self._work, None
        try:
            self._results = work(self) if work else ()
        except BaseException as error:
            self.error = self.error or self.blame(error)
        finally:
            self._done.set()

    def blame(self, error: BaseException) -> StatusError:
        """The failure, with the lines that queued this op."""
        status = error if isinstance(error, StatusError) else located(Exception(error), self._name)
        ours = __file__.removesuffix("_executor.py")
        frames = [frame for frame in reversed(self._stack) if not frame.filename.startswith(ours)]
        lines = "".join(traceback.format_list(frames)).rstrip()
        return reworded(status, f"{status}\n{self._name} was queued at:\n{lines}")

    def done(self) -> bool:
        return self._done.is_set() or self._generation != process.generation

    def wait(self) -> None:
        if self._generation == process.generation:
            self._done.wait()
        elif not self._done.is_set():
            self.error = AbortedError(f"{self._name} was still queued when the process forked")

    def result(self, index: int) -> Any:
        self.wait()
        if self.error is not None:
            raise reworded(self.error, self.error.message)
        return self._results[index]


class AsyncExecutor:
    def __init__(self) -> None:
        self._reset()
        process.after_fork(self, AsyncExecutor._forked)
        process.at_exit(self, AsyncExecutor.drain)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._queue: collections.deque[Queued] = collections.deque()
        self._failure: StatusError | None = None

    def _forked(self) -> None:
        lost = bool(self._queue)
        self._reset()
        if lost:
            self._failure = AbortedError("ops were still queued when the process forked")

    def submit(self, item: Queued) -> None:
        if len(self._queue) >= MAX_QUEUED:
            with contextlib.suppress(IndexError):
                self._queue[MAX_QUEUED // 2].wait()
        with self._lock:
            self._queue.append(item)
            if len(self._queue) > 1:
                return
        try:
            threading.Thread(target=self._work, name="tfvfs-executor", daemon=True).start()
        except RuntimeError:  # Python refuses new threads at exit.
            self._work()

    def _work(self) -> None:
        while True:
            # An op stays in the queue while it runs, so an empty queue means no thread.
            item = self._queue[0]
            item.run()
            with self._lock:
                self._queue.popleft()
                self._failure = self._failure or item.error
                item.retired.set()
                if not self._queue:
                    return

    def drain(self) -> None:
        """Wait for all that is queued now."""
        with self._lock:
            last = self._queue[-1] if self._queue else None
        if last is not None:
            last.retired.wait()

    def wait(self) -> None:
        """As ``drain``, and raise the first failure since the last wait."""
        self.drain()
        with self._lock:
            failure, self._failure = self._failure, None
        if failure is not None:
            raise reworded(failure, failure.message)
