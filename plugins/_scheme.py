"""One registered scheme: its options, and its stack of layers, which is built on first use."""

import contextlib
import dataclasses
import functools
import itertools
import math
import os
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
from tfvfs.plugins._options import REQUIRED, STACK_OPTIONS, Schema, bucket_of, is_secret
from tfvfs.plugins._validation import validate, writes
from tfvfs.status import FailedPreconditionError, InvalidArgumentError, NotFoundError, StatusError
from tfvfs.status._internal import ABSENT

Factory = Callable[..., Driver]

T = TypeVar("T")

BUILT_IN = "tfvfs"

_SECONDS_BETWEEN_WARNINGS = 60
_CLOUDS = ("AWS_", "AZURE_", "GOOGLE_")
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
        of_buckets: Mapping[str, Mapping[str, object]] | None = None,
    ) -> None:
        self._of_buckets = dict(of_buckets or {})
        """The options of each bucket that has its own. Each gets a Scheme in ``_buckets``."""
        self._buckets: dict[str, Scheme] = {}
        self._owner: tuple[Scheme, Mapping[str, object], bool] | None = None
        """The arguments of ``shared_with``, if that has made it."""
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
        self._is_of_a_bucket = False
        self._lock = threading.RLock()
        self.wrap: Callable[[Driver], Driver] = lambda driver: driver
        """Gives what the layers call in the driver's place. Set it before the first use."""
        process.after_fork(self, Scheme._after_fork)

    @property
    def secrets(self) -> list[str]:
        return self._context.secrets

    def at(self, path: str) -> "Scheme":
        """What serves this path: the scheme itself, or that of a bucket with options of its own."""
        of_buckets = self._owner[0]._of_buckets if self._owner else self._of_buckets
        if not of_buckets or (bucket := bucket_of(path)) not in of_buckets:
            return self
        with self._lock:
            if bucket not in self._buckets:
                self._buckets[bucket] = self._for_bucket(bucket)
            return self._buckets[bucket]

    def _for_bucket(self, bucket: str) -> "Scheme":
        if self._owner:
            owner, options, stats = self._owner
            return owner.at(bucket).shared_with(self._cache, options, stats)
        given = {**self._given, **self._of_buckets[bucket]}
        own = Scheme(self.name, self.origin, self.factory, given, self._cache, self._other_schemes)
        own.metrics, own.wrap, own._is_of_a_bucket = self.metrics, self.wrap, True
        return own

    def configure_bucket(self, bucket: str, key: str, value: object) -> None:
        with self._lock:
            own = self._of_buckets.get(bucket, {})
            self._of_buckets[bucket] = own
            self.at(bucket).configure(key, value)
            self._of_buckets[bucket] = {**own, key: value}

    def filesystem(self) -> FileSystem:
        if (built := self._filesystem) is not None:
            return built
        with self._lock:  # This scheme's own lock: a slow driver holds up no other.
            if self._filesystem is None:
                self._filesystem = self._build()
            return self._filesystem

    def in_use(self) -> bool:
        return any(one._driver is not None for one in (self, *self._buckets.values()))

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
        given = {**self._given, **options}
        other = Scheme(self.name, self.origin, self.factory, given, cache, self._other_schemes)
        other._owner = self, options, stats
        if stats:  # A driver that counts its own requests does so there in any case.
            other.metrics = self.metrics
        return other

    def unstarted_copy(self) -> "Scheme":
        """The same factory and options, with no driver yet."""
        settings = (self.factory, self._given, self._cache, self._other_schemes)
        return Scheme(self.name, self.origin, *settings, self._of_buckets)

    def close(self) -> None:
        with self._lock, contextlib.ExitStack() as closing:
            for own in self._buckets.values():
                closing.callback(own.close)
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
            for bucket, own in self._buckets.items():
                if key not in self._of_buckets.get(bucket, ()):
                    own.configure(key, value)
            if self._owner and self._driver is None:
                self.filesystem()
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
            for bucket in self._of_buckets:
                self.at(bucket).check_options()

    def reader_id(self) -> str:
        """Stands for the credentials, as far as the options and the environment show them."""
        import hashlib

        options = [pair for pair in self._values().items() if pair[0] not in STACK_OPTIONS]
        variables = [pair for pair in os.environ.items() if pair[0].startswith(_CLOUDS)]
        return hashlib.sha256(ascii(sorted(options) + sorted(variables)).encode()).hexdigest()[:40]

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
        if self._driver is None and self._owner and self._filesystem is None:
            self._owner[0].filesystem()
            self._driver, self._context = self._owner[0]._driver, self._owner[0]._context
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
        cached = CacheLayer(stack, self._cache, self._namespace, self.reader_id)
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
        if self._is_of_a_bucket and not driver.capabilities.buckets:
            raise InvalidArgumentError(
                f'{self.name}:// has no buckets or hosts; give its options for "{self.name}" itself'
            )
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
