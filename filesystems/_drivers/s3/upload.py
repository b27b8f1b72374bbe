"""The S3 writer: one PUT for a small object, a multipart upload for a large one."""

import base64
import contextlib
import itertools
import operator
from collections.abc import Callable, Mapping

from tfvfs.filesystems import (
    ALWAYS,
    CommitOnce,
    Condition,
    FileStatistics,
    ObjectStoreDriver,
    Writer,
    changed,
)
from tfvfs.filesystems._drivers.s3.client import BUCKET_KEY, ENCRYPTION, KMS_KEY, Client
from tfvfs.filesystems._drivers.s3.conditions import NONE, Conditions, is_refusal
from tfvfs.filesystems._drivers.s3.errors import reply_of
from tfvfs.filesystems._drivers.s3.messages import Request
from tfvfs.filesystems._drivers.s3.multipart import MAX_PART, MAX_PARTS, MIN_PART, MultipartUpload
from tfvfs.status import (
    AbortedError,
    AlreadyExistsError,
    PermissionDeniedError,
    StatusError,
    UnavailableError,
    UnknownError,
)

WRITE_ID = "x-amz-meta-tfvfs-write-id"
COPY_PART = 128 << 20
_KEPT_BYTES = 64 << 20
_RESTARTS = 2
_CONFLICT = "ConditionalRequestConflict"

_Step = Callable[[MultipartUpload], None]

_STORAGE_CLASS = "x-amz-storage-class"
PLACEMENT = (_STORAGE_CLASS, ENCRYPTION, KMS_KEY, BUCKET_KEY)
"""Even a copy on the server takes these from the bucket, unless it is told."""
_KEPT = (
    *("cache-control", "content-disposition", "content-encoding", "content-language"),
    *("content-type", "expires", "x-amz-website-redirect-location", *PLACEMENT),
)
_ARCHIVES = ("GLACIER", "DEEP_ARCHIVE")


def kept_attributes(headers: Mapping[str, str]) -> dict[str, str]:
    """The headers that a copy or an append carries over from the object that it continues."""
    kept = {name: headers[name] for name in _KEPT if headers.get(name)}
    kept |= {k: _as_header(v) for k, v in headers.items() if k.startswith("x-amz-meta-")}
    if kept.get(_STORAGE_CLASS) in _ARCHIVES:  # It was restored, and the new one could not be read.
        del kept[_STORAGE_CLASS]
    return kept


def _as_header(text: str) -> str:
    """botocore sends only ASCII. S3 takes other text in the form of RFC 2047."""
    if text.isascii():
        return text
    return f"=?UTF-8?B?{base64.b64encode(text.encode('latin-1', 'replace')).decode()}?="


