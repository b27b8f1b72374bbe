"""What was tested, so that a report cannot be taken for that of another release."""

import contextlib
import functools
import hashlib
import inspect
import platform
import sys
from importlib import metadata

import tfvfs
from tfvfs.filesystems import Driver


def versions(driver: Driver | None, origin: str) -> dict[str, str]:
    """``origin`` is where the registry has found the driver."""
    found = {"tfvfs": _our_version(), "python": platform.python_version()}
    if driver is None:
        return found
    kind = type(driver)
    return found | {"driver": kind.__qualname__, "plugin": _release(kind, origin)}


@functools.cache
def _our_version() -> str:
    return tfvfs.__version__


_packages = functools.cache(metadata.packages_distributions)


def _release(kind: type[Driver], origin: str) -> str:
    if origin.startswith("package "):
        return origin.removeprefix("package ")
    top = kind.__module__.partition(".")[0]
    if top == "tfvfs":
        return f"built into tfvfs {_our_version()}"
    source = inspect.getmodulename(path := _source_file(kind)) or top
    if version := getattr(sys.modules.get(top), "__version__", None):
        return f"{source if top.startswith('_') else top} {version}"
    with contextlib.suppress(LookupError, metadata.PackageNotFoundError):
        package = _packages()[top][0]
        return f"{package} {metadata.version(package)}"
    with contextlib.suppress(OSError), open(path, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        return f"{source}, which has no version; its SHA-256 is {digest}"
    return f"{source}, which has no version"


def _source_file(kind: type) -> str:
    return getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
