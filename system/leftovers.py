"""Clean-ups that failed, such as the abort of an upload in an outage, and are tried again."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable

from tfvfs._system import process
from tfvfs._system.logs import logger
from tfvfs._system.secrets import redact
from tfvfs._system.tasks import Task, settle_all
from tfvfs.status import DeadlineExceededError, StatusError, UnauthenticatedError, UnavailableError

PASSING = (UnavailableError, DeadlineExceededError, UnauthenticatedError)
"""The failures after which a clean-up is worth another try."""

_GIVE_UP_AFTER = 24 * 3600
_LAST_TRY_SECONDS = 2


class _Leftovers:
    def __init__(self) -> None:
        self._reset()
        process.after_fork(self, _Leftovers._reset)
        process.at_exit(self, _Leftovers._last_try)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._waiting: dict[Callable[[], object], tuple[str, float]] = {}
        self._working = False

    def add(self, what: str, clean_up: Callable[[], object]) -> None:
        with self._lock:
            self._waiting[clean_up] = redact(what), time.monotonic()
            if not self._working:
                with contextlib.suppress(RuntimeError):  # Python refuses new threads at exit.
                    threading.Thread(target=self._work, name="tfvfs", daemon=True).start()
                    self._working = True

    def _work(self) -> None:
        pause = 0.5
        while True:
            time.sleep(pause)
            for clean_up, (_, since) in self._waiting.copy().items():
                self._try(clean_up, time.monotonic() - since > _GIVE_UP_AFTER)
            with self._lock:
                if not self._waiting:
                    self._working = False
                    return
                newest = max(since for _, since in self._waiting.values())
            pause = min(max((time.monotonic() - newest) / 20, 1), 30)

    def _try(self, clean_up: Callable[[], object], last: bool) -> None:
        try:
            clean_up()
        except StatusError as error:
            if isinstance(error, PASSING) and not last:
                return
            if left := self._waiting.get(clean_up):
                logger().warning("%s is left behind: %s", left[0], redact(str(error)))
        with self._lock:
            self._waiting.pop(clean_up, None)

    def _last_try(self) -> None:
        tasks = [Task(functools.partial(self._try, one, True)).start() for one in [*self._waiting]]
        deadline = time.monotonic() + _LAST_TRY_SECONDS
        while not all(task.done() for task in tasks) and time.monotonic() < deadline:
            time.sleep(0.01)
        settle_all(tasks, 0.01)


try_later = _Leftovers().add
"""``try_later(what, clean_up)`` repeats the call until it works, and once more at exit."""
