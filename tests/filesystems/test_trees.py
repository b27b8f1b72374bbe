"""``Env.scan`` and ``Env.rename_dir``, against a model of the tree."""

import os
import random

import pytest

import tfvfs
from tfvfs.filesystems._drivers.memory import MemoryDriver


def plant(store, top, seed=0):
    """Makes a tree, and gives each path's content, or None for a directory."""
    rng, tree = random.Random(seed), {}
    store.env.create_dir(store.uri(top))
    for _ in range(25):
        parent = rng.choice(["", *(f"{name}/" for name, data in tree.items() if data is None)])
        name = parent + rng.choice(["a", "a-b", "a.b", "a0", "é", "x y", "[z]", "%20"])
        if name not in tree and rng.random() < 0.4:
            tree[name] = store.env.create_dir(store.uri(f"{top}/{name}"))
        elif name not in tree:
            tree[name] = rng.randbytes(rng.randrange(9))
            store.env.write_bytes(store.uri(f"{top}/{name}"), tree[name])
    return tree


def content(env, uri):
    return {
        entry.name: None if entry.is_directory else env.read_bytes(f"{uri}/{entry.name}")
        for entry in env.scan(uri, recursive=True)
    }


@pytest.mark.parametrize("seed", [0, 1])
def test_scan_gives_each_path_once_after_its_parent_with_its_stat(store, seed):
    tree, env, top = plant(store, "t", seed), store.env, store.uri("t")
    entries = list(env.scan(top, recursive=True))
    names = [entry.name for entry in entries]
    assert sorted(names) == sorted(tree)
    for at, entry in enumerate(entries):
        assert entry.name.rpartition("/")[0] in ["", *names[:at]]
        assert entry.is_directory == entry.stat.is_directory == (tree[entry.name] is None)
        if not entry.is_directory:
            alone = env.stat(f"{top}/{entry.name}")
            assert (entry.stat.length, entry.stat.signature) == (alone.length, alone.signature)
    for depth, found in [(1, env.scan(top)), (2, env.scan(top + "/", max_depth=2))]:
        assert sorted(e.name for e in found) == sorted(n for n in tree if n.count("/") < depth)


def test_scan_tells_a_missing_folder_from_an_empty_one_and_a_file(store):
    store.env.create_dir(store.uri("empty"))
    store.env.write_bytes(store.uri("file"), b"x")
    for recursive in (False, True):
        assert list(store.env.scan(store.uri("empty"), recursive)) == []
        with pytest.raises(tfvfs.NotFoundError):
            list(store.env.scan(store.uri("missing"), recursive))
        with pytest.raises(tfvfs.FailedPreconditionError):
            list(store.env.scan(store.uri("file"), recursive))


def test_scan_shows_links_and_enters_none(tmp_path):
    os.symlink(tmp_path, tmp_path / "loop")
    os.symlink(tmp_path / "nothing", tmp_path / "broken")
    entries = list(tfvfs.Env().scan(tmp_path, recursive=True))
    assert sorted(entry.name for entry in entries) == ["broken", "loop"]
    assert all(entry.is_link and entry.stat is not None for entry in entries)


def test_a_listed_stat_never_lets_an_open_skip_its_check(s3):
    s3.put("f", b"old")
    assert s3.env.read_bytes(s3.uri("f")) == b"old"
    assert [entry.stat.length for entry in s3.env.scan(s3.root)] == [3]
    s3.put("f", b"new")
    assert s3.env.read_bytes(s3.uri("f")) == b"new"


@pytest.mark.parametrize("across", [False, True])
def test_rename_dir_moves_the_whole_tree(store, tmp_path, across):
    tree = plant(store, "t")
    target = str(tmp_path / "elsewhere") if across else store.uri("t2")
    store.env.rename_dir(store.uri("t"), target)
    assert content(store.env, target) == tree
    assert not store.env.path_exists(store.uri("t"))


def test_a_refused_rename_dir_changes_nothing(store):
    for name in ("a", "b"):
        store.env.create_dir(store.uri(name))
        store.env.write_bytes(store.uri(f"{name}/{name}"), name.encode())
    before = content(store.env, store.root)
    for source, target, error in [
        ("a", "b", tfvfs.FailedPreconditionError),
        ("a", "b/b", tfvfs.FailedPreconditionError),
        ("a/a", "c", tfvfs.FailedPreconditionError),
        ("missing", "c", tfvfs.NotFoundError),
        ("a", "a/inside", tfvfs.InvalidArgumentError),
    ]:
        with pytest.raises(error):
            store.env.rename_dir(store.uri(source), store.uri(target))
    store.env.rename_dir(store.uri("a"), store.uri("a/"))
    assert content(store.env, store.root) == before


