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
    """Opens a file on any scheme, as the built-in ``open`` does a local one.

    The mode is r, w, a or x, with b for bytes. Text is UTF-8 unless ``encoding`` says otherwise. A
    reader keeps the version that it opened, unless it is to ``follow`` a growing file. With "w" and
    "x" the file appears whole when it is closed, and not at all if the ``with`` block raises.

        with tfvfs.open("s3://bucket/notes.txt", "w") as file:
            file.write("hello")

    Raises a ``StatusError``, such as ``NotFoundError``, which is also a ``FileNotFoundError``.
    """
    return (env or default_env()).open(
        uri, mode, encoding=encoding, errors=errors, newline=newline, follow=follow
    )


def read_bytes(uri: Uri, *, env: Env | None = None) -> bytes:
    """The whole of a file's newest version. It is downloaded only if the cache lacks that version.

    Raises NOT_FOUND if it is missing, and FAILED_PRECONDITION for a directory.
    """
    return (env or default_env()).read_bytes(uri)


def write_bytes(
    uri: Uri, data: "ReadableBuffer", *, if_match: str | None = None, env: Env | None = None
) -> None:
    """Creates or replaces a file. Others see the old content or the new, never a part.

    With ``if_match``, it replaces only the version that has this signature, as ``Env.stat`` gave
    it, and otherwise raises ABORTED. That is UNIMPLEMENTED on a store that cannot check it.
    """
    (env or default_env()).write_bytes(uri, data, if_match=if_match)
