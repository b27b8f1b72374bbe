"""The transport for the requests that move bytes: libcurl, in place of botocore's pipeline.

botocore still finds the endpoint, the region, the credentials and the CA bundle. A bucket gets a
route only after a request of botocore's has succeeded there, and we could reproduce its URL and its
signature. So proxies, mocks, other signature versions and directory buckets stay with botocore.
Only settings that are spelt out in full give a route with no such request.
"""

import contextlib
import dataclasses
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from tfvfs.filesystems import DriverContext, Stragglers, read_up_to
from tfvfs.filesystems._drivers.s3.batch import Batch
from tfvfs.filesystems._drivers.s3.errors import refusal_in
from tfvfs.filesystems._drivers.s3.messages import Request, Response, split
from tfvfs.filesystems._drivers.s3.native import Connections, Prepared, UntrustedError
from tfvfs.filesystems._drivers.s3.options import S3Options
from tfvfs.filesystems._drivers.s3.signing import authorization, content_crc32c, content_sha256

_LONGEST_REFUSAL = 1 << 20
_OBSERVED_OPERATIONS = (
    *("GetObject", "HeadObject", "PutObject", "CreateMultipartUpload", "ListObjectsV2"),
)
_SIGNED = re.compile(r"AWS4-HMAC-SHA256 Credential=.*/([^/]+)/s3/aws4_request, SignedHeaders=(.*),")
_PLAIN_BUCKET = re.compile(r"[a-z0-9]+([.-][a-z0-9]+)*")
# libcurl leaves out the two that are empty.
_FIXED_HEADERS = ["user-agent: tfvfs libcurl", "accept-encoding: identity", "accept:", "expect:"]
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
# Others may ignore a part's CRC, or want it again when the upload is completed, as Garage does.
_SERVERS_WITH_CRCS = ("AmazonS3", "MinIO")
_CRC = "x-amz-checksum-crc32c"


@dataclass(frozen=True, slots=True)
class _Route:
    scheme: str
    host: str
    ca_bundle: str | None
    """None where no certificate is checked."""
    prefix: str
    """What stands before the key in a URL's path."""
    region: str


class _Signer(NamedTuple):
    """What the requests of one batch share."""

    credentials: Any
    trust: dict[str | None, object]


