"""Words a failure, so that it names the operation and the URI, and no secret."""

import contextlib
from collections.abc import Sequence
from types import TracebackType

from tfvfs._system import redact
from tfvfs.filesystems._toolkit import classified
from tfvfs.status import StatusError, UnimplementedError
from tfvfs.status._internal import reworded

fast_path = contextlib.suppress(UnimplementedError)
"""Goes on after the block if the driver has no such fast path."""


class Operation:
    """A context in which every failure comes out as ``"<name> <uri>: <cause>"``."""

    __slots__ = ("_name", "_secrets", "_target", "uri")

    def __init__(self, secrets: Sequence[str], name: str, uri: str, target: str = "") -> None:
        self._secrets = secrets
        self._name = name
        self._target = target
        self.uri = uri

    def named(self, name: str) -> "Operation":
        return Operation(self._secrets, name, self.uri)

    def failure(self, error: Exception) -> StatusError:
        """A driver's errors have their codes already. Any other, such as a MemoryError, is ours."""
        status = classified(error)
        if status.operation is None:
            subject = f"{self.uri} to {self._target}" if self._target else self.uri or '""'
            message, filename = f"{self._name} {subject}: {status}", self.uri
        elif any(secret in f"{status} {status.filename}" for secret in self._secrets):
            message, filename = status.message, status.filename  # Another Env has worded it.
        else:
            return status
        filename = filename and redact(filename, self._secrets)
        worded = reworded(status, redact(message, self._secrets), filename)
        worded.operation = status.operation or self._name
        return worded

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is not None and isinstance(error, Exception):
            failure = self.failure(error)
            try:
                if failure is not error:
                    raise failure from failure.__cause__
            finally:
                del failure, error  # A cycle through this frame would keep the caller's alive.
