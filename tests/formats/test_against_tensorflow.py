"""TensorFlow writes, and we read what it reads."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from google.protobuf import text_format
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.formats.samples import save
from tfvfs.formats import latest_checkpoint, load_checkpoint, load_graph_def
from tfvfs.formats._protos import bundle_pb2, model_pb2, tensor_pb2
from tfvfs.status import DataLossError, InvalidArgumentError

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
    assert ours.flags.writeable and ours.flags.owndata
    if ours.dtype == object:
        assert ours.tolist() == theirs.tolist()
    else:
        assert ours.tobytes() == theirs.tobytes()


def assert_reads_like_tensorflow(tf, prefix):
    ours, theirs = load_checkpoint(prefix), tf.train.load_checkpoint(str(prefix))
    assert set(ours) == set(theirs.get_variable_to_shape_map())
    for name, array in ours.read_all().items():
        assert_same(array, theirs.get_tensor(name))


@pytest.mark.parametrize("dtype", [*NUMBERS, "string"])
def test_every_dtype_reads_as_a_scalar_a_matrix_and_empty(tf, tmp_path, dtype):
    shapes = [(), (3, 5), (0,), (2, 0, 3)]
    tensors = [(str(shape), random_tensor(tf, dtype, shape, 1)) for shape in shapes]
    assert_reads_like_tensorflow(tf, write(tf, tmp_path / "c", tensors))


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
def test_any_tensors_in_any_shards_read_like_tensorflow(tf, tmp_path, wanted, shards):
    tensors = [(name, random_tensor(tf, *spec)) for name, spec in wanted.items()]
    prefix = f"{tmp_path}/{next(fresh)}"
    parts = [
        write(tf, f"{prefix}_{i}", tensors[i::shards]) for i in range(min(shards, len(tensors)))
    ]
    tf.raw_ops.MergeV2Checkpoints(
        checkpoint_prefixes=parts, destination_prefix=prefix, delete_old_dirs=False
    )
    assert_reads_like_tensorflow(tf, prefix)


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


def test_a_sharded_v1_checkpoint_is_named(tf, tmp_path):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        session.run(tf.compat.v1.get_variable("w", [3]).initializer)
        tf.compat.v1.train.Saver(write_version=1, sharded=True).save(session, f"{tmp_path}/m")
    for uri in (tmp_path, tmp_path / "m", tmp_path / "m-00000-of-00001"):
        with pytest.raises(InvalidArgumentError, match="V1 checkpoint"):
            load_checkpoint(uri)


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
