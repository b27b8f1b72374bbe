"""Saving a checkpoint, alone or from many workers, and what a failure leaves."""

import pickle
import tracemalloc
from collections.abc import Mapping

import numpy as np
import pytest

from tests.formats.samples import SHARD, put
from tfvfs.formats import (
    latest_checkpoint,
    load_checkpoint,
    merge_checkpoint_shards,
    save_checkpoint,
    save_checkpoint_shard,
)
from tfvfs.status import (
    AbortedError,
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    PermissionDeniedError,
)


class Lazy(Mapping):
    def __init__(self, names, make):
        self.names, self.make = names, make

    def __getitem__(self, name):
        return self.make(name)

    def __iter__(self):
        return iter(self.names)

    def __len__(self):
        return len(self.names)


def values(store, name=""):
    checkpoint = load_checkpoint(store.uri(name), env=store.env)
    return {name: array.tolist() for name, array in checkpoint.read_all().items()}


def test_a_prefix_is_saved_once_unless_it_is_overwritten(store):
    prefix = save_checkpoint(store.uri("new/run/c"), {"w": 1}, env=store.env)
    with pytest.raises(AlreadyExistsError, match="overwrite=True"):
        save_checkpoint(prefix, {"w": 2}, env=store.env)
    assert values(store, "new/run") == {"w": 1}
    save_checkpoint(prefix, {"w": 3}, overwrite=True, env=store.env)
    assert values(store, "new/run") == {"w": 3}
    assert store.env.get_children(store.uri("new/run")) == ["c" + SHARD, "c.index", "checkpoint"]


def test_arrays_of_any_layout_and_strings_of_any_kind_keep_their_values(local):
    large = np.arange(900_000, dtype=np.int32).reshape(2, 450, 1000)
    arrays = {
        "transposed": large.T,
        "long rows": large[::-1],
        "big-endian": np.array([1 + 2j], ">c8"),
        "broadcast": np.broadcast_to(np.float16(2), (2, 2)),
    }
    strings = {"bytes": [b"a\0", b""], "str": "é\0", "S": np.array([b"x"]), "U": np.array([["é"]])}
    checkpoint = load_checkpoint(save_checkpoint(local.uri("c"), arrays | strings))
    assert all(np.array_equal(checkpoint[name], array) for name, array in arrays.items())
    assert [checkpoint[name].tolist() for name in strings] == [
        [b"a\0", b""],
        b"\xc3\xa9\0",
        [b"x"],
        [[b"\xc3\xa9"]],
    ]


def test_saving_holds_one_array_at_a_time_and_no_copy_of_it(local):
    arrays = Lazy("abcd", lambda name: np.zeros((1024, 2048), np.float32).T)
    tracemalloc.start()
    try:
        save_checkpoint(local.uri("c"), arrays)
        assert tracemalloc.get_traced_memory()[1] < 12 << 20
    finally:
        tracemalloc.stop()


def test_a_checkpoint_can_be_overwritten_from_itself(store):
    prefix = save_checkpoint(store.uri("c"), {"a": 1, "b": 2}, env=store.env)
    old = load_checkpoint(prefix, env=store.env)
    save_checkpoint(prefix, Lazy("ab", lambda name: old[name] * 2), overwrite=True, env=store.env)
    assert values(store) == {"a": 2, "b": 4}


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    ("arrays", "complaint"),
    [
        ({"a": 1, "z": None}, "'z'.*NoneType"),
        ({"z": [1, "a"]}, "'z'.*int"),
        ({"z": [[1], [1, 2]]}, "'z'"),
        ({"z": np.datetime64("2020")}, "no type for datetime64"),
        ({"z": np.ma.array([1], mask=True)}, "mask"),
        ({"": 1}, "cannot name"),
        ({"\0a": 1}, "cannot name"),
        ({3: 1}, "cannot name"),
        ([1], "not a list"),
    ],
)
def test_what_cannot_be_saved_is_named_and_changes_nothing(local, arrays, complaint, overwrite):
    save_checkpoint(local.uri("c"), {"w": 1})
    with pytest.raises(InvalidArgumentError, match=complaint):
        save_checkpoint(local.uri("c" if overwrite else "d"), arrays, overwrite=overwrite)
    assert values(local) == {"w": 1} and len(list(local.path.iterdir())) == 3


def test_a_folder_or_a_bucket_is_no_prefix(s3):
    for prefix in (s3.uri(""), s3.uri(".."), f"s3://{s3.bucket}"):
        with pytest.raises(InvalidArgumentError, match="is a folder"):
            save_checkpoint(prefix, {"w": 1}, env=s3.env)
    assert not s3.proxy.requests


def test_the_state_file_lists_each_checkpoint_once_with_the_newest_last(local):
    put(local, "checkpoint", '# old\r\n\r\nmodel_checkpoint_path: "0"\r\n'.encode("utf-8-sig"))
    for name in "121":
        save_checkpoint(local.uri(name), {"w": 1}, overwrite=True)
    assert (local.path / "checkpoint").read_text().splitlines() == [
        'model_checkpoint_path: "1"',
        *(f'all_model_checkpoint_paths: "{name}"' for name in "021"),
    ]


