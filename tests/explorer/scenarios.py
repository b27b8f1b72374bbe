"""What the actors do, and the promises that are checked afterwards.

Each writer marks all that it writes with a value of its own, so a reader can tell a mix.
"""

import contextlib
import dataclasses
import json
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.numpy

import tfvfs
from tfvfs._system import layouts, liveness
from tfvfs.filesystems import FileCopy
from tfvfs.formats._internal import Steps

RUN, MODEL = "lab://b/run", "lab://b/model"
SCENARIOS = {}


@dataclasses.dataclass
class Scenario:
    name: str
    given: Callable
    actors: list
    check: Callable
    """Takes a fresh Env, the World and the store's own content."""


def add(name, given, actors, check):
    SCENARIOS[name] = Scenario(name, given, actors, check)


def nothing(env):
    pass


def only(values):
    distinct = set(values)
    assert len(distinct) <= 1, f"a mix of {sorted(distinct)}"
    return min(distinct, default=None)


def put(env, folder, files):
    for name, data in files.items():
        env.recursively_create_dir(f"{folder}/{name}".rpartition("/")[0])
        env.write_bytes(f"{folder}/{name}", data)


def plain(files, folder):
    """What any other tool finds in a folder."""
    start = folder.removeprefix("lab://") + "/"
    found = {p[len(start) :]: f.data for p, f in files.items() if f and p.startswith(start)}
    return {name: data for name, data in found.items() if name[-1:] not in ("", "/")}


def nothing_is_left(files):
    assert not (left := [path for path in files if ".tfvfs-" in path]), f"leftovers: {left}"


def a_day_passes():
    time.sleep(90_000)


def all_return_without_faults(world, actors):
    errors = [actor.error for actor in actors if actor.error]
    assert world.schedule.faults or not errors, f"it failed with no fault: {errors}"


def publication(name, given, write, read, later, before=None, exclusive=False, rival=None):
    """Adds the scenarios of a writer alone, against a rival and beside a reader.

    ``read`` gives the value that it finds, or None. ``later`` is other work in that folder.
    """

    def reader(env):
        with contextlib.suppress(tfvfs.AbortedError):
            assert (found := read(env)) in (before, 1), f"the reader got {found}"

    def check(writers, env, world, files):
        actors, value = world.actors[:writers], read(env)
        returned = [actor.number + 1 for actor in actors if actor.returned]
        allowed = [*range(1, writers + 1), *([] if returned else [before])]
        assert value in allowed, f"{value} is left, and {returned} returned"
        if exclusive:
            assert returned in ([], [value]), f"{value} is left, and {returned} returned"
            assert returned or world.schedule.faults, "nobody won"
        else:
            all_return_without_faults(world, actors)
        if not world.schedule.steps:
            nothing_is_left(files)
        try:
            write(env, 3)
        except tfvfs.AlreadyExistsError:
            assert exclusive and value != before, "the work cannot be repeated"
        else:
            assert not (exclusive and returned), "a finished one was replaced"
            value = 3
        assert read(env) == value
        a_day_passes()
        later(env)
        nothing_is_left(files)

    first, second = partial(write, value=1), partial(rival or write, value=2)
    add(f"{name}/alone", given, [first], partial(check, 1))
    add(f"{name}/rivals", given, [first, second], partial(check, 2))
    add(f"{name}/reader", given, [first, reader], partial(check, 1))


# Checkpoints.


def save(env, value, name="c-2", **options):
    form = "safetensors" if name.endswith(".safetensors") else "tensorflow"
    arrays = {"a": np.full(3, value), "b": np.full(1, value)}
    tfvfs.save_checkpoint(f"{RUN}/{name}", arrays, format=form, env=env, **options)


def by_workers(env, value):
    parts = [{"a": np.full(3, value)}, {"b": np.full(1, value)}]
    receipts = [tfvfs.save_checkpoint_shard(f"{RUN}/c-2", parts[n], n, 2, env=env) for n in (0, 1)]
    tfvfs.merge_checkpoint_shards(f"{RUN}/c-2", receipts, env=env)


def load(env, uri):
    arrays = tfvfs.load_checkpoint(uri, env=env).read_all()
    assert sorted(arrays) == ["a", "b"]
    return only(int(number) for array in arrays.values() for number in array)


def resume(env):
    latest = tfvfs.latest_checkpoint(RUN, env=env)
    return None if latest is None else load(env, RUN)


def other_save(env):
    save(env, 9, "other-9")


for form, end in (("tensorflow", ""), ("safetensors", ".safetensors")):
    first_step, saving = partial(save, value=0, name=f"c-1{end}"), partial(save, name=f"c-2{end}")
    publication(f"save-{form}", first_step, saving, resume, other_save, 0, exclusive=True)
    publication(f"first-{form}", nothing, saving, resume, other_save, exclusive=True)
    overwriting = partial(save, name=f"c-1{end}", overwrite=True)
    publication(f"overwrite-{form}", first_step, overwriting, resume, other_save, 0)

