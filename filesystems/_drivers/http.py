"""HTTP and HTTPS, read-only, on fsspec's session. A path is a URL, with its escapes and query."""

import html.parser
import re
import time
import urllib.parse
from collections.abc import Callable, Iterable
from typing import Any

import yarl

from tfvfs.filesystems import (
    ALWAYS,
    DIRECTORY,
    Capabilities,
    Checker,
    Chunk,
    Condition,
    Entry,
    FileStatistics,
)
from tfvfs.filesystems._drivers import ranges, redirects
from tfvfs.filesystems._drivers.checksums import Checksums
from tfvfs.filesystems._drivers.fsspec import errors, loop, versions
from tfvfs.filesystems._drivers.fsspec.instances import Instances, instantiate
from tfvfs.filesystems._drivers.fsspec.options import DEFAULT_TIMEOUT, BackendDriver, timeout_option
from tfvfs.filesystems._drivers.urls import escaped
from tfvfs.status import Code, InvalidArgumentError, IsDirectoryError, UnavailableError


def _own_options(
    literal_names: bool = False,
    headers: object = None,
    params: object = None,
    auth: object = None,
    cookies: object = None,
    proxy: str | None = None,
    ssl: bool = True,
    client_kwargs: object = None,
    get_client: object = None,
) -> None:
    """``literal_names`` is ours; the others are those of fsspec's that bear on our requests."""


async def _close(fs: Any) -> None:
    await (await fs.set_session()).close()


class HttpDriver(BackendDriver):
    open_ended = False
    # As on an object store, a file may be there though its parent's URL answers nothing.
    capabilities = Capabilities(
        read_only=True, object_store=True, buckets=True, conditional_reads=True
    )

    def __init__(self, protocol: str, backend: Any, options: dict[str, Any]) -> None:
        self._protocol = protocol
        self._backend = backend
        self._timeout = ranges.timeouts(timeout_option(options.pop("timeout", DEFAULT_TIMEOUT)))
        self._headers = {"Accept-Encoding": "identity", **(options.pop("headers", None) or {})}
        self._literal = bool(options.pop("literal_names", False))
        self._options = options
        self._instances = Instances(close=_close)
        self._checksums = Checksums()

    def store_id(self) -> str | None:
        # A path holds the host. Headers and logins could select other content under one ETag.
        plain = not self._options and len(self._headers) == 1
        return f"{self._protocol} {self._literal}" if plain else None

    @classmethod
    def option_takers(cls, backend: Any) -> Iterable[Callable[..., object]]:
        return [timeout_option, _own_options]

    def classify(self, error: Exception) -> Code | None:
        return errors.classify(error)

    def resolve(self, path: str) -> str:
        return path if "?" in path and not self._literal else path.rstrip("/")

    def is_directory(self, path: str) -> bool:
        return False  # A read has just failed, and would have shown a directory.

    def server(self, path: str) -> str:
        return path.partition("/")[0]

    def _connect(self, host: str) -> Any:
        options = {**self._options, "loop": loop.current()}
        fs = instantiate(self._protocol, self._backend, options)
        fs.session = loop.run(fs.set_session())
        return fs

    def _url(self, path: str) -> yarl.URL:
        host, rest = re.split(r"(?=[/?])|\Z", path, maxsplit=1)
        # Escapes stay as typed: a signed URL is valid in one spelling only.
        rest = urllib.parse.quote(rest) if self._literal else escaped(rest)
        try:
            origin = yarl.URL(f"{self._protocol}://{host}")
        except ValueError:
            origin = yarl.URL()
        if not origin.host or origin.fragment:
            raise InvalidArgumentError("the URL does not start with a valid host")
        return yarl.URL(str(origin).rstrip("/") + rest, encoded=True)

    def _get(self, path: str, offset: int, length: int, condition: Condition) -> Chunk | None:
        headers = dict(self._headers)
        tags = {"If-Match": condition.if_match, "If-None-Match": condition.if_none_match}
        headers |= {name: tag for name, tag in tags.items() if tag and tag.startswith('"')}
        fs = self._instances.shared("", self._connect)
        asked = time.time_ns()
        options = {**fs.kwargs, "timeout": self._timeout}
        known = condition.known.mtime_nsec if condition.known else 0
        reply = loop.run(
            ranges.get(fs.session, self._url(path), offset, length, headers, known, **options)
        )
        if reply is None:
            return None
        stat = _statistics(reply, asked)
        if reply.checksum or not offset:
            self._checksums.note(path, stat, reply.checksum)
        return Chunk(reply.data, stat)

    def download_checker(self, path: str, stat: FileStatistics) -> Checker | None:
        return self._checksums.checker(path, stat)

    def checks_transfers(self) -> bool:
        return self._protocol == "https"

    def stat(self, path: str) -> FileStatistics:
        chunk = self._get(path, 0, 1, ALWAYS)  # Not HEAD: a signed URL is good for one method.
        if chunk is None or chunk.stat is None:
            raise UnavailableError('the server answered "not modified" without being asked')
        return chunk.stat

    def read(self, path: str, offset: int, length: int, condition: Condition) -> Chunk | None:
        chunk = self._get(path, offset, length, condition)
        if chunk and chunk.stat and chunk.stat.is_directory:
            raise IsDirectoryError("is a directory")
        return chunk

    def list(self, path: str, prefix: str) -> Iterable[Entry]:
        folder, mark, query = (path, "", "") if self._literal else path.partition("?")
        url = self._url(f"{folder.rstrip('/')}/{mark}{query}")
        return loop.run(self._index(self._instances.shared("", self._connect), url))

    async def _index(self, fs: Any, url: yarl.URL) -> Iterable[Entry]:
        options = {**fs.kwargs, "timeout": self._timeout}
        async with redirects.get(fs.session, url, self._headers, **options) as response:
            if response.status != 200:
                raise await ranges.refusal(response)
            page = _IndexPage(str(response.url.with_query(None)), self._literal)
            if response.content_type == "text/html" and page.folder.endswith("/"):
                page.feed(await response.text(errors="replace"))
            return page.entries


def _statistics(reply: ranges.Reply, asked_nsec: int) -> FileStatistics:
    headers = reply.headers
    if reply.url.path.endswith("/") and headers.get("Content-Type", "").startswith("text/html"):
        return DIRECTORY
    mtime = versions.nanoseconds(headers.get("Last-Modified"))
    now = versions.nanoseconds(headers.get("Date")) or asked_nsec
    signature = versions.settled_signature(headers.get("ETag", ""), reply.size, mtime, now)
    return FileStatistics(reply.size, mtime, signature=signature)


class _IndexPage(html.parser.HTMLParser):
    """The links of a page that lead to its own children."""

    def __init__(self, folder: str, literal: bool) -> None:
        super().__init__()
        self._literal = literal
        self.folder = folder if urllib.parse.urlsplit(folder).path else folder + "/"
        self.entries: set[Entry] = set()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag != "a" or not (href := dict(attrs).get("href")):
            return
        link = re.split("[?#]", urllib.parse.urljoin(self.folder, href))[0]
        parent, _, name = link.removesuffix("/").rpartition("/")
        if urllib.parse.unquote(parent + "/") == urllib.parse.unquote(self.folder):
            name = urllib.parse.unquote(name)
            if not self._literal:  # What a URL would read otherwise stays escaped.
                name = re.sub(r"%(?=[0-9A-Fa-f]{2})|[?/]", lambda m: f"%{ord(m[0]):02X}", name)
            if name not in ("", ".", "..") and "/" not in name:
                self.entries.add(Entry(name, link.endswith("/")))
