"""Where botocore's habits cost time, or do not suit S3's relatives."""

import contextlib
import datetime
import os
import threading
import weakref
from typing import Any

from tfvfs._system import logger, no_fork
from tfvfs.filesystems._drivers.s3.signing import content_md5


def adjust(client: Any, timeout: float) -> None:
    """Also lets a call have the parameter ``AcceptEncoding``."""
    events = client.meta.events
    events.register("provide-client-params.s3", _take_accept_encoding)
    events.register_last("request-created.s3", _add_accept_encoding)
    events.register("before-sign.s3.DeleteObjects", _add_md5)
    events.register("before-sign.s3", _send_body_at_once)
    events.register_first("before-parse.s3.ListObjectsV2", _parse_keys)
    _parse_ca_bundle_once(client)
    _adjust_connections(client, timeout)


def _take_accept_encoding(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    context["tfvfs_encoding"] = params.pop("AcceptEncoding", None)


def _add_accept_encoding(request: Any, **_: Any) -> None:
    """After the signing, since GCS rewrites this header before it checks a signature."""
    if encoding := request.context.get("tfvfs_encoding"):
        request.headers["Accept-Encoding"] = encoding


def _adjust_connections(client: Any, timeout: float) -> None:
    """urllib3 would send a body under the short timeout that is meant for connecting. And no
    fork may come during a TLS handshake."""

    def adjusted(pool: Any) -> type:
        def send(connection: Any, data: Any) -> Any:
            if connection.sock is not None:
                connection.sock.settimeout(timeout)
            return pool.ConnectionCls.send(connection, data)

        def connect(connection: Any) -> None:
            with no_fork() if pool.scheme == "https" else contextlib.nullcontext():
                pool.ConnectionCls.connect(connection)

        methods = {"send": send, "connect": connect}
        connection = type(pool.ConnectionCls.__name__, (pool.ConnectionCls,), methods)
        return type(pool.__name__, (pool,), {"ConnectionCls": connection})

    try:
        pools = client._endpoint.http_session._pool_classes_by_scheme
        pools.update({scheme: adjusted(pool) for scheme, pool in pools.items()})
    except AttributeError:
        logger().info(
            "this botocore hides its connections, so an upload may stall for 4 s only, and a fork "
            "does not wait for a handshake"
        )


def _parse_keys(
    response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any
) -> None:
    """Takes the keys out of a listing, over which botocore's general parser is ten times slower.
    Whatever is unusual is left to botocore."""
    from xml.etree import ElementTree

    with contextlib.suppress(SyntaxError, ValueError, KeyError, TypeError):
        root = ElementTree.fromstring(response_dict["body"])
        space = root.tag.removesuffix("ListBucketResult")
        contents, key, size, etag, time = (
            space + tag for tag in ("Contents", "Key", "Size", "ETag", "LastModified")
        )
        items = [
            {
                "Key": item.findtext(key, ""),
                "Size": int(item.findtext(size, "")),
                "ETag": item.findtext(etag),
                "LastModified": datetime.datetime.fromisoformat(item.findtext(time, "")),
            }
            for item in root.findall(contents)
        ]
        root[:] = [child for child in root if child.tag != contents]
        if items:
            response_dict["body"] = ElementTree.tostring(root)
            customized_response_dict["Contents"] = items


def _parse_ca_bundle_once(client: Any) -> None:
    """urllib3 loads the bundle into botocore's one SSLContext again for each connection."""
    try:
        context = client._endpoint.http_session._manager.connection_pool_kw["ssl_context"]
        load, owner = type(context).load_verify_locations, weakref.ref(context)
    except (AttributeError, KeyError):
        logger().info("this botocore hides its SSLContext, so each connection parses the CA bundle")
        return
    lock, loaded = threading.RLock(), set()

    def load_once(*where: Any, **named: Any) -> None:
        with lock:
            file = where[0] if where else named.get("cafile")
            changed = file and os.stat(file).st_mtime_ns
            if (key := (changed, *where, *named.items())) not in loaded:
                load(owner(), *where, **named)
                loaded.add(key)

    context.load_verify_locations = load_once


def _send_body_at_once(request: Any, **_: Any) -> None:
    """Asking for a "100 Continue" costs each upload a round trip."""
    del request.headers["Expect"]
    if getattr(request.data, "asks_first", False):
        request.headers["Expect"] = "100-continue"


def _add_md5(request: Any, **_: Any) -> None:
    """Services other than AWS still demand this header on a bulk delete."""
    if "Content-MD5" not in request.headers:
        request.headers["Content-MD5"] = content_md5([request.body])
