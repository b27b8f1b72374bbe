"""Reading while other clients write, and while the network and the server misbehave."""

import gzip
import math
import random

import pytest

import tfvfs
from tests.servers import free_port
from tfvfs.filesystems._drivers.s3.driver import S3Driver
from tfvfs.filesystems._layers.backoff import RetryPolicy

MIB = 1 << 20
OLD, NEW = (random.Random(seed).randbytes(3 * MIB) for seed in (1, 2))


@pytest.mark.parametrize("size", [10, 3 * MIB])
def test_a_replacement_of_the_same_size_is_seen_also_after_a_listing(any_s3, size):
    for data in (OLD[:size], NEW[:size], OLD[:size]):
        any_s3.env.get_children(any_s3.root)
        any_s3.env.get_matching_paths(any_s3.uri("*"))
        any_s3.put("f", data)
        assert any_s3.env.read_bytes(any_s3.uri("f")) == data


@pytest.mark.parametrize("change", ["replace", "shorten", "delete", "replace unchecked"])
def test_a_change_in_the_middle_of_a_read_aborts_it(any_s3, change):
    any_s3.put("f", OLD)
    with any_s3.env.open(any_s3.uri("f"), "rb") as file:
        assert file.read(1000) == OLD[:1000]
        if change == "delete":
            any_s3.client.delete_object(Bucket=any_s3.bucket, Key="root/f")
        else:
            any_s3.put("f", NEW[:10] if change == "shorten" else NEW)
        if change == "replace unchecked":  # As a server that ignores If-Match would answer.
            chunk = {"content-range": f"bytes 0-{len(NEW) - 1}/{len(NEW)}", "etag": '"other"'}
            any_s3.proxy.inject(times=math.inf, rewrite=lambda *_: (206, dict(chunk), NEW))
        with pytest.raises(tfvfs.AbortedError, match="open it again"):
            file.read()
        assert file.read(1000) == OLD[1000:2000]


def test_read_bytes_takes_the_new_version_whole_if_the_old_one_goes(any_s3):
    any_s3.put("f", OLD)
    any_s3.proxy.inject("GET", after=lambda _: any_s3.put("f", NEW))
    env = any_s3.new_env(tfvfs.CacheConfig(revalidate_after=3600))
    assert env.read_bytes(any_s3.uri("f")) == NEW


def test_a_local_reader_keeps_its_version_when_this_process_rewrites_the_file(new_store):
    store = new_store("local")
    store.env.write_bytes(store.uri("f"), OLD)
    with store.env.new_random_access_file(store.uri("f")) as reader:
        with store.env.new_writable_file(store.uri("f")) as writer:
            writer.append(NEW)
        assert reader.read(0, len(OLD)) == OLD
    with store.env.new_read_only_memory_region(store.uri("f")) as region:
        store.env.new_writable_file(store.uri("f")).close()
        assert bytes(region) == NEW


def test_a_key_that_was_just_missing_is_seen(any_s3):
    assert not any_s3.env.path_exists(any_s3.uri("f"))
    with pytest.raises(FileNotFoundError):
        any_s3.env.read_bytes(any_s3.uri("f"))
    any_s3.put("f", b"here")
    assert any_s3.env.path_exists(any_s3.uri("f"))
    assert any_s3.env.read_bytes(any_s3.uri("f")) == b"here"


def test_only_a_follower_sees_appends_and_a_rewrite_aborts_it(store):
    other, uri = store.new_env(), store.uri("log")
    env = store.new_env(tfvfs.CacheConfig(revalidate_after=3600))
    other.write_bytes(uri, b"one\n")
    with env.open(uri, follow=True) as follower, env.open(uri) as plain:
        assert follower.readline() == plain.readline() == "one\n"
        assert follower.readline() == ""
        for line in ("two\n", "x" * MIB + "\n"):
            with other.open(uri, "a") as log:
                log.write(line)
            assert (follower.readline(), plain.readline()) == (line, "")
        other.write_bytes(uri, b"y" * 2 * MIB)
        with pytest.raises(tfvfs.AbortedError, match="rewritten"):
            follower.read()


