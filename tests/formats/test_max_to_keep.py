import itertools
import shutil

import pytest

import tfvfs
from tests.fakes import Bucket, serving
from tfvfs.formats._checkpoint.pruning import series


@pytest.mark.parametrize("form", ["tensorflow", "safetensors"])
def test_the_newest_stay_and_so_does_what_the_state_file_does_not_list(any_store, form):
    env = any_store.env
    tfvfs.save_checkpoint(any_store.uri("best"), {"x": 0}, env=env)
    env.delete_file(any_store.uri("checkpoint"))
    env.write_bytes(any_store.uri("ckpt-1.notes"), b"")
    for step in (1, 2, 10, 11):
        uri = any_store.uri(f"ckpt-{step}")
        tfvfs.save_checkpoint(uri, {"x": step}, format=form, max_to_keep=2, env=env)
    stems = {name.partition(".")[0] for name in env.get_children(any_store.root)}
    assert stems == {"best", "checkpoint", "ckpt-1", "ckpt-10", "ckpt-11"}
    assert not env.path_exists(any_store.uri("ckpt-1.index"))
    assert env.read_bytes(any_store.uri("checkpoint")).count(b"all_model_checkpoint_paths") == 2
    assert tfvfs.load_checkpoint(any_store.root, env=env)["x"] == 11


def test_a_save_that_fails_deletes_nothing(tmp_path):
    tfvfs.save_checkpoint(tmp_path / "1", {"x": 1}, max_to_keep=1)
    for arrays, count in (({"x": object()}, 1), ({"x": 2}, 0), ({"x": 2}, True)):
        with pytest.raises(tfvfs.InvalidArgumentError):
            tfvfs.save_checkpoint(tmp_path / "2", arrays, max_to_keep=count)
    assert tfvfs.load_checkpoint(tmp_path)["x"] == 1


def test_one_that_was_deleted_by_hand_does_not_count(tmp_path):
    for name in "12":
        tfvfs.save_checkpoint(tmp_path / name, {"x": 1})
    (tmp_path / "2.index").unlink()
    receipt = tfvfs.save_checkpoint_shard(tmp_path / "3", {"x": 1}, 0, 1)
    tfvfs.merge_checkpoint_shards(tmp_path / "3", [receipt], max_to_keep=2)
    assert sorted(path.stem for path in tmp_path.glob("*.index")) == ["1", "3"]


