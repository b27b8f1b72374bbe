"""SMB, on smbclient itself. fsspec's backend locks each file that it opens against all other
readers, and keeps its connections where a forked child would share them."""

import collections
import contextlib
import itertools
import posixpath
import re
import shutil
import stat
import threading
import weakref
from collections.abc import Iterable, Mapping
from typing import IO, Any

import smbclient
from smbclient._io import SMBDirectoryIO
from smbprotocol import exceptions
from smbprotocol.file_info import FileInformationClass
from smbprotocol.header import NtStatus

from tfvfs.filesystems import Access, DriverContext, read_up_to
from tfvfs.filesystems._drivers.fsspec import smb_rights
from tfvfs.filesystems._drivers.fsspec.driver import FsspecDriver
from tfvfs.status import Code, FailedPreconditionError, InvalidArgumentError, UnavailableError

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


def _ids(fs: Any, name: str) -> dict[str, int]:
    """Those that a directory gives for "." and "..", which come first in its listing."""
    kind = FileInformationClass.FILE_ID_FULL_DIRECTORY_INFORMATION
    with (
        contextlib.suppress(exceptions.SMBOSError),  # It may be gone, or closed to us.
        SMBDirectoryIO(_unc(fs, name), share_access="rwd", **fs.each_call) as folder,
    ):
        return {
            entry["file_name"].get_value().decode("utf-16-le"): entry["file_id"].get_value()
            for entry in itertools.islice(folder.query_directory("*", kind), 2)
            if entry["file_id"].get_value()
        }
    return {}


class _Connections(dict[str, Any]):
    def close(self) -> None:
        smbclient.reset_connection_cache(fail_on_error=False, connection_cache=self)

    def hang_up(self) -> None:
        for connection in list(self.values()):
            connection.disconnect(close=False)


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
        # smbprotocol has no timeout for the login. Two other steps before it each have one.
        watchdog = threading.Timer(3 * fs.timeout, fs.client.hang_up)
        with contextlib.suppress(RuntimeError):  # Python refuses new threads at exit.
            watchdog.start()
        try:
            connection = smbclient.register_session(fs.host, **fs.each_call).connection
        finally:
            watchdog.cancel()
        # It notices a silent server only after 10 minutes, and has no argument for that.
        if hasattr(connection, "_receive_timeout"):
            connection._receive_timeout = fs.timeout / 2
        else:
            DriverContext.logger().info(
                "this smbprotocol keeps its own timeout for a server that is silent"
            )
        return fs

    def _info(self, fs: Any, name: str) -> Mapping[str, Any]:
        return _as_info(name, smbclient.stat(_unc(fs, name), **fs.each_call))

    def _is_link(self, fs: Any, name: str) -> bool:
        if stat.S_ISLNK(smbclient.lstat(_unc(fs, name), **fs.each_call).st_mode):
            return True
        folder, last = posixpath.dirname(name), name.rpartition("/")[2].casefold()
        siblings = self._listing(fs, folder, last) if folder != "/" else ()
        return any(info["islink"] for info in siblings)

    def _listing(self, fs: Any, name: str, only: str = "") -> Iterable[Mapping[str, Any]]:
        """Samba shows a link to a directory as that directory. It then has another parent, or the
        same id as a sibling. Of two such siblings, nothing tells which one is the link."""
        entries = list(smbclient.scandir(_unc(fs, name), **fs.each_call))
        folders = {e.name: e.smb_info.file_id for e in entries if e.is_dir(follow_symlinks=False)}
        counts = collections.Counter(folders.values())
        own = _ids(fs, name).get(".") if folders else None

        def hides_a_link(child: str) -> bool:
            if not (own and folders.get(child)):  # The server tells no ids.
                return False
            parent = _ids(fs, posixpath.join(name, child)).get("..")
            return counts[folders[child]] > 1 or parent not in (None, own, folders[child])

        return [
            {
                "name": posixpath.join(name, entry.name),
                "type": "directory" if entry.name in folders else "file",
                "islink": entry.is_symlink() or hides_a_link(entry.name),
            }
            for entry in entries
            if only in ("", entry.name.casefold())
        ]

    def _access(self, fs: Any, name: str) -> Access | None:
        return smb_rights.access_of(_unc(fs, name), fs.each_call)

    def _permit(
        self, fs: Any, name: str, like: Access | None, limit: Access | None, at_least: int = 0
    ) -> None:
        smb_rights.permit(_unc(fs, name), fs.each_call, like, limit)

    def checks_transfers(self) -> bool:
        return True  # smbprotocol demands that messages are signed.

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
            try:
                smbclient.remove(_unc(fs, name), **fs.each_call)
            except exceptions.SMBOSError as error:
                if error.ntstatus != NtStatus.STATUS_FILE_IS_A_DIRECTORY:
                    raise
                raise FailedPreconditionError(
                    "it is a link to a directory, or the directory of a link beside it, and the "
                    "server cannot delete just the link; remove that on the server"
                ) from error

    def _make_dir(self, fs: Any, name: str) -> None:
        smbclient.mkdir(_unc(fs, name), **fs.each_call)

    def remove_dir(self, path: str) -> None:
        with self._at(path) as (fs, name):
            smbclient.rmdir(_unc(fs, name), **fs.each_call)
