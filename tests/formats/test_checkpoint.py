"""A checkpoint as a mapping, and while its files change."""

import multiprocessing
import os
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.formats.samples import EXAMPLES, SHARD, entry, header, masked, put, save, table, upload
from tfvfs.formats import load_checkpoint, load_graph_def
from tfvfs.status import AbortedError, NotFoundError


def test_names_need_no_shard_and_a_missing_shard_is_not_a_missing_name(store):
    index = put(store, "c.index", (EXAMPLES / "run/ckpt-7.index").read_bytes())
    checkpoint = load_checkpoint(index, env=store.env)
    assert len(checkpoint) == 6 and list(checkpoint) == sorted(checkpoint.keys())
    assert "dense/kernel" in checkpoint and "dense" not in checkpoint and "" not in checkpoint
    with pytest.raises(NotFoundError, match=rf"'dense/kernel'.*c{SHARD} is missing") as caught:
        checkpoint.get("dense/kernel")
    assert not isinstance(caught.value, KeyError)


@pytest.mark.parametrize("name", ["dense/kernal", "dense/kernel:0", "Kernel"])
def test_a_missing_name_is_a_key_error_that_suggests_near_ones(name):
    checkpoint = load_checkpoint(EXAMPLES / "run")
    with pytest.raises(KeyError, match="did you mean 'dense/kernel'") as caught:
        checkpoint[name]
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), NotFoundError)
    assert checkpoint.get(name, 3) == 3


def test_changing_an_array_does_not_change_the_next_read(store):
    checkpoint = load_checkpoint(save(store, "c", {"w": np.int32([1, 2])}), env=store.env)
    checkpoint["w"][:] = 0
    assert checkpoint["w"].tolist() == [1, 2]


def test_a_tensor_is_read_straight_into_its_array(local):
    checkpoint = load_checkpoint(save(local, "c", {"w": np.ones(8 << 20, np.uint8)}))
    tracemalloc.start()
    try:
        assert checkpoint["w"].size == 8 << 20
        assert tracemalloc.get_traced_memory()[1] < 9 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("read_first", [False, True])
def test_an_overwritten_checkpoint_is_aborted_and_loads_anew(store, read_first):
    def version(value):
        return {name: np.full(3 << 20, value, np.uint8) for name in "abc"}

    checkpoint = load_checkpoint(save(store, "c", version(1)), env=store.env)
    if read_first:
        assert (checkpoint["a"] == 1).all()
    prefix = save(store, "c", version(2))
    try:
        # A store may still have the version that is open.
        assert (checkpoint["c"] == 1).all() and read_first
    except AbortedError as error:
        assert "load it again" in str(error)
    assert (load_checkpoint(prefix, env=store.env)["c"] == 2).all()


def test_a_deleted_checkpoint_is_aborted(local):
    checkpoint = load_checkpoint(save(local, "c", {"w": np.int32(1)}))
    for path in local.path.iterdir():
        path.unlink()
    with pytest.raises(AbortedError, match="'w'"):
        checkpoint["w"]


def test_a_relative_path_survives_a_change_of_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(EXAMPLES / "run")
    checkpoints = [load_checkpoint(uri) for uri in (".", "ckpt-7", "checkpoint", "../run")]
    monkeypatch.chdir(tmp_path)
    assert [checkpoint["global_step"] for checkpoint in checkpoints] == [7] * 4


def test_threads_share_a_checkpoint(store):
    arrays = {str(i): np.full(20_000, i, np.int32) for i in range(32)}
    checkpoint = load_checkpoint(save(store, "c", arrays), env=store.env)
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda n: np.array_equal(checkpoint[n], arrays[n]), [*arrays] * 3))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_goes_on_reading(store):
    arrays = {name: np.full(2 << 20, ord(name), np.uint8) for name in "abc"}
    checkpoint = load_checkpoint(save(store, "c", arrays), env=store.env)
    checkpoint["a"]

    def read():
        np.testing.assert_array_equal(checkpoint["c"], arrays["c"])

    child = multiprocessing.get_context("fork").Process(target=read, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    read()


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
def test_open_checkpoints_hold_no_descriptors():
    before = len(os.listdir("/proc/self/fd"))
    checkpoints = [load_checkpoint(EXAMPLES / "run") for _ in range(50)]
    assert all(checkpoint.read_all() for checkpoint in checkpoints)
    assert len(os.listdir("/proc/self/fd")) < before + 25


def test_a_small_tensor_of_a_large_shard_moves_at_most_a_mebibyte(s3):
    # The cost does not depend on the shard's size. This one lies across two blocks.
    small, offset = bytes(range(256)) * 4, (24 << 20) - 512
    put(s3, "c" + SHARD, bytes(offset) + small + bytes(8 << 20))
    stored = entry([1024], 4, offset=offset, size=1024, crc32c=masked(small))
    put(s3, "c.index", table({b"": header(), b"w": stored}))
    s3.proxy.reset()
    assert load_checkpoint(s3.uri("c"), env=s3.env)["w"].tobytes() == small
    assert 1024 < s3.proxy.bytes_out <= 1 << 20


def test_a_second_read_downloads_nothing(s3):
    upload(s3, EXAMPLES)
    save(s3, "big/c", {"w": np.arange(3 << 20, dtype=np.int32)})
    put(s3, "big/checkpoint", b'model_checkpoint_path: "c"')

    def downloaded():
        s3.proxy.reset()
        for folder in ("run", "big"):
            load_checkpoint(s3.uri(folder), env=s3.env).read_all()
        load_graph_def(s3.uri("graph.pb"), env=s3.env)
        return s3.proxy.bytes_out

    assert downloaded() > 12 << 20
    assert downloaded() == 0


def test_many_small_tensors_cost_one_request_for_each_file(s3):
    prefix = save(s3, "c", {str(i): np.int32([i]) for i in range(200)})
    s3.proxy.reset()
    assert len(load_checkpoint(prefix + ".index", env=s3.env).read_all()) == 200
    assert len(s3.proxy.requests) == 2
