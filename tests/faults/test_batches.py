"""Batches of reads: what is unusual takes the ordinary path, and a straggler is asked for again."""

import itertools
import math
import multiprocessing
import random
import threading

import pytest

import tfvfs
from tests.fakes import Flat, serving
from tests.faults.test_checksums import flipped, is_download
from tfvfs.filesystems import Chunk

COUNT = 96


def content(number):
    return random.Random(number).randbytes(1000 + 200_000 * (number % 32 == 5))


@pytest.fixture(params=[True, False], ids=["libcurl", "botocore"])
def data(request, new_store):
    store = new_store("minio", proxied=True, native=request.param)
    for number in range(COUNT):
        store.put(f"data/{number:03}", content(number))
    store.files = tfvfs.FileSet(store.uri("data"), env=store.env)
    store.proxy.reset()
    return store


def is_right(files):
    return files.__getitems__(range(len(files))) == list(map(content, range(len(files))))


def asked(store):
    return store.proxy.count().get("GET", 0) - store.env.stats()["schemes"]["s3"]["sent_twice"]


def test_a_batch_costs_a_request_a_file_once(data):
    assert is_right(data.files) and is_right(data.files)
    assert COUNT - 8 <= asked(data) <= COUNT


def test_s3_runs_a_batch_on_the_calling_thread(counted):
    for number in range(COUNT):
        counted.put(f"data/{number:03}", content(number))
    result = counted.run("""
        import sys, threading
        env.set_configuration("s3", "native", True)
        files = tfvfs.FileSet(root + "/data", env=env)
        print(len(files.__getitems__(range(96))), threading.active_count())
        print("botocore" in sys.modules)
    """)
    assert result.stdout.split() == ["96", "1", "False"], result.stderr


@pytest.mark.parametrize(
    "fault",
    [
        {"status": 503},
        {"status": 500, "code": "InternalError"},
        {"cut_after": 10},
        {"lose_reply": True},
        {"rewrite": lambda status, headers, body: (200, {}, b"<html>a portal</html>")},
    ],
    ids=["throttled", "failed", "cut", "lost", "portal"],
)
def test_a_passing_fault_costs_no_byte(data, fault):
    data.proxy.inject(is_download, skip=10, times=1 if "rewrite" in fault else 3, **fault)
    try:
        assert is_right(data.files)
    except tfvfs.StatusError:
        assert "rewrite" in fault and is_right(data.files)


def test_each_file_has_its_own_outcome(data):
    data.put("data/001", b"new")
    data.client.delete_object(Bucket=data.bucket, Key="root/data/002")
    data.proxy.inject("GET .*/003", status=403, code="AccessDenied", times=math.inf)
    versions = [
        (uri, stat)
        for uri, (_, stat) in zip(
            data.files.uris, map(data.files._table.row, range(6)), strict=False
        )
    ]
    kinds = [
        bytes,
        tfvfs.AbortedError,
        tfvfs.AbortedError,
        tfvfs.PermissionDeniedError,
        bytes,
        bytes,
    ]
    assert list(map(type, data.env.read_versions(versions))) == kinds


def test_a_damaged_file_of_a_batch_is_never_given(new_store):
    store = new_store("minio", proxied=True, tls=False)
    for number in range(8):
        store.put(f"data/{number}", content(number) * 2)
    files = tfvfs.FileSet(store.uri("data"), env=store.env)
    for name in "15":
        store.proxy.inject(f"GET .*/data/{name}", rewrite=flipped)
    assert list(files) == [content(number) * 2 for number in range(8)]


@pytest.fixture
def generous(monkeypatch):
    """So that replies which a busy machine delays do not use up the repeats."""
    monkeypatch.setattr("tfvfs._system.stragglers._SHARE", 1)


@pytest.mark.usefixtures("generous")
def test_a_straggler_is_sent_again_and_not_waited_for(data):
    answered = threading.Event()
    late = data.proxy.inject("GET .*/090", before=lambda _: answered.wait(60))
    assert is_right(data.files) and late.fired == 1
    assert sum(request.path.endswith("/090") for request in data.proxy.requests) >= 1
    assert data.env.stats()["schemes"]["s3"]["sent_twice"] >= 1
    answered.set()


@pytest.mark.usefixtures("generous")
def test_a_straggler_of_one_file_is_sent_again(counted, request):
    if request.config.getoption("--botocore"):
        pytest.skip("only libcurl can leave a request that is under way")
    counted.put("f", whole := random.Random(0).randbytes(16 << 20))
    answered = threading.Event()
    with counted.env.new_random_access_file(counted.uri("f")) as file:
        for number in range(30, 0, -1):
            if number == 1:
                counted.proxy.inject("GET", before=lambda _: answered.wait(60))
            assert file.read(at := number << 19, 9) == whole[at : at + 9]
    assert counted.env.stats()["schemes"]["s3"]["sent_twice"] >= 1
    assert counted.env.stats()["schemes"]["s3"]["retries"] == 0
    answered.set()


def test_a_store_that_turns_slow_gets_few_requests_more(data):
    assert is_right(data.files[:32])
    data.proxy.inject(is_download, delay=0.7, times=math.inf)
    assert is_right(data.files)
    assert data.proxy.count()["GET"] <= COUNT * 1.04 + 2


