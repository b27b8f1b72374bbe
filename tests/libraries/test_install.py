import importlib.util
import json
import os
import subprocess

import pytest

import tfvfs
from tests.keys import ACCESS_KEY, SECRET_KEY
from tests.requirements import ROOT, missing
from tests.stores import PluginStore


def need(*modules):
    for module in modules:
        if not importlib.util.find_spec(module):
            missing(f"{module} is not installed (it is in the extra `frameworks` or `oracle`)")


def run(store, code, folder):
    # The environment's endpoint is a closed port, so whatever goes round tfvfs fails.
    environ = {**os.environ, "PYTHONPATH": str(ROOT)}
    environ |= {"HF_ENDPOINT": "http://127.0.0.1:9", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
    result = subprocess.run(
        store.program(code), cwd=folder, env=environ, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_pytorch_hugging_face_and_the_rest_work_on_s3_and_on_a_plugin(new_store, tmp_path):
    """They share one process, since importing them takes most of the time."""
    need("torch", "jax", "lightning", "transformers", "datasets", "tensorboard", "tensorboardX")
    plugin = PluginStore(tmp_path)
    code = f"""
        import json
        from tests.libraries import programs
        env.load_plugin({plugin.plugin!r})
        env.set_configuration("sqlite", "database", {plugin.options["database"]!r})
        json.dump(programs.run_all([root, {plugin.root!r}], env), open("results.json", "w"))
    """
    run(new_store("minio"), code, tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    failures = [f"{name}: {text}" for name, text in results.items() if isinstance(text, str)]
    assert not failures, "\n".join(failures)
    assert len(results) == 20 and min(results.values()) > 0
    assert results["with_tensorboard s3"] < 40  # Of 100 events.


def test_s3fs_options_choose_the_server_and_equal_ones_share_a_cache(counted, tmp_path):
    counted.put("f.csv", b"x\n1\n")
    options = {"key": ACCESS_KEY, "secret": SECRET_KEY, "anon": False, "default_block_size": 5}
    options |= {"client_kwargs": {"endpoint_url": counted.endpoint, "region_name": "us-east-1"}}
    options |= {"config_kwargs": {"s3": {"addressing_style": "path"}, "retries": {"mode": "x"}}}
    code = f"""
        import pickle, fsspec, pytest
        tfvfs.install("s3")
        for _ in range(2):
            with fsspec.open(root + "/f.csv", **{options!r}) as file:
                assert file.read() == b"x\\n1\\n"
        fs = pickle.loads(pickle.dumps(fsspec.filesystem("s3", **{options!r})))
        assert fs.cat(root + "/f.csv") == b"x\\n1\\n"
        text = fsspec.filesystem("s3", **{options!r}).to_json()
        assert fsspec.AbstractFileSystem.from_json(text).exists(root[5:] + "/f.csv")
        with pytest.raises(tfvfs.InvalidArgumentError):
            fs.cat(root + "/f.csv", version_id="older")
        with pytest.raises(PermissionError):
            fsspec.filesystem("s3", **{options!r} | {{"secret": "wrong"}}).exists(root)
        for bad in ({{"session": 1}}, {{"endpont_url": "x"}}):
            with pytest.raises(tfvfs.InvalidArgumentError, match=min(bad)):
                fsspec.filesystem("s3", **bad)
    """
    run(counted, code, tmp_path)
    assert [request.status for request in counted.proxy.requests[:3]] == [206, 304, 304]


def test_a_scheme_that_we_serve_through_fsspec_can_be_installed(new_store, tmp_path):
    code = """
        import fsspec
        from fsspec.implementations.memory import MemoryFileSystem
        fsspec.register_implementation("theirs", type("Theirs", (MemoryFileSystem,), {}))
        for _ in range(2):
            tfvfs.install("theirs")
        fsspec.filesystem("theirs").pipe("folder/f", b"data")
        assert tfvfs.Env().read_bytes("theirs://folder/f") == b"data"
    """
    run(new_store("local"), code, tmp_path)


def test_tensorflow_is_served_once_it_is_imported_and_keras_loses_no_weights(new_store, tmp_path):
    need("tensorflow")
    code = """
        import os, sys, numpy as np, pytest
        tfvfs.install("s3", env=env)
        assert "tensorflow" not in sys.modules
        import tensorflow as tf
        tfvfs.install("memory", env=env)
        env.create_dir("memory://folder")
        for uri in (root + "/f", "memory://folder/f"):
            tf.io.write_file(uri, "data")
            assert env.read_bytes(uri) == b"data"

        import keras
        def new():
            return keras.Sequential([keras.Input([200]), *map(keras.layers.Dense, (200, 200))])
        model = new()
        model.save_weights(root + "/m.weights.h5")
        sharded = lambda path: model.save_weights(path, max_shard_size=0.0002)
        for name, save in (("old/m.h5", model.save), ("shards/m.weights.json", sharded)):
            with pytest.raises(tfvfs.UnimplementedError, match="local_path"):
                save(f"{root}/{name}")
            with tfvfs.local_path(f"{root}/{name}", "w", env=env) as path:
                save(path)
        assert os.listdir() == [] and len(env.get_children(root + "/shards")) > 2
        with tfvfs.local_path(root, env=env) as folder:
            paths = [folder + "/old/m.h5", folder + "/shards/m.weights.json"]
            for path in (root + "/m.weights.h5", *paths):
                (other := new()).load_weights(path)
                assert all(map(np.array_equal, other.get_weights(), model.get_weights()))
    """
    (folder := tmp_path / "empty").mkdir()
    run(new_store("minio"), code, folder)


@pytest.mark.parametrize("with_tensorflow", [False, True])
def test_a_tensorboard_writer_that_is_never_closed_loses_no_event(
    new_store, tmp_path, with_tensorflow
):
    need("torch", "tensorboard", "tensorboardX", "tensorflow")
    code = f"""
        import multiprocessing, sys
        if not {with_tensorflow}:
            sys.modules["tensorflow"] = None
        tfvfs.install("s3", env=env)
        import tensorboardX
        from torch.utils import tensorboard

        def log(name, library):
            writer = library.SummaryWriter(root + "/" + name)
            for step in range(200):
                writer.add_scalar("loss", 1, step)
            return writer

        if not {with_tensorflow}:
            forking = multiprocessing.get_context("fork")
            child = forking.Process(target=log, args=("child", tensorboard))
            child.start()
            child.join()
        kept = log("x", tensorboardX), log("kept", tensorboard)
        log("dropped", tensorboard)
    """
    run(store := new_store("minio"), code, tmp_path)
    for name in ["x", "kept", "dropped", *([] if with_tensorflow else ["child"])]:
        events = tfvfs.read_events(store.uri(name), env=store.env)
        assert [event.step for event in events if event.scalars] == list(range(200)), name


def test_a_lost_log_is_reported_by_every_close(new_store, tmp_path):
    need("tensorboard")
    code = """
        import sys, pytest
        sys.modules["tensorflow"] = None
        from tensorboard.summary.writer.event_file_writer import EventFileWriter, event_pb2
        from tests.fakes import Versioned, serving

        tfvfs.install("lab", env=serving(Versioned))
        writer = EventFileWriter("lab://logs")
        def refuse(*arguments):
            raise PermissionError("no")
        Versioned.store = refuse
        writer.add_event(event_pb2.Event(step=1))
        for _ in range(2):
            with pytest.raises(PermissionError):
                writer.close()
    """
    run(new_store("local"), code, tmp_path)
