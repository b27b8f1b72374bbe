"""Writers take turns on a store without conditions. The explorer has their orders."""

import errno
import fcntl
import threading
import time

import pytest

import tfvfs
from tests.fakes import Plain, serving
from tfvfs import gfile
from tfvfs._system import liveness, parallel_map
from tfvfs.filesystems._contract import exclusion


def race(call, count=4):
    """The numbers of those that succeed."""
    start = threading.Barrier(count)

    def one(number):
        start.wait(60)
        try:
            call(number)
        except (tfvfs.AbortedError, tfvfs.AlreadyExistsError):
            return None
        return number

    return [number for number in parallel_map(one, range(count)) if number is not None]


def one_creator_wins_and_no_append_is_lost(new_env, root, rounds=3):
    envs = [new_env() for _ in range(4)]
    envs[0].recursively_create_dir(root)
    for turn in range(rounds):

        def write(name, mode, number, turn=turn):
            with envs[number].open(f"{root}/{name}-{turn}", mode) as file:
                file.write(str(number))

        (winner,) = race(lambda number: write("lock", "x", number))
        assert envs[0].read_bytes(f"{root}/lock-{turn}") == b"%d" % winner
        landed = race(lambda number: write("log", "a", number))
        assert sorted(map(int, envs[0].read_bytes(f"{root}/log-{turn}").decode())) == landed != []
    assert len(envs[0].get_children(root)) == 2 * rounds


def one_saver_wins_and_all_are_listed(new_env, root):
    envs = [new_env() for _ in range(4)]

    def save(name, number, **options):
        arrays = {"a": [number] * 1000, "b": number}
        tfvfs.save_checkpoint(f"{root}/{name}", arrays, env=envs[number], **options)

    (winner,) = race(lambda number: save("one", number))
    assert tfvfs.load_checkpoint(root, env=new_env())["b"] == winner
    assert len(race(lambda number: save("one", number, overwrite=True))) == 4
    arrays = tfvfs.load_checkpoint(root, env=new_env()).read_all()
    assert (arrays["a"] == arrays["b"]).all()
    assert len(race(lambda number: save(f"own-{number}", number))) == 4
    assert new_env().read_bytes(f"{root}/checkpoint").count(b"all_model_checkpoint_paths") == 5


class Slow(Plain):
    def store(self, path, data, condition):
        time.sleep(0.002)
        return super().store(path, data, condition)


def test_a_plugin_without_conditions_loses_nothing():
    store = Slow()
    one_creator_wins_and_no_append_is_lost(lambda: serving(store), "lab://files")
    one_saver_wins_and_all_are_listed(lambda: serving(store), "lab://run")


@pytest.mark.parametrize(("conditions", "more"), [("auto", 3), ("ignored", 0)])
def test_a_turn_costs_three_calls_unless_conditions_are_ignored(conditions, more):
    env = tfvfs.Env(options={"lab": {"conditions": conditions}})
    env.register("lab", Plain)
    env.open("lab://lock", "x").close()
    calls = env.stats()["schemes"]["lab"]["calls"]
    assert sum(calls.values()) - calls["stat"] == 1 + more
    with pytest.raises(tfvfs.AlreadyExistsError):
        env.open("lab://lock", "x").close()


def test_a_rival_that_keeps_its_turn_is_a_refusal_that_says_for_how_long(monkeypatch):
    monkeypatch.setattr(liveness, "LEASE", 1)
    monkeypatch.setattr(exclusion, "_PATIENCE", 1)

    class Stuck(Plain):
        def store(self, path, data, condition):
            if data == b"first":
                with (
                    pytest.raises(
                        tfvfs.AbortedError, match=r"another writer.* 35 s after it has died"
                    ),
                    serving(self).open("lab://lock", "xb") as file,
                ):
                    file.write(b"second")
            return super().store(path, data, condition)

    with serving(store := Stuck()).open("lab://lock", "xb") as file:
        file.write(b"first")
    assert {path: data for path, (data, _) in store.files.items()} == {"lock": b"first"}


def test_a_mount_without_flock_has_one_winner_of_if_match(tmp_path, monkeypatch):
    def no_locks(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    env, path = tfvfs.Env(), tmp_path / "state"
    for _ in range(10):
        env.write_bytes(path, b"old")
        old = env.stat(path).signature
        (winner,) = race(lambda n, old=old: env.write_bytes(path, b"%d" % n, if_match=old))
        assert path.read_bytes() == b"%d" % winner
    assert env.get_children(tmp_path) == ["state"]


def test_of_moves_of_files_to_one_free_name_one_wins(any_store):
    env = any_store.env
    for number in range(4):
        env.write_bytes(any_store.uri(number), b"%d" % number)
    (winner,) = race(lambda n: gfile.rename(any_store.uri(n), any_store.uri("free"), env=env))
    assert env.read_bytes(any_store.uri("free")) == b"%d" % winner
    assert len(env.get_children(any_store.root)) == 4


def test_no_update_of_a_shared_file_is_lost(any_store):
    def add_one(file):
        return b"%d" % (int(file.read(0, file.size)) + 1 if file else 1)

    assert len(race(lambda _: any_store.env.update_file(any_store.uri("count"), add_one))) == 4
    assert any_store.env.read_bytes(any_store.uri("count")) == b"4"


def test_a_read_that_meets_a_rewrite_in_place_starts_again():
    class InPlace(Plain):
        """Its file is empty for a moment, and then has the same size and time as before."""

        def __init__(self):
            super().__init__()
            self.files["record"] = b"new", tfvfs.FileStatistics(3, mtime_nsec=1)
            self.contents = [b"", b"", b"new"]

        def read(self, path, offset, length, condition):
            return tfvfs.Chunk(self.contents.pop(0)[offset : offset + length])

    env = tfvfs.Env()
    env.register("dav", InPlace)
    assert env.read_bytes("dav://record") == b"new"
