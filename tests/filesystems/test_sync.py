import functools
import io
import os
import random
import time
import unicodedata

import numpy as np
import pytest

import tfvfs
from tests.api.test_file_set import fill
from tests.api.test_publishing import SHARDED
from tests.fakes import Bucket, Plain, serving
from tests.stores import Store

NFC = functools.partial(unicodedata.normalize, "NFC")
TREE = {"a": b"aaa", "d/b": b"bbb", "d/e/c.tmp": b"ccc", "empty": b""}


def content(env, root):
    files = [entry.name for entry in env.scan(root, True) if not entry.is_directory]
    return {name: env.read_bytes(f"{root}/{name}") for name in files}


@pytest.fixture
def local(tmp_path):
    return Store("local", str(tmp_path / "local"))


@pytest.mark.parametrize("way", ["up", "down", "within"])
def test_random_changes_always_arrive_and_nothing_else_is_copied(any_store, local, way):
    env, rng, before = any_store.env, random.Random(way), {}
    source = local.root if way == "up" else any_store.uri("source")
    target = local.uri("new/target") if way == "down" else any_store.uri("target")
    for _ in range(6):
        tree = {}
        for top in rng.sample("abc", 2):  # A name is now a file, and now a folder.
            for name in [top] if rng.random() < 0.3 else [f"{top}/x", f"{top}/y/z"]:
                tree[name] = rng.choice([b"one", b"one", b"two", b""])
        env.recursively_create_dir(source)
        env.delete_recursively(source)
        for name, data in tree.items():
            env.recursively_create_dir(f"{source}/{name}".rpartition("/")[0])
            env.write_bytes(f"{source}/{name}", data)
        planned = env.sync(source, target, True, dry_run=True)
        assert not before or content(env, target) == before
        report = env.sync(source, target, delete=True)
        assert content(env, target) == tree and report == planned
        assert report.copied == sorted(name for name in tree if before.get(name) != tree[name])
        assert report.deleted == sorted(before.keys() - tree.keys())
        assert {e.name for e in env.scan(target, True)} == {e.name for e in env.scan(source, True)}
        before = tree


@pytest.mark.parametrize("down", [False, True])
def test_a_change_that_keeps_the_size_and_the_time_is_copied(any_store, local, down, monkeypatch):
    monkeypatch.setattr("tfvfs.filesystems._folders.comparing._SETTLED_NSEC", 0)
    ends = (any_store.root, local.root) if down else (local.root, any_store.root)
    fill(any_store if down else local, TREE)
    any_store.env.sync(*ends)
    assert any_store.env.sync(*ends).unchanged == sorted(TREE)
    old = os.stat(local.uri("a"))
    while os.stat(local.uri("a")).st_ctime_ns == old.st_ctime_ns:
        with open(local.uri("a"), "r+b") as file:
            file.write(b"AAA")
        os.utime(local.uri("a"), ns=(old.st_atime_ns, old.st_mtime_ns))
    assert any_store.env.sync(*ends).copied == ["a"]
    assert content(any_store.env, ends[0]) == content(any_store.env, ends[1])


def test_an_unchanged_tree_costs_its_listings_and_a_new_file_one_request(counted, local):
    fill(local, {**TREE, "large": random.Random(0).randbytes(9 << 20)})
    up, across = (local.root, counted.uri("up")), (counted.uri("up"), counted.uri("across"))
    for ends, listings in ((up, 1), (across, 2), ((across[1], local.root + "2"), 1)):
        counted.env.sync(*ends)
        counted.proxy.count()
        assert len(counted.new_env().sync(*ends, delete=True).unchanged) == 5
        assert counted.proxy.count() == {"LIST": listings}
    fill(local, {f"new/{n}": bytes([n]) for n in range(30)})
    counted.env.sync(*up)
    assert counted.proxy.count() == {"LIST": 1, "PUT": 30}


def test_what_another_client_uploaded_is_not_downloaded_to_compare_it(counted, local):
    import boto3

    files = {"small": b"abc", "parts": random.Random(0).randbytes(9 << 20)}
    fill(local, files)
    client = boto3.client("s3", endpoint_url=counted.server.endpoint)
    for name, data in files.items():
        client.upload_fileobj(io.BytesIO(data), counted.bucket, f"root/{name}")
    counted.proxy.count()
    assert counted.env.sync(local.root, counted.root).unchanged == sorted(files)
    assert counted.proxy.count() == {"LIST": 1}