def test_a_file_that_is_no_state_file_is_kept_and_so_are_the_tensors(local):
    put(local, "checkpoint", b"my notes")
    with pytest.raises(FailedPreconditionError, match="saved whole"):
        save_checkpoint(local.uri("c"), {"w": 1})
    assert values(local, "c") == {"w": 1}
    assert (local.path / "checkpoint").read_bytes() == b"my notes"


@pytest.mark.slow
@pytest.mark.parametrize("step", [SHARD, ".index", "/checkpoint"])
def test_a_save_that_stops_at_any_step_leaves_the_previous_checkpoint_as_the_latest(s3, step):
    first = save_checkpoint(s3.uri("c-1"), {"w": 1}, env=s3.env)
    s3.proxy.inject(f"PUT .*{step}", status=403, code="AccessDenied")
    with pytest.raises(PermissionDeniedError):
        save_checkpoint(s3.uri("c-2"), {"w": 2}, env=s3.env)
    assert latest_checkpoint(s3.root, env=s3.env) == first
    if step == "/checkpoint":
        assert values(s3, "c-2") == {"w": 2}
    else:
        assert "c-2.index" not in s3.keys()
        save_checkpoint(s3.uri("c-2"), {"w": 3}, env=s3.env)
        assert values(s3) == {"w": 3} and len(s3.keys()) == 5


def test_workers_write_one_checkpoint_even_if_one_is_run_twice(store):
    first = save_checkpoint(store.uri("c-1"), {"w": 1}, env=store.env)
    prefix = store.uri("c-2")
    save_checkpoint_shard(prefix, {"a": -1}, 0, 3, env=store.env)
    parts = [{"a": 1}, {}, {"b": np.zeros(10_000), "c": "s"}]
    sent = [
        pickle.dumps(save_checkpoint_shard(prefix, part, i, 3, env=store.env))
        for i, part in enumerate(parts)
    ]
    assert max(map(len, sent)) < 600
    assert latest_checkpoint(store.root, env=store.env) == first
    for _ in range(2):
        merge_checkpoint_shards(prefix, map(pickle.loads, reversed(sent)), env=store.env)
        assert values(store) == {"a": 1, "b": [0] * 10_000, "c": b"s"}


def test_a_worker_that_is_overtaken_cannot_damage_the_checkpoint(store):
    def overtaken(name):
        save_checkpoint(store.uri("c"), {"w": 1}, env=store.env)
        return 2

    with pytest.raises(AlreadyExistsError):
        receipt = save_checkpoint_shard(store.uri("c"), Lazy("w", overtaken), 0, 1, env=store.env)
        merge_checkpoint_shards(store.uri("c"), [receipt], env=store.env)
    assert values(store) == {"w": 1}


def test_receipts_that_do_not_make_one_checkpoint_are_refused(local):
    def shard(name, index, count=2, prefix="c"):
        return save_checkpoint_shard(local.uri(prefix), {name: 1}, index, count)

    first = shard("a", 0)
    for others, complaint in [
        ([], "each of 2 shards"),
        ([first], r"\[0, 0\]"),
        ([None], "returned"),
        ([shard("b", 1, 3)], "2 or 3"),
        ([shard("b", 1, prefix="d")], "'d'"),
        ([shard("a", 1)], "'a' is in two"),
    ]:
        with pytest.raises(InvalidArgumentError, match=complaint):
            merge_checkpoint_shards(local.uri("c"), [first, *others])
    with pytest.raises(InvalidArgumentError, match="no shard 2 of 2"):
        shard("b", 2)
    assert latest_checkpoint(local.root) is None


def test_a_shard_that_changed_after_its_receipt_is_not_merged(store):
    receipt = save_checkpoint_shard(store.uri("c"), {"w": np.int32(1)}, 0, 1, env=store.env)
    put(store, "c" + SHARD, bytes(4))
    with pytest.raises(AbortedError, match="save that shard again"):
        merge_checkpoint_shards(store.uri("c"), [receipt], env=store.env)
    assert latest_checkpoint(store.root, env=store.env) is None


@pytest.mark.slow
def test_a_save_that_another_program_overtakes_leaves_that_ones_shard(s3):
    prefix, rival = s3.uri("c"), s3.new_env()
    save_checkpoint(s3.uri("elsewhere/c"), {"w": 1}, env=rival)
    save_checkpoint_shard(prefix, {"w": 1}, 0, 1, env=rival)
    index = s3.get("elsewhere/c.index")
    s3.proxy.inject(r"PUT .*root/\.tfvfs-.*\.1$", before=lambda *_: s3.put("c.index", index))
    with pytest.raises(AlreadyExistsError, match="there is a checkpoint"):
        save_checkpoint(prefix, {"w": 2}, env=s3.env)
    assert values(s3, "c") == {"w": 1}
    assert not [key for key in s3.keys() if ".tfvfs-" in key]


def test_a_bare_name_is_a_prefix_in_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_checkpoint("s3", {"x": 1})
    assert load_checkpoint(".")["x"] == 1
