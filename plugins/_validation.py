"""Refuses a driver that cannot work, before it touches any data."""

import inspect

from tfvfs.filesystems import Capabilities, Driver, ObjectStoreDriver
from tfvfs.status import FailedPreconditionError

API_VERSION = 2

_WRITING = ("open_write", "delete", "make_dir", "remove_dir")
_BULK = ("list_keys", "delete_keys")
_OPTIONAL = ("rename", "copy", "open_append", "classify", "resolve", "store_id", "after_fork")
_VERSION_2 = (
    *("attach", "close", "list_page", "walk_page", "stat_link", "is_directory", "open_read"),
    *("open_in_place", "delete_version", "rename_dir", "is_root", "same_file", "server"),
    *("honours", "promote", "access_rights", "restrict_directory", "checks_transfers"),
    *("download_checker", "open_like"),
)


def _base(driver: Driver | type[Driver]) -> type[Driver]:
    cls = driver if isinstance(driver, type) else type(driver)
    return ObjectStoreDriver if issubclass(cls, ObjectStoreDriver) else Driver


def _defines(driver: Driver | type[Driver], method: str) -> bool:
    found = getattr(driver, method)
    return getattr(found, "__func__", found) is not getattr(_base(driver), method)


def writes(driver: Driver | type[Driver]) -> bool:
    return _defines(driver, "open_write") or (
        _base(driver) is not Driver and _defines(driver, "put")
    )


def _required(driver: Driver | type[Driver]) -> list[str]:
    if _base(driver) is not Driver:
        changes = writes(driver) or _defines(driver, "delete")
        creating = "open_write" if _defines(driver, "open_write") else "put"
        return ["head", "list_objects", "get", *((creating, "delete") if changes else ())]
    modern = driver.api_version > 1
    required = [
        "stat",
        "list_page" if modern and _defines(driver, "list_page") else "list",
        "open_read" if modern and _defines(driver, "open_read") else "read",
    ]
    for group in (_WRITING,) if modern else (_WRITING, _BULK):
        if any(_defines(driver, method) for method in group):
            required += group
    return required


def _parameters(method: str) -> list[str]:
    return list(inspect.signature(getattr(ObjectStoreDriver, method)).parameters)


def _usage(method: str) -> str:
    return f"{method}({', '.join(_parameters(method))})"


def _callable_as_documented(driver: Driver | type[Driver], method: str) -> bool:
    found = inspect.getattr_static(driver, method)
    unbound = isinstance(driver, type) or method not in vars(driver)
    if not (unbound and inspect.isfunction(found)):
        return callable(getattr(driver, method))
    try:
        inspect.signature(found).bind(*_parameters(method))
    except TypeError:
        return False
    return True


def validate(driver: Driver | type[Driver], origin: str) -> None:
    name = (driver if isinstance(driver, type) else type(driver)).__name__

    def refuse(problem: str) -> FailedPreconditionError:
        return FailedPreconditionError(f"the plugin {name} ({origin}) is refused: {problem}")

    version = driver.api_version
    if type(version) is not int or not 1 <= version <= API_VERSION:
        newer = isinstance(version, int) and version > API_VERSION
        fix = "upgrade tfvfs" if newer else f"port it, and set api_version = {API_VERSION}"
        raise refuse(
            f"it is written for plugin API version {version!r}, and this tfvfs serves versions 1 "
            f"and {API_VERSION}; {fix}"
        )
    if not isinstance(driver.capabilities, Capabilities):
        raise refuse("set its capabilities to a tfvfs.Capabilities(...), in the class or __init__")

    required = _required(driver)
    if missing := [_usage(method) for method in required if not _defines(driver, method)]:
        raise refuse(f"a required method is missing; add {' and '.join(missing)}")
    for method in (*required, *_OPTIONAL, *(_VERSION_2 if version > 1 else ())):
        found = getattr(driver, method)
        if inspect.iscoroutinefunction(found) or inspect.isasyncgenfunction(found):
            raise refuse(
                f"its {method} is an async def, and tfvfs calls a driver from plain threads, with "
                f"no event loop; write def {_usage(method)}, and run the coroutine inside it"
            )
        if _defines(driver, method) and not _callable_as_documented(driver, method):
            raise refuse(f"its {method} cannot be called as tfvfs does; write def {_usage(method)}")
