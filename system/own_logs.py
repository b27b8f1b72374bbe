"""Lets a program's log be a file of ours.

A handler holds its lock while it writes. If that write logs, as botocore does, the record comes
back to the same handler: in this thread in the middle of the write, and in a transfer thread that
then waits for the lock while the write waits for it. So a handler that writes to a URI gets a
filter, which runs before the lock is taken. It holds back what is logged inside a storage call,
and passes it on ahead of the next ordinary record.
"""

import atexit
import collections
import contextlib
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_HELD = 1000
_DEBUG = 10

_in_storage = ContextVar("in_storage", default=False)
_passing_on = ContextVar("passing_on", default=False)


def as_storage_call(call: Callable[..., T], *arguments: Any) -> T:
    """Makes a call during which no record may reach a log that is itself a file of ours."""
    # logging lists its handlers only in this private place. Without it, the root's are covered.
    if logging := sys.modules.get("logging"):
        known = getattr(logging, "_handlerList", None)
        handlers = logging.root.handlers if known is None else [one() for one in known[:]]
        if ours := [handler for handler in handlers if _writes_through_us(handler)]:
            # A QueueHandler may be what feeds them.
            for handler in ours + [handler for handler in handlers if hasattr(handler, "queue")]:
                if not any(type(one) is _Hold for one in handler.filters):
                    handler.addFilter(_Hold(handler))
    token = _in_storage.set(True)
    try:
        return call(*arguments)
    finally:
        _in_storage.reset(token)


def _writes_through_us(handler: Any) -> bool:
    """Its stream has a URI for a name, or it is the handler that makes this very call."""
    if (lock := getattr(handler, "lock", None)) is None:  # Such as a library's NullHandler.
        return False
    is_owned = getattr(lock, "_is_owned", None)
    name = getattr(getattr(handler, "stream", None), "name", "")
    return bool(is_owned and is_owned()) or "://" in str(name)


class _Hold:
    def __init__(self, handler: Any) -> None:
        self._handler = handler
        self._records: collections.deque[Any] = collections.deque(maxlen=_HELD)
        atexit.register(self._at_exit)

    def filter(self, record: Any) -> bool:
        if not _in_storage.get():
            self._pass_on()
            return True
        # Writing a record down must not make ever more of them.
        if record.levelno > _DEBUG and not _passing_on.get():
            self._records.append(record)
        return False

    def _pass_on(self) -> None:
        if self._records and not _passing_on.get():
            token = _passing_on.set(True)
            try:
                with self._handler.lock or contextlib.nullcontext():
                    for _ in range(len(self._records)):
                        self._handler.handle(self._records.popleft())
            finally:
                _passing_on.reset(token)

    def _at_exit(self) -> None:
        if not getattr(getattr(self._handler, "stream", None), "closed", False):
            self._pass_on()
