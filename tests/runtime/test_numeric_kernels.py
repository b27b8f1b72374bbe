"""Every numeric kernel and its gradient, against TensorFlow's."""

import inspect

import numpy as np
import pytest

import tfvfs
from tests.runtime.op_cases import CASES, ONES, Case, f, tensor
from tfvfs import runtime
from tfvfs.runtime._attributes import decode
from tfvfs.runtime._registry import find_gradient, find_kernel, kernel_names
from tfvfs.runtime._values import is_inexact

FAMILIES = """activations arithmetic colours convolutions images indexing matrices normalization
pooling quantization recurrent reductions sampling shapes signals special warping"""
DIFFERENTIABLE = sorted(op for op in CASES if find_gradient(op))
WITH_LAYOUT = sorted(
    op for op in CASES if "data_format" in find_kernel(op).declared and "Bias" not in op
)
context = runtime.Context()


def theirs(tf, case, flat):
    from tensorflow.python.framework import op_def_registry

    names, values = [arg.name for arg in op_def_registry.get(case.op).input_arg], iter(flat)
    if case.op == "BatchNormWithGlobalNormalization":
        # TensorFlow runs this op only in old graphs, and keeps its formula under this name.
        return [tf.compat.v1.nn.batch_norm_with_global_normalization(*flat, **case.attrs)]
    if case.op == "Dequantize":
        values = iter([tf.bitcast(flat[0], f"q{flat[0].dtype.name}"), *flat[1:]])
    inputs = [
        [next(values) for _ in item] if isinstance(item, tuple) else next(values)
        for item in case.inputs
    ]
    function = getattr(tf.raw_ops, case.op)
    keywords = list(inspect.signature(function).parameters)[: len(names)]
    if case.op in ("ParallelConcat", "AccumulateNV2"):  # TensorFlow has these only in a graph.
        arrays = [x.numpy() for x in flat]
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            result = session.run(function(**{keywords[0]: arrays}, **case.attrs))
        return [tf.constant(result)]
    if "seed" in case.attrs:
        tf.random.set_seed(0)  # Drops the kernels that TensorFlow keeps, with their counters.
    attrs = {
        name.replace("squeeze_dims", "axis"): v for name, v in case.attrs.items() if name != "N"
    }
    results = function(**dict(zip(keywords, inputs, strict=True)), **attrs)
    return meaningful(case, tf.nest.flatten(results))


def ours(case, flat):
    return meaningful(case, context.execute(case.op, flat, case.attrs))


def meaningful(case, results):
    """Batch norm's other outputs are scratch space, which each device fills in its own way."""
    if case.op == "Svd":  # The vectors are fixed only up to a sign; another test has them.
        return results[:1]
    return results[:3] if case.op.startswith("FusedBatchNorm") else results


def ours_channels_first(case, flat):
    """The same computation, with its images and attributes turned around."""
    rank = max(x.ndim for x in flat)
    order = [0, rank - 1, *range(1, rank - 1)]
    attrs = {**case.attrs, "data_format": "NCHW" if rank == 4 else "NCDHW"}
    for name in {"strides", "dilations", "ksize", "explicit_paddings"} & set(attrs):
        attrs[name] = np.reshape(attrs[name], (rank, -1))[order].ravel().tolist()

    def turned(at, x):
        if "Conv" in case.op and at == 1:
            return x
        if x.ndim == rank:
            return context.execute("Transpose", [x, order])[0]
        return x.numpy()[order] if x.shape == (rank,) and x.dtype.kind == "i" else x

    results = ours(Case(case.op, [], attrs, True), [turned(*pair) for pair in enumerate(flat)])
    if "BackpropFilter" in case.op:
        return results
    return context.execute("Transpose", [results[0], np.argsort(order)]) + results[1:]


def assert_same(got, wanted, case):
    got, wanted = np.asarray(got), np.asarray(wanted.numpy(), wanted.dtype.as_numpy_dtype)
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), str(case)
    if not is_inexact(got.dtype):
        assert got.tolist() == wanted.tolist(), str(case)
        return
    error = {"float16": 4e-3, "bfloat16": 3e-2, "float64": 1e-7}.get(got.dtype.name, 2e-5)
    got, wanted = (x.astype(np.promote_types(x.dtype, "f8")) for x in (got, wanted))
    # A sum that cancels keeps the rounding of its terms, which are as large as the other sums.
    scale = np.median(np.abs(wanted)) if wanted.size and np.isfinite(wanted).all() else 1
    np.testing.assert_allclose(
        got, wanted, rtol=error, atol=error * max(scale, 1), err_msg=str(case)
    )


