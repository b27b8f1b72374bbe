"""How calls are made to overlap. This file has no cases.

The window between two of a driver's steps may be a microsecond, which threads that share the GIL
never hit. So a racing thread pauses before each line of the driver's own source, as it might on a
busy machine. That uses ``sys.settrace``, in that thread alone.
"""

import collections
import functools
import random
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType
from typing import Any, TypeVar

from tfvfs.conformance._trial import Trial

T = TypeVar("T")

_FEWEST = 8
_LONGEST_PAUSE = 0.001
_PAUSES_FOR_A_LINE = 3  # More would only make the driver's loops slow.
_chance = random.SystemRandom()


def rounds(t: Trial, most: int = 60, seconds: float = 0.5) -> Iterator[int]:
    """As many rounds as fit the time, within limits. A thorough run has ten times that."""
    factor = 10 if t.thorough else 1
    end = time.monotonic() + seconds * factor
    for number in range(most * factor):
        if number >= _FEWEST * factor and time.monotonic() > end:
            return
        yield number


def slowly(t: Trial, call: Callable[..., T], *arguments: object) -> T:
    """Makes the call, with pauses in the driver."""
    visits: collections.Counter[tuple[str, int]] = collections.Counter()

    def pause(frame: FrameType, event: str, argument: object) -> Any:
        if (file := frame.f_code.co_filename) not in t.journal.driver_files:
            return None
        if event == "line":
            visits[file, frame.f_lineno] += 1
            if visits[file, frame.f_lineno] <= _PAUSES_FOR_A_LINE:
                time.sleep(_chance.uniform(0, _LONGEST_PAUSE))
        return pause

    before = sys.gettrace()
    sys.settrace(pause)
    try:
        return call(*arguments)
    finally:
        sys.settrace(before)


def race(t: Trial, calls: Sequence[Callable[[], T]], number: int) -> list[T]:
    """One round. Every third has no pauses, so that the requests reach the server together."""
    results: dict[int, T] = {}

    def run(index: int) -> None:
        results[index] = slowly(t, calls[index]) if number % 3 < 2 else calls[index]()

    t.together([functools.partial(run, index) for index in range(len(calls))])
    return [results[index] for index in range(len(calls))]


def observed(
    t: Trial, numbers: Iterable[int], change: Callable[[int], None], look: Callable[[], None]
) -> None:
    """Makes a change for each number, while a quick thread and a slow one look again and again."""
    over = threading.Event()

    def changing() -> None:
        for number in numbers:
            if not over.is_set():
                change(number)

    def looking(step: Callable[[], None]) -> None:
        while not (over.wait(0.0001) or t.journal.stopped):
            step()

    def until_over(work: Callable[..., None], *arguments: object) -> None:
        try:
            work(*arguments)
        finally:
            over.set()

    t.together(
        [
            lambda: until_over(changing),
            lambda: until_over(looking, look),
            lambda: until_over(looking, lambda: slowly(t, look)),
        ]
    )
