"""What callers may pass as a URI."""

import os
import re
from typing import Any

from tfvfs.filesystems._paths import split_uri
from tfvfs.status import InvalidArgumentError

Uri = str | os.PathLike[str]

_ONE_SLASH = re.compile(r"(?!file:)[a-z][a-z0-9]+:/(?!/)")


def spelt_uri(path: object) -> str | None:
    """The URI that a path object spells, such as a ``UPath`` or a ``CloudPath``, if any.

    This asks for its text, since ``os.fspath`` refuses the first and downloads the second.
    """
    if isinstance(path, str | bytes) or not (
        isinstance(path, os.PathLike) or hasattr(path, "joinpath")
    ):
        return None
    text = str(path)
    return text if split_uri(text)[1] != text else None


def uri_text(uri: Uri) -> str:
    """The URI as a string. A path object means what its text means."""
    if spelt := spelt_uri(uri):
        return spelt
    if not isinstance(uri, str | bytes | os.PathLike):
        raise _WrongType(f"a URI must be a str or a path, not {type(uri).__name__}")
    text = os.fsdecode(uri)
    if (flattened := _ONE_SLASH.match(text)) and not os.path.isdir(flattened[0]):
        raise InvalidArgumentError(
            f"{text} looks like a URI that lost a slash, as pathlib.Path does to one; pass "
            f"{flattened[0]}/... as a string, or start a local path with ./"
        )
    return text


def one_or_many(uris: Any) -> list[Uri]:
    """The argument of a function that takes one URI, or any iterable of them."""
    one = isinstance(uris, str | bytes | os.PathLike) or spelt_uri(uris)
    return [uris] if one else list(uris)


class _WrongType(InvalidArgumentError, TypeError):
    pass
