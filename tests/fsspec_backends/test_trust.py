"""A password goes only to the server that it is for, and a private file stays private there."""

import contextlib
import os
import socket
import threading

import aiohttp
import paramiko
import pytest

import tfvfs
from tests import servers
from tests.fsspec_backends.test_faults import on


@pytest.fixture
def ssh(tmp_path, monkeypatch):
    """``connect(known_hosts)`` gives the error, and whether the server has heard the password."""
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    keys, heard, transports = [paramiko.ECDSAKey.generate(), paramiko.RSAKey.generate(1024)], [], []

    class Login(paramiko.ServerInterface):
        def check_auth_password(self, user, password):
            heard.append(password)
            return paramiko.AUTH_FAILED

    def accept():
        with contextlib.suppress(OSError):
            while True:
                transports.append(transport := paramiko.Transport(listener.accept()[0]))
                for key in keys:
                    transport.add_server_key(key)
                transport.start_server(threading.Event(), Login())

    def connect(known_hosts, **options):
        host = f"[127.0.0.1]:{port}"
        spelt = {f"key{n}": f"{key.get_name()} {key.get_base64()}" for n, key in enumerate(keys)}
        spelt |= {"host": host, "hashed": paramiko.HostKeys.hash_host(host)}
        spelt["other"] = f"{keys[0].get_name()} {paramiko.ECDSAKey.generate().get_base64()}"
        (tmp_path / ".ssh/known_hosts").write_text(known_hosts.format(**spelt))
        options |= {"allow_agent": False, "look_for_keys": False}
        with pytest.raises(tfvfs.StatusError) as caught:
            tfvfs.Env(options={"sftp": options}).stat(f"sftp://ann:hunter2@127.0.0.1:{port}/f")
        assert len(transports) == 1
        return str(caught.value), bool(heard)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        threading.Thread(target=accept, daemon=True).start()
        yield connect
        listener.shutdown(socket.SHUT_RDWR)
    for transport in transports:
        transport.close()


@pytest.mark.parametrize(
    "known_hosts",
    [
        "{host} {key0}",
        "{hashed} {key1}",
        "# a comment\r\nbroken\r\n@cert-authority * {other}\r\nx,[127.0.0.?]:* {key0} me\r\n",
        "{host} {other}\n{host} {key0}",
    ],
)
def test_a_known_host_gets_the_password(ssh, known_hosts):
    assert ssh(known_hosts)[1]


@pytest.mark.parametrize(
    ("known_hosts", "policy", "advice"),
    [
        ("", None, "ssh-keyscan"),
        ("127.0.0.1 {key0}\n*,!{host} {key0}", None, "ssh-keyscan"),
        ("{host} {other}", None, "ssh-keygen -R"),
        ("{host} {other}", "auto_add", "ssh-keygen -R"),
        ("{host} {key0}\n@revoked * {key0}", None, "revoked"),
    ],
)
def test_any_other_host_is_refused_at_once(ssh, known_hosts, policy, advice):
    message, has_heard = ssh(known_hosts, host_key_policy=policy)
    assert advice in message and not has_heard


