"""The record of a case's calls. It also tells when they stall, and stops further ones."""

import collections
import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from tfvfs._system import redact
from tfvfs.status import StatusError

T = TypeVar("T")

_KEPT_CALLS = 500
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


class Journal:
    """Threads may share it."""

    def __init__(self) -> None:
        self.last_progress = time.monotonic()
        self.stopped = False
        self._folders: dict[str, str] = {}
        self._calls: collections.deque[list[str]] = collections.deque(maxlen=_KEPT_CALLS)
        self._files: list[Any] = []
        self._lock = threading.Lock()

    def abbreviate(self, folder: str, label: str) -> None:
        self._folders[folder] = label

    def shorten(self, text: str) -> str:
        for folder in sorted(self._folders, key=len, reverse=True):
            text = text.replace(folder, self._folders[folder])
        return redact(text)

    def calls(self) -> tuple[str, ...]:
        with self._lock:
            return tuple(self.shorten(" -> ".join(call)) for call in self._calls)

    def call(self, text: str, call: Callable[[], T], show: Callable[[T], str] = describe) -> T:
        if self.stopped:
            raise Stopped
        entry = [text, "no answer"]
        with self._lock:
            self._calls.append(entry)
        try:
            value = call()
            entry[1] = "OK" if value is None else show(value)
            return value
        except Exception as error:
            entry[1] = error.code.name if isinstance(error, StatusError) else describe(error)
            raise
        finally:
            self.last_progress = time.monotonic()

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
