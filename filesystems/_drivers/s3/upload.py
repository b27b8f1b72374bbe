"""The S3 writer: one PUT for a small object, a multipart upload for a large one."""

import itertools
import os
from typing import Any

from tfvfs._system import stopping
from tfvfs.filesystems._driver import Condition, FileStatistics, Writer
from tfvfs.filesystems._drivers.s3.client import Client, split
from tfvfs.filesystems._drivers.s3.errors import reply_of
from tfvfs.filesystems._drivers.s3.multipart import (
    MAX_PART,
    MAX_PARTS,
    MIN_PART,
    MultipartUpload,
    Retry,
)
from tfvfs.status import (
    AbortedError,
    AlreadyExistsError,
    NotFoundError,
    PermissionDeniedError,
    StatusError,
    UnavailableError,
    UnknownError,
)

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
    """The object's metadata carries a token, which tells whether a commit whose reply was lost
    has landed."""

    def __init__(
        self,
        client: Client,
        retry: Retry,
        path: str,
        condition: Condition,
        attributes: dict[str, Any] | None = None,
    ) -> None:
        self._client = client
        self._retry = retry
        self._path = path
        self._condition = condition
        self._token = os.urandom(16).hex()
        self._attributes = dict(attributes or {})
        metadata = {k: v for k, v in self._attributes.get("Metadata", {}).items() if v.isascii()}
        metadata = {k: v for k, v in metadata.items() if k.lower() != TOKEN_KEY}
        self._attributes["Metadata"] = {**metadata, TOKEN_KEY: self._token}
        self._pieces: list[memoryview] = []
        self._used = 0
        self._upload: MultipartUpload | None = None
        self._may_have_landed = False
        self._may_look = True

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
        if self._may_have_landed and (landed := self._landed()):
            return landed
        stopping.check()
        unsure, self._may_have_landed = self._may_have_landed, True
        try:
            reply = self._publish()
        except (AbortedError, NotFoundError) as error:
            # An earlier attempt may have landed since we looked.
            if unsure and (landed := self._landed()):
                return landed
            raise self._refusal(error, unsure) from error.__cause__
        if "ETag" not in reply and not self._landed():
            raise UnavailableError("the server's reply does not confirm the write")
        self._upload = None
        self._pieces, self._used = [], 0
        return reply.get("ETag") or None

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

    def _publish(self) -> Any:
        conditions = {}
        if self._condition.if_absent:
            conditions["IfNoneMatch"] = "*"
        elif self._condition.if_match:
            conditions["IfMatch"] = self._condition.if_match
        if self._upload is not None:
            return self._upload.complete(conditions)
        parameters = {**split(self._path), **self._attributes, **conditions}
        return self._client.upload("put_object", self._pieces, **parameters)

    def _landed(self) -> str | None:
        """The object's signature, if the object is ours."""
        try:
            reply = self._client.call("head_object", **split(self._path))
        except (NotFoundError, PermissionDeniedError) as error:
            self._may_look = isinstance(error, NotFoundError)
            return None
        self._may_look = True
        metadata = {key.lower(): value for key, value in reply.get("Metadata", {}).items()}
        return str(reply["ETag"]) if metadata.get(TOKEN_KEY) == self._token else None

    def _refusal(self, error: StatusError, unsure: bool) -> StatusError:
        status, name = reply_of(error)
        if name == "NoSuchBucket":
            return error
        if unsure and not self._may_look:
            return UnknownError("a reply was lost, and this role may not check whose write landed")
        if name == "NoSuchUpload":
            if unsure:
                return UnknownError("a reply was lost, and another client's object is there now")
            return AbortedError("the upload was aborted by another client, or by a lifecycle rule")
        if self._condition.if_absent and status == 412:
            return AlreadyExistsError("the file exists")
        if self._condition.if_match:
            doubt = "; a reply was lost, so check whether it holds this write" if unsure else ""
            return AbortedError(f"another client changed the file since it was read{doubt}")
        return error
