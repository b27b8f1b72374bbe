"""Which files a model's ops may touch."""

import os
from dataclasses import dataclass

from tfvfs._system import is_inside
from tfvfs.plugins import Env, default_env
from tfvfs.status import PermissionDeniedError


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