def test_a_follower_survives_an_append_in_the_middle_of_its_read(any_s3):
    any_s3.put("log", OLD)
    with any_s3.env.open(any_s3.uri("log"), "rb", follow=True) as file:
        start = file.read(100_000)
        any_s3.put("log", OLD + b"more")
        assert start + file.read(2 * MIB) + file.read() == OLD + b"more"


@pytest.mark.parametrize("skip", [0, 1])
def test_a_cut_reply_resumes_from_that_byte_of_the_same_version(any_s3, skip):
    any_s3.put("f", OLD[:MIB])
    any_s3.proxy.inject("GET", skip=skip, cut_after=1234)
    assert any_s3.env.read_bytes(any_s3.uri("f")) == OLD[:MIB]
    resumed = any_s3.proxy.requests[skip + 1].headers
    assert resumed["range"].startswith(f"bytes={skip * 262144 + 1234}-") and resumed["if-match"]
    assert any_s3.proxy.bytes_out == MIB


def test_a_cut_reply_never_resumes_in_another_version(any_s3):
    any_s3.put("f", OLD[:MIB])
    with any_s3.env.new_random_access_file(any_s3.uri("f")) as file:
        any_s3.proxy.inject("GET", cut_after=1234, after=lambda _: any_s3.put("f", NEW[:MIB]))
        with pytest.raises(tfvfs.AbortedError):
            file.read(MIB // 2, 5000)


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ({"cut_after": 0}, tfvfs.UnavailableError),
        ({"stall_after": 0}, tfvfs.DeadlineExceededError),
        ({"delay": 100}, tfvfs.DeadlineExceededError),
        ({"status": 503}, tfvfs.UnavailableError),
    ],
)
def test_a_lasting_fault_is_an_error_never_the_end_and_the_read_can_be_repeated(s3, fault, error):
    s3.put("f", OLD)
    with s3.new_env(timeout=1, retry_budget=0.2).open(s3.uri("f"), "rb") as file:
        start = file.read(262_000)
        s3.proxy.inject(times=math.inf, **fault)
        with pytest.raises(error, match="gave up"):
            file.read(5000)
        s3.proxy.reset()
        assert start + file.read() == OLD


def test_a_stall_is_resumed(s3):
    s3.put("f", OLD)
    s3.proxy.inject("GET", stall_after=200_000)
    assert s3.new_env(timeout=1).read_bytes(s3.uri("f")) == OLD


@pytest.mark.parametrize(
    "fault",
    [
        {"status": 503, "code": "SlowDown"},
        {"status": 500, "code": "InternalError"},
        {"status": 502, "body": b"<html>Bad Gateway"},
        {"status": 429, "body": b""},
        {"status": 400, "code": "RequestTimeout"},
        {"lose_reply": True},
    ],
)
def test_every_request_survives_a_passing_fault(s3, fault):
    failed = set()

    def first_of_its_kind(request):
        kind = (request.method, request.path, request.headers.get("range"))
        fresh = kind not in failed and not ("lose_reply" in fault and "?uploads" in request.path)
        failed.add(kind)
        return fresh

    s3.proxy.inject(first_of_its_kind, times=math.inf, **fault)
    env = s3.new_env(part_size=5 * MIB)
    env.create_dir(s3.uri("d"))
    env.write_bytes(s3.uri("d/a"), OLD + NEW)
    env.rename_file(s3.uri("d/a"), s3.uri("d/b"))
    assert env.read_bytes(s3.uri("d/b")) == OLD + NEW
    assert env.get_children(s3.uri("d")) == ["b"]
    env.delete_recursively(s3.uri("d"))
    # Only a creation whose reply never came may leave an upload: nobody has learnt its id.
    asked = " ".join(request.path for request in s3.proxy.requests)
    unanswered = sum("?uploads" in r.path and r.status == 0 for r in s3.proxy.requests)
    created = sum("?uploads" in r.path and r.status == 200 for r in s3.proxy.requests)
    left = [upload["UploadId"] for upload in s3.uploads()]
    assert s3.keys() == [] and not any(one in asked for one in left)
    assert len(left) <= unanswered + created - 1
    assert env.stats()["schemes"]["s3"]["retries"] > 10


