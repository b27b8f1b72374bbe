"""Unchanged TensorFlow code, each function on a folder that the bridge serves.

python -m tfvfs.bridge tests/bridge/programs.py ROOT NAME...
"""

import gc
import json
import os
import sys
import traceback

import numpy as np
import pytest
import tensorflow as tf

import tfvfs
import tfvfs.bridge

sys.path.insert(0, os.getcwd())
from tests.fakes import Versioned, serving

gfile = tf.io.gfile
ALIVE = []  # What the interpreter still holds when it exits.


def model(value):
    module = tf.Module()
    module.w = tf.Variable(np.full((300, 400), value, np.float32))
    module.double = tf.function(lambda x: x * module.w[0, 0], input_signature=[tf.TensorSpec([])])
    return module


def write_records(path, numbers, compression=None):
    with tf.io.TFRecordWriter(path, compression) as writer:
        for number in numbers:
            writer.write(b"%01000d" % number)


def all_of_gfile(root):
    gfile.makedirs(f"{root}/d/sub")
    gfile.mkdir(f"{root}/d/sub")
    with gfile.GFile(f"{root}/d/é [1].txt", "w") as file:
        file.write("one\n")
        file.flush()
        assert tfvfs.read_bytes(file.name) == b"one\n" and file.tell() == 4
        file.write("x" * 600_000)
    gfile.rename(file.name, f"{root}/d/f")
    with gfile.GFile(f"{root}/d/f", "a") as file:
        file.write("\nend")
        assert file.tell() == 600_008
    with gfile.GFile(f"{root}/d/f") as file:
        assert file.readline() == "one\n" and file.size() == 600_008
        file.seek(-3, 2)
        assert file.read(100) == "end"
    gfile.copy(f"{root}/d/f", f"{root}/d/sub/g")
    assert gfile.exists(f"{root}/d/f") and not gfile.exists(f"{root}/d/f/below")
    assert gfile.isdir(f"{root}/d/") and not gfile.isdir(f"{root}/d/f")
    assert gfile.stat(f"{root}/d/f").length == 600_008 and gfile.stat(f"{root}/d").is_directory
    assert gfile.glob(f"{root}/d/*/?") == [f"{root}/d/sub/g"] and gfile.glob(f"{root}/z*") == []
    gfile.rename(f"{root}/d", f"{root}/e")
    assert list(gfile.walk(f"{root}/e")) == [
        (f"{root}/e", ["sub"], ["f"]),
        (f"{root}/e/sub", [], ["g"]),
    ]
    for error, call in [
        (tf.errors.NotFoundError, lambda: gfile.GFile(f"{root}/missing").read()),
        (tf.errors.AlreadyExistsError, lambda: gfile.copy(f"{root}/e/f", f"{root}/e/sub/g")),
        (tf.errors.FailedPreconditionError, lambda: gfile.remove(f"{root}/e")),
    ]:
        with pytest.raises(error):
            call()
    gfile.remove(f"{root}/e/f")
    gfile.rmtree(f"{root}/e")
    assert gfile.listdir(root) == []


def whole_files(root):
    data = os.urandom(3_000_000)
    tf.io.write_file(f"{root}/new/f", data)
    assert tf.io.read_file(f"{root}/new/f").numpy() == data == tfvfs.read_bytes(f"{root}/new/f")
    gfile.copy(__file__, f"{root}/from-disk")
    assert tfvfs.read_bytes(f"{root}/from-disk") == tfvfs.read_bytes(__file__)
    tfvfs.write_bytes(f"{root}/floats", np.arange(4, dtype=np.float32))
    mapped = tf.raw_ops.ImmutableConst(
        dtype=tf.float32, shape=[4], memory_region_name=f"{root}/floats"
    )
    assert mapped.numpy().tolist() == [0, 1, 2, 3]


def checkpoints(root):
    assert tf.train.latest_checkpoint(root) is None
    saved = model(0)
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(m=saved), root, max_to_keep=2)
    for step in range(1, 4):
        saved.w.assign_add(tf.ones_like(saved.w))
        manager.save(step)
    kept = [f"ckpt-{n}.{kind}" for n in (2, 3) for kind in ("data-00000-of-00001", "index")]
    assert gfile.listdir(root) == ["checkpoint", *kept]
    restored = model(0)
    tf.train.Checkpoint(m=restored).restore(tf.train.latest_checkpoint(root)).expect_partial()
    key = "m/w/.ATTRIBUTES/VARIABLE_VALUE"
    for values in (restored.w, tf.train.load_variable(root, key), tfvfs.load_checkpoint(root)[key]):
        assert np.all(np.asarray(values) == 3)


