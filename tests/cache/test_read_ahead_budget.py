"""The readers of an Env share one budget for what they fetch ahead."""

import random

import pytest

import tfvfs
from tests.fakes import Versioned

MIB = 1 << 20
DATA = random.Random(0).randbytes(24 * MIB)


def readers(count, budget):
    driver = Versioned()
    driver.store("f", DATA, tfvfs.Condition())
    for number in range(count):
        driver.files[str(number)] = driver.files["f"]
    env = tfvfs.Env(tfvfs.CacheConfig(max_bytes=0, read_ahead_max_bytes=budget))
    env.register("lab", driver)
    return env, [env.open(f"lab://{number}", "rb") for number in range(count)]


def ahead(env):
    return env.stats()["cache"]["read_ahead_bytes"]


@pytest.mark.parametrize("budget", [0, 3 * MIB, 32 * MIB])
def test_many_readers_stay_within_the_budget_and_get_their_bytes(budget):
    (env, files), most, step = readers(12, budget), 0, 300_000
    for offset in range(0, 20 * step, step):
        for file in files:
            assert file.read(step) == DATA[offset : offset + step]
            most = max(most, ahead(env))
    assert budget // 2 <= most <= budget == env.stats()["cache"]["read_ahead_max_bytes"] or (
        most == 0 and budget < 12 * MIB
    )
    fetched = env.stats()["schemes"]["lab"]["bytes_read"]
    assert fetched <= 12 * (20 * step + 128 * 1024) + budget
    del file
    files[0].close()
    files.clear()
    assert ahead(env) == 0


def test_a_reader_that_is_left_open_gives_way(monkeypatch):
    env, (idle, busy) = readers(2, 16 * MIB)
    for _ in range(32):
        idle.read(MIB // 4)
    assert ahead(env) > 10 * MIB
    monkeypatch.setattr("tfvfs.cache._read_ahead._IDLE_SECONDS", 0)
    assert busy.read(8 * MIB) == DATA[: 8 * MIB]
    busy.close()
    assert ahead(env) == 0 and idle.read() == DATA[8 * MIB :]
