"""The registry: which driver serves each scheme."""

import contextlib
import dataclasses
import functools
import os
import sys
import threading
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from tfvfs._system import is_plain, is_scheme, logger, process, scheme_name, split_uri, under
from tfvfs.cache._internal import FileCache
from tfvfs.filesystems import Driver
from tfvfs.filesystems._internal import built_in_driver, fsspec_protocols
from tfvfs.plugins import _discovery
from tfvfs.plugins._config import Config
from tfvfs.plugins._options import place_of, suggestion
from tfvfs.plugins._scheme import BUILT_IN, Factory, Place, Scheme, Settings, Surroundings
from tfvfs.status import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    StatusError,
    UnimplementedError,
)

FSSPEC = "fsspec"
_CONTESTED = "several packages"


_BUILT_IN = ("file", "memory", "s3")


class Registry:
    """Threads may share it. A scheme that nothing here claims is left to fsspec."""

    def __init__(
        self, options: Mapping[str, Mapping[str, object]], config: Config, cache: FileCache
    ) -> None:
        for name, values in options.items():
            if not isinstance(values, Mapping):
                raise InvalidArgumentError(
                    f'options are given by scheme, as in {{"s3": {{"{name}": ...}}}}'
                )
        self._settings: dict[str, dict[str, Settings]] = {}
        """By scheme, and then by bucket. Those of the whole scheme are under ""."""
        for key, values in config.options.items():
            try:
                settings = self._settings_of(*place_of(key))
            except InvalidArgumentError as error:
                raise config.refusal(error) from None
            settings.from_file, settings.table = values, f"[options.{key}] of {config.path}"
        for key, values in options.items():
            self._settings_of(*place_of(key)).given.update(values)
        self._around = Surroundings(cache, lambda: list(self._schemes), self.find)
        self._reset_lock()
        process.after_fork(self, Registry._reset_lock)
        self._installed: dict[str, list[_discovery.Installed]] | None = None
        self._to_load = _discovery.from_environment()
        self._loading = self.closed = False
        self._replaced: list[Scheme] = []
        self._mounts: set[str] = set()
        self.problems: list[str] = []
        """Why plugins that nobody asked for in a call were refused."""
        self._schemes = {
            name: self._new(name, BUILT_IN, functools.partial(_built_in, name))
            for name in _BUILT_IN
        }
        for name in self._settings.keys() & self._schemes.keys():
            self._schemes[name].check_options()
        for name, values in config.mounts.items():
            self._mount_from(config, name, dict(values))

    def _settings_of(self, name: str, bucket: str) -> Settings:
        return self._settings.setdefault(name, {}).setdefault(bucket, Settings())

    def _mount_from(self, config: Config, name: str, values: dict[str, Any]) -> None:
        uri, read_only = values.pop("uri"), values.pop("read_only", False)
        settings = Settings({}, values, f"[mounts.{name}] of {config.path}")
        try:
            # Another scheme's options are checked at its first use, which may import much.
            self.mount(scheme_name(name), uri, read_only, settings, False)
        except AlreadyExistsError as error:
            raise config.refusal(f"mounts.{name}: {error}") from None

    def mount(
        self, name: str, uri: str, read_only: bool, settings: Settings, is_by_a_call: bool
    ) -> None:
        place = Place(*split_uri(uri), read_only)
        if (outer := self._schemes.get(place.scheme)) and outer.place:  # A mount in a mount.
            if not is_plain(inner := place.folder.strip("/") or "x", empty_parts=True):
                raise InvalidArgumentError(f"{inner} is not a plain path in {outer.name}://")
            folder = under(outer.place.folder, place.folder.strip("/"))
            place = Place(outer.place.scheme, folder, read_only or outer.place.read_only)
        else:
            outer = None
        if is_by_a_call:
            self._discover()
        if (holder := self._schemes.get(name)) and not holder.place and holder.origin != FSSPEC:
            raise AlreadyExistsError(f"{name}:// is served by {holder.origin}; choose another name")
        if name == place.scheme:
            raise AlreadyExistsError(f"{name}:// cannot stand for a part of itself")
        settings = settings.over(self._settings_of(name, ""))
        mount = Scheme.mounted(name, uri, place, self._around, settings, outer)
        if is_by_a_call or (place.scheme in _BUILT_IN and not self._to_load):
            mount.check_options()
        self._mounts.add(name)
        self._put({name: mount})

    def borrow(self, scheme: Scheme) -> None:
        """Serves a scheme with another registry's driver, which that one closes."""
        self._put({scheme.name: scheme.for_client(self._around, {}, False)})

    def _put(self, new: Mapping[str, Scheme]) -> None:
        with self._lock:
            self._replaced += [old for name in new if (old := self._schemes.get(name))]
            self._schemes.update(new)

    def _reset_lock(self) -> None:
        self._lock = threading.RLock()

    def _new(self, name: str, origin: str, load: Callable[[], Factory]) -> Scheme:
        of_buckets = {
            key: dataclasses.replace(one) for key, one in self._settings.get(name, {}).items()
        }
        scheme = Scheme(name, origin, load, self._around, of_buckets.pop("", Settings()))
        for bucket, settings in of_buckets.items():
            scheme.add_bucket(bucket, settings)
        return scheme

    def all(self) -> list[Scheme]:
        self._discover()
        return [scheme for _, scheme in sorted(self._schemes.items())]

    def in_use(self) -> list[Scheme]:
        return [scheme for _, scheme in sorted(self._schemes.items()) if scheme.in_use()]

    def close(self) -> None:
        """Closes every driver, also if one fails."""
        self.closed = True
        with contextlib.ExitStack() as closing:
            for scheme in [*self._replaced, *self._schemes.values()]:
                closing.callback(scheme.close)

    def find(self, name: str) -> Scheme:
        if self.closed:
            raise FailedPreconditionError("this Env is closed; make a new one")
        if self._to_load:
            self._load_from_environment()
        return self._schemes.get(name) or self._search(name)

    def register(self, name: str, driver: Factory | Driver, replace: bool) -> None:
        is_other_class = isinstance(driver, type) and not issubclass(driver, Driver)
        if is_other_class or not (isinstance(driver, Driver) or callable(driver)):
            raise InvalidArgumentError(f"register takes a subclass of tfvfs.Driver, not {driver!r}")
        factory: Factory = (lambda: driver) if isinstance(driver, Driver) else driver
        self._add({scheme_name(name): factory}, "env.register", replace)

    def add_plugin(self, module: ModuleType, origin: str, replace: bool) -> list[str]:
        drivers = {scheme_name(n): d for n, d in _discovery.claims(module, origin).items()}
        self._discover()
        new = {name: driver for name, driver in drivers.items() if not self._serves(name, driver)}
        self._add(new, origin, replace)
        return sorted(drivers)

    def _serves(self, name: str, driver: type[Driver]) -> bool:
        """Whether the scheme already has this driver, perhaps imported by another name."""
        scheme = self._schemes.get(name)
        try:
            current = scheme and scheme.factory()
        except StatusError:
            return False
        return current is driver or (
            isinstance(current, type) and _definition(current) == _definition(driver)
        )

    def _add(self, factories: Mapping[str, Factory], origin: str, replace: bool) -> None:
        """Adds all of a plugin's schemes, or none."""

        def scheme_for(name: str, factory: Factory) -> Scheme:
            scheme = self._new(name, origin, lambda: factory)
            scheme.check_options()
            return scheme

        new = {name: scheme_for(name, factory) for name, factory in factories.items()}
        self._discover()
        with self._lock:
            for name in new:
                holder = self._schemes.get(name)
                if holder and holder.origin not in (FSSPEC, _CONTESTED) and not replace:
                    raise AlreadyExistsError(
                        f"{name}:// is claimed twice: it is served by {holder.origin}, and "
                        f"{origin} claims it too; choose another scheme, remove one of them, or "
                        "in Python pass replace=True"
                    )
            self._put(new)

    def _discover(self) -> None:
        """Reads the entry points, which takes too long to do for a built-in scheme."""
        with self._lock:
            if self._installed is None:
                self._installed = {}
                for claim in _discovery.installed():
                    self._installed.setdefault(claim.scheme, []).append(claim)
                for name, claims in self._installed.items():
                    self._install(name, claims)
        self._load_from_environment()

    def _install(self, name: str, claims: list[_discovery.Installed]) -> None:
        origins = " and ".join(claim.origin for claim in claims)

        def refuse() -> Factory:
            raise FailedPreconditionError(
                f"{name}:// is claimed twice, by {origins}; uninstall one, or choose with "
                f"--plugin {claims[0].module} or env.load_plugin"
            )

        if name in self._mounts:
            self.problems.append(f"the plugin in {origins} is hidden by the mount {name}://")
        elif name in self._schemes:
            self.problems.append(
                f"the plugin in {origins} is refused for {name}://, which is built in; choose "
                f'another scheme, or call env.load_plugin("{claims[0].module}", replace=True)'
            )
        elif not is_scheme(name):
            self.problems.append(f"the plugin in {origins} is refused: {name!r} is not a scheme")
        elif len(claims) > 1:
            self._schemes[name] = self._new(name, _CONTESTED, refuse)
        else:
            self._schemes[name] = self._new(name, origins, claims[0].load)

    def _load_from_environment(self) -> None:
        with self._lock:
            if self._loading:  # Loading a plugin has led back here.
                return
            self._loading = True
            try:
                while self._to_load:
                    try:
                        self.add_plugin(*_discovery.import_plugin(self._to_load[0]), False)
                    except StatusError as error:
                        self.problems.append(f"TFVFS_PLUGINS: {error}")
                        logger().warning("%s", self.problems[-1])
                    del self._to_load[0]
            finally:
                self._loading = False

    def _search(self, name: str) -> Scheme:
        self._discover()
        if name not in self._schemes:
            factory = built_in_driver(name)
            if factory is None:
                raise self._unknown(name, fsspec_protocols())
            with self._lock:
                self._schemes.setdefault(name, self._new(name, FSSPEC, lambda: factory))
        return self._schemes[name]

    def _unknown(self, name: str, protocols: list[str]) -> UnimplementedError:
        known = sorted(self._schemes)
        return UnimplementedError(
            f"no driver serves {name}://{suggestion(name, [*known, *protocols])} The known schemes "
            f"are {', '.join(known)} and fsspec's protocols. To add it, pip install a tfvfs plugin "
            "or an fsspec backend for it, or load a plugin with --plugin, TFVFS_PLUGINS or "
            "env.load_plugin" + "".join(f". Note that {problem}" for problem in self.problems)
        )


def _built_in(name: str) -> Factory:
    factory = built_in_driver(name)
    assert factory is not None
    return factory


def _definition(driver: type) -> tuple[object, str]:
    file = getattr(sys.modules.get(driver.__module__), "__file__", None)
    return os.path.realpath(file) if file else driver, driver.__qualname__


class SharingRegistry(Registry):
    """Another registry's drivers, under layers of its own."""

    def __init__(
        self, owner: Registry, cache: FileCache, options: Mapping[str, object], stats: bool
    ) -> None:
        super().__init__({}, Config(), cache)
        self._owner, self._layers = owner, (self._around, options, stats)
        self._schemes, self._installed, self._to_load = {}, {}, []

    def find(self, name: str) -> Scheme:
        self.closed |= self._owner.closed
        return super().find(name)

    def _search(self, name: str) -> Scheme:
        return self._schemes.setdefault(name, self._owner.find(name).for_client(*self._layers))
