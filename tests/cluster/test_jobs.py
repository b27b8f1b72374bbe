"""Batch inference, copies and checkpoints on a LocalCluster, with MinIO."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import tfvfs
from tests.cluster.models import outputs_in, save_model, save_rows
from tfvfs import runtime

RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=(4, 4)).astype(np.float32)
ROWS = RNG.normal(size=(900, 4)).astype(np.float32)


@pytest.fixture
def store(new_store):
    store = new_store("minio", proxied=True)
    save_model(store.env, store.uri("model"), WEIGHTS)
    for number, rows in enumerate(np.split(ROWS, [500, 500, 600, 750])):
        save_rows(store.env, store.uri(f"in/{number}"), rows, "gzip" if number == 2 else None)
    return store


def command(store, *arguments):
    line = [sys.executable, "-m", "tfvfs.cli", *arguments, "-o", f"endpoint_url={store.endpoint}"]
    return subprocess.run(line, capture_output=True, text=True, timeout=200)


def infer(store, folder, *flags):
    where = ["--records", store.uri("in/*"), "--output", store.uri(folder)]
    return command(store, "run", store.uri("model"), *where, *flags)


def test_workers_give_the_result_of_one_process_also_if_one_is_killed(store, mortal_client):
    assert infer(store, "alone", "--workers", "0", "--shards", "8").returncode == 0
    alone = outputs_in(store.env, store.uri("alone"))
    np.testing.assert_allclose(alone, np.tanh(ROWS @ WEIGHTS), atol=1e-5)

    victim = next(iter(mortal_client.run(os.getpid).values()))
    killing = store.proxy.inject(
        "PUT .*part-", skip=3, before=lambda _: os.kill(victim, signal.SIGKILL)
    )
    result = infer(store, "spread", "--scheduler", mortal_client.scheduler.address, "--shards", "8")
    assert (result.returncode, killing.fired) == (0, 1), result.stderr
    assert np.array_equal(outputs_in(store.env, store.uri("spread")), alone)


def test_a_second_run_finishes_what_is_missing_and_refuses_another_job(store):
    store.proxy.inject("PUT .*part-00003", status=403, code="AccessDenied")
    first = infer(store, "out", "--workers", "2")
    assert first.returncode == 1 and first.stderr.count("PERMISSION_DENIED: s3://") == 1
    assert "Traceback" not in first.stderr
    store.proxy.reset()
    assert "4 from before" in infer(store, "out").stdout
    assert ["part-00003" in r.path for r in store.proxy.requests if r.method == "PUT"] == [True]
    assert len(outputs_in(store.env, store.uri("out"))) == len(ROWS)
    assert json.loads(store.get("out/job.json")).keys() == {
        "format",
        "model",
        "signature",
        "feed",
        "shards",
    }

    save_model(store.env, store.uri("model"), -WEIGHTS)
    refused = infer(store, "out")
    assert (
        refused.returncode == 1 and "another job (its job.json differs in model)" in refused.stderr
    )


def test_records_that_do_not_fit_the_model_are_named(store):
    save_rows(store.env, store.uri("in/0"), [[1.0, 2.0]])
    result = infer(store, "out", "--workers", "0")
    assert result.returncode == 1 and "in/0: the feature 'x' has [2] values" in result.stderr


def test_cp_runs_on_a_cluster(store, client, tmp_path):
    result = command(
        store, "cp", "-r", store.uri("in"), str(tmp_path), "--scheduler", client.scheduler.address
    )
    assert result.returncode == 0, result.stderr
    assert [(tmp_path / "in" / n).read_bytes() for n in "01234"] == [
        store.get(f"in/{n}") for n in "01234"
    ]


def test_a_scheduler_that_is_not_there_is_one_line(store):
    result = command(
        store, "cp", store.uri("in/0"), store.uri("copy"), "--scheduler", "nonsense://"
    )
    assert (
        result.returncode == 1 and result.stderr.count("\n") == 1 and "UNAVAILABLE" in result.stderr
    )


def test_models_and_shards_of_records_work_on_dask_workers(store, client):
    env, files = store.env, store.env.get_matching_paths(store.uri("in/*"))
    session = runtime.load(store.uri("model"), env=env)

    def total(index):
        records = tfvfs.read_records(files, shard_index=index, shard_count=3, env=env)
        rows = np.stack([tfvfs.parse_example(record)["x"] for record in records])
        return len(rows), session.call("serving_default", {"x": rows})["y"].sum()

    counts, sums = zip(*client.gather(client.map(total, range(3), pure=False)), strict=True)
    assert sum(counts) == len(ROWS)
    assert sum(sums) == pytest.approx(np.tanh(ROWS @ WEIGHTS).sum(), abs=1e-2)


def test_workers_write_one_checkpoint_and_a_death_leaves_the_last_one(
    store, mortal_client, tf, tmp_path
):
    env, run = store.env, store.uri("run")

    def save(index, step):
        arrays = {f"part{index}": np.full(3, step)}
        if (step, index) == (2, 1):
            os._exit(1)
        return tfvfs.save_checkpoint_shard(f"{run}/ckpt-{step}", arrays, index, 2, env=env)

    receipts = mortal_client.gather(mortal_client.map(save, range(2), step=1))
    tfvfs.merge_checkpoint_shards(f"{run}/ckpt-1", receipts, env=env)
    survivor = mortal_client.submit(save, 0, 2).result()
    with pytest.raises(OSError):
        mortal_client.run(save, 1, 2, workers=list(mortal_client.nthreads())[:1])
    with pytest.raises(tfvfs.InvalidArgumentError):
        tfvfs.merge_checkpoint_shards(f"{run}/ckpt-2", [survivor], env=env)
    assert tfvfs.latest_checkpoint(run, env=env) == f"{run}/ckpt-1"
    for name in env.get_children(run):
        env.copy_file(f"{run}/{name}", tmp_path / name)
    assert [tf.train.load_variable(tmp_path, f"part{n}").tolist() for n in range(2)] == [
        [1, 1, 1]
    ] * 2


def test_a_text_model_is_fed_as_asked_and_a_changed_vocabulary_is_another_job(tf, tmp_path):
    (tmp_path / "words").write_text("cat\ndog\n")
    module = tf.Module()
    words = tf.lookup.TextFileInitializer(str(tmp_path / "words"), tf.string, -2, tf.int64, -1)
    module.table = tf.lookup.StaticHashTable(words, -1)
    look_up = tf.function(lambda w: {"id": module.table.lookup(w)})
    signature = look_up.get_concrete_function(tf.TensorSpec([None], tf.string, name="w"))
    tf.saved_model.save(module, str(tmp_path / "model"), signature)
    for name, values in {"a": ["dog"], "b": [], "c": ["cat", "bird"]}.items():
        with tfvfs.RecordWriter(tmp_path / name) as writer:
            for value in values:
                writer.write(tfvfs.serialize_example({"w": value}))

    def run(*flags):
        line = "run model --records c --records [ab] --output out --workers 0".split()  # noqa: SIM905
        command = [sys.executable, "-m", "tfvfs.cli", *line, *flags]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

    assert "pass --feed" in run()
    assert run("--feed", "features") == ""
    parts = [np.load(path)["id"].tolist() for path in sorted(tmp_path.glob("out/part-*"))]
    assert parts == [[0, -1], [1], []]
    (tmp_path / "model/assets/words").write_text("dog\ncat\n")
    assert "differs in model" in run("--feed", "features")
