"""Doing one thing to many files at once, past any failures."""

import collections
from collections.abc import Callable, Sequence
from typing import TypeVar

from tfvfs._system import Task, settle_all, stopping
from tfvfs.cli._output import Failures, Progress
from tfvfs.plugins import Env
from tfvfs.status import (
    CancelledError,
    DeadlineExceededError,
    StatusError,
    UnauthenticatedError,
    UnavailableError,
)

T = TypeVar("T")

_WIDTH = 16
_OUTAGE = (UnavailableError, DeadlineExceededError, UnauthenticatedError)
_OUTAGES_IN_A_ROW = 16  # Each further file would spend a whole retry budget.


def for_each(
    env: Env,
    call: Callable[[T], object],
    items: Sequence[T],
    failures: Failures,
    unit: str = "file",
    width: int = _WIDTH,
) -> None:
    """Shows progress, and reports each failure. A slow item holds up no other."""
    waiting = collections.deque(items)
    outages = 0
    stop = stopping.Stop()

    def work() -> None:
        nonlocal outages
        while outages < _OUTAGES_IN_A_ROW and not stop.requested:
            try:
                item = waiting.popleft()
            except IndexError:
                return
            try:
                call(item)
                outages = 0
            except StatusError as error:
                if stop.requested:
                    return
                with progress.hidden():
                    outages = outages + 1 if isinstance(error, _OUTAGE) else 0
                    failures.report(error)
            progress.advance()

    if not items:
        return
    with Progress(env, len(items), unit) as progress:
        others = [Task(work, stop).start() for _ in range(min(width, len(items)) - 1)]
        try:
            work()
            for task in others:
                task.result()
            left = len(waiting)
        finally:
            waiting.clear()
            settle_all(others, stopping.GRACE if stop.requested else None)
    if left:
        raise CancelledError(f"the store keeps failing, so {left:,} more were not tried")
