"""The rule for scans in the disk tier. Each epoch has a new Env, as a new process would."""

import pytest

import tfvfs
from tests.stores import PluginStore
from tfvfs.plugins._internal import scheme_at

COUNT, SIZE = 120, 16_000


@pytest.fixture
def epoch(tmp_path):
    store = PluginStore(tmp_path)
    for folder, count in (("scan", COUNT), ("other", COUNT // 2)):
        store.env.create_dir(store.uri(folder))
        for number in range(count):
            store.env.write_bytes(store.uri(f"{folder}/{number:03}"), bytes([number]) * SIZE)

    def hit_rate(folder, pinned):
        cap = 100 * (16 + 4 * (not pinned) << 10)  # An open also notes the version that it saw.
        env = store.new_env(tfvfs.CacheConfig(disk_dir=tmp_path / "cache", disk_max_bytes=cap))
        driver = scheme_at(env, store.root).factory()
        env.register("sqlite", type("Named", (driver,), {"store_id": lambda _: "db"}), replace=True)
        files = tfvfs.FileSet(store.uri(folder), env=env)
        for number, uri in enumerate(files.uris):
            assert (files[number] if pinned else env.read_bytes(uri)) == bytes([number]) * SIZE
        on_disk = [
            path.stat().st_size for path in (tmp_path / "cache").rglob("*") if path.is_file()
        ]
        assert sum(on_disk) <= cap
        return 1 - env.stats()["schemes"]["sqlite"]["bytes_read"] / SIZE / len(files)

    return hit_rate


@pytest.mark.parametrize("pinned", [True, False])
def test_a_scan_of_more_than_the_cap_keeps_most_of_its_hits(epoch, pinned):
    rates = [epoch("scan", pinned) for _ in range(4)]
    assert rates[0] == 0 and min(rates[1:]) > 0.7
    assert [epoch("other", pinned) for _ in range(2)] == pytest.approx([0, 1], abs=1e-5)
