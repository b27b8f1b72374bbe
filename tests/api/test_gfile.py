"""gfile against the real tf.io.gfile: the same calls must have the same outcomes."""

import gc
import inspect
import os
import pickle
import subprocess
import sys
import uuid

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfvfs
from tfvfs import gfile

FILES = {"f": "one\r\ntwo\n\nthré\rlast".encode(), "d/x": b"x", "d/sub/y": b"y", "g": b""}
PATHS = ["f", "d", "d/", "empty", "missing", "missing/below", "f/below", "d/new"]


class Ours:
    """gfile, bound to an Env."""

    def __init__(self, env):
        self.env = env

    def __getattr__(self, name):
        return lambda *a, **k: getattr(gfile, name)(*a, **k, env=self.env)


def outcome(call, root):
    try:
        return repr(call()).replace(root, "ROOT")
    except Exception as error:
        return getattr(error, "error_code", type(error))


def snapshot(module, root):
    return sorted(
        (
            folder.removeprefix(root),
            name,
            name in files and module.GFile(f"{folder}/{name}", "rb").read(),
        )
        for folder, folders, files in module.walk(root)
        for name in folders + files
    )


@pytest.fixture(params=["local", "memory", "minio"])
def compare(request, new_store, tf, tmp_path):
    store = new_store(request.param, strict=True)

    def run(module, parent, script):
        root = f"{parent}/{uuid.uuid4().hex}"
        for folder in ("d/sub", "empty"):
            module.makedirs(f"{root}/{folder}")
        for name, data in FILES.items():
            with module.GFile(f"{root}/{name}", "wb") as file:
                file.write(data)
        results = [outcome(call, root) for call in script(module, root)]
        return results, snapshot(module, root)

    def check(script):
        assert run(Ours(store.env), store.root, script) == run(tf.io.gfile, tmp_path, script)

    return check


def test_every_name_and_argument_of_tensorflows_is_there(tf):
    names = [name for name in dir(tf.io.gfile) if not name.startswith("_")]
    assert sorted(gfile.__all__) == sorted(names)
    for name in names:
        ours = dict(inspect.signature(getattr(gfile, name)).parameters)
        theirs = inspect.signature(getattr(tf.io.gfile, name)).parameters
        ours.pop("env", None)
        assert [(p.name, p.default) for p in ours.values()] == [
            (p.name, p.default) for p in theirs.values()
        ]
    assert {name for name in dir(tf.io.gfile.GFile) if name[0] != "_"} <= set(dir(gfile.GFile))
    for parts in (["s3://b", "a", "c"], ["a/", "/b"], ["s3://b/a/", ""]):
        assert gfile.join(*parts) == tf.io.gfile.join(*parts)


def test_looking_gives_the_same_results(compare):
    def walked(m, uri, topdown):
        return sorted(
            (top, sorted(dirs), sorted(files)) for top, dirs, files in m.walk(uri, topdown)
        )

    def script(m, root):
        for uri in [f"{root}/{path}" for path in PATHS]:
            yield lambda: (m.exists(uri), m.isdir(uri.encode()))  # noqa: B023
            yield lambda: sorted(m.listdir(uri))  # noqa: B023
            yield lambda: m.stat(uri).is_directory or m.stat(uri).length  # noqa: B023
            yield lambda: walked(m, uri, False)  # noqa: B023
            yield m.GFile(uri).read
        for pattern in ("*", "*/*", "d/s?b/[x-z]", "[^f]", "f", "missing/*", "f/*"):
            yield lambda: sorted(m.glob(f"{root}/{pattern}"))  # noqa: B023
        yield lambda: m.glob([f"{root}/g", f"{root}/f"])
        yield lambda: [top for top, _, _ in m.walk(f"{root}/d", topdown=False)]
        yield lambda: m.GFile(f"{root}/f", "x")

    compare(script)


@pytest.mark.parametrize("name", ["mkdir", "makedirs", "remove", "rmtree"])
def test_changing_one_path_gives_the_same_results(compare, name):
    for path in PATHS:
        compare(lambda m, root, path=path: [lambda: getattr(m, name)(f"{root}/{path}")])


@pytest.mark.parametrize("name", ["copy", "rename"])
def test_copying_and_renaming_give_the_same_results(compare, name):
    pairs = [("f", "new"), ("f", "g"), ("f", "d"), ("f", "missing/new"), ("f", "g/new")]
    pairs += [("missing", "new"), ("missing", "g")]
    if name == "rename":
        pairs += [("d", target) for target in ("new", "new/", "empty", "d", "d/sub/in", "f")]
        pairs += [("empty", "d"), ("empty", "new"), ("d", "missing/new"), ("f", "f")]
    for source, target in pairs:

        def script(m, root, source=source, target=target):
            uris = f"{root}/{source}", f"{root}/{target}"
            return [
                lambda: getattr(m, name)(*uris),
                lambda: getattr(m, name)(*uris, overwrite=True),
            ]

        compare(script)


