"""Savers that fail, die and overtake each other at every one of their storage calls."""

import contextlib
import functools
import itertools
import multiprocessing
import threading

import numpy as np
import pytest

import tfvfs
from tests.conformance.drivers import Bucket, Plain, Versioned
from tests.formats.samples import SHARD
from tfvfs import latest_checkpoint, load_checkpoint, save_checkpoint
from tfvfs.formats._checkpoint import publishing

pytestmark = pytest.mark.slow

PREFIX = "lab://run/c-2"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(publishing, "_RIVAL_SECONDS", 0)
    monkeypatch.setattr(publishing, "_OVERWRITER_SECONDS", 0)


class Hashed(Bucket):
    """As on S3, the same content has the same signature."""

    def describe(self, data):
        return tfvfs.FileStatistics(len(data), signature=str(hash(data)))


class Client(tfvfs.Driver):
    """Calls ``before`` ahead of each storage call."""

    def serve(self, store, before):
        self._store, self._before, self._numbers = store, before, itertools.count()
        self.capabilities = store.capabilities

    def open_write(self, path, condition):
        return tfvfs.SpooledWriter(lambda file: self.store(path, file.read(), condition))


def passing_on(name):
    def method(self, *arguments):
        self._before(next(self._numbers))
        return getattr(self._store, name)(*arguments)

    return method


for _name in ("stat", "list", "read", "store", "delete", "make_dir", "remove_dir"):
    setattr(Client, _name, passing_on(_name))

_clients = {}


def client(store, before=lambda number: None, role=None):
    """An Env on ``store`` that has cached nothing. Making one takes longer than a save does, so
    that of a ``role`` is used again."""
    if role is None or (role, type(store)) not in _clients:
        driver, env = Client(), tfvfs.Env(options={"lab": {"retry_budget": 0}})
        driver.serve(store, before)
        env.register("lab", driver)
        _clients[role, type(store)] = driver, env
    driver, env = _clients[role, type(store)]
    driver.serve(store, before)
    env.flush_caches()
    return env


def failing(at, killed):
    """A killed saver makes no further call, not even to clean up."""
    reached = []

    def before(number):
        if number == at or (killed and number > at):
            reached.append(number)
            raise ConnectionError("down")

    return before, reached


def alone(env, value, prefix=PREFIX, **options):
    save_checkpoint(prefix, {"a": np.full(9, value), "b": value}, env=env, **options)


def by_workers(env, value):
    parts = [{"a": np.full(9, value)}, {"b": value}]
    receipts = [tfvfs.save_checkpoint_shard(PREFIX, parts[n], n, 2, env=env) for n in range(2)]
    tfvfs.merge_checkpoint_shards(PREFIX, receipts, env=env)


def succeeds(save, env, value, **options):
    with contextlib.suppress(tfvfs.UnavailableError, tfvfs.AlreadyExistsError):
        save(env, value, **options)
        return True
    return False


def value_at(store, uri):
    arrays = load_checkpoint(uri, env=client(store, role="reader")).read_all()
    assert (arrays["a"] == arrays["b"]).all()
    return int(arrays["b"])


def new_run(kind, dead_attempt=False):
    store, template = kind(), first_run(kind, dead_attempt)
    store.files.update(template.files)
    store.directories.update(template.directories)
    return store


@functools.cache
def first_run(kind, dead_attempt):
    store = kind()
    alone(client(store), 0, "lab://run/c-1")
    if dead_attempt:
        client(store).write_bytes(PREFIX + SHARD, b"left by a crash")
    return store


@pytest.mark.parametrize("kind", [Plain, Versioned, Hashed])
@pytest.mark.parametrize("save", [alone, by_workers])
@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("again", [1, 2])
def test_a_save_that_is_cut_short_at_any_call_can_be_repeated(kind, save, killed, again):
    for at in itertools.count():
        store, (before, reached) = new_run(kind), failing(at, killed)
        acknowledged = succeeds(save, client(store, before, "first"), 1)
        if not reached:
            break
        resumed_from = value_at(store, "lab://run")
        assert resumed_from == 1 or not acknowledged
        if resumed_from == 0 or (again == 1 and not acknowledged):
            save(client(store, role="first"), again)
            assert value_at(store, "lab://run") == again
            usual = [SHARD] if save is alone else [f".data-0000{n}-of-00002" for n in range(2)]
            assert all(f"run/c-2{name}" in store.files for name in usual)
            assert not [name for name in store.files if len(name.rpartition("-of-")[2]) == 10]
        assert not succeeds(save, client(store, role="first"), 3)
    assert at > 8


