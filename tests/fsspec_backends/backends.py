"""Real servers on loopback, and how an Env reaches each. No client looks for credentials."""

import base64
import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.parse
import uuid
from dataclasses import dataclass
from pathlib import Path

import tfvfs
from tests.fsspec_backends.file_servers import PASSWORD, USER
from tests.requirements import missing
from tests.servers import free_port

HERE = Path(__file__).parent
ACCOUNT, KEY = "account", base64.b64encode(b"a key for the tests").decode()
LOGIN = f"{USER}:{urllib.parse.quote(PASSWORD)}"


def connection_string(port, key=KEY):
    return (
        f"DefaultEndpointsProtocol=http;AccountName={ACCOUNT};AccountKey={key};"
        f"BlobEndpoint=http://127.0.0.1:{port}/{ACCOUNT};"
    )


@dataclass
class Backend:
    scheme: str
    port: int
    folder: Path | None = None
    """What it serves, if that is a folder."""

    def root(self, port=None):
        host = f"127.0.0.1:{port or self.port}"
        first = {"gs": "bucket", "abfs": "bucket", "http": host}.get(self.scheme, f"{LOGIN}@{host}")
        return f"{self.scheme}://{first}"

    def options(self, port=None):
        port = port or self.port
        return {
            "gs": {"endpoint_url": f"http://127.0.0.1:{port}", "token": "anon", "project": "test"},
            "abfs": {"connection_string": connection_string(port)},
            "sftp": {"allow_agent": False, "look_for_keys": False, "host_key_policy": "auto_add"},
        }.get(self.scheme, {})

    def env(self, port=None, /, **options):
        return tfvfs.Env(options={self.scheme: {**self.options(port), **options}})


class Site:
    """A fresh directory on a backend. ``put`` and ``get`` act as another client, past any proxy."""

    def __init__(self, backend, proxy=None):
        self.backend = backend
        self.proxy = proxy
        self.port = int(proxy.endpoint.rpartition(":")[2]) if proxy else backend.port
        name = uuid.uuid4().hex[:12]
        self.root = f"{backend.root(self.port)}/{name}"
        self.direct = str(backend.folder / name) if backend.folder else f"{backend.root()}/{name}"
        self.other = backend.env()
        self.other.recursively_create_dir(self.direct)
        self.env = self.new_env()

    def new_env(self, **options):
        return self.backend.env(self.port, **options)

    def uri(self, name):
        return f"{self.root}/{name}"

    def put(self, name, data):
        self.other.write_bytes(f"{self.direct}/{name}", data)

    def get(self, name):
        return self.other.read_bytes(f"{self.direct}/{name}")

    def names(self):
        return self.other.get_children(self.direct)


@contextlib.contextmanager
def _listening(command, port, **keywords):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, **keywords)
    try:
        deadline = time.monotonic() + 120
        while True:
            try:
                socket.create_connection(("127.0.0.1", port)).close()
                break
            except OSError as error:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command} did not start") from error
                time.sleep(0.05)
        yield
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def _azurite(port, folder):
    from azure.storage.blob import BlobServiceClient

    program = shutil.which("azurite-blob")
    if not program:
        missing("azurite-blob is not on PATH (npm has it as azurite)")
    command = [program, "--blobHost", "127.0.0.1", "--blobPort", str(port), "--silent"]
    command += ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck"]
    environ = {**os.environ, "AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
    with _listening(command, port, env=environ, cwd=folder):
        with BlobServiceClient.from_connection_string(connection_string(port)) as service:
            service.create_container("bucket")
        yield


@contextlib.contextmanager
def serve(kind, folder):
    """A server of a kind: gs, gs-stock, abfs, http, ftp or sftp."""
    port = free_port()
    if kind == "abfs":
        server, backend = _azurite(port, folder), Backend(kind, port)
    elif kind.startswith("gs"):
        flags = ["--stock"] if kind == "gs-stock" else []
        command = [sys.executable, HERE / "gcs_server.py", str(port), *flags]
        server, backend = _listening(command, port, cwd=folder), Backend("gs", port)
    else:
        command = [sys.executable, HERE / "file_servers.py", kind, str(port), folder]
        server, backend = _listening(command, port), Backend(kind, port, folder)
    with server:
        yield backend
