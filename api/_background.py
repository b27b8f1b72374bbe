"""One call at a time in another thread, whose failure cannot pass unseen."""

import ctypes
import os
import sys
import threading
import traceback
from collections.abc import Callable

from tfvfs._system import logger, process, watch_forks

_unsettled: set["Background"] = set()
"""Those with a call that nobody has waited for. They are kept alive for the exit."""


class Background:
    def __init__(self) -> None:
        self._reset()
        process.after_fork(self, Background._reset)
        process.at_exit(self, Background._at_exit)

    def _reset(self) -> None:
        """A forked child has no part in its parent's work."""
        self._lock = threading.RLock()
        self._running: list[threading.Event] = []
        """More than one only if a signal handler has come between."""
        self._failures: list[BaseException] = []
        self._is_watched = False
        _unsettled.discard(self)

    def start(self, what: str, prepare: Callable[[], Callable[[], None]]) -> None:
        """Waits for the last call, and only then has ``prepare`` make the next."""
        with self._lock:
            self.wait()
            work = what, [prepare()], (done := threading.Event())
            thread = threading.Thread(target=self._run, args=work, name="tfvfs-save")
            self._watch_a_workers_exit()
            watch_forks()
            try:
                thread.start()
            except RuntimeError:  # Python refuses new threads at exit.
                self._run(*work)
            finally:
                self._running += [done] if thread.ident else []
                _unsettled.add(self)

    def _run(self, what: str, calls: list[Callable[[], None]], done: threading.Event) -> None:
        try:
            calls.pop()()
        except BaseException as error:
            error.add_note(f"while saving {what} in the background")
            self._failures.append(_without_locals(error))
            logger().error("%s was not saved: %s", what, error)
        finally:
            done.set()

    def wait(self) -> None:
        """Raises a call's failure, once."""
        with self._lock:
            while self._running:
                (done := self._running[0]).wait()
                self._running = [one for one in self._running if one is not done]
            if self._failures:
                raise self._failures.pop(0)
            _unsettled.discard(self)

    def _has_failed(self) -> bool:
        try:
            self.wait()
        except Exception:
            traceback.print_exc()
            return True
        return False

    def _at_exit(self) -> None:
        if self._has_failed():
            # Python lets no exit hook set the status. C does, once Python has closed every file.
            libc = ctypes.CDLL(None)
            libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(1), None)

    def _watch_a_workers_exit(self) -> None:
        """A worker that multiprocessing has forked runs no exit hooks but those of that module."""
        module = sys.modules.get("multiprocessing")
        if module and module.parent_process() and not self._is_watched:
            from multiprocessing.util import Finalize

            self._is_watched = True
            Finalize(None, self._end_a_worker, exitpriority=-1000)

    def _end_a_worker(self) -> None:
        if self._has_failed():
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(1)


def _without_locals(error: BaseException) -> BaseException:
    """Its frames would keep the copy of the state, for as long as anyone keeps the error."""
    seen, waiting = set(), [error]
    while waiting:
        if id(link := waiting.pop()) not in seen:
            seen.add(id(link))
            traceback.clear_frames(link.__traceback__)
            waiting += filter(None, (link.__cause__, link.__context__))
    return error
