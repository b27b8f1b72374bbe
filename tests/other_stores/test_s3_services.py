"""Services that cannot run here, played by a proxy in front of moto or MinIO."""

import base64
import gzip
import logging
import os
import random
import time
import urllib.parse

import pytest

import tfvfs
from tests import servers
from tests.proxy import Fault
from tfvfs.filesystems._drivers.s3 import multipart, upload

MIB = 1 << 20
LARGE = random.Random(0).randbytes(9 * MIB)
COMPLETE = r"^POST .*uploadId"


def is_conditional_write(request):
    conditional = "if-match" in request.headers or "if-none-match" in request.headers
    return request.method in ("PUT", "POST") and conditional


def ignoring(request):
    if is_conditional_write(request):
        request.headers.pop("if-match", None)
        request.headers.pop("if-none-match", None)


def refusing(request):
    return Fault(status=501, code="NotImplemented") if is_conditional_write(request) else None


def unquoted(request):
    if is_conditional_write(request) and (etag := request.headers.get("if-match")):
        if etag.startswith('"'):
            return Fault(status=412, code="PreconditionFailed")
        request.headers["if-match"] = f'"{etag}"'
    return None


def probes(s3):
    return {request.path for request in s3.proxy.requests if ".probe" in request.path}


def lone_writers_work(s3, env):
    for name, data in [("small", b"one"), ("large", LARGE)]:
        first, second = env.open(s3.uri(name), "xb"), env.open(s3.uri(name), "xb")
        for file in (first, second):
            file.write(data)
        first.close()
        with pytest.raises(tfvfs.AlreadyExistsError):
            second.close()
        with env.new_appendable_file(s3.uri(name)) as log:
            log.append(b" two")
            log.sync()
            log.append(b" three")
        assert s3.get(name) == data + b" two three"
    for step in (1, 2):
        tfvfs.save_checkpoint(s3.uri(f"run/ckpt-{step}"), {"w": step}, env=env)
    assert tfvfs.load_checkpoint(s3.uri("run"), env=env)["w"] == 2
    assert [key for key in s3.keys() if "probe" in key or key.endswith("/")] == []
    assert s3.uploads() == []


@pytest.mark.parametrize(
    ("habit", "honours"), [(None, True), (unquoted, True), (ignoring, False), (refusing, False)]
)
def test_what_the_server_honours_is_found_out_once(s3, caplog, habit, honours):
    s3.proxy.choose = habit
    env = s3.new_env(conditions="auto")
    env.write_bytes(s3.uri("plain"), b"data")
    assert not probes(s3)
    lone_writers_work(s3, env)
    assert len(probes(s3)) == (1 if honours else 2)
    promises = env.capabilities("s3")
    assert promises.exclusive_create == promises.conditional_writes == honours
    assert any(".intent" in request.path for request in s3.proxy.requests) == (not honours)
    assert not [record for record in caplog.records if record.levelno == logging.WARNING]


@pytest.mark.parametrize(
    ("habit", "answer"), [(unquoted, "unquoted"), (refusing, "ignored"), (None, "honoured")]
)
def test_a_stated_answer_needs_no_probe_and_gets_no_warning(s3, caplog, habit, answer):
    s3.proxy.choose = habit
    lone_writers_work(s3, env := s3.new_env(conditions=answer))
    assert not probes(s3) and not caplog.records
    assert not any(".intent" in request.path for request in s3.proxy.requests)
    assert env.capabilities("s3").exclusive_create == (answer != "ignored")


@pytest.mark.parametrize("habit", [ignoring, refusing])
def test_conditions_can_be_demanded(s3, habit):
    s3.proxy.choose = habit
    env = s3.new_env(conditions="required")
    env.write_bytes(s3.uri("f"), b"one")
    for name, mode in [("new", "xb"), ("f", "ab"), ("new", "ab")]:
        with (
            pytest.raises(tfvfs.FailedPreconditionError, match="does not honour"),
            env.open(s3.uri(name), mode) as file,
        ):
            file.write(b"two")
    with pytest.raises(tfvfs.FailedPreconditionError, match="does not honour"):
        tfvfs.save_checkpoint(s3.uri("ckpt"), {"w": 1}, env=env)
    assert (s3.keys(), s3.get("f")) == (["f"], b"one")


