"""The registry: which driver serves each scheme."""

import threading
from collections.abc import Callable, Mapping

from tfvfs.cache._layer import FileCache
from tfvfs.filesystems import Driver, _process
from tfvfs.filesystems._local.driver import LocalDriver
from tfvfs.filesystems._memory import MemoryDriver
from tfvfs.filesystems._paths import is_scheme
from tfvfs.plugins._options import suggestion
from tfvfs.plugins._scheme import Factory, Scheme
from tfvfs.status import AlreadyExistsError, InvalidArgumentError, UnimplementedError


def _s3() -> Factory:
    from tfvfs.filesystems._s3.driver import S3Driver

    return S3Driver


_BUILT_IN: dict[str, Callable[[], Factory]] = {
    "file": lambda: LocalDriver,
    "memory": lambda: MemoryDriver,
    "s3": _s3,
}


def scheme_name(text: str) -> str:
    name = text.partition("://")[0].lower()
    if not is_scheme(name):
        raise InvalidArgumentError(
            f"{name!r} is not a scheme: use a letter, then letters, digits or + - . _"
        )
    return name


class Registry:
    """Threads may share it."""

    def __init__(self, options: Mapping[str, Mapping[str, object]], cache: FileCache) -> None:
        for name, values in options.items():
            if not isinstance(values, Mapping):
                raise InvalidArgumentError(
                    f'options are given by scheme, as in {{"s3": {{"{name}": ...}}}}'
                )
        self._options = {scheme_name(name): dict(values) for name, values in options.items()}
        self._cache = cache
        self._reset_lock()
        _process.after_fork(self, Registry._reset_lock)
        self._schemes = {
            name: self._new(name, "built in", load) for name, load in _BUILT_IN.items()
        }
        for name in self._options.keys() & self._schemes.keys():
            self._schemes[name].check_options()

    def _reset_lock(self) -> None:
        self._lock = threading.RLock()

    def _new(self, name: str, origin: str, load: Callable[[], Factory]) -> Scheme:
        return Scheme(name, origin, load, self._options.get(name, {}), self._cache, self.names)

    def names(self) -> list[str]:
        return sorted(self._schemes)

    def in_use(self) -> list[Scheme]:
        return [scheme for _, scheme in sorted(self._schemes.items()) if scheme.in_use()]

    def register(self, name: str, driver: Factory | Driver, replace: bool) -> None:
        name = scheme_name(name)
        if not isinstance(driver, Driver) and not callable(driver):
            raise InvalidArgumentError(f"register takes a subclass of tfvfs.Driver, not {driver!r}")
        factory: Factory = (lambda: driver) if isinstance(driver, Driver) else driver
        scheme = self._new(name, "registered", lambda: factory)
        with self._lock:
            if name in self._schemes and not replace:
                raise AlreadyExistsError(
                    f"{name}:// is taken ({self._schemes[name].origin}); pass replace=True to "
                    "take it over"
                )
            self._schemes[name] = scheme

    def find(self, name: str) -> Scheme:
        scheme = self._schemes.get(name)
        if scheme is None:
            raise UnimplementedError(
                f"no driver serves {name}://{suggestion(name, self.names())} The known schemes "
                f"are {', '.join(self.names())}; add one with env.register"
            )
        return scheme
