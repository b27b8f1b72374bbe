"""Which files a model's ops may touch."""

import os
import re
from dataclasses import dataclass

from tfvfs._system import split_uri
from tfvfs.formats._internal import anchored
from tfvfs.plugins import Env, default_env
from tfvfs.status import PermissionDeniedError

_CLIMBS = re.compile(r"(\A|[/\\])(\.|%2e){2}([/\\]|\Z)|\0|::", re.IGNORECASE)


@dataclass(frozen=True)
class FileAccess:
    """An ``Env``, and the folders open to ops. A model's own folder is only for reading."""

    given_env: Env | None = None
    home: str | None = None
    allowed: tuple[str, ...] | None = None
    """Folders to read and write in; None for anywhere."""

    @property
    def env(self) -> Env:
        return default_env() if self.given_env is None else self.given_env

    def readable(self, path: bytes | str) -> str:
        return self._checked(path, "read", () if self.home is None else (self.home,))

    def writable(self, path: bytes | str) -> str:
        return self._checked(path, "write", ())

    def _checked(self, path: bytes | str, verb: str, also: tuple[str, ...]) -> str:
        uri = os.fsdecode(path)
        if self.allowed is None or any(is_inside(uri, root) for root in (*also, *self.allowed)):
            return uri
        raise PermissionDeniedError(
            f"the model may not {verb} {uri!r}; to allow that, load it with that folder in allow=",
            filename=uri,
        )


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
