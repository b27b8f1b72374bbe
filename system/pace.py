"""Noticing a transfer that drips."""

LOWEST_RATE = 32 << 10
"""In bytes a second."""


class Pace:
    """Notices a reply that drips. No timeout does, since a few bytes keep arriving."""

    def __init__(self) -> None:
        self._period = 3.0
        self._bytes, self._seconds = 0, 0.0

    def is_too_slow(self, count: int, seconds: float) -> bool:
        """Takes note that ``count`` bytes were waited for that long."""
        self._bytes, self._seconds = self._bytes + count, self._seconds + seconds
        if self._seconds < self._period:
            return False
        slow = self._bytes < LOWEST_RATE * self._seconds
        self._bytes, self._seconds = 0, 0.0
        self._period *= 1 + slow  # If the whole link is that slow, new connections do not help.
        return slow
