"""The S3 driver: keys are literal, and an empty directory is a ``name/`` marker."""

import contextlib
import dataclasses
import functools
import posixpath
import re
import threading
import time
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from tfvfs.filesystems import (
    ALWAYS,
    DIRECTORY,
    Checker,
    Chunk,
    Condition,
    DriverContext,
    FileStatistics,
    ObjectStoreDriver,
    Page,
    Read,
    Writer,
    as_body,
    changed,
    discard,
    read_up_to,
    same_version,
)
from tfvfs.filesystems._drivers.recent import Recent
from tfvfs.filesystems._drivers.s3 import download, native, objects, upload
from tfvfs.filesystems._drivers.s3.checking import CHECKSUM, ETagChecker
from tfvfs.filesystems._drivers.s3.client import ENCRYPTION, Client
from tfvfs.filesystems._drivers.s3.conditions import Conditions, Support
from tfvfs.filesystems._drivers.s3.errors import field, reply_error, reply_of
from tfvfs.filesystems._drivers.s3.listing import list_keys
from tfvfs.filesystems._drivers.s3.messages import (
    Request,
    Response,
    copy_source,
    one_part_bucket,
    signature_of,
    split,
    xml_payload,
    xml_text,
)
from tfvfs.filesystems._drivers.s3.multipart import MAX_PART, MIN_PART
from tfvfs.filesystems._drivers.s3.options import S3Options
from tfvfs.filesystems._drivers.s3.scouting import Scout, next_page
from tfvfs.filesystems._drivers.s3.signing import content_md5
from tfvfs.filesystems._drivers.s3.versions import version_id
from tfvfs.status import (
    AbortedError,
    InvalidArgumentError,
    NotDirectoryError,
    NotFoundError,
    PermissionDeniedError,
    StatusError,
    UnavailableError,
    UnimplementedError,
)

_NOT_XML = re.compile("[\x00-\x1f\x85\u2028\ufffe\uffff]")
_REMEMBERED = 1024
_RECENT_SECONDS = 60


