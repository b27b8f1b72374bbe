"""The code of an HTTP status or of a reply that lacks a part, for every driver that speaks HTTP."""

from typing import Any

from tfvfs.status import Code, FailedPreconditionError

_STATUSES = {
    301: Code.FAILED_PRECONDITION,
    400: Code.INVALID_ARGUMENT,
    401: Code.UNAUTHENTICATED,
    403: Code.PERMISSION_DENIED,
    404: Code.NOT_FOUND,
    405: Code.UNIMPLEMENTED,
    407: Code.UNAUTHENTICATED,
    408: Code.DEADLINE_EXCEEDED,
    409: Code.FAILED_PRECONDITION,
    410: Code.NOT_FOUND,
    412: Code.ABORTED,
    413: Code.RESOURCE_EXHAUSTED,
    414: Code.INVALID_ARGUMENT,
    416: Code.OUT_OF_RANGE,
    423: Code.UNAVAILABLE,  # WebDAV: locked.
    429: Code.UNAVAILABLE,
    451: Code.PERMISSION_DENIED,
    501: Code.UNIMPLEMENTED,
    507: Code.RESOURCE_EXHAUSTED,
}


def status_code(status: int) -> Code:
    return _STATUSES.get(status, Code.UNAVAILABLE if status >= 500 else Code.UNKNOWN)


def required_field(service: str, reply: Any, name: str) -> Any:
    """A part of a reply that the service always gives."""
    if reply.get(name) is None:
        cause = f"the server's reply has no {name}, which {service} always gives"
        raise FailedPreconditionError(cause)
    return reply[name]