first_step = partial(save, value=0, name="c-1")
publication("merge", first_step, by_workers, resume, other_save, 0, exclusive=True)
publication("merge-or-save", first_step, by_workers, resume, other_save, 0, True, rival=save)


def check_mixed_saves(env, world, files):
    plain_save, overwrite = world.actors
    assert resume(env) in (
        [2] if overwrite.returned else [1, 2] if plain_save.returned else [0, 1, 2]
    )
    all_return_without_faults(world, [overwrite])


add(
    "save-or-overwrite/rivals",
    first_step,
    [partial(save, value=1), partial(save, value=2, overwrite=True)],
    check_mixed_saves,
)


def check_two_names(env, world, files):
    all_return_without_faults(world, world.actors)
    for actor in (actor for actor in world.actors if actor.returned):
        assert f'paths: "c-{actor.number + 2}"' in plain(files, RUN)["checkpoint"].decode()
        assert load(env, f"{RUN}/c-{actor.number + 2}") == actor.number + 1
    assert resume(env) is not None


two_names = [partial(save, value=1, name="c-2"), partial(save, value=2, name="c-3")]
add("two-names/rivals", first_step, two_names, check_two_names)


def rotation(form, end):
    def step(env, value):
        save(env, value, f"step-{value}{end}", overwrite=True, max_to_keep=1)

    def reader(env):
        assert tfvfs.latest_checkpoint(RUN, env=env), "none, for a folder that always has one"
        with contextlib.suppress(tfvfs.AbortedError):
            load(env, RUN)

    def check(env, world, files):
        assert resume(env) is not None, "no checkpoint is left"
        step(env, 4)
        a_day_passes()
        step(env, 5)
        assert resume(env) == 5
        left = [name for name in plain(files, RUN) if not name.startswith("step-5")]
        assert left == ["checkpoint"], f"rotation left {left}"

    given, second = partial(step, value=1), partial(step, value=2)
    add(f"rotate-{form}/alone", given, [second], check)
    add(f"rotate-{form}/rivals", given, [second, given], check)  # One rank is a step behind.
    add(f"rotate-{form}/reader", given, [second, reader], check)


rotation("tensorflow", "")
rotation("safetensors", ".safetensors")


def in_shards(env, value):
    save(env, value, "m.safetensors", overwrite=True, max_shard_size=8)


one_file = partial(save, value=0, name="m.safetensors")
publication("shard", one_file, in_shards, resume, other_save, 0)


# Runs.


def run_save(env, value, step, keep=None, run=RUN):
    """What ``Run.save`` does, with the upload on the actor's own thread."""
    state = {"a": np.full(3, value), "nested": {1: [value]}}
    Steps(run, keep, env).prepare(step, state, lambda value: None)()


def by_ranks(env, value, step, keep=None):
    """What DCP's writer does: new names for the data, and then one commit."""
    steps, files = Steps(RUN, keep, env), {}
    env.recursively_create_dir(folder := steps.folder(step))
    for rank in range(2):
        name = f"__{rank}_0.{liveness.new_id()}.distcp"
        env.write_bytes(uri := f"{folder}/{name}", bytes([value]))
        files[name] = FileCopy(uri, uri, env.stat(uri))
    marker = steps.marker_text("dcp", dict.fromkeys(files, 1), {})
    steps.publish(step, "dcp", files | {layouts.STEP_MARKER: lambda file: file.write(marker)})


def run_load(env):
    if (run := tfvfs.Run(RUN, env=env)).latest() is None:
        return None
    state = run.load()
    return only([*map(int, state["a"]), *state["nested"][1]])


def ranks_load(env):
    """As DCP's reader does, it pins every file by one listing."""
    steps, contents = Steps(RUN, None, env), {}
    for entry in env.scan_published(folder := steps.folder(steps.latest())):
        with env.open_version(getattr(entry, "uri", f"{folder}/{entry.name}"), entry.stat) as file:
            contents[entry.name] = file.read(0, file.size)
    if layouts.STEP_MARKER not in contents:
        raise tfvfs.NotFoundError("it was deleted")
    names = json.loads(contents[layouts.STEP_MARKER])["step"]["files"]
    return only(contents[name][0] for name in names)


