"""Doing one thing to many files at once, past any failures."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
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

    if items:
        with reporting(env, len(items), unit, failures) as ended:
            work_through(call, items, ended, width)


@contextlib.contextmanager
def reporting(
    env: Env, total: int, unit: str, failures: Failures
) -> Iterator[Callable[[object, StatusError | None], None]]:
    """Gives the call for each item that has ended."""

    def ended(item: object, failure: StatusError | None) -> None:
        if failure is not None:
            with progress.hidden():
                failures.report(failure)
        progress.advance()

    with Progress(env, total, unit) as progress:
        yield ended
