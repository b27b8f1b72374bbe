"""Pickled Envs, checkpoints and record files, in spawned and forked processes."""

import multiprocessing
import pickle
import shutil
import threading

import numpy as np
import pytest

import tfvfs
from tests.requirements import ROOT
from tests.servers import SECRET_KEY


def in_a_process(method, function, *arguments):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply(function, arguments)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_they_pickle_small_and_work_in_another_process(s3, method):
    env, big = s3.env, np.arange(1 << 18)
    tfvfs.save_checkpoint(s3.uri("ckpt"), {"big": big}, env=env)
    with tfvfs.RecordWriter(s3.uri("records"), env=env) as writer:
        for number in range(5000):
            writer.write(b"%d" % number)
    checkpoint = tfvfs.load_checkpoint(s3.uri("ckpt"), env=env)
    records = tfvfs.RecordFile(s3.uri("records"), env=env)
    checkpoint.read_all()
    pickled = pickle.dumps([env, checkpoint, records])
    assert len(pickled) < 1500 and SECRET_KEY.encode() not in pickled
    found = in_a_process(method, eval, "c['big'].sum(), r[-1]", {"c": checkpoint, "r": records})
    assert found == (big.sum(), b"4999")
    tfvfs.save_checkpoint(s3.uri("ckpt"), {"big": -big}, overwrite=True, env=s3.new_env())
    with pytest.raises(tfvfs.AbortedError):
        in_a_process("spawn", eval, "c['big']", {"c": checkpoint})


def test_credentials_are_looked_up_again_on_the_worker(s3, monkeypatch):
    assert s3.env.path_exists(s3.root)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "the-workers-own")
    assert in_a_process("spawn", s3.env.path_exists, s3.root)
    assert "Credential=the-workers-own/" in s3.proxy.requests[-1].headers["authorization"]


@pytest.mark.slow
def test_plugins_and_settings_from_run_time_go_along(tmp_path):
    class Local(tfvfs.Driver):
        def __init__(self, word="default"):
            self.word = word

        def stat(self, path):
            return tfvfs.FileStatistics(len(self.word))

        def list(self, path, prefix):
            return []

        def read(self, path, offset, length, condition):
            return tfvfs.Chunk(self.word.encode())

    env = tfvfs.Env()
    env.register("by.class", Local)
    env.set_configuration("by.class", "word", "configured")
    env.register("by.instance", Local("instance"))
    env.load_plugin(shutil.copy(ROOT / "examples/sqlite-plugin/tfvfs_sqlite.py", tmp_path))
    env.set_configuration("sqlite", "database", tmp_path / "files.db")
    env.write_bytes("sqlite://f", b"file")
    (tmp_path / "tfvfs_sqlite.py").unlink()
    uris = ["by.class://f", "by.instance://f", "sqlite://f"]
    here = list(map(env.read_bytes, uris))
    there = in_a_process(
        "spawn", eval, "list(map(env.read_bytes, uris))", {"env": env, "uris": uris}
    )
    assert here == there == [b"configured", b"instance", b"file"]


def test_a_worker_keeps_one_env_and_one_cache_for_all_its_tasks(s3):
    s3.put("f", bytes(1000))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for _ in range(3):
            pool.apply(s3.env.read_bytes, (s3.uri("f"),))
    assert s3.proxy.bytes_out == 1000


def test_a_driver_that_cannot_be_pickled_is_named():
    env, lock = tfvfs.Env(), threading.Lock()
    env.register("x", lambda: lock)
    with pytest.raises(tfvfs.InvalidArgumentError, match="x:// cannot be pickled"):
        pickle.dumps(env)
