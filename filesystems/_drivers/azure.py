"""Azure Blob Storage, on the client that adlfs sets up.

The calls of adlfs itself read a name as a URL, and do not tell which version they read. An empty
directory is a blob marked ``hdi_isfolder``, as Hadoop and hierarchical namespaces have it.
"""

import base64
import contextlib
import copy
import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any

from azure.core import MatchConditions
from azure.core.exceptions import HttpResponseError, ResourceNotFoundError
from azure.storage.blob import ContentSettings, StandardBlobTier
from azure.storage.blob.aio import StorageStreamDownloader

from tfvfs.filesystems import (
    DIRECTORY,
    Chunk,
    Condition,
    DriverContext,
    Entry,
    FileStatistics,
    Page,
    changed,
)
from tfvfs.filesystems._drivers.cloud import PART_BYTES, TOKEN, CloudDriver, md5_of, size_of
from tfvfs.filesystems._drivers.fsspec import loop, versions
from tfvfs.filesystems._drivers.fsspec.instances import Instances, instantiate
from tfvfs.filesystems._drivers.fsspec.options import DEFAULT_TIMEOUT, timeout_option
from tfvfs.status import (
    Code,
    FailedPreconditionError,
    InvalidArgumentError,
    IsDirectoryError,
    StatusError,
    UnavailableError,
)

_MAX_BLOCKS = 50_000
_ID_LENGTH = 48
_TIERS = ("Hot", "Cool", "Cold")
_DOMAINS = re.compile(
    r"[a-z0-9-]+\.(z\d+\.)?(blob|dfs)\.(core\.(windows\.net|usgovcloudapi\.net|chinacloudapi\.cn)"
    r"|fabric\.microsoft\.com|storage\.azure\.net)"
)
_ERROR_CODES = {
    "AuthenticationFailed": Code.UNAUTHENTICATED,
    "BlobAlreadyExists": Code.ALREADY_EXISTS,
    "Md5Mismatch": Code.UNAVAILABLE,
    "InvalidBlockList": Code.UNAVAILABLE,  # Another writer's commit dropped our blocks.
}


async def _close(fs: Any) -> None:
    await fs.service_client.close()
    # A credential that the user passed in is theirs to close.
    if fs.sync_credential is not None and inspect.iscoroutinefunction(fs.credential.close):
        await fs.credential.close()


def _blob_host(host: str) -> str:
    return host.lower().replace(".dfs.", ".blob.", 1)


def _one_try() -> Callable[[Any], None]:
    """A hook for a download. The SDK asks again by itself for a body that was cut, which would
    multiply our own retries."""
    asked = set()

    def hook(request: Any) -> None:
        if (
            span := (request.http_request.url, request.http_request.headers.get("x-ms-range"))
        ) in asked:
            raise UnavailableError("the reply broke off")
        asked.add(span)

    return hook


def _leave_packed(reply: Any) -> None:
    reply.http_response._decompress = False


# Either keeps the SDK from undoing a Content-Encoding. Its older releases have no argument for it.
_AS_STORED: dict[str, object] = (
    {"decompress": False}
    if "decompress" in inspect.getsource(StorageStreamDownloader)
    else {"raw_response_hook": _leave_packed}
)


def _is_folder(blob: Any) -> bool:
    marks = {key.lower(): value for key, value in (blob.metadata or {}).items()}
    return "true" in (marks.get("hdi_isfolder"), marks.get("is_directory"))


def _signature(etag: str | None) -> str:
    if not etag:
        raise FailedPreconditionError("the server's reply has no ETag, which Azure always gives")
    return '"' + etag.strip('"') + '"'


def _statistics(blob: Any, size: int) -> FileStatistics:
    if _is_folder(blob):
        return DIRECTORY
    return FileStatistics(
        size, versions.nanoseconds(blob.last_modified), False, _signature(blob.etag)
    )


def _guard(condition: Condition) -> dict[str, Any]:
    if condition.if_match:
        return {"etag": condition.if_match, "match_condition": MatchConditions.IfNotModified}
    if condition.if_none_match:
        return {"etag": condition.if_none_match, "match_condition": MatchConditions.IfModified}
    return {"match_condition": MatchConditions.IfMissing} if condition.if_absent else {}