def a_tensor_that_tensorflow_reads_on_threads(root):
    from tfvfs.bridge import _patches

    prefix = tf.train.Checkpoint(m=model(5)).save(f"{root}/ckpt")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_patches, "THREADED_BYTES", 100_000)
        reader = tf.train.load_checkpoint(prefix)
        assert np.all(reader.get_tensor("m/w/.ATTRIBUTES/VARIABLE_VALUE") == 5)
    assert len(reader._large) == 1


def saved_models(root):
    tf.saved_model.save(model(2), root)
    loaded = tf.saved_model.load(root)
    assert loaded.double(21.0) == 42


def datasets(root):
    for shard in range(4):
        write_records(f"{root}/plain-{shard}", range(shard * 700, shard * 700 + 700))
        write_records(f"{root}/gzip-{shard}", range(shard * 700, shard * 700 + 700), "GZIP")

    def read(name, compression):
        return tf.data.Dataset.list_files(f"{root}/{name}-*").interleave(
            lambda path: tf.data.TFRecordDataset(path, compression), 4, num_parallel_calls=4
        )

    def numbers(dataset):
        return sorted(int(record) for batch in dataset.batch(500) for record in batch.numpy())

    assert numbers(read("plain", "")) == numbers(read("gzip", "GZIP")) == list(range(2800))
    for _ in range(20):  # Destroying an iterator waits for threads that are inside a read.
        next(iter(read("plain", "").prefetch(2)))
    cached = read("plain", "").cache(f"{root}/cache")
    assert numbers(cached) == list(range(2800))
    for path in gfile.glob(f"{root}/plain-*"):
        gfile.remove(path)
    assert numbers(cached) == list(range(2800))


def summaries(root):
    writer = tf.summary.create_file_writer(root)
    writer.flush()
    (path,) = gfile.glob(f"{root}/*tfevents*")
    records = tf.compat.v1.io.tf_record_iterator(path)
    assert list(records)
    for step in range(3):
        with writer.as_default():
            tf.summary.write("loss", 1.0, step)
        writer.flush()
        assert [tf.compat.v1.Event.FromString(record).step for record in records] == [step]
    writer.close()


def a_doubled_slash(root):
    checkpoint = tf.train.Checkpoint(w=tf.Variable(7.0))
    checkpoint.save(f"{root}/" + "/ckpt")
    for latest in (tf.train.latest_checkpoint(f"{root}/"), tfvfs.latest_checkpoint(root)):
        checkpoint.w.assign(0)
        checkpoint.restore(latest).assert_consumed()
        assert checkpoint.w == 7


def garbage_during_a_callback(root):
    """TensorFlow holds the lock that freeing a variable needs, while it makes a summary writer."""

    class Littering(Versioned):
        def stat(self, path):
            cycle = [variables.pop()] if variables else []
            cycle.append(cycle)
            del cycle
            litter.append([[] for _ in range(5000)])
            return super().stat(path)

    variables, litter = [tf.Variable(1.0) for _ in range(20)], []
    tfvfs.bridge.register("lab", env=serving(Littering))
    tf.summary.create_file_writer("lab://logs").close()
    assert litter and gc.isenabled()


def a_failed_read_is_not_the_last_line(root):
    class Failing(Versioned):
        def read(self, path, offset, length, condition):
            if offset > 1 << 20:
                raise ConnectionError("down")
            return super().read(path, offset, length, condition)

    tfvfs.bridge.register("lab", env=(env := serving(Failing)))
    env.write_bytes("lab://text", b"a line\n" * 500_000)
    file = gfile.GFile("lab://text")
    for _ in range(2):
        with pytest.raises(tf.errors.UnavailableError):
            list(file)


