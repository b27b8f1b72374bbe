"""A checkpoint as a mapping, and while its files change."""

import multiprocessing
import os
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.formats.samples import EXAMPLES, SHARD, entry, header, masked, put, save, table, upload
from tfvfs._system.tasks import Task
from tfvfs.formats import load_checkpoint, load_graph_def, save_checkpoint
from tfvfs.status import (
    AbortedError,
    DataLossError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
)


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


@pytest.mark.slow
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
    s3.proxy.reset()
    assert len(load_checkpoint(prefix, env=s3.env).read_all()) == 200
    assert len(s3.proxy.requests) == 3  # A prefix may also be a folder with a state file.


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_any_choice_of_tensors_arrives_whole_across_blocks_and_gaps(s3, seed):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([0, 1, 1000, 1 << 17, (1 << 17) + 1, 300_000, 1 << 20], 30)
    arrays = {f"{i:02}": rng.integers(0, 256, size, np.uint8) for i, size in enumerate(sizes)}
    arrays["07 text"] = np.array([rng.bytes(200_000), b""], object)
    checkpoint = load_checkpoint(save_checkpoint(s3.uri("c"), arrays, env=s3.env), env=s3.env)
    for names in (rng.choice(list(arrays), 15).tolist(), list(arrays)):
        np.testing.assert_equal(checkpoint.read_all(names), {name: arrays[name] for name in names})


@pytest.mark.slow
def test_a_large_remote_checkpoint_of_odd_types_arrives_whole(s3):
    rng = np.random.default_rng(0)
    arrays = {"w": rng.random((2100, 1000)), "b": rng.random(1 << 17) > 0.5, "s": np.float32(3)}
    arrays["text"] = np.array([b"x"] * 20_000, object)
    prefix = save_checkpoint(s3.uri("c"), arrays, env=s3.env)
    np.testing.assert_equal(load_checkpoint(prefix, env=s3.env).read_all(), arrays)


@pytest.mark.slow
def test_ctrl_c_stops_a_span_that_another_thread_is_downloading(s3, monkeypatch):
    sizes = {"a": 100 << 20, "gap": 1 << 20, "z": 1}
    arrays = {name: np.ones(size, np.uint8) for name, size in sizes.items()}
    checkpoint = load_checkpoint(save_checkpoint(s3.uri("c"), arrays, env=s3.env), env=s3.env)
    checkpoint["z"]
    s3.proxy.reset()
    begun, go_on, ended = threading.Event(), threading.Event(), []
    s3.proxy.inject(times=99, before=lambda _: (begun.set(), go_on.wait(60)))

    def interrupted(task):
        assert begun.wait(60)
        ended.append(task)
        raise KeyboardInterrupt

    monkeypatch.setattr(Task, "result", interrupted)
    monkeypatch.setattr(checkpoint._bundle, "_check_fit", lambda entries: None)
    with pytest.raises(KeyboardInterrupt):
        checkpoint.read_all(["a", "z"])
    go_on.set()
    ended[0].settle()
    assert len(s3.proxy.requests) <= 17  # Of 25.


@pytest.mark.slow
def test_read_all_merges_500_tensors_into_few_requests_and_fetches_each_byte_once(s3):
    arrays = {f"{i:03}": np.full(4096, i, np.int32) for i in range(500)}
    prefix = save_checkpoint(s3.uri("c"), arrays, env=s3.env)
    s3.proxy.reset()
    np.testing.assert_equal(load_checkpoint(prefix + ".index", env=s3.env).read_all(), arrays)
    assert len(s3.proxy.requests) <= 10
    assert s3.proxy.bytes_out < 500 * 16384 + 20_000


def test_read_all_of_some_names_keeps_their_order_and_skips_the_rest(s3):
    arrays = {name: np.full(1000 if name in "bd" else 3 << 20, 7, np.uint8) for name in "abcde"}
    checkpoint = load_checkpoint(save(s3, "c", arrays), env=s3.env)
    s3.proxy.reset()
    found = checkpoint.read_all(iter("dbd"))
    assert list(found) == ["d", "b"] and all((a == arrays["b"]).all() for a in found.values())
    assert s3.proxy.bytes_out < 1 << 20
    with pytest.raises(KeyError, match="'z'"):
        checkpoint.read_all(["a", "z"])
    with pytest.raises(InvalidArgumentError, match="list of names"):
        checkpoint.read_all("a")


