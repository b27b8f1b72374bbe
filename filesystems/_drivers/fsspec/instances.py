"""Owns a driver's fsspec instances: no shared ones, none across a fork, none closed too soon."""

import asyncio
import contextlib
import ctypes
import os
import threading
import time
import weakref
from collections.abc import Callable, Coroutine, Iterator, Mapping
from typing import Any

from fsspec.dircache import DirCache

from tfvfs.filesystems import DriverContext
from tfvfs.filesystems._drivers.fsspec import loop
from tfvfs.filesystems._drivers.fsspec.errors import classify, missing_package
from tfvfs.filesystems._drivers.proxies import avoid_system_proxies
from tfvfs.status import Code, FailedPreconditionError, InvalidArgumentError

_REACHING = (Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED, Code.UNAUTHENTICATED)
_WORDED = (FailedPreconditionError, InvalidArgumentError)
_ANSWERS = (Code.NOT_FOUND, Code.ALREADY_EXISTS, Code.PERMISSION_DENIED, Code.FAILED_PRECONDITION)


def instantiate(protocol: str, backend: Any, options: Mapping[str, Any]) -> Any:
    """An instance that nobody else has, and that remembers no listing."""
    avoid_system_proxies()
    try:
        instance = backend(**{**options, "skip_instance_cache": True})
    except ImportError as error:
        raise missing_package(protocol, error) from error
    except Exception as error:
        if classify(error) in _REACHING or isinstance(error, _WORDED):
            raise
        # A key file that is missing must not read as a missing file of the caller's.
        cause = f"{type(error).__name__}: {error}"
        raise FailedPreconditionError(f"the backend failed to start: {cause}") from error
    instance.dircache = DirCache(use_listings_cache=False)
    return instance


def _finalizers(instance: object) -> "list[weakref.finalize[Any, Any]]":
    callbacks = (getattr(ref, "__callback__", None) for ref in weakref.getweakrefs(instance))
    return [callback for callback in callbacks if isinstance(callback, weakref.finalize)]


def _abandon(instance: object) -> None:
    """Makes sure that no clean-up of the instance ever runs in this process.

    In a forked child it would wait for a loop that has no thread, say goodbye on the parent's
    connections, or take them off the poll set that both share.
    """
    for finalizer in _finalizers(instance):
        finalizer.detach()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(instance))


class Instances:
    """Instances by host, made on demand by ``connect(host)``.

    With a ``limit``, each serves one call at a time and a host gets that many. With ``close``,
    which runs on our loop, the backend's own finalizers are dropped: they would close it before
    a save from ``atexit``.
    """

    def __init__(
        self,
        limit: int | None = None,
        close: Callable[[Any], Coroutine[Any, Any, None]] | None = None,
    ) -> None:
        self._limit = limit
        self._close = close
        self._all: list[Any] = []
        self._next_renewal = 0.0
        self._reset()
        DriverContext.after_fork(self, Instances._after_fork)
        if close is not None:
            DriverContext.at_exit(self, Instances._abandon_all)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._idle: dict[str, list[Any]] = {}
        self._turns: dict[str, threading.Semaphore] = {}

    def _abandon_all(self) -> None:
        for instance in self._all:
            _abandon(instance)

    def _after_fork(self) -> None:
        self._abandon_all()
        self._all = []
        self._reset()

    def _host(self, host: str) -> tuple[list[Any], threading.Semaphore]:
        with self._lock:
            if host not in self._idle:
                self._idle[host] = []
                self._turns[host] = threading.Semaphore(self._limit or 1)
            return self._idle[host], self._turns[host]

    def close(self) -> None:
        instances, self._all, self._idle = self._all, [], {}
        for instance in instances:
            with contextlib.suppress(Exception):  # Its connection may be dead already.
                if self._close is not None:
                    loop.run(self._close(instance), 5)
                for name in ("ftp", "client"):  # Where fsspec's FTP and SFTP keep theirs.
                    if self._limit is not None and hasattr(instance, name):
                        getattr(instance, name).close()

    def renew(self) -> None:
        """Later calls get new instances. The old ones stay open for the calls that have them."""
        with self._lock:
            if time.monotonic() >= self._next_renewal:
                # Each renewal keeps a session alive, so they become rarer.
                self._next_renewal = time.monotonic() + len(self._all) - 1
                self._idle = {}

    def shared(self, host: str, connect: Callable[[str], Any]) -> Any:
        idle, turn = self._host(host)
        if not idle:
            with turn:
                if not idle:
                    idle.append(self._adopt(connect(host)))
        return idle[0]

    @contextlib.contextmanager
    def lease(self, host: str, connect: Callable[[str], Any]) -> Iterator[Any]:
        if self._limit is None:
            yield self.shared(host, connect)
            return
        idle, turn = self._host(host)
        with turn:
            with self._lock:
                instance = idle.pop() if idle else None
            if instance is None:
                instance = self._adopt(connect(host))
            sound = False
            try:
                yield instance
                sound = True
            except Exception as error:
                sound = classify(error) in _ANSWERS
                raise
            finally:  # After any other failure, the connection may be dead or in mid-reply.
                with self._lock:
                    if sound:
                        idle.append(instance)
                    else:
                        self._all = [other for other in self._all if other is not instance]

    def _adopt(self, instance: Any) -> Any:
        with self._lock:
            self._all.append(instance)
        if self._close is not None:
            for finalizer in _finalizers(instance):
                finalizer.detach()
            arguments = (self._close, instance, loop.current(), os.getpid())
            weakref.finalize(self, _close_soon, *arguments).atexit = False
        return instance


def _close_soon(
    close: Callable[[Any], Coroutine[Any, Any, None]],
    instance: object,
    event_loop: asyncio.AbstractEventLoop,
    pid: int,
) -> None:
    if pid == os.getpid():  # It does not wait: the collector may be running on the loop's thread.
        asyncio.run_coroutine_threadsafe(close(instance), event_loop)
