"""What libcurl.c offers. A failed transfer is a ConnectionError, with libcurl's code as errno."""

def load(name: str, /) -> str:
    """Opens the library, and gives its version. OSError if it cannot be used."""

def load_trust(path: bytes, /) -> object:
    """Parses a CA bundle, for any number of connections."""

def wait(connections: list[Connection], longest: int, seconds: float, /) -> list[Connection]:
    """Runs them all, and gives those that have ended, or have their head and ``longest`` bytes."""

class Connection:
    """One thread uses it at a time. A call that waits gives None if nothing came in ``seconds``."""

    def __new__(cls, trust: object, connect_seconds: float, /) -> Connection:
        """With None for ``trust``, no certificate is checked."""
    def start(self, url: str, headers: list[str], payload: tuple[memoryview, ...], /) -> None:
        """Prepares a PUT of the payload, or a GET if that is empty."""
    def head(self, seconds: float, /) -> str | None:
        """Sends the request, and gives the reply's status line and headers."""
    def read(self, size: int, seconds: float, /) -> bytes | None: ...
    def read_into(self, view: memoryview, seconds: float, /) -> int | None: ...
    def moved(self) -> int:
        """The bytes that were sent and received since ``start``."""
    def waited(self) -> float:
        """The seconds from the sending of the request to the end of its reply, or to now."""
    def whole(self) -> tuple[str, bytes] | None:
        """The head and the body of a reply that ``wait`` has seen to its end without a failure."""
    def finish(self) -> None:
        """Ends the request. The connection stays open if the whole reply has arrived."""
