"""The jobs that users run, each on the driver under test: folders, runs, data sets and syncs."""

import contextlib
import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from tfvfs import FileSet, Run, local_path
from tfvfs._system import layouts
from tfvfs.conformance._case import CHANGES, WRITES, Cases
from tfvfs.conformance._cases.checksums import flipped
from tfvfs.conformance._cases.racing import race, rounds
from tfvfs.conformance._trial import Lacks, Trial
from tfvfs.filesystems import RandomAccessFile
from tfvfs.plugins import Env
from tfvfs.status import AbortedError, AlreadyExistsError, Code

cases = Cases()

T = TypeVar("T")

_MIB = 1 << 20
_ROUNDS = 3
_NO_PAUSES = 2  # The number of such a round.
_OUTDONE = (AbortedError, AlreadyExistsError)


def _step(t: Trial, text: str, call: Callable[..., T], *arguments: object) -> T:
    return t.journal.call(text, lambda: call(*arguments))


def _model(tag: str) -> dict[str, bytes]:
    return {name: f"{name} of {tag}".encode() for name in ("a.bin", "b.bin", "sub/c.txt")}


def _write(folder: str, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(data)


def _read(folder: str) -> dict[str, bytes]:
    """A local folder is its own path, so a rival's records may come and go in it."""
    found = (path for path in Path(folder).rglob("*") if not layouts.is_ours(path.name))
    files = (path for path in found if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def _under(folder: str, files: Mapping[str, bytes]) -> dict[str, bytes]:
    return {f"{folder}/{name}": data for name, data in files.items()}


def _publish(env: Env, uri: str, files: Mapping[str, bytes]) -> None:
    with local_path(uri, "w", replace=True, env=env) as folder:
        _write(folder, files)


def _load(env: Env, uri: str) -> dict[str, bytes]:
    with local_path(uri, env=env) as folder:
        return _read(folder)


@cases.add("jobs", "A folder is published and replaced whole, as plain files.", WRITES, once=True)
def folder(t: Trial) -> None:
    writer, reader = t.job(), t.job()
    for files in (_model("one") | {"extra": b""}, _model("two")):
        _step(t, "publish 'model'", _publish, writer, t.uri("model"), files)
        t.expect(_step(t, "load 'model'", _load, reader, t.uri("model")), files)
        t.expect_tree(_under("model", files))


@cases.add(
    "jobs",
    "Of rivals that publish a folder, one's files remain. A reader gets no mix of them.",
    WRITES,
    once=True,
)
def rival_publishers(t: Trial) -> None:
    def publish(env: Env, files: dict[str, bytes]) -> bool:
        with contextlib.suppress(*_OUTDONE):
            _step(t, "publish 'model'", _publish, env, uri, files)
            return True
        return False

    def load() -> bool:
        with contextlib.suppress(AbortedError):
            found = _step(t, "load 'model'", _load, reader, uri)
            t.require(found in models, "ABORTED, or the files of one publication", found)
        return False

    uri, reader, writers, models = t.uri("model"), t.job(), (t.job(), t.job()), [_model("old")]
    publish(writers[0], models[0])
    for number in rounds(t, most=_ROUNDS):
        models = [models[0], _model(f"{number}a"), _model(f"{number}b")]
        calls: list[Callable[[], bool]] = [
            functools.partial(publish, *pair) for pair in zip(writers, models[1:], strict=True)
        ]
        readers = [load] if t.capabilities.consistent_reads else []
        won = race(t, [*calls, *readers], _NO_PAUSES)
        found = _step(t, "load 'model'", _load, reader, uri)
        t.require(found in (models[1:] if any(won) else models), "one rival's files", found)
        models = [found]


@cases.add(
    "jobs",
    "A Run that rivals save and rotate always has a latest step, and each step loads whole.",
    WRITES,
    once=True,
)
def rival_runs(t: Trial) -> None:
    import numpy as np

    def save(env: Env, step: int, rival: int) -> None:
        with Run(t.uri("run"), keep=2, env=env) as run:
            run.save(step, {"step": step, "rival": rival, "weights": np.full(100, step + rival)})

    def compete(step: int, rival: int) -> None:
        with contextlib.suppress(*_OUTDONE):
            _step(t, f"save step {step}", save, savers[rival], step, rival)

    def resume(earliest: int) -> None:
        state = _step(t, "load the latest step", watcher.load)
        t.require(state["step"] >= earliest, f"step {earliest} or a later one", state["step"])
        t.expect({*state["weights"].tolist()}, {state["step"] + state["rival"]}, "the weights")

    def watch() -> None:
        with contextlib.suppress(AbortedError):
            resume(0)

    savers, watcher = (t.job(), t.job()), Run(t.uri("run"), env=t.job())
    t.expect(_step(t, "latest", watcher.latest), None, "the latest step of a new run")
    compete(0, 0)
    last = 0
    for number in rounds(t, most=_ROUNDS):
        # In turn they save the same step, and each its own.
        steps = (last + 1, last + 1 + number % 2)
        last = steps[1]
        calls: list[Callable[[], None]] = [watch] if t.capabilities.consistent_reads else []
        calls += [functools.partial(compete, step, rival) for rival, step in enumerate(steps)]
        race(t, calls, _NO_PAUSES)
        resume(0)
    for step in (last + 1, last + 2):
        _step(t, f"save step {step}", save, savers[0], step, 0)
        resume(step)
    t.expect(_step(t, "steps", watcher.steps), [last + 1, last + 2], "the steps that are kept")


@cases.add(
    "jobs",
    'With conditions or by taking turns, mode "x" has one winner, and no update is lost.',
    WRITES,
    once=True,
)
def rival_writers(t: Trial) -> None:
    def create(env: Env, name: str, data: bytes) -> list[bytes]:
        with contextlib.suppress(*_OUTDONE):
            with env.open(t.uri(name), "xb") as file:
                file.write(data)
            return [data]
        return []

    def add(env: Env, line: bytes) -> list[bytes]:
        with contextlib.suppress(AbortedError):
            env.update_file(t.uri("lines"), lambda file: _content(file) + line + b"\n")
            return [line]
        return []

    clients, added = (t.env, t.other, t.env), []
    for number in rounds(t, most=8):
        name, lines = f"file{number}", [b"%d.%d" % (number, rival) for rival in range(3)]
        rivals = list(zip(clients, lines, strict=True))
        won = race(t, [functools.partial(create, env, name, line) for env, line in rivals], number)
        winners = [data for one in won for data in one]
        t.require(len(winners) == 1, "one winner", winners)
        t.expect(t.env.read_bytes(t.uri(name)), winners[0], "the winner's content")
        for one in race(t, [functools.partial(add, *rival) for rival in rivals], number):
            added += one
        t.expect(sorted(t.env.read_bytes(t.uri("lines")).split()), sorted(added), "the lines")


def _content(file: RandomAccessFile | None) -> bytes:
    return file.read(0, file.size) if file else b""


def _samples(t: Trial) -> dict[str, bytes]:
    sizes = [0, 1, *[1000] * 20, 70_000, 300_000, _MIB + 1]
    return {f"d{n % 2}/{n:02}": t.random.randbytes(size) for n, size in enumerate(sizes)}


@cases.add("jobs", "A FileSet gives each file's bytes: in order, alone and in batches.", once=True)
def file_set(t: Trial) -> None:
    t.given(_under("data", samples := _samples(t)))
    contents, env = [samples[name] for name in sorted(samples)], t.job()
    files = _step(t, "list the FileSet", lambda: FileSet(t.uri("data"), env=env))
    order = t.random.sample(range(len(contents)), len(contents))
    t.expect(_step(t, "read a batch", files.__getitems__, order), [contents[n] for n in order])
    t.expect(_step(t, "read an epoch", list, files), contents)
    t.expect(_step(t, "read one", files.__getitem__, 3), contents[3])


@cases.add(
    "jobs",
    "A FileSet gives the versions that it listed or ABORTED, and names those that have changed.",
    CHANGES,
    "consistent_reads",
    once=True,
)
def file_set_after_a_change(t: Trial) -> None:
    t.given({"data/a": b"one", "data/b": b"two"})
    files = _step(t, "list the FileSet", lambda: FileSet(t.uri("data"), env=t.job()))
    t.put("data/b", b"three")
    with t.raises(Code.OK, Code.ABORTED):
        t.expect(_step(t, "read a batch", files.__getitems__, [0, 1]), [b"one", b"two"])
    t.expect(_step(t, "changed", files.changed), [t.uri("data/b")])


@cases.add("jobs", "Many ranges and many files are read at once, each in its place.", once=True)
def batches(t: Trial) -> None:
    files = {f"file{number}": t.random.randbytes(5000) for number in range(10)}
    t.given({**files, "large": (data := t.random.randbytes(4 * _MIB))})
    ranges = [(at, bytearray(3000)) for at in t.random.sample(range(0, len(data), 400_000), 10)]
    with t.env.new_random_access_file(t.uri("large")) as file:
        file.read_ranges(ranges)
    for offset, found in ranges:
        t.expect(bytes(found), data[offset : offset + 3000], f"the range at {offset:,}")
    versions = [(t.uri(name), t.stat(name)) for name in files]
    t.expect(t.env.read_versions(versions), list(files.values()))
    for name, opened in zip(files, t.other.open_many(map(t.uri, files)), strict=True):
        if isinstance(opened, Exception):
            raise opened
        with opened:
            t.expect(_content(opened), files[name], f"the content of {name!r}")


_SYNCED = "After a sync the target has the source's bytes, however little they have changed."


@cases.add("jobs", _SYNCED, CHANGES, once=True)
def sync_from_it(t: Trial) -> None:
    t.given(_under("d", files := {"a": t.random.randbytes(300_000), "sub/b": b"one", "c": b""}))
    env, here = t.job(), t.local_folder()
    for _ in range(3):
        _step(t, "sync 'd' to this machine", env.sync, t.uri("d"), here)
        t.expect(_read(here) == files, True, "that the trees are equal")
        for name in ("a", "sub/b"):
            files[name] = flipped(files[name], t.random.randrange(len(files[name])))
            t.put(f"d/{name}", files[name])


@cases.add("jobs", _SYNCED, WRITES, once=True)
def sync_to_it(t: Trial) -> None:
    def sync() -> None:
        _step(t, "sync this machine to 'd'", env.sync, here, t.uri("d"), True)
        _step(t, "sync 'd' to 'e'", env.sync, t.uri("d"), t.uri("e"), True)
        t.expect_tree(_under("d", files) | _under("e", files))

    env, here = t.job(), t.local_folder()
    _write(here, files := {"a": t.random.randbytes(300_000), "sub/b": b"one", "c": b""})
    sync()
    files["a"] = flipped(files["a"], 150_000)
    os.remove(os.path.join(here, "c"))
    del files["c"]
    _write(here, files)
    t.put("e/sub/b", b"two")
    sync()


@cases.add(
    "jobs", "A later job gets no stale byte from the disk tier.", CHANGES, "cacheable", once=True
)
def disk_tier(t: Trial) -> None:
    def epoch() -> list[bytes]:
        return list(FileSet(t.uri("data"), env=t.job(disk)))

    if t.capabilities.local or t.ask("store_id") is None:
        raise Lacks("store_id")
    disk, data = t.local_folder(), t.random.randbytes(700_000)
    t.given({"data/file": data})
    for at in (0, 699_999, 400_000):
        for _ in range(2):
            t.expect(_step(t, "read a FileSet", epoch), [data])
            t.expect(_step(t, "read it", t.job(disk).read_bytes, t.uri("data/file")), data)
        t.put("data/file", data := flipped(data, at))
    t.expect(_step(t, "read a FileSet", epoch), [data])
