"""SFTP: links, permissions and deadlines, which fsspec's backend leaves out."""

import contextlib
import socket
import stat
from collections.abc import Callable, Iterable
from typing import IO, Any

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem

from tfvfs.filesystems import Access
from tfvfs.filesystems._drivers.fsspec.driver import FsspecDriver
from tfvfs.filesystems._drivers.fsspec.host_keys import KnownHost, policy_for_unknown
from tfvfs.filesystems._drivers.fsspec.options import DEFAULT_TIMEOUT, timeout_option
from tfvfs.status import Code, DataLossError, UnavailableError


def _own_options(
    host: str = "", host_key_policy: object = None, known_hosts: str | None = None
) -> None:
    """Those that are not handed to paramiko."""


class _Verifying(SFTPFileSystem):  # type: ignore[misc]
    """fsspec's class reads no known_hosts."""

    def _connect(self) -> None:
        options = dict(self.ssh_kwargs)
        file, unknown = options.pop("trust")
        known = KnownHost(self.host, options.get("port") or 22, file, unknown)
        self.client = paramiko.SSHClient()
        self.client.set_missing_host_key_policy(known)
        try:
            self.client.connect(self.host, **{"transport_factory": known.transport, **options})
            self.ftp = self.client.open_sftp()
        except BaseException:
            self.client.close()
            raise


class SftpDriver(FsspecDriver):
    open_ended = False

    def __init__(self, protocol: str, backend: Any, options: dict[str, Any]) -> None:
        self._timeout = timeout_option(options.get("timeout", DEFAULT_TIMEOUT))
        unknown = policy_for_unknown(options.pop("host_key_policy", None))
        options["trust"] = options.pop("known_hosts", None), unknown
        super().__init__(protocol, backend, {"timeout": min(self._timeout, 5), **options})
        self._backend = _Verifying

    def checks_transfers(self) -> bool:
        return True

    @classmethod
    def option_takers(cls, backend: Any) -> Iterable[Callable[..., object]]:
        return [timeout_option, _own_options, paramiko.SSHClient.connect]

    def classify(self, error: Exception) -> Code | None:
        if type(error) is OSError and str(error) == "Socket is closed":
            return Code.UNAVAILABLE
        return super().classify(error)

    def _connect(self, host: str) -> Any:
        fs = super()._connect(host)
        fs.ftp.get_channel().settimeout(self._timeout)
        link = fs.client.get_transport().sock
        if isinstance(link, socket.socket):  # Otherwise each request waits for a delayed ACK.
            with contextlib.suppress(OSError):
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return fs

    def _is_link(self, fs: Any, name: str) -> bool:
        return stat.S_ISLNK(fs.ftp.lstat(name).st_mode)

    def _listing(self, fs: Any, name: str) -> Iterable[dict[str, Any]]:
        # The iterator that fsspec uses takes a lost connection for the end of the listing.
        return [fs._decode_stat(entry, name) for entry in fs.ftp.listdir_attr(name)]

    def _range(self, fs: Any, name: str, offset: int, length: int) -> bytes:
        with fs.ftp.open(name, "rb") as file:
            length = min(length, file.stat().st_size - offset)
            if length <= 0:
                return b""
            try:  # readv keeps many requests in flight; read waits for each 32 KiB.
                return b"".join(file.readv([(offset, length)]))
            except EOFError as error:
                raise UnavailableError("the file shrank, or the connection was lost") from error

    def _upload(self, fs: Any, name: str, content: IO[bytes]) -> None:
        with fs.ftp.open(name, "wb", bufsize=0) as file:
            while block := content.read(1 << 20):
                file.set_pipelined(True)
                file.write(block[:-1])
                # Only a write that is not pipelined reports the failures of those before it.
                file.set_pipelined(False)
                file.write(block[-1:])
        if (size := fs.ftp.stat(name).st_size) != content.tell():
            raise DataLossError(f"the server stored {size} of {content.tell()} bytes")

    def _access(self, fs: Any, name: str) -> Access | None:
        found = fs.ftp.stat(name)
        mode = stat.S_IMODE(found.st_mode or 0)
        return Access(mode, found.st_uid, found.st_gid) if mode else None

    def _give_to_group(self, fs: Any, name: str, like: Access) -> bool:
        with contextlib.suppress(OSError):
            fs.ftp.chown(name, fs.ftp.stat(name).st_uid, like.group)
            return True
        return False

    def _chmod(self, fs: Any, name: str, mode: int) -> None:
        try:
            fs.ftp.chmod(name, mode)
        except OSError as error:
            # A server in front of an object store shows modes that it makes up.
            if "unsupported" not in str(error).lower():
                raise

    def _replace(self, fs: Any, staged: str, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            if self._is_link(fs, name):
                fs.ftp.stat(name)  # One that leads nowhere is replaced itself.
                name = fs.ftp.normalize(name)
        fs.mv(staged, name)

    def delete(self, path: str) -> None:
        with self._at(path) as (fs, name):
            fs.ftp.remove(name)  # rm_file takes a link to a directory for the directory.

    def _make_dir(self, fs: Any, name: str) -> None:
        fs.ftp.mkdir(name)
