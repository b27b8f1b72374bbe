"""The requests that bypass botocore's pipeline, against real servers and against odd ones."""

import array
import contextlib
import random
import socket
import threading
import time
from urllib.parse import quote

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

import tfvfs
from tfvfs.filesystems._drivers.s3.driver import S3Driver
from tfvfs.filesystems._drivers.s3.signing import authorization

MIB = 1 << 20
DATA = random.Random(0).randbytes(11 * MIB)
ALPHABET = "ab /%+?#&=~*'\"\\;:@é語🙂\t."


@pytest.fixture(autouse=True)
def native(monkeypatch):
    monkeypatch.setenv("TFVFS_S3_NATIVE", "true")


def by_botocore(request):
    return "amz-sdk-invocation-id" in request.headers


@pytest.mark.parametrize("seed", range(20))
def test_the_signature_is_botocores(seed):
    rng = random.Random(seed)
    key, upload, secret = ("".join(rng.choices(ALPHABET, k=20)) for _ in range(3))
    query = rng.choice(["", "?uploads", f"?uploadId={quote(upload, safe='~')}&partNumber=7"])
    target = f"/{quote(key, safe='/~')}{query}"
    credentials = Credentials("id", secret, rng.choice([None, "to/ken+="]))
    request = AWSRequest("PUT", f"https://bucket.test{target}", {"If-Match": '"e"'}, b"body")
    S3SigV4Auth(credentials, "s3", "eu-west-3").add_auth(request)
    headers = {name.lower(): value for name, value in request.headers.items()}
    expected = headers.pop("authorization")
    headers["host"] = "bucket.test"
    assert authorization(credentials, "eu-west-3", "PUT", target, headers) == expected


@pytest.mark.parametrize("name", ["plain", "a b+c%20d?e#f&g=h~*", "é/語🙂", "q'\"\\;:@$,()!"])
def test_a_server_that_checks_signatures_takes_any_key(new_store, name):
    store = new_store("minio", proxied=True)
    store.env.write_bytes(store.uri(name), DATA)
    assert store.get(name) == store.env.read_bytes(store.uri(name)) == DATA
    moving = [r for r in store.proxy.requests if "range" in r.headers or "partNumber" in r.path]
    assert len(moving) > 4 and not any(map(by_botocore, moving))
    assert all(request.status < 300 for request in moving)
    counted = store.env.stats()["schemes"]["s3"]["requests"]
    assert counted["get_object"] + counted["upload_part"] == len(moving)


def test_hits_and_misses_share_one_connection(any_s3):
    any_s3.put("f", b"data")
    env, before = any_s3.new_env(), any_s3.proxy.connections
    for _ in range(3):
        assert env.read_bytes(any_s3.uri("f")) == b"data"
        with pytest.raises(tfvfs.NotFoundError, match="NoSuchKey"):
            env.read_bytes(any_s3.uri("missing"))
    reads = [r for r in any_s3.proxy.requests if "range" in r.headers]
    assert [by_botocore(r) for r in reads] == [True] + [False] * 5
    assert any_s3.proxy.connections == before + 2  # And botocore has one.


def test_a_session_token_and_requester_pays_are_sent_and_signed(s3):
    s3.put("f", b"data")
    env = s3.new_env(access_key_id="a", secret_access_key="b", session_token="c/+=")
    env.set_configuration("s3", "requester_pays", True)
    assert env.read_bytes(s3.uri("f")) == env.read_bytes(s3.uri("f")) == b"data"
    last = s3.proxy.requests[-1]
    assert not by_botocore(last) and last.headers["x-amz-security-token"] == "c/+="
    assert "x-amz-request-payer;x-amz-security-token," in last.headers["authorization"]


