import gzip
import io
import pickle
import subprocess
import sys

import fsspec
import pytest

import tfvfs
from tests.stores import memory_store


@pytest.fixture(params=["local", "memory", "minio"])
def store(request, new_store):
    return new_store(request.param)


@pytest.fixture
def fs(store):
    return store.env.as_fsspec()


def tree(fs, root):
    return {name.removeprefix(root + "/"): fs.cat_file(name) for name in fs.find(root)}


def fill(fs, store, names):
    for name in names:
        fs.pipe_file(store.uri(name), name.encode())


def test_the_entry_point_adds_one_protocol_and_caches_no_instance():
    first, second = fsspec.filesystem("tfvfs"), fsspec.filesystem("tfvfs")
    assert first is not second
    assert first.env is tfvfs.default_env()
    assert pickle.loads(pickle.dumps(first)).env is first.env
    ours = [name for name, cls in fsspec.registry.items() if cls is type(first)]
    assert ours == ["tfvfs"]


def test_a_view_of_another_env_takes_its_settings_to_another_process():
    env = tfvfs.Env(options={"s3": {"timeout": 7}})
    pickled = pickle.dumps(env.as_fsspec())
    assert pickle.loads(pickled).env is env
    code = "print(pickle.load(sys.stdin.buffer).env.get_configuration('s3', 'timeout'))"
    command = [sys.executable, "-c", f"import pickle, sys; {code}"]
    assert subprocess.check_output(command, input=pickled) == b"7.0\n"


def test_a_storage_option_that_would_be_ignored_is_refused():
    with pytest.raises(tfvfs.InvalidArgumentError, match="endpoint_url"):
        fsspec.filesystem("tfvfs", endpoint_url="http://127.0.0.1:9")


def test_names_that_look_like_patterns_are_literal(fs, store, tmp_path):
    fill(fs, store, ["a[1]", "a1", "d?/f", "dx/f"])
    assert fs.cat(store.uri("a[1]")) == b"a[1]"
    fs.copy(store.uri("a[1]"), store.uri("b*"))
    fs.mv(store.uri("d?"), store.uri("e[x]"), recursive=True)
    fs.get(store.uri("e[x]"), str(tmp_path / "got[1]"), recursive=True)
    fs.put(str(tmp_path / "got[1]"), store.uri("put"), recursive=True)
    fs.rm(store.uri("a[1]"))
    with pytest.raises(FileNotFoundError):
        fs.rm(store.uri("a[1]"))
    expected = {"a1": b"a1", "b*": b"a[1]", "dx/f": b"dx/f", "e[x]/f": b"d?/f", "put/f": b"d?/f"}
    assert tree(fs, store.root) == expected


def test_a_star_selects_files_to_move_and_remove(fs, store):
    fill(fs, store, ["a.csv", "b.csv", "c.txt", "d.log"])
    fs.mv(store.uri("*.csv"), store.uri("moved/"))
    fs.rm(store.uri("*.txt"))
    assert list(tree(fs, store.root)) == ["d.log", "moved/a.csv", "moved/b.csv"]


def test_moving_a_directory_onto_itself_loses_nothing(fs, store):
    fill(fs, store, ["d/f"])
    fs.mv(store.uri("d"), store.uri("d/"), recursive=True)
    fs.mv(store.uri("d"), store.root, recursive=True)
    with pytest.raises(ValueError):
        fs.mv(store.uri("d"), store.uri("d/e"), recursive=True)
    assert tree(fs, store.root) == {"d/f": b"d/f"}


def test_removing_or_moving_a_link_leaves_what_it_points_to(tmp_path):
    fs = tfvfs.Env().as_fsspec()
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept/f").write_text("content")
    (tmp_path / "link").symlink_to("kept")
    with pytest.raises(tfvfs.FailedPreconditionError, match="link"):
        fs.mv(f"{tmp_path}/link", f"{tmp_path}/moved", recursive=True)
    fs.rm(f"{tmp_path}/link", recursive=True)
    assert [path.name for path in sorted(tmp_path.rglob("*"))] == ["kept", "f"]


