"""FTP, on the connection that fsspec opens: its own calls take a refusal for an empty folder."""

import contextlib
import ftplib
from collections.abc import Iterable, Mapping
from typing import IO, Any

from tfvfs._system import paths
from tfvfs.filesystems._driver import read_up_to
from tfvfs.filesystems._drivers.fsspec import errors
from tfvfs.filesystems._drivers.fsspec.driver import FsspecDriver
from tfvfs.status import Code, InvalidArgumentError, NotFoundError


def _as_info(name: str, facts: Mapping[str, str]) -> dict[str, Any]:
    kind = facts.get("type", "file").lower()
    link = kind.startswith(("os.unix=slink", "os.unix=symlink"))
    kind = "directory" if kind in ("dir", "cdir", "pdir") else "file"
    return {**facts, "name": name, "type": kind, "islink": link}


class FtpDriver(FsspecDriver):
    open_ended = False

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
            for info in self._listing(fs, paths.parent(name)):
                if info["name"] == name:
                    return info
            raise NotFoundError("no such file or directory") from error
        facts = reply.split("\n")[1].lstrip(" ").partition(" ")[0]
        pairs = (fact.partition("=") for fact in facts.split(";"))
        return _as_info(name, {key.lower(): value for key, _, value in pairs})

    def _is_link(self, fs: Any, name: str) -> bool:
        siblings = self._listing(fs, paths.parent(name))
        return any(info["name"] == name and info.get("islink") for info in siblings)

    def _listing(self, fs: Any, name: str) -> Iterable[Mapping[str, Any]]:
        try:
            return [
                _as_info(paths.join(name, child), facts)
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
