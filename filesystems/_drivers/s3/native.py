"""HTTP through libcurl, on the calling thread.

Python's ``ssl`` takes the GIL again for every 16 KiB. Here one call moves megabytes without it.
"""

import collections
import contextlib
import functools
import os
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from tfvfs.filesystems import BufferBody, DriverContext
from tfvfs.status import (
    DeadlineExceededError,
    FailedPreconditionError,
    StatusError,
    UnavailableError,
)

if TYPE_CHECKING:
    from tfvfs.filesystems._drivers.s3.libcurl import Connection

T = TypeVar("T")
_Idle = collections.deque[tuple[str, "Connection"]]

_LIBRARY = "libcurl.so.4"
_BAD_CERTIFICATE = 60
_NO_REWIND = 65  # libcurl wanted to send an upload again.
_TIMED_OUT = 28
_IDLE_CONNECTIONS = 96  # Over all origins. Each has up to three descriptors.
_TURN_SECONDS = 0.25  # A call into libcurl ends after this long, so that Ctrl-C is noticed.
_LEAST_PROGRESS = 1024  # Before the reply's body, fewer bytes than this count as silence.
_LONGEST_READ = 16 << 20
_HEADER = re.compile(r"\n(content-\w+|transfer-encoding|etag|last-modified):[ \t]*([^\r\n]*)", re.I)


@functools.cache
def load() -> tuple[bool, str]:
    """Whether libcurl can be used here, and its version or the reason why not."""
    try:
        from tfvfs.filesystems._drivers.s3 import libcurl
    except ImportError:
        return False, "there was no C compiler, or no Python.h, when tfvfs was installed"
    try:
        return True, libcurl.load(_LIBRARY).split()[0]
    except OSError as error:
        return False, str(error)


@functools.cache
def is_available() -> bool:
    usable, reason = load()
    if not usable:
        DriverContext.logger().warning(
            "S3 transfers go through botocore, which is slower: %s", reason
        )
    return usable


class UntrustedError(FailedPreconditionError):
    """The server's certificate was refused, so nothing was sent."""


class _SlowLookup(UnavailableError):
    """The host's name was not resolved in time, so nothing was sent."""


@dataclass(slots=True)
class Reply:
    status: int
    headers: dict[str, str]
    """Those that describe the content, by name in lower case."""
    body: "Stream"


class Connections:
    """Those of one client, by origin. Threads may share it."""

    def __init__(self, connect_seconds: float, silence_seconds: float) -> None:
        self._connect_seconds = connect_seconds
        self._silence_seconds = silence_seconds
        self._lock = threading.RLock()
        self._trust: dict[str, tuple[int, object]] = {}
        self._idle: _Idle = collections.deque(maxlen=_IDLE_CONNECTIONS)

    def trust(self, ca_bundle: str | None) -> object:
        """The bundle, parsed again only if it changes. None stands for checking no certificate."""
        from tfvfs.filesystems._drivers.s3 import libcurl

        if ca_bundle is None:
            return None
        changed = os.stat(ca_bundle).st_mtime_ns
        with self._lock:
            if self._trust.get(ca_bundle, (None,))[0] != changed:
                self._trust[ca_bundle] = changed, libcurl.load_trust(os.fsencode(ca_bundle))
                self.close()
            return self._trust[ca_bundle][1]

    def exchange(
        self,
        origin: str,
        trust: object,
        target: str,
        headers: list[str],
        payload: tuple[memoryview, ...],
    ) -> Reply:
        """A PUT of the payload, or a GET if there is none."""
        from tfvfs.filesystems._drivers.s3 import libcurl

        connection = self._take(origin) or libcurl.Connection(trust, self._connect_seconds)
        request = origin, target, headers, payload
        try:
            stream, head = self._send(connection, *request)
        except _SlowLookup:
            # libcurl counts the lookup of a name as connecting. Where the first name server is
            # dead, each lookup takes 5 s.
            self._connect_seconds = max(self._connect_seconds, self._silence_seconds)
            stream, head = self._send(libcurl.Connection(trust, self._connect_seconds), *request)
        fields = {name.lower(): value.rstrip() for name, value in _HEADER.findall(head)}
        return Reply(int(head.split(None, 2)[1][:3]), fields, stream)

    def _take(self, origin: str) -> "Connection | None":
        for entry in reversed(self._idle.copy()):
            if entry[0] == origin:
                with contextlib.suppress(ValueError):  # Another thread may have been quicker.
                    self._idle.remove(entry)
                    return entry[1]
        return None

    def _send(
        self,
        connection: "Connection",
        origin: str,
        target: str,
        headers: list[str],
        payload: tuple[memoryview, ...],
    ) -> "tuple[Stream, str]":
        connection.start(origin + target, headers, payload)
        stream = Stream(connection, self._idle, origin, self._silence_seconds)
        try:
            return stream, stream.head()
        except BaseException:
            stream.close()
            raise

    def close(self) -> None:
        self._idle = collections.deque(maxlen=_IDLE_CONNECTIONS)


class Stream(BufferBody):
    """The body of a reply. Closing it gives the connection back."""

    def __init__(self, connection: "Connection", idle: _Idle, origin: str, silence: float) -> None:
        self._connection: Connection | None = connection
        self._idle, self._origin, self._silence = idle, origin, silence

    def head(self) -> str:
        return self._wait(lambda connection: connection.head(_TURN_SECONDS))

    def read(self, size: int, /) -> bytes:
        size = min(size, _LONGEST_READ)
        return self._wait(lambda connection: connection.read(size, _TURN_SECONDS))

    def read_into(self, view: memoryview) -> int:
        return self._wait(lambda connection: connection.read_into(view, _TURN_SECONDS))

    def _wait(self, turn: "Callable[[Connection], T | None]") -> T:
        if (connection := self._connection) is None:
            raise FailedPreconditionError("the reply is closed")
        since, moved = time.monotonic(), connection.moved()
        try:
            while (result := turn(connection)) is None:
                DriverContext.check_cancelled()
                if connection.moved() >= moved + _LEAST_PROGRESS:
                    since, moved = time.monotonic(), connection.moved()
                elif time.monotonic() - since > self._silence:
                    cause = f"{self._origin} has been silent for {self._silence:g} s"
                    raise DeadlineExceededError(cause)
        except ConnectionError as error:
            raise self._failure(error) from error
        return result

    def _failure(self, error: ConnectionError) -> StatusError:
        reason = "the server closed it" if error.errno == _NO_REWIND else error.strerror
        cause = f"the connection to {self._origin} failed: {reason}"
        if error.errno == _BAD_CERTIFICATE:  # No retry will mend it.
            return UntrustedError(f"{cause} (CERTIFICATE_VERIFY_FAILED)")
        if error.errno == _TIMED_OUT and "resolv" in str(reason).lower():
            return _SlowLookup(cause)
        return UnavailableError(cause)

    def drop_connection(self) -> None:
        """In place of giving it back."""
        self._idle = collections.deque()

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.finish()
            self._idle.append((self._origin, connection))  # That drops the one longest idle.
