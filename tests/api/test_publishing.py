"""``local_path(..., "w")`` publishes a folder as one thing. The explorer has its crashes."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import tfvfs
from tests.api.test_file_set import fill
from tests.api.test_local_path import content
from tests.fakes import Bucket, Plain, serving
from tfvfs import gfile

SHARDED = {
    "model-00001-of-00002.safetensors": b"1",
    "model-00002-of-00002.safetensors": b"2",
    "model.safetensors.index.json": b"{}",
}


def publish(env, uri, files, **options):
    with tfvfs.local_path(uri, "w", env=env, **options) as path:
        for name, data in files.items():
            Path(path, name).parent.mkdir(parents=True, exist_ok=True)
            Path(path, name).write_bytes(data)


def stored(env, uri):
    files = [entry.name for entry in env.scan(uri, True) if not entry.is_directory]
    return {name: env.read_bytes(f"{uri}/{name}") for name in files}


def test_it_merges_unless_it_replaces(any_store):
    env, uri = any_store.env, any_store.uri("m")
    publish(env, uri, {"a": b"1", "keep": b"1", "d/x": b"1", "old/deep/y": b"1"})
    publish(env, uri, {"a": b"2", "d/z": b"2"})
    assert stored(env, uri) == {
        "a": b"2",
        "keep": b"1",
        "d/x": b"1",
        "d/z": b"2",
        "old/deep/y": b"1",
    }
    with pytest.raises(tfvfs.FailedPreconditionError, match="is a directory"):
        publish(env, uri, {"d": b"3", "keep": b"3"})
    publish(env, uri, new := {"a/now a folder": b"3", "d": b"3", "keep": b"3"}, replace=True)
    assert stored(env, uri) == new and env.get_children(uri) == ["a", "d", "keep"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"model.safetensors": b"0"}, SHARDED),
        (SHARDED, {"model.safetensors": b"0"}),
        ({"model.safetensors": b"0"}, {"pytorch_model.bin": b"0"}),
        ({"unet/model-00001-of-00003.safetensors": b"0"}, {f"unet/{n}": b"" for n in SHARDED}),
    ],
)
def test_two_rival_sets_of_weights_are_refused(any_store, old, new):
    env, uri = any_store.env, any_store.uri("m")
    publish(env, uri, old)
    with pytest.raises(tfvfs.FailedPreconditionError, match=r"replace=True.* kept in"):
        publish(env, uri, new)
    assert stored(env, uri) == old
    publish(env, uri, new, replace=True)
    assert stored(env, uri) == new


def test_other_weights_are_no_rivals(store):
    others = {"model.fp16.safetensors": b"", "adapter_model.safetensors": b"", "data.bin": b""}
    publish(store.env, store.root, others)
    for name, data in SHARDED.items():  # As ranks would.
        publish(store.env, store.root, {name: data, "data.safetensors": b""})
    assert stored(store.env, store.root) == {**others, **SHARDED, "data.safetensors": b""}


@pytest.mark.parametrize(
    "made", ["../100.orbax-checkpoint-tmp/x", "state.orbax-checkpoint-tmp-17/x", "empty/"]
)
def test_a_block_that_leaves_nothing_finished_changes_nothing(any_store, made):
    env, uri = any_store.env, any_store.uri("100")
    publish(env, uri, {"old": b"1"})
    with (
        pytest.raises(tfvfs.FailedPreconditionError, match=r"nothing was made|not finished"),
        tfvfs.local_path(uri + "/", "w", replace=True, env=env) as path,
    ):
        os.makedirs(os.path.dirname(f"{path}/{made}"))
        if not made.endswith("/"):
            Path(path, made).touch()
    assert stored(env, uri) == {"old": b"1"}


class Interrupted(Bucket):
    at = None

    def store(self, path, data, condition):
        if self.at and path.endswith(self.at):
            self.at = None
            raise KeyboardInterrupt
        return super().store(path, data, condition)


@pytest.mark.parametrize("in_the_block", [False, True])
def test_after_ctrl_c_what_was_made_is_kept_until_it_is_published(in_the_block):
    env = serving(store := Interrupted())
    store.at = "config.json"
    with (
        pytest.raises(KeyboardInterrupt) as caught,
        tfvfs.local_path("lab://m/", "w", env=env) as path,
    ):
        Path(path, "weights").write_bytes(b"weeks")
        Path(path, "config.json").write_bytes(b"{}")
        if in_the_block:
            store.at = None
            raise KeyboardInterrupt
    kept = re.search("kept in (.*)", caught.value.__notes__[0])[1]
    assert content(kept) == {"m/weights": b"weeks", "m/config.json": b"{}"} and not store.files
    publish(env, "lab://m", {"weights": b"only a part"})
    publish(env, "lab://other", {"weights": b"", "config.json": b""})
    assert os.path.exists(kept)
    publish(env, "lab://m", {"weights": b"again", "config.json": b"{}"})
    assert not os.path.exists(kept)


KILLED = """
    import os
    replace, count = os.replace, 0
    def dying(source, target):
        global count
        count += not os.path.basename(target).startswith(".tfvfs-")
        if count == {}:
            os.kill(os.getpid(), 9)
        replace(source, target)
    os.replace = dying
    with tfvfs.local_path(root + "/m/", "w") as path:
        for name in "abc":
            with open(f"{{path}}/{{name}}", "w") as file:
                file.write("new")