def test_if_match_is_kept_where_the_server_would_ignore_it(s3):
    s3.put("f", b"one")
    s3.proxy.choose = ignoring
    env = s3.new_env(conditions="auto")
    signature = env.stat(s3.uri("f")).signature
    with pytest.raises(tfvfs.UnimplementedError):
        s3.new_env(conditions="ignored").write_bytes(s3.uri("f"), b"two", if_match=signature)
    env.write_bytes(s3.uri("f"), b"two", if_match=signature)
    with pytest.raises(tfvfs.AbortedError):
        env.write_bytes(s3.uri("f"), b"three", if_match=signature)
    assert (s3.keys(), s3.get("f")) == (["f"], b"two")


def test_a_role_that_may_not_delete_leaves_no_probe_and_still_meets_a_refusal(s3):
    s3.proxy.inject(r"^DELETE .*probe", status=403, code="AccessDenied")
    s3.proxy.choose = refusing
    lone_writers_work(s3, env := s3.new_env(conditions="auto"))
    assert not env.capabilities("s3").exclusive_create


@pytest.mark.parametrize("habit", [ignoring, unquoted])
def test_a_lone_writer_works_where_the_probe_is_denied(s3, habit):
    s3.proxy.inject(r"^DELETE .*probe", status=403, code="AccessDenied", times=9)
    s3.proxy.choose = habit
    lone_writers_work(s3, s3.new_env(conditions="auto"))
    assert len(probes(s3)) == 1
    with pytest.raises(tfvfs.FailedPreconditionError, match="set it to honoured"):
        s3.new_env(conditions="required").open(s3.uri("new"), "xb").close()


def test_a_denial_in_one_bucket_does_not_settle_it_for_another(s3):
    s3.client.create_bucket(Bucket="locked")
    s3.proxy.inject("^(PUT|DELETE) /locked/", status=403, code="AccessDenied", times=99)
    s3.proxy.choose = ignoring
    env = s3.new_env(conditions="auto")
    with pytest.raises(tfvfs.PermissionDeniedError):
        env.open("s3://locked/f", "xb").close()
    env.open(s3.uri("f"), "xb").close()
    assert not env.capabilities("s3").exclusive_create


def test_a_write_that_is_given_up_makes_no_probe(s3):
    with pytest.raises(ZeroDivisionError), s3.new_env(conditions="auto").open(s3.uri("f"), "xb"):
        raise ZeroDivisionError
    assert not probes(s3)


@pytest.mark.parametrize("skip", [2, 3, 4])
def test_a_probe_that_is_deleted_meanwhile_does_not_mislead(s3, skip):
    def sweep(request):
        s3.client.delete_object(Bucket=s3.bucket, Key=request.path.split("/", 2)[2])

    s3.proxy.inject("^PUT .*probe", skip=skip, before=sweep)
    env = s3.new_env(conditions="auto")
    env.open(s3.uri("f"), "xb").close()
    assert env.capabilities("s3").exclusive_create and env.capabilities("s3").conditional_writes


def test_a_501_that_has_another_cause_withdraws_nothing(s3):
    s3.proxy.inject("^PUT", status=501, code="NotImplemented", times=2)
    with pytest.raises(tfvfs.UnimplementedError):
        s3.env.open(s3.uri("f"), "xb").close()
    assert s3.env.capabilities("s3").exclusive_create


def test_a_condition_that_only_large_uploads_lack_is_still_sent_with_small_ones(s3):
    s3.proxy.choose = lambda request: refusing(request) if request.method == "POST" else None
    lone_writers_work(s3, s3.env)
    assert not s3.env.capabilities("s3").exclusive_create
    s3.env.open(s3.uri("last"), "xb").close()
    (put,) = (r for r in s3.proxy.requests if r.method == "PUT" and r.path.endswith("/last"))
    assert put.headers["if-none-match"] == "*"


