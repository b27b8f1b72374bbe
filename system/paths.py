"""Taking URIs and paths apart, and what callers may pass as one. No character is decoded."""

import functools
import os
import posixpath
import re
import stat
import unicodedata
from collections.abc import Iterable
from typing import Any

from tfvfs.status import InvalidArgumentError

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+._-]*")
_CLIMBS = re.compile(r"(\A|[/\\])(\.|%2e){2}([/\\]|\Z)|\0|::", re.IGNORECASE)


@functools.lru_cache(256)
def is_scheme(text: str) -> bool:
    return _SCHEME.fullmatch(text) is not None


def split_uri(uri: str) -> tuple[str, str]:
    """The scheme in lower case, and all that follows ``://``. A bare path has scheme ``file``."""
    scheme, separator, rest = uri.partition("://")
    if not separator or not is_scheme(scheme):
        return "file", uri
    scheme = scheme.lower()
    if scheme == "file" and rest.startswith("localhost/"):
        rest = rest.removeprefix("localhost")
    return scheme, rest


def clean(path: str) -> str:
    """The path without ``.``, ``..``, or a doubled or trailing ``/``."""
    cleaned = posixpath.normpath(path) if path else ""
    return cleaned[1:] if cleaned.startswith("//") else cleaned


def parent(path: str) -> str:
    """The directory that holds ``path``. A root is its own parent."""
    head, separator, _ = (path.rstrip("/") or path).rpartition("/")
    return head.rstrip("/") or separator


def join(directory: str, name: str) -> str:
    return directory + name if not directory or directory.endswith("/") else f"{directory}/{name}"


Uri = str | os.PathLike[str]

VIEW = "tfvfs://"
"""What fsspec needs before one of our URIs."""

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
    if type(uri) is str and (
        ":" not in uri or ("://" in uri[:12] and ":/" not in uri.partition("://")[0])
    ):
        return uri
    if spelt := spelt_uri(uri):
        return spelt.removeprefix(VIEW)
    if not isinstance(uri, str | bytes | os.PathLike):
        raise _WrongType(f"a URI must be a str or a path, not {type(uri).__name__}")
    text = os.fsdecode(uri)
    if (flattened := _ONE_SLASH.match(text)) and not os.path.isdir(flattened[0]):
        raise InvalidArgumentError(
            f"{text} looks like a URI that lost a slash, as pathlib.Path does to one; pass "
            f"{flattened[0]}/... as a string, or start a local path with ./"
        )
    return text


def given(uri: Uri) -> str:
    """A caller's URI. An empty one is more likely an unset variable than the working directory."""
    if not (text := uri_text(uri)):
        raise InvalidArgumentError('the path is empty; the working directory is "."', filename=text)
    return text


def anchored(uri: str) -> str:
    """A URI that means the same after the working directory changes."""
    return uri if split_uri(uri)[1] != uri or os.path.isabs(uri) else os.path.join(os.getcwd(), uri)


def is_inside(uri: str, folder: str) -> bool:
    (scheme, path), (home_scheme, home) = split_uri(anchored(uri)), split_uri(anchored(folder))
    if scheme != home_scheme or "\0" in path:
        return False
    if scheme == "file":
        # A link in a model's folder can lead anywhere.
        path, home = os.path.realpath(path), os.path.realpath(home)
        return path == home or path.startswith(os.path.join(home, ""))
    home = home.removesuffix("/") + "/"
    return (path + "/").startswith(home) and not _CLIMBS.search(path[len(home) :])


def is_many(value: object) -> bool:
    """Whether an argument is a collection of names, and not one name."""
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | os.PathLike)


def one_or_many(uris: Any) -> list[Uri]:
    """The argument of a function that takes one URI, or any iterable of them."""
    one = isinstance(uris, str | bytes | os.PathLike) or spelt_uri(uris)
    return [uris] if one else list(uris)


class _WrongType(InvalidArgumentError, TypeError):
    pass


def loosely(path: str) -> str:
    """The same for all the spellings that some store takes for one path."""
    return unicodedata.normalize("NFC", clean("/" + path)).casefold()


def without_final_slash(uri: str) -> str:
    """A root keeps its slash."""
    path = split_uri(uri)[1]
    return uri.rstrip("/") if path.strip("/") else uri


def under(folder: str, name: str) -> str:
    """``name`` as it stands, even if it starts with a slash. An empty one is the folder."""
    return join(without_final_slash(folder), name) if name else folder


def is_plain(name: str, empty_parts: bool) -> bool:
    """Whether a write of ``name`` under a folder cannot land anywhere else."""
    # Some object stores, and proxies in front of others, resolve dots and backslashes too.
    parts = name.split("/")
    climbs = ".." in name.replace("\\", "/").split("/")
    return not climbs and "." not in parts and (empty_parts or "" not in parts)


def scheme_name(text: str) -> str:
    name = text.partition("://")[0].lower()
    if not is_scheme(name):
        raise InvalidArgumentError(
            f"{name!r} is not a scheme: use a letter, then letters, digits or + - . _"
        )
    return name


def scheme_of(uri: str) -> str:
    return split_uri(uri)[0]


def place_for_options(uri: str) -> str:
    """What to ask an Env about in place of the scheme, since a bucket may have its own options."""
    return "://".join(split_uri(uri))


def escape(text: str) -> str:
    """The pattern that matches this text alone."""
    return re.sub(r"([*?\[\\])", r"\\\1", text)


def user_cache_folder() -> str:
    """For a user with no home that can be written, as in a container, it is a temporary one."""
    for cache in (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")):
        folder = nearest = os.path.join(cache, "tfvfs")
        while os.path.isabs(folder) and not os.path.lexists(nearest):
            nearest = os.path.dirname(nearest)
        if os.path.isabs(folder) and os.path.isdir(nearest) and _can_write_in(nearest):
            return folder
    import tempfile

    folder = os.path.join(tempfile.gettempdir(), f"tfvfs-{os.getuid()}")
    try:
        make_private(folder)
    except OSError:  # Another user has taken the name.
        return tempfile.mkdtemp(prefix="tfvfs-")
    return folder


def _can_write_in(folder: str) -> bool:
    # Root passes the test of the mode everywhere, even in /proc.
    return os.access(folder, os.W_OK | os.X_OK) and os.statvfs(folder).f_blocks > 0


def make_private(path: str) -> None:
    os.makedirs(path, 0o700, exist_ok=True)
    found = os.lstat(path)
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode):
        raise PermissionError(f"{path} is not a folder of this user's")
    if found.st_mode & 0o077:
        os.chmod(path, 0o700)
