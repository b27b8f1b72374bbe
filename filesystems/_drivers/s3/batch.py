"""Many GETs on the calling thread. Whatever is unusual is left for the ordinary path."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfvfs.filesystems import DriverContext, Stragglers
from tfvfs.filesystems._drivers.s3.messages import Response
from tfvfs.filesystems._drivers.s3.native import TURN_SECONDS, Connections, Prepared, parsed

if TYPE_CHECKING:
    from tfvfs.filesystems._drivers.s3.libcurl import Connection

_AT_ONCE = 64
_FIRST_CONNECTIONS = 32  # Each costs a handshake, so more are opened only for a long batch.
_LONGEST_EXTRA = 64 << 10
_LONGEST_SILENCE = 3  # The ordinary path has the patience for a slow link.


@dataclass(slots=True)
class _Flight:
    number: int
    request: Prepared
    began: float
    is_repeated: bool = False


class Batch:
    """``prepare(number)`` signs a request, or gives None. ``longest`` bounds each reply's body."""

    def __init__(
        self,
        connections: Connections,
        stragglers: Stragglers,
        prepare: Callable[[int], Prepared | None],
        count: int,
        longest: int,
    ) -> None:
        self._connections, self._stragglers, self._prepare = connections, stragglers, prepare
        self._longest = longest + _LONGEST_EXTRA
        self._waiting = list(reversed(range(count)))
        self._width = _AT_ONCE if count >= 4 * _FIRST_CONNECTIONS else _FIRST_CONNECTIONS
        self._flights: dict[Connection, _Flight] = {}
        self._replies: list[Response | None] = [None] * count

    def run(self) -> list[Response | None]:
        from tfvfs.filesystems._drivers.s3 import libcurl

        looked = time.monotonic()
        try:
            while self._fill():
                pause = min(self._stragglers.patience() / 4, TURN_SECONDS)
                for connection in libcurl.wait(list(self._flights), self._longest, pause):
                    if connection in self._flights:
                        self._land(connection)
                if time.monotonic() - looked >= pause:
                    DriverContext.check_cancelled()
                    self._look_for_the_late(looked := time.monotonic())
        finally:
            for connection in list(self._flights):
                self._drop(connection)
        return self._replies

    def _fill(self) -> bool:
        while self._waiting and len(self._flights) < self._width:
            self._send(self._waiting.pop())
        return bool(self._flights)

    def _send(self, number: int, is_repeat: bool = False) -> None:
        with contextlib.suppress(ConnectionError):  # There may be no descriptors left.
            if request := self._prepare(number):
                connection = self._connections.start(request)
                self._flights[connection] = _Flight(number, request, time.monotonic(), is_repeat)

    def _land(self, connection: "Connection") -> None:
        flight, whole, seconds = self._flights[connection], connection.whole(), connection.waited()
        self._drop(connection)
        status, headers = parsed(whole[0]) if whole else (0, {})
        if whole and status in (200, 206):
            self._replies[flight.number] = Response(status, headers, whole[1])
            self._stragglers.note(seconds)
            for twin, other in list(self._flights.items()) if flight.is_repeated else ():
                if other.number == flight.number:
                    self._drop(twin)
        elif status not in (404, 412, 416):  # The ordinary path pauses, or renews credentials.
            self._stragglers.note_trouble()
            self._waiting.clear()

    def _look_for_the_late(self, now: float) -> None:
        patience, silence = self._stragglers.patience(), self._connections.silence_seconds
        for connection, flight in list(self._flights.items()):
            if now - flight.began > min(silence, _LONGEST_SILENCE):
                self._drop(connection)
                self._waiting.clear()
                continue
            may_repeat = flight.request.is_pinned and not flight.is_repeated
            waited = connection.waited() or (now - flight.began) / 2  # It is still connecting.
            if may_repeat and waited > patience and self._stragglers.take_repeat():
                flight.is_repeated = True
                self._send(flight.number, is_repeat=True)

    def _drop(self, connection: "Connection") -> None:
        self._connections.give_back(self._flights.pop(connection).request.origin, connection)
