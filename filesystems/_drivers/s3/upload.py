"""The S3 writer: one PUT for a small object, a multipart upload for a large one."""

import itertools
from typing import Any

from tfvfs.filesystems._driver import Condition, FileStatistics, Writer
from tfvfs.filesystems._drivers.s3.client import Client, split
from tfvfs.filesystems._drivers.s3.errors import reply_of
from tfvfs.filesystems._drivers.s3.multipart import MAX_PART, MAX_PARTS, MIN_PART, MultipartUpload
from tfvfs.filesystems._object_store import CommitOnce, ObjectStoreDriver
from tfvfs.status import AbortedError, AlreadyExistsError, UnavailableError, UnknownError

TOKEN_KEY = "tfvfs-write-id"
COPY_PART = 128 << 20

_KEPT_ATTRIBUTES = (
    "CacheControl",
    "ContentDisposition",
    "ContentEncoding",
    "ContentLanguage",
    "ContentType",
    "Metadata",
)
_KEPT_IN_PLACE = ("StorageClass", "ServerSideEncryption", "SSEKMSKeyId", "BucketKeyEnabled")


def kept_attributes(reply: Any, in_place: bool) -> dict[str, Any]:
    """What a copy or an append carries over from the object that it continues."""
    names = _KEPT_ATTRIBUTES + (_KEPT_IN_PLACE if in_place else ())
    return {name: reply[name] for name in names if reply.get(name)}


def part_size(first: int, equal: bool, sent: int) -> int:
    """Doubles every 1,000 parts, so that a stream of unknown length can reach 5 TiB."""
    return first if equal else min(first << (sent // 1000), MAX_PART)


class S3Writer(Writer):
    def __init__(
        self,
        client: Client,
        driver: ObjectStoreDriver,
        path: str,
        condition: Condition,
        attributes: dict[str, Any] | None = None,
    ) -> None:
        self._client = client
        self._retry = driver.context.retry
        self._path = path
        self._condition = condition
        self._once = CommitOnce(driver, path, condition)
        self._attributes = dict(attributes or {})
        metadata = {k: v for k, v in self._attributes.get("Metadata", {}).items() if v.isascii()}
        metadata = {k: v for k, v in metadata.items() if k.lower() != TOKEN_KEY}
        self._attributes["Metadata"] = {**metadata, TOKEN_KEY: self._once.write_id}
        self._pieces: list[memoryview] = []
        self._used = 0
        self._upload: MultipartUpload | None = None
        self._commits = 0

    def write(self, data: memoryview) -> None:
        options = self._client.options
        constant = type(data.obj) is bytes and len(data.obj) == len(data)  # So it needs no copy.
        while data:
            sent = self._upload.count if self._upload else 0
            room = part_size(options.part_size, options.equal_parts, sent) - self._used
            if room <= 0:
                self._send_buffer()
                continue
            piece, data = data[:room], data[room:]
            self._pieces.append(piece if constant else memoryview(piece.tobytes()))
            self._used += len(piece)

    def copy_from(self, source: str, stat: FileStatistics, final: bool) -> None:
        """Starts with an object of at least 5 MiB. Unless ``final``, more may be written."""
        step = max(COPY_PART, -(-stat.length // (MAX_PARTS // 2)))
        starts = list(range(0, stat.length, step))
        if not final and stat.length - starts[-1] < MIN_PART:  # Only the last part may be small.
            starts.pop()
        for start, end in itertools.pairwise([*starts, stat.length]):
            self._multipart().copy(source, stat.signature, start, end)

    def commit(self) -> str | None:
        if self._upload is not None:
            if self._used:
                self._send_buffer()
            self._upload.wait()
        self._commits += 1
        try:
            signature = self._once.run(self._publish)
        except (AbortedError, AlreadyExistsError) as error:
            if reply_of(error)[1] != "NoSuchUpload":
                raise
            if self._commits > 1:
                cause = "a reply was lost, and another client's object is there now"
                raise UnknownError(cause) from error.__cause__
            cause = "the upload was aborted by another client, or by a lifecycle rule"
            raise AbortedError(cause) from error.__cause__
        self._upload = None
        self._pieces, self._used = [], 0
        return signature

    def abort(self) -> None:
        self._pieces, self._used = [], 0
        if self._upload is not None:
            self._upload.abort()
            self._upload = None

    def _multipart(self) -> MultipartUpload:
        if self._upload is None:
            self._upload = MultipartUpload(self._client, self._retry, self._path, self._attributes)
        return self._upload

    def _send_buffer(self) -> None:
        self._multipart().send(self._pieces)
        self._pieces, self._used = [], 0

    def _publish(self) -> str | None:
        conditions = {}
        if self._condition.if_absent:
            conditions["IfNoneMatch"] = "*"
        elif self._condition.if_match:
            conditions["IfMatch"] = self._condition.if_match
        if self._upload is not None:
            etag: str | None = self._upload.complete(conditions).get("ETag")
        else:
            parameters = {**split(self._path), **self._attributes, **conditions}
            etag = self._client.upload("put_object", self._pieces, **parameters)
        if etag is None and not self._once.landed():
            raise UnavailableError("the server's reply does not confirm the write")
        return etag or None
