"""Refuses a driver that cannot work, before it touches any data."""

import inspect

from tfvfs.filesystems import Capabilities, Driver
from tfvfs.status import FailedPreconditionError

API_VERSION = 1

_READING = ("stat", "list", "read")
_WRITING = ("open_write", "delete", "make_dir", "remove_dir")
_BULK = ("list_keys", "delete_keys")
_OPTIONAL = ("rename", "copy", "open_append", "classify", "resolve", "after_fork")


def defines(driver: Driver | type[Driver], method: str) -> bool:
    found = getattr(driver, method)
    return getattr(found, "__func__", found) is not getattr(Driver, method)


def _usage(method: str) -> str:
    return f"{method}({', '.join(inspect.signature(getattr(Driver, method)).parameters)})"


def _callable_as_documented(driver: Driver | type[Driver], method: str) -> bool:
    found = inspect.getattr_static(driver, method)
    unbound = isinstance(driver, type) or method not in vars(driver)
    if not (unbound and inspect.isfunction(found)):
        return callable(getattr(driver, method))
    try:
        inspect.signature(found).bind(*inspect.signature(getattr(Driver, method)).parameters)
    except TypeError:
        return False
    return not inspect.iscoroutinefunction(found)


def validate(driver: Driver | type[Driver], origin: str) -> None:
    name = (driver if isinstance(driver, type) else type(driver)).__name__

    def refuse(problem: str) -> FailedPreconditionError:
        return FailedPreconditionError(f"the plugin {name} ({origin}) is refused: {problem}")

    version = driver.api_version
    if type(version) is not int or version != API_VERSION:
        newer = isinstance(version, int) and version > API_VERSION
        fix = "upgrade tfvfs" if newer else f"port it, and set api_version = {API_VERSION}"
        raise refuse(
            f"it is written for plugin API version {version!r}, and this tfvfs serves version "
            f"{API_VERSION}; {fix}"
        )
    if not isinstance(driver.capabilities, Capabilities):
        raise refuse("set its capabilities to a tfvfs.Capabilities(...), in the class or __init__")

    required = list(_READING)
    for group in (_WRITING, _BULK):
        if any(defines(driver, method) for method in group):
            required += group
    if missing := [_usage(method) for method in required if not defines(driver, method)]:
        raise refuse(f"a required method is missing; add {' and '.join(missing)}")
    for method in (*required, *_OPTIONAL):
        if defines(driver, method) and not _callable_as_documented(driver, method):
            raise refuse(f"its {method} cannot be called as tfvfs does; write def {_usage(method)}")
