import itertools
import os
import pickle
import random
import subprocess
import sys
import textwrap
import threading

import pytest

import tfvfs
from tests.stores import Store

FILES = {"a/1.jpg": b"one", "a/2.txt": b"two", "a.jpg": b"", "b/c/é 3.jpg": bytes(300_000)}


def fill(store, files=FILES):
    for name, data in files.items():
        store.env.recursively_create_dir(store.uri(name).rpartition("/")[0])
        store.env.write_bytes(store.uri(name), data)


def test_it_is_a_sorted_sequence_of_the_files_bytes(any_store):
    fill(any_store)
    any_store.env.create_dir(any_store.uri("empty"))
    files, names = tfvfs.FileSet(any_store.root, env=any_store.new_env()), sorted(FILES)
    assert files.uris == [any_store.uri(name) for name in names]
    assert list(files) == [FILES[name] for name in names] == list(pickle.loads(pickle.dumps(files)))
    assert files[-1] == FILES[names[-1]] and files.__getitems__([2, 1]) == [b"two", b"one"]
    assert list(files[1::2]) == list(files)[1::2] and files[1::2].uris == files.uris[1::2]
    with pytest.raises(IndexError):
        files[4]
    assert len(tfvfs.FileSet(any_store.uri("empty"), env=any_store.env)) == 0


@pytest.mark.parametrize(
    "pattern, names",
    [
        ("*.jpg", ["a.jpg"]),
        ("*/*.jpg", ["a/1.jpg"]),
        ("**/*.jpg", ["a.jpg", "a/1.jpg", "b/c/é 3.jpg"]),
        ("a/[12].t?t", ["a/2.txt"]),
        ("[ab]/", ["a/1.jpg", "a/2.txt", "b/c/é 3.jpg"]),
        ("b/**", ["b/c/é 3.jpg"]),
        ("run [1]", ["run [1]/x"]),
    ],
)
def test_a_pattern_chooses_files(any_store, pattern, names):
    fill(any_store, {**FILES, "run [1]/x": b"x"})
    files = tfvfs.FileSet(any_store.uri(pattern), env=any_store.env)
    assert files.uris == [any_store.uri(name) for name in names]


@pytest.mark.parametrize("name", ["missing", "missing/*", "*.png"])
def test_nothing_there_is_an_error_and_not_an_empty_epoch(any_store, name):
    fill(any_store)
    with pytest.raises(tfvfs.NotFoundError):
        tfvfs.FileSet(any_store.uri(name), env=any_store.env)


@pytest.mark.parametrize("size", [3, 300_000])
def test_a_file_that_has_changed_is_aborted_each_time(any_store, size):
    fill(any_store, {name: name.encode() * size for name in "abcd"})
    files = tfvfs.FileSet(any_store.root, env=any_store.new_env())
    any_store.env.write_bytes(any_store.uri("b"), b"B" * size)
    any_store.env.delete_file(any_store.uri("c"))
    epoch = iter(files)
    assert next(epoch) == b"a" * size
    for read in (epoch.__next__, epoch.__next__, lambda: files[2]):
        with pytest.raises(tfvfs.AbortedError, match="make a new FileSet"):
            read()


def test_a_later_epoch_in_another_process_costs_only_the_listing(s3, tmp_path):
    fill(s3, {f"{n % 3}/{n}": bytes([n]) * (n * 9000 + 1) for n in range(20)})
    program = f"""
        env = tfvfs.Env(tfvfs.CacheConfig(disk_dir={str(tmp_path)!r}), options)
        print(sum(map(len, tfvfs.FileSet(root + "/*/*", env=env))))
    """
    s3.proxy.count()
    assert s3.run(program).stdout == "1710020\n" and s3.proxy.count() == {"LIST": 1, "GET": 20}
    assert s3.run(program).stdout == "1710020\n" and s3.proxy.count() == {"LIST": 1}


def test_a_pinned_version_never_makes_an_open_stale(s3):
    s3.put("f", b"old")
    files = tfvfs.FileSet(s3.root, env=s3.env)
    assert files[0] == b"old"
    s3.put("f", b"new")
    assert files[0] == b"old" and s3.env.read_bytes(s3.uri("f")) == b"new"


def test_iteration_goes_on_after_a_failure(new_store):
    s3 = new_store("moto", proxied=True, retry_budget=0)
    fill(s3, {f"{n:02}": bytes([n]) for n in range(10)})
    epoch, got = iter(tfvfs.FileSet(s3.root, env=s3.env)), []
    s3.proxy.inject("GET .*/05", status=403, code="AccessDenied", times=2)
    with pytest.raises(tfvfs.PermissionDeniedError):
        got.extend(epoch)
    s3.proxy.reset()
    assert [*got, *epoch] == [bytes([n]) for n in range(10)]


def test_links_are_followed_and_a_bad_one_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fill(Store("local", str(tmp_path / "real")), {"x": b"x"})
    os.mkdir("data")
    os.symlink("../real", "data/cats")
    files = tfvfs.FileSet("data")
    assert tfvfs.FileSet("*/*/x").uris == files.uris == ["data/cats/x"]
    os.symlink("../data", "real/loop")
    with pytest.raises(tfvfs.FailedPreconditionError, match="loop"):
        tfvfs.FileSet("data")
    os.unlink("real/loop")
    os.symlink("nowhere", "data/broken")
    with pytest.raises(tfvfs.NotFoundError, match="broken"):
        tfvfs.FileSet("data")
    monkeypatch.chdir("/")
    assert list(files) == [b"x"]


def test_any_names_are_sorted_as_strings(tmp_path):
    rng = random.Random(0)
    names = {"".join(rng.choices("a-é.\U0001f600 ~", k=rng.randint(3, 5))) for _ in range(200)}
    for name in names:
        (tmp_path / name).write_text(name)
    assert [data.decode() for data in tfvfs.FileSet(tmp_path)] == sorted(names)


@pytest.mark.slow
def test_a_million_entries_take_under_200_mib():
    program = """
        import tfvfs
        class Million(tfvfs.ObjectStoreDriver):
            def head(self, path): raise FileNotFoundError
            def get(self, *arguments): raise FileNotFoundError
            def list_objects(self, folder, prefix, flat, token, limit):
                first = token or 0
                stats = (tfvfs.FileStatistics(9, 9, False, f'"{n:032}"') for n in range(1000))
                entries = [
                    tfvfs.Entry(f"n{first:08}/image_{first + n:012}.jpg", stat=stat)
                    for n, stat in enumerate(stats)
                ]
                return tfvfs.Page(entries, (first + 1000) % 10**6 or None)
        tfvfs.default_env().register("million", Million)
        files = tfvfs.FileSet("million://bucket/data")
        peak = open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]
        print(len(files), int(peak) >> 10)
    """
    output = subprocess.check_output([sys.executable, "-c", textwrap.dedent(program)])
    count, mib = map(int, output.split())
    assert count == 10**6 and mib < 200


def test_a_subclass_decodes_in_order_and_each_file_is_fetched_once(s3):
    class Numbered(tfvfs.FileSet):
        def __getitem__(self, index):
            return super().__getitem__(index), next(calls), threading.get_ident()

    fill(s3, {f"{n:02}": bytes([n]) for n in range(20)})
    files = Numbered(s3.root, env=s3.new_env(tfvfs.CacheConfig(max_bytes=0)))
    for read in (list, lambda files: files.__getitems__(range(20))):
        calls, _ = itertools.count(), s3.proxy.count()
        assert read(files) == [(bytes([n]), n, threading.get_ident()) for n in range(20)]
        assert s3.proxy.count() == {"GET": 20}
