"""A Run's steps: which count, which stay, and what a failure in the background does."""

import contextlib
import json
import multiprocessing
import os
import pickle
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tfvfs
from tests.fakes import Plain, serving
from tfvfs.formats._steps import snapshot


def state(value):
    return {"w": np.full(1000, value), "step": value}


def test_steps_rotate_and_the_latest_loads(any_store):
    env, uri = any_store.env, any_store.uri("run")
    with tfvfs.Run(uri, keep=2, env=env) as run:
        assert (run.steps(), run.latest()) == ([], None)
        with pytest.raises(tfvfs.NotFoundError):
            run.load()
        for step in (0, 9, 10, 100):
            run.save(step, state(step))
    assert (run.steps(), run.latest(), run.load()["step"]) == ([10, 100], 100, 100)
    assert env.get_children(uri) == ["step-10", "step-100"]
    run.save(10, state(11))  # A job that went back keeps what is ahead of it.
    assert (run.load(10)["w"][0], run.steps()) == (11, [10, 100])
    assert tfvfs.latest_checkpoint(uri, env=env) == f"{uri}/step-100"
    for place in (uri, f"{uri}/step-100"):
        assert tfvfs.load_checkpoint(place, env=env)["w"][0] == 100
    with pytest.raises(tfvfs.NotFoundError, match="no finished step 9"):
        run.load(9)


def test_a_state_is_sharded_safetensors_with_checksums(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "SHARD_BYTES", 10_000)
    with tfvfs.Run(tmp_path) as run:
        run.save(1, {"a": np.arange(1000), "b": {"c": np.ones(1000)}})
    first, second = sorted(tmp_path.glob("step-1/*.safetensors"))
    assert list(safetensors.numpy.load_file(second)) == ["b/c"]
    first.write_bytes(first.read_bytes()[:-1] + b"!")
    for read in (run.load, lambda: tfvfs.load_checkpoint(tmp_path / "step-1")["a"]):
        with pytest.raises(tfvfs.DataLossError, match=r"'a' in .* checksum"):
            read()


def test_a_damaged_or_a_later_marker_is_refused(tmp_path):
    with tfvfs.Run(tmp_path) as run:
        run.save(1, {"lr": 0.25})
    text = (marker := tmp_path / "step-1/tfvfs-step.json").read_text()
    marker.write_text(text.replace("0.25", "0.35"))
    with pytest.raises(tfvfs.DataLossError, match="checksum"):
        run.load()
    marker.write_text(json.dumps(json.loads(text) | {"format": 2}))
    with pytest.raises(tfvfs.UnimplementedError, match="upgrade"):
        run.load()


def test_none_is_never_said_in_doubt(s3, tmp_path):
    with pytest.raises(tfvfs.NotFoundError, match="no bucket"):
        tfvfs.Run("s3://no-such-bucket/run", env=s3.env).latest()
    s3.proxy.inject("list-type", status=403, code="AccessDenied", times=99)
    with pytest.raises(tfvfs.PermissionDeniedError):
        tfvfs.Run(s3.uri("run"), env=s3.env).latest()
    tfvfs.save_checkpoint(tmp_path / "a/epoch-1.safetensors", {"w": [1]}, format="safetensors")
    tfvfs.save_checkpoint(tmp_path / "b/ckpt-1", {"w": [1]})
    for name in "ab":
        with pytest.raises(tfvfs.FailedPreconditionError, match="look like checkpoints"):
            tfvfs.Run(tmp_path / name).latest()


