"""Turns whatever a backend raises into a StatusError that names the operation and the URI."""

import contextlib
import errno
from collections.abc import Iterator, Sequence
from types import TracebackType
from typing import Protocol

from tfvfs._system import redact
from tfvfs.status import Code, StatusError, error_class
from tfvfs.status._internal import IsDirectoryError, NotDirectoryError, builtin_code, reworded


class Classifier(Protocol):
    def classify(self, error: Exception) -> Code | None: ...


def _is(error: Exception, kind: type[OSError], number: int) -> bool:
    """A library's own subclass of OSError tells its kind by the number alone."""
    return isinstance(error, kind) or (isinstance(error, OSError) and error.errno == number)


def as_status(driver: Classifier, error: Exception) -> StatusError:
    """The error as the driver classifies it, with the original as its cause."""
    if isinstance(error, StatusError):
        return error
    code = driver.classify(error) or builtin_code(error) or Code.UNKNOWN
    cls = error_class(code)
    if code is Code.FAILED_PRECONDITION and _is(error, IsADirectoryError, errno.EISDIR):
        cls = IsDirectoryError
    elif code is Code.FAILED_PRECONDITION and _is(error, NotADirectoryError, errno.ENOTDIR):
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


class Operation:
    """A context in which every failure comes out as ``"<name> <uri>: <cause>"``."""

    __slots__ = ("_driver", "_name", "_secrets", "_target", "uri")

    def __init__(
        self, driver: Classifier, secrets: Sequence[str], name: str, uri: str, target: str = ""
    ) -> None:
        self._secrets = secrets
        self._driver = driver
        self._name = name
        self._target = target
        self.uri = uri

    def named(self, name: str) -> "Operation":
        return Operation(self._driver, self._secrets, name, self.uri)

    def failure(self, error: Exception) -> StatusError:
        status = as_status(self._driver, error)
        if not getattr(status, "_labelled", False):
            subject = f"{self.uri} to {self._target}" if self._target else self.uri or '""'
            message, filename = f"{self._name} {subject}: {status}", self.uri
        elif any(secret in f"{status} {status.filename}" for secret in self._secrets):
            message, filename = status.message, status.filename  # Another Env has worded it.
        else:
            return status
        filename = filename and redact(filename, self._secrets)
        labelled = reworded(status, redact(message, self._secrets), filename)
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
