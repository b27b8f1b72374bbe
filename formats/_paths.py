"""URIs as text: their scheme, their folder, and the names under them."""

import os
import re

from tfvfs._system import scheme_of, split_uri
from tfvfs.plugins import Env
from tfvfs.status import NotFoundError

_MAX_LISTED = 6


def has_scheme(uri: str) -> bool:
    return split_uri(uri)[1] != uri


def is_top_level(uri: str) -> bool:
    """Whether it is a scheme and a single name, which may be a bucket."""
    return has_scheme(uri) and "/" not in uri.partition("://")[2]


def split(uri: str) -> tuple[str, str]:
    """The folder, with its final separator, and the name."""
    cut = uri.rfind("/") if has_scheme(uri) else max(uri.rfind("/"), uri.rfind(os.sep))
    return uri[: cut + 1], uri[cut + 1 :]


def join(folder: str, relative: str) -> str:
    """The URI of ``relative`` under ``folder``."""
    uri = folder
    for name in relative.split("/"):
        # Only the operating system knows where a local ".." leads; other stores take it literally.
        if name == ".." and scheme_of(uri) != "file" and not is_top_level(uri.removesuffix("/")):
            uri = split(uri.removesuffix("/"))[0]
        elif name not in ("", "."):
            uri += name if not uri or uri.endswith("/") else "/" + name
    return uri


def create_parent(uri: str, env: Env) -> None:
    folder = split(uri)[0]
    if not folder or folder.endswith("://"):
        return
    if not env.needs_directories(uri):
        # The file will make its folder. Only a file in that folder's place is worth an error.
        try:
            if env.is_directory(folder):
                return
        except NotFoundError:
            return
    env.recursively_create_dir(folder)


def numeric_order(name: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def shown(name: str) -> str:
    return name if name.isprintable() else repr(name)


def listed(names: list[str]) -> str:
    """The last few, as part of a message."""
    some = [shown(name) for name in names[-_MAX_LISTED:]]
    if len(names) > _MAX_LISTED:
        some.append(f"{len(names) - _MAX_LISTED} more")
    return " and ".join(filter(None, [", ".join(some[:-1]), some[-1]]))