def test_credentials_that_expire_are_renewed(s3, tmp_path, monkeypatch):
    script = tmp_path / "keys.sh"
    script.write_text(
        f"""echo '{{"Version": 1, "AccessKeyId": "'$(cat {tmp_path}/id)'", "SecretAccessKey": "s",
        "Expiration": "{time.strftime("%FT%TZ", time.gmtime(time.time() + 300))}"}}'"""
    )
    (tmp_path / "config").write_text(f"[profile short]\ncredential_process = sh {script}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    s3.put("f", b"data")
    env = s3.new_env(profile="short")
    for key in ("first", "second", "third"):
        (tmp_path / "id").write_text(key)
        assert env.read_bytes(s3.uri("f")) == b"data"
        assert f"Credential={key}/" in s3.proxy.requests[-1].headers["authorization"]
    assert not by_botocore(s3.proxy.requests[-1])


def test_an_http_proxy_is_never_bypassed(s3, monkeypatch):
    s3.put("f", b"data")
    monkeypatch.setenv("http_proxy", s3.proxy.endpoint)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    env = s3.new_env(endpoint_url=s3.server.endpoint)
    assert env.read_bytes(s3.uri("f")) == env.read_bytes(s3.uri("f")) == b"data"
    assert [by_botocore(request) for request in s3.proxy.requests] == [True, True]


def test_an_endpoints_password_stays_out_of_the_request(s3):
    s3.put("f", b"data", ACL="public-read")
    env = s3.new_env(endpoint_url=s3.endpoint.replace("//", "//me:hush@"), anonymous=True)
    assert env.read_bytes(s3.uri("f")) == env.read_bytes(s3.uri("f")) == b"data"
    first, second = s3.proxy.requests
    assert not by_botocore(second) and second.headers["host"] == first.headers["host"]


def test_a_body_that_wraps_ours_is_never_bypassed(s3, monkeypatch):
    monkeypatch.delenv("TFVFS_S3_NATIVE")  # An instance takes no options.

    class Inverting:
        def __init__(self, body):
            self.body = body

        def __getattr__(self, name):
            return getattr(self.body, name)

        def read(self, size):
            return array.array("b", self.body.read(size).translate(bytes(range(256))[::-1]))

    class Driver(S3Driver):
        def read(self, *arguments):
            chunk = super().read(*arguments)
            return tfvfs.Chunk(Inverting(chunk.data), chunk.stat)

    s3.put("f", bytes(MIB))
    env = tfvfs.Env()
    env.register("s3", Driver(endpoint_url=s3.endpoint), replace=True)
    assert env.read_bytes(s3.uri("f")) == b"\xff" * MIB


def test_a_signature_that_is_refused_is_left_to_botocore(s3):
    s3.put("f", b"data")
    s3.proxy.inject(lambda r: not by_botocore(r), status=403, code="SignatureDoesNotMatch")
    assert s3.env.read_bytes(s3.uri("f")) == b"data"
    assert [request.status for request in s3.proxy.requests] == [403, 206]


def test_a_slow_part_holds_up_no_other(s3):
    data, last = random.Random(1).randbytes(15 * 5 * MIB), threading.Event()
    s3.proxy.inject("partNumber=1&", before=lambda _: seen.append(last.wait(60)))
    s3.proxy.inject("partNumber=15&", after=lambda _: last.set())
    seen = []
    s3.new_env(part_size=5 * MIB).write_bytes(s3.uri("f"), data)
    assert seen == [True] and s3.get("f") == data


def test_a_part_whose_reply_has_no_etag_is_sent_again(s3):
    fault = s3.proxy.inject("partNumber=2", status=200, body=b"")
    s3.env.write_bytes(s3.uri("f"), DATA)
    assert fault.fired == 1 and s3.get("f") == DATA


ETAG = b'ETag: "v"\r\n'
HEAD = b"HTTP/1.1 206 Partial Content\r\nContent-Range: bytes 0-3/4\r\n" + ETAG
PLAIN = HEAD + b"Content-Length: 4\r\n\r\ndata"
CHUNKED = HEAD + b"Transfer-Encoding: chunked\r\n\r\n1\r\nd\r\n3\r\nata\r\n0\r\n\r\n"
DENIAL = b"<Error><Code>AccessDenied</Code><Message>not you</Message></Error>"
HANG_UP = None


@contextlib.contextmanager
def scripted(*replies):
    """A driver whose next requests get these replies, each a list of packets; then ``PLAIN``."""
    script, heads = [[PLAIN], *replies], []

    def serve(connection):
        with connection, connection.makefile("rb") as lines, contextlib.suppress(OSError):
            while head := b"".join(iter(lambda: lines.readline().strip(), b"")):
                heads.append(head)
                for packet in script.pop(0) if script else [PLAIN]:
                    if packet is HANG_UP:
                        return
                    connection.sendall(packet)
                    time.sleep(0.01)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        options = {"endpoint_url": f"http://127.0.0.1:{listener.getsockname()[1]}", "timeout": 2}
        env = tfvfs.Env(tfvfs.CacheConfig(max_bytes=0), {"s3": options})
        assert env.read_bytes("s3://bucket/f") == b"data"
        yield env, heads
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    ("reply", "requests"),
    [
        pytest.param([PLAIN[:5], PLAIN[5:40], PLAIN[40:-2], PLAIN[-2:]], 1, id="in pieces"),
        pytest.param([PLAIN[:-5], PLAIN[-5:]], 1, id="split in the blank line"),
        pytest.param([b"HTTP/1.1 100 Continue\r\n\r\n", PLAIN], 1, id="after a 100"),
        pytest.param([PLAIN.replace(b"1.1", b"1.0"), HANG_UP], 1, id="HTTP 1.0"),
        pytest.param([PLAIN.replace(ETAG, ETAG + b"X: a\r\n b\r\n")], 1, id="folded"),
        pytest.param([PLAIN.replace(ETAG, ETAG + b"X: " + b"x" * 30_000 + b"\r\n")], 1, id="long"),
        pytest.param([PLAIN.replace(ETAG, ETAG + b"Connection: Close\r\n")], 1, id="closing"),
        pytest.param([PLAIN + PLAIN.replace(b"data", b"evil")], 1, id="a second reply"),
        pytest.param([PLAIN, PLAIN.replace(b"data", b"evil")], 1, id="a late second reply"),
        pytest.param([CHUNKED], 1, id="chunked"),
        pytest.param([CHUNKED.replace(ETAG, ETAG + b"Content-Length: 4\r\n")], 1, id="both"),
        pytest.param([HEAD + b"\r\ndata", HANG_UP], 1, id="no length"),
        pytest.param([HEAD + b"\r\n", HANG_UP], 2, id="no length and no body"),
        pytest.param([HEAD + b"Content-Length: 4\r\n" * 2 + b"\r\ndata"], 1, id="two lengths"),
        pytest.param([HEAD + b"Content-Length: -4\r\n\r\nevil"], 2, id="negative length"),
        pytest.param([PLAIN[:-4], HANG_UP], 2, id="no body"),
        pytest.param([PLAIN[:20], HANG_UP], 2, id="half a head"),
        pytest.param([HANG_UP], 2, id="no reply"),
        pytest.param([b"SSH-2.0\r\n\r\n"], 2, id="no HTTP"),
    ],
)
def test_any_framing_gives_the_right_bytes_and_leaves_nothing_for_the_next_request(reply, requests):
    with scripted(reply) as (env, heads):
        assert env.read_bytes("s3://bucket/f") == b"data"
        assert len(heads) == 1 + requests and b"amz-sdk-invocation-id" not in heads[1]
        time.sleep(0.1)
        assert env.read_bytes("s3://bucket/f") == b"data"


def test_a_chunked_refusal_as_aws_sends_it_keeps_its_cause():
    head = b"HTTP/1.1 400 Bad Request\r\nTransfer-Encoding: chunked\r\n\r\n"
    body = DENIAL.replace(b"AccessDenied", b"ExpiredToken")
    with scripted([head, b"%x\r\n%s\r\n" % (len(body), body), b"0\r\n\r\n"]) as (env, heads):
        with pytest.raises(tfvfs.UnauthenticatedError, match=r"not you \(ExpiredToken\)"):
            env.read_bytes("s3://bucket/f")
        assert env.read_bytes("s3://bucket/f") == b"data" and len(heads) == 3
