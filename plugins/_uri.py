"""What callers may pass as a URI."""

import os
import re

from tfvfs.status import InvalidArgumentError

Uri = str | os.PathLike[str]

_ONE_SLASH = re.compile(r"(?!file:)[a-z][a-z0-9]+:/(?!/)")


def uri_text(uri: Uri) -> str:
    """The URI as a string. A path object is always local."""
    if not isinstance(uri, str | bytes | os.PathLike):
        raise _WrongType(f"a URI must be a str or a path, not {type(uri).__name__}")
    text = os.fsdecode(uri)
    if (flattened := _ONE_SLASH.match(text)) and not os.path.isdir(flattened[0]):
        raise InvalidArgumentError(
            f"{text} looks like a URI that lost a slash, as pathlib.Path does to one; pass "
            f"{flattened[0]}/... as a string, or start a local path with ./"
        )
    return f"file://{text}" if "://" in text and isinstance(uri, os.PathLike) else text


class _WrongType(InvalidArgumentError, TypeError):
    pass
