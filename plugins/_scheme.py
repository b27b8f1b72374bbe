"""One registered scheme: its options, and its stack of layers, which is built on first use."""

import contextlib
import dataclasses
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tfvfs._system import process, redact
from tfvfs.cache._internal import FileCache
from tfvfs.filesystems import Capabilities, Driver
from tfvfs.filesystems._internal import (
    Backend,
    FileSystem,
    MountLayer,
    RunningDriver,
    SchemeMetrics,
)
from tfvfs.plugins._options import (
    REQUIRED,
    STACK_OPTIONS,
    Schema,
    bucket_of,
    displaced_by,
    is_secret,
    overlaid,
)
from tfvfs.plugins._validation import validate, writes
from tfvfs.status import FailedPreconditionError, InvalidArgumentError, NotFoundError, StatusError
from tfvfs.status._internal import ABSENT

Factory = Callable[..., Driver]

BUILT_IN = "tfvfs"
_CLOUDS = ("AWS_", "AZURE_", "GOOGLE_")
_first_started_in: weakref.WeakKeyDictionary[Factory, int] = weakref.WeakKeyDictionary()
"""The process generation of each kind of driver that does not survive a fork."""


@dataclass(frozen=True)
class Surroundings:
    """What a scheme needs of its registry."""

    cache: FileCache
    names: Callable[[], Iterable[str]]
    find: Callable[[str], "Scheme"]


@dataclass
class Settings:
    """The options of one scheme, bucket or mount. Variables lie between the two kinds."""

    given: dict[str, object] = dataclasses.field(default_factory=dict)
    from_file: dict[str, object] = dataclasses.field(default_factory=dict)
    table: str = ""
    """Where in which file those stand."""

    def over(self, other: "Settings") -> "Settings":
        table = " or ".join(filter(None, (self.table, other.table)))
        return Settings(other.given | self.given, other.from_file | self.from_file, table)


@dataclass(frozen=True)
class Place:
    """What a mount shows of another scheme."""

    scheme: str
    folder: str
    read_only: bool


