"""Graphs and models that TensorFlow builds here, with its answers as the oracle."""

import pickle
import shutil
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner

import tfvfs
from tests.requirements import ROOT
from tfvfs import runtime
from tfvfs.cli._main import group
from tfvfs.formats import Checkpoint, GraphDef

X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)
HOOKS = []


@runtime.kernel("SessionTestHook")
def _hook(x):
    HOOKS[-1](x)
    return x + 1


def chain(*ops):
    graph = GraphDef()
    graph.node.add(name="n0", op="Placeholder").attr["dtype"].type = 1
    for index, op in enumerate(ops):
        graph.node.add(name=f"n{index + 1}", op=op, input=[f"n{index}"])
    return graph


@pytest.fixture(params=["frames", "functions"])
def v1(request, tf):
    """The first-generation API, in a new graph, with each kind of control flow and variable."""
    api, modern = tf.compat.v1, request.param == "functions"
    (api.enable_control_flow_v2 if modern else api.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default(), api.variable_scope("", use_resource=modern):
            yield api
    finally:
        api.enable_control_flow_v2()


def assert_runs_alike(v1, steps):
    """Runs each list of fetches, with its feeds, in both."""
    steps = [([v1.global_variables_initializer()], {}), *steps]
    ours = runtime.Session(v1.get_default_graph().as_graph_def())
    with v1.Session() as theirs:
        for fetches, feeds in steps:
            got = ours.run([f.name for f in fetches], {k.name: v for k, v in feeds.items()})
            for mine, wanted in zip(got, theirs.run(fetches, feeds), strict=True):
                if wanted is not None:
                    assert mine.dtype == wanted.dtype
                    np.testing.assert_allclose(mine, wanted, rtol=1e-4, atol=1e-6)


def test_nested_loops_branches_and_their_gradient_graphs_run(tf, v1):
    x, n = v1.placeholder(tf.float32, [4, 3]), v1.placeholder(tf.int32, [])

    def body(i, value):
        _, inner = tf.while_loop(
            lambda j, _: j < i, lambda j, v: (j + 1, tf.tanh(v) + x), (0, value)
        )
        return i + 1, tf.cond(i % 2 > 0, lambda: inner * x, lambda: inner - 1.0)

    _, y = tf.while_loop(lambda i, _: i < n, body, (0, x))
    scanned = tf.scan(lambda a, row: a * row + 1.0, y)
    chosen = tf.switch_case(n, [lambda: x, lambda: -x, lambda: x * x])
    fetches = [y, scanned, chosen, *tf.gradients(scanned, x)]
    assert_runs_alike(v1, [(fetches, {x: X, n: count}) for count in (0, 1, 4)])


def test_training_graphs_update_their_variables(tf, v1):
    w, train = v1.get_variable("w", initializer=X), v1.train
    loss = tf.reduce_sum(tf.square(w * w - 2.0))
    optimizers = [
        train.GradientDescentOptimizer(0.01),
        train.MomentumOptimizer(0.01, 0.9, use_nesterov=True),
        train.AdamOptimizer(0.1),
        train.AdagradOptimizer(0.1),
        train.RMSPropOptimizer(0.1, momentum=0.5),
    ]
    updates = [optimizer.minimize(loss) for optimizer in optimizers]
    updates += [v1.scatter_add(w, [0, 0, 2], X[:3]).op, v1.scatter_nd_update(w, [[1, 1]], [5.0]).op]
    value = w * 1.0
    assert_runs_alike(v1, [step for u in updates for step in [([u], {}), ([u], {}), ([value], {})]])


def test_an_endless_loop_can_be_cancelled(tf, v1):
    tf.identity(tf.while_loop(lambda i: i >= 0, lambda i: [i * 1], [0])[0], name="never")
    session, manager = (
        runtime.Session(v1.get_default_graph().as_graph_def()),
        runtime.CancellationManager(),
    )

    class Timings(list):
        def append(self, timing):
            super().append(timing)
            if len(self) == 200:
                manager.cancel()

    with pytest.raises(tfvfs.CancelledError):
        session.run("never", cancellation=manager, metadata=runtime.RunMetadata(timings=Timings()))


def test_a_meta_file_restores_partitioned_variables_and_saves_for_tensorflow(tf, v1, tmp_path):
    parts = v1.fixed_size_partitioner(2)
    tf.identity(
        v1.get_variable(
            "w", shape=X.shape, initializer=v1.constant_initializer(0), partitioner=parts
        ),
        name="whole",
    )
    saver = v1.train.Saver(sharded=True)
    with v1.Session() as theirs:
        theirs.run(
            [part.assign(X[2 * i : 2 * i + 2]) for i, part in enumerate(v1.global_variables())]
        )
        session = runtime.load(saver.save(theirs, str(tmp_path / "a")) + ".meta")
        np.testing.assert_array_equal(session.run("whole"), X)
        session.variables["w/part_1"].assign_add(np.ones((2, 3)))
        saver.restore(theirs, session.save(tmp_path / "b"))
        np.testing.assert_array_equal(theirs.run("whole:0"), X + np.float32([[0], [0], [1], [1]]))


def test_a_graphs_own_save_and_restore_ops_go_through_env(v1, new_store):
    store, w = new_store("moto"), v1.get_variable("w", initializer=X)
    saver, graph = v1.train.Saver(sharded=True).saver_def, v1.get_default_graph().as_graph_def()
    feeds = {saver.filename_tensor_name: store.uri("out/c")}
    first, second = (runtime.Session(graph, allow=store.uri("out"), env=store.env) for _ in "12")
    first.run(w.initializer.name)
    first.run(saver.save_tensor_name, feeds)
    assert store.env.get_children(store.uri("out")) == ["c.data-00000-of-00001", "c.index"]
    with pytest.raises(tfvfs.FailedPreconditionError, match="'w' has no value"):
        second.variables["w"].numpy()
    second.run(saver.restore_op_name, feeds)
    np.testing.assert_array_equal(second.variables["w"], X)
    for name in ("outer/c", "out/../c"):
        with pytest.raises(tfvfs.PermissionDeniedError):
            first.run(saver.save_tensor_name, {saver.filename_tensor_name: store.uri(name)})


@pytest.mark.slow
def test_a_deep_graph_runs_and_frees_each_tensor_after_its_last_use():
    seen, alive = [], []

    def count(x):
        seen.append(weakref.ref(x))
        alive.append(sum(reference() is not None for reference in seen[1:][-10:]))

    HOOKS.append(count)
    assert runtime.Session(chain(*["SessionTestHook"] * 5000)).run("n5000", {"n0": [0]}) == [5000]
    assert max(alive) == 1


def test_all_missing_ops_are_named_before_any_node_runs(tmp_path):
    ran = []
    HOOKS.append(ran.append)
    graph = chain("SessionTestHook", "Zeta", "Neg", "Alpha")
    session = runtime.Session(graph)
    with pytest.raises(tfvfs.UnimplementedError, match="Alpha, Zeta"):
        session.run(["n4:0"], {"n0:0": 1})
    assert not ran
    assert session.run(["n3:0"], {"n2:0": 1.0}) == [-1]
    tfvfs.save_graph_def(tmp_path / "g.pb", graph)
    assert "Alpha, Zeta" in CliRunner().invoke(group, ["inspect", str(tmp_path / "g.pb")]).output


def test_a_cycle_is_refused():
    graph = chain("Neg", "Neg")
    graph.node[1].input[0] = "n2"
    with pytest.raises(tfvfs.InvalidArgumentError, match="depends on itself"):
        runtime.Session(graph).run("n2")


def test_an_import_is_prefixed_mapped_and_exported(tf):
    graph = runtime.Graph()
    graph.import_graph_def(chain("Neg"))
    imported = graph.import_graph_def(
        chain("Exp"),
        prefix="b",
        input_map={"n0": "n1:0", "other:0": "n1:0"},
        return_tensors=["n1:0"],
    )
    assert (imported.tensors, imported.unused_keys) == (["b/n1:0"], ["other:0"])
    before = graph.to_graph_def()
    with pytest.raises(tfvfs.AlreadyExistsError, match="b/n0"):
        graph.import_graph_def(chain("Exp"), prefix="b")
    assert graph.to_graph_def() == before
    theirs = tf.compat.v1.GraphDef.FromString(before.SerializeToString())
    assert runtime.Session(theirs).run("b/n1:0", {"n0:0": 2}) == pytest.approx(np.exp(-2))


@pytest.fixture(scope="module")
def model(tf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    (folder / "words.txt").write_text("cat\r\ndog\nbird\n")
    module = tf.Module()
    module.w = tf.Variable(X[:3] / 2, name="w")
    module.embedding = tf.Variable(X, name="embedding")
    module.count = tf.Variable(0.0, trainable=False, name="count")
    words = tf.lookup.TextFileInitializer(str(folder / "words.txt"), tf.string, -2, tf.int64, -1)
    module.table = tf.lookup.StaticVocabularyTable(words, 5)
    module.memory = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    module.memory.insert(["dog"], tf.constant([9], tf.int64))
    cell = tf.function(lambda state, row: tf.tanh(tf.linalg.matvec(module.w, state) + row))

    @tf.function(input_signature=[tf.TensorSpec([None, 3], name="x")])
    def recur(x):
        states, state = tf.TensorArray(tf.float32, tf.shape(x)[0]), tf.gather(module.embedding, 1)
        for i in tf.range(tf.shape(x)[0]):
            state = cell(state, x[i]) if i % 2 == 0 else state * x[i]
            states = states.write(i, state)
        return {"y": states.stack()}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="text")])
    def look_up(text):
        tokens = tf.strings.split(tf.strings.lower(text))
        ids = tf.ragged.map_flat_values(module.table.lookup, tokens)
        return {"ids": ids.to_tensor(-1), "known": module.memory.lookup(text)}

    @tf.function(input_signature=[])
    def count():
        module.count.assign_add(1.0)
        return {"count": module.count.read_value()}

    @tf.function(input_signature=[tf.TensorSpec([], tf.string, name="path")])
    def copy(path):
        tf.io.write_file(path + ".copy", data := tf.io.read_file(path))
        return {"data": data}

    signatures = {"serving_default": recur, "look_up": look_up, "count": count, "copy": copy}
    tf.saved_model.save(module, str(folder / "1"), signatures)
    (folder / "words.txt").unlink()
    return module, signatures, folder / "1"


