"""TensorFlow writes and we read what it reads; we write and it reads."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from google.protobuf import text_format
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.formats.samples import SHARD, save
from tfvfs.formats import (
    latest_checkpoint,
    load_checkpoint,
    load_graph_def,
    load_saved_model,
    merge_checkpoint_shards,
    save_checkpoint,
    save_checkpoint_shard,
    save_graph_def,
)
from tfvfs.formats._protos import bundle_pb2, model_pb2, tensor_pb2
from tfvfs.status import DataLossError

NUMBERS = [
    *("float16", "float32", "float64", "bfloat16", "complex64", "complex128", "bool"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4, 8, 16, 32, 64)),
    *("qint8", "quint8", "qint16", "quint16", "qint32", "float4_e2m1fn"),
    *(f"float8_{bits}" for bits in ("e5m2", "e4m3fn", "e4m3fnuz", "e4m3b11fnuz", "e5m2fnuz")),
]
seeded = settings(
    max_examples=60, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
fresh = itertools.count()


def random_tensor(tf, dtype, shape, seed):
    random, count = np.random.default_rng(seed), int(np.prod(shape))
    if dtype == "string":
        sizes = random.choice([0, 1, 5, 127, 128, 20000], count, p=[0.2, 0.2, 0.39, 0.1, 0.1, 0.01])
        strings = [random.bytes(size) + b"\0" * (size % 2) for size in sizes]
        return tf.constant(strings, tf.string, shape)
    dtype = tf.as_dtype(dtype)
    width = np.dtype(dtype.as_numpy_dtype).itemsize
    narrow = dtype.name in ("bool", "int4", "uint4", "int2", "uint2", "float4_e2m1fn")
    raw = random.integers(0, 2 if narrow else 256, count * width, np.uint8)
    proto = tf.make_tensor_proto(np.zeros(shape, np.uint8))
    proto.ClearField("int_val")
    proto.dtype, proto.tensor_content = dtype.as_datatype_enum, raw.tobytes()
    return tf.io.parse_tensor(proto.SerializeToString(), dtype)


def write(tf, prefix, tensors, specs=None):
    tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=[name for name, _ in tensors],
        shape_and_slices=specs or [""] * len(tensors),
        tensors=[tensor for _, tensor in tensors],
    )
    return str(prefix)


def assert_same(ours, theirs):
    theirs = np.array(theirs, object) if isinstance(theirs, bytes) else np.asarray(theirs)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert ours.flags.writeable
    assert ours.flags.owndata or ours.base.nbytes <= ours.nbytes + 64  # It is only aligned.
    if ours.dtype == object:
        assert ours.tolist() == theirs.tolist()
    else:
        assert ours.tobytes() == theirs.tobytes()


def assert_reads_like_tensorflow(tf, prefix):
    ours, theirs = load_checkpoint(prefix), tf.train.load_checkpoint(str(prefix))
    assert set(ours) == set(theirs.get_variable_to_shape_map())
    for name, array in ours.read_all().items():
        assert_same(array, theirs.get_tensor(name))
    assert ours.get_variable_to_shape_map() == theirs.get_variable_to_shape_map()
    assert ours.get_variable_to_dtype_map() == theirs.get_variable_to_dtype_map()


def assert_restores(tf, prefix, tensors):
    reader = tf.train.load_checkpoint(prefix)
    assert reader.get_variable_to_dtype_map() == {name: tensor.dtype for name, tensor in tensors}
    original = tf.train.load_checkpoint(write(tf, prefix + "-theirs", tensors))
    for name, _ in tensors:
        ours = reader.get_tensor(name)
        assert_same(
            np.array(ours, object if isinstance(ours, bytes) else None), original.get_tensor(name)
        )


@pytest.mark.parametrize("dtype", [*NUMBERS, "string"])
def test_every_dtype_reads_as_a_scalar_a_matrix_and_empty(tf, tmp_path, dtype):
    shapes = [(), (3, 5), (0,), (2, 0, 3)]
    tensors = [(str(shape), random_tensor(tf, dtype, shape, 1)) for shape in shapes]
    assert_reads_like_tensorflow(tf, write(tf, tmp_path / "c", tensors))


@pytest.mark.parametrize("dtype", [*NUMBERS, "string"])
def test_every_dtype_is_saved_again_as_the_bytes_that_tensorflow_wrote(tf, tmp_path, dtype):
    shapes = sorted([(), (3, 5), (0,), (2, 0, 3)], key=str)
    tensors = [(str(shape), random_tensor(tf, dtype, shape, 1)) for shape in shapes]
    prefix = save_checkpoint(tmp_path / "ours", load_checkpoint(write(tf, tmp_path / "c", tensors)))
    assert_restores(tf, prefix, tensors)
    assert (tmp_path / f"ours{SHARD}").read_bytes() == (tmp_path / f"c{SHARD}").read_bytes()


@seeded
@given(
    st.dictionaries(
        st.text(st.characters(codec="utf-8", min_codepoint=1), min_size=1, max_size=12),
        st.tuples(
            st.sampled_from([*NUMBERS, "string", "string"]),
            st.lists(st.integers(0, 5), max_size=4),
            st.integers(0, 999),
        ),
        min_size=1,
        max_size=8,
    ),
    st.integers(1, 5),
)
def test_any_tensors_in_any_shards_go_from_tensorflow_to_us_and_back(tf, tmp_path, wanted, shards):
    tensors = [(name, random_tensor(tf, *spec)) for name, spec in wanted.items()]
    prefix = f"{tmp_path}/{next(fresh)}"
    parts = [
        write(tf, f"{prefix}_{i}", tensors[i::shards]) for i in range(min(shards, len(tensors)))
    ]
    tf.raw_ops.MergeV2Checkpoints(
        checkpoint_prefixes=parts, destination_prefix=prefix, delete_old_dirs=False
    )
    assert_reads_like_tensorflow(tf, prefix)
    read, ours = load_checkpoint(prefix), prefix + "-ours"
    receipts = [
        save_checkpoint_shard(ours, read.read_all(list(wanted)[i::shards]), i, shards)
        for i in range(shards)
    ]
    assert_restores(tf, merge_checkpoint_shards(ours, receipts), tensors)


@seeded
@given(st.data(), st.sampled_from(["float32", "int64", "bool", "complex64", "string"]))
def test_a_tensor_cut_along_any_axes_is_put_together(tf, tmp_path, data, dtype):
    shape = data.draw(st.lists(st.integers(1, 6), min_size=1, max_size=3))
    # Starts past 63 and 8191 take longer keys.
    shape[0] = data.draw(st.sampled_from([2, 7, 200, 200 if dtype == "string" else 9000]))
    whole = random_tensor(tf, dtype, shape, 2)
    cuts = [sorted({0, n} | data.draw(st.sets(st.integers(0, n), max_size=2))) for n in shape]
    tensors, specs = [], []
    for box in itertools.product(*map(itertools.pairwise, cuts)):
        extents = [
            "-" if b - a == n else f"{a},{b - a}" for (a, b), n in zip(box, shape, strict=True)
        ]
        specs.append(f"{' '.join(map(str, shape))} {':'.join(extents)}")
        tensors.append(("é/w", whole[tuple(slice(*axis) for axis in box)]))
    checkpoint = load_checkpoint(write(tf, tmp_path / str(next(fresh)), tensors, specs))
    assert list(checkpoint) == ["é/w"]
    assert_same(checkpoint["é/w"], whole.numpy())
    start, stop = sorted(data.draw(st.integers(0, shape[0])) for _ in range(2))
    assert_same(checkpoint.read_rows("é/w", start, stop), whole.numpy()[start:stop])


def test_a_tensor_with_a_slice_left_out_is_data_loss(tf, tmp_path):
    prefix = write(tf, tmp_path / "c", [("w", tf.ones([2, 3]))], ["4 3 0,2:-"])
    with pytest.raises(DataLossError, match=r"'w'.*do not add up"):
        load_checkpoint(prefix)["w"]


def test_variables_split_by_a_shard_size_policy_read_like_tensorflow(tf, tmp_path):
    state = tf.train.Checkpoint(w=tf.Variable(random_tensor(tf, "float32", (40, 30), 3)))
    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=500)
    options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
    prefix = state.save(str(tmp_path / "c"), options)
    assert len(list(tmp_path.glob("*.data-*"))) > 5
    assert_reads_like_tensorflow(tf, prefix)


def test_an_index_of_many_blocks_reads_like_tensorflow(tf, tmp_path):
    one = tf.constant(1)
    prefix = write(tf, tmp_path / "c", [(f"{i}/{'x' * 400}", one) for i in range(1500)])
    assert (tmp_path / "c.index").stat().st_size > 2 * 256 * 1024
    assert_reads_like_tensorflow(tf, prefix)
    assert_reads_like_tensorflow(tf, save_checkpoint(tmp_path / "ours", load_checkpoint(prefix)))


@pytest.mark.parametrize("options", [{"snappy": True, "per_block": 2}, {"big_endian": True}])
def test_snappy_and_big_endian_checkpoints_read_like_tensorflow(tf, local, options):
    arrays = {"f": np.float32([1.5, -2]), "c": np.complex64([1 + 2j]), "i": np.int64(258)}
    prefix = save(local, "c", arrays, **options)
    assert_reads_like_tensorflow(tf, prefix)
    assert load_checkpoint(prefix)["c"] == 1 + 2j


def test_iterator_state_is_serialized_variants_beside_ordinary_tensors(tf, tmp_path):
    iterator = iter(tf.data.Dataset.range(9).shuffle(4))
    next(iterator)
    state = tf.train.Checkpoint(iterator=iterator, step=tf.Variable(5))
    arrays = load_checkpoint(state.save(str(tmp_path / "c"))).read_all()
    assert arrays["step/.ATTRIBUTES/VARIABLE_VALUE"] == 5
    [variants] = [array for name, array in arrays.items() if name.startswith("iterator/")]
    kinds = {tensor_pb2.VariantTensorDataProto.FromString(raw).type_name for raw in variants}
    assert kinds == {"tensorflow::Iterator"}


def test_a_state_file_with_escaped_unicode_is_followed(tf, tmp_path):
    folder = tmp_path / "模型 [1]"
    state = tf.train.Checkpoint(w=tf.Variable(1.0))
    saver = tf.train.CheckpointManager(state, str(folder), 2, checkpoint_name="é'x")
    prefixes = [saver.save() for _ in range(3)]
    assert latest_checkpoint(folder) == prefixes[-1]


def test_graphs_with_functions_lose_nothing_as_binary_or_text(tf, tmp_path):
    weight = tf.Variable([1.0, float("inf")])

    @tf.function(autograph=False)
    def model(x):
        total = tf.data.Dataset.range(3).reduce(np.int64(0), lambda a, b: a + b)
        return tf.cond(total > 1, lambda: x * weight, lambda: x), tf.constant(b"\xff\0'\"\\")

    graph = model.get_concrete_function(tf.TensorSpec([None, 2])).graph.as_graph_def(
        add_shapes=True
    )
    graph.debug_info.frames_by_id[2**63].line = 0
    for as_text in (False, True):
        ours = load_graph_def(tf.io.write_graph(graph, str(tmp_path), "graph", as_text))
        assert type(graph).FromString(ours.SerializeToString()) == graph
    for name in ("ours.pb", "ours.pbtxt"):
        save_graph_def(tmp_path / name, graph)
    assert type(graph).FromString((tmp_path / "ours.pb").read_bytes()) == graph
    assert text_format.Parse((tmp_path / "ours.pbtxt").read_text(), type(graph)()) == graph


def test_a_text_saved_model_with_assets_gives_its_graph(tf, tmp_path):
    from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2

    module = tf.Module()
    module.weight = tf.Variable(2.0)
    module.run = tf.function(lambda x: x * module.weight, [tf.TensorSpec([])], autograph=False)
    tf.saved_model.save(module, str(tmp_path))
    binary = load_graph_def(tmp_path)
    model = saved_model_pb2.SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes())
    assets = model.meta_graphs[0].collection_def["saved_model_assets"].any_list.value
    assets.add().Pack(meta_graph_pb2.AssetFileDef(filename="vocabulary.txt"))
    (tmp_path / "saved_model.pb").unlink()
    (tmp_path / "saved_model.pbtxt").write_text(text_format.MessageToString(model))
    assert load_graph_def(tmp_path) == binary


def test_our_messages_have_every_field_of_tensorflows(tf):
    from tensorflow.core.protobuf import saved_model_pb2, tensor_bundle_pb2
    from tensorflow.python.training import checkpoint_state_pb2

    pending = [
        (model_pb2.SavedModel.DESCRIPTOR, saved_model_pb2.SavedModel.DESCRIPTOR),
        (bundle_pb2.BundleEntryProto.DESCRIPTOR, tensor_bundle_pb2.BundleEntryProto.DESCRIPTOR),
        (bundle_pb2.BundleHeaderProto.DESCRIPTOR, tensor_bundle_pb2.BundleHeaderProto.DESCRIPTOR),
        (bundle_pb2.CheckpointState.DESCRIPTOR, checkpoint_state_pb2.CheckpointState.DESCRIPTOR),
    ]

    def traits(field):
        values = {v.name: v.number for v in field.enum_type.values} if field.enum_type else None
        optional = field.has_presence and not field.containing_type.GetOptions().map_entry
        return field.number, field.type, optional, field.default_value == [], values

    for ours, theirs in pending:
        for field in theirs.fields:
            mine = ours.fields_by_name[field.name]
            assert traits(mine) == traits(field), field.full_name
            if field.message_type and (mine.message_type, field.message_type) not in pending:
                pending.append((mine.message_type, field.message_type))


@pytest.mark.parametrize("order", ["tfvfs.formats, tensorflow", "tensorflow, tfvfs.formats"])
def test_we_import_beside_tensorflow(tf, order):
    program = f"import {order}; tfvfs.formats.GraphDef(); tensorflow.compat.v1.GraphDef()"
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_the_readers_methods_answer_as_tensorflows_do(tf, tmp_path):
    values = {"n": tf.constant(3), "s": tf.constant(b"a\0"), "m": tf.ones([2, 1])}
    prefix = write(tf, tmp_path / "c", list(values.items()))
    ours, theirs = load_checkpoint(prefix), tf.train.load_checkpoint(prefix)
    for name in ["n", "s", b"m"]:
        assert repr(ours.get_tensor(name)) == repr(theirs.get_tensor(name))
    assert [ours.has_tensor(name) for name in ("n", b"n", "x")] == [True, True, False]
    dtype = ours.get_variable_to_dtype_map()["m"]
    assert (dtype.name, dtype.as_numpy_dtype) == (tf.float32.name, tf.float32.as_numpy_dtype)
    assert ours.variable_names == {}


def test_an_object_based_checkpoint_saved_again_restores_with_its_iterator(tf, tmp_path):
    def new_state(value):
        weight = tf.Variable([value], name="layer/weight")
        return tf.train.Checkpoint(w=weight, iterator=iter(tf.data.Dataset.range(9)))

    state, restored = new_state(5.0), new_state(0.0)
    next(state.iterator)
    checkpoint = load_checkpoint(state.save(str(tmp_path / "theirs/c")))
    assert checkpoint.variable_names["w/.ATTRIBUTES/VARIABLE_VALUE"] == "layer/weight"
    save_checkpoint(tmp_path / "ours/c", checkpoint.read_all())
    restored.restore(tf.train.latest_checkpoint(str(tmp_path / "ours"))).assert_consumed()
    assert (restored.w.numpy().tolist(), int(next(restored.iterator))) == ([5.0], 1)


def test_tensorflows_manager_goes_on_with_the_history_that_we_added_to(tf, tmp_path):
    state = tf.train.Checkpoint(w=tf.Variable(1.0))
    manager = tf.train.CheckpointManager(state, str(tmp_path), 5)
    theirs = [manager.save(), manager.save()]
    ours = save_checkpoint(tmp_path / "é'-3", load_checkpoint(tmp_path))
    manager = tf.train.CheckpointManager(state, str(tmp_path), 5)
    assert (manager.latest_checkpoint, manager.checkpoints) == (ours, [*theirs, ours])


def test_signatures_and_assets_are_those_that_tensorflow_saved(tf, tmp_path):
    (tmp_path / "words.txt").write_text("one")
    module = tf.Module()
    module.words = tf.saved_model.Asset(str(tmp_path / "words.txt"))
    specs = [tf.TensorSpec([None, 3], tf.half, "x"), tf.TensorSpec(None, tf.string, "s")]
    module.run = tf.function(lambda x, s: {"y": tf.reduce_sum(x)}, specs, autograph=False)
    tf.saved_model.save(module, str(tmp_path / "m/3"), module.run)
    model = load_saved_model(tmp_path / "m")
    signature = model.signatures["serving_default"]
    infos = {**signature.inputs, **signature.outputs}
    assert {key: (info.dtype, info.shape) for key, info in infos.items()} == {
        "s": (tf.string, None),
        "x": (tf.half, (None, 3)),
        "y": (tf.half, ()),
    }
    assert infos["x"].name == "serving_default_x:0"
    assert model.assets == {"words.txt": f"{tmp_path}/m/3/assets/words.txt"}
