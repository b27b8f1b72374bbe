"""Env: the schemes, their options and one cache, behind every operation on files."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from types import ModuleType
from typing import Any, Self

from tfvfs._system import Uri, paths, process, scheme_name, uri_text, user_cache_folder
from tfvfs.cache import CacheConfig
from tfvfs.cache._internal import FileCache
from tfvfs.filesystems import Driver
from tfvfs.filesystems._internal import Client, FileSystem
from tfvfs.monitoring._internal import others_snapshot
from tfvfs.plugins._config import Config, inheriting, read_config
from tfvfs.plugins._discovery import import_plugin
from tfvfs.plugins._options import masked, place_of
from tfvfs.plugins._pickling import SetupSteps, unpack
from tfvfs.plugins._registry import Registry, SharingRegistry
from tfvfs.plugins._scheme import Scheme, Settings
from tfvfs.status import FailedPreconditionError, InvalidArgumentError


class Env(Client):
    """The entry to every store: it holds the schemes, their options and one cache.

        with tfvfs.Env(options={"s3": {"endpoint_url": "https://minio.example.com"}}) as env:
            data = env.read_bytes("s3://bucket/key")

    ``options`` has the settings of each scheme, and over those the settings of any one bucket, as
    ``"s3://bucket"``. A method that takes a scheme takes a URI too, for the settings of its bucket.
    Without ``cache``, the variables ``TFVFS_CACHE_*`` apply.
    Threads may share an Env, it goes on working in a forked child, and it pickles as its
    settings.

    Every failure is a ``StatusError``, and the methods name its code. A path with a file among its
    ancestors is FAILED_PRECONDITION, ahead of NOT_FOUND. Denied access or a store that cannot be
    reached is never reported as "missing" or "empty".
    """

    def __init__(
        self,
        cache: CacheConfig | None = None,
        options: Mapping[str, Mapping[str, object]] | None = None,
        *,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        if not isinstance(cache, CacheConfig | None):
            raise InvalidArgumentError("cache takes a CacheConfig; its max_bytes=0 turns it off")
        self._cache = FileCache(cache, clock)
        self._registry = Registry(options or {}, config := read_config(), self._cache)
        options = {name: dict(one) for name, one in (options or {}).items()}
        self._setup = SetupSteps(cache, options, config)
        self._made_by: Callable[[], Env] | None = None

    @contextlib.contextmanager
    def standing_in(self) -> Iterator[None]:
        """For pickles that are stored. In this block any Env pickles with no settings, and so with
        no secret, and such a pickle gives this Env. Elsewhere it gives the default one."""
        token = _standing_in.set(self)
        try:
            yield
        finally:
            _standing_in.reset(token)

    def __reduce__(self) -> tuple[Any, ...]:
        if _standing_in.get() is not None:
            return stored_env, ()
        if self._made_by is not None:
            return self._made_by, ()
        if self is _default.env and not self._setup.steps:
            return default_env, ()
        return unpack, self._setup.packed(self)

    def __dask_tokenize__(self) -> object:
        return "tfvfs.Env", self._setup.identify(self)

    def _route(self, uri: Uri) -> tuple[FileSystem, str]:
        text = uri_text(uri)
        name, path = paths.split_uri(text)
        return self._registry.find(name).at(path).filesystem(), text

    def _scheme(self, place: str) -> Scheme:
        """By its name, or by a URI, whose bucket may have options of its own."""
        return self._registry.find(scheme_name(place)).at(place.partition("://")[2])

    def _unaliased(self, uri: str) -> str:
        name, path = paths.split_uri(uri)
        scheme = self._registry.find(name).at(path)
        if (place := scheme.place) is None or not scheme.is_an_alias():
            return uri
        path = scheme.filesystem().path(uri)
        return f"{place.scheme}://{paths.under(place.folder, path) if place.folder else path}"

    def _own_folder(self) -> str | os.PathLike[str]:
        return self._cache.config.disk_dir or user_cache_folder()

    def close(self) -> None:
        """Closes the drivers' connections and empties the cache in memory. Close files first:
        any later call on a URI is FAILED_PRECONDITION. Closing again does nothing."""
        self._cache.flush()
        self._registry.close()

    @property
    def closed(self) -> bool:
        """Whether ``close`` has been called."""
        return self._registry.closed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def new_client(
        self, cache: CacheConfig | None = None, *, strict: bool | None = None, stats: bool = False
    ) -> "Env":
        """Another client of the same stores: it shares these drivers, and has its own cache.

        ``strict`` overrides that option of every scheme. With ``stats``, it shares the counts.
        """
        with inheriting(Config()):
            client = Env(cache or CacheConfig())
        options = {} if strict is None else {"strict": strict}
        client._registry = SharingRegistry(self._registry, client._cache, options, stats)
        client._made_by = functools.partial(self.new_client, cache, strict=strict, stats=stats)
        return client

    def with_options(self, scheme: str, **options: object) -> "Env":
        """A new Env that is set up as this one was, but for these options of one scheme and of all
        its buckets. It has drivers of its own, except for those that were registered as objects."""
        if self._made_by is not None:
            raise FailedPreconditionError("a client shares its drivers; ask the Env that made it")
        env: Env = self._setup.repeated(
            type(self), lambda env, name: env._registry.borrow(self._registry.find(name))
        )
        name, bucket = place_of(scheme)
        buckets = [] if bucket else env._registry.find(name).buckets()
        for place in (scheme, *(f"{name}://{one}" for one in buckets)):
            for key, value in (env._scheme(place).displaced_by(options) | options).items():
                env.set_configuration(place, key, value)
        return env

    # Schemes.

    def register(
        self, scheme: str, driver: Callable[..., Driver] | Driver, *, replace: bool = False
    ) -> None:
        """Serves ``scheme`` with a Driver subclass (built on first use), factory or instance.

        ALREADY_EXISTS if the scheme is taken, unless ``replace``.
        """
        self._registry.register(scheme, driver, replace)
        self._setup.note("register", scheme, driver)

    def mount(self, scheme: str, uri: Uri, *, read_only: bool = False, **options: object) -> None:
        """Gives a scheme to a place: after ``mount("data", "s3://bucket/team")``, ``data://x`` is
        ``s3://bucket/team/x``. ``options`` lie over those of the place's own scheme.

        ALREADY_EXISTS if the scheme is taken, unless by another mount.
        """
        name, path = paths.split_uri(text := uri_text(uri))
        if not text:
            raise InvalidArgumentError('the place is empty; the working directory is "."')
        text = os.path.join(os.getcwd(), path) if name == "file" else text
        self._registry.find(name)
        self._registry.mount(scheme_name(scheme), text, read_only, Settings(options), True)
        self._setup.note("mount", scheme, text, {**options, "read_only": read_only})

    def load_plugin(self, plugin: ModuleType | Uri, *, replace: bool = False) -> list[str]:
        """Registers the drivers of a module, a module's name or a ``.py`` file, and returns their
        schemes. It takes all of them or none. Loading a plugin again does nothing."""
        module, origin = import_plugin(plugin)
        schemes = self._registry.add_plugin(module, origin, replace)
        self._setup.note("plugin", module)
        return schemes

    def schemes(self) -> list[str]:
        """The schemes, sorted: built in, installed or registered, and fsspec's once used."""
        return [scheme.name for scheme in self._registry.all()]

    def reader_id(self, scheme: str) -> str:
        """A hash that stands for the scheme's credentials, as far as settings show them."""
        return self._scheme(scheme).reader_id()

    def get_configuration(self, scheme: str, key: str | None = None) -> Any:
        """One option of a scheme (NOT_FOUND if unknown), or a dict of all with secrets masked."""
        found = self._scheme(scheme)
        if key is not None:
            return found.option(key)
        values = found.configuration().items()
        return {name: masked(name, value) for name, value in values}

    def set_configuration(self, scheme: str, key: str, value: object) -> None:
        """Sets an option (NOT_FOUND if unknown) for later calls. Open files are not affected."""
        name, bucket = place_of(scheme)
        found = self._registry.find(name)
        (found.add_bucket(bucket, Settings()) if bucket else found).configure(key, value)
        self._setup.note("configure", f"{name}://{bucket}" if bucket else name, key, value)

    def flush_caches(self) -> None:
        """Forgets every block and signature in memory. What is on disk is checked at each open."""
        self._cache.flush()

    @property
    def cache_config(self) -> CacheConfig:
        """The settings of the cache, whether they were given or come from the environment."""
        return self._cache.config

    def as_fsspec(self) -> Any:
        """This Env as an fsspec filesystem, whose paths are our URIs."""
        from tfvfs.plugins._fsspec_view.filesystem import View

        return View(self)

    def stats(self) -> dict[str, Any]:
        """A snapshot: ``"cache"`` counts blocks, ``"schemes"`` each driver's calls and bytes."""
        schemes = {scheme.name: scheme.metrics.snapshot() for scheme in self._registry.in_use()}
        return {"cache": self._cache.snapshot(), "schemes": schemes, "metrics": others_snapshot()}


_standing_in = ContextVar[Env | None]("standing_in", default=None)


def stored_env() -> Env:
    """Stored pickles name this function, so it stays where it is."""
    return _standing_in.get() or default_env()


class _Default:
    def __init__(self) -> None:
        self.env: Env | None = None
        self.reset_lock()
        process.after_fork(self, _Default.reset_lock)

    def reset_lock(self) -> None:
        self.lock = threading.RLock()


_default = _Default()


def default_env() -> Env:
    """The Env that every function uses unless it is given ``env=``. One for the process."""
    if _default.env is None or _default.env.closed:
        with _default.lock:
            if _default.env is None or _default.env.closed:
                _default.env = Env()
    return _default.env
