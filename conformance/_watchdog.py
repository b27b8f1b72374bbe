"""Runs work that may hang, so that the suite itself never does."""

import threading
import time
from collections.abc import Callable

from tfvfs.conformance._journal import Journal


class Hung(Exception):
    """No call was answered in time. Its thread is left behind: Python cannot end one."""


def supervise(work: Callable[[], None], journal: Journal, timeout: float) -> BaseException | None:
    """What ``work`` raised, if anything, or ``Hung`` after ``timeout`` seconds of no progress.

    On Ctrl-C the call in flight may finish first, so that it cannot write after the clean-up.
    """
    raised: list[BaseException] = []
    # An event, since an interrupted Thread.join takes the thread for finished.
    finished = threading.Event()

    def guarded() -> None:
        try:
            work()
        except BaseException as error:
            raised.append(error)
        finally:
            journal.release_files()
            finished.set()

    def wait() -> bool:
        while (left := journal.last_progress + timeout - time.monotonic()) > 0:
            if finished.wait(min(left, 0.25)):
                return True
        return finished.is_set()

    journal.last_progress = time.monotonic()
    try:
        threading.Thread(target=guarded, name="tfvfs-conformance", daemon=True).start()
        in_time = wait()
    except BaseException:
        journal.stopped = True
        wait()
        raise
    journal.stopped = True
    if not in_time:
        return Hung()
    return raised[0] if raised else None
