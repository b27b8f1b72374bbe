"""After a failure, every reader and iterator goes on from where it was, or raises again."""

import gzip
import io
import random

import fsspec
import numpy as np
import pytest

import tfvfs
from tests.fakes import Versioned
from tests.formats.logs import write_log
from tfvfs import gfile


class Flaky(Versioned):
    """Fails a seeded part of its reads and listings."""

    rate = 0

    def __init__(self):
        super().__init__()
        self.random = random.Random(0)

    def maybe_fail(self):
        if self.random.random() < self.rate:
            raise ConnectionError("down")

    def read(self, *arguments):
        self.maybe_fail()
        return super().read(*arguments)

    def list(self, *arguments):
        self.maybe_fail()
        return super().list(*arguments)


@pytest.fixture
def driver():
    return Flaky()


@pytest.fixture
def env(driver):
    cache = tfvfs.CacheConfig(max_bytes=0, read_ahead_max_bytes=0)
    env = tfvfs.Env(cache, {"lab": {"retry_budget": 0}})
    env.register("lab", driver)
    return env


def persevere(driver, step, end=None, rate=0.5):
    """All that ``step`` gives before ``end``, on a store that keeps failing."""
    driver.rate, results, failures = rate, [], 0
    while failures < 5000:
        try:
            result = step()
        except tfvfs.UnavailableError:
            failures += 1
            continue
        if result is end or (end is not None and result == end):
            break
        results.append(result)
    driver.rate = 0
    assert 0 < failures < 5000
    return results


def each(driver, iterator):
    return persevere(driver, lambda: next(iterator, None))


RECORDS = [random.Random(n).randbytes(n * 37 % 9000) for n in range(300)]
TEXT = "".join(f"{n} é四{'x' * (n * 911 % 30000)}\r\n" for n in range(60))


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("shards", [1, 3])
def test_records_go_on(driver, env, compression, shards):
    uris = ["lab://a", "lab://b"]
    for uri in uris:
        with tfvfs.RecordWriter(uri, compression, env=env) as writer:
            for record in RECORDS:
                writer.write(record)
    for index in range(shards):
        options = {"shard_index": index, "shard_count": shards, "env": env}
        expected = list(tfvfs.read_records(uris, **options))
        assert each(driver, iter(tfvfs.read_records(uris, **options))) == expected != []


def test_a_record_file_and_a_checkpoint_go_on(driver, env):
    with tfvfs.RecordWriter("lab://a", env=env) as writer:
        for record in RECORDS:
            writer.write(record)
    records = tfvfs.RecordFile("lab://a", env=env)
    assert each(driver, iter(records)) == RECORDS
    assert each(driver, reversed(records)) == RECORDS[::-1]
    arrays = {f"w{n}": np.full(100_000, n) for n in range(8)}
    checkpoint = tfvfs.load_checkpoint(tfvfs.save_checkpoint("lab://d/c", arrays, env=env), env=env)
    assert [name for name, _ in each(driver, iter(checkpoint.items()))] == list(arrays)
    assert [array[0] for array in each(driver, iter(checkpoint.values()))] == list(range(8))


@pytest.mark.parametrize("follow", [False, True])
def test_events_go_on(driver, env, follow):
    env.create_dir("lab://run")
    for n in range(8):
        write_log(env, f"lab://run/events.out.tfevents.{n}.host", [2 * n, 2 * n + 1])
    events = tfvfs.read_events("lab://run", follow=follow, poll_seconds=0, env=env)
    steps = []

    def step():
        if follow and len(steps) == 16:
            return None
        event = next(events, None)
        steps.extend([event.step] if event and event.scalars else [])
        return event

    persevere(driver, step)
    assert steps == list(range(16))


