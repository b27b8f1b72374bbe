"""Runs as they really are: with logs, links, passing files and models in subfolders."""

import os

import pytest

import tfvfs
from tests.api.test_publishing import publish, stored
from tfvfs._system import layouts


def test_a_log_that_cannot_be_copied_holds_no_pointer_back(tmp_path):
    run, backup = tmp_path / "run", tmp_path / "backup"
    tfvfs.save_checkpoint(run / "ckpt-1", {"x": 1})
    (run / "wandb").mkdir()
    os.symlink("gone", run / "wandb/debug.log")
    with pytest.raises(tfvfs.StatusError, match=r"debug\.log"):
        tfvfs.Env().sync(run, backup)
    assert tfvfs.load_checkpoint(backup)["x"] == 1


def test_a_model_has_its_parts_and_not_its_logs():
    step = ["s/trainer_state.json", "s/scheduler.pt", "s/optimizer_0/.metadata"]
    step += ["s/pytorch_model_fsdp_0/__0_0.distcp"]
    assert layouts.models([*step, "s/train.log", "s/metrics.csv", "s/other/a"]) == [step]


def test_sync_refuses_rival_weights_when_only_they_are_new(tmp_path):
    env, old = tfvfs.Env(), {"config.json": b"1", "model.safetensors": b"1"}
    publish(env, tmp_path / "old", old)
    publish(env, tmp_path / "new", {"config.json": b"1", "pytorch_model.bin": b"2"})
    with pytest.raises(tfvfs.FailedPreconditionError, match="from another save"):
        tfvfs.Env().sync(tmp_path / "new", tmp_path / "old")
    assert stored(env, str(tmp_path / "old")) == old


def test_a_data_set_of_safetensors_may_grow_while_it_is_listed(tmp_path, monkeypatch):
    scandir = os.scandir

    def growing(path):
        (tmp_path / f"{len(os.listdir(tmp_path))}.safetensors").write_bytes(b"1")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", growing)
    assert len(tfvfs.FileSet(tmp_path)) > 1


def test_a_job_may_resume_in_its_own_folder(tmp_path):
    publish(tfvfs.Env(), tmp_path, {"status.json": b"1", "a.log": b"1", "step-1/w.pt": b"1"})
    with tfvfs.local_path(tmp_path) as path:
        publish(tfvfs.Env(), tmp_path / "step-2", {"w.pt": b"2"})
        for name in ("status.json", "a.log"):
            (tmp_path / name).write_bytes(b"2")
        (tmp_path / "step-1/w.pt").unlink()
    assert path == str(tmp_path)


@pytest.mark.parametrize("end", ["", "_$folder$"])
def test_sync_deletes_a_folders_marker_with_the_folder(s3, tmp_path, end):
    for key in (f"old{end}", "old/f", f"kept{end}", "kept/f"):
        s3.put(key, b"")
    publish(s3.env, tmp_path, {"kept/f": b""})
    s3.env.sync(tmp_path, s3.root, delete=True)
    assert {*s3.keys()} - {""} == {f"kept{end}", "kept/f"}