@pytest.mark.parametrize("tls", [True, "tls"], ids=["explicit", "implicit"])
@pytest.mark.parametrize("trust", ["nobody", "another host", "the server"])
def test_ftp_checks_the_certificate_before_it_sends_the_password(authority, tls, trust):
    context, heard = authority.server_context(), []
    if trust == "another host":
        context.load_cert_chain(*authority.issue("127.0.0.2"))

    def serve():
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            link = stack.enter_context(listener.accept()[0])
            if tls is True:
                link.sendall(b"220 ready\r\n")
                link.recv(100)
                link.sendall(b"234 go on\r\n")
            link = stack.enter_context(context.wrap_socket(link, server_side=True))
            link.sendall(b"" if tls is True else b"220 ready\r\n")
            for answer in (b"331 password?\r\n", b"530 no\r\n"):
                heard.append(link.recv(100))
                link.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (server := threading.Thread(target=serve, daemon=True)).start()
        bundle = None if trust == "nobody" else str(authority.bundle)
        env = tfvfs.Env(options={"ftp": {"tls": tls, "ca_bundle": bundle}})
        with pytest.raises(tfvfs.StatusError) as caught:
            env.stat(f"ftp://ann:hunter2@127.0.0.1:{listener.getsockname()[1]}/f")
        server.join()
    is_trusted = trust == "the server"
    assert (b"hunter2" in b"".join(heard), "ca_bundle" not in str(caught.value)) == (
        is_trusted,
    ) * 2


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("scheme", "options"),
    [
        ("http", lambda: {"headers": {"PRIVATE-TOKEN": "secret"}}),
        ("http", lambda: {"cookies": {"session": "secret"}}),
        ("http", lambda: {"auth": aiohttp.BasicAuth("ann", "secret")}),
        ("http", lambda: {"client_kwargs": {"auth": aiohttp.BasicAuth("ann", "secret")}}),
        ("http", lambda: {"client_kwargs": {"headers": {"X-Api-Key": "secret"}}}),
        ("http", lambda: {"client_kwargs": {"cookies": {"session": "secret"}}}),
        ("webdav", lambda: {"headers": {"PRIVATE-TOKEN": "secret"}}),
    ],
)
def test_a_secret_follows_a_redirect_only_within_its_origin(scheme, options):
    seen = {}

    class Handler(servers.BareHandler):
        def do_GET(self):
            text = str(self.headers)
            seen[self.path] = "secret" in text or "YW5uOnNlY3JldA==" in text
            if following := {"/f": "/near", "/near": f"http://127.0.0.1:{away}/far"}.get(self.path):
                return self.answer(302, b"", Location=following)
            self.answer(200, b"data")

        def do_PROPFIND(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            found = "<prop><getcontentlength>4</getcontentlength><resourcetype/></prop>"
            reply = f"<href>/f</href><propstat>{found}<status>HTTP/1.1 200 OK</status></propstat>"
            body = f'<multistatus xmlns="DAV:"><response>{reply}</response></multistatus>'
            self.answer(207, body.encode())

    with servers.bare_server(Handler) as home, servers.bare_server(Handler) as away:
        base = {"base_url": f"http://127.0.0.1:{home}"} if scheme == "webdav" else {}
        with tfvfs.Env(options={scheme: options() | base}) as env:
            uri = "webdav://f" if base else f"http://127.0.0.1:{home}/f"
            assert env.read_bytes(uri) == b"data"
    assert seen == {"/f": True, "/near": True, "/far": False}


@on(["sftp", "ftp"])
def test_private_files_stay_private_on_a_server_and_back(site, tmp_path):
    def mode(path):
        return os.stat(path).st_mode & 0o777

    (tmp_path / "tree").mkdir(0o700)
    for name, bits in (("key", 0o600), ("open", 0o644)):
        (tmp_path / "tree" / name).write_bytes(b"one")
        (tmp_path / "tree" / name).chmod(bits)
    site.env.sync(tmp_path / "tree", site.uri("tree"))
    site.env.write_bytes(site.uri("tree/key"), b"two")
    with site.env.open(site.uri("tree/key"), "ab") as file:
        file.write(b"three")
    site.env.sync(site.uri("tree"), tmp_path / "back")
    for top in (f"{site.direct}/tree", tmp_path / "back"):
        assert [mode(f"{top}/{name}") for name in ("", "key", "open")] == [0o700, 0o600, 0o644]
    assert (tmp_path / "back/key").read_bytes() == b"twothree"


@on(["ftp"])
def test_a_server_that_cannot_keep_a_file_private_does_not_get_it(site):
    site.put("key", b"old")
    os.chmod(f"{site.direct}/key", 0o600)
    with pytest.raises(tfvfs.PermissionDeniedError, match="more people"):
        site.env.write_bytes(site.uri("key").replace("user:", "modeless:"), b"new")
    assert (site.names(), site.get("key")) == (["key"], b"old")
