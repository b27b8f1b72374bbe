"""Requests to S3: through botocore, or directly where that is known to work."""

import base64
import contextlib
import re
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast
from urllib.parse import quote

from tfvfs._system import as_storage_call, no_fork
from tfvfs.filesystems._driver import Condition
from tfvfs.filesystems._drivers.etags import ETags
from tfvfs.filesystems._drivers.s3 import native
from tfvfs.filesystems._drivers.s3.credentials import Inherited, aws_variables
from tfvfs.filesystems._drivers.s3.errors import reply_header, reply_of, translated
from tfvfs.filesystems._drivers.s3.options import (
    S3Options,
    create_client,
    have_changed,
    parse_timestamp,
)
from tfvfs.filesystems._drivers.s3.signing import Payload, content_md5, content_sha256
from tfvfs.status import InvalidArgumentError, StatusError, UnauthenticatedError, UnavailableError

if TYPE_CHECKING:
    from tfvfs.filesystems._drivers.s3.direct import DirectRequests
    from tfvfs.filesystems._drivers.s3.native import Reply

T = TypeVar("T")

_HEADERS = {"IfMatch": "if-match", "IfNoneMatch": "if-none-match"}
_ENCRYPTING = ("put_object", "create_multipart_upload", "copy_object")
_COPYING = ("copy_object", "upload_part_copy")
_WITH_CONTENT = (
    *_ENCRYPTING,
    *_COPYING,
    "get_object",
    "head_object",
    "upload_part",
    "complete_multipart_upload",
)
_AMAZON = re.compile(r"https://[^/]+\.amazonaws\.com(\.cn)?/?")
_ACCESS_POINT = re.compile(r"arn:(?:[^:/]*:){4}(?:outpost[:/][^:/]+[:/])?accesspoint[:/][^:/]+")


def one_part_bucket(path: str) -> str:
    """An access point's ARN stands for a bucket. Its slashes give way to colons, as ARNs allow."""
    found = _ACCESS_POINT.match(path)
    return found[0].replace("/", ":") + path[found.end() :] if found else path


def split(path: str) -> dict[str, str]:
    """The request parameters that name an object."""
    bucket, _, key = path.partition("/")
    if not bucket:
        raise InvalidArgumentError("no bucket is named; write s3://bucket/key")
    if bucket.startswith("arn:"):
        *start, resource = bucket.split(":", 5)
        bucket = ":".join([*start, resource.replace(":", "/")])
    return {"Bucket": bucket, "Key": key}


def _customer_key(text: str | None) -> dict[str, str]:
    """The parameters for SSE-C, without their common start."""
    if not text:
        return {}
    with contextlib.suppress(ValueError):
        if len(key := base64.b64decode(text, validate=True)) == 32:
            return {"Algorithm": "AES256", "Key": text, "KeyMD5": content_md5([key])}
    raise InvalidArgumentError("sse_customer_key must be 32 bytes, written in base64")


