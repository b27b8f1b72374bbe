"""What callers may pass as a URI."""

import os

from tfvfs.status import InvalidArgumentError

Uri = str | os.PathLike[str]


def uri_text(uri: Uri) -> str:
    """The URI as a string. A path object is always local."""
    if type(uri) is str:
        return uri
    if isinstance(uri, str | bytes):
        return os.fsdecode(uri)
    if not isinstance(uri, os.PathLike):
        raise _WrongType(f"a URI must be a str or a path, not {type(uri).__name__}")
    path = os.fsdecode(uri)
    return f"file://{path}" if "://" in path else path


class _WrongType(InvalidArgumentError, TypeError):
    pass
