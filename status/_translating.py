"""The codes of Python's own exceptions, and an error with another message."""

import errno

from tfvfs.status._codes import Code
from tfvfs.status._errors import NotDirectoryError, NotFoundError, StatusError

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


def builtin_code(error: BaseException) -> Code | None:
    """The code of one of Python's own exceptions."""
    for classes, code in _BUILTIN_CODES:
        if isinstance(error, classes):
            return code
    return _ERRNO_CODES.get(error.errno) if isinstance(error, OSError) else None


def reworded(error: StatusError, message: str, filename: str | None = None) -> StatusError:
    """A copy of the error with another message. Threads may share the original."""
    cls = next(c for c in type(error).__mro__ if c.__module__ == StatusError.__module__)
    copy: StatusError = cls(message, filename=filename, errno=error.errno)
    vars(copy).update({k: v for k, v in vars(error).items() if k not in vars(copy)})
    copy.__cause__ = error.__cause__
    return copy.with_traceback(error.__traceback__)


ABSENT = (NotFoundError, NotDirectoryError)
"""The failures that mean that nothing is at a path. No other one is ever taken for that."""
