"""Real TensorFlow on our schemes, always in a process of its own."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
import urllib.request

import pytest

import tfvfs
from tests.requirements import ROOT, missing
from tests.servers import free_port, serving
from tfvfs.bridge import _library, register
from tfvfs.formats._protos.event_pb2 import Event

PLUGIN = str(ROOT / "examples/sqlite-plugin/tfvfs_sqlite.py")
PROGRAMS = str(ROOT / "tests/bridge/programs.py")
BRIDGE = ["-m", "tfvfs.bridge", "--plugin", PLUGIN]


@pytest.fixture(autouse=True, scope="module")
def tensorflow_is_installed():
    if not importlib.util.find_spec("tensorflow"):
        missing("TensorFlow is not installed (it is in the extra `oracle`)")


@pytest.fixture(scope="module")
def python():
    """In place of ``[sys.executable]``, for a program that imports TensorFlow."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, ROOT / "tests/bridge/preloaded.py", f"{folder}/socket"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as listener:
            try:
                assert listener.stdout.readline() == b"ready\n"
                yield command
            finally:
                listener.kill()


@pytest.fixture(params=["minio", "sqlite"])
def target(request, new_store, server_folder, monkeypatch):
    """An Env and a folder. The environment leads a new process to the same store."""
    if request.param == "minio":
        store = new_store("minio")
        monkeypatch.setenv("AWS_ENDPOINT_URL", store.endpoint)
        return store.env, store.root
    monkeypatch.setenv("TFVFS_SQLITE_DATABASE", str(server_folder() / "files.db"))
    env = tfvfs.Env()
    env.load_plugin(PLUGIN)
    return env, "sqlite://root"


def run(command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=250, cwd=ROOT, **options)


def assert_nothing_was_lost(env, root):
    folder = f"{root}/leave_things_open"
    for name in ("text", "dropped"):
        assert env.read_bytes(f"{folder}/{name}") == b"last words"
    for name in ("plain", "gzip"):
        assert list(tfvfs.read_records(f"{folder}/{name}", env=env)) == [b"last words"]
    assert list(tfvfs.read_events(f"{folder}/logs", env=env))[-1].step == 7


def test_unchanged_tensorflow_code_works_and_exits_cleanly(target):
    """Here the process imports TensorFlow by itself."""
    env, root = target
    names = ["all_of_gfile", "whole_files", "checkpoints", "saved_models", "datasets", "summaries"]
    names += ["a_doubled_slash", "garbage_during_a_callback", "a_failed_read_is_not_the_last_line"]
    names += ["an_outage_is_not_a_fresh_start", "a_lost_file_is_reported_every_time"]
    names += ["a_tensor_that_tensorflow_reads_on_threads", "leave_things_open"]
    result = run([sys.executable, *BRIDGE, PROGRAMS, root, *names])
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == dict.fromkeys(names)
    assert_nothing_was_lost(env, root)


def test_an_uncaught_exception_ends_the_process_and_loses_nothing(python, target):
    env, root = target
    result = run([*python, *BRIDGE, PROGRAMS, root, "leave_things_open", "crash"])
    assert result.returncode == 1 and "nobody catches this" in result.stderr
    assert_nothing_was_lost(env, root)


