"""The record of a case's calls. It also tells when they stall, and stops further ones."""

import collections
import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tfvfs._system import redact
from tfvfs.status import StatusError

T = TypeVar("T")

_KEPT_CALLS = 500
_KEPT_DRIVER_CALLS = 8
_OPENERS = {
    "open",
    "new_random_access_file",
    "new_read_only_memory_region",
    "new_writable_file",
    "new_appendable_file",
}


class Stopped(BaseException):
    """Ends a case that was given up. No ``except Exception`` in a case can swallow it."""


def describe(value: object) -> str:
    """A value or an error, short enough for a line."""
    if isinstance(value, StatusError):
        return f"{value.code.name} ({value.message})"
    if isinstance(value, BaseException):
        return f"{type(value).__name__}: {value}"
    if isinstance(value, bytes | bytearray | memoryview):
        size = memoryview(value).nbytes
        start = bytes(memoryview(value)[:24])
        return repr(start) if size <= 24 else f"<{size} bytes: {start[:8]!r}...>"
    if isinstance(value, list):
        more = [f"... {len(value)} in all"] if len(value) > 12 else []
        return f"[{', '.join([*map(describe, value[:12]), *more])}]"
    return repr(value)


@dataclass(eq=False)
class Call:
    text: str
    outcome: str = "no answer"
    inner: list["Call"] = field(default_factory=list)
    """The first and the last of the calls to the driver that it led to."""
    dropped: int = 0

    def __str__(self) -> str:
        return f"{self.text} -> {self.outcome}"

    def lines(self) -> list[str]:
        inner = [*map(str, self.inner)]
        if self.dropped:
            inner.insert(_KEPT_DRIVER_CALLS // 2, f"... {self.dropped} more")
        return [str(self), *(f"  {line}" for line in inner)]


class Journal:
    """Threads may share it."""

    def __init__(self) -> None:
        self.last_progress = time.monotonic()
        self.stopped = self._over = False
        self.secrets: list[str] = []
        self.driver_files: set[str] = set()
        """The source files of the driver, and of the readers and writers that it has made."""
        self._folders: dict[str, str] = {}
        self._files: list[Any] = []
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forgets the calls so far. A forked child does, for another thread may hold the lock."""
        self._calls: collections.deque[Call] = collections.deque(maxlen=_KEPT_CALLS)
        self._current = threading.local()
        self._lock = threading.Lock()

    def abbreviate(self, folder: str, label: str) -> None:
        self._folders[folder] = label

    def shorten(self, text: str) -> str:
        """The text as a report shows it. It is ASCII, so that no two names look alike."""
        for folder in sorted(self._folders, key=len, reverse=True):
            text = text.replace(folder, self._folders[folder])
        return redact(text, self.secrets).encode("ascii", "backslashreplace").decode()

    def calls(self) -> list[Call]:
        with self._lock:
            return list(self._calls)

    def add(self, call: Call) -> Call:
        with self._lock:
            self._calls.append(call)
        return call

    def call(self, text: str, call: Callable[[], T], show: Callable[[T], str] = describe) -> T:
        if self.stopped:
            raise Stopped
        entry = self._current.call = self.add(Call(text))
        try:
            value = call()
            entry.outcome = "OK" if value is None else show(value)
            return value
        except Exception as error:
            entry.outcome = error.code.name if isinstance(error, StatusError) else describe(error)
            raise
        finally:
            self.last_progress = time.monotonic()

    def driver_call(self, text: str) -> Call:
        """A new entry under this thread's call. A thread of the library's serves the latest."""
        entry = Call(text)
        if self._over:
            return entry
        with self._lock:
            latest = self._calls[-1] if self._calls else Call("")
            outer = getattr(self._current, "call", latest)
            outer.inner.append(entry)
            if len(outer.inner) > _KEPT_DRIVER_CALLS:
                del outer.inner[_KEPT_DRIVER_CALLS // 2]
                outer.dropped += 1
        return entry

    def watch(self, target: T, label: str) -> T:
        """A stand-in for an Env or a file, whose calls are recorded."""
        watched: Any = _Watched(self, target, label)
        return watched  # type: ignore[no-any-return]

    def opened(self, file: object) -> Any:
        with self._lock:
            self._files.append(file)
            return _Watched(self, file, f"file{len(self._files)}")

    def release_files(self) -> None:
        """Lets go of what a failed case left open, and publishes none of it."""
        self._over = True
        for file in self._files:
            with contextlib.suppress(Exception):
                file.__exit__(Stopped, Stopped(), None)
        self._files.clear()


class _Watched:
    def __init__(self, journal: Journal, target: Any, label: str) -> None:
        self._journal = journal
        self._target = target
        self._label = label

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._target, name)
        if not callable(member):
            return member

        def call(*arguments: object, **options: object) -> Any:
            shown = [*map(describe, arguments), *(f"{k}={v!r}" for k, v in options.items())]
            text = f"{self._label}.{name}({', '.join(shown)})"
            if name not in _OPENERS:
                return self._journal.call(text, lambda: member(*arguments, **options))
            return self._journal.call(
                text, lambda: self._journal.opened(member(*arguments, **options))
            )

        return call

    def __enter__(self) -> "_Watched":
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        how = f"leave the with block by {kind.__name__}" if kind else "close()"
        text = f"{self._label}: {how}" if kind else f"{self._label}.{how}"
        self._journal.call(text, lambda: self._target.__exit__(kind, *rest))

    def __repr__(self) -> str:
        return self._label