def gradients(tape_type, constant, run, case, order):
    """Of the outputs under seeded weights; for the second order, of those gradients in turn."""
    flat, rng = [constant(x) for x in case.flat], np.random.default_rng(0)
    sources = [x for x, given in zip(flat, case.flat, strict=True) if given.dtype.kind == "f"]

    def differentiate(depth):
        if not depth:
            results = run(case, flat)
            return results[:1] if "BatchNorm" in case.op or "Entropy" in case.op else results
        with tape_type() as tape:
            tape.watch(sources)
            results = [y for y in differentiate(depth - 1) if y is not None]
            arrays = [(y, np.asarray(y)) for y in results if np.asarray(y).dtype.kind == "f"]
            targets = [
                (y * y if order > 1 else y) * constant(rng.uniform(0.5, 1, a.shape).astype(a.dtype))
                for y, a in arrays
            ]
        return tape.gradient(targets, sources) if targets else []

    return differentiate(order) if sources else []


def compare_gradients(tf, cases, run=ours, order=1):
    compared = 0
    for case in cases:
        if not case.gradient:
            continue
        wanted = gradients(tf.GradientTape, tf.constant, lambda *a: theirs(tf, *a), case, order)
        got = gradients(runtime.GradientTape, context.constant, run, case, order)
        for mine, other in zip(got, wanted, strict=True):
            compared += 1
            if mine is None or other is None:
                assert all(x is None or not np.any(x) for x in (mine, other)), str(case)
            else:
                assert_same(mine, tf.convert_to_tensor(other), case)
    assert compared


def compare_outputs(tf, cases, run=ours):
    for case in cases:
        wanted = theirs(tf, case, [tf.constant(x) for x in case.flat])
        got = run(case, [context.constant(x) for x in case.flat])
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair, case)


@pytest.mark.parametrize("op", sorted(CASES))
def test_a_kernel_gives_tensorflows_outputs(op, tf):
    compare_outputs(tf, CASES[op])


@pytest.mark.parametrize("op", DIFFERENTIABLE)
def test_a_gradient_is_tensorflows(op, tf):
    compare_gradients(tf, CASES[op])


@pytest.mark.parametrize(
    "op",
    [
        "Mul",
        "RealDiv",
        "Tanh",
        "Sigmoid",
        "Softmax",
        "MatMul",
        "Mean",
        "Conv2D",
        "MaxPool",
        "AvgPool",
        "SparseSoftmaxCrossEntropyWithLogits",
    ],
)
def test_a_gradient_of_a_gradient_is_tensorflows(op, tf):
    compare_gradients(tf, CASES[op][:2], order=2)


@pytest.mark.parametrize("op", WITH_LAYOUT)
def test_channels_first_gives_the_same_numbers(op, tf):
    compare_outputs(tf, CASES[op], ours_channels_first)
    if op in DIFFERENTIABLE:
        compare_gradients(tf, CASES[op][::3], ours_channels_first)


@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2dNative"])
def test_groups_and_dilations_match_the_dense_convolution_that_they_stand_for(op, tf):
    """TensorFlow's CPU kernels have no gradient for either."""
    attrs = {**ONES, "dilations": [1, 2, 3, 1]}
    case = Case(
        op, [f(2, 7, 8, 4), f(3, 2, 2, 6) if op == "Conv2D" else f(3, 2, 4, 2)], attrs, True
    )

    def dense(_, flat):
        x, w = flat
        rows, columns = np.eye(5, dtype="f")[::2], np.eye(4, dtype="f")[::3]
        w = tf.einsum("ijco,ih,jw->hwco", w, rows, columns)
        filters = tf.split(w, 2, 3) if op == "Conv2D" else tf.split(w, 4, 2)
        pairs = zip(tf.split(x, len(filters), 3), filters, strict=True)
        return [tf.concat([tf.raw_ops.Conv2D(input=a, filter=b, **ONES) for a, b in pairs], 3)]

    for order in (0, 1):
        wanted = gradients(tf.GradientTape, tf.constant, dense, case, order)
        got = gradients(runtime.GradientTape, context.constant, ours, case, order)
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair, case)


def test_every_numeric_kernel_and_gradient_has_cases():
    def of_a_family(function):
        return function and function.__module__.rpartition(".")[2] in FAMILIES.split()

    numeric = {
        op
        for op in kernel_names()
        if of_a_family(find_kernel(op).function) or of_a_family(find_gradient(op))
    }
    assert numeric == set(CASES)


