"""Starting a read again when the version that it had opened is gone."""

import contextlib
from collections.abc import Callable
from typing import TypeVar

from tfvfs.status import AbortedError, StatusError

T = TypeVar("T")


def starting_again(
    call: Callable[[], T], attempts: int, also: tuple[type[StatusError], ...] = ()
) -> T:
    """Repeats a call that is ABORTED. That is safe only if a failed one has handed nothing out."""
    for _ in range(attempts - 1):
        with contextlib.suppress(AbortedError, *also):
            return call()
    return call()