@pytest.mark.parametrize("dead_attempt", [False, True])
@pytest.mark.parametrize(("first", "second"), [(alone, alone), (by_workers, alone)])
def test_a_rival_that_comes_at_any_call_and_dies_at_any_call_spoils_nothing(
    first, second, dead_attempt
):
    for overtaken_at in itertools.count():
        for dies_at in itertools.count():
            store, (dying, died), won = new_run(Hashed, dead_attempt), failing(dies_at, True), {}

            def overtake(number):
                if number == overtaken_at:  # noqa: B023
                    won[2] = succeeds(second, client(store, dying, "second"), 2)  # noqa: B023

            won[1] = succeeds(first, client(store, overtake, "first"), 1)
            winners = [value for value in won if won[value]]
            assert len(winners) == 1 or (died and not winners)
            assert value_at(store, "lab://run") in (winners or [1, 2])
            if not died:
                break
        if 2 not in won:
            break
    assert overtaken_at > 8


def interleaved(store, pauses, first, second):
    """Runs ``first`` up to one call, ``second`` up to another, and then each to its end."""
    paused, go_on, results = threading.Event(), threading.Event(), {}

    def wait(number):
        if number == pauses[1]:
            paused.set()
            assert go_on.wait(60)

    def run_second():
        try:
            results[2] = second(client(store, wait, "second"))
        finally:
            results["second ran through"] = not paused.is_set()
            paused.set()

    thread = threading.Thread(target=run_second)

    def start_second(number):
        if number == pauses[0]:
            thread.start()
            assert paused.wait(60)

    try:
        results[1] = first(client(store, start_second, "first"))
    finally:
        go_on.set()
    if thread.ident:
        thread.join()
        assert 2 in results
    return results


def every_interleaving(new_store, first, second):
    for one in itertools.count():
        for other in itertools.count():
            store = new_store()
            results = interleaved(store, (one, other), first, second)
            if 2 not in results:
                assert one > 5
                return
            yield store, results
            if results["second ran through"]:
                break


@pytest.mark.parametrize("dead_attempt", [False, True])
def test_of_two_savers_that_pause_at_any_calls_one_wins_and_stays(dead_attempt):
    savers = [lambda env, value=value: succeeds(alone, env, value) for value in (1, 2)]
    for store, won in every_interleaving(lambda: new_run(Hashed, dead_attempt), *savers):
        assert won[1] != won[2]
        assert value_at(store, "lab://run") == (1 if won[1] else 2)
        assert sorted(name for name in store.files if "c-2" in name) == [
            f"run/c-2{SHARD}",
            "run/c-2.index",
        ]


def test_savers_of_two_prefixes_both_end_up_in_the_state_file():
    savers = [lambda env, n=n: alone(env, n, f"lab://run/c-{n}") for n in (2, 3)]
    for store, _ in every_interleaving(lambda: new_run(Hashed), *savers):
        state = store.files["run/checkpoint"][0].decode()
        assert all(f'all_model_checkpoint_paths: "c-{n}"' in state for n in (1, 2, 3))


@pytest.mark.parametrize("values", [(1, 2), (1, 0), (0, 1)])
def test_two_overwrites_leave_one_of_them_whole(values):
    savers = [lambda env, v=v: alone(env, v, "lab://run/c-1", overwrite=True) for v in values]
    for store, _ in every_interleaving(lambda: new_run(Hashed), *savers):
        assert value_at(store, "lab://run") in values


def test_a_reader_at_any_call_of_an_overwrite_gets_a_version_or_aborted():
    store, seen = new_run(Hashed), []

    def read(number):
        try:
            seen.append(value_at(store, "lab://run"))
        except tfvfs.AbortedError:
            seen.append("aborted")

    alone(client(store, read), 1, "lab://run/c-1", overwrite=True)
    assert [value for value, _ in itertools.groupby(seen)] == [0, "aborted", 1]


