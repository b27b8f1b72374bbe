"""Finding plugins: entry points, modules and ``.py`` files."""

import importlib.util
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import TypeVar

from tfvfs._system import Uri, redact, uri_text
from tfvfs.filesystems import Driver
from tfvfs.plugins._scheme import Factory
from tfvfs.status import FailedPreconditionError, NotFoundError

T = TypeVar("T")

GROUP = "tfvfs.plugins"
SOURCE = "_tfvfs_source"


@dataclass(frozen=True)
class Installed:
    """A package's claim to a scheme. Nothing of the package is imported until ``load``."""

    scheme: str
    origin: str
    module: str
    load: Callable[[], Factory]


def installed() -> list[Installed]:
    from importlib import metadata

    def describe(point: metadata.EntryPoint) -> Installed:
        package = f"{point.dist.name} {point.dist.version}" if point.dist else point.value
        scheme, origin = point.name.lower(), f"package {package}"

        def load() -> Factory:
            target = _imported(origin, point.load)
            if isinstance(target, ModuleType):
                target = claims(target, origin).get(scheme)
            if not callable(target):
                raise FailedPreconditionError(
                    f"the plugin in {origin} is refused: {point.value} has no driver for "
                    f"{scheme}://; point the entry at one, as in {scheme} = module:MyDriver"
                )
            factory: Factory = target
            return factory

        return Installed(scheme, origin, point.value.partition(":")[0].strip(), load)

    found = []
    seen = set()
    for distribution in metadata.distributions():
        try:
            points = [describe(point) for point in distribution.entry_points.select(group=GROUP)]
            # The same package may lie on sys.path twice; the first is the one that is imported.
            if points and (name := distribution.name.lower().replace("_", "-")) not in seen:
                seen.add(name)
                found += points
        except Exception:  # Damaged metadata of one package must not hide the others.
            continue
    return found


def from_environment() -> list[str]:
    listed = os.environ.get("TFVFS_PLUGINS", "").replace(os.pathsep, ",").split(",")
    return [name.strip() for name in listed if name.strip()]


def import_plugin(source: ModuleType | Uri) -> tuple[ModuleType, str]:
    """The module, and where it came from."""
    if isinstance(source, ModuleType):
        return source, f"module {source.__name__}"
    text = uri_text(source)
    if isinstance(source, str) and not text.endswith(".py") and os.sep not in text:
        origin = f"module {text}"
        return _imported(origin, lambda: _import_module(text)), origin
    path = os.path.realpath(os.path.expanduser(text))
    if not os.path.isfile(path):
        raise NotFoundError(f"no plugin at {text}; give a .py file, or a module's name")
    origin = f"file {path}"
    return _imported(origin, lambda: _import_file(path)), origin


def claims(module: ModuleType, origin: str) -> dict[str, type[Driver]]:
    """The module's drivers, by the schemes that they list."""
    drivers = [
        value
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Driver) and vars(value).get("schemes")
    ]
    # A driver that is only imported, to build on, is not this plugin's.
    package = module.__name__.partition(".")[0]
    drivers = [d for d in drivers if d.__module__.partition(".")[0] == package] or drivers
    if not drivers:
        raise FailedPreconditionError(
            f"the plugin in {origin} is refused: it serves no scheme; give a subclass of "
            'tfvfs.Driver the attribute schemes = ("name",)'
        )
    found: dict[str, type[Driver]] = {}
    for driver in drivers:
        for scheme in [driver.schemes] if isinstance(driver.schemes, str) else driver.schemes:
            if (other := found.setdefault(str(scheme).lower(), driver)) is not driver:
                raise FailedPreconditionError(
                    f"the plugin in {origin} is refused: {other.__name__} and {driver.__name__} "
                    f"both claim {scheme}://; rename the scheme in one"
                )
    return found


class _NotInstalled(NotFoundError):
    pass


def _import_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise _NotInstalled(
            f"no plugin module {name} is installed; install it, or give the path of its .py file"
        ) from None


def _import_file(path: str) -> ModuleType:
    """Runs the file once for the process, under a name that shadows no real module."""
    import hashlib

    name = f"_tfvfs_plugin_{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}"
    with open(path, "rb") as file:
        return run_source(name, path, file.read())


def run_source(name: str, path: str, source: bytes) -> ModuleType:
    """The module keeps its source, so that it can go to a machine that lacks the file."""
    if name not in sys.modules:
        spec = ModuleSpec(name, SourceFileLoader(name, path), origin=path)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        vars(module).update({"__file__": path, SOURCE: (path, source)})
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _imported(origin: str, load: Callable[[], T]) -> T:
    try:
        return load()
    except _NotInstalled:
        raise
    except (Exception, SystemExit) as error:
        absent = error.name if isinstance(error, ModuleNotFoundError) else None
        fix = f"install {absent}" if absent else "mend or remove the plugin"
        cause = redact(f"{type(error).__name__}: {error}")
        raise FailedPreconditionError(
            f"the plugin in {origin} failed to import: {cause}; {fix}"
        ) from error