"""


@pytest.mark.parametrize("copied", [False, True])
def test_a_local_folder_whose_publisher_was_killed_is_read_whole(new_store, copied):
    store = new_store("local")
    publish(store.env, folder := store.uri("m"), dict.fromkeys("abc", b"old"))
    os.chmod(f"{folder}/c", 0o600)
    assert store.run(KILLED.format(2)).returncode == -9
    assert {content(folder)[name] for name in "abc"} == {b"old", b"new"}
    if copied:
        folder = shutil.copytree(folder, store.uri("copy"), copy_function=shutil.copy)
    assert list(tfvfs.FileSet(folder)) == [b"new"] * 3
    with tfvfs.local_path(folder) as path:
        assert path == folder and content(path) == dict.fromkeys("abc", b"new")
    assert os.stat(f"{folder}/c").st_mode & 0o777 == 0o600


def test_what_another_tool_writes_after_a_crash_stays(new_store):
    store = new_store("local")
    publish(store.env, folder := store.uri("m"), dict.fromkeys("abc", b"old"))
    store.run(KILLED.format(1))
    Path(folder, "b").write_bytes(b"theirs")
    assert list(tfvfs.FileSet(folder)) == [b"new", b"theirs", b"new"]
    publish(store.env, folder, dict.fromkeys("abc", b"new") | {"b": b"ours"})
    assert store.env.get_children(store.root) == ["m"] and content(folder)["b"] == b"ours"


def test_a_local_block_hears_of_a_publication_unless_it_made_that_itself(new_store):
    store = new_store("local")
    publish(store.env, folder := store.uri("m"), dict.fromkeys("abc", b"old"))
    with tfvfs.local_path(folder):
        publish(store.env, folder, dict.fromkeys("abc", b"own"))
        for name in "ab":
            with open(f"{folder}/{name}", "a") as log:
                log.write("a log grows")
    with pytest.raises(tfvfs.AbortedError, match="read it again"), tfvfs.local_path(folder):
        assert store.run(KILLED.format(0.5)).returncode == 0


def test_working_files_are_never_data(any_store, tmp_path):
    env, ours = any_store.env, {".tfvfs-0123.tmp": b"half", ".tfvfs-4567.tmp/x": b"half"}
    fill(any_store, {**ours, ".hidden": b"1", "d/a": b"2", "d/.tfvfs-89.probe": b""})
    data = {".hidden": b"1", "d/a": b"2"}
    assert list(tfvfs.FileSet(any_store.root, env=env)) == [b"1", b"2"]
    assert env.get_matching_paths(any_store.uri("*")) == [
        any_store.uri(n) for n in (".hidden", "d")
    ]
    assert len(env.as_fsspec().find(any_store.root)) == 2
    assert gfile.listdir(any_store.root, env=env) == [".hidden", "d"]
    env.sync(any_store.root, tmp_path / "synced")
    env.run_plan(lambda: env.plan_copy(any_store.root, tmp_path / "copied"))
    assert content(tmp_path / "synced") == content(tmp_path / "copied") == data


@pytest.mark.parametrize("marker", ["d", "d_$folder$"])
def test_an_empty_object_that_marks_a_folder_is_that_folder(s3, tmp_path, marker):
    for key in (marker, "d/sub" + marker[1:], "d/empty"):
        s3.put(key, b"")
    s3.put("d/sub/f", b"1")
    files = {"empty": b"", "sub/f": b"1"}
    with tfvfs.local_path(s3.uri("d"), env=s3.env) as path:
        assert content(path) == files
    assert list(tfvfs.FileSet(s3.uri("d"), env=s3.env)) == [b"", b"1"]
    s3.env.sync(s3.root, tmp_path / "all")
    assert content(tmp_path / "all/d") == files
    publish(s3.env, s3.uri("d"), {"sub/f": b"1", "empty": b""})
    s3.env.rename_dir(s3.uri("d"), tmp_path / "moved")
    assert content(tmp_path / "moved") == files and {*s3.keys()} <= {"d_$folder$"}


def test_a_save_to_a_new_name_costs_few_requests_and_no_copy(counted):
    env, saves = counted.env, []
    for name, form in [("warm-up", "tensorflow"), ("c", "tensorflow"), ("s", "safetensors")]:
        counted.proxy.reset()
        tfvfs.save_checkpoint(counted.uri(f"run/{name}"), {"w": 1}, format=form, env=env)
        saves.append(counted.proxy.requests)
    counted.proxy.reset()
    publish(env, counted.uri("m"), {"a": b"1", "b": b"2", "sub/c": b"3"})
    saves.append(counted.proxy.requests)
    # Before there was one commit for several files, these took 22, 13 and 6.
    assert [len(requests) for requests in saves[1:]] == [12, 11, 3 + 6]
    assert not any("x-amz-copy-source" in r.headers for requests in saves for r in requests)
    counted.proxy.reset()
    publish(env, counted.uri("m"), {"a": b"4", "b": b"5"})
    assert sum("x-amz-copy-source" in r.headers for r in counted.proxy.requests) == 2


def test_a_role_that_may_not_delete_can_still_replace(s3):
    s3.proxy.inject("^DELETE", status=403, code="AccessDenied", times=999)
    for value in (b"1", b"22", b"333"):
        publish(s3.env, s3.uri("m"), {"a": value, "b": value})
        with tfvfs.local_path(s3.uri("m"), env=s3.env) as path:
            assert content(path) == {"a": value, "b": value}
    assert s3.get("m/a") == b"333"


def test_a_role_that_may_only_write_can_add_and_cannot_replace(s3):
    s3.proxy.inject("^(GET|HEAD|DELETE)", status=403, code="AccessDenied", times=999)
    publish(s3.env, s3.uri("m"), {"a": b"1", "b": b"1"})
    with pytest.raises(tfvfs.PermissionDeniedError, match="may not list"):
        publish(s3.env, s3.uri("m"), {"a": b"2", "b": b"2"})
    assert s3.get("m/a") == s3.get("m/b") == b"1"


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"format": 2}, tfvfs.UnimplementedError),
        ({"deletes": {"../outside": [1, 0, False, None]}}, None),
    ],
)
def test_a_record_is_not_followed_if_it_is_newer_or_leads_outside(change, error):
    env = serving(store := Plain())
    publish(env, "lab://m", {"a": b"1", "b": b"1"})
    env.write_bytes("lab://outside", b"1")
    record = {"format": 1, "state": "committed", "moves": {}, "deletes": {}, **change}
    env.write_bytes(
        "lab://m/.tfvfs-00000000-1-1-000000000000.all.record", json.dumps(record).encode()
    )
    if error:
        with pytest.raises(error, match="upgrade tfvfs"):
            tfvfs.FileSet("lab://m", env=env)
    else:
        publish(env, "lab://m", {"a": b"2", "b": b"2"})
        assert sorted(store.files) == ["m/a", "m/b", "outside"]


READ = """
    with tfvfs.local_path(root, env=env) as path:
        print(open(path + "/f").read(), end="")