@pytest.mark.slow
def test_a_move_that_fails_half_way_has_deleted_nothing(s3):
    tree = plant(s3, "t")
    s3.proxy.inject("PUT .*/moved/.*[^/]$", skip=3, status=403, code="AccessDenied")
    with pytest.raises(tfvfs.PermissionDeniedError):
        s3.env.rename_dir(s3.uri("t"), s3.uri("moved"))
    assert content(s3.env, s3.uri("t")) == tree


def test_a_file_that_is_added_during_a_move_is_not_lost(s3):
    s3.put("t/old", b"1")
    s3.proxy.inject("PUT .*/moved/old", after=lambda _: s3.put("t/new", b"2"))
    with pytest.raises(tfvfs.FailedPreconditionError, match="arrived since"):
        s3.env.rename_dir(s3.uri("t"), s3.uri("moved"))
    assert (s3.get("moved/old"), s3.get("t/new")) == (b"1", b"2")


def test_a_driver_is_asked_to_move_a_tree_only_where_nothing_would_be_replaced():
    asked = []

    class Eager(MemoryDriver):
        def rename_dir(self, source, target):
            asked.append(target.rpartition("/")[2])

    env, top = tfvfs.Env(), "eager://eager-moves"
    env.register("eager", Eager)
    for name in ("a", "full", "empty"):
        env.recursively_create_dir(f"{top}/{name}")
    env.write_bytes(f"{top}/full/file", b"x")
    for target in ("full", "full/file", "a/inside"):
        with pytest.raises(tfvfs.StatusError):
            env.rename_dir(f"{top}/a", f"{top}/{target}")
    for target in ("empty", "new"):
        env.rename_dir(f"{top}/a", f"{top}/{target}")
    assert asked == ["empty", "new"]


def test_a_link_to_a_directory_replaces_nothing_when_it_moves(tmp_path):
    for name in ("real", "empty"):
        (tmp_path / name).mkdir()
    (tmp_path / "file").write_bytes(b"precious")
    (tmp_path / "link").symlink_to("real")
    for target in ("file", "empty"):
        with pytest.raises(tfvfs.FailedPreconditionError):
            tfvfs.Env().rename_dir(tmp_path / "link", tmp_path / target)
    assert (tmp_path / "file").read_bytes() == b"precious"
    tfvfs.Env().rename_dir(tmp_path / "link", tmp_path / "new")
    assert os.readlink(tmp_path / "new") == "real"


@pytest.mark.slow
def test_links_to_files_of_the_tree_move_as_copies_and_a_broken_one_stops_the_move(tmp_path, s3):
    (top := tmp_path / "t").mkdir()
    (top / "a").write_bytes(b"1")
    for name, goal in [("b", "a"), ("c", "b"), ("broken", "nothing")]:
        (top / name).symlink_to(goal)
    with pytest.raises(tfvfs.NotFoundError, match="broken"):
        s3.env.rename_dir(top, s3.uri("t"))
    assert s3.keys() == []
    (top / "broken").unlink()
    s3.env.rename_dir(top, s3.uri("t"))
    assert content(s3.env, s3.uri("t")) == {"a": b"1", "b": b"1", "c": b"1"}
    assert not top.exists()


@pytest.mark.parametrize("name", ["t/.", "t/sub/.."])
def test_a_tree_is_not_moved_by_a_name_that_cannot_be_removed(tmp_path, name):
    (tmp_path / "t/sub").mkdir(parents=True)
    (tmp_path / "t/file").write_bytes(b"x")
    with pytest.raises(tfvfs.FailedPreconditionError, match="name the directory"):
        tfvfs.Env().rename_dir(f"{tmp_path}/{name}", "memory://by-a-dot/t")
    assert (tmp_path / "t/file").exists()


def test_odd_markers_move_unless_they_have_content(s3):
    for key, data in [("t//", b""), ("t/a", b"1"), ("u/d/", b"bytes"), ("u/a", b"2")]:
        s3.put(key, data)
    s3.env.rename_dir(s3.uri("t"), s3.uri("t2"))
    with pytest.raises(tfvfs.FailedPreconditionError, match="ends in a slash"):
        s3.env.rename_dir(s3.uri("u"), s3.uri("u2"))
    assert s3.keys() == ["t2/", "t2/a", "u/a", "u/d/"]


@pytest.mark.parametrize("odd", ["t/./a/x", "t/a//x"])
def test_the_view_does_not_make_one_file_out_of_two_keys(s3, tmp_path, odd):
    s3.put("t/a/x", b"1")
    s3.put(odd, b"2")
    (tmp_path / "t").mkdir()
    view = s3.env.as_fsspec()
    for call in (view.get, view.mv):
        with pytest.raises(tfvfs.InvalidArgumentError, match="could become one file"):
            call(s3.uri("t"), str(tmp_path), recursive=True)
    assert len(s3.keys()) == 2


def test_an_unset_variable_is_not_the_working_directory(tmp_path):
    with pytest.raises(tfvfs.NotFoundError):
        tfvfs.Env().plan_copy("", "memory://unset/copy")
