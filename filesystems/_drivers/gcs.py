"""Google Cloud Storage: its JSON API, on the credentials, endpoint and session of gcsfs.

The calls of gcsfs itself retry for half a minute under our retries, and do not tell which
generation they read.
"""

import base64
import contextlib
import functools
import io
import json
import os
from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import IO, Any, TypeVar
from urllib.parse import quote, urlencode

import yarl
from gcsfs.core import GCSFileSystem

from tfvfs.filesystems import Chunk, Condition, Entry, FileStatistics, Page, changed
from tfvfs.filesystems._drivers import ranges, redirects
from tfvfs.filesystems._drivers.cloud import PART_BYTES, TOKEN, CloudDriver, md5_of, size_of
from tfvfs.filesystems._drivers.fsspec import loop, versions
from tfvfs.filesystems._drivers.fsspec.instances import Instances, instantiate
from tfvfs.filesystems._drivers.fsspec.options import DEFAULT_TIMEOUT, timeout_option
from tfvfs.filesystems._drivers.statuses import required_field
from tfvfs.status import (
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    UnauthenticatedError,
    UnavailableError,
)

T = TypeVar("T")

_REWRITE_PATIENCE = 6  # GCS is silent for half a minute or so while it moves bytes.
_KEPT = (
    *("cacheControl", "contentDisposition", "contentEncoding", "contentLanguage", "contentType"),
    *("customTime", "kmsKeyName", "metadata", "storageClass"),
)


def _own_options(
    project: str | None = None,
    access: str = "full_control",
    token: object = None,
    endpoint_url: str | None = None,
    requester_pays: bool = False,
    session_kwargs: object = None,
) -> None:
    """Those of the options of gcsfs that bear on our requests."""


async def _close(fs: Any) -> None:
    await fs.session.close()


def _split(path: str) -> tuple[str, str]:
    bucket, _, key = path.partition("/")
    if not bucket:
        raise InvalidArgumentError("the URI names no bucket")
    return quote(bucket, safe=""), key


def _object(path: str) -> str:
    bucket, key = _split(path)
    if key in ("", ".", ".."):  # As a URL, each of these would name the bucket.
        raise InvalidArgumentError(f"GCS has no object named {key!r}")
    return f"b/{bucket}/o/{quote(key, safe='')}"


_field = functools.partial(required_field, "GCS")


def _statistics(item: Mapping[str, Any]) -> FileStatistics:
    mtime = versions.nanoseconds(item.get("updated"))
    return FileStatistics(
        int(_field(item, "size")), mtime, signature=str(_field(item, "generation"))
    )