def test_a_plugin_without_checksums_is_not_read_again(new_store, local):
    plugin = new_store("plugin")
    fill(local, TREE)
    plugin.env.sync(local.root, plugin.root)
    assert (env := plugin.new_env()).sync(local.root, plugin.root).unchanged == sorted(TREE)
    assert "read" not in env.stats()["schemes"]["sqlite"]["calls"]


@pytest.mark.parametrize(
    "pattern, copied",
    [("*.tmp", ["a", "d/b"]), ("d", ["a"]), ("d/*", ["a"]), ("e/", ["a", "d/b"])],
)
def test_what_is_excluded_is_neither_copied_nor_deleted(any_store, local, pattern, copied):
    fill(local, TREE)
    fill(any_store, {"d/e/mine.tmp": b"mine", "gone": b""})
    report = any_store.env.sync(local.root, any_store.root, True, exclude=[pattern, "/empty"])
    assert (report.copied, report.deleted) == (copied, ["gone"])
    assert sorted(content(any_store.env, any_store.root)) == [*copied, "d/e/mine.tmp"]


def test_without_delete_nothing_in_the_way_is_lost(any_store, local):
    fill(local, TREE)
    fill(any_store, there := {"a/inner": b"1", "d": b"2"})
    with pytest.raises(tfvfs.FailedPreconditionError, match="in its way"):
        any_store.env.sync(local.root, any_store.root)
    assert content(any_store.env, any_store.root) == {**there, "empty": b""}


def test_after_a_failure_the_rest_is_copied_and_nothing_is_deleted(s3, local):
    fill(local, TREE)
    s3.put("extra", b"x")
    s3.proxy.inject("PUT .*/a$", status=403, code="AccessDenied", times=9)
    errors, steps = [], []
    report = s3.env.sync(
        local.root, s3.root, True, on_error=errors.append, progress=lambda *s: steps.append(s)
    )
    assert [error.code.name for error in errors] == ["PERMISSION_DENIED"] and steps[-1] == (4, 5)
    assert report.copied == ["d/b", "d/e/c.tmp", "empty"] and "extra" in s3.keys()


def test_a_missing_source_or_one_inside_the_target_deletes_nothing(local):
    fill(local, TREE)
    with pytest.raises(tfvfs.NotFoundError):
        local.env.sync(local.root + "-missing", local.root, True)
    for ends in ((local.uri("d"), local.root), (local.root, local.uri("d"))):
        with pytest.raises(tfvfs.InvalidArgumentError, match="one holds the other"):
            local.env.sync(*ends, True)
    assert content(local.env, local.root) == TREE


def test_no_link_in_the_target_is_followed(local, tmp_path):
    fill(local, {"a": b"a"})
    fill(outside := Store("local", str(tmp_path / "outside")), TREE)
    (tmp_path / "target").mkdir()
    (tmp_path / "target/link").symlink_to(outside.root)
    assert local.env.sync(local.root, tmp_path / "target", True).deleted == ["link"]
    assert content(local.env, outside.root) == TREE


def test_a_damaged_record_costs_only_comparisons(new_store, local, tmp_path):
    plugin = new_store("plugin")
    env = plugin.new_env(tfvfs.CacheConfig(disk_dir=tmp_path / "cache"))
    fill(local, TREE)
    env.sync(local.root, plugin.root)
    (record,) = (tmp_path / "cache").glob("sync-v1-*/*.json")
    for text in ("", "[1]", '{"a": 3}'):
        record.write_text(text)
        assert env.sync(local.root, plugin.root).unchanged == sorted(TREE)


def test_a_link_that_leads_nowhere_costs_the_target_nothing(any_store, local):
    os.symlink("/not/mounted", local.uri("d"))
    fill(any_store, TREE)
    with pytest.raises(tfvfs.NotFoundError, match="leads nowhere"):
        any_store.env.sync(local.root, any_store.root, delete=True)
    assert content(any_store.env, any_store.root) == TREE


def test_a_write_through_a_mapping_is_copied(any_store, local, monkeypatch):
    monkeypatch.setattr("tfvfs.filesystems._folders.comparing._SETTLED_NSEC", 0)
    mapped = np.memmap(local.uri("table"), np.uint8, "w+", shape=4096)
    for value in (1, 2):
        time.sleep(0.02)  # A tick of the kernel's clock.
        mapped[:] = value
        any_store.env.sync(local.root, any_store.root)
        assert content(any_store.env, any_store.root) == {"table": bytes([value]) * 4096}