def test_tensorflows_state_file_is_pruned_but_never_outside_its_folder(tf, tmp_path):
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(), tmp_path / "run", None)
    saved = [manager.save() for _ in range(2)]
    tf.compat.v1.train.update_checkpoint_state(str(tmp_path / "run"), saved[-1], saved)
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    tfvfs.save_checkpoint(tmp_path / "copy/ckpt-9", {"x": 1}, max_to_keep=1)
    assert len(list(tmp_path.glob("run/*.index"))) == 2
    tfvfs.save_checkpoint(tmp_path / "run/ckpt-9", {"x": 1}, max_to_keep=2)
    state = tf.train.get_checkpoint_state(tmp_path / "run")
    assert state.all_model_checkpoint_paths == [saved[1], str(tmp_path / "run/ckpt-9")]
    assert not list(tmp_path.glob("run/ckpt-1.*"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("ckpt-9", "ckpt-10"),
        ("7", "8"),
        ("model7", "model8"),
        ("model-ep3", "model-ep4"),
        ("gpt2-it3", "gpt2-it4"),
        ("ckpt-3-lr0.007", "ckpt-4-lr0.006"),
        ("ckpt-2026Jan03-17h", "ckpt-2026Jan04-09h"),
        (
            "epoch=1-step=100-val_loss=0.25.safetensors",
            "epoch=2-step=200-val_loss=1e-05.safetensors",
        ),
        ("model-100-loss-0.3", "model-200-loss-0.2"),
        ("val_auc=0.8-epoch=1", "val_auc=0.9-epoch=2"),
        ("2026-12-30-step-1", "2026-12-31-step-2"),
        ("llama-7b-100", "llama-7b-200"),
        ("step-10M", "step-20M"),
        ("tokens-1B", "tokens-2B"),
        ("task-1-step-19000000", "task-1-step-20000000"),
        ("episode_1_step_10", "episode_2_step_20"),
        ("dice_0.81_epoch_1", "dice_0.82_epoch_2"),
        ("ckpt-2026-12-30-10h30m", "ckpt-2026-12-31-11h45m"),
        ("20261230-101500-step-1", "20261231-090000-step-2"),
        ("e1-s100", "e2-s200"),
        ("model-10k", "model-20k"),
        ("resnet50-epoch3", "resnet50-epoch4"),
        ("step-1-rank-3", "step-2-rank-3"),
        ("run-2026-12-30T10-00", "run-2026-12-31T09-30"),
    ],
)
def test_names_that_differ_in_their_counters_are_one_series(old, new):
    assert series(old) == series(new)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("model-1", "optimizer-1"),
        ("best", "last"),
        ("best", "step-1"),
        ("resnet50-1", "resnet18-2"),
        ("step-1-rank-0", "step-1-rank-1"),
        ("llama-7b-1", "llama-13b-1"),
        ("mixtral-8x7b-1", "mixtral-8x22b-1"),
        ("llama-3-8b-100", "llama-3-70b-100"),
        ("flan-t5-3b-step-1", "flan-t5-11b-step-1"),
        ("dim2048-step-1", "dim2000-step-1"),
        ("mse1-step-1", "mse2-step-1"),
        ("20261231-task1-step-1", "20261231-task2-step-1"),
        ("agent_0_step_1", "agent_1_step_1"),
        ("task-1-epoch-1", "task-2-epoch-1"),
        ("lr-0.1-step-1", "lr-0.01-step-1"),
        ("step-1-model1", "step-1-model2"),
        ("rank0", "rank1"),
        ("step-1-stage-0", "step-1-stage-1"),
        ("step-1-tp0-ep0", "step-1-tp0-ep1"),
        ("ckpt-100-0", "ckpt-100-1"),
        ("model-1-of-2.safetensors", "model-2-of-2.safetensors"),
    ],
)
def test_other_models_and_other_parts_are_never_rotated_away(tmp_path, one, other):
    for name in (one, other):
        tfvfs.save_checkpoint(tmp_path / name, {"x": 1}, format="safetensors", max_to_keep=1)
    assert {path.name for path in tmp_path.iterdir()} == {one, other, "checkpoint"}


def test_each_series_keeps_its_own_newest(any_store):
    for step, part in itertools.product(range(1, 4), ("model", "optimizer")):
        uri = any_store.uri(f"{part}-{step}")
        tfvfs.save_checkpoint(uri, {"x": 1}, format="safetensors", max_to_keep=2, env=any_store.env)
    left = ["checkpoint", "model-2", "model-3", "optimizer-2", "optimizer-3"]
    assert any_store.env.get_children(any_store.root) == left


def test_a_long_history_costs_a_few_calls_for_each_file():
    env = serving(store := Bucket())
    names = [f"ckpt-{number}" for number in range(300)]
    for name, end in itertools.product(names, ("index", "meta", "data-00000-of-00001")):
        store.store(f"run/{name}.{end}", b"", tfvfs.Condition())
    history = "".join(f'all_model_checkpoint_paths: "{name}"\n' for name in names)
    env.write_bytes(
        "lab://run/checkpoint", f'model_checkpoint_path: "ckpt-299"\n{history}'.encode()
    )
    tfvfs.save_checkpoint("lab://run/ckpt-300", {"x": 1}, max_to_keep=2, env=env)
    assert len(store.files) == 6
    assert sum(env.stats()["schemes"]["lab"]["calls"].values()) < 5 * 900
