"""Which driver serves each built-in scheme, and each protocol that fsspec knows."""

import contextlib
import importlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tfvfs.filesystems import Driver
from tfvfs.filesystems._drivers.local.driver import LocalDriver
from tfvfs.filesystems._drivers.memory import MemoryDriver

# By where the backend's class is defined, so that one which the user registered is never bypassed.
_DRIVERS = {
    "adlfs": "azure.AzureDriver",
    "webdav4": "fsspec.webdav.WebdavDriver",
    "gcsfs": "gcs.GcsDriver",
    "fsspec.implementations.ftp": "fsspec.ftp.FtpDriver",
    "fsspec.implementations.http": "http.HttpDriver",
    "fsspec.implementations.smb": "fsspec.smb.SmbDriver",
    "fsspec.implementations.sftp": "fsspec.sftp.SftpDriver",
}


@contextlib.contextmanager
def _importing_at_exit() -> Iterator[None]:
    """fsspec imports Python's executors, which refuse to be imported once the exit has begun: they
    want a hook that is too late to run. A save from ``atexit`` may be a first use of gs://."""
    exiting = getattr(threading, "_SHUTTING_DOWN", False)
    if exiting:
        vars(threading)["_SHUTTING_DOWN"] = False
    try:
        yield
    finally:
        if exiting:
            vars(threading)["_SHUTTING_DOWN"] = True


def built_in_driver(scheme: str) -> Callable[..., Driver] | None:
    """None if neither we nor fsspec know the scheme; UNIMPLEMENTED if its package is missing."""
    if scheme == "s3":
        from tfvfs.filesystems._drivers.s3.driver import S3Driver

        return S3Driver
    own: dict[str, type[Driver]] = {"file": LocalDriver, "memory": MemoryDriver}
    return own.get(scheme) or _fsspec_driver(scheme)


@_importing_at_exit()
def fsspec_protocols() -> list[str]:
    import fsspec

    return sorted({*fsspec.available_protocols(), *fsspec.registry} - {"tfvfs"})


@_importing_at_exit()
def _fsspec_driver(protocol: str) -> Callable[..., Driver] | None:
    import fsspec

    from tfvfs.filesystems._drivers.fsspec.errors import missing_package
    from tfvfs.filesystems._drivers.fsspec.options import factory

    if protocol not in fsspec_protocols():
        return None
    try:
        backend = fsspec.get_filesystem_class(protocol)
        if hasattr(backend, "displaced_by_tfvfs") and not (backend := backend.displaced_by_tfvfs()):
            return None
        return factory(protocol, backend, _driver_for(backend))
    except ImportError as error:
        raise missing_package(protocol, error) from error


def _driver_for(backend: type) -> Any:
    module = backend.__module__
    name = _DRIVERS.get(module) or _DRIVERS.get(
        module.partition(".")[0], "fsspec.driver.FsspecDriver"
    )
    file, _, driver = name.rpartition(".")
    return getattr(importlib.import_module(f"tfvfs.filesystems._drivers.{file}"), driver)