def test_listings_and_keys_follow_another_client(fs, store):
    fill(fs, store, ["f"])
    key = fs.ukey(store.uri("f"))
    assert [info["size"] for info in fs.ls(store.root)] == [1]
    store.new_env().write_bytes(store.uri("f"), b"newer")
    assert [info["size"] for info in fs.ls(store.root)] == [5]
    assert fs.ukey(store.uri("f")) != key
    assert fs.cat_file(store.uri("f"), -4, -1) == b"ewe"


def test_denied_access_is_never_missing_or_empty(s3):
    fs = s3.env.as_fsspec()
    s3.put("d/f", b"content")
    s3.proxy.inject("prefix=root%2Fd%2F", status=403, code="AccessDenied", times=99)
    for look in (fs.exists, fs.isdir, fs.isfile, fs.ls):
        with pytest.raises(PermissionError):
            look(s3.uri("d"))
    s3.proxy.inject("list-type(?!.*delimiter)", status=403, code="AccessDenied", times=99)
    for look in (fs.find, lambda root: list(fs.walk(root)), lambda root: fs.glob(f"{root}/*/*")):
        with pytest.raises(PermissionError):
            look(s3.root)


def test_a_glob_asks_nothing_about_each_file(s3):
    for number in range(20):
        s3.put(f"{number}.csv", b"")
    assert len(s3.env.as_fsspec().glob(s3.uri("*.csv"))) == 20
    assert len(s3.proxy.requests) < 5


WAYS_TO_OPEN = {
    "binary": lambda fs, uri: fs.open(uri, "wb"),
    "text": lambda fs, uri: fs.open(uri, "w"),
    "gzip": lambda fs, uri: fs.open(uri, "wt", compression="gzip"),
    "wrapped": lambda fs, uri: io.TextIOWrapper(fs.open(uri, "wb")),
    "url": lambda fs, uri: fsspec.open(f"tfvfs://{uri}", "w", env=fs.env),
    "url gzip": lambda fs, uri: fsspec.open(f"tfvfs://{uri}", "wb", "gzip", env=fs.env),
}


@pytest.mark.parametrize("way", WAYS_TO_OPEN)
def test_a_with_block_publishes_unless_it_raises(way):
    store = memory_store()
    fs, uri = store.env.as_fsspec(), store.uri("f")

    def write(text, error=None):
        with WAYS_TO_OPEN[way](fs, uri) as file:
            file.write(text if isinstance(file, io.TextIOBase) else text.encode())
            file.flush()
            if error:
                raise error

    write("old")
    with pytest.raises(KeyError):
        write("half", KeyError())
    stored = fs.cat_file(uri)
    assert (gzip.decompress(stored) if "gzip" in way else stored) == b"old"


def test_a_file_that_an_except_block_commits_is_published(fs, store):
    file = fs.open(store.uri("f"), "wb")
    try:
        file.write(b"whole")
        next(iter([]))
    except StopIteration:
        file.commit()
    assert fs.cat_file(store.uri("f")) == b"whole"


def test_a_dropped_file_is_not_published(fs, store):
    with pytest.warns(ResourceWarning):
        fs.open(store.uri("f"), "w").write("half")
    assert not fs.exists(store.uri("f"))


def test_a_transaction_publishes_at_its_end_or_not_at_all(fs, store):
    with fs.transaction:
        fs.pipe_file(store.uri("a"), b"a")
        assert not fs.exists(store.uri("a"))
    with pytest.raises(KeyError), fs.transaction:
        fs.pipe_file(store.uri("b"), b"b")
        raise KeyError
    assert tree(fs, store.root) == {"a": b"a"}


