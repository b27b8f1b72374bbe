"""Contexts, handles, the async executor, cancellation and the tape."""

import os
import pickle
import threading

import numpy as np
import pytest
from google.protobuf import text_format

import tfvfs
from tfvfs import runtime
from tfvfs.formats._protos.graph_pb2 import FunctionDef
from tfvfs.runtime._devices.device import Device
from tfvfs.runtime._step import Step

GATE = threading.Event()


@runtime.kernel("EagerTestGate")
def _gated(x):
    assert GATE.wait(30)
    return x


@runtime.kernel("EagerTestScale", "EagerTestScaleWithoutGradient")
def _scale(x, *, factor=2.0):
    return x * x.dtype.type(factor)


@runtime.gradient("EagerTestScale")
def _scale_gradient(op, dy):
    return op.run("EagerTestScale", dy, factor=op.attrs["factor"])


SQUARE = text_format.Parse(
    """signature { name: "square" attr { name: "T" type: "type" }
         input_arg { name: "x" type_attr: "T" } output_arg { name: "y" type_attr: "T" } }
       node_def { name: "m" op: "Mul" input: "x" input: "x"
                  attr { key: "T" value { placeholder: "T" } } }
       ret { key: "y" value: "m:z:0" }""",
    FunctionDef(),
)


@pytest.fixture
def gate():
    GATE.clear()
    yield GATE
    GATE.set()


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def context(request):
    return runtime.Context(asynchronous=request.param)


def test_a_handle_has_a_type_a_shape_and_a_device_and_works_as_an_array(context):
    [y] = context.execute("MatMul", [[[1.0, 2.0]], [[3.0, 4.0]]], {"transpose_a": True})
    assert (y.dtype, y.shape, y.device) == (np.float32, (2, 2), context.list_devices()[0])
    assert np.sum(y) == 21
    assert (np.ones(2, np.float32) + y[1, ::-1]).numpy().tolist() == [9, 7]


def test_a_handle_never_changes(context):
    source = np.ones(3)
    [y] = context.execute("Identity", [source])
    source[:] = 5
    y.numpy()[:] = 6
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(y)[:] = 7
    assert y.numpy().tolist() == [1, 1, 1]


def test_strings_keep_their_trailing_nuls(context):
    assert context.constant([b"a\0", "é"]).numpy().tolist() == [b"a\0", "é".encode()]


def test_a_users_kernel_is_listed_and_refuses_an_attribute_that_it_lacks(context):
    assert "EagerTestScale" in context.list_ops()
    assert float(context.execute("EagerTestScale", [2.0], {"factor": 4.0})[0]) == 8
    with pytest.raises(tfvfs.UnimplementedError, match="'mode'"):
        context.execute("EagerTestScale", [2.0], {"mode": "x"})
    with pytest.raises(tfvfs.AlreadyExistsError):
        runtime.kernel("Mul")(_scale)


def test_a_function_is_added_found_run_and_removed(context):
    context.add_function(SQUARE)
    assert context.find_function("square") == SQUARE
    [y] = context.execute("square", [3.0])
    context.remove_function("square")
    assert float(y) == 9
    assert context.find_function("square") is None
    with pytest.raises(tfvfs.UnimplementedError, match="square"):
        context.execute("square", [3.0])


def test_an_async_handle_is_returned_before_it_is_ready(gate):
    context = runtime.Context(asynchronous=True)
    [x] = context.execute("EagerTestGate", [2.0])
    y = context.execute("Mul", [x, 4.0])[0] / 2
    assert not y.is_ready()
    gate.set()
    context.async_wait()
    assert y.is_ready()
    assert float(y) == 4


def test_a_failure_poisons_only_what_depends_on_it_and_names_the_line():
    context = runtime.Context(asynchronous=True)
    variable = runtime.Variable(context, [1.0, 1.0])
    [bad] = context.execute("Reshape", [[1.0, 2.0, 3.0], [2]])
    [after] = context.execute("Neg", [bad])
    variable.assign(after)
    [apart] = context.execute("Neg", [1.0])
    for surface in (after.numpy, variable.numpy, context.async_wait):
        with pytest.raises(tfvfs.InvalidArgumentError, match=r'context.execute\("Reshape"'):
            surface()
    assert float(apart) == -1
    variable.assign([2.0, 2.0])
    assert variable.numpy().tolist() == [2, 2]