def test_what_is_not_a_step_is_neither_counted_nor_touched(tmp_path):
    for name in ("step-1/notes.txt", "step-007/x", "logs/events", "config.json"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    run = tfvfs.Run(tmp_path, keep=1)
    assert run.latest() is None
    run.save(1, state(1))
    with pytest.raises(tfvfs.AlreadyExistsError, match=r"notes\.txt"):
        run.wait()
    for step in (8, 9):
        run.save(step, state(step))
    run.wait()
    assert sorted(os.listdir(tmp_path)) == ["config.json", "logs", "step-007", "step-1", "step-9"]


class Gated(Plain):
    """Its writes wait for the test, and may then fail."""

    gate, failure = threading.Event(), None

    def open_write(self, path, condition):
        assert self.gate.wait(60)
        if self.failure:
            raise self.failure
        return super().open_write(path, condition)


def gated(**attributes):
    driver = type("Own", (Gated,), {"gate": threading.Event(), **attributes})
    return driver.gate, tfvfs.Run("lab://run", env=serving(driver))


def test_save_returns_before_the_upload_and_the_job_may_change_the_state():
    gate, run = gated()
    run.save(1, live := state(1) | {"seen": [1]})
    live["w"][:], live["step"] = 2, 2
    live["seen"].append(2)
    assert run.latest() is None
    gate.set()
    assert (set((got := run.load())["w"]), got["step"], got["seen"]) == ({1}, 1, [1])


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_it_holds_one_copy_at_most(new_store):
    result = new_store("local").run("""
        import numpy as np

        def mib(name):
            return int(open("/proc/self/status").read().split(name)[1].split()[0]) >> 10

        big, run = {"w": np.ones(128 << 20, np.uint8)}, tfvfs.Run(root, keep=1)
        run.save(0, {"w": np.ones(1)})
        run.wait()
        before = mib("VmRSS:")
        for step in (1, 2, 3):
            run.save(step, big)
        run.wait()
        print(mib("VmRSS:") - before, mib("VmHWM:") - before)
    """)
    now, peak = map(int, result.stdout.split())
    assert now < 32 and 120 < peak < 192


@pytest.mark.parametrize("then", ["save", "wait", "leave", "load"])
def test_a_failed_save_raises_once_at_the_next_call(then):
    gate, run = gated(failure=tfvfs.ResourceExhaustedError("the disk is full"))
    gate.set()
    calls = {"save": lambda: run.save(2, {}), "wait": run.wait, "load": run.load, "leave": dict}
    with pytest.raises(tfvfs.ResourceExhaustedError, match="full"), run:
        run.save(1, state(1))
        calls[then]()
    run.wait()
    assert run.steps() == []


@pytest.mark.slow
@pytest.mark.parametrize("where", ["main", "atexit", "worker"])
@pytest.mark.parametrize("fails", [False, True])
def test_the_exit_waits_for_a_save_and_shows_its_failure(new_store, where, fails):
    store = new_store("local")
    if fails:
        store.env.write_bytes(store.uri("step-1"), b"a file is in the way")
    result = store.run(f"""
        import atexit, multiprocessing, sys, numpy
        def main():
            tfvfs.Run(root).save(1, {{"w": numpy.ones(1 << 22)}})
        def worker():
            (process := multiprocessing.get_context("fork").Process(target=main)).start()
            process.join()
            sys.exit(process.exitcode)
        {{"main": main, "atexit": lambda: atexit.register(main), "worker": worker}}[{where!r}]()
    """)
    assert result.returncode == fails and ("step-1" in result.stderr) == fails, result.stderr
    assert tfvfs.Run(store.root).steps() == ([] if fails else [1])


def test_a_child_that_is_forked_during_a_save_neither_waits_nor_publishes():
    gate, run = gated()
    run.save(1, state(1))

    def child():
        with run:
            assert run.steps() == []

    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    process.join(30)
    gate.set()
    assert (process.exitcode, run.load()["step"]) == (0, 1)


def test_a_library_s_folder_is_a_step_only_once_its_block_has_ended(any_store):
    run = pickle.loads(pickle.dumps(tfvfs.Run(any_store.uri("run"), keep=2, env=any_store.env)))
    for step, name in ((1, "a"), (2, "a"), (3, "a"), (3, "b")):
        with run.local_path(step, "w") as path:
            Path(path, "sub").mkdir()
            Path(path, "sub", name).write_text(str(step))
    with contextlib.suppress(KeyError), run.local_path(4, "w") as path:
        Path(path, "half").write_text("half")
        raise KeyError
    with pytest.raises(tfvfs.FailedPreconditionError, match="nothing"), run.local_path(4, "w"):
        pass
    with run.local_path() as path:
        assert (run.steps(), os.listdir(f"{path}/sub")) == ([2, 3], ["b"])
    with pytest.raises(tfvfs.FailedPreconditionError, match=r"run\.local_path"):
        run.load()
    run.save(3, state(3))
    with pytest.raises(tfvfs.AlreadyExistsError, match="would replace it"):
        run.wait()


@pytest.mark.parametrize("step", [-1, 1.0, "1", None, True])
def test_a_step_is_a_whole_number(tmp_path, step):
    with pytest.raises(tfvfs.InvalidArgumentError, match="whole number"):
        tfvfs.Run(tmp_path).save(step, {})


def test_a_run_remembers_its_data(s3):
    s3.client.put_bucket_versioning(Bucket=s3.bucket, VersioningConfiguration={"Status": "Enabled"})
    for name, size in (("a", 1), ("b", 300_000), ("c", 1)):
        s3.put(f"data/{name}", name.encode() * size)
    files = tfvfs.FileSet([s3.uri(f"data/{name}") for name in "cab"], env=s3.env)
    files[[2, 0]].save(s3.uri("files"))
    with tfvfs.Run(s3.uri("run"), env=s3.env) as run:
        run.save(1, {"data": files})
    s3.put("data/b", b"new")
    s3.client.delete_object(Bucket=s3.bucket, Key="root/data/c")
    resumed = tfvfs.Run(s3.uri("run"), env=s3.new_env()).load()["data"]
    assert list(resumed) == [b"c", b"a", b"b" * 300_000]
    assert resumed.changed() == [s3.uri("data/c"), s3.uri("data/b")]
    s3.proxy.reset()
    loaded = tfvfs.FileSet.load(s3.uri("files"), env=s3.new_env())
    assert (loaded.uris, s3.proxy.count()) == ([files.uris[2], files.uris[0]], {"GET": 1})


def test_a_saved_file_set_has_no_secret_and_shows_damage(tmp_path):
    env = serving(Plain)
    env.write_bytes(uri := "lab://me:hush@host", b"x")
    with pytest.raises(tfvfs.InvalidArgumentError, match="password") as refusal:
        tfvfs.FileSet([uri], env=env).save(tmp_path / "set")
    assert "hush" not in str(refusal.value) and not os.listdir(tmp_path)
    tfvfs.FileSet([__file__]).save(tmp_path / "set")
    (tmp_path / "set").write_bytes((tmp_path / "set").read_bytes()[:-5])
    with pytest.raises(tfvfs.DataLossError):
        tfvfs.FileSet.load(tmp_path / "set")


def test_a_subclass_keeps_its_labels_when_files_are_selected(tmp_path):
    class Labelled(tfvfs.FileSet):
        def __getitem__(self, index):
            return super().__getitem__(index), index

    for name in "abc":
        (tmp_path / name).write_text(name)
    chosen = Labelled(tmp_path).select(np.array([2, -3]))
    assert list(chosen) == [(b"c", 2), (b"a", 0)] and list(chosen[[1]]) == [(b"a", 0)]
    with pytest.raises(tfvfs.InvalidArgumentError):
        tfvfs.FileSet(tmp_path)[[True, False, True]]


def test_a_step_that_is_a_link_to_another_run_is_never_changed(tmp_path):
    with tfvfs.Run(tmp_path / "first") as first:
        first.save(1, state(1))
    (tmp_path / "second").mkdir()
    (tmp_path / "second/step-1").symlink_to(tmp_path / "first/step-1")
    with pytest.raises(tfvfs.AlreadyExistsError), tfvfs.Run(tmp_path / "second", 1) as second:
        second.save(1, state(2))
    with second:
        second.save(2, second.load())
    assert (first.load()["step"], os.listdir(tmp_path / "second")) == (1, ["step-2"])


def test_a_file_in_place_of_the_folder_is_still_a_step(tmp_path):
    with (run := tfvfs.Run(tmp_path, keep=1)).local_path(1, "w") as path:
        os.rmdir(path)
        Path(path).write_text("weights")
    assert run.steps() == [1] and (tmp_path / "step-1/step-1").read_text() == "weights"


def write_step(run, step, files):
    with run.local_path(step, "w") as path:
        for name, text in files.items():
            Path(path, name).write_text(text)


def read_step(run, **choice):
    with run.local_path(**choice) as path:
        return {file.name: file.read_text() for file in Path(path).glob("*.pt")}


@pytest.mark.parametrize("name", ["model.safetensors", "state.safetensors", "a.pt", "m/.metadata"])
def test_others_checkpoints_in_folders_named_as_steps_are_not_none(any_store, name):
    env, run = any_store.env, tfvfs.Run(any_store.uri("run"), env=any_store.env)
    env.as_fsspec().pipe(uri := f"{run.uri}/step-5/{name}", b"theirs")
    with pytest.raises(tfvfs.FailedPreconditionError, match="look like checkpoints"):
        run.latest()
    with pytest.raises(tfvfs.AlreadyExistsError), run:
        run.save(5, state(5))
    assert env.read_bytes(uri) == b"theirs"


def test_the_chosen_files_of_a_step_are_checked(any_store):
    run = tfvfs.Run(any_store.uri("run"), env=any_store.env)
    write_step(run, 1, {"a.pt": "long", "b.pt": "b", "c.pt": "c"})
    any_store.env.write_bytes(f"{run.uri}/step-1/a.pt", b"cut")
    any_store.env.delete_file(f"{run.uri}/step-1/b.pt")
    for choice in ({"exclude": "b.pt"}, {"exclude": "a.pt"}, {"include": "*.pt"}):
        with pytest.raises(tfvfs.DataLossError, match="another length"):
            read_step(run, **choice)
    assert read_step(run, include=iter([Path("c.pt")])) == {"c.pt": "c"}
    with pytest.raises(tfvfs.InvalidArgumentError, match="must be text"):
        read_step(run, include=[None])


def test_a_step_may_be_a_link_to_a_folder_which_stays_as_it_is(any_store, tmp_path_factory):
    with tfvfs.Run(tmp_path_factory.mktemp("first")) as first:
        first.save(1, state(1))
    best = tfvfs.Run(any_store.uri("best"), env=any_store.env)
    with first.local_path() as old, best.local_path(1, "w") as new:
        Path(old, "sub").mkdir()
        Path(old, "sub/notes").write_text("notes")
        os.rmdir(new)
        os.symlink(old, new)
    assert first.load()["step"] == 1
    with best.local_path() as path:
        assert sorted(os.listdir(path)) == sorted(os.listdir(old))
        assert Path(path, "sub/notes").read_text() == "notes"


@pytest.mark.parametrize("text", ["new", "old"])
def test_a_backup_never_mixes_two_saves_of_a_step(any_store, text):
    env = any_store.env
    run, backup = (tfvfs.Run(any_store.uri(name), env=env) for name in ("run", "backup"))
    write_step(run, 1, old := {f"rank{rank}.pt": "old" for rank in range(4)})
    env.sync(run.uri, backup.uri)
    write_step(run, 1, new := {f"rank{rank}.pt": text for rank in range(2)})
    for copy in (env.sync, lambda *ends: env.run_plan(lambda: env.plan_copy(*ends))):
        with pytest.raises(tfvfs.FailedPreconditionError, match=r"rank2\.pt there is from another"):
            copy(run.uri, backup.uri)
        assert read_step(backup) == old
    report = env.sync(run.uri, backup.uri, delete=True)
    assert read_step(backup) == new and report.deleted == ["step-1/rank2.pt", "step-1/rank3.pt"]


def test_a_backup_takes_a_state_that_has_fewer_shards_now(any_store, monkeypatch):
    env = any_store.env
    run, backup = (tfvfs.Run(any_store.uri(name), env=env) for name in ("run", "backup"))
    for value, size in enumerate((10, 1 << 20)):
        monkeypatch.setattr(snapshot, "SHARD_BYTES", size)
        with run:
            run.save(1, [np.full(9, value), np.ones(9)])
        env.sync(run.uri, backup.uri)
        assert backup.load()[0][0] == value


def test_a_checkpoint_has_each_name_of_tied_weights(any_store):
    weights = np.arange(6).reshape(3, 2)
    with tfvfs.Run(any_store.uri("run"), env=any_store.env) as run:
        run.save(1, {"emb": weights, "heads": [{"w": weights}, (weights,)]})
    checkpoint = tfvfs.load_checkpoint(run.uri, env=any_store.env)
    found = checkpoint.read_all()
    assert list(checkpoint) == list(found) == ["emb", "heads/0/w", "heads/1/0"]
    assert all((one == weights).all() for one in (*found.values(), checkpoint["heads/1/0"]))
