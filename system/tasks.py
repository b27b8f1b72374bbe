"""Background work for transfers.

``ThreadPoolExecutor`` does not fit: it takes no work during ``atexit``, holds up the exit until
read-ahead ends, and deadlocks when a task waits for one queued behind it. Here the threads are
daemons, and whoever waits for a task that has not started runs it, so no thread is ever needed.
"""

import collections
import contextlib
import queue
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, Generic, TypeVar

from tfvfs._system import process, stopping
from tfvfs._system.forking import watch_forks
from tfvfs._system.stopping import Stop
from tfvfs.status import (
    CancelledError,
    DeadlineExceededError,
    StatusError,
    UnauthenticatedError,
    UnavailableError,
)

T = TypeVar("T")
U = TypeVar("U")

MAX_THREADS = 32

_OUTAGE = (UnavailableError, DeadlineExceededError, UnauthenticatedError)
_OUTAGES_IN_A_ROW = 16  # Each further item would spend a whole retry budget.


class Task(Generic[T]):
    """A call that runs once, in a pool thread or in the first thread that needs its result."""

    _value: T

    def __init__(self, call: Callable[[], T], stop: Stop | None = None) -> None:
        self._stop = stop
        self._unclaimed = [call]  # list.pop is atomic, so one claimant wins.
        self._done = threading.Event()
        self._error: BaseException | None = None
        self._runner: int | None = None

    def start(self) -> "Task[T]":
        """Offers the task to the pool."""
        _task_pool.submit(self)
        return self

    def run(self) -> None:
        """Runs the task in this thread, unless it has been claimed."""
        try:
            call = self._unclaimed.pop()
        except IndexError:
            return
        try:
            self._runner = threading.get_ident()
            with stopping.under(self._stop):
                self._value = call()
        except Exception as error:
            self._error = error
        except BaseException:
            self._error = CancelledError("interrupted")
            raise
        finally:
            self._done.set()

    def cancel(self) -> bool:
        """Keeps the task from running. False if it is too late for that."""
        try:
            self._unclaimed.pop()
        except IndexError:
            return False
        self._error = CancelledError("cancelled")
        self._done.set()
        return True

    def settle(self, timeout: float | None = None) -> bool:
        """Cancels the task or waits for its end, whatever the outcome. False if it still runs."""
        # A finalizer can get here from inside the task itself.
        if not self.cancel() and self._runner != threading.get_ident():
            self._done.wait(timeout)
        return self.done()

    def done(self) -> bool:
        """Whether it has ended, or was cancelled."""
        return self._done.is_set()

    def result(self, patience: float = 0) -> T:
        """``patience`` gives the pool that long to take the task, out of the reach of Ctrl-C."""
        if not (patience and self._done.wait(patience)):
            self.run()
        self._done.wait()
        if self._error is not None:
            raise self._error
        return self._value


class _Pool:
    def __init__(self) -> None:
        self.reset()
        process.after_fork(self, _Pool.reset)

    def reset(self) -> None:
        self._queue: queue.SimpleQueue[Task[Any]] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._threads = 0
        self._unfinished = 0

    def submit(self, task: Task[Any]) -> None:
        with self._lock:
            self._unfinished += 1
            grow = self._threads < min(self._unfinished, MAX_THREADS)
            self._threads += grow
        self._queue.put(task)
        if grow:
            watch_forks()
            # Python refuses new threads at exit. The task's waiter then runs it.
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=self._work, name="tfvfs", daemon=True).start()

    def _work(self) -> None:
        while True:
            self._queue.get().run()
            with self._lock:
                self._unfinished -= 1


_task_pool = _Pool()


def settle_all(tasks: Collection[Task[Any]], timeout: float | None = None) -> bool:
    """Cancels the tasks or waits for their end. False if one still runs after ``timeout``."""
    for task in tasks:
        task.cancel()
    deadline = time.monotonic() + (timeout or 0)
    return all([task.settle(timeout and max(deadline - time.monotonic(), 0)) for task in tasks])


def parallel_map(
    call: Callable[[T], U],
    items: Iterable[T],
    width: int = 16,
    give_up: Callable[[], None] = lambda: None,
) -> Iterator[U]:
    """``map`` with up to ``width`` calls at once. No call is still running after a failure.

    ``give_up`` comes before the wait for those that are, and can make long calls end early.
    After Ctrl-C they are asked to stop, and are not waited for long.
    """
    pending: collections.deque[Task[U]] = collections.deque()

    stop = Stop()

    def task(item: T) -> Task[U]:
        return Task(lambda: call(item), stop)

    try:
        for item in items:
            if pending:
                pending[-1].start()  # Started one late, so that a lone item needs no thread.
            pending.append(task(item))
            if len(pending) > width:
                yield pending.popleft().result()
        if len(pending) > 1:
            pending[-1].start()
        while pending:
            yield pending.popleft().result()
    except (KeyboardInterrupt, SystemExit):
        stop.request()
        raise
    finally:
        give_up()
        settle_all(pending, stopping.GRACE if stop.requested else None)


def work_through(
    call: Callable[[T], object],
    items: Collection[T],
    ended: Callable[[T, StatusError | None], object],
    width: int = 16,
) -> None:
    """Calls for each item, past any failures, and tells ``ended`` of each, one thread at a time.
    A slow item holds up no other. CANCELLED if it is stopped, or the store keeps failing."""
    waiting = collections.deque(items)
    outages, stop, lock = 0, Stop(), threading.Lock()

    def work() -> None:
        nonlocal outages
        while outages < _OUTAGES_IN_A_ROW and not stop.requested:
            try:
                item = waiting.popleft()
            except IndexError:
                return
            failure = None
            try:
                call(item)
            except StatusError as error:
                if stop.requested:
                    return
                failure = error
            with lock:
                outages = outages + 1 if isinstance(failure, _OUTAGE) else 0
                ended(item, failure)

    others = [Task(work, stop).start() for _ in range(min(width, len(items)) - 1)]
    try:
        work()
        for task in others:
            task.result()
        left = len(waiting)
    except (KeyboardInterrupt, SystemExit):
        stop.request()
        raise
    finally:
        waiting.clear()
        settle_all(others, stopping.GRACE if stop.requested else None)
    stopping.check()  # The items that a stop has ended were told to nobody.
    if left:
        raise CancelledError(f"the store keeps failing, so {left:,} more were not tried")