def test_an_excluded_folder_is_never_listed(new_store):
    plugin = new_store("plugin")
    fill(plugin, {f"{top}/.git/objects/x": b"" for top in "ab"})
    (env := plugin.new_env()).sync(plugin.uri("a"), plugin.uri("b"), True, exclude=".git")
    assert env.stats()["schemes"]["sqlite"]["calls"]["list"] == 2


def test_a_source_without_a_file_empties_nothing(any_store, local):
    fill(any_store, TREE)
    os.makedirs(local.uri("empty/folder"))
    fill(local, {"a.tmp": b""})
    with pytest.raises(tfvfs.FailedPreconditionError, match="the source has no file"):
        any_store.env.sync(local.root, any_store.root, True, exclude="*.tmp")
    assert content(any_store.env, any_store.root) == TREE


@pytest.mark.parametrize("source_is_inside", [True, False])
def test_a_tree_that_holds_the_other_under_a_second_spelling_is_refused(source_is_inside):
    env, tree = serving(store := Plain()), {"best/weights": b"1", "notes": b"2"}
    env.register("alias", store)
    env.recursively_create_dir("lab://run/best")
    for name, data in tree.items():
        env.write_bytes(f"lab://run/{name}", data)
    ends = (
        ("alias://run/best", "lab://run") if source_is_inside else ("alias://run", "lab://run/best")
    )
    with pytest.raises(tfvfs.InvalidArgumentError, match="another spelling"):
        env.sync(*ends, delete=True)
    assert content(env, "lab://run") == tree


def test_what_a_link_of_the_source_leads_to_is_not_deleted(local):
    fill(local, {"target/blob": b"1", "source/other": b"2"})
    os.symlink(local.uri("target/blob"), local.uri("source/weights"))
    local.env.sync(local.uri("source"), local.uri("target"), delete=True)
    assert content(local.env, local.uri("source")) == {"other": b"2", "weights": b"1"}


@pytest.mark.parametrize("kind", [Plain, Bucket])
@pytest.mark.parametrize(
    ("spell", "name"),
    [(str.lower, "Dir/Name"), (lambda path: path.rstrip("."), "name."), (NFC, "cafe\u0301")],
)
def test_a_copy_that_the_store_spells_in_its_own_way_is_not_deleted(local, kind, spell, name):
    class Respelling(kind):
        def resolve(self, path):
            return spell(super().resolve(path))

    env = serving(Respelling())
    fill(local, {name: b"data", "other": b"x"})
    for _ in range(2):
        assert env.sync(local.root, "lab://backup", delete=True).deleted == []
        assert content(env, "lab://backup") == {spell(name): b"data", "other": b"x"}


def test_a_model_of_another_layout_needs_delete(any_store, local):
    old = {"model.safetensors": b"old", "config.json": b"old"}
    fill(any_store, old)
    fill(local, new := {**SHARDED, "config.json": b"new"})
    with pytest.raises(tfvfs.FailedPreconditionError, match="sync with delete"):
        any_store.env.sync(local.root, any_store.root)
    assert content(any_store.env, any_store.root) == old
    report = any_store.env.sync(local.root, any_store.root, delete=True)
    assert (report.copied, report.deleted) == (sorted(new), ["model.safetensors"])
    assert content(any_store.env, any_store.root) == new
    assert any_store.env.sync(local.root, any_store.root).unchanged == sorted(new)


def test_a_run_that_saves_and_logs_meanwhile_is_backed_up(any_store, local):
    def save(step):
        tfvfs.save_checkpoint(local.uri(f"c-{step}"), {"step": step}, max_to_keep=1)

    def job(done, total):
        with open(local.uri("log"), "a") as log:
            log.write("a line\n")
        local.env.write_bytes(local.uri("status"), b"%04d" % next(ticks))
        if steps:
            save(steps.pop())

    steps, ticks = [2], iter(range(1000))
    save(1)
    fill(local, {"log": b"", "status": b"none"})
    report = any_store.env.sync(local.root, any_store.root, delete=True, progress=job)
    assert {"log", "status", "checkpoint", "c-2.index"} <= {*report.copied}
    assert tfvfs.load_checkpoint(any_store.root, env=any_store.env)["step"] == 2
