"""Workers as devices, and ParallelDevice over them and over CPUs."""

import gc
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfvfs
from tfvfs import runtime

TASKS = ["/job:worker/task:0", "/job:worker/task:1"]
RNG = np.random.default_rng(0)
X, Y, W = (RNG.normal(size=shape).astype(np.float32) for shape in [(8, 3), (8, 2), (3, 2)])
hooks = {}


@runtime.kernel("TestHook", stateful=True)
def hook(step, part, *, name):
    hooks[name](int(part), step)
    return part


@pytest.fixture(params=["cpus", "workers"])
def device(request):
    if request.param == "cpus":
        return runtime.ParallelDevice(["CPU:0", "CPU:1"])
    context = runtime.Context(client=request.getfixturevalue("client"))
    return runtime.ParallelDevice(TASKS, context=context)


def loss_of(context, x, y, w):
    error = context.execute("Tanh", [x @ w])[0] - y
    return context.execute("Mean", [error * error, [0, 1]])[0]


def one_device_gradient():
    context = runtime.Context()
    x, y, w = map(context.constant, (X, Y, W))
    with runtime.GradientTape() as tape:
        tape.watch(w)
        loss = loss_of(context, x, y, w)
    return tape.gradient(loss, w).numpy()


def test_ops_run_on_each_part_and_all_reduce_joins_them(device):
    doubled = device.pack([[1.0, 2.0], [3.0, 4.0]]) * 2.0
    parts = device.unpack(doubled)
    assert [part.numpy().tolist() for part in parts] == [[2, 4], [6, 8]]
    assert [part.device for part in parts] == device.devices
    assert device.all_reduce(doubled).numpy().tolist() == [8, 12]
    assert device.all_reduce(doubled, "mean").numpy().tolist() == [4, 6]
    for misuse in (
        doubled.numpy,
        lambda: device.all_reduce(parts[0]),
        lambda: device.all_reduce(device.pack([1, 2]), "mean"),
        lambda: device.all_reduce(device.pack([[1.0], [1.0, 2.0]])),
        lambda: device.pack([1.0, 2]),
        lambda: device.pack([1.0]),
    ):
        with pytest.raises(tfvfs.InvalidArgumentError):
            misuse()


def test_a_data_parallel_step_equals_the_step_on_one_device(device):
    x, y, w = device.pack(np.split(X, 2)), device.pack(np.split(Y, 2)), device.pack([W, W])
    with runtime.GradientTape() as tape:
        tape.watch(w)
        loss = loss_of(device.context, x, y, w)
    stepped = w - 0.1 * device.all_reduce(tape.gradient(loss, w), "mean")
    np.testing.assert_allclose(stepped.numpy(), W - 0.1 * one_device_gradient(), atol=1e-6)


def test_the_tape_follows_a_shared_variable_through_all_reduce_and_unpack(device):
    x, y = device.pack(np.split(X, 2)), device.pack(np.split(Y, 2))
    w = runtime.Variable(device.context, W)
    with runtime.GradientTape() as tape:
        loss = device.unpack(device.all_reduce(loss_of(device.context, x, y, w), "mean"))[0]
    np.testing.assert_allclose(tape.gradient(loss, w).numpy(), one_device_gradient(), atol=1e-6)
    with pytest.raises(tfvfs.FailedPreconditionError, match="unpack"):
        device.context.execute("AssignAddVariableOp", [w.handle, device.pack([W, W])])
    assert np.array_equal(w.numpy(), W)


def test_the_first_failure_cancels_the_rest_and_is_the_one_reported():
    device, together = runtime.ParallelDevice(["CPU:0", "CPU:1", "CPU:2"]), threading.Barrier(3)

    def one_fails(part, step):
        together.wait(60)
        if part == 1:
            raise tfvfs.DataLossError("the cause")
        for _ in range(6000):
            time.sleep(0.01)
            step.check_cancelled()
        pytest.fail("it was never cancelled")

    hooks["failing"] = one_fails
    with pytest.raises(tfvfs.DataLossError, match=r"(?s)the cause.*CPU:1"):
        device.context.execute("TestHook", [device.pack([0, 1, 2])], {"name": "failing"})


def test_work_in_flight_is_limited():
    device, inside, peaks = runtime.ParallelDevice(["CPU:0", "CPU:1"], max_in_flight=2), [], []

    def count(part, step):
        if part == 0:
            inside.append(1)
            time.sleep(0.02)
            peaks.append(len(inside))
            inside.pop()

    hooks["counting"] = count
    packed = device.pack([0, 1])
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(
                lambda _: device.context.execute("TestHook", [packed], {"name": "counting"}),
                range(24),
            )
        )
    assert max(peaks) == 2


def held_bytes():
    from tfvfs.runtime._devices.remote_worker import _held

    gc.collect()
    return sum(getattr(value, "nbytes", 0) for held in _held.values() for value in held.values)


def test_handles_stay_on_their_worker_until_asked_for_and_are_freed(client):
    context = runtime.Context(client=client)
    assert context.list_devices()[1:] == TASKS and context.check_alive(1)
    with context.device(TASKS[1]):
        big = context.execute("Fill", [[1000, 1000], 1.0])[0]
    assert (big.device, big.shape, big.dtype) == (TASKS[1], (1000, 1000), np.float32)
    assert list(dict(sorted(client.run(held_bytes).items())).values())[1] >= 4_000_000
    moved = context.execute("Sum", [big + 1.0, [0, 1]], device=TASKS[0])[0]
    assert (moved.device, float(moved)) == (TASKS[0], 2e6)
    del big, moved
    for _ in range(300):
        gc.collect()
        if sum(client.run(held_bytes).values()) < 100_000:
            break
        time.sleep(0.1)
    assert sum(client.run(held_bytes).values()) < 100_000


def test_functions_variables_and_errors_work_on_a_worker(client, tf):
    context = runtime.Context(client=client)
    function = tf.function(lambda x: x * x + 1).get_concrete_function(tf.TensorSpec([None]))
    context.add_function(function.function_def)
    (result,) = context.execute(function.function_def.signature.name, [[2.0]], device=TASKS[0])
    assert (result.device, result.numpy().tolist()) == (TASKS[0], [5])
    with context.device(TASKS[1]):
        there = runtime.Variable(context, [1.0])
    here = runtime.Variable(context, [1.0])
    for variable in (there, here):
        variable.assign_add(result)
        variable.assign_add(result)
        assert variable.numpy().tolist() == [11]
    with pytest.raises(tfvfs.InvalidArgumentError, match="MatMul"):
        context.execute("MatMul", [X, X], device=TASKS[0])


def test_a_lost_worker_is_unavailable_and_the_other_goes_on(mortal_client):
    context = runtime.Context(client=mortal_client)
    device = runtime.ParallelDevice(TASKS, context=context)
    packed = device.pack([1.0, 2.0]) + 1.0
    lost, kept = device.unpack(packed)
    os.kill(sorted(mortal_client.run(os.getpid).items())[0][1], signal.SIGKILL)
    for call in (lost.numpy, lambda: lost + 1.0, lambda: packed + 1.0):
        with pytest.raises(tfvfs.UnavailableError, match="task:0"):
            call()
    assert [context.check_alive(task) for task in (0, TASKS[1])] == [False, True]
    assert float(kept + 1.0) == 4


def test_a_variable_of_a_packed_tensor_has_a_part_on_each_device(device):
    variable = runtime.Variable(device.context, device.pack([1.0, 2.0]))
    variable.assign_add(device.pack([10.0, 20.0]))
    assert [float(part) for part in device.unpack(variable)] == [11, 22]
