"""A read of a whole file lands in memory once, and the cache shares that very object."""

import random
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import tfvfs
from tests.fakes import Versioned
from tfvfs.cache._spare import SpareBuffers

KIB, MIB = 1 << 10, 1 << 20


class Counting(Versioned):
    def __init__(self):
        super().__init__()
        self.served, self.before_read = [], lambda offset: None

    def read(self, path, offset, length, condition):
        self.before_read(offset)
        chunk = super().read(path, offset, length, condition)
        if condition.if_none_match == chunk.stat.signature:
            return None
        self.served.append(len(chunk.data))
        return chunk


def setting(max_bytes, disk_dir=None, **files):
    driver, env = Counting(), tfvfs.Env(tfvfs.CacheConfig(max_bytes=max_bytes, disk_dir=disk_dir))
    driver.store_id = lambda: "lab"
    env.register("lab", driver)
    contents = {name: random.Random(name).randbytes(size) for name, size in files.items()}
    for name, data in contents.items():
        env.write_bytes(f"lab://{name}", data)
    return env, driver, contents


def test_the_second_read_is_the_same_object_and_ranges_come_out_of_it():
    env, driver, files = setting(64 * MIB, a=5 * MIB + 1)
    first = env.read_bytes("lab://a")
    assert first == files["a"] and env.read_bytes("lab://a") is first
    assert (
        env.new_random_access_file("lab://a").read(MIB - 1, 3 * MIB) == first[MIB - 1 : 4 * MIB - 1]
    )
    assert sum(driver.served) == env.stats()["cache"]["bytes"] == len(first)
    env.write_bytes("lab://a", first[::-1])
    assert env.read_bytes("lab://a") == first[::-1]


def test_it_takes_the_files_size_in_memory_and_not_twice_that():
    env, _, _ = setting(512 * MIB, a=64 * MIB)
    tracemalloc.start()
    try:
        data = env.read_bytes("lab://a")
        assert tracemalloc.get_traced_memory()[0] < 1.1 * len(data)
    finally:
        tracemalloc.stop()


def test_threads_that_want_it_at_once_share_one_download():
    env, driver, files = setting(64 * MIB, a=4 * MIB)
    opened = threading.Barrier(6)

    def read(_):
        with env.open("lab://a", "rb") as file:
            opened.wait(60)
            return file.read()

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(read, range(6))) == {files["a"]}
    assert sum(driver.served) <= 4 * MIB + 5 * 256 * KIB


def test_a_file_that_changes_half_way_is_never_mixed_or_kept():
    env, driver, files = setting(64 * MIB, a=4 * MIB)
    file = env.open("lab://a", "rb")
    once = threading.Lock()
    new = files["a"][::-1]
    driver.before_read = lambda offset: (
        offset > 2 * MIB and once.acquire(False) and driver.store("a", new, tfvfs.Condition())
    )
    with pytest.raises(tfvfs.AbortedError):
        file.read()
    assert env.read_bytes("lab://a") == new


def test_a_read_that_is_larger_than_the_cache_leaves_the_cache_as_it_is():
    env, _, files = setting(4 * MIB, small=MIB, large=12 * MIB)
    kept = env.read_bytes("lab://small")
    assert env.read_bytes("lab://large") == files["large"]
    assert (
        env.new_random_access_file("lab://large").read(5, 11 * MIB)
        == files["large"][5:][: 11 * MIB]
    )
    assert env.read_bytes("lab://small") is kept


def test_a_file_as_large_as_the_cache_does_not_push_a_hot_one_out():
    env, _, _ = setting(8 * MIB, hot=MIB, large=8 * MIB)
    kept = [env.read_bytes("lab://hot") for _ in range(2)][0]  # noqa: RUF015
    env.read_bytes("lab://large")
    assert env.read_bytes("lab://hot") is kept


@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_reads_gives_the_right_bytes_within_the_cap(seed, tmp_path):
    rng = random.Random(seed)
    cap = rng.choice([0, MIB, 6 * MIB, 40 * MIB])
    sizes = {"a": 300 * KIB, "b": 2 * MIB, "c": 3 * MIB + 7, "d": 11 * MIB - 1}
    env, _, files = setting(cap, tmp_path if seed % 2 else None, **sizes)
    for _ in range(25):
        name = rng.choice(list(sizes))
        with env.open(f"lab://{name}", "rb") as file:
            for _ in range(3):
                offset = rng.choice([0, 0, 1, 128 * KIB, rng.randrange(sizes[name])])
                size = rng.choice([sizes[name], 10, MIB, 9 * MIB, rng.randrange(sizes[name])])
                file.seek(offset)
                assert file.read(size) == files[name][offset : offset + size]
        assert env.stats()["cache"]["bytes"] <= cap


@pytest.mark.parametrize("cap", [0, 16 * MIB])
def test_memory_that_is_used_again_never_changes_under_a_piece(cap):
    env, _, files = setting(cap, a=120 * MIB)
    kept, buffers, offset = {}, {}, 0
    for piece in env.new_random_access_file("lab://a").pieces(0, 120 * MIB):
        buffers[id(piece.obj)] = piece.obj
        if offset % (7 * MIB) == 0:
            kept[offset] = piece
        offset += len(piece)
    assert all(piece == files["a"][at : at + len(piece)] for at, piece in kept.items())
    assert len(kept) == 18 and len(buffers) < 118


def test_spare_buffers_do_not_pile_up_while_nothing_is_streamed():
    spare = SpareBuffers()
    views = [spare.take() for _ in range(100)]
    buffers = [weakref.ref(view.obj) for view in views]
    spare.shrink()
    while views:
        spare.add(views.pop())
    assert sum(buffer() is not None for buffer in buffers) == 32
