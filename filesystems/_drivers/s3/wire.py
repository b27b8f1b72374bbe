"""One HTTP exchange, on a connection that is borrowed from botocore's urllib3 pool.

urllib3 connects, checks certificates and drops dead connections. Only the plainest reply is parsed
here, so that its body can go from the socket straight to its place. ``http.client`` takes the rest.
"""

import contextlib
import http.client
import io
import re
import ssl
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfvfs._system import stopping
from tfvfs.filesystems._driver import BufferBody

_FIRST_READ = 16 << 10
_LONGEST_READ = 64 << 10  # recv allocates all that it is asked for, and TLS gives 16 KiB of it.
_LONGEST_SEND = 1 << 20
_LONGEST_REFUSAL = 1 << 20
_PLAIN = (b"HTTP/1.1 206 ", b"HTTP/1.1 200 ", b"HTTP/1.1 304 ")
_HEADER = re.compile(r"\r\n([\w-]+):[ \t]*([^\r\n]*)")


@dataclass(slots=True)
class Reply:
    status: int
    headers: dict[str, str]
    """By name in lower case."""
    body: "Stream | bytes | None"
    """Bytes for a refusal. None for a success whose length is not stated: that is left unread."""


class Stream(BufferBody):
    """What arrives on a connection. Closing it gives the connection back."""

    def __init__(self, pool: Any) -> None:
        self._pool = pool
        self._connection = pool._get_conn()
        self._early = b""  # Came with the head.
        self._left = 1 << 62
        self._reusable = False
        self._failure: OSError | None = None

    def exchange(self, head: bytes, payload: Sequence[memoryview] = ()) -> Reply:
        try:
            self._send(head, payload)
            self._early = self._socket.recv(_FIRST_READ)
            return self._plain_reply() or self._other_reply()
        except BaseException as error:
            self._reusable = False
            self.close()
            if isinstance(error, OSError) and not isinstance(error, ssl.SSLCertVerificationError):
                raise self._worded(error) from error
            raise

    def _worded(self, error: OSError) -> OSError:
        """A failure of the network, whatever the socket calls it."""
        kind = TimeoutError if isinstance(error, TimeoutError) else ConnectionError
        return kind(f"the connection to {self._pool.host}:{self._pool.port} failed: {error}")

    def _send(self, head: bytes, payload: Sequence[memoryview]) -> None:
        connection, timeout = self._connection, self._pool.timeout
        if connection.sock is None:
            connection.timeout = timeout.connect_timeout
            connection.connect()
        self._socket = connection.sock
        if self._socket.gettimeout() != timeout.read_timeout:
            self._socket.settimeout(timeout.read_timeout)
        self._socket.sendall(head)
        # A server may refuse and hang up before it has the whole payload. Its reply says why.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            for piece in payload:
                while piece:  # The timeout of sendall would be for the whole piece.
                    stopping.check()
                    piece = piece[self._socket.send(piece[:_LONGEST_SEND]) :]

    def _plain_reply(self) -> Reply | None:
        head, complete, rest = self._early.partition(b"\r\n\r\n")
        if not complete or not head.startswith(_PLAIN):
            return None
        lines = _HEADER.findall(head.decode("latin-1"))
        headers = {name.lower(): value.rstrip() for name, value in lines}
        status, stated = int(head[9:12]), headers.get("content-length", "")
        if (
            len(lines) != head.count(b"\n")
            or head.lower().count(b"\ncontent-length:") > 1
            or "transfer-encoding" in headers
            or not (status == 304 or stated.isdecimal())
        ):
            return None
        self._early, self._left = rest, 0 if status == 304 else int(stated)
        self._reusable = "close" not in headers.get("connection", "").lower()
        return Reply(status, headers, self)

    def _other_reply(self) -> Reply:
        incoming = _Incoming(self, time.monotonic() + self._pool.timeout.read_timeout)
        response = http.client.HTTPResponse(incoming)  # type: ignore[arg-type]
        response.begin()
        headers = {name.lower(): value for name, value in response.getheaders()}
        lengths = response.headers.get_all("content-length")
        if response.status < 300 and lengths == [str(response.length)] and response.length:
            self._early = response.fp.peek() + self._early
            self._left, self._reusable = response.length, not response.will_close
            return Reply(response.status, headers, self)
        body = response.read(_LONGEST_REFUSAL) if response.status >= 300 else None
        self._left, self._reusable = 0, response.isclosed() and not response.will_close
        self.close()
        return Reply(response.status, headers, body)

    def read(self, size: int, /) -> bytes:
        size = min(size, self._left)
        if not size:
            return b""
        if self._early:
            data, self._early = self._early[:size], self._early[size:]
        else:
            try:
                data = self._socket.recv(min(size, _LONGEST_READ))
            except OSError as error:
                raise self._worded(error) from error
        self._left -= len(data)
        return data

    def read_into(self, view: memoryview) -> int:
        """Fills ``view``, unless the reply ends or fails first, or takes over a second."""
        if self._failure is not None:
            raise self._failure
        size, done = min(len(view), self._left), 0
        if self._early:
            early = self.read(size)
            view[: (done := len(early))] = early
        deadline = time.monotonic() + 1
        try:
            while done < size and (count := self._socket.recv_into(view[done:size])):
                done += count
                self._left -= count
                if done < size and time.monotonic() > deadline:
                    break
        except OSError as error:
            self._failure = self._worded(error)
            if not done:  # Otherwise it waits for the next call, so that those bytes count.
                raise self._failure from error
        return done

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is None:
            return
        if self._left or self._early or not self._reusable:
            connection.close()
        self._left = 0
        self._pool._put_conn(connection)


class _Incoming(io.RawIOBase):
    """A stream from its first byte, as the socket that ``http.client`` expects."""

    def __init__(self, stream: Stream, deadline: float) -> None:
        self._stream = stream
        self._deadline = deadline

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self, _FIRST_READ)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        if time.monotonic() > self._deadline:
            raise TimeoutError("the head of the reply arrives too slowly")
        data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
