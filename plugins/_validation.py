"""Refuses a driver that cannot work, before it touches any data."""

import inspect

from tfvfs.filesystems import Capabilities, Driver, ObjectStoreDriver
from tfvfs.status import FailedPreconditionError

_WRITING = ("open_write", "delete", "make_dir", "remove_dir")
_METHODS = [name for name, value in vars(Driver).items() if inspect.isfunction(value)]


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
    required = [
        "stat",
        "list_page" if _defines(driver, "list_page") else "list",
        "open_read" if _defines(driver, "open_read") else "read",
    ]
    writes_at_all = any(_defines(driver, method) for method in _WRITING)
    return [*required, *_WRITING] if writes_at_all else required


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

    if not isinstance(driver.capabilities, Capabilities):
        raise refuse("set its capabilities to a tfvfs.Capabilities(...), in the class or __init__")

    required = _required(driver)
    if missing := [_usage(method) for method in required if not _defines(driver, method)]:
        raise refuse(f"a required method is missing; add {' and '.join(missing)}")
    for method in (*required, *_METHODS):
        found = getattr(driver, method)
        if not (callable(found) or method in required):  # A value of the plugin's own.
            continue
        if inspect.iscoroutinefunction(found) or inspect.isasyncgenfunction(found):
            raise refuse(
                f"its {method} is an async def, and tfvfs calls a driver from plain threads, with "
                f"no event loop; write def {_usage(method)}, and run the coroutine inside it"
            )
        if _defines(driver, method) and not _callable_as_documented(driver, method):
            raise refuse(f"its {method} cannot be called as tfvfs does; write def {_usage(method)}")