def test_damage_and_ctrl_c_never_end_a_scan_cleanly(driver, env, monkeypatch):
    with tfvfs.RecordWriter("lab://a", env=env) as writer:
        for record in RECORDS:
            writer.write(record)
    env.write_bytes("lab://cut", env.read_bytes("lab://a")[:-1])
    damaged, interrupted = (tfvfs.read_records(f"lab://{name}", env=env) for name in ("cut", "a"))
    for _ in range(3):
        with pytest.raises(tfvfs.DataLossError):
            list(damaged)

    def interrupt():
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(driver, "maybe_fail", interrupt)
        list(interrupted)
    with pytest.raises(tfvfs.CancelledError, match="lost its place"):
        next(interrupted)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("newline", [None, ""])
@pytest.mark.parametrize("door", ["open", "view"])
def test_text_goes_on(driver, env, encoding, newline, door):
    env.write_bytes("lab://t", TEXT.encode(encoding))
    expected = TEXT.replace("\r\n", "\n") if newline is None else TEXT
    opener = env.open if door == "open" else env.as_fsspec().open
    for seed in range(4):
        choose = random.Random(seed).choice
        file = opener("lab://t", "r", encoding=encoding, newline=newline)
        steps = [
            file.readline,
            lambda file=file: next(file, ""),
            lambda file=file: file.read(70_001),
            lambda file=file: file.readline(5),
            lambda file=file: "".join(file.readlines(50_000)),
            lambda file=file: (file.seek(file.tell()), file.read(3))[1],
        ]
        pieces = persevere(driver, lambda: choose(steps)(), "")  # noqa: B023
        assert "".join(pieces) == expected


def test_all_the_lines_at_once_can_be_asked_for_again(driver, env):
    data = TEXT.replace("\r", "").encode()
    env.write_bytes("lab://t", data)
    for file in (env.open("lab://t", "rb"), gfile.GFile("lab://t", "rb", env=env)):
        assert persevere(driver, file.readlines, [], 0.4) == [data.splitlines(keepends=True)]


def test_text_that_does_not_decode_is_never_skipped(env):
    env.write_bytes("lab://t", b"bad \xff\n" + b"good\n" * 5000)
    for file in (env.open("lab://t"), gfile.GFile("lab://t", env=env)):
        for _ in range(3):
            with pytest.raises(UnicodeDecodeError):
                file.readline()


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda env: io.TextIOWrapper(env.open("lab://t", "rb"), "utf-8"),
        lambda env: fsspec.open("tfvfs://lab://t", "r", encoding="utf-8", env=env).open(),
        lambda env: env.as_fsspec().open("lab://t.gz", "r", compression="gzip"),
    ],
)
def test_a_wrapper_that_has_lost_text_raises_again(driver, env, wrapped):
    env.write_bytes("lab://t", TEXT.encode())
    env.write_bytes("lab://t.gz", gzip.compress(TEXT.encode(), 0))
    file = wrapped(env)
    for driver.rate in (1, 0, 0):
        with pytest.raises(tfvfs.UnavailableError):
            list(file)


@pytest.mark.parametrize("topdown", [True, False])
def test_a_walk_goes_on(driver, env, topdown):
    for name in ("a/b/c", "a/d", "e/f", "e/g"):
        env.recursively_create_dir(f"lab://top/{name}")
    for walk in (
        lambda: gfile.walk("lab://top", topdown, env=env),
        lambda: env.as_fsspec().walk("lab://top", topdown=topdown),
    ):
        expected = list(walk())
        assert each(driver, walk()) == expected and len(expected) == 8


def test_a_text_wrapper_of_the_users_own_raises_again_where_it_has_lost_text(driver, env):
    env.write_bytes("lab://t", b"x" * 300_000 + b"\nlast\n")
    text = io.TextIOWrapper(env.open("lab://t", "rb"))
    driver.rate = 1
    for call in (text.readline, text.read, text.readline, text.tell):
        with pytest.raises(tfvfs.UnavailableError):
            call()
        driver.rate = 0
    text.seek(0)
    assert list(map(len, text)) == [300_001, 5]
