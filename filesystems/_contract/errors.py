"""Turns whatever a backend raises into a StatusError that names the operation and the URI."""

import contextlib
import errno
from collections.abc import Iterator
from types import TracebackType
from typing import Protocol

from tfvfs._system.secrets import redact
from tfvfs.status import Code, StatusError, error_class
from tfvfs.status._errors import IsDirectoryError, NotDirectoryError

_ERRNO_CODES = {
    getattr(errno, name): code
    for code, names in {
        Code.NOT_FOUND: "ENOENT",
        Code.ALREADY_EXISTS: "EEXIST",
        Code.PERMISSION_DENIED: "EACCES EPERM EROFS",
        Code.RESOURCE_EXHAUSTED: "ENOSPC EDQUOT EFBIG EMFILE ENFILE ENOMEM EMLINK",
        Code.FAILED_PRECONDITION: "EISDIR ENOTDIR ENOTEMPTY ELOOP EBUSY ETXTBSY EBADF ESPIPE ENXIO",
        Code.INVALID_ARGUMENT: "EINVAL ENAMETOOLONG EILSEQ",
        Code.UNIMPLEMENTED: "ENOSYS ENOTSUP EXDEV",
        Code.UNAVAILABLE: "EAGAIN ENETDOWN ENETUNREACH EHOSTDOWN EHOSTUNREACH ENOTCONN",
        Code.ABORTED: "ESTALE",
    }.items()
    for name in names.split()
    if hasattr(errno, name)
}

_BUILTIN_CODES = (
    (FileNotFoundError, Code.NOT_FOUND),
    (FileExistsError, Code.ALREADY_EXISTS),
    (PermissionError, Code.PERMISSION_DENIED),
    ((IsADirectoryError, NotADirectoryError), Code.FAILED_PRECONDITION),
    (TimeoutError, Code.DEADLINE_EXCEEDED),
    (ConnectionError, Code.UNAVAILABLE),
    (MemoryError, Code.RESOURCE_EXHAUSTED),
    (NotImplementedError, Code.UNIMPLEMENTED),
    (UnicodeEncodeError, Code.INVALID_ARGUMENT),
)


class Classifier(Protocol):
    _secrets: tuple[str, ...]

    def classify(self, error: Exception) -> Code | None: ...


def builtin_code(error: BaseException) -> Code | None:
    """The code of one of Python's own exceptions."""
    for classes, code in _BUILTIN_CODES:
        if isinstance(error, classes):
            return code
    return _ERRNO_CODES.get(error.errno) if isinstance(error, OSError) else None


def as_status(driver: Classifier, error: Exception) -> StatusError:
    """The error as the driver classifies it, with the original as its cause."""
    if isinstance(error, StatusError):
        return error
    code = driver.classify(error) or builtin_code(error) or Code.UNKNOWN
    cls = error_class(code)
    if code is Code.FAILED_PRECONDITION and isinstance(error, IsADirectoryError):
        cls = IsDirectoryError
    elif code is Code.FAILED_PRECONDITION and isinstance(error, NotADirectoryError):
        cls = NotDirectoryError
    if isinstance(error, OSError) and error.strerror:
        status = cls(error.strerror, errno=error.errno)
    else:
        status = cls(f"{type(error).__name__}: {error}".removesuffix(": "))
    status.__cause__ = error
    return status


@contextlib.contextmanager
def fast_path(driver: Classifier) -> Iterator[None]:
    """Goes on after the block if the driver has no such fast path."""
    try:
        yield
    except Exception as error:
        if as_status(driver, error).code is not Code.UNIMPLEMENTED:
            raise


def reworded(error: StatusError, message: str, filename: str | None = None) -> StatusError:
    """A copy of the error with another message. Threads may share the original."""
    cls = next(c for c in type(error).__mro__ if c.__module__ == StatusError.__module__)
    copy: StatusError = cls(message, filename=filename, errno=error.errno)
    vars(copy).update({k: v for k, v in vars(error).items() if k not in vars(copy)})
    copy.__cause__ = error.__cause__
    return copy.with_traceback(error.__traceback__)


class Operation:
    """A context in which every failure comes out as ``"<name> <uri>: <cause>"``."""

    __slots__ = ("_driver", "_name", "_target", "uri")

    def __init__(self, driver: Classifier, name: str, uri: str, target: str = "") -> None:
        self._driver = driver
        self._name = name
        self._target = target
        self.uri = uri

    def named(self, name: str) -> "Operation":
        return Operation(self._driver, name, self.uri)

    def failure(self, error: Exception) -> StatusError:
        status = as_status(self._driver, error)
        if getattr(status, "_labelled", False):
            return status
        subject = f"{self.uri} to {self._target}" if self._target else self.uri or '""'
        message = redact(f"{self._name} {subject}: {status}", self._driver._secrets)
        labelled = reworded(status, message, redact(self.uri))
        vars(labelled)["_labelled"] = True
        return labelled

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, Exception):
            failure = self.failure(error)
            if failure is not error:
                raise failure from failure.__cause__