def run_rotation(name, write, read):
    def reader(env):
        assert tfvfs.Run(RUN, env=env).steps(), "none, for a run that always has a step"
        with contextlib.suppress(tfvfs.AbortedError, *[FileNotFoundError] * (read is ranks_load)):
            assert read(env) in (1, 2)

    def check(env, world, files):
        returned = [actor.number + 2 for actor in world.actors if actor.returned]
        assert read(env) >= (2 if 2 in returned else 1)
        write(env, 4, 4, 1)
        a_day_passes()
        write(env, 5, 5, 1)
        assert read(env) == 5 and tfvfs.Run(RUN, env=env).steps() == [5]
        assert not (left := [n for n in plain(files, RUN) if not n.startswith("step-5/")]), left

    first, second, third = (partial(write, value=n, step=n, keep=1) for n in (1, 2, 3))
    add(f"{name}/alone", first, [second], check)
    add(f"{name}/rivals", first, [second, third], check)
    add(f"{name}/reader", first, [second, reader], check)


def next_step(env):
    run_save(env, 9, 9, keep=1)


step_one = partial(run_save, step=1)
publication("run-first", nothing, step_one, run_load, next_step)
publication("run-again", partial(step_one, value=0), step_one, run_load, next_step, 0)
ranks_one = partial(by_ranks, step=1)
publication("ranks-again", partial(ranks_one, value=0), ranks_one, ranks_load, next_step, 0)
del SCENARIOS["ranks-again/rivals"]  # The loser's files are deleted, and it says so.
run_rotation("run-rotate", run_save, run_load)
run_rotation("ranks-rotate", by_ranks, ranks_load)


# Folders.


def model_files(value):
    """The index is the same for each value, as that of a real model is."""
    shards = {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}
    files = {file: safetensors.numpy.save({n: np.full(1, value)}) for n, file in shards.items()}
    return files | {"model.safetensors.index.json": json.dumps({"weight_map": shards}).encode()}


def nested_files(value):
    return {name: b"%d" % value for name in (".metadata", "sub/x", "sub/y")}


def changing_files(value):
    return {name: b"%d" % value for name in ("both", f"only-{value}")}


def publish(make, env, value, uri=MODEL, **options):
    with tfvfs.local_path(uri, "w", env=env, **options) as path:
        for name, data in make(value).items():
            Path(path, name).parent.mkdir(parents=True, exist_ok=True)
            Path(path, name).write_bytes(data)


def value_of(make, found):
    if not found:
        return None
    values = [value for value in range(10) if make(value) == found]
    assert values, f"a mix, or an unfinished one: {found}"
    return values[0]


def download(make, env, uri=MODEL):
    with contextlib.suppress(tfvfs.NotFoundError), tfvfs.local_path(uri, env=env) as path:
        files = (file for file in Path(path).rglob("*") if file.is_file())
        return value_of(make, {os.path.relpath(file, path): file.read_bytes() for file in files})


def as_samples(make, env):
    with contextlib.suppress(tfvfs.NotFoundError):
        files = tfvfs.FileSet(MODEL, env=env)
        names = [uri.removeprefix(MODEL + "/") for uri in files.uris]
        return value_of(make, dict(zip(names, files, strict=True)))


def load_model(env):
    with contextlib.suppress(tfvfs.NotFoundError):
        return load(env, MODEL)


def other_publication(env):
    publish(lambda value: {"note": b"", "other": b""}, env, 0)


def folder(name, make, read, new=False, **options):
    write = partial(publish, make, **options)
    given = nothing if new else lambda env: put(env, MODEL, make(0))
    publication(name, given, write, read, other_publication, None if new else 0)


def inner_files(value):
    return {"x": b"%d" % value, "y": b"%d" % value}


folder("publish-new", model_files, partial(download, model_files), new=True)
folder("publish-again", model_files, partial(download, model_files))
folder("publish-and-load", model_files, load_model)
folder("publish-nested", nested_files, partial(as_samples, nested_files))
folder("publish-inner", nested_files, partial(download, inner_files, uri=f"{MODEL}/sub"))
folder("replace", changing_files, partial(download, changing_files), replace=True)
folder("replace-new", changing_files, partial(download, changing_files), new=True, replace=True)


# One file.


def create(env, value):
    with env.open("lab://b/lock", "x") as file:
        file.write(str(value))


def check_create(env, world, files):
    winners = [str(actor.number).encode() for actor in world.actors if actor.returned]
    assert winners in ([], [plain(files, "lab://b").get("lock")]), f"the winners are {winners}"
    assert winners or world.schedule.faults, "nobody won"
    with contextlib.suppress(tfvfs.AlreadyExistsError):
        create(env, 9)
        assert not winners
    assert env.read_bytes("lab://b/lock") in (b"0", b"1", b"2", b"9")


def append(env, value):
    with env.open("lab://b/log", "a") as file:
        file.write(str(value))


