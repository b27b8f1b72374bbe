"""Doing one thing to many files at once, past any failures."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tfvfs._system import work_through
from tfvfs.cli._output import Failures, Progress
from tfvfs.plugins import Env
from tfvfs.status import StatusError

T = TypeVar("T")


def for_each(
    env: Env,
    call: Callable[[T], object],
    items: Sequence[T],
    failures: Failures,
    unit: str = "file",
    width: int = 16,
) -> None:
    """Shows progress, and reports each failure."""

    def ended(failure: StatusError | None) -> None:
        if failure is not None:
            with progress.hidden():
                failures.report(failure)
        progress.advance()

    if items:
        with Progress(env, len(items), unit) as progress:
            work_through(call, items, ended, width)