@pytest.mark.parametrize("method", ["get", "copy", "mv"])
def test_no_key_steers_a_transfer_out_of_its_target(s3, tmp_path, method):
    s3.put("d/../escape", b"x")
    (tmp_path / "inside").mkdir()
    with pytest.raises(tfvfs.InvalidArgumentError, match="rename that first"):
        getattr(s3.env.as_fsspec(), method)(s3.uri("d/"), f"{tmp_path}/inside/", recursive=True)
    assert [path.name for path in tmp_path.rglob("*")] == ["inside"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_text_has_the_bytes_that_pythons_own_open_gives(store, fs, encoding):
    doors = [
        fs.open,
        lambda uri, *rest, **text: fsspec.open(f"tfvfs://{uri}", *rest, **text, **env),
    ]
    env = {"env": store.env}
    for number, door in enumerate(doors):
        for mode in "wa":
            with door(store.uri(str(number)), mode, encoding=encoding) as file:
                file.write("hi")
        assert fs.cat_file(store.uri(str(number))) == "hihi".encode(encoding)


def test_a_flush_publishes_what_was_appended(store, fs):
    for door in (fs.open, store.env.open):
        with door(store.uri("log"), "a") as log:
            print("step", file=log, flush=True)
            assert store.new_env().read_bytes(store.uri("log")) == b"step\n"
        fs.rm(store.uri("log"))


def test_find_takes_a_prefix(store, fs):
    fs.pipe({store.uri(name): b"" for name in ("tmp-1", "tmp-2/f", "best", "sub/tmp-3")})
    assert fs.find(store.root, prefix="tmp-") == [store.uri("tmp-1"), store.uri("tmp-2/f")]
    assert fs.find(store.root, 1, True, prefix="tmp-") == [store.uri("tmp-1"), store.uri("tmp-2")]


@pytest.mark.parametrize("argument", [{"versions": True}, {"ACL": "public-read"}, {"prefx": "a"}])
def test_no_argument_is_dropped(store, fs, tmp_path, argument):
    fs.pipe(uri := store.uri("f"), b"kept")
    (tmp_path / "f").write_bytes(b"local")
    calls = [(name, uri) for name in ("info", "exists", "ls", "find", "glob", "du", "rm", "cat")]
    calls += [("open", uri), ("touch", uri), ("mkdir", uri + "2"), ("pipe", uri, b"lost")]
    calls += [("copy", uri, uri + "2"), ("mv", uri, uri + "2"), ("cat_file", uri)]
    calls += [("get", uri, str(tmp_path / "got")), ("put", str(tmp_path / "f"), uri)]
    for name, *arguments in calls:
        with pytest.raises(tfvfs.InvalidArgumentError, match=next(iter(argument))):
            getattr(fs, name)(*arguments, **argument)
    assert fs.cat(store.root, recursive=True, on_error="omit", batch_size=4) == {uri: b"kept"}


def test_ls_gives_names_where_s3fs_does(new_store, monkeypatch):
    monkeypatch.setattr(
        "fsspec.register_implementation", lambda _, view, clobber: made.append(view)
    )
    store, made = new_store("moto"), []
    store.put("f", b"")
    tfvfs.install("s3", env=store.env)
    assert made[0]().ls(store.root) == [f"{store.bucket}/root/f"]
    assert made[0]().listdir(store.root)[0]["size"] == 0


def test_mv_of_a_pattern_keeps_the_paths_of_its_matches(fs, store):
    fill(fs, store, ["runs/1/model.pt", "runs/2/model.pt", "runs/2/log", "runs/top"])
    fs.mv(store.uri("runs/*/model.pt"), store.uri("best/"))
    fs.mv(store.uri("runs/*"), store.uri("rest"))  # It passes over folders.
    assert tree(fs, store.root) == {
        "best/1/model.pt": b"runs/1/model.pt",
        "best/2/model.pt": b"runs/2/model.pt",
        "rest/top": b"runs/top",
        "runs/2/log": b"runs/2/log",
    }


@pytest.mark.parametrize(
    ("sources", "targets"),
    [
        ("a/f b/f", None),
        ("a/f b/f", "x x"),
        ("a/f b/f", "b/f x"),
        ("a/f b/f", "x"),
        ("a/ b/f", None),
        ("a/ b/", None),
        ("a b/f", "x x/f"),
        ("a/f b", "b/g x"),
        ("a/f gone", None),
    ],
)
def test_mv_of_a_list_refuses_before_it_loses_a_file(fs, store, sources, targets):
    fill(fs, store, ["a/f", "b/f"])
    goal = list(map(store.uri, targets.split())) if targets else store.uri("out")
    with pytest.raises((tfvfs.InvalidArgumentError, tfvfs.NotFoundError)):
        fs.mv(list(map(store.uri, sources.split())), goal, recursive=True)
    assert tree(fs, store.root) == {"a/f": b"a/f", "b/f": b"b/f"}


def test_mv_merges_folders_whose_files_differ(fs, store):
    fill(fs, store, ["a/d/f", "b/d/g"])
    fs.mv([store.uri("a/"), store.uri("b/")], store.uri("out"), recursive=True)
    assert tree(fs, store.root) == {"out/d/f": b"a/d/f", "out/d/g": b"b/d/g"}


@pytest.mark.parametrize("is_started", [False, True])
def test_a_second_transaction_is_refused_and_costs_the_first_nothing(fs, store, is_started):
    with fs.start_transaction() if is_started else fs.transaction:
        fs.pipe(store.uri("a"), b"a")
        with pytest.raises(tfvfs.FailedPreconditionError, match="already"), fs.transaction:
            pass
        with pytest.raises(tfvfs.FailedPreconditionError, match="already"):
            fs.start_transaction()
    assert tree(fs, store.root) == {"a": b"a"}


def test_rm_takes_what_a_pattern_or_any_collection_names(fs, store):
    fill(fs, store, ["d/a", "d/sub/b", "e/a", "e/sub/b", "f", "g", "h"])
    fs.rm(store.uri("d/*"))
    fs.rm(store.uri("e/*/"), recursive=True)
    fs.rm({store.uri("f")})
    fs.rm(store.uri(name) for name in "gh")
    assert [*tree(fs, store.root)] == ["d/sub/b", "e/a"]


IN_A_TRANSACTION = {
    "copy, rm": lambda fs, at: (fs.copy(at("d/f"), at("g")), fs.rm(at("d/f"))),
    "copy, rm_file": lambda fs, at: (fs.copy(at("d/f"), at("g")), fs.rm_file(at("d/f"))),
    "copy, rm -r": lambda fs, at: (fs.copy(at("d/f"), at("g")), fs.rm(at("d"), recursive=True)),
    "write, mv": lambda fs, at: (fs.pipe(at("d/f"), b"new"), fs.mv(at("d/f"), at("g"))),
    "write, mv onto": lambda fs, at: (fs.pipe(at("g"), b"new"), fs.mv(at("d/f"), at("g"))),
    "write, copy": lambda fs, at: (fs.pipe(at("d/f"), b"new"), fs.copy(at("d/f"), at("g"))),
}


@pytest.mark.parametrize("work", IN_A_TRANSACTION)
def test_nothing_overtakes_the_files_of_a_transaction(fs, store, work):
    fill(fs, store, ["d/f", "d/f2"])
    with pytest.raises(tfvfs.FailedPreconditionError, match="after the block"), fs.transaction:
        IN_A_TRANSACTION[work](fs, store.uri)
    assert tree(fs, store.root) == {"d/f": b"d/f", "d/f2": b"d/f2"}


def test_a_transaction_defers_only_its_own_whole_files(fs, store, tmp_path_factory):
    fill(fs, store, ["a", "a2"])
    (local := tmp_path_factory.mktemp("got") / "a").write_bytes(b"old")
    with fs.transaction:
        fs.get(store.uri("a"), str(local))
        assert local.read_bytes() == b"a"
        fs.pipe(store.uri("a"), b"new")
        fs.rm(store.uri("a2"))
        with pytest.raises(KeyError), fs.open(store.uri("b"), "w") as file:
            file.write("half")
            raise KeyError
        fs.pipe(store.uri("c"), b"c")
    assert tree(fs, store.root) == {"a": b"new", "c": b"c"}


def test_filesystems_that_libraries_make_take_part_in_a_transaction(store):
    fs = fsspec.filesystem("tfvfs", env=store.env)

    def write():
        with fsspec.open(f"tfvfs://{store.uri('a')}", "w", env=store.env) as file:
            file.write("a")
        fsspec.filesystem("tfvfs", env=store.env).pipe({store.uri(n): b"" for n in "bcd"})

    with pytest.raises(KeyError), fs.transaction:
        write()
        raise KeyError
    assert tree(fs, store.root) == {}
    fs.start_transaction()
    write()
    assert tree(fs, store.root) == {}
    fs.end_transaction()
    assert [*tree(fs, store.root)] == [*"abcd"]
    fs.rm(store.uri("a"))
    write()
    assert fs.exists(store.uri("a"))