def test_tables_come_from_assets_and_checkpoints_on_s3(model, s3):
    _, signatures, folder = model
    for path in (path for path in folder.rglob("*") if path.is_file()):
        s3.put(path.relative_to(folder).as_posix(), path.read_bytes())
    text = ["Cat  bird newt", "", "dog"]
    got = runtime.load(s3.root, env=s3.env).call("look_up", {"text": text})
    for key, wanted in signatures["look_up"](text).items():
        np.testing.assert_array_equal(got[key], wanted, strict=True)


def test_the_tape_follows_functions_loops_and_branches_of_a_model(tf, model, tmp_path):
    module, signatures, folder = model
    session, x = runtime.load(folder), tf.constant(X)
    assert sorted(session.trainable_variables) == ["embedding", "w"]
    with tf.GradientTape() as tape:
        tape.watch(x)
        loss = signatures["serving_default"](x)["y"] ** 2
    wanted = tape.gradient(loss, [x, module.w, module.embedding])
    sources = [session.context.constant(X), session.variables["w"], session.variables["embedding"]]
    with runtime.GradientTape() as tape:
        tape.watch(sources[0])
        loss = session.call("serving_default", {"x": sources[0]})["y"] ** 2
    gradients = tape.gradient(loss, sources)
    for got, expected in zip(gradients, wanted, strict=True):
        np.testing.assert_allclose(got, tf.convert_to_tensor(expected), rtol=1e-4, atol=1e-6)

    sources[1].assign_sub(gradients[1])
    prefix, restored = session.save(tmp_path / "tuned"), tf.Variable(X[:3])
    tf.train.Checkpoint(w=restored).read(prefix).expect_partial()
    np.testing.assert_array_equal(restored, sources[1])
    np.testing.assert_array_equal(runtime.load(folder, checkpoint=prefix).variables["w"], restored)


