"""A job goes on when its credentials service, its resolver or its home folder is in a bad way."""

import collections
import contextlib
import datetime
import json
import math
import os
import subprocess

import pytest

import tfvfs
from tests import servers
from tfvfs.filesystems._drivers.s3 import native


class Role(servers.BareHandler):
    def do_GET(self):
        state = self.state
        state["asked"] += 1
        if state["refusals"]:
            state["refusals"] -= 1
            return self.answer(429, b"too many requests")
        expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=state["life"])
        keys = {"AccessKeyId": "dummy", "SecretAccessKey": "dummy", "Token": f"t{state['asked']}"}
        self.answer(200, json.dumps({**keys, "Expiration": expiry.isoformat()}).encode())


@pytest.fixture
def role(s3, monkeypatch):
    state = collections.Counter(life=3600)
    with servers.bare_server(type("Handler", (Role,), {"state": state})) as port:
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"http://127.0.0.1:{port}/role")
        s3.put("f", b"content")
        yield state


FORKS = """
    import os
    env.read_bytes(root + "/f")
    for _ in range(3):
        if not (pid := os.fork()):
            os._exit(env.read_bytes(root + "/f") != b"content")
        assert os.waitpid(pid, 0)[1] == 0
"""


def test_forked_workers_use_their_parents_credentials(s3, role):
    assert s3.run(FORKS).returncode == 0 and role["asked"] == 1


def test_a_forked_worker_renews_credentials_that_run_out(s3, role):
    role["life"] = 300
    assert s3.run(FORKS).returncode == 0
    assert len({request.headers["x-amz-security-token"] for request in s3.proxy.requests}) >= 4


def test_a_throttled_credentials_service_is_waited_for(s3, role):
    role["refusals"] = 3  # botocore itself gives up after that many.
    assert s3.new_env().read_bytes(s3.uri("f")) == b"content"


@pytest.mark.parametrize(("status", "code"), [(400, "ExpiredToken"), (403, "InvalidAccessKeyId")])
def test_stat_gets_a_new_token_when_the_old_one_expires_early(s3, role, status, code):
    env = s3.new_env()
    assert env.stat(s3.uri("f")).length == 7
    is_old = lambda request: request.headers["x-amz-security-token"] == "t1"  # noqa: E731
    s3.proxy.inject(is_old, status=status, code=code, times=math.inf)
    assert env.stat(s3.uri("f")).length == 7


SLOW_RESOLVER = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <unistd.h>
int getaddrinfo(const char *name, const char *port, const struct addrinfo *hints,
                struct addrinfo **found) {
  int (*real)(const char *, const char *, const struct addrinfo *, struct addrinfo **) =
      dlsym(RTLD_NEXT, "getaddrinfo");
  usleep(600000);
  return real("127.0.0.1", port, hints, found);
}
"""


def test_a_lookup_may_take_longer_than_a_connection_may(new_store, tmp_path, monkeypatch):
    store, shim = new_store("minio"), tmp_path / "resolver.so"
    store.put("f", b"content")
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", shim, "-ldl"]
    subprocess.run(command, input=SLOW_RESOLVER.encode(), check=True)
    monkeypatch.setenv("LD_PRELOAD", str(shim))
    monkeypatch.setenv("no_proxy", "*")
    result = store.run("""
        from tfvfs.filesystems._drivers.s3 import options as settings
        settings.CONNECT_TIMEOUT = 0.3
        endpoint = options["s3"]["endpoint_url"].replace("127.0.0.1", "store.test")
        env = env.with_options("s3", endpoint_url=endpoint, addressing_style="path", retry_budget=0)
        print([env.read_bytes(root + "/f") for _ in range(2)])
    """)
    assert result.stdout == "[b'content', b'content']\n", result.stderr


def test_idle_connections_are_bounded_over_all_origins(monkeypatch):
    if not native.is_available():
        pytest.skip("there is no libcurl here")
    monkeypatch.setattr(native, "_IDLE_CONNECTIONS", 4)
    connections = native.Connections(30, 30, tfvfs.filesystems.Stragglers())
    with contextlib.ExitStack() as stack:
        for _ in range(3):
            port = stack.enter_context(servers.bare_server(servers.BareHandler))
            origin = f"http://127.0.0.1:{port}"
            request = native.Prepared(origin, None, "/", [])
            for reply in [connections.exchange(request, list) for _ in range(3)]:
                reply.body.close()
        assert [kept for kept, _ in connections._idle].count(origin) == 3
        assert len(connections._idle) == 4


@pytest.mark.parametrize("home", [None, os.devnull, "/proc/nobody", "relative"])
def test_local_path_and_sync_work_without_a_usable_home(s3, tmp_path, monkeypatch, home):
    s3.put("model/config.json", b"{}")
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", home) if home else monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    with tfvfs.local_path(s3.uri("model"), env=s3.env) as path:
        assert os.listdir(path) == ["config.json"]
    with tfvfs.local_path(s3.uri("new"), "w", env=s3.env) as path, open(path, "w") as file:
        file.write("made")
    assert s3.env.sync(s3.root, "copy").copied == ["model/config.json", "new"]
    assert sorted(os.listdir()) == ["copy", f"tfvfs-{os.getuid()}"]
