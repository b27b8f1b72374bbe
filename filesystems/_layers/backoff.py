"""When to try again, and when to give up."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from tfvfs._system import as_storage_call, stopping
from tfvfs.filesystems._toolkit import classified
from tfvfs.status import Code, StatusError
from tfvfs.status._internal import reworded

T = TypeVar("T")

DEFAULT_BUDGET = 10.0
OUTAGE_BUDGET = 180.0
"""The budget for a store that has answered before, unless the user has set one."""
_WORTH_A_WARNING = 5.0
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0
_TRANSIENT = (Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED)

# Not the module's generator: programs seed that, and every worker would then pause in step.
_jitter = random.SystemRandom()


@dataclass(frozen=True)
class RetryPolicy:
    """Jittered, doubling pauses. No attempt starts more than ``budget`` seconds after the first,
    except that a slow first attempt still gets a second. A budget of 0 turns retries off."""

    budget: float = DEFAULT_BUDGET
    on_retry: Callable[[StatusError], None] = lambda error: None
    clock: Callable[[], float] = time.monotonic
    sleep: Callable[[float], None] = time.sleep
    outage_budget: float = 0
    """If it is larger, it takes the place of ``budget`` for a server in ``answered``."""
    on_outage: Callable[[StatusError, float], None] = lambda error, budget: None
    answered: set[str] = field(default_factory=set)

    def run(
        self, call: Callable[[], T], classify: Callable[[Exception], Code | None] | None = None
    ) -> T:
        """For a request inside a call of a driver that has one server."""
        attempts = Attempts(self)
        while True:
            stopping.check()
            try:
                return as_storage_call(call)
            except Exception as error:
                attempts.failed(classified(error, classify))


class Attempts:
    """The tries at one step of progress."""

    def __init__(self, policy: RetryPolicy, server: str = "") -> None:
        self._policy = policy
        self._server = server
        self._start = policy.clock()
        self.failures = 0

    def failed(self, error: StatusError) -> None:
        """Pauses before the next attempt, or raises if there is to be none."""
        if error.code not in _TRANSIENT or error.tries:
            try:
                raise error from error.__cause__
            finally:
                del error  # A cycle through this frame would keep every caller's locals alive.
        policy = self._policy
        ceiling = min(_FIRST_PAUSE * 2 ** min(self.failures, 16), _LONGEST_PAUSE)
        pause = _jitter.uniform(ceiling / 4, ceiling)
        self.failures += 1
        spent = policy.clock() - self._start
        budget = max(policy.budget, policy.outage_budget * (self._server in policy.answered))
        if not budget or (self.failures > 1 and spent + pause > budget):
            final = reworded(error, f"{error} (gave up after try {self.failures}, {spent:.0f} s)")
            final.tries = self.failures  # So that no caller spends a second budget on it.
            raise final from error.__cause__
        stopping.check()
        as_storage_call(policy.on_retry, error)
        if budget > policy.budget and spent > _WORTH_A_WARNING:
            as_storage_call(policy.on_outage, error, budget)
        policy.sleep(pause)
        stopping.check()