class Scheme:
    """``load`` gives the driver's factory; it is not called until that is needed.

    A bucket with options, a mount and another client's view are Schemes too. Each has a ``parent``,
    whose options lie under its own, and whose driver it uses unless its own options concern that.
    """

    def __init__(
        self,
        name: str,
        origin: str,
        load: Callable[[], Factory],
        around: Surroundings,
        settings: Settings,
        parent: Callable[[], "Scheme"] | None = None,
    ) -> None:
        self.name, self.origin = name, origin
        self.metrics = SchemeMetrics(name)
        self.place: Place | None = None
        self.wrap: Callable[[Driver], Driver] | None = None
        """Gives what is called in the driver's place. Set it before the first use."""
        self._load, self._around, self._settings, self._parent = load, around, settings, parent
        self._reads_variables = parent is None
        self._label = name
        self._configured: set[str] = set()
        """The options that were set after the Env was made."""
        self._part_of: Scheme | None = None
        """The mount of a whole scheme, if this stands for one of its buckets."""
        self._buckets: dict[str, Scheme] = {}
        self._followers: weakref.WeakSet[Scheme] = weakref.WeakSet()
        """Those of this Env that take options from here, and are built anew when one changes."""
        self._client_of: tuple[Scheme, Mapping[str, object], bool] | None = None
        self._loaded: tuple[Factory, Schema] | None = None
        self._own: RunningDriver | None = None
        self._unlike: Driver | None = None
        self._closers: list[tuple[weakref.ref[Driver], Callable[[Driver], None]]] = []
        """For the drivers that were started here. An open file may still use an earlier one."""
        self._filesystem: FileSystem | None = None
        self._bare: tuple[Backend, list[str]] | None = None
        self._is_starting = self.is_used = False
        self._lock = threading.RLock()
        process.after_fork(self, Scheme._after_fork)

    def _after_fork(self) -> None:
        self._lock, self._is_starting = threading.RLock(), False

    # Schemes that are made from this one.

    @classmethod
    def mounted(
        cls,
        name: str,
        uri: str,
        place: Place,
        around: Surroundings,
        settings: Settings,
        outer: "Scheme | None",
    ) -> "Scheme":
        """``outer`` is the mount that ``uri`` lies in, if any."""

        def parent() -> Scheme:
            if (base := outer or around.find(place.scheme)).place is not None and not outer:
                raise InvalidArgumentError(
                    f"mount {place.scheme}:// before {name}://, which is in it"
                )
            (base := base.at(place.folder))._followers.add(mount)
            return base

        origin = f"mount of {redact(uri)}"
        mount = cls(name, origin, lambda: parent().factory(), around, settings, parent)
        mount.place, mount._reads_variables = place, True
        return mount

    def add_bucket(self, bucket: str, settings: Settings) -> "Scheme":
        """Gives a bucket options of its own, unless it has them."""
        if self.place is not None:
            raise InvalidArgumentError(f'give the options of a mount for "{self.name}" itself')
        with self._lock:
            if bucket not in self._buckets:
                own = self._derived(self._around, settings)
                own.metrics, own._label = self.metrics, f"{self.name}://{bucket}"
                self._buckets[bucket] = own
                for mount in [one for one in self._followers if one.place]:
                    mount._outdate(None)
                self._followers.add(own)
            return self._buckets[bucket]

    def buckets(self) -> list[str]:
        """Those that have been given options of their own."""
        return [] if self.place else list(self._buckets)

    def at(self, path: str) -> "Scheme":
        """What serves this path: the scheme itself, or that of a bucket with options of its own."""
        if self._parent is None:
            return self._buckets.get(bucket_of(path), self) if self._buckets else self
        if (bucket := bucket_of(path)) not in self._buckets and (own := self._in_bucket(bucket)):
            self._buckets.setdefault(bucket, own)
        return self._buckets.get(bucket, self)

    def _in_bucket(self, bucket: str) -> "Scheme | None":
        """For a client, or a mount of a whole scheme, which follow their parent's buckets."""
        if not (bucket and self._parent and (self._client_of or self._is_a_whole_mount())):
            return None
        if (theirs := (parent := self._parent()).at(bucket)) is parent:
            return None
        if self._client_of is not None:
            return theirs.for_client(self._around, *self._client_of[1:])
        own = Scheme(self.name, self.origin, self.factory, self._around, Settings(), lambda: theirs)
        own.place, own.metrics, own._part_of = self.place, self.metrics, self
        own._label = f"{self.name}://{bucket}"
        theirs._followers.add(own)
        self._followers.add(own)
        return own

    def _is_a_whole_mount(self) -> bool:
        return self.place is not None and not self.place.folder and self._part_of is None

    def for_client(
        self, around: Surroundings, options: Mapping[str, object], stats: bool
    ) -> "Scheme":
        """The same driver under another cache, as a second client of the store would be."""
        other = self._derived(around, Settings(dict(options)))
        other.place, other._client_of = self.place, (self, options, stats)
        if stats:  # A driver that counts its own requests does so there in any case.
            other.metrics = self._counted_in()
        return other

    def unstarted_copy(self, unlike: Driver, options: Mapping[str, object]) -> "Scheme":
        """The same factory, with no driver yet. It fails to start if that gives only ``unlike``."""
        settings = Settings(overlaid(self._values(), dict(options)))
        other = Scheme(self.name, self.origin, self.factory, self._around, settings)
        other.place, other._reads_variables, other._unlike = self.place, False, unlike
        return other

    def chosen_options(self) -> dict[str, object]:
        """The driver's own that have been set, but for the secret ones."""
        values = self._values().items()
        return {key: one for key, one in values if not (key in STACK_OPTIONS or is_secret(key))}

    def _derived(self, around: Surroundings, settings: Settings) -> "Scheme":
        return Scheme(self.name, self.origin, self.factory, around, settings, lambda: self)

    # Options.

    def factory(self) -> Factory:
        return self._loading()[0]

    def configuration(self) -> dict[str, object]:
        options = self._loading()[1].options.items()
        defaults = {key: None if o.default is REQUIRED else o.default for key, o in options}
        return defaults | self._values()

    def option(self, key: str) -> object:
        values = self.configuration()
        if key not in values:
            raise NotFoundError(self._loading()[1].unknown(key))
        return values[key]

    def configure(self, key: str, value: object) -> None:
        """Later calls use the new value. Files that are open keep the stack that they have."""
        with self._lock:
            schema = self._loading()[1]
            if key not in schema.options and not schema.takes_any:
                raise NotFoundError(schema.unknown(key))
            before = self._settings.given, self._own, self._filesystem, self._bare
            setting = {key: schema.checked(key, value)}
            # A key's secret comes in another call, before or after this one.
            kept = self._configured | ({"secret_access_key"} if key == "access_key_id" else set())
            gone = displaced_by(setting) - kept
            self._settings.given = {k: v for k, v in before[0].items() if k not in gone} | setting
            self._outdate(key)
            try:
                if before[2] is not None:  # A driver that cannot start with it says so now.
                    self.filesystem()
            except BaseException:
                self._settings.given, self._own, self._filesystem, self._bare = before
                raise
            self._configured.add(key)

    def displaced_by(self, values: Mapping[str, object]) -> dict[str, object]:
        """The options to unset before these are set, with their defaults."""
        options, keys = self._loading()[1].options, displaced_by(values) & self._values().keys()
        return {key: options[key].default if key in options else None for key in sorted(keys)}

    def _outdate(self, key: str | None) -> None:
        self._filesystem = self._bare = None
        if key not in STACK_OPTIONS:
            self._own = None
        for follower in list(self._followers):
            if follower._part_of is self or key not in follower._own_values():
                follower._outdate(key)

    def check_options(self) -> None:
        for scheme in (self, *self._buckets.values()):
            scheme._values()

    def reader_id(self) -> str:
        """Stands for the credentials, as far as the options and the environment show them."""
        import hashlib

        options = [pair for pair in self._values().items() if pair[0] not in STACK_OPTIONS]
        variables = [pair for pair in os.environ.items() if pair[0].startswith(_CLOUDS)]
        return hashlib.sha256(ascii(sorted(options) + sorted(variables)).encode()).hexdigest()[:40]

    def _loading(self) -> tuple[Factory, Schema]:
        if self._loaded is None:
            with self._lock:
                factory = self._load()
                if isinstance(factory, type) and issubclass(factory, Driver):
                    self._validate(factory)
                self._loaded = self._loaded or (factory, Schema(self.name, factory))
        return self._loaded

    def _validate(self, driver: Driver | type[Driver]) -> None:
        if self.origin != BUILT_IN and self._parent is None:
            validate(driver, self.origin)

    def _own_values(self) -> dict[str, Any]:
        if self._part_of is not None:
            return self._part_of._own_values()
        schema, settings = self._loading()[1], self._settings
        values = {
            key: schema.checked(key, value, f"{key} in {settings.table}")
            for key, value in settings.from_file.items()
        }
        if self._reads_variables:
            values = overlaid(values, schema.from_environment(self._around.names()))
        given = {key: schema.checked(key, value) for key, value in settings.given.items()}
        return overlaid(values, given)

    def _values(self) -> dict[str, Any]:
        return overlaid(self._parent()._values() if self._parent else {}, self._own_values())

    # The driver.

    def has_a_driver_of_its_own(self) -> bool:
        return self._parent is None or not self._own_values().keys() <= STACK_OPTIONS.keys()

    def _driver_owner(self) -> "Scheme":
        is_lent = self._parent is not None and not self.has_a_driver_of_its_own()
        return self._parent()._driver_owner() if self._parent and is_lent else self

    def is_an_alias(self) -> bool:
        """Whether it is a mount that uses its scheme's driver."""
        return self.place is not None and self._driver_owner().place is None

    @property
    def secrets(self) -> list[str]:
        return self._running().secrets

    def in_use(self) -> bool:
        """Whether it has metrics to show."""
        is_used = self.is_used or any(own.is_used for own in self._buckets.values())
        is_used = is_used or self.metrics.has_counts()  # A forked worker may be the only user.
        return is_used and (self._client_of is not None or not self.is_an_alias())

    def declared_capabilities(self) -> Capabilities:
        """Those of the class, where that saves starting a driver that may need options."""
        factory = self.factory()
        if not (self.is_used or self.place) and isinstance(factory, type):
            assert issubclass(factory, Driver)
            declared = factory.capabilities
            return declared if writes(factory) else dataclasses.replace(declared, read_only=True)
        return self.filesystem().backend.facts.capabilities

    def close(self) -> None:
        with self._lock, contextlib.ExitStack() as closing:
            for own in self._buckets.values():
                closing.callback(own.close)
            while self._closers:
                reference, close = self._closers.pop()
                if (driver := reference()) is not None:
                    closing.callback(close, driver)

    def _running(self) -> RunningDriver:
        if self._parent is not None and not self.has_a_driver_of_its_own():
            return self._parent()._running()
        with self._lock:
            if self._own is None:
                if self._is_starting:
                    raise FailedPreconditionError(f"the driver for {self.name}:// wraps itself")
                self._is_starting = True
                try:
                    self._own = self._start(self._values())
                finally:
                    self._is_starting = False
            self._own.set_budget(self._values().get("retry_budget"))
            self.is_used = True
            return self._own

    def _start(self, values: dict[str, Any]) -> RunningDriver:
        factory, schema = self._loading()
        values = {key: value for key, value in values.items() if schema.is_for_the_driver(key)}
        schema.require_complete(values)
        kind = factory
        if _first_started_in.get(kind, process.generation) != process.generation:
            raise RunningDriver.forked()
        secrets = [
            value
            for key, value in values.items()
            if is_secret(key) and isinstance(value, str) and len(value) >= 6
        ]
        if schema.takes_scheme:
            served = self.place.scheme if self.place else self.name
            factory = functools.partial(factory, scheme=served)
        try:
            driver = factory(**values)
        except (Exception, SystemExit) as error:
            # A file that the driver misses must not read as a missing file of the caller's.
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
        if driver is self._unlike:
            raise FailedPreconditionError("it is registered as one object, and not as a class")
        self._validate(driver)
        if not driver.capabilities.survives_fork:
            _first_started_in[kind] = process.generation
        others = functools.partial(_bare_backend, self._around.find, secrets)
        running = RunningDriver(driver, writes(driver), self.metrics, secrets, others)
        self._closers = [
            old for old in self._closers if old[0]() is not None and old[0]() is not driver
        ]
        self._closers.append((weakref.ref(driver), running.closer))
        return running

    # The stack.

    def filesystem(self) -> FileSystem:
        if (built := self._filesystem) is not None:
            return built
        with self._lock:  # This scheme's own lock: a slow driver holds up no other.
            if self._filesystem is None:
                self._filesystem = self._build()
            return self._filesystem

    def bare(self) -> tuple[Backend, list[str]]:
        """With no retries and no cache, for a driver that wraps this scheme. And its secrets."""
        if (bare := self._bare) is None:
            bare = self._bare = self._placed(self.unplaced()), self.secrets
        return bare

    def unplaced(self) -> Backend:
        return self._running().bare(self._counted_in(), None)

    def _counted_in(self) -> SchemeMetrics:
        """A mount that uses its scheme's driver is counted with that."""
        is_alias = self._client_of is None and self.is_an_alias()
        return self._driver_owner().metrics if self._parent and is_alias else self.metrics

    def _build(self) -> FileSystem:
        running, values, metrics = self._running(), self._values(), self._counted_in()
        bare = running.bare(metrics, self.wrap)
        promises, self.is_used = bare.facts.capabilities, True
        if self._parent and not (self.place or self._client_of or promises.buckets):
            raise InvalidArgumentError(
                f'{self.name}:// has no buckets or hosts; give its options for "{self.name}" itself'
            )
        stack = running.with_retries(bare, values.get("retry_budget"), metrics)
        if promises.cacheable and not promises.local:
            stack = self._around.cache.layer(stack, running.number, self.reader_id)
        takes_turns = values.get("conditions") != "ignored"
        strict = values.get("strict", False)
        driver = self._driver_owner()._label
        return FileSystem(self._placed(stack), strict, running.secrets, takes_turns, driver)

    def _placed(self, backend: Backend) -> Backend:
        place = self.place
        return MountLayer(backend, place.folder, place.read_only) if place else backend


def _bare_backend(
    find: Callable[[str], Scheme], secrets: list[str], name: str, path: str
) -> Backend:
    """The wrapper's scheme words the errors, so it has to hide the other's secrets too."""
    scheme = find(name).at(path)
    bare, theirs = scheme.bare()
    secrets += [secret for secret in theirs if secret not in secrets]
    return bare
