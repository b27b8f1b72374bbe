"""S3 servers on loopback, each in a process of its own."""

import atexit
import contextlib
import http.server
import os
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from tests.keys import ACCESS_KEY, SECRET_KEY


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def isolate_environment():
    """Leaves no way for a client to reach anything but loopback, or to find real credentials."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "S3_", "TFVFS_")) and name != "TFVFS_REQUIRE_ALL":
            del os.environ[name]
    atexit.register(shutil.rmtree, cache := tempfile.mkdtemp(prefix="tfvfs-cache-"), True)
    os.environ.update(
        AWS_ACCESS_KEY_ID=ACCESS_KEY,
        AWS_SECRET_ACCESS_KEY=SECRET_KEY,
        AWS_DEFAULT_REGION="us-east-1",
        AWS_ENDPOINT_URL="http://127.0.0.1:9",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        BOTO_CONFIG=os.devnull,
        XDG_CACHE_HOME=cache,
        XDG_CONFIG_HOME=cache,
        # botocore signs with awscrt where that is installed. CI runs the S3 tests both ways.
        BOTO_DISABLE_CRT=os.environ.get("BOTO_DISABLE_CRT", "true"),
        NO_PROXY="127.0.0.1,localhost",
        no_proxy="127.0.0.1,localhost",
    )


@dataclass
class Server:
    kind: str
    port: int
    ca_bundle: str | None = None
    """Set if it speaks TLS."""

    def __post_init__(self):
        self.endpoint = f"{'https' if self.ca_bundle else 'http'}://127.0.0.1:{self.port}"
        self.client = self.new_client("s3")

    def new_client(self, service):
        import botocore.config  # Not before isolate_environment: it reads BOTO_DISABLE_CRT once.
        import botocore.session

        return botocore.session.Session().create_client(
            service,
            endpoint_url=self.endpoint,
            verify=self.ca_bundle,
            region_name="us-east-1",
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            config=botocore.config.Config(max_pool_connections=32),
        )


@contextlib.contextmanager
def serving(command, url, environ=None, context=None):
    """Runs a command until the block ends. The block starts once the URL gives any HTTP reply."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, env={**os.environ, **(environ or {})}, **quiet)
    try:
        deadline = time.monotonic() + 120
        while True:
            try:
                urllib.request.urlopen(url, timeout=5, context=context).close()
                break
            except OSError as error:
                if getattr(error, "code", 503) != 503:
                    break
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command} did not start") from error
                time.sleep(0.1)
        yield
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def moto_server():
    port = free_port()
    command = [sys.executable, "-P", Path(__file__).with_name("moto_server.py"), str(port)]
    with serving(command, f"http://127.0.0.1:{port}/"):
        yield Server("moto", port)


def find_minio():
    return shutil.which("minio")


@contextlib.contextmanager
def minio_server(folder, authority=None, **settings):
    port = free_port()
    command = [find_minio(), "server", "--quiet", "--address", f"127.0.0.1:{port}", str(folder)]
    environ = {
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_CI_CD": "on",
        **settings,
    }
    server, context = Server("minio", port, authority and str(authority.bundle)), None
    if authority:
        command += ["--certs-dir", str(authority.issue()[0].parent)]
        context = ssl.create_default_context(cafile=authority.bundle)
    with serving(command, f"{server.endpoint}/minio/health/cluster", environ, context):
        yield server


class BareHandler(http.server.BaseHTTPRequestHandler):
    """Plays an empty bucket. A test adds the rest."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_HEAD(self):
        self.answer(404, b"")

    def do_GET(self):
        self.answer(200, b"<ListBucketResult><Name>b</Name></ListBucketResult>")


@contextlib.contextmanager
def bare_server(handler, tls=None):
    """Gives the port of a server in this process."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.handle_error = lambda *arguments: None
        if tls:
            server.socket = tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