class AzureDriver(CloudDriver):
    """A path starts with ``container``, or with ``container@account.dfs.core.windows.net``."""

    def __init__(self, protocol: str, backend: Any, options: dict[str, Any]) -> None:
        super().__init__()
        self._protocol = protocol
        self._backend = backend
        self._timeout = timeout_option(options.pop("timeout", DEFAULT_TIMEOUT))
        self._options = options
        self._instances = Instances(close=_close)
        self._each_call = {
            "retry_total": 0,
            "connection_timeout": options.get("connection_timeout") or min(self._timeout, 5),
            "read_timeout": options.get("read_timeout") or self._timeout,
        }

    @classmethod
    def option_takers(cls, backend: Any) -> Iterable[Callable[..., object]]:
        return [backend.__init__]

    def classify(self, error: Exception) -> Code | None:
        name = getattr(error, "error_code", None)
        if code := _ERROR_CODES.get(getattr(name, "value", name) or ""):
            return code
        return super().classify(error)

    def _connect(self, host: str) -> Any:
        name, dot, _ = (host := host.lower()).partition(".")
        options = {**self._options, "loop": loop.current()}
        if host:
            options["account_name"] = name
        if dot and _DOMAINS.fullmatch(host):
            options["account_host"] = options.get("account_host") or _blob_host(host)
        elif dot and _blob_host(host) != _blob_host(options.get("account_host") or ""):
            raise InvalidArgumentError(
                f"{host} is in no cloud of Azure's that tfvfs knows; to send your credentials "
                f"there, set the option account_host to {_blob_host(host)}"
            )
        fs = instantiate(self._protocol, self._backend, options)
        # A connection string or account_host decides where requests go, whatever the URI says.
        service = fs.service_client
        there = service.primary_hostname.lower()
        elsewhere = dot and _DOMAINS.fullmatch(there) and _blob_host(there) != _blob_host(host)
        if elsewhere or (host and service.account_name not in (None, name)):
            loop.run(_close(fs))
            raise InvalidArgumentError(
                f"the connection string or account_host is for another account, "
                f"{service.account_name or there} at {there}"
            )
        return fs

    def _container(self, path: str) -> tuple[Any, str]:
        first, _, key = path.partition("/")
        container, _, host = first.partition("@")
        if not container:
            raise InvalidArgumentError("the URI names no container")
        if "\\" in key or {".", ".."} & set(key.split("/")):
            raise InvalidArgumentError('Azure would take a name with "\\", "." or ".." for another')
        service = self._instances.shared(host, self._connect).service_client
        return service.get_container_client(container), key

    def _blob(self, path: str) -> Any:
        container, key = self._container(path)
        return container.get_blob_client(key)

    def same_file(self, a: str, b: str) -> bool:
        def identity(path: str) -> tuple[str, str, str]:
            container, key = self._container(path)
            return container.primary_hostname, container.container_name, key

        return identity(a) == identity(b)

    # Reading.

    def head(self, path: str) -> tuple[FileStatistics, str | None]:
        blob = loop.run(self._blob(path).get_blob_properties(**self._each_call))
        return (_statistics(blob, blob.size), (blob.metadata or {}).get(TOKEN))

    def list_objects(self, folder: str, prefix: str, flat: bool, token: object, limit: int) -> Page:
        container, key = self._container(folder)

        def entry(blob: Any) -> Entry:
            name = blob.name[len(key) :]
            if name.endswith("/") or not name:
                return Entry(name)
            return (
                Entry(name + "/")
                if _is_folder(blob)
                else Entry(name, stat=_statistics(blob, blob.size))
            )

        async def fetch() -> Page:
            pages = (container.list_blobs if flat else container.walk_blobs)(
                key + prefix or None, ["metadata"], results_per_page=limit, **self._each_call
            ).by_page(token)
            entries = [entry(blob) async for blob in await anext(pages)]
            return Page(entries, pages.continuation_token or None)

        return loop.run(fetch())

    def is_directory(self, path: str) -> None:
        return None  # An empty directory is a blob, with no key under it.

    def get(self, path: str, offset: int, length: int, condition: Condition) -> Chunk | None:
        async def download(client: Any) -> Chunk:
            options = {**_guard(condition), **self._each_call, "raw_request_hook": _one_try()}
            stream = await client.download_blob(offset, length, **_AS_STORED, **options)
            size = int(stream.properties.content_range.rpartition("/")[2])
            stat = _statistics(stream.properties, size)
            if client.scheme == "http" and (md5 := stream.properties.content_settings.content_md5):
                self._checksums.note(path, stat, ("md5", bytes(md5)))
            return Chunk(await stream.readall(), stat)

        try:
            chunk = loop.run(download(self._blob(path)), self._deadline(length))
        except HttpResponseError as error:
            if error.status_code == 304:
                return None
            if error.status_code != 416:
                raise
            chunk = Chunk(b"", stat := self.head(path)[0])  # The range starts past the end.
            if stat.length > offset:
                raise changed() from error
        if chunk.stat and chunk.stat.is_directory:
            raise IsDirectoryError("is a directory")
        return chunk

    # Writing.

    def _attributes(self, path: str, stat: FileStatistics) -> Mapping[str, Any]:
        client, guard = self._blob(path), _guard(Condition(if_match=stat.signature))
        blob = loop.run(client.get_blob_properties(**guard, **self._each_call))
        blob.content_settings.content_md5 = None
        kept = {"content_settings": blob.content_settings, "metadata": blob.metadata}
        kept["encryption_scope"] = blob.encryption_scope
        if blob.blob_tier in _TIERS and not blob.blob_tier_inferred:
            kept["standard_blob_tier"] = StandardBlobTier(blob.blob_tier)
        if blob.tag_count:
            kept["tags"] = loop.run(client.get_blob_tags(**self._each_call))
        return {name: value for name, value in kept.items() if value}

    def _put(
        self,
        path: str,
        content: IO[bytes],
        condition: Condition,
        write_id: str,
        attributes: Mapping[str, Any],
    ) -> str:
        client, size = self._blob(path), size_of(content)
        each_part = {**self._each_call, "validate_content": client.scheme == "http"}
        if scope := attributes.get("encryption_scope"):
            each_part["encryption_scope"] = scope
        options = {**attributes, **_guard(condition), **each_part}
        options["metadata"] = {**attributes.get("metadata", {}), TOKEN: write_id}
        if size <= PART_BYTES:
            put = client.upload_blob(content.read(), overwrite=True, **options)
            return _signature(loop.run(put, self._deadline(size)).get("etag"))
        if client.scheme == "http":  # Azure works out the MD5 only of a blob that comes whole.
            settings = copy.copy(attributes.get("content_settings")) or ContentSettings()
            settings.content_md5 = bytearray(md5_of(content))
            options["content_settings"] = settings

        def stage(block: str, part: bytes) -> None:
            put = client.stage_block(block, part, **each_part)
            loop.run(put, self._deadline(len(part)))

        def stage_all(width: int) -> list[str]:
            # Staged blocks belong to the blob, not to a writer: write_id keeps two writers' apart.
            blocks: list[str] = []
            content.seek(0)
            while part := content.read(max(PART_BYTES, -(-size // _MAX_BLOCKS))):
                blocks.append(f"{len(blocks):04x}{write_id * 2}"[:width])
                self.context.retry(functools.partial(stage, blocks[-1], part))
            return blocks

        try:
            blocks = stage_all(_ID_LENGTH)
        except StatusError as error:
            if getattr(error.__cause__, "error_code", None) != "InvalidBlobOrBlock":
                raise
            blocks = stage_all(self._length_of_staged_ids(client))
        DriverContext.check_cancelled()
        return _signature(loop.run(client.commit_block_list(blocks, **options)).get("etag"))

    def _length_of_staged_ids(self, client: Any) -> int:
        """Every block of a blob must have an id as long as those that another tool has left."""
        replies: list[str] = []

        def keep(reply: Any) -> None:
            replies.append(reply.http_response.text())  # The SDK garbles an id that is no text.

        loop.run(client.get_block_list("uncommitted", raw_response_hook=keep, **self._each_call))
        found = re.search("<Name>(.*?)</Name>", replies[-1])
        length = len(base64.b64decode(found[1])) if found else _ID_LENGTH
        if length < 6:  # No room for a number and a mark of our own.
            raise FailedPreconditionError(
                "another tool has left unfinished blocks here; write a small file over them first"
            )
        return length

    def make_dir(self, path: str) -> None:
        mark = {"hdi_isfolder": "true"}
        loop.run(self._blob(path).upload_blob(b"", metadata=mark, **self._each_call))

    def delete(self, path: str) -> None:
        loop.run(self._blob(path).delete_blob(**self._each_call))

    def delete_version(self, path: str, stat: FileStatistics) -> None:
        guard = _guard(Condition(if_match=stat.signature))
        loop.run(self._blob(path).delete_blob(**guard, **self._each_call))

    def remove_dir(self, path: str) -> None:
        first = self.list_objects(path + "/", "", True, None, 1).entries
        if any(not entry.name for entry in first):  # Another tool's "name/" marker.
            with contextlib.suppress(ResourceNotFoundError):
                self.delete(path + "/")
        if (found := self.find(path)) and found[0].is_directory:
            self.delete(path)
