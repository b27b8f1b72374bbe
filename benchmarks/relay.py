"""A loopback relay that makes MinIO feel like S3 inside a region.

It holds each reply back for 20 ms, and each connection to 80 MB/s either way. With a tail, one
reply in a hundred is a second late. Bytes go through the kernel alone (``splice``), so that the
relay takes little from the client under test. Linux only.
"""

import contextlib
import fcntl
import itertools
import os
import socket
import ssl
import sys
import threading
import time

DELAY = 0.020
BYTES_A_SECOND = 80e6
_PIECE = 256 << 10


def pump(source, target, asked, replies, delays):
    """``asked`` is set while the client has sent something that the server has not answered."""
    drain, fill = os.pipe()
    fcntl.fcntl(fill, fcntl.F_SETPIPE_SZ, _PIECE)
    due = 0.0
    with contextlib.suppress(OSError):
        while count := os.splice(source.fileno(), fill, _PIECE):
            if not replies:
                asked.set()
            elif asked.is_set():
                asked.clear()
                time.sleep(next(delays))
            due = max(due, time.monotonic() - 0.002) + count / BYTES_A_SECOND
            if (ahead := due - time.monotonic()) > 0:
                time.sleep(ahead)
            while count:
                count -= os.splice(drain, target.fileno(), count)
    for end in (source, target):
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
    os.close(drain)
    os.close(fill)


def serve(port, upstream_port, tail):
    delays = itertools.cycle([DELAY] * 99 + [DELAY + tail])
    with socket.create_server(("127.0.0.1", port), backlog=256) as listener:
        while True:
            client = listener.accept()[0]
            server = socket.create_connection(("127.0.0.1", upstream_port))
            asked = threading.Event()
            for source, target in ((client, server), (server, client)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                arguments = (source, target, asked, source is server, delays)
                threading.Thread(target=pump, args=arguments, daemon=True).start()


@contextlib.contextmanager
def relayed(server, tail=False):
    """The endpoint of a relay to the server, in a process of its own."""
    from tests import servers

    port = servers.free_port()
    code = f"from benchmarks.relay import serve; serve({port}, {server.port}, {tail})"
    endpoint = server.endpoint.replace(f":{server.port}", f":{port}")
    context = ssl.create_default_context(cafile=server.ca_bundle)
    with servers.serving([sys.executable, "-c", code], endpoint, context=context):
        yield endpoint