class DirectTransport:
    """Threads may share it. ``credentials`` is None for a client that does not sign."""

    def __init__(
        self, options: S3Options, count: Callable[[str], object], stragglers: Stragglers
    ) -> None:
        self.credentials: Any = None
        self._count, self._stragglers = count, stragglers
        self._connections = Connections(options.connect_timeout, options.timeout, stragglers)
        self._routes: dict[str, _Route | None] = {}
        self._assumed: _Route | None = None
        self._takes_crcs: dict[str, bool] = {}

    def assume(self, endpoint: str, ca_bundle: str | None, region: str) -> None:
        """Gives every bucket with a plain name the route that botocore would."""
        scheme, _, host = endpoint.removesuffix("/").partition("://")
        host = host.removesuffix(":443" if scheme == "https" else ":80")
        self._assumed = _Route(scheme, host, ca_bundle if scheme == "https" else None, "", region)

    def inherit(self, parent: "DirectTransport") -> None:
        self._routes, self._assumed = dict(parent._routes), parent._assumed
        self._connections.inherit(parent._connections)

    def learn_from(self, client: Any) -> None:
        for operation in _OBSERVED_OPERATIONS:
            client.meta.events.register(f"before-parameter-build.s3.{operation}", _note_name)
            client.meta.events.register(f"after-call.s3.{operation}", self._learn)
        client.meta.events.register_last("request-created.s3", _note_request)

    def close(self) -> None:
        self._connections.close()

    def has_looked_at(self, path: str) -> bool:
        """Whether it is known if the bucket has a route."""
        return self._assumed is not None or split(path)[0] in self._routes

    def has_route(self, path: str) -> bool:
        return self._route_of(split(path)[0]) is not None

    def _route_of(self, bucket: str) -> _Route | None:
        if bucket not in self._routes and self._assumed and _PLAIN_BUCKET.fullmatch(bucket):
            self._routes[bucket] = dataclasses.replace(self._assumed, prefix=f"/{bucket}/")
        return self._routes.get(bucket)

    def _prepared(self, request: Request, signer: "_Signer") -> Prepared | None:
        (bucket, key), payload, headers = split(request.path), request.payload, request.headers
        route = self._route_of(bucket)
        if route is None or "expect" in headers or "accept-encoding" in headers:
            return None
        if (
            not _ONE_WORD.fullmatch("".join([*headers, *headers.values()]) or "-")
            or "" in headers.values()
        ):
            return None
        if request.operation == "list_objects_v2":
            target = (route.prefix[:-1] or "/") + request.query_text()
        else:
            target = route.prefix + quote(key, safe="/~") + request.query_text()
        headers = {**headers, "host": route.host}
        if (credentials := signer.credentials) is not None:
            headers["x-amz-content-sha256"] = (
                "UNSIGNED-PAYLOAD" if _CRC in headers else content_sha256(payload)
            )
            headers["x-amz-date"] = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
            if credentials.token:
                headers["x-amz-security-token"] = credentials.token
                if not _ONE_WORD.fullmatch(credentials.token):
                    return None
            method = "PUT" if payload else "GET"
            headers["authorization"] = authorization(
                credentials, route.region, method, target, headers
            )
        try:
            if route.ca_bundle not in signer.trust:
                signer.trust[route.ca_bundle] = self._connections.trust(route.ca_bundle)
        except OSError as error:
            self._leave_to_botocore(bucket, str(error))
            return None
        lines = [f"{header}: {value}" for header, value in headers.items()] + _FIXED_HEADERS
        self._count(request.operation)
        is_pinned = request.operation == "get_object" and "if-match" in headers
        origin, trust = f"{route.scheme}://{route.host}", signer.trust[route.ca_bundle]
        return Prepared(origin, trust, target, lines, tuple(payload), is_pinned)

    def _signer(self) -> "_Signer":
        return _Signer(self.credentials and self.credentials.get_frozen_credentials(), {})

    def send_batch(
        self, request: Callable[[int], Request], count: int, longest: int
    ) -> list[Response | None]:
        """For GETs whose bodies have up to ``longest`` bytes. None stands for all but a success."""
        signer = self._signer()

        def prepare(number: int) -> Prepared | None:
            return self._prepared(request(number), signer)

        return Batch(self._connections, self._stragglers, prepare, count, longest).run()

    def send(self, request: Request) -> Response | None:
        """Whatever the server has answered, or None if botocore has to do it."""
        route = self._route_of(bucket := split(request.path)[0])
        is_a_part = request.operation == "upload_part"
        if is_a_part and route and route.ca_bundle and self._takes_crcs.get(bucket):
            # Under TLS a CRC will do for the SHA-256, if the server shows that it has checked it.
            crc = content_crc32c(request.payload)
            response = self._send(
                dataclasses.replace(request, headers={**request.headers, _CRC: crc})
            )
            if response is None or response.status not in (200, 400, 403, 501):
                return response
            if response.status == 200 and response.headers.get(_CRC) == crc:
                return response
            self._takes_crcs[bucket] = False
        return self._send(request)

    def _send(self, request: Request) -> Response | None:
        bucket, operation = split(request.path)[0], request.operation
        is_upload = operation in ("put_object", "upload_part") and any(request.payload)
        if not (is_upload or operation in ("get_object", "list_objects_v2")):
            return None
        if not self._route_of(bucket) or not (prepared := self._prepared(request, self._signer())):
            return None
        try:
            reply = self._connections.exchange(prepared, lambda: self._count(operation))
        except UntrustedError as error:  # Python may trust more than the bundle, by truststore.
            self._leave_to_botocore(bucket, str(error))
            return None
        self._takes_crcs.setdefault(bucket, reply.headers.get("server") in _SERVERS_WITH_CRCS)
        if reply.status < 300 and operation == "get_object":
            return Response(reply.status, reply.headers, body=reply.body)
        if reply.status >= 300 and is_upload:  # The server may hang up on the unread body.
            reply.body.drop_connection()
        with contextlib.closing(reply.body):
            content = read_up_to(reply.body, _LONGEST_REFUSAL)
            while reply.status < 300 and (more := reply.body.read(_LONGEST_REFUSAL)):
                content += more
        response = Response(reply.status, reply.headers, content)
        if reply.status in _REDIRECTS or (
            reply.status >= 400 and refusal_in(response)[1] in _FOR_BOTOCORE
        ):
            self._assumed = None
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
        if self.credentials is not None:
            if not (match := _SIGNED.match(sent["authorization"])):
                return None
            region, sent = match[1], {**sent, "host": host}
            signed = {name: " ".join(sent[name].split()) for name in match[2].split(";")}
            credentials = self.credentials.get_frozen_credentials()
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