def test_a_false_refusal_does_not_say_that_the_file_changed(s3):
    s3.put("f", b"one")
    s3.proxy.choose = unquoted
    with pytest.raises(tfvfs.AbortedError, match="seems unchanged"):
        s3.env.write_bytes(s3.uri("f"), b"two", if_match=s3.env.stat(s3.uri("f")).signature)


def test_tensorflows_summaries_and_checkpoints_work_on_the_strictest_service(s3, tf):
    def strictest(request):
        return refusing(request) or whole_prefixes_only(request)

    s3.proxy.choose = strictest
    s3.options["conditions"] = "auto"
    result = s3.run("""
        import tensorflow as tf
        from tfvfs import bridge

        bridge.register("s3", env=env)
        writer, step = tf.summary.create_file_writer(root + "/logs"), tf.Variable(0)
        manager = tf.train.CheckpointManager(tf.train.Checkpoint(step=step), root + "/run", 1)
        for number in range(3):
            with writer.as_default():
                tf.summary.scalar("loss", 1.0, number)
            writer.flush()
            step.assign(number)
            manager.save()
        writer.close()
    """)
    assert result.returncode == 0, result.stderr
    (log,) = s3.env.get_matching_paths(s3.uri("logs/*"))
    assert len(list(tfvfs.read_records(log, env=s3.env))) == 4
    assert len(s3.env.get_matching_paths(s3.uri("run/ckpt-*.index"))) == 1


def whole_prefixes_only(request):
    query = dict(urllib.parse.parse_qsl(request.path.partition("?")[2]))
    if "list-type" in query and not query.get("prefix", "/").endswith("/"):
        return Fault(status=400, code="InvalidRequest")
    return None


def test_a_directory_bucket_is_asked_for_whole_folders(s3):
    for name in ("d/train-0", "d/test-0"):
        s3.put(name, b"")
    s3.proxy.choose = whole_prefixes_only
    for _ in range(2):
        assert s3.env.get_matching_paths(s3.uri("d/train-*")) == [s3.uri("d/train-0")]
    assert [request.status for request in s3.proxy.requests] == [400, 200, 200]


def test_a_tree_is_deleted_where_a_bulk_delete_is_a_bad_request(s3):
    for name in ("d/a", "d/b/c"):
        s3.put(name, b"")
    s3.proxy.inject(r"^POST .*delete", status=400, code="InvalidArgument", times=9)
    s3.env.delete_recursively(s3.uri("d"))
    assert s3.keys() == []


@pytest.mark.parametrize(
    "answer",
    [
        {"status": 501, "code": "NotImplemented"},
        {"status": 400, "code": "InvalidArgument"},
        {"status": 412, "code": "PreconditionFailed"},
        {"status": 200, "body": b""},
    ],
)
def test_the_bytes_pass_through_here_where_parts_are_not_copied(s3, monkeypatch, answer):
    monkeypatch.setattr(upload, "COPY_PART", 4 * MIB)
    s3.put("f", LARGE)
    s3.proxy.inject(lambda r: "x-amz-copy-source-range" in r.headers, times=99, **answer)
    s3.env.copy_file(s3.uri("f"), s3.uri("copy"))
    with s3.new_env().open(s3.uri("f"), "ab") as file:
        file.write(b"more")
    assert (s3.get("copy"), s3.get("f"), s3.uploads()) == (LARGE, LARGE + b"more", [])


@pytest.mark.parametrize("mode", ["xb", "ab"])
def test_after_a_conflict_the_upload_is_started_again(s3, mode):
    if mode == "ab":
        s3.put("f", LARGE)
    s3.proxy.inject(COMPLETE, status=409, code="ConditionalRequestConflict")
    with s3.env.open(s3.uri("f"), mode) as file:
        file.write(LARGE)
    assert s3.get("f") == LARGE * (1 + (mode == "ab")) and s3.uploads() == []
    assert sum(request.path.endswith("?uploads") for request in s3.proxy.requests) == 2


