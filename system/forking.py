"""Keeps a fork from coming while another thread is inside OpenSSL, or is importing a module.

A child would inherit the locks of either with no thread to release them, and hang at its first
connection, or when it needs that module.

A Ctrl-C can cut any fork hook short. So no lock is held here, and every mark expires.
"""

import contextlib
import functools
import importlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

_LONGEST_STAY = 1  # A thread that takes longer is waiting for its server, and holds no such lock.
_LONGEST_FORK = 3
_LONGEST_IMPORT = 10  # A thread that takes longer is running a program from inside its import.
_POLL_SECONDS = 0.001

_inside: dict[object, tuple[int, float]] = {}  # Each thread, and when its stay expires.
_forking: dict[int, float] = {}
_loops: list[Callable[[Callable[[], None]], object]] = []
_endless_imports: set[str] = set()


@contextlib.contextmanager
def no_fork() -> Iterator[None]:
    """Another thread's fork waits for the block to end, or to be a second old."""
    watch_forks()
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
    watch_forks()
    _loops.append(call_soon)


def _is_forking() -> bool:
    me, now = threading.get_ident(), time.monotonic()
    return any(thread != me and now < end for thread, end in _forking.copy().items())


def _step_aside(stay: object) -> None:
    _inside.pop(stay, None)
    while _is_forking():
        time.sleep(_POLL_SECONDS)
        _inside.pop(stay, None)  # A second fork may have asked a loop that is held already.


def _module_locks() -> dict[str, Any]:
    """Only this private table tells which imports are under way."""
    return getattr(getattr(importlib, "_bootstrap", None), "_module_locks", {})


def _others_imports() -> set[str]:
    locks = _module_locks().copy().items()
    owners = {name: getattr(lock(), "owner", None) for name, lock in locks}
    others = {name for name, owner in owners.items() if owner not in (None, threading.get_ident())}
    return others - _endless_imports


def _wait_for_imports() -> None:
    end = time.monotonic() + _LONGEST_IMPORT
    while names := _others_imports():
        if time.monotonic() > end:
            _endless_imports.update(names)
        time.sleep(_POLL_SECONDS)


def _forget_late_imports() -> None:
    """In a child. These began after the wait, so they have done next to nothing."""
    for name in _others_imports():
        del _module_locks()[name]
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            del sys.modules[name]


def _before_fork() -> None:
    me = threading.get_ident()
    try:
        _wait_for_imports()
        _forking[me] = (now := time.monotonic()) + _LONGEST_FORK
        for call_soon in _loops:
            _inside[call_soon] = 0, now + _LONGEST_STAY
            call_soon(functools.partial(_step_aside, call_soon))
        while any(t != me and time.monotonic() < end for t, end in _inside.copy().values()):
            time.sleep(_POLL_SECONDS)
        _wait_for_imports()
    except KeyboardInterrupt:  # Python would drop it, so it comes again after the fork.
        threading.Timer(0.2, signal.pthread_kill, [me, signal.SIGINT]).start()


@functools.cache
def watch_forks() -> None:
    """Call it before starting a thread, since any may import a module on first use."""
    # Later hooks run first. Its hook takes a lock that a thread which we wait for may need.
    import logging  # noqa: F401

    os.register_at_fork(before=_before_fork, after_in_parent=_forking.clear)
    for state in (_forking, _inside, _loops):
        os.register_at_fork(after_in_child=state.clear)
    os.register_at_fork(after_in_child=_forget_late_imports)
