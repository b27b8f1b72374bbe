"""libcurl and botocore under the S3 driver: whom each trusts, and when each is used."""

import gc
import json
import os
import random
import ssl
import subprocess
import sys

import pytest

import tfvfs
from tests.certificates import Authority
from tfvfs.plugins._internal import describe_schemes

MIB = 1 << 20
DATA = random.Random(0).randbytes(11 * MIB)

both = pytest.mark.parametrize("native", [True, False], ids=["libcurl", "botocore"])


def by_botocore(store):
    """For each request that moved bytes, whether botocore sent it."""
    moving = [r for r in store.proxy.requests if r.method == "PUT" or "range" in r.headers]
    return ["amz-sdk-invocation-id" in request.headers for request in moving]


@both
def test_the_option_chooses_who_moves_the_bytes(any_s3, native):
    env = any_s3.new_env(native=native)
    for name, data in [("small", b"data"), ("large", DATA)]:
        env.write_bytes(any_s3.uri(name), data)
        assert env.read_bytes(any_s3.uri(name)) == any_s3.get(name) == data
    assert set(by_botocore(any_s3)) == {not native}
    note = describe_schemes(env)["schemes"]["s3"]["note"]
    assert ("libcurl/" if native else "botocore: the option native is off") in note


@both
@pytest.mark.parametrize("first", [True, False], ids=["at once", "on a later connection"])
@pytest.mark.parametrize("flaw", ["unknown authority", "wrong host name"])
def test_a_bad_certificate_is_refused_before_anything_is_sent(
    s3, authority, tmp_path, monkeypatch, native, first, flaw
):
    stranger = Authority(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(stranger.bundle))  # Only the CA bundle counts.
    s3.put("f", b"data")
    env = s3.new_env(native=native)
    if not first:
        assert env.read_bytes(s3.uri("f")) == env.read_bytes(s3.uri("f")) == b"data"
    bad = stranger.issue() if flaw == "unknown authority" else authority.issue("127.0.0.2")
    s3.proxy.restart_tls(*bad)
    s3.proxy.reset()
    with pytest.raises(tfvfs.FailedPreconditionError, match=r"CERTIFICATE_VERIFY_FAILED|hostname"):
        env.read_bytes(s3.uri("f"))
    assert s3.proxy.requests == []


@both
@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_checks_can_be_turned_off(s3, tmp_path, native):
    s3.put("f", b"data")
    s3.proxy.restart_tls(*Authority(tmp_path).issue("127.0.0.2"))
    env = s3.new_env(native=native, verify_ssl=False)
    assert env.read_bytes(s3.uri("f")) == env.read_bytes(s3.uri("f")) == b"data"
    assert by_botocore(s3) == [True, not native]


def test_botocore_parses_the_ca_bundle_once_for_all_connections(s3, monkeypatch):
    loads, load = [], ssl.SSLContext.load_verify_locations
    monkeypatch.setattr(
        ssl.SSLContext,
        "load_verify_locations",
        lambda *arguments: loads.append(load(*arguments)),
        raising=False,
    )
    s3.put("f", DATA)
    s3.proxy.inject("GET", times=99, delay=0.2)
    before = s3.proxy.connections
    assert s3.new_env(native=False).read_bytes(s3.uri("f")) == DATA
    assert s3.proxy.connections > before + 4 and len(loads) == 1


@pytest.mark.parametrize(
    ("sabotage", "reason"),
    [
        ("sys.modules[native.__package__ + '.libcurl'] = None", "no C compiler"),
        ("native._LIBRARY = 'libmissing.so.4'", "libmissing.so.4"),
        ("native._LIBRARY = 'libm.so.6'", "not built on OpenSSL"),
    ],
)
def test_without_libcurl_botocore_does_the_work_and_that_is_logged_once(s3, sabotage, reason):
    result = s3.run(f"""
        import sys
        from tfvfs.filesystems._drivers.s3 import native
        {sabotage}
        for env in (env, tfvfs.Env(options=options)):
            env.set_configuration("s3", "native", True)
            env.write_bytes(root + "/f", b"data")
            assert env.read_bytes(root + "/f") == b"data"
        from tfvfs.plugins._internal import describe_schemes
        print(describe_schemes(env)["schemes"]["s3"]["note"])
    """)
    assert result.returncode == 0 and reason in result.stdout, result.stderr
    assert result.stderr.count("go through botocore") == 1 and set(by_botocore(s3)) == {True}


