"""torch.distributed.checkpoint through a Run, in one process. tests/libraries has the ranks."""

import math
import os
import random

import pytest

import tfvfs
from tests.requirements import need

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:torch.distributed is")]


@pytest.fixture
def torch():
    return need("torch", "torch.distributed.checkpoint")[0]


@pytest.fixture
def dcp(torch):
    return torch.distributed.checkpoint


def state(torch, value):
    grid = torch.arange(600 * 300.0).reshape(600, 300) + value
    odd = {"turned": grid.T, "view": grid[5:7], "half": grid.bfloat16(), "none": grid[:0]}
    return {"grid": grid, "odd": odd, "scalar": torch.tensor(value), "lr": value / 10}


def test_each_reader_loads_what_each_writer_saved(any_store, torch, dcp, tmp_path, monkeypatch):
    from tfvfs._dcp.reading import Reader

    monkeypatch.delattr(os, "sync")
    run = tfvfs.Run(any_store.uri("run"), keep=1, env=any_store.env)
    dcp.save(state(torch, 1), storage_writer=run.storage_writer(1))
    for value in (2, 3):
        dcp.async_save(state(torch, value), storage_writer=run.storage_writer(2)).result()
    assert run.steps() == [2] and len(any_store.env.get_children(f"{run.uri}/step-2")) == 3
    dcp.save(state(torch, 3), checkpoint_id=tmp_path / "own")
    with run.local_path() as path:
        theirs = Reader(tmp_path / "own", any_store.env)
        for reader in (run.storage_reader(), dcp.FileSystemReader(path), theirs):
            dcp.load(loaded := state(torch, 0), storage_reader=reader)
            torch.testing.assert_close(loaded, state(torch, 3), rtol=0, atol=0)
    for place in (run.uri, tmp_path / "own"):
        with pytest.raises(tfvfs.InvalidArgumentError, match="DCP"):
            tfvfs.load_checkpoint(place, env=any_store.env)


def part_of(torch, dcp, run, name, start, shape):
    class Part(dcp.DefaultLoadPlanner):
        def create_local_plan(self):
            from torch.distributed.checkpoint.planner_helpers import (
                create_read_items_for_chunk_list,
            )

            chunk = dcp.ChunkStorageMetadata(torch.Size(start), torch.Size(shape))
            stored = self.metadata.state_dict_metadata[name]
            return dcp.LoadPlan(create_read_items_for_chunk_list(name, stored, [chunk]))

        def lookup_tensor(self, index):
            return self.state_dict[name]

    dcp.load(
        part := {name: torch.zeros(shape)}, storage_reader=run.storage_reader(), planner=Part()
    )
    return part[name]


def test_any_part_of_a_tensor_loads(torch, dcp, tmp_path):
    rng, run, saved = random.Random(0), tfvfs.Run(tmp_path), state(torch, 1)
    dcp.save(saved, storage_writer=run.storage_writer(1))
    for number in range(30):
        (a, b), (c, d) = (sorted(rng.sample(range(n + 1), 2)) for n in (600, 300))
        c, d = (0, 300) if number % 2 else (c, d)
        found = part_of(torch, dcp, run, "grid", (a, c), (b - a, d - c))
        assert torch.equal(found, saved["grid"][a:b, c:d])


def test_a_rank_fetches_only_its_part_and_neighbours_together(counted, torch, dcp):
    run = tfvfs.Run(counted.uri("run"), env=counted.env)
    saved = {"large": torch.rand(4096, 1024)} | {f"w{n}": torch.rand(256, 128) for n in range(128)}
    dcp.save(saved, storage_writer=run.storage_writer(1))
    counted.proxy.reset()
    assert torch.equal(
        part_of(torch, dcp, run, "large", (10, 0), (512, 1024)), saved["large"][10:522]
    )
    assert counted.proxy.bytes_out < 2.6 * (1 << 20)
    counted.proxy.reset()
    dcp.load(saved, storage_reader=run.storage_reader())
    assert counted.proxy.count()["GET"] < 25


def test_damage_and_a_failed_save_never_load(counted, torch, dcp):
    run = tfvfs.Run(counted.uri("run"), env=counted.env)
    dcp.save(state(torch, 1), storage_writer=run.storage_writer(1))
    counted.proxy.inject(r"PUT .*distcp", status=403, code="AccessDenied", times=math.inf)
    with pytest.raises(dcp.CheckpointException):
        dcp.save(state(torch, 2), storage_writer=run.storage_writer(1))
    dcp.load(loaded := state(torch, 0), storage_reader=run.storage_reader())
    assert loaded["lr"] == 0.1
    (name,) = (key for key in counted.keys() if key.endswith(".distcp"))
    (content := bytearray(counted.get(name)))[100_000] ^= 1
    counted.put(name, bytes(content))
    with pytest.raises(dcp.CheckpointException, match="does not match its checksum"):
        dcp.load(loaded, storage_reader=run.storage_reader())


def test_a_file_set_in_the_state_stores_no_secret(new_store, dcp):
    store = new_store("moto", access_key_id="id", secret_access_key="very secret")
    store.put("data/a", b"a")
    run = tfvfs.Run(store.uri("run"), env=store.env)
    state = {"loader": {"files": tfvfs.FileSet(store.uri("data"), env=store.env)}}
    dcp.async_save(state, storage_writer=run.storage_writer(1)).result()
    assert not any(b"very secret" in store.get(key) for key in store.keys())
    dcp.load(state := {"loader": {"files": None}}, storage_reader=run.storage_reader())
    assert list(state["loader"]["files"]) == [b"a"]