def test_a_listing_that_breaks_on_a_later_page_is_still_whole(s3, monkeypatch):
    names = [f"k{number}" for number in range(7)]
    for name in names:
        s3.put(name, b"")
    listing = S3Driver.list_objects
    monkeypatch.setattr(S3Driver, "list_objects", lambda *given: listing(*given[:-1], 3))
    fault = s3.proxy.inject("continuation-token", times=2, cut_after=100)
    assert s3.env.get_children(s3.root) == names and fault.fired == 2


def test_lasting_throttling_is_unavailable_with_its_cause(s3):
    s3.proxy.inject(times=math.inf, status=503, code="SlowDown")
    with pytest.raises(tfvfs.UnavailableError, match="SlowDown") as caught:
        s3.new_env(retry_budget=0.3).read_bytes(s3.uri("f"))
    assert caught.value.__cause__.response["Error"]["Code"] == "SlowDown"
    assert 2 <= len(s3.proxy.requests) <= 6


def test_without_retries_a_failure_is_one_request(s3):
    s3.proxy.inject(times=math.inf, status=500, code="InternalError")
    with pytest.raises(tfvfs.UnavailableError):
        s3.new_env(retry_budget=0).read_bytes(s3.uri("f"))
    assert len(s3.proxy.requests) == 1


@pytest.mark.parametrize("seconds_for_each_try", [0, 4])
def test_the_default_budget_is_jittered_and_ends_within_15_seconds(seconds_for_each_try):
    """A connection is refused at once, or times out after 4 s."""

    def pauses_until_it_gives_up():
        now, pauses = [0.0], []

        def sleep(seconds):
            pauses.append(seconds)
            now[0] += seconds

        def connect():
            now[0] += seconds_for_each_try
            raise ConnectionRefusedError

        with pytest.raises(tfvfs.UnavailableError):
            RetryPolicy(clock=lambda: now[0], sleep=sleep).run(connect)
        assert 8 <= now[0] <= 14
        return tuple(pauses)

    assert len({pauses_until_it_gives_up() for _ in range(50)}) == 50


def test_a_dead_endpoint_is_unavailable_and_spends_one_budget():
    options = {"endpoint_url": f"http://127.0.0.1:{free_port()}", "retry_budget": 0.001}
    for call in (
        lambda env: env.path_exists("s3://b/k"),
        lambda env: env.get_matching_paths("s3://b/*"),
        lambda env: env.write_bytes("s3://b/k", b""),
        lambda env: env.delete_recursively("s3://b/k"),
        lambda env: tfvfs.latest_checkpoint("s3://b/run", env=env),
        lambda env: tfvfs.load_checkpoint("s3://b/run", env=env),
    ):
        env = tfvfs.Env(options={"s3": options})
        with pytest.raises(tfvfs.UnavailableError, match="Could not connect"):
            call(env)
        assert env.stats()["schemes"]["s3"]["errors"] == {"UNAVAILABLE": 2}


def test_a_server_that_ignores_range_still_gives_the_right_bytes(s3):
    s3.put("f", OLD)
    s3.proxy.inject("GET", times=math.inf, before=lambda request: request.headers.pop("range"))
    with s3.env.new_random_access_file(s3.uri("f")) as file:
        assert file.read(2 * MIB + 5, 100) == OLD[2 * MIB + 5 :][:100]
    assert s3.env.read_bytes(s3.uri("f")) == OLD
    assert {request.status for request in s3.proxy.requests} <= {200, 304}


def test_a_content_encoding_is_left_as_it_is(any_s3):
    stored = gzip.compress(OLD[:MIB])
    any_s3.put("f", stored, ContentEncoding="gzip")
    assert any_s3.env.read_bytes(any_s3.uri("f")) == stored


@pytest.mark.parametrize("status", [200, 404])
def test_a_web_page_in_place_of_s3_is_neither_data_nor_a_missing_file(s3, status):
    s3.proxy.inject(times=math.inf, status=status, body=b"<html><body>Log in</body></html>")
    for call in (s3.env.read_bytes, s3.env.path_exists, s3.env.get_matching_paths):
        with pytest.raises(tfvfs.FailedPreconditionError, match="not from an S3 service"):
            call(s3.uri("f*"))
