"""Ctrl-C and SIGTERM: the command publishes nothing more, aborts its uploads, and ends."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator

from tfvfs._system import stopping

_CLEAN_UP_SECONDS = 3  # After that, a store that does not answer is no longer waited for.


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.status = 128 + number  # As a shell reports it.


@contextlib.contextmanager
def interruptible(patient: bool) -> Iterator[None]:
    """Either signal raises ``Interrupted`` in this thread, and asks the other threads to stop.

    A second signal would cut the clean-up short, so it is ignored. A ``patient`` command has no
    limit on its clean-up, and there a second signal does cut it short.
    """
    stop, heard = stopping.Stop(), list[int]()

    def handle(number: int, frame: object) -> None:
        if stop.requested and not patient:
            return
        heard.append(number)
        stop.request()
        sys.unraisablehook = lambda dropped: None  # If this is inside a finalizer.
        if not patient:
            timer = threading.Timer(_CLEAN_UP_SECONDS, os._exit, [128 + number])
            timer.daemon = True
            timer.start()
        raise Interrupted(number)

    replaced = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                replaced[number] = signal.signal(number, handle)
    try:
        with stopping.under(stop):
            yield
    finally:
        if heard:  # A finalizer may have dropped the exception, or a clean-up replaced it.
            raise Interrupted(heard[0])
        for number, handler in replaced.items():
            signal.signal(number, handler)
