"""Makes a backend's storage options the options of its scheme."""

import contextlib
import difflib
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from tfvfs.filesystems import Driver, DriverContext
from tfvfs.filesystems._drivers.fsspec.instances import Instances
from tfvfs.status import InvalidArgumentError

DEFAULT_TIMEOUT = 20.0

_RESERVED = {"self", "scheme", "strict", "retry_budget", "loop", "asynchronous"}
_NUMERIC = re.compile(r"(^|_)(port|timeout|size|concurrency|retries)$")
_VERBATIM = re.compile("password|passphrase|secret|(^|_)key$")


class BackendDriver(Driver):
    """A driver that is built from an fsspec class and its storage options."""

    _instances: Instances

    open_ended: ClassVar[bool] = True
    """The backend may hand options on to code whose parameters we cannot see."""

    def __init__(self, protocol: str, backend: Any, options: dict[str, Any]) -> None:
        raise NotImplementedError

    def close(self) -> None:
        self._instances.close()

    @classmethod
    def option_takers(cls, backend: Any) -> Iterable[Callable[..., object]]:
        """The functions whose parameters are the options. The first to name one describes it."""
        return [vars(c)["__init__"] for c in backend.__mro__[:-1] if "__init__" in vars(c)]


def timeout_option(timeout: float = DEFAULT_TIMEOUT) -> float:
    """Seconds of silence after which a request has failed."""
    if not isinstance(timeout, int | float) or not timeout > 0:
        raise InvalidArgumentError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    return timeout


def factory(protocol: str, backend: Any, driver: type[BackendDriver]) -> Callable[..., Driver]:
    known: dict[str, inspect.Parameter] = {}
    open_ended = False
    for index, function in enumerate(driver.option_takers(backend)):
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                open_ended = open_ended or (driver.open_ended and index == 0)
            elif parameter.kind is not parameter.VAR_POSITIONAL and name not in _RESERVED:
                known.setdefault(name, parameter)

    def build(**given: object) -> Driver:
        options = {key: _value(protocol, known, key, value) for key, value in given.items()}
        return driver(protocol, backend, options)

    # None is required, since a URL may supply it, and none is typed, since backends take more
    # kinds of value than their defaults show.
    keyword, rest = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.VAR_KEYWORD
    parameters = [
        inspect.Parameter(name, keyword, default=_plain(parameter.default), annotation=Any)
        for name, parameter in known.items()
    ]
    if open_ended:
        parameters.append(inspect.Parameter("_others", rest))
    vars(build)["__signature__"] = inspect.Signature(parameters)
    return build


def _plain(default: object) -> object:
    return default if isinstance(default, str | int | float) else None


def _value(protocol: str, known: Mapping[str, inspect.Parameter], key: str, value: Any) -> object:
    parameter = known.get(key)
    # A backend that takes any option would drop a misspelt one without a word.
    if parameter is None and (close := difflib.get_close_matches(key, known, 1, 0.85)):
        raise InvalidArgumentError(f"{protocol}:// has no option {key}; did you mean {close[0]}?")
    if not isinstance(value, str):
        return value
    kinds = set()
    if parameter is not None:
        kinds = {type(parameter.default).__name__, *re.findall(r"\w+", str(parameter.annotation))}
    if "bool" in kinds:
        with contextlib.suppress(ValueError):
            return DriverContext.convert_option(bool, value)
    if "str" in kinds or _VERBATIM.search(key):
        return value
    if value.lower() in ("true", "false"):
        return DriverContext.convert_option(bool, value)
    if kinds & {"int", "float"} or _NUMERIC.search(key) or value.startswith(("{", "[")):
        return DriverContext.convert_option(None, value)
    return value
