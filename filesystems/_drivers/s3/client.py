"""One ``send`` for every request to S3: through libcurl where that is known to work, and otherwise
through botocore."""

import base64
import contextlib
import dataclasses
import re
import threading
from collections.abc import Callable, Sequence

from tfvfs.filesystems import DriverContext, Stragglers
from tfvfs.filesystems._drivers.etags import ETags
from tfvfs.filesystems._drivers.s3.errors import raise_if_refused, reply_of, translated
from tfvfs.filesystems._drivers.s3.messages import ON_A_BUCKET, Request, Response, split
from tfvfs.filesystems._drivers.s3.options import S3Options, have_changed
from tfvfs.filesystems._drivers.s3.session import Session
from tfvfs.filesystems._drivers.s3.signing import content_md5
from tfvfs.status import InvalidArgumentError, StatusError, UnauthenticatedError, UnavailableError

ENCRYPTION = "x-amz-server-side-encryption"
KMS_KEY = f"{ENCRYPTION}-aws-kms-key-id"
BUCKET_KEY = f"{ENCRYPTION}-bucket-key-enabled"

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


def _customer_key(text: str | None) -> dict[str, str]:
    """The headers for SSE-C, without their common start."""
    if not text:
        return {}
    with contextlib.suppress(ValueError):
        if len(key := base64.b64decode(text, validate=True)) == 32:
            return {"algorithm": "AES256", "key": text, "key-md5": content_md5([key])}
    raise InvalidArgumentError("sse_customer_key must be 32 bytes, written in base64")