reads = st.one_of(
    st.tuples(st.sampled_from(["readline", "readlines", "tell", "size", "next", "read", "close"])),
    st.tuples(st.just("read"), st.sampled_from([-2, 0, 1, 4, 14, 100])),
    st.tuples(
        st.just("seek"), st.sampled_from([-100, -2, 0, 3, 100]), st.sampled_from([0, 1, 2, 3])
    ),
    st.tuples(st.just("write"), st.just("x")),
)
writes = st.sampled_from([("write", "é"), ("write", b"b\n"), ("flush",), ("tell",), ("read",)])


@pytest.mark.usefixtures("batch")
def test_random_calls_on_a_file_give_the_same_results(compare):
    @settings(max_examples=30)
    @given(
        st.tuples(st.sampled_from(["r", "rb"]), st.just("f"), st.lists(reads, max_size=10))
        | st.tuples(st.sampled_from(["w", "wb", "a"]), st.sampled_from(PATHS), st.lists(writes))
    )
    def check(case):
        mode, path, calls = case

        def script(m, root):
            file = m.GFile(f"{root}/{path}", mode)
            for name, *arguments in [*calls, ("close",)]:
                yield lambda: getattr(file, name)(*arguments)  # noqa: B023

        compare(script)

    check()


def test_flush_and_dropping_publish(store):
    file = gfile.GFile(store.uri("log"), "w", env=store.env)
    file.write("one")
    file.flush()
    assert store.new_env().read_bytes(store.uri("log")) == b"one"
    file.write("two")
    del file
    gc.collect()
    assert store.new_env().read_bytes(store.uri("log")) == b"onetwo"


def test_exit_publishes(s3):
    program = f"from tfvfs import gfile; f = gfile.GFile({s3.uri('log')!r}, 'w'); f.write('kept')"
    subprocess.run([sys.executable, "-c", program], env=s3.environ, check=True)
    assert s3.get("log") == b"kept"


def test_numpy_and_pickle_accept_it(store):
    with gfile.GFile(store.uri("f"), "wb", env=store.env) as file:
        np.save(file, np.arange(5))
        pickle.dump({"a": 1}, file)
    with gfile.GFile(store.uri("f"), "rb", env=store.env) as file:
        assert (np.load(file).tolist(), pickle.load(file)) == ([0, 1, 2, 3, 4], {"a": 1})


def test_writing_after_close_never_truncates(tmp_path):
    with gfile.GFile(tmp_path / "f", "w") as file:
        file.write("kept")
    with pytest.raises(tfvfs.FailedPreconditionError):
        file.write("x")
    assert (tmp_path / "f").read_text() == "kept"


def test_moving_a_directory_deletes_only_what_it_copied(any_s3):
    any_s3.put("old/a", b"a")
    any_s3.put("old/sub/b", b"b")
    any_s3.proxy.inject("PUT .*new/a", after=lambda _: any_s3.put("old/sub/late", b"late"))
    with pytest.raises(tfvfs.FailedPreconditionError, match="arrived since"):
        gfile.rename(any_s3.uri("old"), any_s3.uri("new"), env=any_s3.env)
    assert any_s3.keys() == ["new/", "new/a", "new/sub/b", "old/sub/late"]


def test_a_failed_copy_leaves_the_source_directory_whole(s3):
    for name in "abc":
        s3.put(f"old/{name}", b"x")
    s3.proxy.inject("PUT .*new/b", status=403, code="AccessDenied")
    with pytest.raises(tfvfs.PermissionDeniedError):
        gfile.rename(s3.uri("old"), s3.uri("new"), env=s3.env)
    assert {"old/a", "old/b", "old/c"} < set(s3.keys())


def test_a_directory_moves_between_schemes_but_no_key_leaves_the_target(s3, tmp_path):
    s3.put("good/sub/f", b"x")
    gfile.rename(s3.uri("good"), tmp_path / "good", env=s3.env)
    assert (tmp_path / "good/sub/f").read_bytes() == b"x" and s3.keys() == []
    s3.put("bad/../escape", b"x")
    with pytest.raises(tfvfs.InvalidArgumentError):
        gfile.rename(s3.uri("bad"), tmp_path / "bad", env=s3.env)
    assert os.listdir(tmp_path) == ["good"]


@pytest.mark.parametrize("refused", ["PUT .*", "GET .*"], ids=["publishing", "opening"])
def test_a_lost_file_is_reported_by_every_close_and_flush(new_store, refused):
    s3 = new_store("moto", proxied=True, retry_budget=0)
    s3.put("f", b"old")
    s3.proxy.inject(refused, status=503, code="SlowDown", times=9)
    file = gfile.GFile(s3.uri("f"), "w", env=s3.env)
    with pytest.raises(tfvfs.UnavailableError):
        file.write("new")
        file.close()
    s3.proxy.reset()
    for call in (file.close, file.flush, file.close):
        with pytest.raises(tfvfs.UnavailableError):
            call()
    assert s3.env.read_bytes(s3.uri("f")) == b"old"
