"""A progress bar on stderr, if that is a terminal."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, NoReturn

from tfvfs.cli._terminal import byte_size
from tfvfs.plugins import Env

if TYPE_CHECKING:
    from tqdm import tqdm

_TICK_SECONDS = 0.2


class Progress:
    """Counts finished items; threads may share it. It also shows the bytes that ``env`` moves to
    or from remote stores, so that one large file does not look stuck."""

    def __init__(self, env: Env, total: int | None, unit: str) -> None:
        self._env = env
        self._lock = threading.RLock()
        self._ended = threading.Event()
        self._bar: tqdm[NoReturn] | None = None
        if sys.stderr.isatty():
            from tqdm import tqdm as Bar

            self._bar = Bar(total=total, unit=f" {unit}s", leave=False, dynamic_ncols=True)
            threading.Thread(target=self._tick, args=(self._bar,), daemon=True).start()

    def advance(self, count: int = 1) -> None:
        if self._bar is not None:
            with self._lock:
                self._bar.update(count)

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        """For printing a line of one's own, one thread at a time."""
        with self._lock:
            if self._bar is not None:
                self._bar.clear()
            yield

    def _tick(self, bar: "tqdm[NoReturn]") -> None:
        before = self._moved()
        while not self._ended.wait(_TICK_SECONDS):
            moved = self._moved() - before
            with self._lock:
                if not self._ended.is_set():
                    bar.set_postfix_str(f"{byte_size(moved)} transferred" if moved else "")

    def _moved(self) -> int:
        schemes = self._env.stats()["schemes"].values()
        return int(max(sum(s[way] for s in schemes) for way in ("bytes_read", "bytes_written")))

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._ended.set()
            if self._bar is not None:
                self._bar.close()