def test_a_throttle_gets_no_request_twice(data):
    assert is_right(data.files[:32])
    before = data.env.stats()["schemes"]["s3"]["sent_twice"]
    data.proxy.inject(is_download, status=503, times=100)
    assert is_right(data.files)
    assert data.env.stats()["schemes"]["s3"]["sent_twice"] - before <= 2


def test_the_counts_of_forked_workers_reach_their_parent(data):
    for start in (0, 1, 2):
        work = data.files[start::3].__getitems__
        process = multiprocessing.get_context("fork").Process(target=work, args=[range(32)])
        process.start()
        process.join()
    stats = data.env.stats()
    counts = stats["schemes"]["s3"]
    assert counts["bytes_read"] >= sum(len(content(number)) for number in range(COUNT))
    assert counts["requests"]["get_object"] - counts["sent_twice"] == COUNT
    assert counts["wait_seconds"] > 0 and stats["cache"]["misses"] >= COUNT


@pytest.mark.parametrize("door", ["cat_ranges", "local_path", "sync", "read_ranges"])
def test_other_doors_use_a_batch(data, tmp_path, door):
    env, uris, expected = data.env, list(data.files.uris), list(map(content, range(COUNT)))
    if door == "cat_ranges":
        found = env.as_fsspec().cat_ranges([*uris, uris[5], uris[0] + "x"], -9, None)
        assert found[:-1] == [one[-9:] for one in (*expected, expected[5])]
        assert isinstance(found[-1], FileNotFoundError)
    elif door == "local_path":
        with tfvfs.local_path(data.uri("data"), env=env) as path:
            assert list(tfvfs.FileSet(path)) == expected
    elif door == "sync":
        env.sync(data.uri("data"), tmp_path / "copy")
        assert list(tfvfs.FileSet(tmp_path / "copy")) == expected
    else:
        data.put("f", whole := random.Random(0).randbytes(9 << 20))
        ranges = [(offset, bytearray(99)) for offset in range(131_000, len(whole) - 99, 700_000)]
        with env.new_random_access_file(data.uri("f")) as file:
            file.read_ranges(ranges)
        assert all(whole[offset : offset + 99] == found for offset, found in ranges)
    calls = env.stats()["schemes"]["s3"]["calls"]
    assert not data.options["native"] or (calls["read_batch"] and calls.get("read", 0) < 5)


def test_a_plugin_may_offer_batches_and_a_wrong_answer_is_not_believed():
    class Batching(Flat):
        def read_batch(self, reads):
            chunks = [self.read(*read) for read in reads]
            other = tfvfs.FileStatistics(1, signature="another version")
            return [None, Chunk(b"", chunks[1].stat), Chunk(b"?", other), *chunks[3:]]

    env = serving(Batching)
    for name in "abcde":
        env.write_bytes(f"lab://b/{name}", name.encode())
    assert b"".join(tfvfs.FileSet("lab://b", env=env)) == b"abcde"
    assert env.stats()["schemes"]["lab"]["calls"]["read"] == 3


def test_a_reader_that_skips_forward_is_read_ahead(counted):
    counted.put("f", whole := random.Random(0).randbytes(48 << 20))
    with counted.env.open(counted.uri("f"), "rb") as file:
        for number, offset in enumerate(range(0, len(whole), 400_000)):
            for at in [offset, *[len(whole) - 9] * (number % 10 == 0)]:
                file.seek(at)
                assert file.read(200_000) == whole[at : at + 200_000]
    assert counted.proxy.count()["GET"] < 50 and counted.proxy.bytes_out < len(whole) * 1.05


@pytest.mark.parametrize("naming", ["counter", "hash", "classes", "any"])
def test_a_listing_in_parallel_gives_each_key_once(naming):
    from tfvfs.filesystems._drivers.s3.scouting import next_page

    rng = random.Random(0)
    name = {
        "counter": lambda n: f"sample-{n:07}.jpg",
        "hash": lambda n: rng.randbytes(8).hex(),
        "classes": lambda n: f"n{n // 1300 * 7919 % 10007:05}/img_{rng.randrange(10**6)}.png",
        "any": lambda n: "".join(rng.choices("a/ é~0Z", k=rng.randint(1, 12))),
    }[naming]
    keys, requests = sorted({name(number) for number in range(60_000)}), itertools.count()

    def after(start):
        next(requests)
        rest = [key for key in keys if key > (start or "")]
        return tfvfs.Page([*map(tfvfs.Entry, rest[:1000])], rest[999] if rest[1000:] else None)

    pages = [next_page(None, after, after)]
    while pages[-1].token is not None:
        pages.append(next_page(pages[-1].token, after, after))
    assert [entry.name for page in pages for entry in page.entries] == keys
    assert next(requests) < len(keys) / 1000 * 1.2 + 10
    assert naming not in ("counter", "hash") or len(pages) < 20


def test_a_batch_ends_with_no_free_thread_and_a_wait_that_is_over_before_it_starts(monkeypatch):
    from tfvfs.filesystems._layers import batching

    monkeypatch.setattr(batching, "_TURN_SECONDS", 1e-7)
    monkeypatch.setattr("tfvfs._system.tasks._task_pool.submit", lambda task: None)
    for _ in range(50_000):
        assert batching.racing([lambda: 1, lambda: 2], None) == [1, 2]
