"""The reads of a batch that a driver has not made: each in a thread, and a late one twice."""

import math
import queue
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from tfvfs._system import Stragglers, Task, stopping

T = TypeVar("T")

_AT_ONCE = 30  # The pool has two more threads, for repeats.
_TURN_SECONDS = 0.02


def racing(calls: Sequence[Callable[[], T]], stragglers: Stragglers | None) -> list[T]:
    """The result of each call, which may be made twice. Without ``stragglers``, none is."""
    if len(calls) < 2:
        return [call() for call in calls]
    race = _Race(calls, stragglers)
    try:
        return race.run()
    finally:
        race.stop.request()
        for task in race.tasks:
            task.cancel()


class _Race(Generic[T]):
    def __init__(self, calls: Sequence[Callable[[], T]], stragglers: Stragglers | None) -> None:
        self._calls, self._stragglers = calls, stragglers
        # Not a SimpleQueue: on a busy machine, its get can miss the timeout and wait for good.
        self._ended = queue.Queue[tuple[int, Task[T]]]()
        self._began: dict[int, float] = {}
        self._open: dict[int, Task[T]] = {}
        self._repeated: set[int] = set()
        self.tasks: list[Task[T]] = []
        self.stop = stopping.Stop()

    def run(self) -> list[T]:
        results: dict[int, T] = {}
        waiting = list(reversed(range(len(self._calls))))
        while waiting or self._open:
            while waiting and len(self._open) < _AT_ONCE:
                number = waiting.pop()
                self._open[number] = self._start(number)
            try:
                number, task = self._ended.get(timeout=_TURN_SECONDS)
            except queue.Empty:
                self._help_out()
            else:
                if self._open.pop(number, None):
                    results[number] = task.result()
            self._repeat_the_late()
        return [results[number] for number in range(len(self._calls))]

    def _start(self, number: int) -> Task[T]:
        def call() -> T:
            self._began.setdefault(number, start := time.monotonic())
            try:
                return self._calls[number]()
            finally:
                if self._stragglers is not None:
                    self._stragglers.note(time.monotonic() - start)
                self._ended.put((number, task))

        self.tasks.append(task := Task(call, self.stop))
        return task.start()

    def _help_out(self) -> None:
        """The pool may have no thread to spare."""
        stopping.check()
        if not any(number in self._began for number in self._open):
            for task in list(self._open.values()):
                task.run()

    def _repeat_the_late(self) -> None:
        if self._stragglers and (patience := self._stragglers.patience()) < math.inf:
            due = time.monotonic() - patience
            for number in self._open.keys() - self._repeated:
                if self._began.get(number, math.inf) < due and self._stragglers.take_repeat():
                    self._repeated.add(number)
                    self._start(number)
