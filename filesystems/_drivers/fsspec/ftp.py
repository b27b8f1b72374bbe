"""FTP, on the connection that fsspec opens: its own calls take a refusal for an empty folder."""

import contextlib
import ftplib
import posixpath
import ssl
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any

from fsspec.implementations.ftp import FTPFileSystem

from tfvfs.filesystems import Access, read_up_to
from tfvfs.filesystems._drivers.fsspec import errors
from tfvfs.filesystems._drivers.fsspec.driver import FsspecDriver
from tfvfs.status import Code, FailedPreconditionError, InvalidArgumentError, NotFoundError


def _as_info(name: str, facts: Mapping[str, str]) -> dict[str, Any]:
    kind = facts.get("type", "file").lower()
    link = kind.startswith(("os.unix=slink", "os.unix=symlink"))
    kind = "directory" if kind in ("dir", "cdir", "pdir") else "file"
    return {**facts, "name": name, "type": kind, "islink": link}


def _own_options(ca_bundle: str | None = None, verify_ssl: bool = True) -> None:
    """Ours, beside those of fsspec's class."""


class _ImplicitTls(ftplib.FTP_TLS):
    """It speaks TLS from the first byte, which is the server's greeting."""

    def getresp(self) -> str:
        if self.sock is not None and not isinstance(self.sock, ssl.SSLSocket):
            if self.file is not None:
                self.file.close()
            self.sock = self.context.wrap_socket(self.sock, server_hostname=self.host)
            self.file = self.sock.makefile("r", encoding=self.encoding)
        return super().getresp()


class _Verifying(FTPFileSystem):  # type: ignore[misc]
    """fsspec's class checks no certificate."""

    ftp: Any

    def __init__(self, ca_bundle: str | None = None, verify_ssl: bool = True, **options: Any):
        self._tls = options.pop("tls", False)
        self._trust = ca_bundle, verify_ssl
        super().__init__(**options)

    def _connect(self) -> None:
        settings = {"timeout": self.timeout, "encoding": self.encoding}
        if self._tls:
            context = ssl.create_default_context(cafile=self._trust[0])
            if not self._trust[1]:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            kind = _ImplicitTls if isinstance(self._tls, str) else ftplib.FTP_TLS
            self.ftp = kind(context=context, **settings)
        else:
            self.ftp = ftplib.FTP(**settings)
        try:
            self._log_in()
        except BaseException:
            self.ftp.close()
            raise

    def _log_in(self) -> None:
        try:
            self.ftp.connect(self.host, self.port)
            self.ftp.login(*self.cred)
        except ssl.SSLCertVerificationError as error:
            raise FailedPreconditionError(
                f"the certificate of {self.host} is not trusted: {error.verify_message}. Name "
                "the file with its authority in the option ca_bundle, or in SSL_CERT_FILE"
            ) from error
        if self._tls:
            self.ftp.prot_p()
        with contextlib.suppress(ftplib.error_perm):
            self.ftp.sendcmd("OPTS MLST type;size;modify;unique;unix.mode;")


class FtpDriver(FsspecDriver):
    open_ended = False

    def __init__(self, protocol: str, backend: Any, options: dict[str, Any]) -> None:
        super().__init__(protocol, backend, options)
        self._backend = _Verifying

    @classmethod
    def option_takers(cls, backend: Any) -> Iterable[Callable[..., object]]:
        return [*super().option_takers(backend), _own_options]

    def checks_transfers(self) -> bool:
        return bool(self._options.get("tls"))

    def _access(self, fs: Any, name: str) -> Access | None:
        mode = self._info(fs, name).get("unix.mode")
        return Access(int(mode, 8) & 0o7777) if mode else None

    def _chmod(self, fs: Any, name: str, mode: int) -> None:
        fs.ftp.voidcmd(f"SITE CHMOD {mode & 0o777:03o} {name}")

    def _name(self, fs: Any, path: str) -> str:
        if "\r" in path or "\n" in path:
            raise InvalidArgumentError("FTP cannot carry a name with a line break")
        return super()._name(fs, path)

    def _info(self, fs: Any, name: str) -> Mapping[str, Any]:
        try:
            reply = fs.ftp.sendcmd(f"MLST {name}")
        except ftplib.error_perm as error:
            code = errors.classify(error)
            if code is Code.UNIMPLEMENTED:  # An old server: fsspec parses its LIST.
                return super()._info(fs, name)
            if code is not Code.FAILED_PRECONDITION:
                raise
            # The words do not say why. Only the parent's listing can show that it is missing.
            for info in self._listing(fs, posixpath.dirname(name)):
                if info["name"] == name:
                    return info
            raise NotFoundError("no such file or directory") from error
        facts = reply.split("\n")[1].lstrip(" ").partition(" ")[0]
        pairs = (fact.partition("=") for fact in facts.split(";"))
        return _as_info(name, {key.lower(): value for key, _, value in pairs})

    def _is_link(self, fs: Any, name: str) -> bool:
        siblings = self._listing(fs, posixpath.dirname(name))
        return any(info["name"] == name and info.get("islink") for info in siblings)

    def _listing(self, fs: Any, name: str) -> Iterable[Mapping[str, Any]]:
        try:
            return [
                _as_info(posixpath.join(name, child), facts)
                for child, facts in fs.ftp.mlsd(name)
                if facts.get("type") not in ("cdir", "pdir") and child not in (".", "..")
            ]
        except ftplib.error_perm as error:
            code = errors.classify(error)
            if code is Code.UNIMPLEMENTED:
                return super()._listing(fs, name)
            unclear = code is Code.FAILED_PRECONDITION and name != "/"
            if unclear and self._info(fs, name)["type"] != "directory":
                return []
            raise

    def _range(self, fs: Any, name: str, offset: int, length: int) -> bytes:
        fs.ftp.voidcmd("TYPE I")
        with (
            fs.ftp.transfercmd(f"RETR {name}", offset or None) as link,
            link.makefile("rb") as body,
        ):
            data = read_up_to(body, length)
        # Hanging up once the range is here makes the server report a failed transfer.
        with contextlib.suppress(*[ftplib.error_temp] if len(data) == length else []):
            fs.ftp.voidresp()
        return data

    def _upload(self, fs: Any, name: str, content: IO[bytes]) -> None:
        fs.ftp.storbinary(f"STOR {name}", content, 1 << 20)

    def _make_dir(self, fs: Any, name: str) -> None:
        fs.ftp.mkd(name)
