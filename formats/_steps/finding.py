"""Which steps of a run are finished, while others are being saved and deleted."""

import contextlib
from collections.abc import Callable

from tfvfs._system import layouts, parallel_map
from tfvfs.formats._paths import join
from tfvfs.formats._steps.marker import MARKER, STEP_NAME
from tfvfs.plugins import Env
from tfvfs.status import AbortedError, NotFoundError
from tfvfs.status._internal import ABSENT

_PASSES = 50


def step_folder(run: str, step: int) -> str:
    return join(run, f"step-{step}")


def numbers_in(run: str, env: Env) -> list[int]:
    """Of all the folders, finished or not, the highest first."""
    with contextlib.suppress(NotFoundError):
        names = (entry.name for entry in env.scan(run, stats=False) if entry.is_directory)
        return sorted({int(m[1]) for m in map(STEP_NAME.fullmatch, names) if m}, reverse=True)
    return []


def is_finished(folder: str, env: Env) -> bool:
    with contextlib.suppress(*ABSENT):
        names = env.get_children(folder)
        pending = env.pending_files(folder) if any(map(layouts.is_ours, names)) else {}
        return bool(pending.get(MARKER, MARKER in names))
    return False


def finished_steps(run: str, env: Env) -> list[int]:
    def all_among(numbers: list[int]) -> list[int]:
        found = parallel_map(lambda step: is_finished(step_folder(run, step), env), numbers)
        return sorted(step for step, counts in zip(numbers, found, strict=True) if counts)

    return _unless_hidden(run, env, all_among)


def latest_step(run: str, env: Env) -> int | None:
    def first_among(numbers: list[int]) -> list[int]:
        return next(([n] for n in numbers if is_finished(step_folder(run, n), env)), [])

    return max(_unless_hidden(run, env, first_among), default=None)


def _unless_hidden(run: str, env: Env, look: Callable[[list[int]], list[int]]) -> list[int]:
    """A step can finish, and the one before it go, between our looks at the two. So it takes two
    passes over the same folders to say that there is none."""
    numbers, agreeing = numbers_in(run, env), 0
    for _ in range(_PASSES):
        if found := look(numbers):
            return found
        before, numbers = numbers, numbers_in(run, env)
        if (agreeing := agreeing + 1 if numbers == before else 0) == (2 if numbers else 1):
            return []
    raise AbortedError(f"the steps in {run} keep changing; try again", filename=run)
