"""HTTP through libcurl, on the calling thread.

Python's ``ssl`` takes the GIL again for every 16 KiB. Here one call moves megabytes without it.
"""

import collections
import contextlib
import functools
import math
import os
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from tfvfs.filesystems import BufferBody, DriverContext, Stragglers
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
TURN_SECONDS = 0.25  # A call into libcurl ends after this long, so that Ctrl-C is noticed.
_LEAST_PROGRESS = 1024  # Before the reply's body, fewer bytes than this count as silence.
_LONGEST_READ = 16 << 20
_WANTED = r"content-\w+|transfer-encoding|etag|last-modified|server|access-control-allow-headers"
_WANTED += "|x-amz-checksum-crc32c"
_HEADER = re.compile(rf"\n({_WANTED}):[ \t]*([^\r\n]*)", re.I)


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


class Prepared(NamedTuple):
    """A PUT of the payload, or a GET if there is none. One that ``is_pinned`` reads one version."""

    origin: str
    trust: object
    target: str
    headers: list[str]
    payload: tuple[memoryview, ...] = ()
    is_pinned: bool = False


def parsed(head: str) -> tuple[int, dict[str, str]]:
    fields = {name.lower(): value.rstrip() for name, value in _HEADER.findall(head)}
    return int(head.split(None, 2)[1][:3]), fields


@dataclass(slots=True)
class Reply:
    status: int
    headers: dict[str, str]
    """Those that describe the content, by name in lower case."""
    body: "Stream"


class Connections:
    """Those of one client, by origin. Threads may share it."""

    def __init__(
        self, connect_seconds: float, silence_seconds: float, stragglers: Stragglers
    ) -> None:
        self._connect_seconds, self.silence_seconds = connect_seconds, silence_seconds
        self._stragglers = stragglers
        self._lock = threading.RLock()
        self._trust: dict[str, tuple[int, object]] = {}
        self._idle: _Idle = collections.deque(maxlen=_IDLE_CONNECTIONS)

    def inherit(self, parent: "Connections") -> None:
        """For a forked child. A bundle takes longer to parse than a request does."""
        self._trust = dict(parent._trust)

    def trust(self, ca_bundle: str | None) -> object:
        """The bundle, parsed again only if it changes. None stands for checking no certificate."""
        if ca_bundle is None:
            return None
        changed = os.stat(ca_bundle).st_mtime_ns
        with self._lock:
            if self._trust.get(ca_bundle, (None,))[0] != changed:
                from tfvfs.filesystems._drivers.s3 import libcurl

                self._trust[ca_bundle] = changed, libcurl.load_trust(os.fsencode(ca_bundle))
                self.close()
            return self._trust[ca_bundle][1]

    def exchange(self, request: Prepared, count_repeat: Callable[[], object]) -> Reply:
        try:
            return self._exchange(request, self.start(request), count_repeat)
        except _SlowLookup:
            # libcurl counts the lookup of a name as connecting. Where the first name server is
            # dead, each lookup takes 5 s.
            self._connect_seconds = max(self._connect_seconds, self.silence_seconds)
            return self._exchange(request, self.start(request, is_new=True), count_repeat)

    def _exchange(
        self, request: Prepared, connection: "Connection", count_repeat: Callable[[], object]
    ) -> Reply:
        if request.is_pinned and self._stragglers.patience() < math.inf:
            connection = self._first_to_answer(request, connection, count_repeat)
        stream = Stream(connection, self._idle, request.origin, self.silence_seconds)
        try:
            reply = Reply(*parsed(stream.head()), stream)
        except BaseException:
            stream.close()
            raise
        if request.is_pinned and reply.status < 300:
            self._stragglers.note(connection.waited())
        return reply

    def _first_to_answer(
        self, request: Prepared, first: "Connection", count_repeat: Callable[[], object]
    ) -> "Connection":
        """Sends the request again if its answer is late. A failure is no answer."""
        from tfvfs.filesystems._drivers.s3 import libcurl

        racing, winner, patience = [first], None, self._stragglers.patience()
        deadline, is_repeated = time.monotonic() + self.silence_seconds / 2, False
        try:
            while winner is None and time.monotonic() < deadline:
                for ended in libcurl.wait(racing, 0, min(patience / 4, TURN_SECONDS)):
                    if winner is None and (ended.moved() or len(racing) == 1):
                        winner = ended
                    elif winner is None:
                        racing.remove(ended)
                DriverContext.check_cancelled()
                if not (winner or is_repeated) and first.waited() > patience:
                    if not (is_repeated := self._stragglers.take_repeat()):
                        break
                    count_repeat()
                    racing.append(self.start(request))
            return (winner := winner or racing[0])
        finally:
            for connection in racing:
                if connection is not winner:
                    connection.finish()

    def start(self, request: Prepared, is_new: bool = False) -> "Connection":
        if is_new or (connection := self._take(request.origin)) is None:
            from tfvfs.filesystems._drivers.s3 import libcurl

            connection = libcurl.Connection(request.trust, self._connect_seconds)
        connection.start(request.origin + request.target, request.headers, request.payload)
        return connection

    def give_back(self, origin: str, connection: "Connection") -> None:
        connection.finish()
        self._idle.append((origin, connection))

    def _take(self, origin: str) -> "Connection | None":
        with contextlib.suppress(IndexError):
            if (entry := self._idle.pop())[0] == origin:
                return entry[1]
            self._idle.append(entry)
        for entry in reversed(self._idle.copy()):
            if entry[0] == origin:
                with contextlib.suppress(ValueError):  # Another thread may have been quicker.
                    self._idle.remove(entry)
                    return entry[1]
        return None

    def close(self) -> None:
        self._idle = collections.deque(maxlen=_IDLE_CONNECTIONS)


class Stream(BufferBody):
    """The body of a reply. Closing it gives the connection back."""

    def __init__(self, connection: "Connection", idle: _Idle, origin: str, silence: float) -> None:
        self._connection: Connection | None = connection
        self._idle, self._origin, self._silence = idle, origin, silence

    def head(self) -> str:
        return self._wait(lambda connection: connection.head(TURN_SECONDS))

    def read(self, size: int, /) -> bytes:
        size = min(size, _LONGEST_READ)
        return self._wait(lambda connection: connection.read(size, TURN_SECONDS))

    def read_into(self, view: memoryview) -> int:
        return self._wait(lambda connection: connection.read_into(view, TURN_SECONDS))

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
