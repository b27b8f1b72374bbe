import shutil

import pytest

import tfvfs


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
    tfvfs.save_checkpoint(tmp_path / "a", {"x": 1}, max_to_keep=1)
    for arrays, count in (({"x": object()}, 1), ({"x": 2}, 0), ({"x": 2}, True)):
        with pytest.raises(tfvfs.InvalidArgumentError):
            tfvfs.save_checkpoint(tmp_path / "b", arrays, max_to_keep=count)
    assert tfvfs.load_checkpoint(tmp_path)["x"] == 1


def test_one_that_was_deleted_by_hand_does_not_count(tmp_path):
    for name in "ab":
        tfvfs.save_checkpoint(tmp_path / name, {"x": 1})
    (tmp_path / "b.index").unlink()
    receipt = tfvfs.save_checkpoint_shard(tmp_path / "c", {"x": 1}, 0, 1)
    tfvfs.merge_checkpoint_shards(tmp_path / "c", [receipt], max_to_keep=2)
    assert sorted(path.stem for path in tmp_path.glob("*.index")) == ["a", "c"]


def test_tensorflows_state_file_is_pruned_but_never_outside_its_folder(tf, tmp_path):
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(), tmp_path / "run", None)
    saved = [manager.save() for _ in range(2)]
    tf.compat.v1.train.update_checkpoint_state(str(tmp_path / "run"), saved[-1], saved)
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    tfvfs.save_checkpoint(tmp_path / "copy/new", {"x": 1}, max_to_keep=1)
    assert len(list(tmp_path.glob("run/*.index"))) == 2
    tfvfs.save_checkpoint(tmp_path / "run/new", {"x": 1}, max_to_keep=2)
    state = tf.train.get_checkpoint_state(tmp_path / "run")
    assert state.all_model_checkpoint_paths == [saved[1], str(tmp_path / "run/new")]
    assert not list(tmp_path.glob("run/ckpt-1.*"))
