"""The S3 driver: keys are literal, and an empty directory is a ``name/`` marker."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfvfs._system import stopping
from tfvfs.filesystems._driver import (
    ALWAYS,
    DIRECTORY,
    Chunk,
    Condition,
    Entry,
    FileStatistics,
    Page,
    Writer,
    changed,
    discard,
    drain,
    same_version,
)
from tfvfs.filesystems._drivers.s3 import download, native, upload
from tfvfs.filesystems._drivers.s3.client import Client, split
from tfvfs.filesystems._drivers.s3.errors import not_s3, reply_error, reply_of
from tfvfs.filesystems._drivers.s3.multipart import MAX_PART, MIN_PART
from tfvfs.filesystems._drivers.s3.options import S3Options
from tfvfs.filesystems._object_store import ObjectStoreDriver
from tfvfs.status import (
    DataLossError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    StatusError,
    UnavailableError,
    UnimplementedError,
)

_NOT_XML = re.compile("[\x00-\x1f\x85\u2028\ufffe\uffff]")


@dataclass(kw_only=True, eq=False, repr=False)
class S3Driver(S3Options, ObjectStoreDriver):
    capabilities = dataclasses.replace(
        ObjectStoreDriver.capabilities, exclusive_create=True, conditional_writes=True
    )
    counts_requests = True

    def __post_init__(self) -> None:
        if not MIN_PART <= self.part_size <= MAX_PART:
            raise InvalidArgumentError(f"part_size must be 5 MiB to 5 GiB, not {self.part_size}")
        if not self.timeout > 0:
            raise InvalidArgumentError(f"timeout must be above 0 seconds, not {self.timeout}")
        self._client = Client(self, lambda name: self.context.count_request(name))

    @classmethod
    def describe(cls, options: Mapping[str, object]) -> str:
        usable, text = native.load() if options["native"] else (False, "the option native is off")
        return (
            f"transfers go through {text}" if usable else f"transfers go through botocore: {text}"
        )

    def store_id(self) -> str:
        return f"s3 {self._client.endpoint()}"

    def after_fork(self) -> None:
        self._client.reset()

    def close(self) -> None:
        self._client.close()

    # Looking.

    def head(self, path: str) -> tuple[FileStatistics, str | None]:
        reply = self._client.call("head_object", **split(path))
        metadata = {key.lower(): value for key, value in reply.get("Metadata", {}).items()}
        return download.statistics(reply, reply["ContentLength"]), metadata.get(upload.TOKEN_KEY)

    def stat(self, path: str) -> FileStatistics:
        try:
            return super().stat(path)
        except (PermissionDeniedError, InvalidArgumentError) as error:
            if not reply_of(error)[1].isdigit():
                raise
            refusal = error
        # A HEAD's refusal has no body. The listing's has, and tells bad credentials apart.
        if self.has_keys_under(path):
            return DIRECTORY
        # A role that may list only some prefixes gets 403 for a missing key too.
        bucket, _, key = path.partition("/")
        if isinstance(refusal, InvalidArgumentError) or any(
            entry.name == key
            for entry in self.list_objects(bucket + "/", key, True, None, 1).entries
        ):
            raise refusal
        raise NotFoundError("no such file or directory") from refusal.__cause__

    def list_objects(self, folder: str, prefix: str, flat: bool, token: object, limit: int) -> Page:
        name = split(folder)
        query: dict[str, Any] = {"Bucket": name["Bucket"], "Prefix": name["Key"] + prefix}
        query |= {"MaxKeys": limit} | ({} if flat else {"Delimiter": "/"})
        try:
            page = self._client.call(
                "list_objects_v2", **query, **{"ContinuationToken": token} if token else {}
            )
        except NotFoundError as error:
            if not reply_of(error)[1].startswith("NoSuch"):
                raise not_s3() from error.__cause__
            raise
        if "IsTruncated" not in page and "Name" not in page:
            raise not_s3()
        following = page.get("NextContinuationToken") if page.get("IsTruncated") else None
        if page.get("IsTruncated") and (not following or following == token):
            raise DataLossError("the server cut a listing short and gave no way to go on")
        start = len(name["Key"])
        entries = [Entry(item["Prefix"][start:]) for item in page.get("CommonPrefixes", ())]
        for item in page.get("Contents", ()):
            told = "Size" in item and item.get("ETag")
            stat = download.statistics(item, item["Size"]) if told else None
            entries.append(Entry(item["Key"][start:], stat=stat))
        return Page(entries, following)

    def get(self, path: str, offset: int, length: int, condition: Condition) -> Chunk | None:
        return download.get(self._client, path, offset, length, condition)

    # Writing.

    def open_write(self, path: str, condition: Condition) -> Writer:
        return upload.S3Writer(self._client, self, path, condition)

    def open_append(self, path: str, stat: FileStatistics) -> Writer:
        condition = Condition(if_match=stat.signature)
        writer = self._continuing(path, stat, path, condition)
        try:
            if stat.length >= MIN_PART and not self.equal_parts:
                writer.copy_from(path, stat, final=False)
                return writer
            for offset in range(0, stat.length, self.part_size):
                size = min(self.part_size, stat.length - offset)
                chunk = download.get(self._client, path, offset, size, condition)
                if not (chunk and chunk.stat and same_version(chunk.stat, stat)):
                    raise changed()
                writer.write(memoryview(drain(chunk.data, size)))
        except BaseException:
            discard(writer)
            raise
        return writer

    def copy(self, source: str, target: str, stat: FileStatistics) -> None:
        # One request may copy 5 GB, but parts go in parallel and stay within the timeout.
        if stat.length <= 2 * upload.COPY_PART:
            guard = {"CopySourceIfMatch": stat.signature} if stat.signature else {}
            reply = self._client.call(
                "copy_object", CopySource=split(source), **split(target), **guard
            )
            if not reply.get("CopyObjectResult", {}).get("ETag"):
                raise UnavailableError("the server's reply does not confirm the copy")
            return
        writer = self._continuing(source, stat, target, ALWAYS)
        try:
            writer.copy_from(source, stat, final=True)
            self.context.retry(writer.commit)
        except BaseException:
            discard(writer)
            raise

    def _continuing(
        self, source: str, stat: FileStatistics, target: str, condition: Condition
    ) -> upload.S3Writer:
        """A writer with the attributes of ``source``, which must still be ``stat``."""
        reply = self._client.call("head_object", **split(source))
        if not same_version(stat, download.statistics(reply, reply["ContentLength"])):
            raise changed()
        attributes = upload.kept_attributes(reply, in_place=source == target)
        return upload.S3Writer(self._client, self, target, condition, attributes)

    def make_dir(self, path: str) -> None:
        self._client.upload("put_object", [], **split(path + "/"))

    # Deleting.

    def delete(self, path: str) -> None:
        self._client.call("delete_object", **split(path))

    def delete_version(self, path: str, stat: FileStatistics) -> None:
        if not same_version(stat, self.head(path)[0]):  # MinIO ignores If-Match on a delete.
            raise changed()
        stopping.check()
        guard = {"IfMatch": stat.signature} if stat.signature else {}
        try:
            self._client.call("delete_object", **split(path), **guard)
        except (UnimplementedError, InvalidArgumentError):  # No conditional delete on this service.
            self.delete(path)

    def delete_keys(self, paths: Sequence[str]) -> Mapping[str, Exception]:
        failures: dict[str, Exception] = {}
        # A key that XML cannot carry, or would alter, is deleted by its URL.
        singles = [path for path in paths if _NOT_XML.search(path)]
        if batch := [split(path) for path in paths if not _NOT_XML.search(path)]:
            bucket = batch[0]["Bucket"]
            keys = {"Objects": [{"Key": name["Key"]} for name in batch], "Quiet": True}
            try:
                refused = self._client.call("delete_objects", Bucket=bucket, Delete=keys)
            except StatusError as error:
                if reply_of(error)[0] not in (405, 501):
                    raise
                refused, singles = {}, [*paths]
            for item in refused.get("Errors", ()):
                failure = reply_error(item.get("Code", ""), item.get("Message", ""))
                if isinstance(failure, UnavailableError):
                    singles.append(f"{bucket}/{item['Key']}")
                elif not isinstance(failure, NotFoundError):
                    failures[f"{bucket}/{item['Key']}"] = failure
        for path in singles:
            try:
                self.context.retry(functools.partial(self.delete, path))
            except PermissionDeniedError as denied:
                failures[path] = denied
        return failures
