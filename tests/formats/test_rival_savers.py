"""Savers that are cut short, and real processes that race. The explorer has the rivals' orders."""

import contextlib
import functools
import itertools
import multiprocessing

import numpy as np
import pytest

import tfvfs
from tests.fakes import Bucket, Plain, Versioned
from tests.formats.samples import SHARD
from tfvfs import latest_checkpoint, load_checkpoint, save_checkpoint
from tfvfs.formats._checkpoint.table import build_table, read_table
from tfvfs.formats._protos.bundle_pb2 import BundleHeaderProto
from tfvfs.formats._protos.tensor_pb2 import VersionDef

pytestmark = pytest.mark.slow

PREFIX = "lab://run/c-2"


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
            assert not [name for name in store.files if name.endswith((".0", ".1", ".shard"))]
        assert not succeeds(save, client(store, role="first"), 3)
    assert at > 8


def test_a_reader_at_any_call_of_an_overwrite_gets_the_old_version_and_then_the_new():
    store, seen = new_run(Hashed), []

    def read(number):
        seen.append(value_at(store, "lab://run"))

    alone(client(store, read), 1, "lab://run/c-1", overwrite=True)
    assert [value for value, _ in itertools.groupby(seen)] == [0, 1]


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


def test_a_save_that_was_cut_short_can_be_repeated_after_others_in_its_folder():
    store = new_run(Hashed)

    def die_before_the_state_file(number):
        if "run/c-2.index" in store.files:
            raise ConnectionError("down")

    assert not succeeds(alone, client(store, die_before_the_state_file), 2)
    alone(client(store), 3, "lab://run/other-1")
    assert not [name for name in store.files if ".tfvfs-" in name]
    assert value_at(store, PREFIX) == 2
    alone(client(store), 4)
    assert value_at(store, "lab://run") == 4 and not succeeds(alone, client(store), 5)


def as_left_by_the_first_release(store, mark, shards):
    """Gives c-1's index that mark, and its shard that count, under the name c-2."""
    header = BundleHeaderProto(num_shards=shards, version=VersionDef(producer=1))
    text = mark + b" 0123456789abcdef"
    table = read_table(store.files["run/c-1.index"][0])
    table[b""] = header.SerializeToString() + b"\x82\x7d" + bytes([len(text)]) + text
    env = client(store)
    env.write_bytes(PREFIX + ".index", build_table(table))
    env.copy_file("lab://run/c-1" + SHARD, f"{PREFIX}.data-00000-of-{shards:05}")


@pytest.mark.parametrize("shards", [1, 1873920114])
@pytest.mark.parametrize("mark", [b"tfvfs: unfinished", b"tfvfs: overwriting"])
def test_what_the_first_release_left_unfinished_loads_and_can_be_saved_again(mark, shards):
    as_left_by_the_first_release(store := new_run(Hashed), mark, shards)
    assert value_at(store, PREFIX) == 0
    assert succeeds(alone, client(store), 1) == (mark == b"tfvfs: unfinished")
    alone(client(store), 2, overwrite=True)
    assert value_at(store, "lab://run") == 2
    assert sorted(n for n in store.files if "c-2" in n) == [f"run/c-2{SHARD}", "run/c-2.index"]


def test_tensorflow_reads_what_a_crash_leaves_at_any_call(tf, tmp_path):
    seen = set()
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
        seen.add(int(value[0]))
    assert seen == {0, 1}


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