def test_a_tensor_that_several_threads_read_is_checked_from_end_to_end(local):
    array = np.arange((33 << 18) + 5, dtype=np.int32)
    checkpoint = load_checkpoint(save_checkpoint(local.uri("c"), {"w": array}))
    assert np.array_equal(checkpoint["w"], array)
    with open(local.uri("c" + SHARD), "r+b") as shard:
        shard.seek(17 << 20)
        shard.write(b"\xff")
    with pytest.raises(DataLossError, match="checksum"):
        checkpoint["w"]


def test_damage_among_merged_neighbours_names_its_own_tensor(store):
    prefix = save(store, "c", {name: np.int32([1]) for name in "abc"})
    put(store, "c" + SHARD, np.int32([1, 2, 1]).tobytes())
    with pytest.raises(DataLossError, match="'b'"):
        load_checkpoint(prefix, env=store.env).read_all()


def test_rows_of_a_large_tensor_are_read_without_the_rest(s3):
    table = np.arange(2 << 20, dtype=np.int32).reshape(-1, 64)
    checkpoint = load_checkpoint(save(s3, "c", {"w": table}), env=s3.env)
    s3.proxy.reset()
    assert np.array_equal(checkpoint.read_rows("w", 20_000, 20_010), table[20_000:20_010])
    assert s3.proxy.bytes_out < 1 << 20
    s3.proxy.reset()
    assert np.array_equal(checkpoint.read_rows("w", 9000, 9001), table[9000:9001])
    assert len(s3.proxy.requests) == 1


@pytest.mark.parametrize(
    ("name", "rows", "error"),
    [
        ("dense/bias", (0, 49), OutOfRangeError),
        ("dense/bias", (-1, 2), OutOfRangeError),
        ("dense/bias", (3, 2), OutOfRangeError),
        ("global_step", (0, 1), InvalidArgumentError),
        ("missing", (0, 1), KeyError),
    ],
)
def test_rows_that_do_not_exist_are_refused(name, rows, error):
    with pytest.raises(error, match=name):
        load_checkpoint(EXAMPLES / "run").read_rows(name, *rows)


def test_rows_of_an_overwritten_checkpoint_are_aborted(store):
    checkpoint = load_checkpoint(save(store, "c", {"w": np.int32([1, 1, 1])}), env=store.env)
    save(store, "c", {"w": np.int32([2, 2, 2])})
    with pytest.raises(AbortedError, match="load it again"):
        checkpoint.read_rows("w", 1, 2)


def test_rows_are_not_taken_from_a_new_shard_beside_the_old_index(local):
    checkpoint = load_checkpoint(save(local, "c", {"w": np.int32([1, 1, 1])}))
    for path in local.path.iterdir():
        os.utime(path, (1000, 1000))
    assert checkpoint.read_rows("w", 1, 2).tolist() == [1]
    put(local, "c" + SHARD, np.int32([2, 2, 2]).tobytes())
    with pytest.raises(DataLossError, match="checksum"):
        checkpoint.read_rows("w", 1, 2)


def test_a_checkpoint_pickles_small_and_stays_tied_to_its_version(local):
    arrays = {str(i): np.full(100, i, np.int32) for i in range(300)}
    checkpoint = load_checkpoint(save(local, "c", arrays))
    checkpoint.read_all()
    pickled = pickle.dumps(checkpoint)
    assert len(pickled) < 1000
    np.testing.assert_equal(pickle.loads(pickled).read_all(), arrays)
    save(local, "c", {**arrays, "299": np.int32(0)})
    # The failure comes with the use, where a worker can report it.
    stale = pickle.loads(pickled)
    with pytest.raises(AbortedError, match="load it again"):
        stale["0"]