def test_a_conflict_that_cannot_be_got_past_says_so(s3, monkeypatch):
    monkeypatch.setattr(upload, "_KEPT_BYTES", MIB)
    s3.proxy.inject(COMPLETE, status=409, code="ConditionalRequestConflict")
    with (
        pytest.raises(tfvfs.AbortedError, match="after a conflict; write the file again"),
        s3.env.open(s3.uri("f"), "xb") as file,
    ):
        file.write(LARGE)
    assert s3.keys() == s3.uploads() == []


def test_a_failed_condition_inside_a_200_is_no_success(s3):
    s3.proxy.inject(COMPLETE, status=200, code="PreconditionFailed", times=9)
    with pytest.raises(tfvfs.AlreadyExistsError), s3.env.open(s3.uri("f"), "xb") as file:
        file.write(LARGE)


def test_a_refused_part_past_the_thousandth_names_the_option(s3, monkeypatch):
    monkeypatch.setattr(multipart, "_FEWEST_PARTS", 1)
    s3.proxy.inject("partNumber=2", status=400, code="InvalidArgument")
    with pytest.raises(tfvfs.ResourceExhaustedError, match="set the option part_size"):
        s3.env.write_bytes(s3.uri("f"), LARGE)


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize(("head_has_length", "weak"), [(False, True), (True, True), (True, False)])
def test_a_server_that_unpacks_gzip_is_asked_for_the_stored_bytes(native, head_has_length, weak):
    stored = gzip.compress(text := b"0123456789\n" * 5000)

    class Unpacking(servers.BareHandler):
        def do_GET(self):
            accepted = "gzip" in self.headers.get("Accept-Encoding", "")
            body = stored if self.path == "/b/f" or accepted else text  # It packs on request, too.
            headers = {"ETag": '"1"', "Content-Length": len(body)}
            if self.path == "/b/f" and not (
                accepted or (self.command == "HEAD" and head_has_length)
            ):
                body, self.close_connection = text, True
                headers = {
                    "ETag": "W/" * weak + '"1"',
                    "Content-Length": None,
                    "Connection": "close",
                }
            self.answer(200, body * (self.command == "GET"), **headers)

        do_HEAD = do_GET

    with servers.bare_server(Unpacking) as port:
        options = {"endpoint_url": f"http://127.0.0.1:{port}", "native": native}
        env = tfvfs.Env(options={"s3": options})
        assert env.read_bytes("s3://b/plain") == text
        assert env.read_bytes("s3://b/f") == stored
        assert env.get_file_size("s3://b/f") == len(stored)


@pytest.mark.parametrize(
    ("when", "body", "words"),
    [
        (r"\?uploads", b"<R></R>", "no UploadId"),
        ("list-type", b"<R><Name>b</Name><Contents></Contents></R>", "no Key"),
        ("list-type", b"<R><Name>b</Name><CommonPrefixes></CommonPrefixes></R>", "no Prefix"),
    ],
)
def test_a_reply_that_lacks_a_field_is_a_clear_error(s3, when, body, words):
    s3.proxy.inject(when, status=200, body=body)
    with pytest.raises(tfvfs.FailedPreconditionError, match=words):
        s3.env.write_bytes(s3.uri("f"), LARGE)


class Gatekeeper(servers.BareHandler):
    def handle_expect_100(self):
        return True  # No "100 Continue" for a request that will be refused.

    def do_PUT(self):
        self.close_connection = True
        self.answer(403, b"<Error><Code>AccessDenied</Code><Message>No</Message></Error>")


@pytest.mark.parametrize("native", [True, False])
def test_an_upload_that_is_refused_on_its_headers_gives_the_reason(authority, native):
    with servers.bare_server(Gatekeeper, authority.server_context()) as port:
        options = {"endpoint_url": f"https://127.0.0.1:{port}", "ca_bundle": str(authority.bundle)}
        env = tfvfs.Env(options={"s3": {**options, "native": native, "retry_budget": 5}})
        with pytest.raises(tfvfs.PermissionDeniedError, match="AccessDenied"):
            env.write_bytes("s3://b/f", bytes(7 * MIB))


