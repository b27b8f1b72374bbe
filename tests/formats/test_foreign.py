"""``latest_checkpoint`` on the folders that other libraries write."""

import os
import shutil

import pytest

import tfvfs
from tests.api.test_file_set import fill

COMMITTED = b'{"init_timestamp_nsecs": 1, "commit_timestamp_nsecs": 2}'


def latest(store, names):
    fill(store, names if isinstance(names, dict) else dict.fromkeys(names, b"PK\3\4"))
    return tfvfs.latest_checkpoint(store.root, env=store.env)


@pytest.mark.parametrize(
    ("names", "newest"),
    [
        (["loss=0.9-epoch=1/.metadata", "loss=0.2-epoch=2/.metadata"], "loss=0.2-epoch=2"),
        (["epoch_0.5/.metadata", "epoch_10.0/.metadata"], "epoch_10.0"),
        (["step-1/.metadata", "export_v1/model.keras", "eval1/preds_0.5.h5"], "step-1"),
        (["step-1/.metadata", "best/.metadata", "final/model.safetensors"], "step-1"),
        (["step-9/.metadata", "step-10/.metadata", "step-11/__0_0.distcp"], "step-10"),
        (
            [
                *("checkpoint-50/trainer_state.json", "checkpoint-100/model.safetensors"),
                *("model.safetensors", "runs/Dec30/events.out.tfevents.1"),
            ],
            "checkpoint-50",
        ),
        (
            {
                "5/_CHECKPOINT_METADATA": COMMITTED,
                "6/_CHECKPOINT_METADATA": COMMITTED.replace(b"2", b"null"),
                "7.orbax-checkpoint-tmp/_CHECKPOINT_METADATA": COMMITTED,
            },
            "5",
        ),
    ],
)
def test_the_newest_finished_step_is_named(any_store, names, newest):
    assert latest(any_store, names) == any_store.uri(newest)


@pytest.mark.parametrize(
    "names",
    [
        ["epoch=0-step=100.ckpt", "last.ckpt"],
        ["lightning_logs/version_0/checkpoints/epoch=0-step=1.ckpt"],
        ["step-1/__0_0.distcp"],
        ["model-1/.metadata", "optimizer-1/.metadata"],
        [".metadata", "__0_0.distcp"],
        ["model.h5"],
        ["02-0.31.h5"],
        ["models/model.keras"],
        ["warmup/mp_rank_00_model_states.pt", "latest"],
        ["step-1/.metadata", "last/.metadata"],
        ["checkpoint-1/trainer_state.json", "checkpoint-final/trainer_state.json"],
        ["best-0.9/.metadata", "best-0.2/.metadata"],
        ["epoch-1.pt"],
        ["weights/last.pt"],
        ["models/model_100.pt"],
        ["weights.02-0.3.hdf5"],
        ["checkpoint_100"],
        ["seed1/trainer_state.json", "seed2/trainer_state.json"],
        ["step-1/.metadata", "step-2/model/.metadata"],
        ["global_step5/mp_rank_00_model_states.pt", "latest"],
        ["1.safetensors", "2.safetensors"],
    ],
)
def test_it_raises_where_it_cannot_tell(any_store, names):
    with pytest.raises(tfvfs.FailedPreconditionError):
        latest(any_store, names)


def test_a_runs_data_and_logs_are_no_checkpoints(any_store):
    names = ["data/train.pt", "pretrained/model.safetensors", "train.bin", "config.json", "a.log"]
    assert latest(any_store, [*names, "features_v1.0.h5", "base/vgg16.keras"]) is None


def test_a_state_file_that_leads_nowhere_is_an_error_beside_safetensors(store):
    for name in ("e-1", "e-2"):
        tfvfs.save_checkpoint(store.uri(name), {"w": 1}, format="safetensors", env=store.env)
    store.env.delete_file(store.uri("e-2"))
    with pytest.raises(tfvfs.NotFoundError, match="that folder has e-1"):
        tfvfs.latest_checkpoint(store.root, env=store.env)


def test_a_step_may_be_a_link(tmp_path):
    for step in ("run/step-1", "scratch"):
        (tmp_path / step).mkdir(parents=True)
        (tmp_path / step / ".metadata").write_bytes(b"1")
    (tmp_path / "run/step-9").symlink_to(tmp_path / "scratch")
    (tmp_path / "run/last").symlink_to("step-9")
    assert tfvfs.latest_checkpoint(tmp_path / "run") == str(tmp_path / "run/step-9")


def test_a_step_that_is_rotated_during_the_scan_is_not_missed(tmp_path, monkeypatch):
    old, new, scandir = tmp_path / "step-1", tmp_path / "step-2", os.scandir
    old.mkdir()
    (old / ".metadata").write_bytes(b"1")

    def rotating(path):
        if os.fsdecode(path).rstrip("/") == str(old):
            monkeypatch.undo()
            shutil.move(old, new)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", rotating)
    assert tfvfs.latest_checkpoint(tmp_path) == str(new)


def test_no_save_lands_where_a_load_would_find_another(any_store):
    at, env = any_store.uri, any_store.env
    two = {"a": [1, 2], "b": [3, 4]}
    tfvfs.save_checkpoint(at("best/ckpt-1"), two, env=env)
    tfvfs.save_checkpoint(
        at("x.safetensors"), two, format="safetensors", max_shard_size=16, env=env
    )
    for name in ("best", "x.safetensors"):
        with pytest.raises(tfvfs.AlreadyExistsError):
            tfvfs.save_checkpoint(at(name), {"c": 1}, overwrite=True, env=env)
        assert not env.path_exists(at(f"{name}.index"))
