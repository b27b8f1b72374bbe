"""Keeps a fork from coming while another thread is inside OpenSSL.

Python's ``ssl`` lets go of the GIL there. A child would inherit OpenSSL's locks with no thread to
release them, and hang at its first connection.
"""

import os
import threading

_LONGEST_WAIT = 1  # A thread that takes longer is waiting for its server, and holds no such lock.


class _Gate:
    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(
            before=self._close, after_in_parent=self._open, after_in_child=self._reset
        )

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._inside: list[int] = []
        self._forking: set[int] = set()

    def _close(self) -> None:
        self._changed.acquire()
        self._forking.add(threading.get_ident())
        self._changed.wait_for(lambda: set(self._inside) <= {threading.get_ident()}, _LONGEST_WAIT)

    def _open(self) -> None:
        self._forking.discard(threading.get_ident())
        self._changed.notify_all()
        self._changed.release()

    def __enter__(self) -> None:
        with self._changed:
            if threading.get_ident() not in self._inside:
                self._changed.wait_for(lambda: not self._forking, 2 * _LONGEST_WAIT)
            self._inside.append(threading.get_ident())

    def __exit__(self, *exception: object) -> None:
        with self._changed:
            if threading.get_ident() in self._inside:  # Unless this thread has forked meanwhile.
                self._inside.remove(threading.get_ident())
            self._changed.notify_all()


no_fork = _Gate()
"""A fork waits for the threads that are in ``with no_fork:``, for a second at most."""