def test_an_upload_may_stall_for_the_whole_timeout(monkeypatch):
    class Slow(servers.BareHandler):
        def do_PUT(self):
            time.sleep(1)
            received.append(len(self.rfile.read(int(self.headers["Content-Length"]))))
            self.answer(200, b"", ETag='"1"')

    monkeypatch.setattr("tfvfs.filesystems._drivers.s3.options.CONNECT_TIMEOUT", 0.2)
    received, options = [], {"native": False, "retry_budget": 0, "part_size": 32 * MIB}
    with servers.bare_server(Slow) as port:
        env = tfvfs.Env(options={"s3": {"endpoint_url": f"http://127.0.0.1:{port}", **options}})
        env.write_bytes("s3://b/f", bytes(32 * MIB))
    assert received == [32 * MIB]


def test_a_profiles_endpoint_comes_before_tensorflow_ios_variable(s3, tmp_path, monkeypatch):
    s3.put("f", b"data")
    (tmp_path / "config").write_text(f"[default]\nendpoint_url = {s3.endpoint}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("S3_ENDPOINT", "http://127.0.0.1:9")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert tfvfs.Env(options={"s3": {"retry_budget": 0}}).read_bytes(s3.uri("f")) == b"data"


def test_an_access_points_arn_stands_for_a_bucket(monkeypatch):
    class AsProxy(servers.BareHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.answer(200, b"", ETag='"1"')

    asked, arn = [], "arn:aws:s3:us-east-1:123456789012:accesspoint/team"
    with servers.bare_server(AsProxy) as port:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{port}")
        env = tfvfs.Env(options={"s3": {"endpoint_url": "http://s3.test"}})
        assert env.get_file_size(f"s3://{arn}/folder/key") == 0
    assert asked == ["http://team-123456789012.s3.test/folder/key"]


@pytest.mark.parametrize("native", [True, False])
def test_objects_are_encrypted_with_the_customers_key(minio, authority, tmp_path, native):
    key = base64.b64encode(os.urandom(32)).decode()
    with servers.minio_server(tmp_path, authority) as server:
        server.client.create_bucket(Bucket="bucket")
        plain = {"endpoint_url": server.endpoint, "ca_bundle": server.ca_bundle, "native": native}
        env = tfvfs.Env(options={"s3": {**plain, "sse_customer_key": key}})
        for data in (b"small", LARGE):
            env.write_bytes("s3://bucket/f", data)
            with env.open("s3://bucket/f", "ab") as file:
                file.write(b"more")
            env.rename_file("s3://bucket/f", "s3://bucket/g")
            assert env.read_bytes("s3://bucket/g") == data + b"more"
        with pytest.raises(tfvfs.InvalidArgumentError):
            tfvfs.Env(options={"s3": plain}).read_bytes("s3://bucket/g")
    assert env.get_configuration("s3")["sse_customer_key"] == "***"
    with pytest.raises(tfvfs.InvalidArgumentError, match="32 bytes"):
        tfvfs.Env(options={"s3": {"sse_customer_key": "short"}}).stat("s3://bucket/g")


@pytest.mark.parametrize(("platform", "expected"), [("darwin", "* None"), ("linux", "None None")])
def test_a_forked_child_on_macos_does_not_ask_the_system_for_proxies(s3, platform, expected):
    s3.options["ca_bundle"] = os.environ["AWS_CA_BUNDLE"]
    result = s3.run(f"""
        import os, sys

        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            del os.environ[name]
        env.stat(root)
        sys.platform = {platform!r}
        if not (child := os.fork()):
            env.stat(root)
            print(os.environ.get("no_proxy"), end=" ", flush=True)
            os._exit(0)
        os.waitpid(child, 0)
        print(os.environ.get("no_proxy"))
    """)
    assert result.stdout.strip() == expected, result.stderr
