"""Models for serving: shards, the frameworks' own tensors, and part of a folder."""

import json
import os

import ml_dtypes
import numpy as np
import pytest

import tfvfs
from tests.requirements import need
from tfvfs.cache._disk_folder import DiskFolder

ARRAYS = {f"t{number}": np.full(100, number, np.float32) for number in range(5)}


def save(store, name, most, **options):
    options |= {"format": "safetensors", "max_shard_size": most, "env": store.env}
    return tfvfs.save_checkpoint(store.uri(name), ARRAYS, **options)


def test_shards_replace_and_rotate_as_one_checkpoint(any_store):
    env = any_store.env
    for most, count in ((800, 3), ("1.2KB", 2), (None, 1), (1, 5)):
        uri = save(any_store, "m/model.safetensors", most, overwrite=True, metadata={"a": "b"})
        names = env.get_children(any_store.uri("m"))
        assert len(names) == count + 1 + (count > 1)
        for place in (uri, any_store.uri("m")):
            model = tfvfs.load_checkpoint(place, env=env)
            assert (model["t4"][0], len(model), model.metadata) == (4, 5, {"a": "b"})
    index = json.loads(env.read_bytes(f"{uri}.index.json"))
    assert index["weight_map"]["t1"] == "model-00002-of-00005.safetensors"
    with pytest.raises(tfvfs.AlreadyExistsError):
        save(any_store, "m/model.safetensors", None)
    for step in (1, 2, 3):
        save(any_store, f"r/step-{step}.safetensors", 1200, max_to_keep=2)
    assert {name[:6] for name in env.get_children(any_store.uri("r"))} == {
        *("checkp", "step-2", "step-3")
    }


def test_files_that_an_index_lists_are_one_checkpoint_under_any_name(tmp_path):
    for name in ("text", "vision"):
        tfvfs.save_checkpoint(tmp_path / f"{name}.safetensors", {name: [1]}, format="safetensors")
    os.remove(tmp_path / "checkpoint")
    places = {name: f"{name}.safetensors" for name in ("text", "vision")}
    (tmp_path / "all.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert list(tfvfs.load_checkpoint(tmp_path)) == ["text", "vision"]


@pytest.mark.slow
def test_a_framework_s_tensors_use_the_memory_that_was_read_into(tmp_path, monkeypatch):
    torch, jax = need("torch", "jax")
    arrays = {"w": np.arange(4096).astype(ml_dtypes.bfloat16), "big": np.array([1 << 40])}
    model = tfvfs.load_checkpoint(tfvfs.save_checkpoint(tmp_path / "m", arrays))
    read, addresses = model._bundle.read, []

    def watched(names):
        addresses.append((found := read(names))["w"].ctypes.data)
        return found

    monkeypatch.setattr(model._bundle, "read", watched)
    ours, theirs = (model.read_all(["w"], framework=name)["w"] for name in ("torch", "jax"))
    assert (ours.dtype, ours[3], theirs.dtype, theirs[3]) == (torch.bfloat16, 3, "bfloat16", 3)
    assert isinstance(theirs, jax.Array)
    assert [ours.data_ptr(), theirs.unsafe_buffer_pointer()] == addresses
    with pytest.raises(tfvfs.FailedPreconditionError, match="x64"):
        model.read_all(framework="jax")


def test_local_path_takes_part_of_a_folder(any_store):
    env = any_store.env
    for name in ("config.json", "model.safetensors", "pytorch_model.bin", "onnx/config.json"):
        env.recursively_create_dir(any_store.uri(f"m/{name}").rpartition("/")[0])
        env.write_bytes(any_store.uri(f"m/{name}"), name.encode())
    choice = {"include": ["*.json", "*.safetensors"], "exclude": "onnx/"}
    with tfvfs.local_path(any_store.uri("m"), **choice, env=env) as path:
        assert sorted(os.listdir(path)) == ["config.json", "model.safetensors"]
        assert tfvfs.read_bytes(f"{path}/config.json") == b"config.json"
    with tfvfs.local_path(any_store.uri("m"), env=env) as path:
        assert len(os.listdir(path)) == 4
    with pytest.raises(tfvfs.NotFoundError, match="include"):
        tfvfs.local_path(any_store.uri("m"), include="*.gguf", env=env).__enter__()


def test_the_default_cap_gives_way_to_a_model_that_the_disk_has_room_for(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(tfvfs.CacheConfig, "disk_max_bytes", 1 << 20)
    env = s3.new_env(tfvfs.CacheConfig(disk_dir=tmp_path, disk_max_bytes=1 << 20))
    s3.put("large", bytes(3 << 20))
    s3.put("small", bytes(900_000))
    for name in ("large", "small", "large"):
        s3.proxy.reset()
        with tfvfs.local_path(s3.uri(name), env=env) as path:
            assert os.path.getsize(path) > 800_000
    assert s3.proxy.bytes_out < 10_000 and DiskFolder.at(tmp_path).usage()[0] == 2
    DiskFolder.at(tmp_path).clear()
    monkeypatch.setattr(DiskFolder, "_spare_space", lambda *_: 2 << 20)
    with pytest.raises(tfvfs.ResourceExhaustedError, match="are free"):
        tfvfs.local_path(s3.uri("large"), env=env).__enter__()