class GcsDriver(CloudDriver):
    open_ended = False

    def __init__(self, protocol: str, backend: Any, options: dict[str, Any]) -> None:
        super().__init__()
        self._protocol = protocol
        self._timeout = timeout_option(options.pop("timeout", DEFAULT_TIMEOUT))
        self._options = options
        self._instances = Instances(close=_close)

    @classmethod
    def option_takers(cls, backend: Any) -> Iterable[Callable[..., object]]:
        return [timeout_option, _own_options]

    def store_id(self) -> str:
        return f"gcs {self._instances.shared('', self._connect).base}"

    # Requests.

    def _connect(self, host: str) -> Any:
        # Not the registered subclass, which adds gRPC channels that do not survive a fork.
        fs = instantiate(self._protocol, GCSFileSystem, {**self._options, "loop": loop.current()})
        loop.run(fs._set_session())
        return fs

    def _prepare(self, api: str, route: str, **query: object) -> tuple[Any, yarl.URL, Any]:
        """The session, URL and headers of a request. With no ``api``, the route is a whole URL."""
        fs = self._instances.shared("", self._connect)
        # A public object may come from a cache, up to an hour old. Proxies heed this header.
        # Google's own cache does not, so a request for the newest version gets a URL of its own.
        headers = {"Cache-Control": "no-cache"}
        fs.credentials.apply(headers)
        if api:
            if payer := fs.requester_pays:
                query["userProject"] = payer if isinstance(payer, str) else fs.project
            given = {key: value for key, value in query.items() if value is not None}
            root = fs.base.removesuffix("/storage/v1/").rstrip("/")
            route = f"{root}/{api}/v1/{route}?{urlencode(given, quote_via=quote)}"
        return fs.session, yarl.URL(route, encoded=True), headers

    def _send(
        self,
        method: str,
        request: tuple[Any, yarl.URL, Any],
        body: bytes = b"",
        headers: Mapping[str, str] | None = None,
        patience: float = 1,
    ) -> tuple[Any, Mapping[str, str]]:
        """The reply's JSON, which is None for an empty body, and its headers."""
        session, url, signed = request

        async def exchange() -> tuple[Any, Mapping[str, str]]:
            async with session.request(
                method,
                url,
                data=io.BytesIO(body) if body else None,
                headers={**signed, **(headers or {})},
                timeout=ranges.timeouts(self._timeout * patience),
                proxy=redirects.proxy_for(url),
                allow_redirects=False,
            ) as response:
                if response.status >= 300 and response.status != 308:  # 308: send the next part.
                    raise await ranges.refusal(response)
                text = await response.read()
                try:
                    item = json.loads(text) if response.status in (200, 201) and text else None
                except ValueError:
                    item = ""
                if not isinstance(item, dict | None):
                    raise UnavailableError("the reply is not JSON; is it a GCS endpoint?")
                return item, response.headers

        return self._run(exchange(), self._deadline(len(body)) * patience if body else None)

    def _run(self, work: Coroutine[Any, Any, T], deadline: float | None = None) -> T:
        try:
            return loop.run(work, deadline)
        except (UnauthenticatedError, PermissionDeniedError) as error:
            signs = self._instances.shared("", self._connect).credentials.credentials is not None
            if signs or self._options.get("token") == "anon":
                raise
            raise type(error)(
                f"{error.message}. The request was anonymous, since gcsfs found no credentials. It "
                "also passes over those of another project than the option project; set the option "
                "token to google_default to see why"
            ) from None

    def _call(self, method: str, route: str, **query: object) -> Any:
        reply = self._send(method, self._prepare("storage", route, **query))[0]
        if reply is None and method != "DELETE":
            raise UnavailableError("the server's reply is empty")
        return reply

    # Reading.

    def head(self, path: str) -> tuple[FileStatistics, str | None]:
        item = self._call("GET", _object(path), fresh=os.urandom(8).hex())
        return (_statistics(item), (item.get("metadata") or {}).get(TOKEN))

    def list_objects(self, folder: str, prefix: str, flat: bool, token: object, limit: int) -> Page:
        bucket, key = _split(folder)
        page = self._call(
            "GET",
            f"b/{bucket}/o",
            prefix=key + prefix,
            delimiter=None if flat else "/",
            pageToken=token,
            maxResults=limit,
            fields="items(name,size,updated,generation),prefixes,nextPageToken",
        )
        entries = [Entry(name[len(key) :]) for name in page.get("prefixes", ())]
        for item in page.get("items", ()):
            stat = _statistics(item) if {"size", "generation"} <= item.keys() else None
            entries.append(Entry(_field(item, "name")[len(key) :], stat=stat))
        return Page(entries, page.get("nextPageToken") or None)

    def get(self, path: str, offset: int, length: int, condition: Condition) -> Chunk | None:
        session, url, headers = self._prepare(
            "download/storage",
            _object(path),
            alt="media",
            generation=condition.if_match if condition.or_older else None,
            ifGenerationMatch=condition.if_match,
            ifGenerationNotMatch=condition.if_none_match,
            fresh=None if condition.if_match else os.urandom(8).hex(),
        )
        headers["Accept-Encoding"] = "gzip"  # Otherwise GCS unpacks what was stored packed.
        timeout = ranges.timeouts(self._timeout)
        reply = self._run(ranges.get(session, url, offset, length, headers, timeout=timeout))
        if reply is None:
            return None
        if generation := reply.headers.get("x-goog-generation"):
            mtime = versions.nanoseconds(reply.headers.get("Last-Modified"))
            stat = FileStatistics(reply.size, mtime, signature=generation)
            self._checksums.note(path, stat, reply.checksum)
            return Chunk(reply.data, stat)
        # Emulators name no generation. One that is there before and after is the one read.
        stat = self.head(path)[0]
        if condition.if_match is not None:
            if stat.signature != condition.if_match:
                raise changed()
            self._checksums.note(path, stat, reply.checksum)
            return Chunk(reply.data, stat)
        if stat.signature == condition.if_none_match:
            return None
        return self.get(path, offset, length, Condition(if_match=stat.signature))

    # Writing.

    def _attributes(self, path: str, stat: FileStatistics) -> Mapping[str, Any]:
        item = self._call("GET", _object(path), fresh=os.urandom(8).hex())
        if _statistics(item).signature != stat.signature:
            raise changed()
        kept = {name: item[name] for name in _KEPT if item.get(name)}
        if key := kept.get("kmsKeyName"):  # A request names the key, and not one of its versions.
            kept["kmsKeyName"] = key.partition("/cryptoKeyVersions/")[0]
        return kept

    def _put(
        self,
        path: str,
        content: IO[bytes],
        condition: Condition,
        write_id: str,
        attributes: Mapping[str, Any],
    ) -> str:
        _object(path)
        bucket, key = _split(path)
        size = size_of(content)
        digest = base64.b64encode(md5_of(content)).decode()  # GCS refuses content that differs.
        fields = {**attributes, "name": key, "md5Hash": digest}
        fields["metadata"] = {**attributes.get("metadata", {}), TOKEN: write_id}
        kms_key = fields.pop("kmsKeyName", None)
        resource = json.dumps(fields)
        request = self._prepare(
            "upload/storage",
            f"b/{bucket}/o",
            uploadType="multipart" if size <= PART_BYTES else "resumable",
            ifGenerationMatch=0 if condition.if_absent else condition.if_match,
            kmsKeyName=kms_key,
        )
        if size <= PART_BYTES:
            content_type = " ".join(fields.get("contentType", "application/octet-stream").split())
            opening = (
                f"--{write_id}-\r\nContent-Type: application/json\r\n\r\n{resource}\r\n"
                f"--{write_id}-\r\nContent-Type: {content_type}\r\n\r\n"
            )
            body = b"".join([opening.encode(), content.read(), f"\r\n--{write_id}---".encode()])
            kind = f'multipart/related; boundary="{write_id}-"'
            item = self._send("POST", request, body, {"Content-Type": kind})[0]
        else:
            kind = "application/json"
            _, headers = self._send("POST", request, resource.encode(), {"Content-Type": kind})
            item = self._send_parts(_field(headers, "Location"), content, size)
        if item is None:
            raise UnavailableError("the server's reply does not confirm the upload")
        return str(_field(item, "generation"))

    def _send_parts(self, location: str, content: IO[bytes], size: int) -> Any:
        def send(offset: int) -> tuple[Any, int]:
            content.seek(offset)
            part = content.read(PART_BYTES)
            span = {"Content-Range": f"bytes {offset}-{offset + len(part) - 1}/{size}"}
            item, headers = self._send("PUT", self._prepare("", location), part, span)
            stored = int(headers.get("Range", "").rpartition("-")[2] or -1) + 1
            if item is None and not offset < stored < size:
                raise UnavailableError(f"the upload is stuck at byte {offset}")
            return item, stored

        item, offset = None, 0
        try:
            while item is None:
                item, offset = self.context.retry(functools.partial(send, offset))
        except NotFoundError as error:  # 404 or 410. The retry of the commit starts a new one.
            raise UnavailableError(f"the server has dropped the upload: {error}") from None
        except BaseException:
            with contextlib.suppress(Exception):
                self._send("DELETE", self._prepare("", location))
            raise
        return item

    def copy(self, source: str, target: str, stat: FileStatistics) -> str | None:
        route = f"{_object(source)}/rewriteTo/{_object(target)}"

        # A copy would take its key and its class from the bucket. Naming any field replaces all.
        fields = dict(self._attributes(source, stat))
        query = {"ifSourceGenerationMatch": stat.signature}
        query["destinationKmsKeyName"] = fields.pop("kmsKeyName", None)
        body = json.dumps(fields).encode() if "storageClass" in fields else b""

        def step(token: str | None) -> Any:
            # GCS refuses the content type that aiohttp gives a POST, even if there is no body.
            kind = {"Content-Type": "application/json"}
            request = self._prepare("storage", route, **query, rewriteToken=token)
            return self._send("POST", request, body, kind, _REWRITE_PATIENCE)[0] or {}

        reply = step(None)
        while not reply.get("done"):  # A failed step is repeated alone, so that no work is lost.
            reply = self.context.retry(functools.partial(step, _field(reply, "rewriteToken")))
        return str(reply.get("resource", {}).get("generation", "")) or None

    def remove_dir(self, path: str) -> None:
        with contextlib.suppress(NotFoundError):  # A prefix need not have a marker.
            super().remove_dir(path)

    def delete(self, path: str) -> None:
        self._call("DELETE", _object(path))

    def delete_version(self, path: str, stat: FileStatistics) -> None:
        self._call("DELETE", _object(path), ifGenerationMatch=stat.signature)
