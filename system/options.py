"""The one converter of options, from text or any value to the type that is wanted."""

import contextlib
import inspect
import json
import os
import types
import typing
from typing import Any

TRUTH = {"1": True, "true": True, "yes": True, "on": True}
TRUTH |= {"0": False, "false": False, "no": False, "off": False}


class Json:
    """As a member of a union: text that parses as JSON stands for its value."""


def _members(annotation: Any) -> tuple[Any, ...]:
    union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if union else (annotation,)


def converted(annotation: Any, value: object) -> object:
    """The value in the first type of a union that takes it. ValueError if none does."""
    members = _members(annotation)
    if type(value) in members:
        return value
    for member in members:
        if typing.get_origin(member) is typing.Literal:
            if value in typing.get_args(member):
                return value
        elif member is bool:
            if str(value).lower() in TRUTH:
                return TRUTH[str(value).lower()]
        elif member in (int, float):
            with contextlib.suppress(ValueError):
                return member(str(value))
        elif member is Json:
            with contextlib.suppress(ValueError):
                return json.loads(str(value))
        elif member is str:
            if isinstance(value, str | os.PathLike):
                return os.fspath(value)
        elif isinstance(member, type) and issubclass(member, os.PathLike):
            if isinstance(value, str | os.PathLike):
                return value if inspect.isabstract(member) else typing.cast(Any, member)(value)
        elif member is not types.NoneType:
            return value  # A type that we do not know is the driver's to check.
    raise ValueError


def described(annotation: Any) -> str:
    words = {
        bool: "true or false",
        int: "a whole number",
        float: "a number, 0 or more",
        str: "text",
    }
    return " or ".join(
        "one of " + ", ".join(map(str, typing.get_args(member)))
        if typing.get_origin(member) is typing.Literal
        else words.get(member, str(member))
        for member in _members(annotation)
        if member is not types.NoneType
    )
