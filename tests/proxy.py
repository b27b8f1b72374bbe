"""A loopback HTTP proxy that logs every request, and injects the faults that a test asks for."""

import collections
import contextlib
import http.client
import http.server
import re
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes = field(default=b"", repr=False)
    status: int = 0
    bytes_out: int = 0


@dataclass
class Fault:
    """What to do to the next ``times`` requests whose method and path match ``when``."""

    when: str | Callable = ""
    times: float = 1
    skip: int = 0
    """Matching requests to let through first."""
    delay: float = 0
    status: int | None = None
    """Answer with this status and an S3 error body, without asking the server."""
    code: str = "SlowDown"
    body: bytes | None = None
    cut_after: int | None = None
    """Close the connection after this many bytes of the reply's body."""
    stall_after: int | None = None
    """Send this many bytes of the reply's body, and then nothing."""
    drip: int | None = None
    """Send the reply's body this many bytes at a time, five times a second."""
    lose_reply: bool = False
    """Let the server do the work, but close the connection in place of its reply."""
    before: Callable | None = None
    after: Callable | None = None
    """Called once the server has answered, before the client hears of it."""
    rewrite: Callable | None = None
    """``rewrite(status, headers, body)`` returns the three to send instead."""
    fired: int = 0

    def matches(self, request):
        if callable(self.when):
            return self.when(request)
        return re.search(self.when, f"{request.method} {request.path}")


class Proxy:
    def __init__(self, upstream_port, tls=None):
        self.upstream_port = upstream_port
        self.tls = tls
        self.requests = []
        self.connections = 0
        self.closing = threading.Event()
        self.choose = None
        """If set, ``choose(request)`` gives the Fault, or None, for what no listed fault takes."""
        self._faults = []
        self._lock = threading.Lock()
        self._sockets = set()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.proxy = self
        if tls:
            self._server.socket = tls.wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def bytes_out(self):
        return sum(request.bytes_out for request in self.requests)

    def count(self):
        """The requests since the last count, by kind."""
        kinds = ["LIST" if "list-type" in r.path else r.method for r in self.requests]
        self.requests = []
        return dict(collections.Counter(kinds))

    def reset(self):
        with self._lock:
            self.requests = []
            self._faults = []

    def inject(self, when="", **what):
        fault = Fault(when, **what)
        self._faults.append(fault)
        return fault

    def fault_for(self, request):
        with self._lock:
            self.requests.append(request)
            for fault in self._faults:
                if fault.fired < fault.times and fault.matches(request):
                    if fault.skip:
                        fault.skip -= 1
                        continue
                    fault.fired += 1
                    return fault
            return (self.choose and self.choose(request)) or Fault()

    def close(self):
        if self.closing.is_set():
            return
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()
        self._hang_up()

    def restart_tls(self, certificate, key):
        """As another server would be: it cannot resume the old one's sessions."""
        self._server.socket._context = self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(certificate, key)
        self._hang_up()

    def _hang_up(self):
        for connection in list(self._sockets):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        proxy = self.server.proxy
        proxy.connections += 1
        proxy._sockets.add(self.connection)
        try:
            super().handle()
        finally:
            proxy._sockets.discard(self.connection)

    def relay(self):
        proxy = self.server.proxy
        length = int(self.headers.get("Content-Length", 0))
        chunked = self.headers.get("Transfer-Encoding") == "chunked"
        body = self.raw_chunks() if chunked else self.rfile.read(length)
        if len(body) < length:
            self.close_connection = True
            return
        headers = {name.lower(): value for name, value in self.headers.items() if name != "Expect"}
        request = Request(self.command, self.requestline.split()[1], headers, body)
        fault = proxy.fault_for(request)
        if fault.before:
            fault.before(request)
        if fault.delay:
            proxy.closing.wait(fault.delay)
        if fault.status is None:
            reply = self.forward(request)
        else:
            error = f"<Error><Code>{fault.code}</Code><Message>injected</Message></Error>".encode()
            reply = fault.status, {}, error if fault.body is None else fault.body
        if len(body) > 1 << 16:
            request.body = b""
        if fault.after:
            fault.after(request)
        if fault.lose_reply:
            self.close_connection = True
            return
        self.answer(request, fault, *(fault.rewrite(*reply) if fault.rewrite else reply))

    def raw_chunks(self):
        """A chunked body, with its framing, to be passed on as it is."""
        pieces = [self.rfile.readline()]
        while size := int(pieces[-1].partition(b";")[0] or b"0", 16):
            pieces += [self.rfile.read(size + 2), self.rfile.readline()]
        while pieces[-1].strip():
            pieces.append(self.rfile.readline())
        return b"".join(pieces)

    def forward(self, request):
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.proxy.upstream_port)
        with contextlib.closing(upstream):
            upstream.putrequest(request.method, request.path, True, True)
            for name, value in request.headers.items():
                upstream.putheader(name, value)
            upstream.endheaders(request.body or None)
            reply = upstream.getresponse()
            headers = {name.lower(): value for name, value in reply.getheaders()}
            return reply.status, headers, reply.read()

    def answer(self, request, fault, status, headers, body):
        if self.command == "HEAD" or status in (204, 304):
            body = b""
            headers.setdefault("content-length", "0")
        else:
            headers["content-length"] = str(len(body))
        self.send_response_only(status)
        for name, value in headers.items():
            if name not in ("connection", "transfer-encoding"):
                self.send_header(name, value)
        limit = fault.cut_after if fault.stall_after is None else fault.stall_after
        request.status, request.bytes_out = status, len(body[:limit])
        self.end_headers()
        while fault.drip and body and not self.server.proxy.closing.wait(0.2):
            self.wfile.write(body[: fault.drip])
            body = body[fault.drip :]
        self.wfile.write(body[:limit])
        if limit is not None and limit < len(body):
            if fault.stall_after is not None:
                self.server.proxy.closing.wait(120)
            self.close_connection = True

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = relay
