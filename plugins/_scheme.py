"""One registered scheme: its options, and its stack of layers, which is built on first use."""

import dataclasses
import functools
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tfvfs._system import process
from tfvfs._system.logs import logger
from tfvfs._system.secrets import redact
from tfvfs.cache._files import CacheLayer, FileCache
from tfvfs.filesystems import Capabilities, Driver
from tfvfs.filesystems._contract.filesystem import FileSystem
from tfvfs.filesystems._contract.guards import ABSENT
from tfvfs.filesystems._layers.backoff import OUTAGE_BUDGET, RetryPolicy
from tfvfs.filesystems._layers.metrics import MetricsLayer, SchemeMetrics
from tfvfs.filesystems._layers.retry import RetryLayer
from tfvfs.plugins._options import REQUIRED, STACK_OPTIONS, Schema, is_secret
from tfvfs.plugins._validation import defines, validate
from tfvfs.status import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    StatusError,
)

Factory = Callable[..., Driver]

BUILT_IN = "tfvfs"

_SECONDS_BETWEEN_WARNINGS = 60
_namespaces = itertools.count()


class Scheme:
    """``load`` gives the driver's factory; it is not called until that is needed."""

    def __init__(
        self,
        name: str,
        origin: str,
        load: Callable[[], Factory],
        options: Mapping[str, object],
        cache: FileCache,
        other_schemes: Callable[[], Iterable[str]],
    ) -> None:
        self.name = name
        self.origin = origin
        self.metrics = SchemeMetrics(name)
        self._load = load
        self._given = dict(options)
        self._cache = cache
        self._other_schemes = other_schemes
        self._loaded: tuple[Factory, Schema] | None = None
        self._driver: Driver | None = None
        self._owns_driver = True
        self._answered: set[str] = set()
        self._warned_at = -math.inf
        self._namespace = next(_namespaces)
        self._filesystem: FileSystem | None = None
        self._lock = threading.RLock()
        process.after_fork(self, Scheme._after_fork)

    def filesystem(self) -> FileSystem:
        if (built := self._filesystem) is not None:
            return built
        with self._lock:  # This scheme's own lock: a slow driver holds up no other.
            if self._filesystem is None:
                self._filesystem = self._build()
            return self._filesystem

    def in_use(self) -> bool:
        return self._driver is not None

    def factory(self) -> Factory:
        return self._loading()[0]

    def declared_capabilities(self) -> Capabilities:
        """Those of the class, where that saves starting a driver that may need options."""
        factory = self.factory()
        if self._driver is None and isinstance(factory, type) and issubclass(factory, Driver):
            return _capabilities(factory)
        return self.filesystem().driver.capabilities

    def lend(self, cache: FileCache, options: Mapping[str, object], same_metrics: bool) -> "Scheme":
        """The same driver under another cache, as a second client of the store would be."""
        self.filesystem()
        given = {**self._given, **options}
        twin = Scheme(self.name, self.origin, self.factory, given, cache, self._other_schemes)
        twin._driver, twin._owns_driver = self._driver, False
        if same_metrics:  # The driver counts its own requests there in any case.
            twin.metrics = self.metrics
        return twin

    def configuration(self) -> dict[str, object]:
        with self._lock:
            options = self._schema().options.items()
            defaults = {key: None if o.default is REQUIRED else o.default for key, o in options}
            return defaults | self._values()

    def option(self, key: str) -> object:
        values = self.configuration()
        if key not in values:
            raise NotFoundError(self._schema().unknown(key))
        return values[key]

    def configure(self, key: str, value: object) -> None:
        """Later calls use the new value. Files that are open keep the stack that they have."""
        with self._lock:
            schema = self._schema()
            if key not in schema.options and not schema.takes_any:
                raise NotFoundError(schema.unknown(key))
            before = (self._given, self._driver, self._namespace)
            self._given = {**self._given, key: schema.checked(key, value)}
            if self._driver is None:
                return
            if key not in STACK_OPTIONS:
                self._driver = None
            try:
                self._filesystem = self._build()
            except BaseException:
                self._given, self._driver, self._namespace = before
                raise

    def check_options(self) -> None:
        with self._lock:
            self._values()

    def _loading(self) -> tuple[Factory, Schema]:
        with self._lock:
            if self._loaded is None:
                factory = self._load()
                if isinstance(factory, type) and issubclass(factory, Driver):
                    self._validate(factory)
                self._loaded = (factory, Schema(self.name, factory))
            return self._loaded

    def _schema(self) -> Schema:
        return self._loading()[1]

    def _validate(self, driver: Driver | type[Driver]) -> None:
        if self.origin != BUILT_IN:
            validate(driver, self.origin)

    def _values(self) -> dict[str, Any]:
        schema = self._schema()
        given = {key: schema.checked(key, value) for key, value in self._given.items()}
        return schema.from_environment(self._other_schemes()) | given

    def _build(self) -> FileSystem:
        given = self._values()
        values = {key: option.default for key, option in STACK_OPTIONS.items()} | given
        strict, budget = values.pop("strict"), values.pop("retry_budget")
        if self._driver is None:
            self._driver = self._start(values)
            self._namespace, self._answered = next(_namespaces), set()
        driver = stack = self._driver
        if not driver._direct:
            policy = RetryPolicy(
                budget,
                functools.partial(self._retrying, driver._secrets),
                outage_budget=0 if "retry_budget" in given else OUTAGE_BUDGET,
                on_outage=functools.partial(self._waiting, driver._secrets),
                answered=self._answered,
            )
            if self._owns_driver:
                driver._retry_policy, driver._count_request = policy, self.metrics.request
            stack = RetryLayer(MetricsLayer(driver, self.metrics), policy)
        if driver.capabilities.cacheable:
            stack = CacheLayer(stack, self._cache, self._namespace)
        return FileSystem(stack, strict=strict)

    def _retrying(self, secrets: tuple[str, ...], error: StatusError) -> None:
        self.metrics.retries.add()
        logger().info("%s:// will try again after: %s", self.name, redact(str(error), secrets))

    def _waiting(self, secrets: tuple[str, ...], error: StatusError, budget: float) -> None:
        if time.monotonic() - self._warned_at > _SECONDS_BETWEEN_WARNINGS:
            self._warned_at = time.monotonic()
            message = "%s:// has stopped answering, and is waited for up to %.0f s: %s"
            logger().warning(message, self.name, budget, redact(str(error), secrets))

    def _start(self, values: dict[str, Any]) -> Driver:
        factory, schema = self._loading()
        schema.require_complete(values)
        secrets = tuple(
            value
            for key, value in values.items()
            if is_secret(key) and isinstance(value, str) and len(value) >= 6
        )
        if schema.takes_scheme:
            factory = functools.partial(factory, scheme=self.name)
        try:
            driver = factory(**values)
        except (Exception, SystemExit) as error:
            # What the driver needs and misses must not read as a missing file of the caller's.
            if isinstance(error, StatusError) and not isinstance(error, ABSENT):
                raise
            cause = redact(f"{type(error).__name__}: {error}", secrets)
            raise FailedPreconditionError(
                f"the driver for {self.name}:// ({self.origin}) failed to start: {cause}"
            ) from error
        if not isinstance(driver, Driver):
            raise InvalidArgumentError(
                f"{self.origin} made a {type(driver).__name__} for {self.name}://, not a Driver"
            )
        self._validate(driver)
        driver.capabilities = _capabilities(driver)
        driver._secrets = (*driver._secrets, *secrets)
        process.after_fork(driver, type(driver).after_fork)
        return driver

    def _after_fork(self) -> None:
        self._lock = threading.RLock()


def _capabilities(driver: Driver | type[Driver]) -> Capabilities:
    if defines(driver, "open_write"):
        return driver.capabilities
    return dataclasses.replace(driver.capabilities, read_only=True)
