"""Where the habits of botocore's connections cost time, or do not suit a fork."""

import contextlib
import os
import threading
import weakref
from typing import Any

from tfvfs.filesystems import DriverContext


def adjust(client: Any, timeout: float) -> None:
    _parse_ca_bundle_once(client)
    _adjust_connections(client, timeout)


def _adjust_connections(client: Any, timeout: float) -> None:
    """urllib3 would send a body under the short timeout that is meant for connecting. And no
    fork may come during a TLS handshake."""

    def adjusted(pool: Any) -> type:
        def send(connection: Any, data: Any) -> Any:
            if connection.sock is not None:
                connection.sock.settimeout(timeout)
            return pool.ConnectionCls.send(connection, data)

        def connect(connection: Any) -> None:
            with DriverContext.no_fork() if pool.scheme == "https" else contextlib.nullcontext():
                pool.ConnectionCls.connect(connection)

        methods = {"send": send, "connect": connect}
        connection = type(pool.ConnectionCls.__name__, (pool.ConnectionCls,), methods)
        return type(pool.__name__, (pool,), {"ConnectionCls": connection})

    try:
        pools = client._endpoint.http_session._pool_classes_by_scheme
        pools.update({scheme: adjusted(pool) for scheme, pool in pools.items()})
    except AttributeError:
        DriverContext.logger().info(
            "this botocore hides its connections, so an upload may stall for 4 s only, and a fork "
            "does not wait for a handshake"
        )


def _parse_ca_bundle_once(client: Any) -> None:
    """urllib3 loads the bundle into botocore's one SSLContext again for each connection."""
    try:
        context = client._endpoint.http_session._manager.connection_pool_kw["ssl_context"]
        load, owner = type(context).load_verify_locations, weakref.ref(context)
    except (AttributeError, KeyError):
        DriverContext.logger().info(
            "this botocore hides its SSLContext, so each connection parses the CA bundle"
        )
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