def an_outage_is_not_a_fresh_start(root):
    class Failing(Versioned):
        def stat(self, path):
            if failure:
                raise failure
            return super().stat(path)

        def read(self, *arguments):
            if failure:
                raise failure
            return super().read(*arguments)

    import keras

    failure, state = None, tf.train.Checkpoint(step=tf.Variable(3))
    tfvfs.bridge.register("lab", env=(env := serving(Failing)))
    gfile.makedirs("lab://run/checkpoint")
    assert tf.train.latest_checkpoint("lab://run") is tf.train.latest_checkpoint("lab://no") is None
    gfile.rmtree("lab://run/checkpoint")
    prefix = tf.train.CheckpointManager(state, "lab://run", 1).save()
    backup = keras.callbacks.BackupAndRestore("lab://run", double_checkpoint=True)
    backup.set_model(keras.Sequential([keras.Input([1]), keras.layers.Dense(1)]))
    calls = [
        tf.train.get_checkpoint_state,
        tf.train.latest_checkpoint,
        gfile.isdir,
        gfile.exists,
        gfile.listdir,
    ]
    calls += [tf.train.list_variables, tf.compat.v1.gfile.IsDirectory]
    calls += [lambda run: list(gfile.walk(run)), lambda run: state.restore(prefix)]
    calls += [lambda run: tf.train.CheckpointManager(state, run, 1), backup.on_train_begin]
    calls += [lambda run: tf.compat.v1.train.checkpoint_exists(prefix)]
    calls += [lambda run: gfile.copy(__file__, f"{run}/checkpoint")]
    for cause, error in (
        (ConnectionError("down"), tf.errors.UnavailableError),
        (PermissionError("no"), tf.errors.PermissionDeniedError),
    ):
        failure = cause
        for call in calls:
            with pytest.raises(error):
                call("lab://run")
    failure = None
    assert tf.train.latest_checkpoint(checkpoint_dir="lab://run") == prefix
    env.write_bytes("lab://run/checkpoint", b"model_check")
    with pytest.raises(tf.errors.DataLossError, match="state file"):
        tf.train.latest_checkpoint("lab://run")


def a_lost_file_is_reported_every_time(root):
    class Full(Versioned):
        def store(self, *arguments):
            if is_full:
                raise tfvfs.ResourceExhaustedError("full")
            return super().store(*arguments)

    is_full = False
    tfvfs.bridge.register("lab", env=serving(Full))
    writers = [gfile.GFile("lab://text", "w"), tf.io.TFRecordWriter("lab://records")]
    for writer in writers:
        writer.write(b"lost")
    writers.append(tf.summary.create_file_writer("lab://logs"))
    is_full = True
    with pytest.raises(tf.errors.ResourceExhaustedError), writers[-1].as_default():
        tf.summary.write("loss", 1.0, step=7)
    for writer in writers:
        for call in (writer.close, writer.close, writer.flush):
            with pytest.raises(tf.errors.ResourceExhaustedError):
                call()
    is_full = False
    with tf.Graph().as_default():
        old = tf.compat.v1.summary.FileWriter("lab://old")
    old.flush()
    is_full = True
    old.add_event(tf.compat.v1.Event(step=1))
    for _ in range(2):
        with pytest.raises(RuntimeError, match="full"):
            old.close()


def leave_things_open(root):
    write_records(f"{root}/input", range(3000))
    endless = tf.data.Dataset.from_tensors(f"{root}/input").repeat()
    ALIVE.append(
        iter(endless.interleave(tf.data.TFRecordDataset, 4, num_parallel_calls=4).prefetch(10**6))
    )
    next(ALIVE[0])
    ALIVE.append(gfile.GFile(f"{root}/text", "w"))
    ALIVE.append(tf.io.TFRecordWriter(f"{root}/plain"))
    ALIVE.append(tf.io.TFRecordWriter(f"{root}/gzip", "GZIP"))
    for writer in ALIVE[1:]:
        writer.write(b"last words")
    ALIVE.append(tf.summary.create_file_writer(f"{root}/logs"))
    with ALIVE[-1].as_default():
        tf.summary.write("loss", 1.0, step=7)
    gfile.GFile(f"{root}/dropped", "w").write("last words")


def train_on_two_workers(root):
    """Runs three more steps from the newest checkpoint."""
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        total = tf.Variable(0.0, aggregation=tf.VariableAggregation.SUM)
    checkpoint = tf.train.Checkpoint(total=total)
    if latest := tf.train.latest_checkpoint(f"{root}/0"):
        checkpoint.restore(latest)
    step = tf.function(lambda: strategy.run(lambda: total.assign_add(1.0)))
    for _ in range(3):
        step()
    index = strategy.cluster_resolver.task_id
    tf.train.CheckpointManager(checkpoint, f"{root}/{index}", max_to_keep=1).save()
    step()  # So that neither worker leaves while the other still needs it.


if __name__ == "__main__":
    outcomes = {}
    for name in sys.argv[2:]:
        if name == "crash":
            raise RuntimeError("nobody catches this")
        try:
            gfile.makedirs(f"{sys.argv[1]}/{name}")
            outcomes[name] = globals()[name](f"{sys.argv[1]}/{name}")
        except Exception:
            outcomes[name] = traceback.format_exc()
    print(json.dumps(outcomes))
