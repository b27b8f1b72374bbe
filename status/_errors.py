"""One exception class for each failing code, each also the built-in that Python code catches."""

import errno as errnos
from typing import Any, ClassVar

from tfvfs.status._codes import Code

# Messages quote names from files and buckets, and end up on terminals.
_ESCAPES = {
    code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"
}


class StatusError(Exception):
    """A failure with a TensorFlow status code.

    ``code`` is its ``Code``, and ``message`` its text. ``filename`` is the URI that it concerns,
    if any. ``undeleted_files`` and ``undeleted_dirs`` are what a failed ``delete_recursively``
    left behind, and 0 on any other error. ``operation`` names the call of an Env that has failed,
    and ``tries`` counts its attempts if it gave up retrying.
    """

    code: ClassVar[Code] = Code.UNKNOWN
    _default_errno: ClassVar[int | None] = None

    errno: int | None
    filename: Any
    undeleted_files = 0
    undeleted_dirs = 0
    operation: str | None = None
    tries = 0

    def __init__(
        self, message: str = "", *, filename: str | None = None, errno: int | None = None
    ) -> None:
        message = str(message).translate(_ESCAPES)
        super().__init__(message)
        self.message = message
        self.strerror: str | None = message
        self.filename = filename
        self.errno = self._default_errno if errno is None else errno

    @property
    def error_code(self) -> int:
        """The code's number."""
        return int(self.code)

    def __str__(self) -> str:
        return self.message

    def __reduce__(self) -> tuple[Any, ...]:
        # OSError keeps these two outside __dict__, and would pickle them as arguments.
        state = {**self.__dict__, "errno": self.errno, "filename": self.filename}
        return type(self), (self.message,), state


class CancelledError(StatusError):
    """The caller, or the end of the process, stopped the operation."""

    code = Code.CANCELLED
    _default_errno = errnos.ECANCELED


class UnknownError(StatusError, OSError):
    """The backend failed in a way that its driver could not classify."""

    code = Code.UNKNOWN
    _default_errno = errnos.EIO


class InvalidArgumentError(StatusError, ValueError):
    """The request is wrong whatever the state of the store."""

    code = Code.INVALID_ARGUMENT
    _default_errno = errnos.EINVAL


class DeadlineExceededError(StatusError, TimeoutError):
    """The backend did not answer in time."""

    code = Code.DEADLINE_EXCEEDED
    _default_errno = errnos.ETIMEDOUT


class NotFoundError(StatusError, FileNotFoundError):
    """Nothing has that name."""

    code = Code.NOT_FOUND
    _default_errno = errnos.ENOENT


class AlreadyExistsError(StatusError, FileExistsError):
    """Something already has that name."""

    code = Code.ALREADY_EXISTS
    _default_errno = errnos.EEXIST


class PermissionDeniedError(StatusError, PermissionError):
    """The caller may not do that."""

    code = Code.PERMISSION_DENIED
    _default_errno = errnos.EACCES


class ResourceExhaustedError(StatusError, OSError):
    """Space, a quota or memory ran out."""

    code = Code.RESOURCE_EXHAUSTED
    _default_errno = errnos.ENOSPC


class FailedPreconditionError(StatusError, OSError):
    """The store is not in the state that the operation needs."""

    code = Code.FAILED_PRECONDITION
    _default_errno = errnos.EINVAL


class AbortedError(StatusError, OSError):
    """Another client changed the file during the operation. Open it again to go on."""

    code = Code.ABORTED
    _default_errno = errnos.ESTALE


class OutOfRangeError(StatusError, EOFError):
    """A read went past the end of the file. ``data`` holds the bytes that were there."""

    code = Code.OUT_OF_RANGE
    data = b""


class UnimplementedError(StatusError, NotImplementedError):
    """The scheme or the operation is not supported."""

    code = Code.UNIMPLEMENTED
    _default_errno = errnos.ENOSYS


class InternalError(StatusError, RuntimeError):
    """tfvfs or a driver broke one of its own invariants."""

    code = Code.INTERNAL


class UnavailableError(StatusError, ConnectionError):
    """The backend cannot be reached, or keeps failing. Trying later may work."""

    code = Code.UNAVAILABLE
    _default_errno = errnos.EHOSTUNREACH


class DataLossError(StatusError, OSError):
    """The stored bytes are damaged or cut short."""

    code = Code.DATA_LOSS
    _default_errno = errnos.EIO


class UnauthenticatedError(StatusError, PermissionError):
    """The credentials are missing, wrong or expired."""

    code = Code.UNAUTHENTICATED
    _default_errno = errnos.EACCES


_CLASSES = {cls.code: cls for cls in StatusError.__subclasses__()}


class IsDirectoryError(FailedPreconditionError, IsADirectoryError):
    """A file was needed and a directory is there."""

    _default_errno = errnos.EISDIR


class NotDirectoryError(FailedPreconditionError, NotADirectoryError):
    """A directory was needed and a file is there."""

    _default_errno = errnos.ENOTDIR


def error_class(code: int) -> type[StatusError]:
    """The exception class of a failing code."""
    if code not in _CLASSES:
        raise InvalidArgumentError(f"{code!r} is not the code of a failure; those are 1 to 16")
    return _CLASSES[Code(code)]
