"""SMB, on smbclient itself. fsspec's backend locks each file that it opens against all other
readers, and keeps its connections where a forked child would share them."""

import re
import shutil
import stat
import weakref
from collections.abc import Iterable, Mapping
from typing import IO, Any

import smbclient
from smbprotocol import exceptions
from smbprotocol.header import NtStatus

from tfvfs._system import logger, paths
from tfvfs.filesystems._driver import read_up_to
from tfvfs.filesystems._drivers.fsspec.driver import FsspecDriver
from tfvfs.status import Code, InvalidArgumentError, UnavailableError

_STATUSES = {
    NtStatus.STATUS_SHARING_VIOLATION: Code.UNAVAILABLE,
    NtStatus.STATUS_DELETE_PENDING: Code.NOT_FOUND,
    NtStatus.STATUS_ACCESS_DENIED: Code.PERMISSION_DENIED,
    NtStatus.STATUS_LOGON_FAILURE: Code.UNAUTHENTICATED,
    NtStatus.STATUS_BAD_NETWORK_NAME: Code.NOT_FOUND,
    NtStatus.STATUS_OBJECT_NAME_INVALID: Code.INVALID_ARGUMENT,
    NtStatus.STATUS_DISK_FULL: Code.RESOURCE_EXHAUSTED,
}


def _unc(fs: Any, name: str) -> str:
    if re.search(r'[\\:*?"<>|]|[ .](/|$)', name):
        cause = 'SMB has no name that holds one of \\ : * ? " < > |, or ends in a space or a dot'
        raise InvalidArgumentError(cause)
    return "\\\\" + str(fs.host) + name.replace("/", "\\")


def _as_info(name: str, found: Any) -> dict[str, Any]:
    kind = "directory" if stat.S_ISDIR(found.st_mode) else "file"
    facts = {"size": found.st_size, "mtime": found.st_mtime, "ino": found.st_ino}
    return {"name": name, "type": kind, **facts}


class _Connections(dict[str, Any]):
    def close(self) -> None:
        smbclient.reset_connection_cache(fail_on_error=False, connection_cache=self)


class SmbDriver(FsspecDriver):
    def __init__(self, protocol: str, backend: Any, options: dict[str, Any]) -> None:
        # With -1, fsspec's class only holds the settings, and opens no connection of its own.
        super().__init__(protocol, backend, {**options, "register_session_retries": -1})

    def classify(self, error: Exception) -> Code | None:
        status = getattr(error, "ntstatus", None) or getattr(error, "status", None)
        if status in _STATUSES:
            return _STATUSES[status]
        if isinstance(error, exceptions.SMBAuthenticationError):
            return Code.UNAUTHENTICATED
        if isinstance(error, exceptions.SMBConnectionClosed):
            return Code.UNAVAILABLE
        if isinstance(error, ValueError) and isinstance(error.__cause__, OSError):
            return Code.UNAVAILABLE  # It could not connect.
        return super().classify(error)

    def _connect(self, host: str) -> Any:
        fs = super()._connect(host)
        fs.client = _Connections()
        weakref.finalize(fs, fs.client.close).atexit = False
        fs.each_call = {
            "username": fs.username,
            "password": fs.password,
            "port": fs.port or 445,
            "encrypt": fs.encrypt,
            "connection_timeout": fs.timeout,
            "connection_cache": fs.client,
        }
        # smbprotocol notices a silent server only after 10 minutes, and has no argument for it.
        connection = smbclient.register_session(fs.host, **fs.each_call).connection
        if hasattr(connection, "_receive_timeout"):
            connection._receive_timeout = fs.timeout / 2
        else:
            logger().info("this smbprotocol keeps its own timeout for a server that is silent")
        return fs

    def _info(self, fs: Any, name: str) -> Mapping[str, Any]:
        return _as_info(name, smbclient.stat(_unc(fs, name), **fs.each_call))

    def _is_link(self, fs: Any, name: str) -> bool:
        return stat.S_ISLNK(smbclient.lstat(_unc(fs, name), **fs.each_call).st_mode)

    def _listing(self, fs: Any, name: str) -> Iterable[Mapping[str, Any]]:
        return [
            {
                "name": paths.join(name, entry.name),
                "type": "directory" if entry.is_dir(follow_symlinks=False) else "file",
                "islink": entry.is_symlink(),
            }
            for entry in smbclient.scandir(_unc(fs, name), **fs.each_call)
        ]

    def _range(self, fs: Any, name: str, offset: int, length: int) -> bytes:
        options = {"buffering": 0, "share_access": "rwd", **fs.each_call}
        with smbclient.open_file(_unc(fs, name), "rb", **options) as file:
            file.seek(offset)
            return read_up_to(file, length)

    def _upload(self, fs: Any, name: str, content: IO[bytes]) -> None:
        with smbclient.open_file(_unc(fs, name), "wb", **fs.each_call) as file:
            shutil.copyfileobj(content, file, 1 << 20)

    def _move(self, fs: Any, source: str, target: str) -> None:
        try:
            smbclient.replace(_unc(fs, source), _unc(fs, target), **fs.each_call)
        except exceptions.SMBOSError as error:
            if error.ntstatus != NtStatus.STATUS_ACCESS_DENIED:
                raise
            # That is also the answer while anybody has the target open. If we may write it, it was.
            with smbclient.open_file(_unc(fs, target), "r+b", share_access="rwd", **fs.each_call):
                raise UnavailableError(
                    "the file is open elsewhere, so it cannot be replaced"
                ) from None

    def delete(self, path: str) -> None:
        with self._at(path) as (fs, name):
            smbclient.remove(_unc(fs, name), **fs.each_call)

    def _make_dir(self, fs: Any, name: str) -> None:
        smbclient.mkdir(_unc(fs, name), **fs.each_call)

    def remove_dir(self, path: str) -> None:
        with self._at(path) as (fs, name):
            smbclient.rmdir(_unc(fs, name), **fs.each_call)
