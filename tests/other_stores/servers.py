"""Real servers that are not MinIO, on loopback: Garage, SeaweedFS, rclone, WsgiDAV and Samba."""

import contextlib
import getpass
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import botocore.session

import tfvfs
from tests.requirements import missing
from tests.servers import free_port

KEY, SECRET = "GK" + "0" * 24, "0" * 64  # In the form that Garage demands.


@dataclass
class Store:
    kind: str
    top: str
    options: dict
    process: int | None = None
    """The id of the server's process group, where a test stops it."""
    folder: Path | None = None
    """What it serves, where a test looks at that."""

    def env(self, **options):
        return tfvfs.Env(options={self.top.partition(":")[0]: {**self.options, **options}})

    def new_folder(self):
        """The URI of a folder that does not exist yet."""
        return f"{self.top}/{uuid.uuid4().hex[:12]}"


def _program(name, package):
    return shutil.which(name) or missing(f"{name} is not on PATH ({package})")


def _until_it_works(call, errors):
    deadline = time.monotonic() + 120
    while True:
        try:
            return call()
        except errors:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


@contextlib.contextmanager
def _running(command, port, folder, environ=None):
    def connect():
        assert process.poll() is None, (folder / "log").read_text()
        socket.create_connection(("127.0.0.1", port)).close()

    with open(folder / "log", "wb") as log:
        streams = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
        process = subprocess.Popen(
            command, cwd=folder, env=environ, start_new_session=True, **streams
        )
    try:
        _until_it_works(connect, OSError)
        yield process.pid
    finally:
        os.killpg(process.pid, signal.SIGKILL)  # Samba has a process for each connection.
        process.communicate()


def _s3(kind, port):
    options = {"access_key_id": KEY, "secret_access_key": SECRET, "region": "us-east-1"}
    return Store(kind, "s3://bucket", {"endpoint_url": f"http://127.0.0.1:{port}", **options})


@contextlib.contextmanager
def garage(folder):
    port, rpc = free_port(), f"127.0.0.1:{free_port()}"
    (folder / "garage.toml").write_text(f"""
        metadata_dir = "{folder}/metadata"
        data_dir = "{folder}/data"
        db_engine = "sqlite"
        replication_factor = 1
        rpc_bind_addr = "{rpc}"
        rpc_public_addr = "{rpc}"
        rpc_secret = "{SECRET}"
        [s3_api]
        s3_region = "us-east-1"
        api_bind_addr = "127.0.0.1:{port}"
    """)
    program = [_program("garage", "conda-forge has it"), "-c", folder / "garage.toml"]

    def manage(line):
        command = [*program, *line.split()]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    with _running([*program, "server"], port, folder):
        manage(f"layout assign -z zone -c 10G {manage('node id -q')[:16]}")
        manage("layout apply --version 1")
        manage(f"key import --yes {KEY} {SECRET}")
        manage("bucket create bucket")
        manage(f"bucket allow --read --write bucket --key {KEY}")
        yield _s3("garage", port)


@contextlib.contextmanager
def seaweedfs(folder):
    port = free_port()
    command = [_program("weed", "conda-forge has it as seaweedfs"), "server", f"-dir={folder}"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=256", "-volume.max=60", "-s3", f"-s3.port={port}"]
    command += ["-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
    command += [f"-{part}.port={free_port()}" for part in ("master", "volume", "filer")]
    command += [f"-{part}.port.grpc={free_port()}" for part in ("master", "volume", "filer", "s3")]
    environ = {**os.environ, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    with _running(command, port, folder, environ):
        store = _s3("seaweedfs", port)
        client = botocore.session.Session().create_client(
            "s3", "us-east-1", None, True, None, store.options["endpoint_url"], KEY, SECRET
        )
        _until_it_works(lambda: client.create_bucket(Bucket="bucket"), Exception)
        yield store


@contextlib.contextmanager
def rclone(folder):
    port = free_port()
    (folder / "data/bucket").mkdir(parents=True)
    command = [_program("rclone", "conda-forge has it"), "serve", "s3", "data", "--config", ""]
    command += ["--addr", f"127.0.0.1:{port}", "--auth-key", f"{KEY},{SECRET}"]
    with _running(command, port, folder):
        yield _s3("rclone", port)


@contextlib.contextmanager
def webdav(folder):
    port = free_port()
    (folder / "data/share").mkdir(parents=True)
    command = [sys.executable, "-m", "wsgidav.server.server_cli", "--no-config", "--root", "data"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--auth", "anonymous", "--quiet"]
    with _running(command, port, folder):
        yield Store("webdav", "webdav://share", {"base_url": f"http://127.0.0.1:{port}"})


@contextlib.contextmanager
def smb(folder):
    smbd, port, user = _program("smbd", "Debian has it as samba"), free_port(), getpass.getuser()
    (folder / "data").mkdir()
    places = ["private dir", "lock directory", "state directory", "cache directory"]
    places += ["pid directory", "ncalrpc dir"]
    (folder / "smb.conf").write_text(
        "\n".join(["[global]", *(f"{place} = {folder}" for place in places)])
        + f"""
        interfaces = 127.0.0.1
        bind interfaces only = yes
        smb ports = {port}
        disable netbios = yes
        load printers = no
        log file = {folder}/smbd.log
        [share]
        path = {folder}/data
        read only = no
    """
    )
    subprocess.run(
        ["pdbedit", "-s", folder / "smb.conf", "-a", "-t", "-u", user],
        input=f"{SECRET}\n{SECRET}\n",
        text=True,
        capture_output=True,
        check=True,
    )
    command = [smbd, "--foreground", "--no-process-group", "-s", folder / "smb.conf"]
    with _running(command, port, folder) as process:
        login = {"username": user, "password": SECRET}
        yield Store("smb", f"smb://127.0.0.1:{port}/share", login, process, folder / "data")


SERVERS = {server.__name__: server for server in (garage, seaweedfs, rclone, webdav, smb)}
