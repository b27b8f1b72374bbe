"""Keeps a fork from coming while another thread is inside OpenSSL.

Python's ``ssl`` lets go of the GIL there. A child would inherit OpenSSL's locks with no thread to
release them, and hang at its first connection.

A Ctrl-C can cut any fork hook short. So no lock is held here, and every mark expires.
"""

import contextlib
import functools
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator

_LONGEST_STAY = 1  # A thread that takes longer is waiting for its server, and holds no such lock.
_LONGEST_FORK = 3
_POLL_SECONDS = 0.001

_inside: dict[object, tuple[int, float]] = {}  # Each thread, and when its stay expires.
_forking: dict[int, float] = {}
_loops: list[Callable[[Callable[[], None]], object]] = []


@contextlib.contextmanager
def no_fork() -> Iterator[None]:
    """Another thread's fork waits for the block to end, or to be a second old."""
    _install_hooks()
    me, stay = threading.get_ident(), object()
    nested = any(thread == me for thread, _ in _inside.copy().values())
    try:
        while True:
            _inside[stay] = me, time.monotonic() + _LONGEST_STAY
            if nested or not _is_forking():
                break
            _step_aside(stay)
        yield
    finally:
        _inside.pop(stay, None)


def pause_for_forks(call_soon: Callable[[Callable[[], None]], object]) -> None:
    """Holds an event loop of this process between two steps during each fork."""
    _install_hooks()
    _loops.append(call_soon)


def _is_forking() -> bool:
    me, now = threading.get_ident(), time.monotonic()
    return any(thread != me and now < end for thread, end in _forking.copy().items())


def _step_aside(stay: object) -> None:
    _inside.pop(stay, None)
    while _is_forking():
        time.sleep(_POLL_SECONDS)
        _inside.pop(stay, None)  # A second fork may have asked a loop that is held already.


def _before_fork() -> None:
    me, now = threading.get_ident(), time.monotonic()
    _forking[me] = now + _LONGEST_FORK
    try:
        for call_soon in _loops:
            _inside[call_soon] = 0, now + _LONGEST_STAY
            call_soon(functools.partial(_step_aside, call_soon))
        while any(t != me and time.monotonic() < end for t, end in _inside.copy().values()):
            time.sleep(_POLL_SECONDS)
    except KeyboardInterrupt:  # Python would drop it, so it comes again after the fork.
        threading.Timer(0.2, signal.pthread_kill, [me, signal.SIGINT]).start()


@functools.cache
def _install_hooks() -> None:
    # Later hooks run first. Its hook takes a lock that a thread which we wait for may need.
    import logging  # noqa: F401

    os.register_at_fork(before=_before_fork, after_in_parent=_forking.clear)
    for state in (_forking, _inside, _loops):
        os.register_at_fork(after_in_child=state.clear)
