"""WebDAV, on the client of webdav4. Its own files read a name as a URL, retry by themselves, and
upload again when they are dropped."""

from typing import IO, Any
from urllib.parse import quote

from tfvfs.filesystems._drivers.cloud import size_of
from tfvfs.filesystems._drivers.fsspec.driver import FsspecDriver
from tfvfs.filesystems._drivers.fsspec.errors import reply_error
from tfvfs.filesystems._drivers.urls import HARMLESS_HEADERS, is_same_origin
from tfvfs.status import DataLossError


class WebdavDriver(FsspecDriver):
    def __init__(self, protocol: str, backend: Any, options: dict[str, Any]) -> None:
        super().__init__(protocol, backend, {"retry": False, **options})

    def checks_transfers(self) -> bool:
        return str(self._options.get("base_url")).startswith("https:")

    def _connect(self, host: str) -> Any:
        fs = super()._connect(host)
        home = str(fs.client.base_url)

        def keep_secrets(request: Any) -> None:
            if not is_same_origin(home, str(request.url)):
                for name in {*request.headers} - HARMLESS_HEADERS:
                    del request.headers[name]

        fs.client.http.event_hooks["request"].append(keep_secrets)
        return fs

    def _name(self, fs: Any, path: str) -> str:
        return quote(path)

    def _range(self, fs: Any, name: str, offset: int, length: int) -> bytes:
        headers = {"Range": f"bytes={offset}-{offset + length - 1}", "Accept-Encoding": "identity"}
        url = fs.client.join_url(name)
        with fs.client.http.stream("GET", url, headers=headers, follow_redirects=True) as reply:
            if reply.status_code == 416:
                return b""
            if reply.status_code not in (200, 206):
                raise reply_error(reply.status_code, reply.reason_phrase)
            placed = reply.headers.get("Content-Range", "").startswith(f"bytes {offset}-")
            if reply.status_code == 206 and not placed:
                raise DataLossError("the server's reply does not hold the range that was asked for")
            skip, data = 0 if placed else offset, bytearray()
            for piece in reply.iter_raw():
                data += piece[skip:]
                skip = max(skip - len(piece), 0)
                if len(data) > length:  # The server ignores the range.
                    break
            return bytes(data[:length])

    def _upload(self, fs: Any, name: str, content: IO[bytes]) -> None:
        fs.client.upload_fileobj(content, name, overwrite=True, size=size_of(content))