def test_threads_share_a_session_and_lose_no_update(model):
    session = runtime.load(model[2])
    wanted = model[1]["serving_default"](X)["y"]

    def work(_):
        session.call("count")
        np.testing.assert_allclose(
            session.call("serving_default", {"x": X})["y"], wanted, atol=1e-6
        )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(100)))
    session.call("count")["count"][...] = -1
    assert float(session.variables["count"]) == 101


@pytest.mark.parametrize(
    "inputs", [{"x": X.T}, {"x": [["a", "b", "c"]]}, {"x": X + 1j}, {"x": None}, {"y": X}]
)
def test_a_wrong_feed_names_the_input_and_what_it_wants(model, inputs):
    with pytest.raises(tfvfs.InvalidArgumentError, match=r"'x'.*float32 \[\?, 3\]"):
        runtime.load(model[2]).call("serving_default", inputs)


def test_a_model_reads_only_its_folder_and_writes_only_where_allowed(model, tmp_path):
    folder, outside = shutil.copytree(model[2], tmp_path / "m"), tmp_path / "m2" / "secret"
    outside.parent.mkdir()
    outside.write_text("secret")
    (folder / "link").symlink_to(outside)
    session = runtime.load(folder)
    for path in (outside, folder / ".." / "m2" / "secret", folder / "link", "memory://secret"):
        with pytest.raises(tfvfs.PermissionDeniedError, match="may not read"):
            session.call("copy", {"path": str(path)})
    with pytest.raises(tfvfs.PermissionDeniedError, match="may not write"):
        session.call("copy", {"path": str(folder / "assets" / "words.txt")})
    runtime.load(folder, allow=outside.parent).call("copy", {"path": str(outside)})
    assert outside.with_suffix(".copy").read_text() == "secret"


