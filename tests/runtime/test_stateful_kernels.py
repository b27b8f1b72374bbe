"""Kernels that change state, each in one graph that both TensorFlow and we run."""

import contextlib

import numpy as np
import pytest

import tfvfs
from tfvfs import runtime
from tfvfs.runtime import _registry

RNG = np.random.default_rng(0)
START, ROWS = (RNG.normal(size=shape).astype(np.float32) for shape in [(4, 3), (3, 3)])
UPDATES = ["Update", "Add", "Sub", "Min", "Max"]
SCATTERS = [f"Scatter{kind}" for kind in [*UPDATES, "Mul", "Div"]] + [
    f"ScatterNd{k}" for k in UPDATES
]


@pytest.fixture
def compare(tf):
    def run(build):
        """``build(step)`` gives the tensors; ``step(op)`` makes all later nodes wait for one."""
        with tf.Graph().as_default() as graph, contextlib.ExitStack() as order:
            results = build(lambda op: order.enter_context(tf.control_dependencies([op])))
            names = [tf.identity(result).name for result in results]
        with tf.compat.v1.Session(graph=graph) as session:
            expected = session.run(names)
        found = runtime.Session(graph.as_graph_def()).run(names)
        for ours, theirs in zip(found, map(np.asarray, expected), strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            if ours.dtype.kind == "f":
                np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)
            else:
                assert ours.tolist() == theirs.tolist()

    return run


def resource(tf, step, name, value):
    handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=value.shape, shared_name=name)
    step(tf.raw_ops.AssignVariableOp(resource=handle, value=value))
    return handle


@pytest.mark.parametrize("kind", ["", "Resource"])
@pytest.mark.parametrize("op", SCATTERS)
def test_a_scatter_updates_as_tensorflows_does(tf, compare, op, kind):
    rows = [3, 0, 1] if op.endswith("Update") else [3, 0, 3]  # A repeated row has no one winner.
    change = {"indices": [[row] for row in rows] if "Nd" in op else rows, "updates": ROWS}

    def build(step):
        scatter = getattr(tf.raw_ops, kind + op)
        if not kind:
            variable = tf.raw_ops.VariableV2(shape=START.shape, dtype=tf.float32)
            return [scatter(ref=tf.raw_ops.Assign(ref=variable, value=START), **change)]
        handle = resource(tf, step, "v", START)
        step(scatter(**{"ref" if "Nd" in op else "resource": handle}, **change))
        return [tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)]

    compare(build)


def test_integers_are_divided_towards_zero_and_a_deep_copy_keeps_its_value(tf, compare):
    def build(step):
        variable = tf.raw_ops.VariableV2(shape=[3], dtype=tf.int32)
        variable = tf.raw_ops.Assign(ref=variable, value=[-(2**31), 37, 5])
        step(before := tf.raw_ops.DeepCopy(x=variable))
        return [before, tf.raw_ops.ScatterDiv(ref=variable, indices=[0, 1, 0], updates=[3, -4, 4])]

    compare(build)


@pytest.mark.parametrize("nesterov", [False, True])
def test_keras_momentum_steps_as_tensorflows_does(tf, compare, nesterov):
    def build(step):
        var, accum = resource(tf, step, "v", START), resource(tf, step, "a", START[::-1])
        settings = {"lr": 0.1, "grad": START**2, "momentum": 0.9, "use_nesterov": nesterov}
        step(tf.raw_ops.ResourceApplyKerasMomentum(var=var, accum=accum, **settings))
        return [tf.raw_ops.ReadVariableOp(resource=h, dtype=tf.float32) for h in (var, accum)]

    compare(build)


def test_a_table_inserts_and_removes_as_tensorflows_does(tf, compare):
    def build(step):
        table = {
            "table_handle": tf.raw_ops.MutableHashTableV2(key_dtype=tf.string, value_dtype=tf.int32)
        }
        step(tf.raw_ops.LookupTableInsertV2(**table, keys=["a", "b", "c"], values=[1, 2, 3]))
        step(tf.raw_ops.LookupTableInsertV2(**table, keys=["a"], values=[4]))
        step(tf.raw_ops.LookupTableRemoveV2(**table, keys=["b", "absent"]))
        found = tf.raw_ops.LookupTableFindV2(**table, keys=["a", "b", "c"], default_value=-1)
        return [found, tf.raw_ops.LookupTableSizeV2(**table)]

    compare(build)


def test_a_tensor_array_splits_and_concatenates_as_tensorflows_does(tf, compare):
    def build(step):
        handle, flow = tf.raw_ops.TensorArrayV3(size=3, dtype=tf.float32, clear_after_read=False)
        flow = tf.raw_ops.TensorArraySplitV3(
            handle=handle, value=START, lengths=[1, 0, 3], flow_in=flow
        )
        array = {"handle": handle, "flow_in": flow, "dtype": tf.float32}
        return [
            *tf.raw_ops.TensorArrayConcatV3(**array),
            tf.raw_ops.TensorArrayReadV3(**array, index=2),
        ]

    compare(build)


def test_one_example_parses_and_prints_as_in_tensorflow(tf, compare):
    def build(step):
        *sparse, dense = tf.raw_ops.ParseSingleExample(
            serialized=tfvfs.serialize_example({"ids": [5, 6, 7], "x": [0.5, 1.5]}),
            num_sparse=1,
            sparse_keys=["ids"],
            sparse_types=[tf.int64],
            dense_keys=["x", "absent"],
            dense_defaults=[tf.zeros([0]), tf.constant([9.0])],
            dense_shapes=[[2], [1]],
        )
        return [*(one[0] for one in sparse), *dense, tf.raw_ops.Print(input=START, data=[1])]

    compare(build)


def test_a_batch_function_gives_what_tensorflows_does(tf, compare):
    def build(step):
        batched = tf.nondifferentiable_batch_function(1, 8, 1000)(lambda x: x * x + 1)
        return [batched(tf.constant(START))]

    compare(build)


def test_every_kernel_knows_each_attribute_that_tensorflow_writes(tf):
    from tensorflow.python.framework import op_def_registry

    unknown = [
        (op, attribute.name)
        for op in _registry.kernel_names()
        if (definition := op_def_registry.get(op)) and (kernel := _registry.find_kernel(op))
        for attribute in definition.attr
        if attribute.name not in {*kernel.declared, *kernel.ignores}
        and not _registry._IMPLIED.fullmatch(attribute.name)
    ]
    assert unknown == []