class Client:
    """Makes requests, each a single attempt, and raises StatusErrors. Threads may share it."""

    def __init__(
        self, options: S3Options, count: Callable[[str], object], meet: Callable[[str], object]
    ) -> None:
        self.options = options
        self._count, self._meet = count, meet
        self._sends_md5 = options.anonymous
        self._asks_first = False
        self._customer_key = _customer_key(options.sse_customer_key)
        self.etags = ETags()
        self._variables: dict[str, str] = {}
        self._inherited: Inherited | None = None
        self._reset()

    def after_fork(self) -> None:
        """Forgets the connections, without a word to the server: the parent still uses them."""
        if self._credentials is not None:
            self._inherited = Inherited.of(self._credentials, self.options.profile)
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.RLock()  # botocore logs as it starts, and the log may be on S3.
        self._botocore: Any = None
        self._credentials: Any = None
        self._direct: DirectRequests | None = None

    def close(self) -> None:
        clients = self._botocore, self._direct
        self._reset()
        for client in filter(None, clients):
            client.close()

    def call(self, operation: str, **parameters: Any) -> Any:
        options = self.options
        if options.requester_pays:
            parameters["RequestPayer"] = "requester"
        for name, value in self._customer_key.items():
            if operation in _WITH_CONTENT:
                parameters[f"SSECustomer{name}"] = value
            if operation in _COPYING:
                parameters[f"CopySourceSSECustomer{name}"] = value
        if operation in _ENCRYPTING and (options.server_side_encryption or options.sse_kms_key_id):
            parameters["ServerSideEncryption"] = options.server_side_encryption or "aws:kms"
            if parameters["ServerSideEncryption"] == "AES256":
                parameters.pop("SSEKMSKeyId", None)
                parameters.pop("BucketKeyEnabled", None)
            if options.sse_kms_key_id:
                parameters["SSEKMSKeyId"] = options.sse_kms_key_id

        def send() -> Any:
            method = getattr(self._botocore or self._connect(), operation)
            if isinstance(body := parameters.get("Body"), Payload):
                body.seek(0)
            self._count(operation)
            reply = method(**parameters)
            self._meet(reply["ResponseMetadata"].get("HTTPHeaders", {}).get("server", ""))
            return reply

        return self._attempt(send)

    def _attempt(self, send: Callable[[], T]) -> T:
        """Sends a request, and once more if it was refused and there are new credentials."""
        used = self._botocore or self._connect()
        try:
            try:
                return send()
            except Exception as error:
                if not (self._may_be_credentials(error) and self._renew(used)):
                    raise
            return send()
        except Exception as error:
            raise translated(error) from error

    def _may_be_credentials(self, error: Exception) -> bool:
        # A HEAD's refusal gives no reason. 400 is that of an expired token. 403 is common, and a
        # role's credentials are costly to look up.
        if reply_of(error)[1] in ("400", "403"):
            return reply_of(error)[0] == 400 or not hasattr(self._credentials, "refresh_needed")
        return isinstance(translated(error), UnauthenticatedError)

    @property
    def credentials(self) -> object:
        """Another object after each renewal."""
        return self._credentials

    def _renew(self, used: Any) -> bool:
        """Whether there is a client with other credentials than ``used``. botocore itself reads
        the environment and the credentials file only once."""
        if self.options.anonymous or self.options.access_key_id:
            return False
        with self._lock, contextlib.suppress(Exception):  # The refusal is the error to report.
            if self._botocore is used and have_changed(self.options, self._credentials):
                self._start()
        return self._botocore is not used

    def upload(self, operation: str, pieces: Sequence[memoryview], **parameters: Any) -> str | None:
        """PutObject or UploadPart, and the reply's ETag.

        The server checks the body against the SHA-256 in the signature. MD5 is slower, so it is
        added only where nothing is signed, or a bucket demands it, as with Object Lock."""
        md5 = {"ContentMD5": content_md5(pieces)} if self._sends_md5 else {}
        asks = self._asks_first
        try:
            plain = not (md5 or asks)
            if plain and (reply := self._upload_directly(operation, pieces, dict(parameters))):
                return signature_of(reply.headers.get("etag"))
            parsed = self.call(operation, Body=Payload(pieces, asks), **md5, **parameters)
            self._asks_first = False
            return signature_of(parsed.get("ETag"))
        except UnavailableError as error:
            # A server that refuses an upload on its headers hangs up, and over TLS its reason is
            # lost with the connection. So the next try waits for that answer before it sends.
            self._asks_first = not reply_of(error)[0]
            raise
        except InvalidArgumentError as error:
            if md5 or "md5" not in error.message.lower():
                raise
        self._sends_md5 = True
        return self.upload(operation, pieces, **parameters)

    def _upload_directly(
        self, operation: str, pieces: Sequence[memoryview], rest: dict[str, Any]
    ) -> "Reply | None":
        name, query = {key: rest.pop(key) for key in ("Bucket", "Key")}, ""
        headers = {_HEADERS[key]: rest.pop(key) for key in _HEADERS if key in rest}
        headers |= {f"x-amz-meta-{k.lower()}": v for k, v in rest.pop("Metadata", {}).items()}
        if operation == "upload_part":
            upload = quote(rest.pop("UploadId"), safe="~")
            query = f"?partNumber={rest.pop('PartNumber')}&uploadId={upload}"
        elif self.options.server_side_encryption or self.options.sse_kms_key_id:
            return None
        if rest or not (any(pieces) and self._direct and self._direct.knows(name["Bucket"])):
            return None
        headers["x-amz-content-sha256"] = content_sha256(pieces)
        return self._directly(operation, name, headers, query, pieces)

    def get(self, name: dict[str, str], span: str, condition: Condition, **more: str) -> Any:
        """GetObject. "Not modified" is a reply with the status 304, and no body."""
        parameters, headers = {"Range": span, **more}, {"range": span}
        if condition.if_match:
            parameters["IfMatch"] = headers["if-match"] = condition.if_match
        if condition.if_none_match:
            parameters["IfNoneMatch"] = headers["if-none-match"] = condition.if_none_match
        reply = None if more else self._directly("get_object", name, headers)
        if reply is not None:
            return _as_botocore_gives_it(reply.status, reply.headers) | {"Body": reply.body}
        try:
            return self.call("get_object", **name, **parameters)
        except StatusError as error:
            if reply_of(error)[0] != 304:
                raise
            modified = reply_header(error, "last-modified") or ""
            return _as_botocore_gives_it(304, {"last-modified": modified})

    def _directly(
        self, operation: str, name: dict[str, str], headers: dict[str, str], *rest: Any
    ) -> "Reply | None":
        if self._direct is None:
            return None
        if self.options.requester_pays:
            headers["x-amz-request-payer"] = "requester"
        names = ("algorithm", "key", "key-md5")
        for header, value in zip(names, self._customer_key.values(), strict=False):
            headers[f"x-amz-server-side-encryption-customer-{header}"] = value
        return self._attempt(
            lambda: cast("DirectRequests", self._direct).send(operation, name, headers, *rest)
        )

    def endpoint(self) -> str:
        return str((self._botocore or self._connect()).meta.endpoint_url)

    def is_amazon(self) -> bool:
        """By the endpoint. Other servers give Amazon's name in their replies."""
        return _AMAZON.fullmatch(self.endpoint()) is not None

    def _connect(self) -> Any:
        with self._lock:
            try:
                if self._botocore is None:
                    as_storage_call(self._start)
            except Exception as error:
                raise translated(error) from error
            return self._botocore

    def _start(self) -> None:
        with no_fork():  # Nor could a child finish an import that is under way.
            from tfvfs.filesystems._drivers.s3.direct import DirectRequests

            variables, self._variables = self._variables, aws_variables()
            inherited, self._inherited = self._inherited, None
            provider = inherited if variables == self._variables else None
            client, self._credentials = create_client(self.options, provider)
        if self.options.native and native.is_available():
            self._direct = DirectRequests(client, self._credentials, self._count)
        self._botocore = client


def signature_of(etag: str | None) -> str | None:
    """In one spelling: some servers leave out the quotes in some of their replies."""
    return (etag if etag.endswith('"') else f'"{etag}"') if etag else None


def _as_botocore_gives_it(status: int, headers: dict[str, str]) -> dict[str, Any]:
    parsed: dict[str, Any] = {
        "ContentRange": headers.get("content-range", ""),
        "ETag": headers.get("etag"),
        "ResponseMetadata": {"HTTPStatusCode": status},
    }
    if headers.get("content-length", "").isdecimal() and "transfer-encoding" not in headers:
        parsed["ContentLength"] = int(headers["content-length"])
    if modified := headers.get("last-modified"):
        with contextlib.suppress(ValueError):  # The ETag alone names the version.
            parsed["LastModified"] = parse_timestamp(modified)
    return parsed
