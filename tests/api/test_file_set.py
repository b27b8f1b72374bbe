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
from tests.fakes import Versioned, serving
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


def test_a_later_epoch_in_another_process_costs_the_listing_and_a_request_or_two(s3, tmp_path):
    fill(s3, {f"{n % 3}/{n}": bytes([n]) * (n * 9000 + 1) for n in range(20)})
    program = f"""
        env = tfvfs.Env(tfvfs.CacheConfig(disk_dir={str(tmp_path)!r}), options)
        print(sum(map(len, tfvfs.FileSet(root + "/*/*", env=env))))
    """
    s3.proxy.count()
    assert s3.run(program).stdout == "1710020\n" and s3.proxy.count() == {"LIST": 1, "GET": 20}
    assert s3.run(program).stdout == "1710020\n"
    assert s3.proxy.count() == {"LIST": 1, "GET": 1}  # That one shows the right to read.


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


@pytest.mark.usefixtures("patient")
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


class Labelled(tfvfs.FileSet):
    def __init__(self, folder, **options):
        super().__init__(folder, **options)
        self.targets, self.tag = [int(uri[-1]) for uri in self.uris], "train"

    def __getitem__(self, index):
        if isinstance(index, slice):
            return super().__getitem__(index)
        return super().__getitem__(index), self.targets[index], self.tag


class CutsItsLabels(Labelled):
    def __getitem__(self, index):
        found = super().__getitem__(index)
        if isinstance(index, slice):
            found.targets = self.targets[index]
        return found


class Repeated(tfvfs.FileSet):
    def __len__(self):
        return 2 * super().__len__()

    def __getitem__(self, index):
        return super().__getitem__(index if isinstance(index, slice) else index % 4)


class Shortened(tfvfs.FileSet):
    def __len__(self):
        return 3


class Forgiving(tfvfs.FileSet):
    def __getitem__(self, index):
        try:
            return super().__getitem__(index)
        except tfvfs.AbortedError:
            return None


@pytest.fixture
def digits(tmp_path):
    for number in range(4):
        (tmp_path / str(number)).write_text(str(number))
    return tmp_path


@pytest.mark.parametrize(
    "kind, samples",
    [
        (Labelled, [(b"%d" % n, n, "train") for n in range(4)]),
        (CutsItsLabels, [(b"%d" % n, n, "train") for n in range(4)]),
        (Repeated, [b"0", b"1", b"2", b"3"] * 2),
        (Shortened, [b"0", b"1", b"2"]),
        (Forgiving, [b"0", None, b"2", b"3"]),
    ],
)
def test_a_subclass_gives_the_same_samples_by_index_slice_batch_and_loop(digits, kind, samples):
    files = kind(digits)
    if kind is Forgiving:
        (digits / "1").unlink()
    for cut in (lambda s: s, lambda s: s[1::2], lambda s: s[::-1][1:], lambda s: s[-2:]):
        for part in (cut(files), pickle.loads(pickle.dumps(cut(files)))):
            numbers = range(len(part))
            assert isinstance(part, kind) and [part[n] for n in numbers] == cut(samples)
            assert list(part) == part.__getitems__(numbers) == cut(samples)


def test_a_slice_has_its_own_settings_and_never_the_labels_of_the_whole(digits):
    files = Labelled(digits)
    part = files[2:]
    part.tag = "test"
    assert (part[0], files[2]) == ((b"2", 2, "test"), (b"2", 2, "train"))
    assert part.uris == files.uris[2:] and CutsItsLabels(digits)[2:].targets == [2, 3]
    with pytest.raises(AttributeError, match="slice the whole set's targets"):
        _ = part.targets


def test_a_batch_takes_the_keys_of_a_subclass(digits):
    class Named(tfvfs.FileSet):
        def __getitem__(self, key):
            return super().__getitem__({"last": 3, 70: 0}[key])

    assert Named(digits).__getitems__(["last", 70]) == [b"3", b"0"]


def test_a_subclass_and_its_slices_are_fetched_in_parallel():
    class Meeting(Versioned):
        def read(self, *arguments):
            together.wait()
            return super().read(*arguments)

    together, env = threading.Barrier(2, timeout=30), serving(Meeting)
    for number in range(8):
        env.write_bytes(f"lab://{number}", b"%d" % number)
    files = Labelled("lab://", env=env)
    assert [label for _, label, _ in files[:2]] == [0, 1]
    assert [label for _, label, _ in files[2:].__getitems__([0, 3])] == [2, 5]


def test_no_slice_of_a_subclass_pairs_a_file_with_the_label_of_another(tmp_path):
    class Labelled(tfvfs.FileSet):
        def __iter__(self):
            return ((self[at], self.columns["label"][at]) for at in range(len(self)))

    class Short(tfvfs.FileSet):
        def __len__(self):
            return 3

    for number in range(5):
        (tmp_path / str(number)).write_text(str(number))
    (files := Labelled(tmp_path)).columns = {"label": [0, 1, 2, 3, 4]}
    with pytest.raises(AttributeError, match="an item for each sample"):
        list(files[3:])
    short = Short(tmp_path)
    assert (short[-1], short[-1:].uris) == (b"2", [str(tmp_path / "2")])
