"""Env's three everyday calls, as functions."""

from typing import IO, TYPE_CHECKING, Any

from tfvfs._system import Uri
from tfvfs.plugins import Env, default_env

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


def open(
    uri: Uri,
    mode: str = "r",
    *,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    follow: bool = False,
    env: Env | None = None,
) -> IO[Any]:
    """An ``io`` object for a file on any scheme. See ``Env.open``."""
    return (env or default_env()).open(
        uri, mode, encoding=encoding, errors=errors, newline=newline, follow=follow
    )


def read_bytes(uri: Uri, *, env: Env | None = None) -> bytes:
    """The whole of a file's newest version."""
    return (env or default_env()).read_bytes(uri)


def write_bytes(
    uri: Uri, data: "ReadableBuffer", *, if_match: str | None = None, env: Env | None = None
) -> None:
    """Creates or replaces a file, all or nothing. See ``Env.write_bytes``."""
    condition = {} if if_match is None else {"if_match": if_match}  # For a subclass without it.
    (env or default_env()).write_bytes(uri, data, **condition)