class Client:
    """Makes requests, each a single attempt, and raises StatusErrors. Threads may share it."""

    def __init__(
        self,
        options: S3Options,
        count: Callable[[str], object],
        meet: Callable[[str], object],
        stragglers: Callable[[], Stragglers],
    ) -> None:
        self.options = options
        self._count, self._meet = count, meet
        self._sends_md5 = options.anonymous
        self._asks_first = False
        self._customer_key = _customer_key(options.sse_customer_key)
        self.etags = ETags()
        self._stragglers = stragglers
        self._session: Session | None = None
        self._parents: Session | None = None
        self._lock = threading.RLock()  # botocore logs as it starts, and the log may be on S3.

    def after_fork(self) -> None:
        """Forgets the connections, without a word to the server: the parent still uses them."""
        self._parents, self._session = self._session or self._parents, None
        self._lock = threading.RLock()

    def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            session.close()

    def can_send_batch(self, path: str) -> bool | None:
        """None until one request to the bucket has shown its route."""
        if (direct := self._connect().direct) is None:
            return False
        return direct.has_route(path) if direct.has_looked_at(path) else None

    def send_batch(self, requests: Sequence[Request], longest: int) -> list[Response | None]:
        """GETs, at once. None stands for anything but a success."""
        if (direct := self._connect().direct) is None:
            return [None] * len(requests)
        try:
            return direct.send_batch(
                lambda number: self._with_options(requests[number]), len(requests), longest
            )
        except Exception as error:
            raise translated(error) from error

    def send(self, request: Request) -> Response:
        """A success, or for a GET "not modified". A request that is refused is sent once more if
        there are new credentials."""
        request, used = self._with_options(request), self._connect()
        try:
            try:
                return self._exchange(request, used)
            except Exception as error:
                if not (self._may_be_credentials(error) and self._renew(used)):
                    raise
            return self._exchange(request, self._connect())
        except Exception as error:
            raise translated(error) from error

    def _with_options(self, request: Request) -> Request:
        options, operation, headers = self.options, request.operation, dict(request.headers)
        if operation not in (*ON_A_BUCKET, "list_buckets") and not split(request.path)[1]:
            raise InvalidArgumentError("no key is named; write s3://bucket/key")
        if options.requester_pays:
            headers["x-amz-request-payer"] = "requester"
        for name, value in self._customer_key.items():
            if operation in _WITH_CONTENT:
                headers[f"{ENCRYPTION}-customer-{name}"] = value
            if operation in _COPYING:
                headers[f"x-amz-copy-source-server-side-encryption-customer-{name}"] = value
        if operation in _ENCRYPTING and (options.server_side_encryption or options.sse_kms_key_id):
            headers[ENCRYPTION] = options.server_side_encryption or "aws:kms"
            if headers[ENCRYPTION] == "AES256":
                headers.pop(KMS_KEY, None)
                headers.pop(BUCKET_KEY, None)
            if options.sse_kms_key_id:
                headers[KMS_KEY] = options.sse_kms_key_id
        return Request(operation, request.path, headers, request.query, request.payload)

    def _exchange(self, request: Request, session: Session) -> Response:
        direct = session.direct if request.path else None
        if direct is None or (response := direct.send(request)) is None:
            transport = session.botocore()
            self._count(request.operation)
            response = transport.send(request)
        self._meet(_server_of(response))
        raise_if_refused(request, response)
        return response

    def _may_be_credentials(self, error: Exception) -> bool:
        # A HEAD's refusal gives no reason. 400 is that of an expired token. 403 is common, and a
        # role's credentials are costly to look up.
        if reply_of(error)[1] in ("400", "403"):
            return reply_of(error)[0] == 400 or not hasattr(self.credentials, "refresh_needed")
        return isinstance(translated(error), UnauthenticatedError)

    @property
    def credentials(self) -> object:
        """Another object after each renewal."""
        return self._session and self._session.credentials

    def _renew(self, used: Session) -> bool:
        """Whether there is a client with other credentials than ``used``. botocore itself reads
        the environment and the credentials file only once."""
        if self.options.anonymous or self.options.access_key_id:
            return False
        with self._lock, contextlib.suppress(Exception):  # The refusal is the error to report.
            if self._session is used and have_changed(self.options, used.credentials):
                self._start()
        return self._session is not used

    def upload(self, request: Request) -> str | None:
        """PutObject or UploadPart, and the reply's ETag.

        The server checks the body against the SHA-256 in the signature. MD5 is slower, so it is
        added only where nothing is signed, or a bucket demands it, as with Object Lock."""
        headers, sends_md5 = dict(request.headers), self._sends_md5
        if sends_md5:
            headers["content-md5"] = content_md5(request.payload)
        if self._asks_first:
            headers["expect"] = "100-continue"
        try:
            etag = self.send(dataclasses.replace(request, headers=headers)).etag
        except UnavailableError as error:
            # A server that refuses an upload on its headers hangs up, and over TLS its reason is
            # lost with the connection. So the next try waits for that answer before it sends.
            self._asks_first = not reply_of(error)[0]
            raise
        except InvalidArgumentError as error:
            if sends_md5 or "md5" not in error.message.lower():
                raise
            self._sends_md5 = True
            return self.upload(request)
        if "expect" in headers:
            self._asks_first = False
        return etag

    def signed_url(self, path: str, seconds: int, method: str) -> str:
        bucket, key = split(path)
        if not key:
            raise InvalidArgumentError("no key is named; write s3://bucket/key")
        try:
            if self.is_amazon():
                with contextlib.suppress(StatusError):  # This shows botocore the bucket's region.
                    self.send(Request("head_object", path))
            client = self._connect().botocore().client
            operation, name = f"{method.lower()}_object", {"Bucket": bucket, "Key": key}
            return str(client.generate_presigned_url(operation, name, seconds))
        except Exception as error:
            raise translated(error) from error

    def endpoint(self) -> str:
        return self._connect().endpoint

    def is_amazon(self) -> bool:
        """By the endpoint. Other servers give Amazon's name in their replies."""
        return _AMAZON.fullmatch(self.endpoint()) is not None

    def _connect(self) -> Session:
        if (started := self._session) is not None:
            return started
        with self._lock:
            try:
                return self._session or self._start()
            except Exception as error:
                raise translated(error) from error

    def _start(self) -> Session:
        parents, self._parents = self._parents, None
        with DriverContext.no_fork():
            self._session = Session(self.options, self._count, self._stragglers(), parents)
        return self._session


def _server_of(response: Response) -> str:
    """rclone gives Amazon's name, but the library inside it allows a header that no other does."""
    if "x-amz-meta-filename" in response.headers.get("access-control-allow-headers", ""):
        return "rclone"
    return response.headers.get("server", "")