def test_attributes_defaults_and_outputs_are_those_of_the_op_defs(tf):
    from tensorflow.python.framework import op_def_registry

    from tfvfs.formats._protos.graph_pb2 import AttrValue

    wrong = []
    for op in CASES:
        kernel, definition = find_kernel(op), op_def_registry.get(op)
        implied = {n for arg in definition.input_arg for n in (arg.type_attr, arg.number_attr)}
        for attr in definition.attr:
            default = inspect.Parameter.empty
            if attr.HasField("default_value"):
                default = decode(AttrValue.FromString(attr.default_value.SerializeToString()))
            if attr.name in kernel.declared:
                if repr(kernel.declared[attr.name]) != repr(default):
                    wrong.append((op, attr.name, default))
            elif attr.name not in kernel.ignores and not (
                attr.name in implied and attr.name[0] in "TN"
            ):
                wrong.append((op, attr.name))
        outputs = tuple((arg.name, arg.number_attr) for arg in definition.output_arg)
        skip = len(outputs) == 1
        if [o[skip:] for o in kernel.outputs] != [o[skip:] for o in outputs]:
            wrong.append((op, outputs))
    assert wrong == []


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("AddV2", [f(2), [1, 2]], {}),
        ("FloorDiv", [[1, 2], [1, 0]], {}),
        ("Pow", [[2], [-1]], {}),
        ("GatherV2", [f(3), [-1], 0], {}),
        ("GatherV2", [f(3), [3], 0], {}),
        ("GatherNd", [f(3, 3), [[0, 3]]], {}),
        ("ScatterNd", [[[-1]], f(1), [3]], {}),
        ("Slice", [f(3), [2], [2]], {}),
        ("StridedSlice", [f(3), [3], [4], [1]], {"shrink_axis_mask": 1}),
        ("StridedSlice", [f(3), [0], [2], [0]], {}),
        ("Sum", [f(3), 1], {}),
        ("Sum", [f(3, 2), [0, 0]], {}),
        ("Reshape", [f(6), [-2, 3]], {}),
        ("Split", [0, f(5)], {"num_split": 2}),
        ("MirrorPad", [f(3), [[3, 0]]], {"mode": "REFLECT"}),
        ("UnsortedSegmentSum", [f(2), [0, 2], 2], {}),
        ("SegmentSum", [f(2), [1, 0]], {}),
        ("SparseSoftmaxCrossEntropyWithLogits", [f(1, 3), [-1]], {}),
        ("BiasAdd", [f(2, 3), f(1)], {}),
        ("Conv2D", [f(1, 4, 4, 3), f(1, 1, 2, 2)], ONES),
        ("TopKV2", [f(3), 4], {}),
        ("CheckNumerics", [[np.inf]], {"message": "here"}),
        ("EnsureShape", [f(3)], {"shape": [4]}),
        ("DecodeWav", [b"RIFF\0\0\0\0WAVE"], {}),
    ],
)
def test_what_tensorflow_refuses_is_refused(op, inputs, attrs, tf):
    case = Case(op, list(map(tensor, inputs)), attrs, False)
    with pytest.raises(tf.errors.OpError):
        theirs(tf, case, [tf.constant(x) for x in case.flat])
    with pytest.raises(tfvfs.InvalidArgumentError):
        ours(case, case.flat)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("Conv2D", [f(1, 4, 4, 2), f(1, 1, 2, 2)], {**ONES, "data_format": "NCHW_VECT_C"}),
        ("MaxPool", [f(1, 4, 4, 2)], {**ONES, "ksize": [1, 1, 1, 2]}),
        ("Cast", [f(2)], {"DstT": np.float16, "Truncate": True}),
        ("GatherNd", [f(3), [[0]]], {"bad_indices_policy": "IGNORE"}),
        ("MatrixDiagPartV3", [f(3, 3), [-1, 1], 0.0], {}),
        ("StatelessRandomUniformV2", [[2], np.uint64([1]), np.uint64([1, 2]), 2], {}),
    ],
)
def test_an_attribute_value_that_we_lack_is_unimplemented(op, inputs, attrs):
    with pytest.raises(tfvfs.UnimplementedError):
        context.execute(op, inputs, attrs)


def test_random_numbers_without_a_seed_differ_each_time():
    first, second = (context.execute("RandomUniform", [[8]], {"dtype": np.float32}) for _ in "ab")
    assert not np.array_equal(first[0], second[0])


@pytest.mark.parametrize("case", [c for c in CASES["Svd"] if c.attrs["compute_uv"]], ids=str)
def test_singular_vectors_are_tensorflows_up_to_their_signs(case, tf):
    x, rank = case.flat[0], min(case.flat[0].shape[-2:])
    s, u, v = map(np.asarray, context.execute("Svd", [x], case.attrs))
    for got, wanted in zip((u, v), tf.raw_ops.Svd(input=x, **case.attrs)[1:], strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(abs(got[..., :rank]), abs(wanted[..., :rank]), atol=1e-4)
    product = u[..., :rank] * s[..., None, :] @ v[..., :rank].conj().swapaxes(-1, -2)
    np.testing.assert_allclose(product, x, atol=1e-4)