def test_a_finished_checkpoint_that_no_state_file_lists_is_not_replaced():
    store = new_run(Hashed)
    del store.files["run/checkpoint"]
    assert not succeeds(alone, client(store), 1, prefix="lab://run/c-1")
    assert value_at(store, "lab://run/c-1") == 0


def test_a_save_after_a_rollback_can_be_repeated_although_the_state_file_lists_its_name():
    store = new_run(Hashed)
    for name in ("c-2", "c-3"):
        alone(client(store), 1, f"lab://run/{name}")
    del store.files["run/c-2.index"], store.files[f"run/c-2{SHARD}"]

    def die_after_the_index(number):
        if "run/c-2.index" in store.files:
            raise ConnectionError("down")

    assert not succeeds(alone, client(store, die_after_the_index), 2)
    alone(client(store), 3)
    assert value_at(store, "lab://run") == 3


def test_tensorflow_reads_what_a_crash_leaves_at_any_call(tf, tmp_path):
    marked = 0
    for at in itertools.count():
        store, (before, reached) = new_run(Versioned, True), failing(at, True)
        succeeds(alone, client(store, before), 1)
        if not reached:
            break
        for name, (data, _) in store.files.items():
            tfvfs.default_env().recursively_create_dir(tmp_path / f"{at}/run")
            (tmp_path / f"{at}/{name}").write_bytes(data)
        prefix = tf.train.latest_checkpoint(str(tmp_path / f"{at}/run"))
        value = tf.raw_ops.RestoreV2(
            prefix=prefix, tensor_names=["b"], shape_and_slices=[""], dtypes=[tf.int64]
        )
        assert int(value[0]) == value_at(store, "lab://run")
        marked += prefix.endswith("c-2") and b"unfinished" in store.files["run/c-2.index"][0]
    assert marked


def rank(number, root, options, barrier, outcomes):
    env = tfvfs.Env(options=options)
    for round_number in range(6):
        barrier.wait(120)
        won = succeeds(alone, env, number, prefix=f"{root}/{round_number}/c")
        alone(env, number, f"{root}/{round_number}/own/c-{number}")
        outcomes.put((round_number, number, won))


@pytest.mark.parametrize("kind", ["local", "minio"])
def test_ranks_in_processes_have_one_winner_and_one_state_file(new_store, kind):
    store, context = new_store(kind), multiprocessing.get_context("fork")
    options = {"s3": store.options} if store.options else {}
    barrier, outcomes = context.Barrier(5), context.Queue()
    for number in range(5):
        arguments = number, store.root, options, barrier, outcomes
        context.Process(target=rank, args=arguments, daemon=True).start()
    results = [outcomes.get(timeout=120) for _ in range(30)]
    for folder in range(6):
        (winner,) = [number for one, number, won in results if one == folder and won]
        assert load_checkpoint(store.uri(folder), env=store.env)["b"] == winner
        state = store.env.read_bytes(store.uri(f"{folder}/own/checkpoint"))
        assert state.count(b"all_model_checkpoint_paths") == 5


def test_a_write_on_a_condition_replaces_only_that_version(store):
    uri = store.uri("f")
    store.env.write_bytes(uri, b"first")
    signature = store.env.stat(uri).signature
    store.env.write_bytes(uri, b"again", if_match=signature)
    for target in (uri, store.uri("missing")):
        with pytest.raises(tfvfs.AbortedError):
            store.env.write_bytes(target, b"later", if_match=signature)
    assert store.env.read_bytes(uri) == b"again" and store.env.get_children(store.root) == ["f"]


def test_a_server_that_refuses_every_if_match_still_takes_a_save(s3):
    s3.proxy.inject(lambda r: r.method == "PUT" and "if-match" in r.headers, times=99, status=412,
                    code="PreconditionFailed")  # fmt: skip
    for step in (1, 2):
        alone(s3.env, step, s3.uri(f"c-{step}"))
    assert latest_checkpoint(s3.root, env=s3.env) == s3.uri("c-2")
