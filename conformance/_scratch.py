"""The suite's own folder under the URI: making it, and leaving no trace of it."""

import contextlib
import os

from tfvfs._system import paths, scheme_of
from tfvfs.conformance._journal import describe
from tfvfs.conformance._trial import Mismatch
from tfvfs.plugins import Env
from tfvfs.status import FailedPreconditionError, NotFoundError, StatusError


class Scratch:
    """``folder`` is what the driver under test sees, and ``writable`` where it is changed."""

    def __init__(self, uri: str, mirror: str | None) -> None:
        name = f"tfvfs-conformance-{os.urandom(8).hex()}"
        self._base = mirror or uri
        self.folder = paths.join(uri, name)
        self.writable = paths.join(self._base, name)
        self.started = False
        self._new_ancestors: list[str] = []

    def create(self, env: Env) -> None:
        if env.capabilities(scheme_of(self.writable)).read_only:
            raise Mismatch(
                "a mirror (a writable URI or local folder whose files this driver serves), or an "
                "exported tree",
                "a read-only mirror" if self.folder != self.writable else "a read-only driver",
            )
        if env.path_exists(self.writable):
            raise Mismatch("nothing at a new random name", "that it exists")
        self._new_ancestors = _missing(env, self._base)
        self.started = True
        env.recursively_create_dir(self.writable)
        if env.capabilities(scheme_of(self.folder)).no_empty_directories:
            env.write_bytes(paths.join(self.writable, "keep"), b"")
        if not env.path_exists(self.folder):
            where = "" if self.folder == self.writable else " in the mirror"
            raise Mismatch(f"the directory that was just made{where}", "that it does not exist")

    def remove(self, env: Env) -> None:
        with contextlib.suppress(NotFoundError, NotADirectoryError):
            env.delete_recursively(self.writable)
        if env.path_exists(self.writable):
            left = describe(env.get_children(self.writable))
            raise Mismatch("the folder to be gone", f"{self.writable} remains, with {left}")
        for directory in self._new_ancestors:
            # Someone else may have put files there since, or another run may have removed it.
            with contextlib.suppress(FailedPreconditionError, NotFoundError):
                env.delete_dir(directory)


def _missing(env: Env, uri: str) -> list[str]:
    """The URI and those of its ancestors that do not exist, innermost first."""
    path = paths.split_uri(uri)[1]
    scheme = uri[: len(uri) - len(path)]
    missing = []
    with contextlib.suppress(StatusError):  # The caller may have no right to look above the URI.
        while path.strip("/") and not env.path_exists(scheme + path):
            missing.append(scheme + path)
            path = paths.parent(path)
    return missing