def test_the_command_says_which_is_in_use():
    def note(*arguments):
        command = [sys.executable, "-m", "tfvfs.cli", "plugins", *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert "s3: transfers go through libcurl/" in note("-o", "s3.native=true")
    assert "botocore" in json.loads(note("--json", "-o", "s3.native=0"))["schemes"]["s3"]["note"]


@both
def test_a_child_that_ends_leaves_the_parents_connections_alone(s3, native):
    s3.put("f", b"data")
    before = s3.proxy.connections
    result = s3.run(f"""
        import gc, os, sys
        env.set_configuration("s3", "native", {native})
        for _ in range(4):
            assert env.read_bytes(root + "/f") == env.read_bytes(root + "/f") == b"data"
            if not os.fork():
                assert env.read_bytes(root + "/f") == env.read_bytes(root + "/f") == b"data"
                gc.collect()
                sys.exit()
            assert os.wait()[1] == 0
        assert env.stats()["schemes"]["s3"]["retries"] == 0
    """)
    assert result.returncode == 0, result.stderr
    assert s3.proxy.connections - before == 5  # None was opened a second time.


def test_a_program_may_end_in_the_middle_of_its_transfers(s3):
    s3.put("f", DATA)
    result = s3.run("""
        import threading, time
        def read():
            while True:
                env.flush_caches()
                env.read_bytes(root + "/f")
        env.set_configuration("s3", "native", True)
        env.read_bytes(root + "/f")
        threading.Thread(target=read, daemon=True).start()
        time.sleep(0.15)
    """)
    assert (result.returncode, result.stderr) == (0, "")


def test_closing_the_env_closes_its_sockets(new_store):
    store = new_store("moto")
    store.put("f", DATA)

    def descriptors():
        return len(os.listdir("/proc/self/fd"))

    gc.collect()  # Earlier tests' sockets would otherwise close in the middle of this one.
    before = descriptors()
    with store.new_env(native=True) as env:
        assert env.read_bytes(store.uri("f")) == DATA
        assert descriptors() > before
    assert descriptors() <= before


def test_libcurl_never_sends_a_write_again_by_itself(s3):
    env = s3.new_env(native=True, retry_budget=0)
    env.write_bytes(s3.uri("first"), b"1")
    fault = s3.proxy.inject("PUT .*/second", lose_reply=True)
    with pytest.raises(tfvfs.UnavailableError):
        env.write_bytes(s3.uri("second"), b"2")
    assert fault.fired == 1 and by_botocore(s3) == [False, False]


def test_odd_keys_of_a_listing_come_back_as_they_were_written(any_s3):
    names = ["a b+c", "100%25", "<&>\"'", "é語🙂", "tab\tx", " lead", "trail "]
    for name in names:
        any_s3.put(name, name.encode())
    found = {entry.name: entry.stat for entry in any_s3.env.scan(any_s3.root, recursive=True)}
    assert found == {name: any_s3.env.stat(any_s3.uri(name)) for name in names}


@both
def test_a_ca_bundle_that_changes_is_read_again(s3, authority, tmp_path, native):
    (bundle := tmp_path / "bundle.pem").write_bytes(authority.bundle.read_bytes())
    env = s3.new_env(native=native, ca_bundle=str(bundle))
    env.write_bytes(s3.uri("f"), b"one")
    successor = Authority(tmp_path / "successor")
    bundle.write_bytes(successor.bundle.read_bytes())
    s3.proxy.restart_tls(*successor.issue())
    s3.proxy.reset()
    env.write_bytes(s3.uri("f"), b"two")
    assert set(by_botocore(s3)) == {not native}


def test_what_python_alone_trusts_is_left_to_botocore(s3, authority, tmp_path, monkeypatch):
    """As truststore does, which adds the system's authorities to each SSLContext."""
    load = ssl.SSLContext.load_verify_locations
    monkeypatch.setattr(
        ssl.SSLContext, "load_verify_locations", lambda self, *_: load(self, authority.bundle)
    )
    env = s3.new_env(ca_bundle=str(Authority(tmp_path).bundle))
    env.write_bytes(s3.uri("f"), b"data")
    assert env.read_bytes(s3.uri("f")) == b"data" and all(by_botocore(s3))


@both
def test_not_modified_is_no_success_for_a_write(s3, native):
    s3.proxy.inject("^PUT", status=304, rewrite=lambda *reply: (304, {"etag": '"1"'}, b""))
    with pytest.raises(tfvfs.UnknownError):
        s3.new_env(native=native).write_bytes(s3.uri("f"), b"data")


@pytest.mark.parametrize("fault", [{"cut_after": 1000}, {"status": 403, "code": "AccessDenied"}])
def test_a_whole_read_that_meets_a_fault_keeps_no_second_copy(s3, fault):
    s3.put("f", data := bytes(48 * MIB))
    s3.proxy.inject("^GET", skip=3, **fault)
    result = s3.run("""
        import gc, tracemalloc

        env.stat(root + "/f")
        gc.disable()
        tracemalloc.start()
        try:
            env.read_bytes(root + "/f")
            print(tracemalloc.get_traced_memory()[1] / 1.5)
        except tfvfs.PermissionDeniedError:
            print(tracemalloc.get_traced_memory()[0] * 2)
    """)
    assert float(result.stdout) < len(data), result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"AWS_REGION": "eu-west-3", "AWS_DEFAULT_REGION": "us-west-2"},
        {"AWS_DEFAULT_REGION": "us-west-2", "AWS_SESSION_TOKEN": "token"},
        {"AWS_ENDPOINT_URL": "http://127.0.0.1:1", "AWS_ENDPOINT_URL_S3": "{endpoint}/"},
    ],
)
def test_a_start_without_botocore_asks_as_botocore_would(counted, variables):
    endpoint = counted.options["endpoint_url"]
    variables = {"AWS_ENDPOINT_URL": endpoint} | variables
    variables = {name: value.format(endpoint=endpoint) for name, value in variables.items()}
    counted.put("a b+é", b"data")
    seen = []
    for first in ("", "import botocore"):
        counted.proxy.reset()
        result = counted.run(f"""
            import contextlib, os, sys
            {first}
            os.environ.pop("AWS_DEFAULT_REGION", None)
            os.environ.update({variables})
            with contextlib.suppress(tfvfs.StatusError):
                tfvfs.Env(options={{"s3": {{"native": True}}}}).read_bytes(root + "/a b+é")
        """)
        assert result.returncode == 0, result.stderr
        headers = (request := counted.proxy.requests[0]).headers
        key, _, region = headers["authorization"].split("Credential=")[1].split("/")[:3]
        token, agent = headers.get("x-amz-security-token"), headers["user-agent"]
        seen.append((request.path, headers["host"], key, region, token))
        assert ("libcurl" in agent) == (not first)
    assert seen[0] == seen[1]
