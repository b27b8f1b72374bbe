"""Trying the places where a file may be, without taking "denied" for "missing"."""

from tfvfs.filesystems import RandomAccessFile
from tfvfs.filesystems._contract.filesystem import searching
from tfvfs.formats._paths import split
from tfvfs.plugins import Env
from tfvfs.status import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
)


class Probe:
    """One search, on one thread.

    S3 tells a role that may not list that every missing key is denied. So a denial does not end
    the search, but whoever finds nothing must call ``raise_if_denied`` before saying so.
    """

    def __init__(self, env: Env) -> None:
        self._env = env
        self._denial: PermissionDeniedError | None = None
        self._listings: dict[str, list[str]] = {}

    @property
    def denied(self) -> bool:
        return self._denial is not None

    def open(self, uri: str) -> RandomAccessFile | None:
        """The file, or None if there is no file to be seen there."""
        try:
            with searching():
                return self._env.new_random_access_file(uri)
        except (NotFoundError, FailedPreconditionError):
            return None
        except PermissionDeniedError as error:
            self._denial = self._denial or error
            folder, name = split(uri)
            # It exists, so any later candidate would be the wrong answer.
            if name in self.children(folder):
                raise
            return None

    def children(self, folder: str) -> list[str]:
        """The names that can be seen in the folder."""
        if folder not in self._listings:
            self._listings[folder] = []
            try:
                self._listings[folder] = self._env.get_children(folder or ".")
            except (NotFoundError, FailedPreconditionError):
                pass
            except InvalidArgumentError:
                # What holds the buckets cannot be listed.
                if not folder.endswith("://"):
                    raise
            except PermissionDeniedError as error:
                self._denial = self._denial or error
        return self._listings[folder]

    def may_be_directory(self, uri: str) -> bool:
        try:
            return self._env.is_directory(uri)
        except (NotFoundError, FailedPreconditionError):
            return False
        except PermissionDeniedError:
            return True

    def raise_if_denied(self, wanted: str, uri: str) -> None:
        if self._denial is not None:
            raise PermissionDeniedError(
                f"cannot tell whether there is {wanted} at {uri}: {self._denial}", filename=uri
            ) from self._denial
