"""RunningDriver: a driver that an Env has started, with all that outlasts a change of options."""

import functools
import itertools
import math
import time
import weakref
from collections.abc import Callable
from typing import TypeVar

from tfvfs._system import Stragglers, logger, process, redact
from tfvfs.filesystems._backend import Backend
from tfvfs.filesystems._boundary.folding import Folded
from tfvfs.filesystems._boundary.guarding import Guard, LocalGuard, forked
from tfvfs.filesystems._boundary.metrics import SchemeMetrics
from tfvfs.filesystems._boundary.unfolding import Unfolded
from tfvfs.filesystems._context import DriverContext
from tfvfs.filesystems._contract.errors import Operation
from tfvfs.filesystems._driver import Driver
from tfvfs.filesystems._layers.backoff import DEFAULT_BUDGET, OUTAGE_BUDGET, RetryPolicy
from tfvfs.filesystems._layers.retry import RetryLayer
from tfvfs.filesystems._toolkit import classified
from tfvfs.status import StatusError

T = TypeVar("T")

Others = Callable[[str, str], Backend]
"""Gives the bare backend of another scheme, for a path."""

_SECONDS_BETWEEN_WARNINGS = 60
_numbers = itertools.count()


class _Context(DriverContext):
    """The driver holds on to it, so it holds the driver only weakly."""

    def __init__(
        self, driver: Driver, metrics: SchemeMetrics, secrets: list[str], others: Others
    ) -> None:
        self._driver, self._metrics, self._others = weakref.ref(driver), metrics, others
        self.secrets, self.policy = secrets, RetryPolicy()
        self._warned_at = -math.inf
        self._stragglers = Stragglers(metrics.repeats.add)

    def retry(self, call: Callable[[], T]) -> T:
        return self.policy.run(call, (self._driver() or Driver()).classify)

    def count_request(self, name: str) -> None:
        self._metrics.request(name)

    def stragglers(self) -> Stragglers:
        return self._stragglers

    def hide(self, secret: str) -> None:
        if secret and secret not in self.secrets:
            self.secrets.append(secret)

    def driver(self, scheme: str) -> Driver:
        self._others(scheme, "")  # So that a scheme which nobody serves fails here.
        return Unfolded(functools.partial(self._others, scheme))

    def new_policy(self, budget: float | None, metrics: SchemeMetrics) -> RetryPolicy:
        def retrying(error: StatusError) -> None:
            metrics.retries.add()
            self._stragglers.note_trouble()
            cause = redact(str(error), self.secrets)
            logger().info("%s:// will try again after: %s", metrics.scheme, cause)

        return RetryPolicy(
            DEFAULT_BUDGET if budget is None else budget,
            retrying,
            outage_budget=OUTAGE_BUDGET if budget is None else 0,
            on_outage=self._waiting,
            answered=self.policy.answered,
        )

    def _waiting(self, error: StatusError, budget: float) -> None:
        if time.monotonic() - self._warned_at > _SECONDS_BETWEEN_WARNINGS:
            self._warned_at = time.monotonic()
            message = "%s:// has stopped answering, and is waited for up to %.0f s: %s"
            logger().warning(
                message, self._metrics.scheme, budget, redact(str(error), self.secrets)
            )


class RunningDriver:
    """Several clients may put their own layers on it. ``writes`` is false for a driver that has no
    way to write."""

    DEFAULT_BUDGET = DEFAULT_BUDGET
    forked = staticmethod(forked)

    def __init__(
        self,
        driver: Driver,
        writes: bool,
        metrics: SchemeMetrics,
        secrets: list[str],
        others: Others,
    ) -> None:
        self._driver, self._writes, self._metrics = driver, writes, metrics
        self._context = _Context(driver, metrics, secrets, others)
        self._generation = process.generation
        self.secrets = secrets
        self.number = next(_numbers)
        """Stands for the driver in a cache: the same path on another endpoint is another file."""
        self.closer = functools.partial(_close, secrets, metrics.scheme, self._generation)
        """It is given the driver, so that it does not keep that alive."""
        _call_hook(driver, "attach", secrets, metrics.scheme, self._context)
        if driver.capabilities.survives_fork:
            process.after_fork(driver, type(driver).after_fork)

    def set_budget(self, budget: float | None) -> None:
        """For the retries that the driver makes by itself. None is the default."""
        self._context.policy = self._context.new_policy(budget, self._metrics)

    def bare(self, metrics: SchemeMetrics, wrap: Callable[[Driver], Driver] | None) -> Backend:
        """``wrap`` gives what is called in the driver's place."""
        driver, promises = self._driver, self._driver.capabilities
        guard = LocalGuard if promises.local and promises.survives_fork else Guard
        return Folded(
            wrap(driver) if wrap else driver,
            guard(driver, metrics, self._generation),
            self._writes,
            self._context.retry,
        )

    def with_retries(self, bare: Backend, budget: float | None, metrics: SchemeMetrics) -> Backend:
        if bare.facts.capabilities.local:
            return bare
        return RetryLayer(
            bare, self._context.new_policy(budget, metrics), self._context.stragglers()
        )


def _close(secrets: list[str], scheme: str, generation: int, driver: Driver) -> None:
    if driver.capabilities.survives_fork or generation == process.generation:
        _call_hook(driver, "close", secrets, scheme)


def _call_hook(
    driver: Driver, name: str, secrets: list[str], scheme: str, *arguments: object
) -> None:
    with Operation(secrets, "start" if name == "attach" else name, f"{scheme}://"):
        try:
            if callable(hook := getattr(driver, name)):
                hook(*arguments)
        except Exception as error:
            status = classified(error, driver.classify)
            raise status from status.__cause__