def test_a_cancelled_restore_reads_no_more_tensors(model, monkeypatch):
    manager, read_all, read = runtime.CancellationManager(), Checkpoint.read_all, []

    def read_and_cancel(checkpoint, names):
        read.extend(names)
        manager.cancel()
        return read_all(checkpoint, names)

    monkeypatch.setattr(Checkpoint, "read_all", read_and_cancel)
    monkeypatch.setattr("tfvfs.runtime._kernels.checkpoints._BATCH_BYTES", 1)
    with pytest.raises(tfvfs.CancelledError):
        runtime.load(model[2], cancellation=manager)
    assert len(read) == 1


def test_a_session_pickles_small_with_its_changes_and_its_version(model, tmp_path):
    folder = shutil.copytree(model[2], tmp_path / "m")
    session = runtime.load(folder)
    session.call("count")
    stored = pickle.dumps(session)
    assert len(stored) < 3000
    copy = pickle.loads(stored)
    assert copy.call("count")["count"] == 2
    assert pickle.loads(pickle.dumps(copy)).call("count")["count"] == 3
    with open(folder / "saved_model.pb", "ab") as file:
        file.write(b"\x08\x01")
    with pytest.raises(tfvfs.AbortedError):
        pickle.loads(stored).call("count")


def test_a_session_of_a_graph_file_pickles_as_that_version(tmp_path):
    tfvfs.save_graph_def(tmp_path / "g.pb", chain("Neg"))
    stored = pickle.dumps(runtime.load(tmp_path / "g.pb"))
    assert pickle.loads(stored).run("n1", {"n0": 2}) == -2
    tfvfs.save_graph_def(tmp_path / "g.pb", chain("Abs"))
    with pytest.raises(tfvfs.AbortedError):
        pickle.loads(stored).run("n1", {"n0": 2})


def test_the_command_writes_each_output_and_imports_no_tensorflow(model, tmp_path):
    np.save(tmp_path / "x.npy", X)
    code = "import sys; sys.modules['tensorflow'] = None; from tfvfs.cli import main; main()"
    arguments = ["run", model[2], "--input", f"x={tmp_path}/x.npy", "--output", tmp_path / "out"]
    subprocess.run([sys.executable, "-c", code, *arguments], check=True, capture_output=True)
    wanted = model[1]["serving_default"](X)["y"]
    np.testing.assert_allclose(np.load(tmp_path / "out" / "y.npy"), wanted, atol=1e-6)


def test_the_example_fine_tunes_from_s3_for_tensorflow_to_restore(tf, new_store, tmp_path):
    store, source = new_store("moto"), ROOT / "examples" / "data" / "run"
    for path in source.iterdir():
        store.put(f"run/{path.name}", path.read_bytes())
    command = [
        sys.executable,
        ROOT / "examples" / "fine_tune.py",
        store.uri("run"),
        store.uri("new/c"),
    ]
    lines = subprocess.check_output(command, env=store.environ, text=True).splitlines()
    assert float(lines[-2].split()[-1]) < float(lines[0].split()[-1]) / 2
    for name in ("c.index", "c.data-00000-of-00001"):
        (tmp_path / name).write_bytes(store.get(f"new/{name}"))
    kernel = tf.Variable(np.zeros((64, 48), np.float32))
    tf.compat.v1.train.Saver({"dense/kernel": kernel}).restore(None, str(tmp_path / "c"))
    np.testing.assert_array_equal(kernel, tfvfs.load_checkpoint(tmp_path / "c")["dense/kernel"])
    assert not np.array_equal(kernel, tfvfs.load_checkpoint(source)["dense/kernel"])
