"""A scheme's options: which exist, where their values come from, and their types."""

import contextlib
import inspect
import os
import re
import typing
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tfvfs._system import converted, described, redact, scheme_name
from tfvfs.filesystems._internal import RunningDriver
from tfvfs.status import InvalidArgumentError

REQUIRED = inspect.Parameter.empty

_SECRET = re.compile(
    "secret|token|password|passphrase|credential|connection_string|authorization|cookie"
    "|^(proxy_)?auth$|(^|[_-]|api)key$"
)
# Each of these is a way to log in, to S3 or to Azure.
_LOGINS = {
    *("access_key_id", "profile", "anonymous", "anon", "account_key", "sas_token"),
    *("connection_string", "credential", "client_secret"),
}


@dataclass(frozen=True)
class Option:
    annotation: Any
    default: Any


STACK_OPTIONS = {
    "strict": Option(bool, False),
    "retry_budget": Option(float, RunningDriver.DEFAULT_BUDGET),
}
"""Every scheme has these. They set up the layers, and the driver never sees them."""


CONDITIONS = Option(Literal["auto", "ignored"], "auto")
"""Every scheme has this too. A driver that has an option of that name is given its value."""


def is_secret(key: str) -> bool:
    return _SECRET.search(key.lower()) is not None


def displaced_by(values: Mapping[str, object]) -> set[str]:
    """The options that no longer apply under these. A login replaces the whole of another."""
    if any(values.get(key) for key in _LOGINS):
        return {*_LOGINS, "secret_access_key", "session_token"} - values.keys()
    return set()


def overlaid(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    displaced = displaced_by(over)
    return {key: value for key, value in under.items() if key not in displaced} | dict(over)


def masked(key: str, value: object) -> object:
    if value and is_secret(key):
        return "***"
    if isinstance(value, Mapping):
        return {name: masked(str(name), inner) for name, inner in value.items()}
    return redact(value) if isinstance(value, str) else value


def suggestion(word: str, known: Iterable[str]) -> str:
    import difflib

    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f"; did you mean {close[0]}?" if close else "."


def bucket_of(path: str) -> str:
    """The first part of a path. An access point's ARN is one part."""
    first, _, rest = path.partition("/")
    if first.startswith("arn:") and first.endswith(":accesspoint"):
        return f"{first}/{rest.partition('/')[0]}"
    return first


def place_of(key: str) -> tuple[str, str]:
    """The scheme and the bucket, or "", that options are given for."""
    path = key.partition("://")[2].rstrip("/")
    if path != bucket_of(path):
        raise InvalidArgumentError(
            f"options are for a scheme or for a whole bucket, as in {scheme_name(key)}://"
            f"{bucket_of(path) or 'bucket'}, and not for {redact(key)}"
        )
    return scheme_name(key), path


def variable_prefix(scheme: str) -> str:
    return f"TFVFS_{re.sub(r'[^A-Z0-9]', '_', scheme.upper())}_"


class Schema:
    """The options of one scheme: the keyword parameters of its driver's factory."""

    def __init__(self, scheme: str, factory: Callable[..., object]) -> None:
        self.scheme = scheme
        self.options = dict(STACK_OPTIONS)
        self.takes_scheme = False
        self.takes_any = False
        signature = inspect.signature(factory)
        with contextlib.suppress(Exception):  # Annotations may name what only a checker imports.
            signature = inspect.signature(factory, eval_str=True)
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                self.takes_any = True
            elif name == "scheme":
                self.takes_scheme = True
            elif name in STACK_OPTIONS:
                raise InvalidArgumentError(f"every scheme has the option {name}; rename yours")
            elif parameter.kind is not parameter.VAR_POSITIONAL:
                annotation, default = parameter.annotation, parameter.default
                if annotation is REQUIRED:
                    annotation = type(default) if type(default) in (bool, int, float) else Any
                self.options[name] = Option(annotation, default)
        self._takes_conditions = "conditions" in self.options
        self.options.setdefault("conditions", CONDITIONS)

    def is_for_the_driver(self, key: str) -> bool:
        return key not in STACK_OPTIONS and (key != "conditions" or self._takes_conditions)

    def unknown(self, key: str, spelt: str = "") -> str:
        return (
            f"{self.scheme}:// has no option {spelt or key}{suggestion(key, self.options)} "
            f"Its options are {', '.join(sorted(self.options))}"
        )

    def checked(self, key: str, value: object, spelt: str = "") -> object:
        """The value in the option's type; text is converted."""
        if key not in self.options:
            if self.takes_any:
                return value
            raise InvalidArgumentError(self.unknown(key, spelt))
        annotation = self.options[key].annotation
        try:
            if value is None and self.options[key].default is None:
                return None
            value = converted(annotation, value)
            if key == "retry_budget" and not typing.cast(float, value) >= 0:
                raise ValueError
            return value
        except ValueError:
            shown = "" if is_secret(key) else f", not {value!r}"
            raise InvalidArgumentError(
                f"the option {spelt or key} of {self.scheme}:// takes "
                f"{described(annotation)}{shown}"
            ) from None

    def from_environment(self, other_schemes: Iterable[str]) -> dict[str, object]:
        prefix = variable_prefix(self.scheme)
        longer = [p for p in map(variable_prefix, other_schemes) if len(p) > len(prefix)]
        values = {}
        for variable, text in os.environ.items():
            if variable.startswith(prefix) and text:
                key = variable.removeprefix(prefix).lower()
                key = next((name for name in self.options if name.lower() == key), key)
                if key in self.options or not variable.startswith((*longer, "TFVFS_CACHE_")):
                    values[key] = self.checked(key, text, variable)
        return values

    def require_complete(self, values: Mapping[str, object]) -> None:
        for key, option in self.options.items():
            if option.default is REQUIRED and key not in values:
                raise InvalidArgumentError(
                    f"{self.scheme}:// needs the option {key}; set it in Env(options=...) or as "
                    f"{variable_prefix(self.scheme)}{key.upper()}"
                )