def test_two_workers_checkpoint_and_resume(python, target):
    env, root = target
    for total in (6, 12):
        cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}
        workers = [
            subprocess.Popen(
                [*python, *BRIDGE, PROGRAMS, root, "train_on_two_workers"],
                env=os.environ
                | {
                    "TF_CONFIG": json.dumps(
                        {"cluster": cluster, "task": {"type": "worker", "index": i}}
                    )
                },
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            for i in range(2)
        ]
        try:
            outputs = [json.loads(worker.communicate(timeout=140)[0]) for worker in workers]
        finally:
            for worker in workers:
                worker.kill()
        assert outputs == [{"train_on_two_workers": None}] * 2
        saved = tfvfs.load_checkpoint(f"{root}/train_on_two_workers/0", env=env)
        assert saved["total/.ATTRIBUTES/VARIABLE_VALUE"] == total


# What TensorFlow's Python API cannot say or show.
OUT_OF_REACH = {
    "write/abort",
    "rename_file/onto_itself",  # Both also spell the scheme in capitals.
    "copy_file/to_itself",
    "delete_recursively/missing",  # The counts of what is left.
    "delete_recursively/under_a_file",
    "errors/shape",
}


def test_the_conformance_suite_passes_with_tensorflow_as_the_client(python, target):
    result = run([*python, "-m", "tests.bridge.tensorflow_client", target[1], PLUGIN])
    report = json.loads(result.stdout)
    assert {case: why for case, why in report["failures"].items() if case not in OUT_OF_REACH} == {}
    assert report["results"] > 150 and report["calls"] > 500


def test_registration_errors_and_interrupts(python):
    program = """
        import os, signal, time
        import pytest, tensorflow as tf
        import tfvfs
        from tfvfs import bridge

        for scheme in ("file", "ram"):
            with pytest.raises(tfvfs.AlreadyExistsError, match="TensorFlow already serves"):
                bridge.register(scheme)
        with pytest.raises(tfvfs.UnimplementedError, match="no driver serves"):
            bridge.register("nothing")
        with pytest.raises(tfvfs.InvalidArgumentError, match="letters, digits"):
            bridge.register("my-store")

        class Odd(BaseException):
            pass

        finished = []
        errors = {"bug": KeyError("é"), "denied": PermissionError("no\\0"), "odd": Odd()}

        class Moody(tfvfs.Driver):
            def stat(self, path):
                if path == "interrupt":
                    os.kill(os.getpid(), signal.SIGINT)
                    time.sleep(0.1)
                    finished.append(path)
                    return tfvfs.FileStatistics()
                raise errors[path]

            list = read = lambda self, *arguments: None

        env = tfvfs.Env()
        env.register("moody", Moody)
        isdir = tf.io.gfile.isdir  # A name from before the patches.
        bridge.register("moody", env=env)
        bridge.register("moody")
        with pytest.raises(tf.errors.UnknownError, match="stat moody://bug: KeyError: 'é"):
            tf.io.gfile.exists("moody://bug")
        with pytest.raises(tf.errors.PermissionDeniedError):
            isdir("moody://denied")
        with pytest.raises(tf.errors.UnknownError, match="Odd"):
            tf.io.gfile.exists("moody://odd")
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            tf.io.gfile.exists("moody://interrupt")
            time.sleep(10)
        assert finished
    """
    result = run([*python, "-c", textwrap.dedent(program)])
    assert result.returncode == 0, result.stderr
    assert "TensorFlow was told PERMISSION_DENIED" in result.stderr


def test_the_first_record_on_s3_does_not_wait_for_the_whole_file(
    python, new_store, monkeypatch, tmp_path
):
    store = new_store("minio")
    monkeypatch.setenv("AWS_ENDPOINT_URL", store.endpoint)
    for number, count in enumerate([4000, 2]):
        with tfvfs.RecordWriter(store.uri(f"part-{number}"), env=store.env) as writer:
            for _ in range(count):
                writer.write(bytes([number]) * 10_000)
    program = """
        import sys
        import tensorflow as tf
        import tfvfs
        from tfvfs import bridge

        big, small, local = sys.argv[1:]
        Records, Names = tf.data.TFRecordDataset, tf.data.Dataset.from_tensor_slices

        def mib_fetched_for_one(dataset):
            bridge.register("s3", env=(env := tfvfs.Env()))
            assert next(iter(dataset)).numpy() == bytes(10_000)
            return env.stats()["schemes"]["s3"]["bytes_read"] >> 20

        bridge.register("s3")
        assert mib_fetched_for_one(Records(big)) < 16
        assert mib_fetched_for_one(Names([big]).interleave(Records, cycle_length=1)) < 16
        assert mib_fetched_for_one(Records(big, buffer_size=16 << 20)) >= 16

        # Other schemes still work, and TensorFlow can still deal the files out among workers.
        tf.io.gfile.copy(small, local)
        assert len(list(Records([small, local.encode()]))) == 4
        from tensorflow.python.data.experimental.ops.distribute import _AutoShardDataset

        options, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
        options.experimental_distribute.auto_shard_policy = policies.FILE
        for files in (Records([big, small]), Names([big, small]).interleave(Records)):
            second = _AutoShardDataset(files.with_options(options), 2, 1)
            assert [record.numpy() for record in second] == [b"\\1" * 10_000] * 2
    """
    paths = [store.uri("part-0"), store.uri("part-1"), str(tmp_path / "local")]
    result = run([*python, "-c", textwrap.dedent(program), *paths])
    assert result.returncode == 0, result.stderr


def test_a_patch_is_left_out_if_it_is_switched_off_or_does_not_fit(python):
    program = """
        import os
        import pytest, tensorflow as tf
        from tensorflow.python.data.ops import readers
        from tensorflow.python.lib.io import file_io
        from tensorflow.python.training import py_checkpoint_reader
        import tfvfs
        from tfvfs import bridge

        before = file_io.FileIO.readline, readers._TFRecordDataset.__init__
        os.environ["TFVFS_BRIDGE_SKIP_PATCHES"] = "readlines"
        with pytest.raises(tfvfs.InvalidArgumentError, match="the patches are .*readline"):
            bridge.register("s3")
        os.environ["TFVFS_BRIDGE_SKIP_PATCHES"] = "readline, record_buffer"
        del py_checkpoint_reader.CheckpointReader
        bridge.register("s3")
        bridge.register("memory")
        assert before == (file_io.FileIO.readline, readers._TFRecordDataset.__init__)
        tfvfs.write_bytes("memory://f", b"a")
        assert tf.io.gfile.GFile("memory://f").readline() == "a"
    """
    result = run([*python, "-c", textwrap.dedent(program)])
    assert result.returncode == 0, result.stderr
    assert "patch large_tensors does not fit" in result.stderr


def test_without_the_c_library_register_says_what_is_missing(monkeypatch, tmp_path):
    monkeypatch.setattr(_library, "PATH", str(tmp_path / "absent.so"))
    with pytest.raises(tfvfs.UnimplementedError, match="no C compiler"):
        register("s3")


def test_tensorboard_shows_a_run_on_s3_as_it_grows(python, new_store):
    store, port = new_store("minio"), free_port()

    def log(steps):
        with tfvfs.RecordWriter(store.uri("run/events.out.tfevents.1"), env=store.env) as writer:
            for step in range(steps):
                summary = {"value": [{"tag": "loss", "simple_value": step}]}
                writer.write(Event(wall_time=1, step=step, summary=summary).SerializeToString())

    def shown():
        url = f"http://127.0.0.1:{port}/data/plugin/scalars/scalars?run=run&tag=loss"
        try:
            with urllib.request.urlopen(url) as reply:
                return [value for _, _, value in json.load(reply)]
        except urllib.error.HTTPError:
            return []

    log(1)
    flags = [
        "--logdir",
        store.root,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--reload_interval=1",
    ]
    command = [*python, *BRIDGE, "-m", "tensorboard.main", *flags]
    with serving(command, f"http://127.0.0.1:{port}/data/runs", store.environ):
        for steps in (1, 3):
            log(steps)
            for _ in range(600):
                if len(shown()) == steps:
                    break
                time.sleep(0.1)
            assert shown() == list(range(steps))
