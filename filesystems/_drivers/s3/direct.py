"""The transport for the requests that move bytes: libcurl, in place of botocore's pipeline.

botocore still finds the endpoint, the region, the credentials and the CA bundle. A bucket gets a
route only after a request of botocore's has succeeded there, and we could reproduce its URL and its
signature. So proxies, mocks, other signature versions and directory buckets stay with botocore.
"""

import contextlib
import itertools
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

from tfvfs.filesystems import DriverContext, read_up_to
from tfvfs.filesystems._drivers.s3.errors import refusal_in
from tfvfs.filesystems._drivers.s3.messages import Request, Response, split
from tfvfs.filesystems._drivers.s3.native import Connections, UntrustedError
from tfvfs.filesystems._drivers.s3.signing import authorization, content_sha256

_LONGEST_REFUSAL = 1 << 20
_OBSERVED_OPERATIONS = (
    *("GetObject", "HeadObject", "PutObject", "CreateMultipartUpload", "ListObjectsV2"),
)
_SIGNED = re.compile(r"AWS4-HMAC-SHA256 Credential=.*/([^/]+)/s3/aws4_request, SignedHeaders=(.*),")
_ONE_WORD = re.compile(r"[!-~]+")
# Refusals that botocore may get past, by finding the bucket's region or by signing for itself.
_REDIRECTS = (301, 302, 307)
_FOR_BOTOCORE = (
    "AuthorizationHeaderMalformed",
    "IllegalLocationConstraintException",
    "PermanentRedirect",
    "RequestTimeTooSkewed",
    "SignatureDoesNotMatch",
)


@dataclass(frozen=True, slots=True)
class _Route:
    scheme: str
    host: str
    ca_bundle: str | None
    """None where no certificate is checked."""
    prefix: str
    """What stands before the key in a URL's path."""
    region: str


class DirectTransport:
    """Threads may share it. ``credentials`` is None for a client that does not sign."""

    def __init__(self, client: Any, credentials: Any, count: Callable[[str], object]) -> None:
        self._credentials = credentials
        self._count = count
        config = client.meta.config
        self._fixed_headers = [f"user-agent: {config.user_agent}", "accept-encoding: identity"]
        self._fixed_headers += ["accept:", "expect:"]  # libcurl then leaves these out.
        self._connections = Connections(config.connect_timeout, config.read_timeout)
        self._routes: dict[str, _Route | None] = {}
        for operation in _OBSERVED_OPERATIONS:
            client.meta.events.register(f"before-parameter-build.s3.{operation}", _note_name)
            client.meta.events.register(f"after-call.s3.{operation}", self._learn)
        client.meta.events.register_last("request-created.s3", _note_request)

    def close(self) -> None:
        self._connections.close()

    def send(self, request: Request) -> Response | None:
        """Whatever the server has answered, or None if botocore has to do it."""
        (bucket, key), payload = split(request.path), request.payload
        is_upload = request.operation in ("put_object", "upload_part") and any(payload)
        if not (is_upload or request.operation == "get_object"):
            return None
        route, method, headers = (
            self._routes.get(bucket),
            "PUT" if is_upload else "GET",
            request.headers,
        )
        if route is None or "expect" in headers or "accept-encoding" in headers:
            return None
        if not all(map(_ONE_WORD.fullmatch, itertools.chain(*headers.items()))):
            return None
        target = route.prefix + quote(key, safe="/~") + request.query_text()
        headers = {**headers, "host": route.host}
        if self._credentials is not None:
            credentials = self._credentials.get_frozen_credentials()
            headers["x-amz-content-sha256"] = content_sha256(payload)
            headers["x-amz-date"] = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
            if credentials.token:
                headers["x-amz-security-token"] = credentials.token
                if not _ONE_WORD.fullmatch(credentials.token):
                    return None
            headers["authorization"] = authorization(
                credentials, route.region, method, target, headers
            )
        try:
            trust = self._connections.trust(route.ca_bundle)
        except OSError as error:
            self._leave_to_botocore(bucket, str(error))
            return None
        lines = [f"{header}: {value}" for header, value in headers.items()] + self._fixed_headers
        self._count(request.operation)
        origin = f"{route.scheme}://{route.host}"
        try:
            reply = self._connections.exchange(origin, trust, target, lines, tuple(payload))
        except UntrustedError as error:  # Python may trust more than the bundle, by truststore.
            self._leave_to_botocore(bucket, str(error))
            return None
        if reply.status < 300 and not is_upload:
            return Response(reply.status, reply.headers, body=reply.body)
        if reply.status >= 300 and is_upload:  # The server may hang up on the unread body.
            reply.body.drop_connection()
        with contextlib.closing(reply.body):
            response = Response(
                reply.status, reply.headers, read_up_to(reply.body, _LONGEST_REFUSAL)
            )
        if reply.status in _REDIRECTS or (
            reply.status >= 400 and refusal_in(response)[1] in _FOR_BOTOCORE
        ):
            self._routes.pop(bucket, None)
            return None
        return response

    def _learn(self, http_response: Any, context: dict[str, Any], **_: Any) -> None:
        bucket, key = context["tfvfs_name"]
        if bucket in self._routes or http_response.status_code not in (200, 206, 304):
            return
        route = None
        # Whatever another botocore or urllib3 does differently only leaves the work to them.
        with contextlib.suppress(Exception):
            route = self._route(http_response.raw._pool, key, *context["tfvfs_request"])
        if route is None:
            self._leave_to_botocore(bucket, "it has a proxy, a mock or another way of signing")
        else:
            self._routes[bucket] = route

    def _leave_to_botocore(self, bucket: str, reason: str) -> None:
        self._routes[bucket] = None
        DriverContext.logger().info(
            "transfers for the bucket %s go through botocore: %s", bucket, reason
        )

    def _route(
        self, pool: Any, key: str, method: str, url: str, sent: dict[str, str]
    ) -> _Route | None:
        parts, tail = urlsplit(url), quote(key, safe="/~")
        path = parts.path if key else parts.path.removesuffix("/") + "/"
        if pool.proxy is not None or not path.endswith(f"/{tail}"):
            return None
        checked = parts.scheme == "https" and pool.cert_reqs != "CERT_NONE"
        if parts.scheme == "https" and (pool.cert_file or (checked and not pool.ca_certs)):
            return None
        host = parts.netloc.rpartition("@")[2]
        host = host.removesuffix(":443" if parts.scheme == "https" else ":80")
        region = ""
        if self._credentials is not None:
            if not (match := _SIGNED.match(sent["authorization"])):
                return None
            region, sent = match[1], {**sent, "host": host}
            signed = {name: " ".join(sent[name].split()) for name in match[2].split(";")}
            credentials = self._credentials.get_frozen_credentials()
            target = f"{parts.path}?{parts.query}"
            if authorization(credentials, region, method, target, signed) != sent["authorization"]:
                return None
        elif "authorization" in sent:
            return None
        return _Route(
            parts.scheme, host, pool.ca_certs if checked else None, path.removesuffix(tail), region
        )


def _note_name(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    context["tfvfs_name"] = params.get("Bucket"), params.get("Key", "")


def _note_request(request: Any, **_: Any) -> None:
    headers = {name.lower(): value for name, value in request.headers.items()}
    request.context["tfvfs_request"] = request.method, request.url, headers
