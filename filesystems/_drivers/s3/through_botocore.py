"""The transport that takes any request. botocore finds the endpoint, signs, and follows a bucket to
its region. The query, the headers and the payload are ours, and so is the reading of the reply."""

import time
from dataclasses import dataclass
from typing import Any

from tfvfs.filesystems._drivers.s3.errors import translated
from tfvfs.filesystems._drivers.s3.messages import ON_A_BUCKET, Request, Response, split
from tfvfs.filesystems._drivers.s3.signing import Payload

_UNSIGNED = "accept-encoding"  # GCS rewrites this header before it checks a signature.


@dataclass
class _Exchange:
    request: Request
    reply: Any = None


class BotocoreTransport:
    """Threads may share it."""

    def __init__(self, client: Any) -> None:
        self.client, events = client, client.meta.events
        events.register("provide-client-params.s3", _take_exchange)
        events.register_last("before-call.s3", _fill_in)
        events.register_last("request-created.s3", _add_unsigned)
        events.register_first("before-parse.s3.ListObjectsV2", _skip_parsing)
        events.register_first("after-call.s3", _keep_reply)
        events.register_first("choose-signer.s3", _presign_in_version_4)

    def close(self) -> None:
        self.client.close()

    def send(self, request: Request) -> Response:
        """Whatever the server has answered. An exception means that it has not."""
        from botocore.exceptions import ClientError

        name, exchange = {}, _Exchange(request)
        if request.operation != "list_buckets":
            bucket, key = split(request.path)
            name = {"Bucket": bucket} | ({} if request.operation in ON_A_BUCKET else {"Key": key})
        try:
            parsed = getattr(self.client, request.operation)(**name, Exchange=exchange)
        except ClientError:
            if exchange.reply is None:  # It is from the service that gives the credentials.
                raise
            parsed = {}
        status = exchange.reply.status_code
        headers = {name.lower(): value for name, value in exchange.reply.headers.items()}
        if "Body" in parsed:
            return Response(status, headers, body=_Body(parsed["Body"]))
        return Response(status, headers, exchange.reply.content or b"")


def _presign_in_version_4(signature_version: object, **_: Any) -> str | None:
    """botocore would take version 2, which newer buckets refuse."""
    return "s3v4-query" if signature_version in ("s3v4-query", "v4-query", "s3-query") else None


def _take_exchange(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    context["tfvfs"] = params.pop("Exchange", None)  # botocore makes requests of its own too.


def _fill_in(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    if exchange := context.get("tfvfs"):
        request = exchange.request
        params["url"] = params["url"].partition("?")[0] + request.query_text()
        for name, value in request.headers.items():
            if name != _UNSIGNED:
                params["headers"][name] = value
        if request.operation in ("put_object", "upload_part"):
            params["body"] = Payload(request.payload)
        elif request.payload:
            params["body"] = b"".join(request.payload)


def _add_unsigned(request: Any, **_: Any) -> None:
    if (exchange := request.context.get("tfvfs")) and _UNSIGNED in exchange.request.headers:
        request.headers[_UNSIGNED] = exchange.request.headers[_UNSIGNED]


def _skip_parsing(response_dict: dict[str, Any], **_: Any) -> None:
    """botocore's general parser would take ten times as long over a listing as ours."""
    if response_dict["status_code"] == 200:
        response_dict["body"] = b""


def _keep_reply(http_response: Any, context: dict[str, Any], **_: Any) -> None:
    if exchange := context.get("tfvfs"):
        exchange.reply = http_response


class _Body:
    """The stored bytes: botocore leaves any Content-Encoding as it is."""

    def __init__(self, stream: Any) -> None:
        self.close = stream.close
        # botocore's read waits for all that was asked, however slowly it comes. That of urllib3,
        # under it, can give what has arrived.
        self._read = getattr(getattr(stream, "_raw_stream", None), "read1", stream.read)
        self._failure: Exception | None = None

    def read(self, size: int, /) -> bytes:
        """Gathers TLS's small records for a moment. The bytes before a failure come first."""
        pieces: list[bytes] = []
        left, deadline = min(size, 1 << 20), time.monotonic() + 0.25
        try:
            while left and not self._failure and (piece := self._read(left)):
                pieces.append(piece)
                left = 0 if time.monotonic() > deadline else left - len(piece)
        except Exception as error:
            self._failure = error
        if self._failure and not pieces:
            raise translated(self._failure) from self._failure
        return b"".join(pieces)