def part_size(first: int, equal: bool, sent: int) -> int:
    """Doubles every 1,000 parts, so that a stream of unknown length can reach 5 TiB."""
    return first if equal else min(first << (sent // 1000), MAX_PART)


class S3Writer(Writer):
    def __init__(
        self,
        client: Client,
        driver: ObjectStoreDriver,
        conditions: Conditions,
        path: str,
        condition: Condition,
        attributes: Mapping[str, str],
        published: Callable[[str | None], None],
        rewriting: bool,
    ) -> None:
        """With ``rewriting``, it is the caller who looks whether the object has been deleted."""
        self._published, self._rewriting = published, rewriting
        self._client = client
        self._driver, self._conditions = driver, conditions
        self._path = path
        self._condition = condition
        self._once = CommitOnce(driver, path, condition)
        self._attributes = {**attributes, WRITE_ID: self._once.write_id}
        self._pieces: list[memoryview] = []
        self._used = 0
        self._upload: MultipartUpload | None = None
        self._failure: Exception | None = None
        self._commits = self._restarts = self._sent = self._length = 0
        # After a conflict S3 wants the whole upload again, so a small conditional one is kept.
        self._steps: list[_Step] | None = None if condition == ALWAYS else []

    def write(self, data: memoryview) -> None:
        options = self._client.options
        self._length += len(data)
        constant = type(data.obj) is bytes and len(data.obj) == len(data)  # Then it cannot change.
        while data:
            sent = self._upload.count if self._upload else 0
            room = part_size(options.part_size, options.equal_parts, sent) - self._used
            if room <= 0:
                self._send_buffer()
                continue
            piece, data = data[:room], data[room:]
            self._pieces.append(piece if constant else memoryview(piece.tobytes()))
            self._used += len(piece)

    def read_back(self, offset: int, size: int) -> bytes:
        if self._upload is not None:
            return super().read_back(offset, size)
        return b"".join(self._pieces)[offset : offset + size]

    def copy_from(self, source: str, stat: FileStatistics, final: bool) -> None:
        """Starts with an object of at least 5 MiB. Unless ``final``, more may be written.

        It waits for the server, so that a refusal leaves the caller time to go another way.
        """
        self._length += stat.length
        step = max(COPY_PART, -(-stat.length // (MAX_PARTS // 2)))
        starts = list(range(0, stat.length, step))
        if not final and stat.length - starts[-1] < MIN_PART:  # Only the last part may be small.
            starts.pop()
        for start, end in itertools.pairwise([*starts, stat.length]):
            self._take(operator.methodcaller("copy", source, stat.signature, start, end))
        self._multipart().wait()

    def commit(self) -> str | None:
        if self._failure is not None:
            raise AbortedError(f"the upload could not be started again: {self._failure}")
        if self._upload is not None:
            if self._used:
                self._send_buffer()
            self._upload.wait()
        self._commits += 1
        try:
            signature = self._once.run(self._publish)
        except (AbortedError, AlreadyExistsError) as error:
            if reply_of(error)[1] == _CONFLICT:
                cause = "the server gave up the upload after a conflict; write the file again"
                raise AbortedError(cause) from error.__cause__
            if reply_of(error)[1] != "NoSuchUpload":
                raise
            if self._commits > 1:
                cause = "a reply was lost, the upload is gone, and the object is not from it"
                raise UnknownError(cause) from error.__cause__
            cause = "the server no longer knows the upload; a lifecycle rule may have aborted it"
            raise AbortedError(cause) from error.__cause__
        self._upload = self._steps = None
        self._pieces, self._used = [], 0
        signature = self._client.etags.signature(signature, self._length)
        self._published(signature)
        return signature

    def abort(self) -> None:
        self._pieces, self._used, self._steps = [], 0, None
        self._give_up_upload()

    def _give_up_upload(self) -> None:
        if self._upload is not None:
            self._upload.abort()
            self._upload = None

    def _multipart(self) -> MultipartUpload:
        if self._upload is None:
            self._upload = MultipartUpload(
                self._client, self._driver.context.retry, self._path, self._attributes
            )
        return self._upload

    def _take(self, step: _Step) -> None:
        step(self._multipart())
        if self._steps is not None:
            self._steps = [*self._steps, step] if self._sent <= _KEPT_BYTES else None

    def _send_buffer(self) -> None:
        self._sent += self._used
        self._take(operator.methodcaller("send", self._pieces))
        self._pieces, self._used = [], 0

    def _publish(self) -> str | None:
        in_parts = self._upload is not None
        if self._condition != ALWAYS:
            self._conditions.find_out(self._path, self._driver.context.retry)
            # Some servers that honour a condition on a PUT ignore it on an upload in parts.
            if in_parts or not self._conditions.is_kept(self._condition, self._rewriting):
                self._look_first()
        conditions = self._conditions.headers(self._condition, in_parts)
        try:
            etag = self._send(conditions)
        except StatusError as error:
            if in_parts and reply_of(error)[1] == _CONFLICT:
                self._start_again(error)
                return self._publish()
            if (
                "if-match" in conditions
                and reply_of(error)[0] == 412
                and self._is_worth_unquoting()
            ):
                return self._publish()
            if not (conditions and is_refusal(error)):
                raise
            self._conditions.demand(NONE)
            self._look_first()
            etag = self._send({})
            self._conditions.withdraw(in_parts)
        if etag is None and not self._once.landed():
            raise UnavailableError("the server's reply does not confirm the write")
        return etag

    def _send(self, conditions: dict[str, str]) -> str | None:
        if self._upload is not None:
            return self._upload.complete(conditions)
        headers = self._attributes | conditions
        return self._client.upload(Request("put_object", self._path, headers, {}, self._pieces))

    def _is_worth_unquoting(self) -> bool:
        if self._conditions.is_kept(self._condition):
            return False
        self._look_first()
        return self._conditions.try_unquoted()

    def _look_first(self) -> None:
        """Checks the condition as well as a client can. A rival may still come in between."""
        with contextlib.suppress(PermissionDeniedError):
            found = self._driver.find(self._path)
            if self._condition.if_absent and found:
                raise AlreadyExistsError("the file exists")
            if self._condition.if_match and not (
                found and found[0].signature == self._condition.if_match
            ):
                raise changed()

    def _start_again(self, conflict: StatusError) -> None:
        self._restarts += 1
        if self._steps is None or self._restarts > _RESTARTS:
            self._look_first()
            raise AbortedError(conflict.message) from conflict.__cause__
        self._give_up_upload()
        try:
            for step in self._steps:
                step(self._multipart())
            self._multipart().wait()
        except Exception as error:  # Parts are missing now, so no later commit may complete it.
            self._failure = error
            raise
