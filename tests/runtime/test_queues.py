import itertools
import pickle
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfvfs
from tfvfs import runtime


def build(tf, capacity, padding=False, shapes=((), (None,))):
    with tf.Graph().as_default() as graph:
        types = [tf.string, tf.int32]
        kind = tf.queue.PaddingFIFOQueue if padding else tf.queue.FIFOQueue
        queue = kind(capacity, types, shapes if padding else shapes and [(), (2,)])
        parts = [tf.compat.v1.placeholder(t, name=n) for t, n in zip(types, "ab", strict=True)]
        n = tf.compat.v1.placeholder(tf.int32, name="n")
        queue.enqueue(parts, name="put")
        queue.enqueue_many(parts, name="put_many")
        queue.dequeue(name="take")
        queue.dequeue_many(n, name="take_many")
        queue.dequeue_up_to(n, name="take_up_to")
        queue.size(name="size")
        queue.is_closed(name="closed")
        queue.close(name="close")
        queue.close(True, name="cancel")
    return graph


@pytest.mark.parametrize("seed", range(12))
def test_any_calls_that_do_not_wait_give_what_tensorflows_do(tf, seed):
    graph, rng = build(tf, 100, seed % 2, None if seed == 0 else ((), (None,))), random.Random(seed)
    ours, theirs = runtime.Session(graph.as_graph_def()), tf.compat.v1.Session(graph=graph)

    def outcome(session, fetches, feeds):
        try:
            results = session.run(fetches, feeds)
        except (tf.errors.OpError, tfvfs.StatusError) as error:
            return error.error_code
        return [(np.shape(x), np.asarray(x, object).tolist()) for x in results]

    for step in range(40):
        size, closed = theirs.run(["size:0", "closed:0"])
        rows, width = rng.randrange(4), rng.choice([2, 2, 2, 0, 3])
        numbers = np.arange(rows * width).reshape(rows, width) + step
        n = {"n:0": rng.randint(0, size + 2 if closed else min(size, 3))}
        calls = [
            (["put"], {"a:0": b"x" * step, "b:0": np.arange(width)}),
            (["put_many"], {"a:0": np.array([b"y"] * rows, object), "b:0": numbers}),
            (["take_many:0", "take_many:1"], n),
            (["take_up_to:0", "take_up_to:1"], n),
            (["take:0", "take:1"] if size or closed else ["size:0"], {}),
            (["size:0", "closed:0"], {}),
        ]
        call = (["close"], {}) if step == 28 else rng.choices(calls, [3, 3, 1, 1, 1, 1])[0]
        assert outcome(ours, *call) == outcome(theirs, *call), (step, call)


def put_many(session, count, start=0, **options):
    rows = np.arange(start, start + count).repeat(2).reshape(-1, 2)
    session.run("put_many", {"a": [b""] * count, "b": rows}, **options)


def until(condition):
    while not condition():
        time.sleep(0.002)


@pytest.fixture
def session(tf):
    session = runtime.Session(build(tf, 2).as_graph_def())
    with ThreadPoolExecutor(8) as session.pool:
        yield session
        session.run("cancel")


def test_batches_larger_than_the_queue_pass_between_threads_whole(session):
    puts = [session.pool.submit(put_many, session, 5, 5 * n) for n in range(4)]
    takes = [session.pool.submit(session.run, "take_many:1", {"n": 5}) for _ in puts]
    batches = sorted(take.result()[:, 0].tolist() for take in takes)
    assert batches == np.arange(20).reshape(4, 5).tolist()


def test_a_cancelled_dequeue_loses_no_element(session):
    put_many(session, 2)
    manager = runtime.CancellationManager()
    take = session.pool.submit(session.run, "take_many:1", {"n": 3}, cancellation=manager)
    until(lambda: session.run("size") == 0)
    manager.cancel()
    with pytest.raises(tfvfs.CancelledError):
        take.result()
    assert session.run("take_many:1", {"n": 2})[:, 0].tolist() == [0, 1]


@pytest.mark.parametrize("close, left", [("close", 4), ("cancel", 2)])
def test_closing_lets_a_waiting_enqueue_finish_unless_it_cancels(session, close, left):
    put = session.pool.submit(put_many, session, 4)
    until(lambda: session.run("size") == 2)
    session.run(close)
    assert len(session.run("take_up_to:1", {"n": 9})) == left
    assert type(put.exception()) is (tfvfs.CancelledError if left == 2 else type(None))
    with pytest.raises(tfvfs.OutOfRangeError, match="is closed"):
        session.run("take")


def test_one_run_may_enqueue_what_it_dequeues_and_a_feed_is_copied(session):
    assert session.run(["take:1", "put"], {"a": b"", "b": [1, 2]})[0].tolist() == [1, 2]
    session.run("put", {"a": b"", "b": (fed := np.array([3, 4], np.int32))})
    fed[:] = 0
    assert pickle.loads(pickle.dumps(session)).run("take:1").tolist() == [3, 4]


def test_the_nodes_of_one_run_may_wait_for_each_other_in_any_order(tf):
    with tf.Graph().as_default() as graph:
        first, second = (tf.queue.FIFOQueue(1, tf.int32, [()]) for _ in range(2))
        first.enqueue_many([[1, 2]], name="put")
        for name in ("move", "move_too"):
            total = tf.while_loop(lambda x: x < 9, lambda x: [x + 10], [first.dequeue()])[0]
            second.enqueue(total, name=name)
        tf.reduce_sum(second.dequeue_many(2), name="sum")
        tf.identity(tf.constant([1])[first.size() + 5], name="failure")
    session = runtime.Session(graph.as_graph_def())
    for names in itertools.permutations(["put", "move", "move_too", "sum"]):
        assert session.run(names)[names.index("sum")] == 23
    with pytest.raises(tfvfs.InvalidArgumentError):
        session.run(["sum", "move", "failure"])


def test_a_model_that_is_fed_by_a_queue_gives_tensorflows_answers_from_s3(tf, s3, tmp_path):
    v1, batches = tf.compat.v1, np.random.default_rng(0).normal(size=(5, 2, 3)).astype(np.float32)
    with tf.Graph().as_default(), v1.Session() as theirs:
        inputs, outputs = tf.queue.FIFOQueue(1, tf.float32), tf.queue.FIFOQueue(1, tf.float32)
        fed = v1.placeholder(tf.float32, name="arg_tensor_enqueue_0")
        put = inputs.enqueue(fed, name="fifo_queue_enqueue_0")
        scores = tf.nn.softmax(inputs.dequeue() @ v1.get_variable("w", [3, 4]))
        step = outputs.enqueue(scores, name="step")
        take = outputs.dequeue(name="fifo_queue_dequeue_1")
        theirs.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(theirs, str(tmp_path / "model"), {"x": fed}, {"y": take})
        wanted = [[theirs.run(op, {fed: x}) for op in (put, step, take)][-1] for x in batches]
    s3.env.sync(tmp_path / "model", s3.uri("model"))
    session = runtime.load(s3.uri("model"), env=s3.env)
    with ThreadPoolExecutor(2) as pool:
        pool.submit(lambda: [session.run("step") for _ in batches])
        pool.submit(lambda: [session.enqueue_named_tensor(0, x) for x in batches])
        got = [session.dequeue_named_tensor(1) for _ in batches]
    np.testing.assert_allclose(got, wanted, rtol=1e-5)
    with pytest.raises(tfvfs.NotFoundError, match="fifo_queue_dequeue_7"):
        session.dequeue_named_tensor(7)
