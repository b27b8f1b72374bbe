"""Folders as people really have them: with sidecars, half-made copies and other programs' files."""

import os
import tracemalloc

import pytest

import tfvfs
from tests.formats.logs import write_log
from tests.formats.samples import SHARD
from tests.stores import local_store
from tfvfs.formats._protos.event_pb2 import Event

LOG = "events.out.tfevents.1700000000.host"
APPLE_DOUBLE = b"\0\5\x16\7\0\2\0\0Mac OS X        " + bytes(4072)


@pytest.fixture
def env():
    return tfvfs.Env()


def steps(events, count=None):
    found = (event.step for event in events if event.scalars)
    return list(found) if count is None else [next(found) for _ in range(count)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (f"._{LOG}", APPLE_DOUBLE),
        (f".{LOG}.crc", b"crc\0\0\0\2\0abcd"),
        (f"{LOG}:Zone.Identifier", b"[ZoneTransfer]\r\nZoneId=3\r\n"),
        (f"{LOG}.json", b'{"size": 1234567890}'),
        ("about_tfevents.txt", b"What these files are for."),
        (f".{LOG}.Ab3xQz", "copy"),
        (f"{LOG}.6aB3c1D2", "copy"),
        (f"{LOG}.01234567", "copy"),
        (f"{LOG}_.gstmp", "copy"),
        ("old_tfevents", "folder"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_stranger_beside_a_log_changes_nothing(env, tmp_path, name, content):
    write_log(env, tmp_path / LOG, [1, 2])
    if content == "folder":
        (tmp_path / name).mkdir()
    else:
        env.write_bytes(
            tmp_path / name, env.read_bytes(tmp_path / LOG) if content == "copy" else content
        )
    assert steps(tfvfs.read_events(tmp_path)) == [1, 2]


def test_every_real_log_is_read_and_a_damaged_one_is_reported(env, tmp_path):
    names = [LOG, f"{LOG}.12.0.v2", f"{LOG}2.deadbeef", "renamed.tfevents"]
    for step, name in enumerate(names):
        write_log(env, tmp_path / name, [step])
    assert steps(tfvfs.read_events(tmp_path)) == [0, 1, 2, 3]
    env.write_bytes(tmp_path / LOG, b"version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(tfvfs.InvalidArgumentError, match="git lfs pull"):
        steps(tfvfs.read_events(tmp_path))


@pytest.mark.parametrize("temporary", [f".{LOG}.Ab3xQz", f"{LOG}.6aB3c1D2", f"{LOG}.6ab3c1d2"])
def test_a_followed_folder_that_is_kept_in_sync_gives_each_event_once(env, tmp_path, temporary):
    def next_marker(step):
        """Gives the follower a whole pass over the folder, and returns what it saw."""
        write_log(env, tmp_path / f"events.out.tfevents.9{step}.marker", [step])
        seen = []
        while (found := steps(events, 1)) != [step]:
            seen += found
        return seen

    events, seen = tfvfs.read_events(tmp_path, follow=True, poll_seconds=0), []
    for count in (1, 2, 3):
        write_log(env, tmp_path / temporary, range(count))
        seen += next_marker(100 + 2 * count)
        os.replace(tmp_path / temporary, tmp_path / LOG)
        seen += next_marker(101 + 2 * count)
    assert seen == [0, 1, 2]


def test_following_many_logs_keeps_none_of_them_open(tmp_path):
    store = local_store(tmp_path)
    for step in range(100):
        write_log(store.env, store.uri(f"events.out.tfevents.{step:03}.host"), [step])
    result = store.run("""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
        files = [env.open(f"{root}/{name}", "rb", follow=True) for name in env.get_children(root)]
        events = tfvfs.read_events(root, follow=True)
        print(sum(next(events).step for _ in range(200)), all(file.read() for file in files))
    """)
    assert result.stdout.split() == ["4950", "True"], result.stderr


def test_strangers_beside_a_checkpoint_change_nothing(env, tmp_path):
    folder = tmp_path / "run"
    prefix = tfvfs.save_checkpoint(folder / "c", {"w": 1})
    (folder / "checkpoint").unlink()
    for name in ("c.index", "c" + SHARD):
        for stranger in (
            f"._{name}",
            f".{name}.crc",
            f"{name}:Zone.Identifier",
            f"{name}.6aB3c1D2",
        ):
            (folder / stranger).write_bytes(APPLE_DOUBLE)
    for path in (folder / "output.index", tmp_path / "run.index"):
        path.write_bytes(bytes(range(27)))
    assert tfvfs.latest_checkpoint(folder) == tfvfs.load_checkpoint(folder).prefix == prefix
    assert tfvfs.latest_checkpoint(tmp_path) is None
    with pytest.raises(tfvfs.InvalidArgumentError, match="no known kind"):
        tfvfs.load_checkpoint(folder / "output.index")


def test_a_scalar_that_claims_a_huge_shape_takes_no_memory(tmp_path):
    event = Event(wall_time=1, step=1)
    value = event.summary.value.add(tag="loss")
    value.metadata.plugin_data.plugin_name = "scalars"
    value.tensor.dtype = 1
    value.tensor.tensor_shape.dim.add(size=400_000_000)
    value.tensor.float_val.extend([1, 2])
    with tfvfs.RecordWriter(tmp_path / LOG) as writer:
        writer.write(event.SerializeToString())
    tracemalloc.start()
    try:
        assert [event.scalars for event in tfvfs.read_events(tmp_path / LOG)] == [{}]
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()
