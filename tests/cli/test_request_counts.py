"""Work on a tree costs listings, and no request to look at each file."""

import collections
import contextlib

import pytest

from tests.proxy import Proxy
from tests.stores import S3Store
from tfvfs import RecordWriter, read_records

FILES = [f"d{folder:02}/f{file}" for folder in range(30) for file in range(10)]


@pytest.fixture(scope="module")
def planted(moto):
    with contextlib.closing(Proxy(moto.port)) as proxy:
        store = S3Store(moto, proxy)
        for name in FILES:
            store.put(name, b"12345")
        yield store


@pytest.fixture
def tree(planted):
    planted.proxy.reset()
    return planted


def requests(store):
    """Counts of LIST, HEAD, GET and so on."""
    return collections.Counter(
        "LIST" if "list-type" in request.path else request.method
        for request in store.proxy.requests
    )


@pytest.mark.slow
def test_du(tree, tfvfs):
    assert tfvfs("du", tree.root, on=tree) == (0, f"1500\t{tree.root}\n", "")
    assert requests(tree) == {"LIST": 1}


def test_ls(tree, as_json):
    status, listed = as_json("ls", "-R", tree.root, on=tree)
    sizes = {row["name"]: row["length"] for row in listed["entries"] if not row["is_directory"]}
    assert status == 0 and sizes == dict.fromkeys(FILES, 5) and len(listed["entries"]) == 330
    assert requests(tree).total() <= 3
    tree.proxy.reset()
    assert len(as_json("ls", "-l", tree.uri("d07"), on=tree)[1]["entries"]) == 10
    assert requests(tree).total() <= 3


def test_the_fsspec_view(tree):
    view = tree.env.as_fsspec()
    for call, expected in [
        (lambda: view.du(tree.root), 1500),
        (lambda: sum(one["size"] for one in view.find(tree.root, detail=True).values()), 1500),
        (lambda: sum(one["size"] for one in view.ls(tree.uri("d03"), detail=True)), 50),
        (lambda: len(view.glob(tree.uri("*/f1"))), 30),
        (lambda: len(view.glob(tree.uri("**/f?"))), 300),
    ]:
        tree.proxy.reset()
        assert call() == expected
        assert requests(tree).total() <= 3


def test_a_glob_across_folders(tree):
    assert tree.env.get_matching_paths(tree.uri("d*/f[12]")) == [
        tree.uri(name) for name in FILES if name[-1] in "12"
    ]
    assert requests(tree).total() <= 2


@pytest.mark.slow
@pytest.mark.usefixtures("patient")
def test_cp(tree, tfvfs, tmp_path):
    assert tfvfs("cp", "-r", tree.root, tmp_path / "copy", on=tree)[0] == 0
    assert [(tmp_path / "copy" / name).read_bytes() for name in FILES] == [b"12345"] * 300
    counts = requests(tree)
    assert counts.pop("GET") == 300 and counts.total() <= 4


@pytest.mark.slow
def test_cache_warm(tree, tfvfs, tmp_path, monkeypatch):
    monkeypatch.setenv("TFVFS_CACHE_DISK_DIR", str(tmp_path / "cache"))
    assert tfvfs("cache", "warm", tree.root, on=tree)[0] == 0
    counts = requests(tree)
    assert counts.pop("GET") == 300 and counts.total() <= 4


def test_sharded_records(s3):
    for number in range(20):
        with RecordWriter(s3.uri(f"part{number:02}"), env=s3.env) as writer:
            writer.write(b"%d" % number)
    s3.proxy.reset()
    parts = s3.env.get_matching_paths(s3.uri("part*"))
    shards = [read_records(parts, shard_index=n, shard_count=2, env=s3.env) for n in range(2)]
    records = [record for shard in shards for record in shard]
    assert sorted(map(int, records)) == list(range(20))
    assert requests(s3)["HEAD"] <= 2 and requests(s3)["LIST"] <= 4


def test_cp_into_a_tree_that_is_there_lists_it_once_and_replaces_no_directory(s3, tfvfs, tmp_path):
    (source := tmp_path / "source").mkdir()
    for name in [*map(str, range(20)), "clash"]:
        (source / name).write_bytes(b"new")
    for name in ("t/0", "t/other", "t/clash/below"):
        s3.put(name, b"old")
    assert tfvfs("cp", "-r", f"{source}/.", s3.uri("t"), on=s3)[0] == 1
    assert (s3.get("t/0"), s3.get("t/19"), s3.get("t/clash/below")) == (b"new", b"new", b"old")
    methods = [request.method for request in s3.proxy.requests]
    assert methods.count("PUT") == 20 and len(methods) <= 28
