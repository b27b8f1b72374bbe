"""The two requests that move bytes, sent without botocore's pipeline, which costs 2 ms each.

botocore still finds the endpoint, the region and the credentials. A bucket gets a route only after
a request of botocore's has succeeded there, and we could reproduce its URL and its signature. So
proxies, mocks, other signature versions and directory buckets stay with botocore.
"""

import contextlib
import re
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

from botocore.exceptions import ClientError
from botocore.parsers import RestXMLParser
from urllib3.exceptions import ClosedPoolError

from tfvfs.filesystems._drivers.s3.signing import authorization, content_sha256
from tfvfs.filesystems._drivers.s3.wire import Reply, Stream

_NO_PAYLOAD = content_sha256([])
_OBSERVED_OPERATIONS = ("GetObject", "HeadObject", "PutObject", "CreateMultipartUpload")
_SIGNED = re.compile(r"AWS4-HMAC-SHA256 Credential=.*/([^/]+)/s3/aws4_request, SignedHeaders=(.*),")
_ONE_WORD = re.compile(r"[!-~]*")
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
    pool: weakref.ref[Any]
    """Weak, so that botocore can still close the pools of hosts that it has not used lately."""
    host: str
    prefix: str
    """What stands before the key in a URL's path."""
    region: str


class DirectRequests:
    """Threads may share it. ``credentials`` is None for a client that does not sign."""

    def __init__(self, client: Any, credentials: Any, count: Callable[[str], object]) -> None:
        self._credentials = credentials
        self._count = count
        self._agent = client.meta.config.user_agent
        self._routes: dict[str, _Route | None] = {}
        for operation in _OBSERVED_OPERATIONS:
            client.meta.events.register(f"before-parameter-build.s3.{operation}", _note_name)
            client.meta.events.register(f"after-call.s3.{operation}", self._learn)
        client.meta.events.register_last("request-created.s3", _note_request)

    def knows(self, bucket: str) -> bool:
        return self._routes.get(bucket) is not None

    def send(
        self,
        operation: str,
        method: str,
        name: dict[str, str],
        headers: dict[str, str],
        query: str = "",
        payload: Sequence[memoryview] = (),
    ) -> Reply | None:
        """A success, or botocore's error for a refusal. None if botocore has to do it."""
        bucket = name["Bucket"]
        route = self._routes.get(bucket)
        if route is None or not _ONE_WORD.fullmatch("".join(headers.values())):
            return None
        target = route.prefix + quote(name["Key"], safe="/~") + query
        headers = {**headers, "host": route.host}
        if self._credentials is not None:
            credentials = self._credentials.get_frozen_credentials()
            headers.setdefault("x-amz-content-sha256", _NO_PAYLOAD)
            headers["x-amz-date"] = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
            if credentials.token:
                headers["x-amz-security-token"] = credentials.token
                if not _ONE_WORD.fullmatch(credentials.token):
                    return None
            headers["authorization"] = authorization(
                credentials, route.region, method, target, headers
            )
        lines = "".join([f"{header}: {value}\r\n" for header, value in headers.items()])
        head = (
            f"{method} {target} HTTP/1.1\r\n{lines}"
            f"accept-encoding: identity\r\nuser-agent: {self._agent}\r\n\r\n"
        )
        stream = None
        with contextlib.suppress(ClosedPoolError):
            stream = Stream(pool) if (pool := route.pool()) is not None else None
        if stream is None:
            self._routes.pop(bucket, None)
            return None
        self._count(operation)
        reply = stream.exchange(head.encode(), payload)
        if reply.body is None:
            self._routes[bucket] = None
            return None
        if isinstance(reply.body, Stream):
            if reply.status == 304 or method != "GET":
                reply.body.close()
            return reply
        response = {"status_code": reply.status, "headers": reply.headers, "body": reply.body}
        refusal = RestXMLParser().parse(response, None)
        if reply.status in _REDIRECTS or refusal.get("Error", {}).get("Code") in _FOR_BOTOCORE:
            self._routes.pop(bucket, None)
            return None
        raise ClientError(refusal, operation)

    def _learn(self, http_response: Any, context: dict[str, Any], **_: Any) -> None:
        bucket, key = context["tfvfs_name"]
        if bucket in self._routes or http_response.status_code >= 300:
            return
        route = None
        # Whatever another botocore or urllib3 does differently only leaves the work to them.
        with contextlib.suppress(Exception):
            route = self._route(http_response.raw._pool, key, *context["tfvfs_request"])
        self._routes[bucket] = route

    def _route(
        self, pool: Any, key: str, method: str, url: str, sent: dict[str, str]
    ) -> _Route | None:
        parts, tail = urlsplit(url), quote(key, safe="/~")
        usable = callable(pool._get_conn) and callable(pool._put_conn) and pool.proxy is None
        if not usable or not parts.path.endswith(f"/{tail}"):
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
        return _Route(weakref.ref(pool), host, parts.path.removesuffix(tail), region)


def _note_name(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    context["tfvfs_name"] = params.get("Bucket"), params.get("Key")


def _note_request(request: Any, **_: Any) -> None:
    headers = {name.lower(): value for name, value in request.headers.items()}
    request.context["tfvfs_request"] = request.method, request.url, headers
