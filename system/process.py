"""Hooks for the two events in a process's life that I/O must survive: fork and exit."""

import atexit
import functools
import os
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from tfvfs._system.logs import logger

T = TypeVar("T")


class _Hooks:
    """Callbacks on objects, each kept only as long as its object lives."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], Callable[[Any], None]]] = {}

    def add(self, owner: T, callback: Callable[[T], None]) -> None:
        key, entries = id(owner), self._entries
        # Python code in the callback could swallow a Ctrl-C.
        entries[key] = (weakref.ref(owner, functools.partial(entries.pop, key)), callback)

    def run(self) -> None:
        for reference, callback in self._entries.copy().values():
            owner = reference()
            if owner is None:
                continue
            try:
                callback(owner)
            except Exception:  # One plugin's hook must not keep the others from running.
                logger().exception("a fork or exit hook failed")


class _AfterAtexit:
    """Runs the exit hooks after every ``atexit`` handler, however early that was registered.

    A handler may still close a writer and expect it published. ``atexit`` lets go of its
    handlers once all have run, while threads and imports still work; that finalizes this object.
    """

    def __init__(self, hooks: _Hooks) -> None:
        self._hooks = hooks
        self._armed = False

    def __call__(self) -> None:
        self._armed = True

    def __del__(self) -> None:
        if self._armed:
            self._hooks.run()


_fork_hooks = _Hooks()
_exit_hooks = _Hooks()

after_fork = _fork_hooks.add
"""``after_fork(owner, callback)`` calls ``callback(owner)`` in every forked child."""

at_exit = _exit_hooks.add
"""``at_exit(owner, callback)`` calls ``callback(owner)`` if the owner is alive at exit."""

generation = 0
"""How many forks lie between the first process and this one."""


def _in_child() -> None:
    global generation
    generation += 1
    _fork_hooks.run()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
atexit.register(_AfterAtexit(_exit_hooks))
