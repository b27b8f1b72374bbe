"""Data sets that are larger than the cache."""

import random

import pytest

import tfvfs

MIB = 1 << 20
CAP = 32 * MIB


class Zeros(tfvfs.Driver):
    """A file's name ends in its size."""

    capabilities = tfvfs.Capabilities(conditional_reads=True)

    def stat(self, path):
        return tfvfs.FileStatistics(int(path.rpartition("-")[2]), signature="same")

    def list(self, path, prefix):
        return []

    def read(self, path, offset, length, condition):
        stat = self.stat(path)
        if condition.if_none_match is None:
            return tfvfs.Chunk(bytes(min(length, stat.length - offset)), stat)


@pytest.fixture
def hit_rate():
    env = tfvfs.Env(tfvfs.CacheConfig(max_bytes=CAP))
    env.register("zeros", Zeros)
    env.path_exists("zeros://0")

    def length(name, whole):
        with env.open(f"zeros://{name}", "rb") as file:
            return sum(map(len, iter(lambda: file.read(-1 if whole else MIB), b"")))

    def read(names, whole=True):
        before = env.stats()["schemes"]["zeros"]["bytes_read"]
        total = sum(length(name, whole) for name in names)
        assert env.stats()["cache"]["bytes"] <= CAP
        return 1 - (env.stats()["schemes"]["zeros"]["bytes_read"] - before) / total

    return read


def dataset(name, total, size):
    return [f"{name}{number}-{size}" for number in range(int(total) // size)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "whole"), [(100_000, True), (5 * MIB, True), (6 * MIB, False), (48 * MIB, False)]
)
@pytest.mark.parametrize("shuffle", [False, True])
def test_epochs_over_one_and_a_half_times_the_cap_hit(hit_rate, size, whole, shuffle):
    files, rng, rates = dataset("train", 1.5 * CAP, size), random.Random(0), []
    for _ in range(5):
        rates.append(hit_rate(files, whole))
        if shuffle:
            rng.shuffle(files)
    assert rates[0] == 0 and sum(rates[1:]) / 4 > (0.5 if shuffle else 0.6), rates


@pytest.mark.slow
def test_small_hot_files_live_through_a_long_scan(hit_rate):
    hot = dataset("vocabulary", MIB, 200_000)
    assert [hit_rate(hot), hit_rate(hot)] == [0, 1]
    for _ in range(3):
        hit_rate(dataset("train", 10 * CAP, 8 * MIB))
        assert hit_rate(hot) == 1


def test_new_work_takes_the_cache_over_at_once(hit_rate):
    for _ in range(3):
        hit_rate(dataset("old", 1.5 * CAP, 6 * MIB))
    new = dataset("new", 0.9 * CAP, 6 * MIB)
    assert [hit_rate(new), hit_rate(new)] == [0, 1]
