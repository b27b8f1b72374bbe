"""One registered scheme: its options, and its stack of layers, which is built on first use."""

import contextlib
import dataclasses
import functools
import itertools
import math
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from tfvfs._system import logger, process, redact
from tfvfs.cache._internal import CacheLayer, FileCache
from tfvfs.filesystems import Capabilities, Driver, DriverContext
from tfvfs.filesystems._internal import (
    OUTAGE_BUDGET,
    FileSystem,
    Layer,
    MetricsLayer,
    Operation,
    RetryLayer,
    RetryPolicy,
    SchemeMetrics,
    Version1Layer,
)
from tfvfs.plugins._options import REQUIRED, STACK_OPTIONS, Schema, is_secret
from tfvfs.plugins._validation import validate, writes
from tfvfs.status import FailedPreconditionError, InvalidArgumentError, NotFoundError, StatusError
from tfvfs.status._internal import ABSENT

Factory = Callable[..., Driver]

T = TypeVar("T")

BUILT_IN = "tfvfs"

_SECONDS_BETWEEN_WARNINGS = 60
_namespaces = itertools.count()


class _Context(DriverContext):
    """What belongs to one driver, and outlasts the layers that are built on it."""

    def __init__(self, metrics: SchemeMetrics, secrets: list[str]) -> None:
        self.metrics, self.secrets = metrics, secrets
        self.policy = RetryPolicy()
        self.driver: Callable[[], Driver | None] = lambda: None

    def retry(self, call: Callable[[], T]) -> T:
        return self.policy.run(self.driver() or Driver(), call)

    def count_request(self, name: str) -> None:
        self.metrics.request(name)

    def hide(self, secret: str) -> None:
        if secret and secret not in self.secrets:
            self.secrets.append(secret)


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
        self._context = _Context(self.metrics, [])
        self._started: list[weakref.ref[Driver]] = []
        """The drivers that are ours to close. An open file may still use an earlier one."""
        self._warned_at = -math.inf
        self._namespace = next(_namespaces)
        self._filesystem: FileSystem | None = None
        self._lock = threading.RLock()
        self.wrap: Callable[[Driver], Driver] = lambda driver: driver
        """Gives what the layers call in the driver's place. Set it before the first use."""
        process.after_fork(self, Scheme._after_fork)

    @property
    def secrets(self) -> list[str]:
        return self._context.secrets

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
            declared = factory.capabilities
            return declared if writes(factory) else dataclasses.replace(declared, read_only=True)
        return self.filesystem().driver.capabilities

    def describe(self) -> str:
        factory = self.factory()
        if isinstance(factory, type) and issubclass(factory, Driver) and factory.api_version > 1:
            with Operation(Driver(), self._context.secrets, "describe", f"{self.name}://"):
                return factory.describe(self.configuration())
        return ""

    def shared_with(self, cache: FileCache, options: Mapping[str, object], stats: bool) -> "Scheme":
        """The same driver under another cache, as a second client of the store would be."""
        self.filesystem()
        given = {**self._given, **options}
        other = Scheme(self.name, self.origin, self.factory, given, cache, self._other_schemes)
        other._driver, other._context = self._driver, self._context
        if stats:  # A driver that counts its own requests does so there in any case.
            other.metrics = self.metrics
        return other

    def unstarted_copy(self) -> "Scheme":
        """The same factory and options, with no driver yet."""
        settings = (self.factory, self._given, self._cache, self._other_schemes)
        return Scheme(self.name, self.origin, *settings)

    def close(self) -> None:
        with self._lock, contextlib.ExitStack() as closing:
            while self._started:
                if (driver := self._started.pop()()) is not None and driver.api_version > 1:
                    closing.enter_context(
                        Operation(driver, self._context.secrets, "close", f"{self.name}://")
                    )
                    closing.callback(driver.close)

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
            before = (self._given, self._driver, self._context, self._namespace)
            self._given = {**self._given, key: schema.checked(key, value)}
            if self._driver is None:
                return
            if key not in STACK_OPTIONS:
                self._driver = None
            try:
                self._filesystem = self._build()
            except BaseException:
                self._given, self._driver, self._context, self._namespace = before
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
        takes_turns = values.get("conditions") != "ignored"
        if not self._schema().takes_conditions:
            values.pop("conditions", None)
        if self._driver is None:
            self._driver = self._start(values)
            self._namespace = next(_namespaces)
        driver, stack = self._driver, self.wrap(self._driver)
        context, modern = self._context, driver.api_version > 1
        policy = RetryPolicy(
            budget,
            functools.partial(self._retrying, context.secrets),
            outage_budget=0 if "retry_budget" in given else OUTAGE_BUDGET,
            on_outage=functools.partial(self._waiting, context.secrets),
            answered=context.policy.answered,
        )
        if any(started() is driver for started in self._started):
            context.policy = policy
        if not (modern and writes(driver)):
            stack = (Layer if modern else Version1Layer)(stack, read_only=not writes(driver))
        if not (modern and driver.direct):
            stack = MetricsLayer(stack, self.metrics, modern and driver.counts_requests)
            stack = RetryLayer(stack, policy)
        if not driver.capabilities.cacheable:
            return FileSystem(stack, strict, context.secrets, None, takes_turns)
        cached = CacheLayer(stack, self._cache, self._namespace)
        return FileSystem(cached, strict, context.secrets, cached, takes_turns)

    def _retrying(self, secrets: list[str], error: StatusError) -> None:
        self.metrics.retries.add()
        logger().info("%s:// will try again after: %s", self.name, redact(str(error), secrets))

    def _waiting(self, secrets: list[str], error: StatusError, budget: float) -> None:
        if time.monotonic() - self._warned_at > _SECONDS_BETWEEN_WARNINGS:
            self._warned_at = time.monotonic()
            message = "%s:// has stopped answering, and is waited for up to %.0f s: %s"
            logger().warning(message, self.name, budget, redact(str(error), secrets))

    def _start(self, values: dict[str, Any]) -> Driver:
        factory, schema = self._loading()
        schema.require_complete(values)
        secrets = [
            value
            for key, value in values.items()
            if is_secret(key) and isinstance(value, str) and len(value) >= 6
        ]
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
        self._context = _Context(self.metrics, secrets)
        self._context.driver = reference = weakref.ref(driver)
        if driver.api_version > 1:
            with Operation(driver, secrets, "start", f"{self.name}://"):
                driver.attach(self._context)
        self._started = [*(old for old in self._started if old() not in (None, driver)), reference]
        process.after_fork(driver, type(driver).after_fork)
        return driver

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