def test_cancelling_stops_queued_ops(gate):
    context, manager = runtime.Context(asynchronous=True), runtime.CancellationManager()
    [first] = context.execute("EagerTestGate", [1.0])
    [second] = context.execute("Neg", [first], cancellation=manager)
    manager.cancel()
    gate.set()
    with pytest.raises(tfvfs.CancelledError):
        second.numpy()
    assert float(first) == 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_wait_for_its_parents_queue(gate):
    context = runtime.Context(asynchronous=True)
    [pending] = context.execute("EagerTestGate", [1.0])
    if not (child := os.fork()):
        try:
            with pytest.raises(tfvfs.AbortedError):
                pending.numpy()
            os._exit(int(context.execute("Neg", [-7.0])[0]))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_metadata_has_a_step_and_a_timing_for_each_op(context):
    metadata = runtime.RunMetadata()
    for op in ("Neg", "Abs"):
        context.execute(op, [1.0], metadata=metadata)
    context.async_wait()
    assert len(set(metadata.step_ids)) == 2
    assert [timing.step_id for timing in metadata.timings] == metadata.step_ids
    assert [timing.op for timing in metadata.timings] == ["Neg", "Abs"]


def test_nested_tapes_give_a_second_derivative_through_a_function(context):
    context.add_function(SQUARE)
    x = context.constant(3.0)
    with runtime.GradientTape() as outer:
        outer.watch(x)
        with runtime.GradientTape() as inner:
            inner.watch(x)
            y = context.execute("square", [x])[0] * x
        first = inner.gradient(y, x)
    assert (float(first), float(outer.gradient(first, x))) == (27, 18)


def test_only_a_persistent_tape_gives_more_than_one_gradient(context):
    a, frozen = runtime.Variable(context, 2.0), runtime.Variable(context, 5.0, trainable=False)
    with runtime.GradientTape(persistent=True) as kept, runtime.GradientTape() as once:
        [y] = context.execute("EagerTestScale", [a * frozen], {"factor": 3.0})
    found = kept.gradient(y, {"a": a, "frozen": frozen})
    assert (float(found["a"]), found["frozen"]) == (15, None)
    assert float(kept.gradient(y, a, output_gradients=2.0)) == 30
    once.gradient(y, a)
    with pytest.raises(tfvfs.FailedPreconditionError, match="persistent"):
        once.gradient(y, a)


def test_a_variable_that_is_passed_through_an_op_counts_once():
    context = runtime.Context()
    a = runtime.Variable(context, 2.0)
    with runtime.GradientTape() as tape:
        passed, _ = context.execute("IdentityN", [a.handle, 1.0])
        y = context.execute("ReadVariableOp", [passed])[0] * 3.0
    assert float(tape.gradient(y, a)) == 3


def test_an_op_without_a_gradient_function_is_named(context):
    a = runtime.Variable(context, 2.0)
    with runtime.GradientTape() as tape:
        [y] = context.execute("EagerTestScaleWithoutGradient", [a])
    with pytest.raises(tfvfs.UnimplementedError, match="EagerTestScaleWithoutGradient"):
        tape.gradient(y, a)


class Pickling(Device):
    """Its values are bytes, and it gets each op as another process would."""

    def execute(self, op, inputs, step):
        results = Step().run(pickle.loads(pickle.dumps(op)), list(map(self.fetch, inputs)))
        return list(map(self.copy_in, results))

    def copy_in(self, value):
        return pickle.dumps(value)

    def fetch(self, value):
        return pickle.loads(value)


def test_functions_and_the_tape_work_on_an_added_device(context):
    context.add_device(Pickling("/job:other/task:0/device:CPU:0"))
    context.add_function(SQUARE)
    x = context.constant(3.0, device="/job:other")
    assert float(context.execute("square", [x])[0]) == 9
    with runtime.GradientTape() as tape:
        tape.watch(x)
        [y] = context.execute("square", [x])
    gradient = tape.gradient(y, x)
    assert (float(gradient), gradient.device, y.device) == (6, x.device, x.device)


def test_changing_a_list_of_outputs_does_not_change_the_tape(context):
    a = runtime.Variable(context, 2.0)
    with runtime.GradientTape() as tape:
        results = context.execute("Square", [a])
        results[0] = results[0] * 3.0
    assert float(tape.gradient(results[0], a)) == 12