def _is_old(when: float) -> bool:
    return time.monotonic() - when > _RECENT_SECONDS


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
        self._client = Client(
            self,
            lambda name: self.context.count_request(name),
            self._meet,
            lambda: self.context.stragglers(),
        )
        self._conditions = Conditions(self._client, self._declare)
        self._server = ""
        self._marker_checked = False
        self._first_marker = threading.RLock()
        self._written = Recent[str, tuple[str | None, dict[str, str]]](_REMEMBERED)
        """The signature and attributes of recent writes, so that a log's flush needs no HEAD."""
        self._looked_at = Recent[str, tuple[str | None, Mapping[str, str], float]](_REMEMBERED)
        """The same of recent HEADs and writes, with their time, so that a copy needs none."""
        self._older = Recent[tuple[str, str | None], str](_REMEMBERED)
        """The ids of the old versions that were read, by path and signature."""
        # Each stays true until the server refuses such a request.
        self._copies_parts = self._deletes_in_bulk = True
        self._whole_prefixes_only: set[str] = set()

    def _declare(self, support: Support) -> None:
        self.capabilities = dataclasses.replace(
            self.capabilities,
            exclusive_create=support.if_absent,
            conditional_writes=support.if_match,
            best_effort_conditions=not (support.if_absent and support.if_match),
        )

    def _meet(self, server: str) -> None:
        """It is told what the server calls itself in each reply."""
        if server and server != self._server:
            self._server = server
            if server.startswith("rclone"):  # It writes in place.
                self.capabilities = dataclasses.replace(
                    self.capabilities, atomic_writes=False, consistent_reads=False
                )

    @classmethod
    def describe(cls, options: Mapping[str, object]) -> str:
        usable, text = native.load() if options["native"] else (False, "the option native is off")
        return (
            f"transfers go through {text}" if usable else f"transfers go through botocore: {text}"
        )

    def store_id(self) -> str:
        return f"s3 {self._client.endpoint()}"

    def after_fork(self) -> None:
        self._client.after_fork()
        self._conditions.after_fork()
        self._first_marker = threading.RLock()

    def resolve(self, path: str) -> str:
        return one_part_bucket(path.rstrip("/"))

    def close(self) -> None:
        self._client.close()

    # Looking.

    def head(self, path: str) -> tuple[FileStatistics, str | None]:
        doubtful = not self._marker_checked
        stat, reply = download.head(self._client, path)
        if doubtful and not stat.length:
            with self._first_marker:  # Wait for make_dir, which may be about to remove this.
                if self.capabilities.no_empty_directories:
                    stat, reply = download.head(self._client, path)
        self._looked_at.put(path, (stat.signature, reply.headers, time.monotonic()))
        written = self._written.get(path, (None, {}))[1]
        if any(written.get(name) != value for name, value in self._told(reply.headers).items()):
            self._written.pop(path, None)  # Another client may have changed them, and not the ETag.
        return stat, reply.headers.get(upload.WRITE_ID)

    def _told(self, headers: Mapping[str, str]) -> dict[str, str | None]:
        """What an object has, less what every upload of ours gets."""
        told: dict[str, str | None] = {**self._kept(headers)}
        if (told.get("content-type") or "").endswith("/octet-stream"):
            del told["content-type"]
        if headers.get("x-amz-tagging-count", "0") != "0":
            told["x-amz-tagging"] = "some"
        return told

    def stat(self, path: str) -> FileStatistics:
        credentials = self._client.credentials
        try:
            return super().stat(path)
        except (PermissionDeniedError, InvalidArgumentError) as error:
            if not reply_of(error)[1].isdigit():
                raise
            refusal = error
        # A HEAD's refusal has no body. The listing's has, and tells bad credentials apart.
        has_keys = self.has_keys_under(path)
        if credentials not in (None, self._client.credentials):  # The listing has renewed them.
            with contextlib.suppress(PermissionDeniedError, InvalidArgumentError):
                return super().stat(path)
        if has_keys:
            return DIRECTORY
        # A role that may list only some prefixes gets 403 for a missing key too.
        bucket, _, key = path.partition("/")
        if isinstance(refusal, InvalidArgumentError) or any(
            entry.name == key for entry in self._list(bucket + "/", key, True, None, 1).entries
        ):
            raise refusal
        raise NotFoundError("no such file or directory") from refusal.__cause__

    def list_objects(self, folder: str, prefix: str, flat: bool, token: object, limit: int) -> Page:
        bucket = folder.partition("/")[0]
        # A directory bucket lists only whole folders. The caller drops the other names.
        if prefix and not (bucket.endswith("--x-s3") or bucket in self._whole_prefixes_only):
            try:
                return self._list(folder, prefix, flat, token, limit)
            except InvalidArgumentError:
                if token is not None:
                    raise
            page = self._list(folder, "", flat, None, limit)
            self._whole_prefixes_only.add(bucket)
            return page
        return self._list(folder, "", flat, token, limit)

    def walk_page(self, path: str, prefix: str, token: object) -> Page:
        if prefix or path.partition("/")[0].endswith("--x-s3"):  # Its keys come in any order.
            return super().walk_page(path, prefix, token)

        def after(name: str) -> Page:
            page = list_keys(self._client, f"{path}/", "", True, None, 1000, name)
            while not page.entries and page.token is not None:
                page = list_keys(self._client, f"{path}/", "", True, page.token, 1000)
            return page

        plain = functools.partial(super().walk_page, path, "")
        return next_page(token if isinstance(token, Scout) else None, plain, after)

    def _list(self, folder: str, prefix: str, flat: bool, token: object, limit: int) -> Page:
        return list_keys(self._client, folder, prefix, flat, token, limit)

    def get(self, path: str, offset: int, length: int, condition: Condition) -> Chunk | None:
        if not (condition.or_older and condition.if_match):
            return download.get(self._client, path, offset, length, condition)
        if (version := self._older.get(key := (path, condition.if_match))) is None:
            try:
                return download.get(self._client, path, offset, length, condition)
            except (AbortedError, NotFoundError):
                if not (version := version_id(self._client, *key)):
                    raise
            self._older.put(key, version)
        try:
            return download.get(self._client, path, offset, length, condition, version)
        except (NotFoundError, PermissionDeniedError) as error:  # Old ones have their own rights.
            self._older.pop(key, None)
            raise changed() from error

    def read_batch(self, reads: Sequence[Read]) -> Sequence[Chunk | None]:
        if len(reads) < 2:  # A read by itself has the retries.
            return [None] * len(reads)
        if self._client.can_send_batch(reads[0].path) is None:  # A first read shows the route.
            if (first := self.get(*reads[0])) and first.stat:
                size = min(reads[0].length, first.stat.length)
                with contextlib.closing(as_body(first.data)) as body:
                    first = Chunk(read_up_to(body, size), first.stat)
            return [first, *download.get_batch(self._client, reads[1:])]
        if not self._client.can_send_batch(reads[0].path):
            raise UnimplementedError("botocore sends one request at a time")
        return download.get_batch(self._client, reads)

    def stat_version(self, path: str, version_id: str) -> FileStatistics:
        stat, reply = download.head(self._client, path, version_id)
        if reply.headers.get("x-amz-version-id", "null") != version_id:
            raise NotFoundError(f"the server has answered with another version than {version_id}")
        self._older.put((path, stat.signature), version_id)
        return stat

    def object_attributes(self, path: str, stat: FileStatistics) -> Mapping[str, str]:
        signature, headers, when = self._looked_at.get(path, (None, {}, 0))
        if version := self._older.get((path, stat.signature)):
            headers = download.head(self._client, path, version)[1].headers
        elif not (headers and signature == stat.signature and time.monotonic() - when < 0.1):
            headers = self._require(path, stat)
        return objects.attributes_in(headers)

    def signed_url(self, path: str, seconds: int, method: str) -> str:
        if seconds > 7 * 86400:
            raise InvalidArgumentError("S3 takes a signature for 7 days at most")
        return self._client.signed_url(path, seconds, method)

    def bucket_names(self) -> Sequence[str]:
        return objects.bucket_names(self._client)

    def checks_transfers(self) -> bool | Literal["uploads"]:
        return (
            "uploads" if self._client.endpoint().startswith("http:") else True
        )  # They are signed.

    def download_checker(self, path: str, stat: FileStatistics) -> Checker | None:
        if not (self.checksums and self._client.endpoint().startswith("http:")):
            return None
        if self.sse_customer_key or not CHECKSUM.fullmatch(stat.signature or ""):
            return None

        def head(query: dict[str, str]) -> Response:
            version = self._older.get((path, stat.signature))
            query = query | ({"versionId": version} if version else {})
            request = Request("head_object", path, query=query)
            return self.context.retry(lambda: self._client.send(request))

        return ETagChecker(stat, self.part_size, head)

    # Writing.

    def open_write(self, path: str, condition: Condition) -> Writer:
        return self._writer(path, condition, {})

    def open_with_attributes(
        self, path: str, condition: Condition, attributes: Mapping[str, str]
    ) -> Writer:
        return self._writer(path, condition, objects.attribute_headers(attributes))

    def honours(self, path: str, condition: Condition) -> bool:
        self._conditions.find_out(path, self.context.retry)
        return super().honours(path, condition)

    def _writer(
        self, path: str, condition: Condition, attributes: dict[str, str], rewriting: bool = False
    ) -> upload.S3Writer:
        def note(signature: str | None) -> None:
            self._written.put(path, (signature, attributes))
            if not attributes:  # Then the object has the bucket's own encryption.
                self._looked_at.put(path, (signature, {}, time.monotonic()))

        if not rewriting:
            self._refuse_under_a_file(path)
        # A new file's turn comes at its commit: until then, a probe must not make its folder.
        if condition.if_match:
            self._conditions.find_out(path, self.context.retry)
        where = self._client, self, self._conditions, path
        return upload.S3Writer(*where, condition, attributes, note, rewriting)

    def _refuse_under_a_file(self, path: str) -> None:
        """SeaweedFS would turn the file into a directory, and rclone would fail for good."""
        if not self._server.startswith(("SeaweedFS", "rclone")):
            return
        with contextlib.suppress(PermissionDeniedError):
            while "/" in (path := posixpath.dirname(path)) and not self.has_keys_under(path):
                if (found := self.find(path)) and not self._is_hollow(path, found[0]):
                    raise NotDirectoryError(f"{path} is a file, not a directory")

    def _is_hollow(self, path: str, stat: FileStatistics) -> bool:
        """A directory that has lost its last file answers as an empty object does."""
        bucket, _, key = path.partition("/")
        listed = self._list(bucket + "/", key, True, None, 1).entries
        return not stat.length and all(entry.name != key for entry in listed)

    def open_like(
        self, source: str, stat: FileStatistics, target: str, condition: Condition
    ) -> Writer:
        return self._writer(target, condition, self._attributes(source, stat))

    def open_rewrite(self, path: str, stat: FileStatistics) -> upload.S3Writer:
        signature, attributes = self._written.get(path, (None, {}))
        if signature is None or signature != stat.signature:
            attributes = self._attributes(path, stat)
        return self._writer(path, Condition(if_match=stat.signature), attributes, rewriting=True)

    def open_append(self, path: str, stat: FileStatistics) -> Writer:
        if stat.length < MIN_PART or self.equal_parts or not self._copies_parts:
            raise UnimplementedError("the object cannot be the first part of an upload")
        writer = self.open_rewrite(path, stat)
        self._copy_parts(writer, path, stat, final=False)
        return writer

    def checksum(self, stat: FileStatistics) -> str | None:
        found = CHECKSUM.fullmatch(stat.signature or "")
        return found[1] if found else None

    def copy(self, source: str, target: str, stat: FileStatistics) -> str | None:
        # One request may copy 5 GB, but parts go in parallel and stay within the timeout.
        if stat.length <= 2 * upload.COPY_PART:
            return self._copy_at_once(source, target, stat)
        writer = self._writer(target, ALWAYS, self._attributes(source, stat))
        self._copy_parts(writer, source, stat, final=True)
        try:
            self._require(source, stat)  # A server that ignores the condition could mix versions.
            return self.context.retry(writer.commit)
        except BaseException:
            discard(writer)
            raise

    def _copy_at_once(self, source: str, target: str, stat: FileStatistics) -> str | None:
        signature, headers, when = self._looked_at.get(source, (None, {}, 0))
        if signature is None or signature != stat.signature or _is_old(when):
            headers = self._require(source, stat)
        placement = {k: v for k, v in self._kept(headers).items() if k in upload.PLACEMENT}
        request = Request("copy_object", target, placement | copy_source(source, stat.signature))
        self._refuse_under_a_file(target)
        with self._doubting_a_refusal(source, stat):
            reply = self._client.send(request)
        if (etag := reply.document().findtext("ETag")) is None:
            raise UnavailableError("the server's reply does not confirm the copy")
        if stat.signature is None:  # No condition has shown that it is still that version.
            self._require(source, stat)
        self._looked_at.pop(target, None)
        return self._client.etags.signature(signature_of(etag), stat.length)

    def _copy_parts(
        self, writer: upload.S3Writer, source: str, stat: FileStatistics, final: bool
    ) -> None:
        """UNIMPLEMENTED if the bytes have to pass through here. A failure aborts the writer."""
        if not self._copies_parts:
            raise UnimplementedError("the server does not copy parts")
        with self._doubting_a_refusal(source, stat):
            try:
                writer.copy_from(source, stat, final)
            except BaseException as error:
                discard(writer)
                if isinstance(error, UnimplementedError | InvalidArgumentError):
                    self._copies_parts = False
                    raise UnimplementedError("the server does not copy parts") from error
                raise

    @contextlib.contextmanager
    def _doubting_a_refusal(self, path: str, stat: FileStatistics) -> Iterator[None]:
        """A failed condition is UNIMPLEMENTED if the object is unchanged, which selects another
        way. SeaweedFS compares with an ETag that it never shows, once parts were copied."""
        try:
            yield
        except AbortedError as error:
            if reply_of(error)[1] == "NoSuchUpload":
                raise
            self._require(path, stat)
            raise UnimplementedError("the server refuses a condition that holds") from error

    def _require(self, path: str, stat: FileStatistics) -> Mapping[str, str]:
        """The headers of the reply to a HEAD. ABORTED unless the object is still that version."""
        found, reply = download.head(self._client, path)
        if not same_version(stat, found):
            raise changed()
        return reply.headers

    def _attributes(self, source: str, stat: FileStatistics) -> dict[str, str]:
        """For an upload that continues or copies that version."""
        kept = self._kept(headers := self._require(source, stat))
        if headers.get("x-amz-tagging-count", "0") != "0":
            reply = self._client.send(
                Request("get_object_tagging", source, query={"tagging": None})
            )
            tags = [
                (field(tag, "Key"), field(tag, "Value")) for tag in reply.document().iter("Tag")
            ]
            kept["x-amz-tagging"] = urllib.parse.urlencode(tags)
        return kept

    def _kept(self, headers: Mapping[str, str]) -> dict[str, str]:
        kept = upload.kept_attributes(headers)
        if self._client.is_amazon() and kept.get(ENCRYPTION) == "AES256":
            del kept[ENCRYPTION]  # Every bucket does that much, and some demand more.
        return kept

    def make_dir(self, path: str) -> None:
        # Some servers store a marker as a file. Other threads wait until the first one shows that.
        with self._first_marker:
            if not (self._marker_checked or self._client.is_amazon()):
                self._put_marker(path)
                self._check_marker(path)
                self._marker_checked = True
                return
        if not self.capabilities.no_empty_directories:
            self._put_marker(path)

    def _put_marker(self, path: str) -> None:
        self._refuse_under_a_file(path)
        try:
            self._client.upload(Request("put_object", path + "/"))
        except UnavailableError as error:  # rclone fails so once a rival has put a file there.
            if reply_of(error)[0] == 500 and self.has_keys_under(path):
                return
            raise

    def _check_marker(self, path: str) -> None:
        """rclone stores a marker as an empty file, under which nothing can be written."""
        with contextlib.suppress(PermissionDeniedError):
            if (found := self.find(path)) and not found[0].length and not self.has_keys_under(path):
                self.delete(path + "/")
                message = "%s keeps no empty directories, so one exists only once it has a file"
                DriverContext.logger().warning(message, self._client.endpoint())
                self.capabilities = dataclasses.replace(
                    self.capabilities, no_empty_directories=True
                )

    # Deleting.

    def delete(self, path: str) -> None:
        self._client.send(Request("delete_object", path))

    def delete_version(self, path: str, stat: FileStatistics) -> None:
        self._require(path, stat)  # MinIO ignores If-Match on a delete.
        DriverContext.check_cancelled()
        guard = {"if-match": stat.signature} if stat.signature else {}
        try:
            with self._doubting_a_refusal(path, stat):
                self._client.send(Request("delete_object", path, guard))
        except (UnimplementedError, InvalidArgumentError):  # No conditional delete on this service.
            self.delete(path)

    def delete_keys(self, paths: Sequence[str]) -> Mapping[str, Exception]:
        failures: dict[str, Exception] = {}
        # A key that XML cannot carry, or would alter, is deleted by its URL.
        batch = [path for path in paths if self._deletes_in_bulk and not _NOT_XML.search(path)]
        singles = sorted({*paths} - {*batch})
        for path, failure in (self._delete_in_bulk(batch) if batch else {}).items():
            if isinstance(failure, UnavailableError | UnimplementedError):
                singles.append(path)
            elif not isinstance(failure, NotFoundError):
                failures[path] = failure

        def delete(path: str) -> None:
            try:
                with contextlib.suppress(NotFoundError):
                    self.context.retry(functools.partial(self.delete, path))
            except PermissionDeniedError as denied:
                failures[path] = denied

        DriverContext.map(delete, singles)
        return failures

    def _delete_in_bulk(self, paths: list[str]) -> dict[str, StatusError]:
        bucket = paths[0].partition("/")[0]
        keys = "".join(f"<Object><Key>{xml_text(split(path)[1])}</Key></Object>" for path in paths)
        payload = xml_payload("Delete", f"{keys}<Quiet>true</Quiet>")
        headers = {"content-md5": content_md5(payload)}  # Services other than AWS still demand it.
        try:
            reply = self._client.send(
                Request("delete_objects", bucket, headers, {"delete": None}, payload)
            )
        except StatusError as error:
            if not (isinstance(error, InvalidArgumentError) or reply_of(error)[0] in (405, 501)):
                raise
            self._deletes_in_bulk = False
            return dict.fromkeys(paths, UnimplementedError("no bulk delete"))
        return {
            f"{bucket}/{field(item, 'Key')}": reply_error(
                item.findtext("Code", ""), item.findtext("Message", "")
            )
            for item in reply.document().findall("Error")
        }
