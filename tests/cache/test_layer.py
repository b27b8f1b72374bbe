"""The cache in front of S3, judged by the requests that reach the server."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tfvfs
from tfvfs import CacheConfig

KIB, MIB = 1 << 10, 1 << 20
BIG = random.Random(0).randbytes(24 * MIB + 17)


def ranges(store):
    spans = [r.headers["range"][6:].split("-") for r in store.proxy.requests]
    return sorted((int(first), int(last) + 1) for first, last in spans)


@pytest.mark.parametrize("cap", [0, 512 * MIB])
def test_a_small_object_is_one_request_cached_or_not(any_s3, cap):
    any_s3.put("f", BIG[:KIB])
    env = any_s3.new_env(CacheConfig(max_bytes=cap))
    for count in (1, 2):
        with env.open(any_s3.uri("f"), "rb") as file:
            assert file.read(10) + file.read() + file.read() == BIG[:KIB]
        assert len(any_s3.proxy.requests) == count
    assert any_s3.proxy.bytes_out == (KIB if cap else 2 * KIB)


def test_a_second_read_downloads_nothing(any_s3):
    any_s3.put("f", BIG)
    assert any_s3.env.read_bytes(any_s3.uri("f")) == BIG
    assert any_s3.proxy.bytes_out == len(BIG)
    any_s3.proxy.reset()
    assert any_s3.env.read_bytes(any_s3.uri("f")) == BIG
    assert [(r.status, r.bytes_out) for r in any_s3.proxy.requests] == [(304, 0)]
    stats = any_s3.env.stats()
    assert stats["cache"]["hits"] == stats["cache"]["misses"] == 193
    assert stats["cache"]["bytes"] == stats["schemes"]["s3"]["bytes_read"] == len(BIG)
    any_s3.env.flush_caches()
    assert any_s3.env.stats()["cache"]["bytes"] == 0


def test_a_large_read_is_parallel_conditional_ranges(s3):
    s3.put("f", BIG)
    together = threading.Barrier(12, timeout=60)
    buffer = bytearray(len(BIG) + 5)
    with s3.env.new_random_access_file(s3.uri("f")) as file:
        s3.proxy.inject(times=12, before=lambda request: together.wait())
        assert file.read_into(0, buffer) == len(BIG)
    assert buffer[:-5] == BIG and not together.broken
    assert {r.headers["if-match"] for r in s3.proxy.requests[1:]} == {file.signature}


@pytest.mark.slow
@pytest.mark.parametrize("cap", [0, MIB, 512 * MIB])
@pytest.mark.usefixtures("patient")
def test_sequential_reads_grow_a_window_and_fetch_each_byte_once(s3, cap):
    s3.put("f", BIG)
    with s3.new_env(CacheConfig(max_bytes=cap)).open(s3.uri("f"), "rb") as file:
        assert b"".join(iter(lambda: file.read(10_000), b"")) == BIG
    assert s3.proxy.bytes_out == len(BIG)
    assert len(s3.proxy.requests) <= 26


def test_a_seek_pays_for_no_read_ahead(s3):
    s3.put("f", BIG)
    offsets = [n * MIB + 1000 for n in random.Random(0).sample(range(1, 24), 10)]
    with s3.env.open(s3.uri("f"), "rb") as file:
        for offset in offsets:
            file.seek(offset)
            assert file.read(12) + file.read(4 * KIB) == BIG[offset : offset + 12 + 4 * KIB]
    assert [end - start for start, end in ranges(s3)] == [256 * KIB] + [128 * KIB] * 10


def test_threads_on_one_reader_get_right_bytes_and_share_fetches(s3):
    data = BIG[: 3 * MIB]
    s3.put("f", data)

    def read(seed):
        rng = random.Random(seed)
        for _ in range(40):
            offset, size = rng.randrange(2 * MIB), rng.choice([1, 5000, 200_000, MIB])
            assert file.read(offset, size) == data[offset : offset + size]

    with s3.env.new_random_access_file(s3.uri("f")) as file, ThreadPoolExecutor(8) as pool:
        list(pool.map(read, range(8)))
    assert s3.proxy.bytes_out <= len(data)


def test_the_end_of_a_file_costs_no_request(s3):
    s3.put("f", b"abc")
    with s3.env.new_random_access_file(s3.uri("f")) as file:
        with pytest.raises(tfvfs.OutOfRangeError) as caught:
            file.read(1, 10**12)
        assert caught.value.data == b"bc" and file.read_into(3, bytearray(5)) == 0
    assert len(s3.proxy.requests) == 1


def test_trust_is_opt_in_expires_and_never_hides_our_own_changes(s3):
    now = [0]
    env = tfvfs.Env(CacheConfig(revalidate_after=10), {"s3": s3.options}, clock=lambda: now[0])
    uri = s3.uri("f")
    s3.put("f", b"one")
    assert env.read_bytes(uri) == b"one"
    s3.put("f", b"two")
    assert env.read_bytes(uri) == b"one" and len(s3.proxy.requests) == 1
    now[0] = 10
    assert env.read_bytes(uri) == b"two"
    env.write_bytes(uri, b"333")
    assert env.read_bytes(uri) == b"333"
    s3.put("g", b"444")
    env.copy_file(s3.uri("g"), uri)
    assert env.read_bytes(uri) == b"444"
    for remove in (
        env.delete_file,
        lambda uri: env.rename_file(uri, s3.uri("g")),
        lambda uri: env.delete_recursively(s3.root),
    ):
        remove(uri)
        with pytest.raises(tfvfs.NotFoundError):
            env.read_bytes(uri)
        s3.put("f", b"new")
        assert env.read_bytes(uri) == b"new"


@pytest.mark.slow
@pytest.mark.parametrize("own_write", [True, False])
def test_a_late_reply_to_an_open_does_not_roll_the_signature_back(s3, own_write):
    env = s3.new_env(CacheConfig(revalidate_after=3600))
    s3.put("f", b"old")

    def overtake(request):
        if own_write:
            env.write_bytes(s3.uri("f"), b"new")
        else:
            s3.put("f", b"new")
            env.read_bytes(s3.uri("f"))

    s3.proxy.inject("GET", after=overtake)
    assert env.read_bytes(s3.uri("f")) == b"old"
    assert env.read_bytes(s3.uri("f")) == b"new"


def test_local_and_memory_files_skip_the_cache(new_store):
    for store in (new_store("local"), new_store("memory")):
        store.env.write_bytes(store.uri("f"), b"data")
        assert store.env.read_bytes(store.uri("f")) == b"data"
        assert store.env.stats()["cache"]["bytes"] == 0


def test_a_small_read_across_two_cold_blocks_is_one_request(s3):
    s3.put("f", BIG)
    with s3.env.open(s3.uri("f"), "rb") as file:
        file.seek(5 * MIB - 10)
        assert file.read(20) + file.read(20) == BIG[5 * MIB - 10 :][:40]
    assert ranges(s3) == [(0, 256 * KIB), (5 * MIB - 128 * KIB, 5 * MIB + 128 * KIB)]


def test_every_way_to_read_a_cached_block_gives_bytes(s3):
    s3.put("f", BIG)
    with s3.env.open(s3.uri("f"), "rb") as file:
        ways = [file.read, file.read1, file.peek, file.readline, lambda _: file.readline()]
        for number, read in enumerate(ways, 1):
            for offset in (number * MIB + 7, number * MIB - 7, number * MIB + 9):
                file.seek(offset)
                data = read(100)
                assert type(data) is bytes and data and data == BIG[offset : offset + len(data)]
    with s3.env.new_random_access_file(s3.uri("f")) as file:
        assert type(file.read(MIB, 10)) is type(file.read(MIB, 128 * KIB)) is bytes