"""
WRITE = """
    with tfvfs.local_path(root + "/", "w", env=env) as path:
        for name in "fg":
            with open(f"{path}/{name}", "w") as file:
                file.write("stopped")
"""


@pytest.mark.slow
@pytest.mark.parametrize(("code", "request_"), [(READ, "^GET .*/f$"), (WRITE, "^PUT .*/g$")])
def test_a_stopped_process_holds_up_nobody_for_long(s3, code, request_):
    fill(s3, {"f": b"old", "g": b"old"})
    stop = s3.proxy.inject(request_, before=lambda *_: first.send_signal(signal.SIGSTOP))
    first = subprocess.Popen(s3.program(code), stdout=subprocess.DEVNULL)
    try:
        os.waitid(os.P_PID, first.pid, os.WSTOPPED)
        if code == WRITE:
            publish(s3.env, s3.root, {"f": b"old", "g": b"old"})
        assert stop.fired and s3.run(READ).stdout == "old"
        first.send_signal(signal.SIGCONT)
        assert first.wait() == 0
    finally:
        first.kill()
    assert s3.keys() == ["f", "g"] and s3.get("f") == s3.get("g")


def test_a_save_does_not_replace_a_file_that_took_its_name_meanwhile():
    class Raced(Bucket):
        def store(self, path, data, condition):
            if path.endswith("best.safetensors") and path not in self.files:
                super().store(path, b"theirs", tfvfs.Condition())
            return super().store(path, data, condition)

    env = serving(Raced())
    with pytest.raises(tfvfs.AlreadyExistsError):
        tfvfs.save_checkpoint("lab://run/best.safetensors", {"w": 1}, format="safetensors", env=env)
    assert stored(env, "lab://run") == {"best.safetensors": b"theirs"}