def check_append(env, world, files):
    append(env, 9)
    log = env.read_bytes("lab://b/log").decode()
    assert len(set(log)) == len(log) and log[-1] == "9", log
    assert all(str(actor.number) in log for actor in world.actors if actor.returned), log
    assert any(actor.returned for actor in world.actors) or world.schedule.faults


for suffix, count in (("alone", 1), ("rivals", 2), ("three", 3)):
    add(f"create/{suffix}", nothing, [partial(create, value=n) for n in range(count)], check_create)
    appenders = [partial(append, value=n) for n in range(count)]
    add(f"append-new/{suffix}", nothing, appenders, check_append)
    add(f"append/{suffix}", partial(append, value=8), appenders, check_append)


# Trees.


def sources(env):
    for value in (1, 2, 3):
        put(env, f"lab://b/from-{value}", model_files(value))


def move(env, value):
    env.rename_dir(f"lab://b/from-{value}", MODEL)


def check_move(movers, env, world, files):
    actors, value = world.actors[:movers], download(model_files, env)
    winners = [actor.number + 1 for actor in actors if actor.returned]
    assert winners in ([], [value]), f"{winners} won, and the target has {value}"
    assert winners or world.schedule.faults, "nobody won"
    for number in range(1, movers + 1):
        whole = plain(files, f"lab://b/from-{number}") == model_files(number)
        assert whole or value == number, f"files of {number} are lost"
    a_day_passes()
    if plain(files, f"lab://b/from-{value or 1}"):
        move(env, value or 1)
    assert download(model_files, env) == (value or 1)
    other_publication(env)
    nothing_is_left(files)


def reads_target(env):
    with contextlib.suppress(tfvfs.AbortedError):
        download(model_files, env)


moves = [partial(move, value=1), partial(move, value=2)]
add("move/alone", sources, moves[:1], partial(check_move, 1))
add("move/rivals", sources, moves, partial(check_move, 2))
add("move/reader", sources, [moves[0], reads_target], partial(check_move, 1))


def sync(env, source, target):
    env.sync(source, target, delete=True)


def copy(env, source, target):
    env.run_plan(lambda: env.plan_copy(source, target))


def trees(name, transfer):
    def given(env):
        sources(env)
        put(env, MODEL, model_files(0))

    def write(env, value):
        transfer(env, f"lab://b/from-{value}", MODEL)

    def read(env):
        return download(model_files, env)

    publication(f"{name}-model", given, write, read, other_publication, 0)
    publication(f"{name}-new", sources, write, read, other_publication)

    def saved_again(env):
        step_one(env, 0)
        for value in (1, 2, 3):
            step_one(env, value, run=f"lab://b/from-{value}")

    def back_up(env, value):
        transfer(env, f"lab://b/from-{value}", RUN)

    publication(f"{name}-step-again", saved_again, back_up, run_load, next_step, 0)

    def check_for_other_tools(env, world, files):
        found = {n: data for n, data in plain(files, MODEL).items() if ".tfvfs-" not in n}
        stages_in_place = "rename" in str(world.trace) or "copy b/" in str(world.trace)
        with contextlib.suppress(ValueError):
            json.loads(found["model.safetensors.index.json"])
            assert not stages_in_place or value_of(model_files, found) is not None

    add(f"{name}-for-other-tools/alone", given, [partial(write, value=1)], check_for_other_tools)

    def republished(env, world, files):
        if world.actors[0].returned:
            assert download(model_files, env, "lab://b/backup") in (0, 1)
        download(model_files, env, "lab://b/backup")

    actors = [
        lambda env: transfer(env, MODEL, "lab://b/backup"),
        partial(publish, model_files, value=1),
    ]
    add(f"{name}-of-a-model/writer", given, actors, republished)

    def backed_up(env):
        save(env, 0, "c-0")
        transfer(env, RUN, "lab://b/backup")
        save(env, 1, "c-1", max_to_keep=1)

    def backup_resumes(env, world, files):
        all_return_without_faults(world, world.actors[:1])
        assert load(env, "lab://b/backup") in ([1, 2] if world.actors[0].returned else [0, 1, 2])
        transfer(env, RUN, "lab://b/backup")
        assert load(env, "lab://b/backup") == resume(env)

    def reads_backup(env):
        with contextlib.suppress(tfvfs.AbortedError):
            assert load(env, "lab://b/backup") in (0, 1)

    backup = partial(transfer, source=RUN, target="lab://b/backup")
    job = partial(save, value=2, max_to_keep=1)
    add(f"{name}-of-a-run/alone", backed_up, [backup], backup_resumes)
    add(f"{name}-of-a-run/writer", backed_up, [backup, job], backup_resumes)
    add(f"{name}-of-a-run/reader", backed_up, [backup, reads_backup], backup_resumes)


trees("sync", sync)
trees("copy", copy)
