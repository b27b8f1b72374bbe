"""Event logs for tests."""

import tfvfs
from tfvfs.formats._protos.event_pb2 import Event


def write_log(env, uri, steps):
    """A log with one scalar, "loss", at each step."""
    with tfvfs.RecordWriter(uri, env=env) as writer:
        writer.write(Event(wall_time=1, file_version="brain.Event:2").SerializeToString())
        for step in steps:
            event = Event(wall_time=1, step=step)
            event.summary.value.add(tag="loss", simple_value=step)
            writer.write(event.SerializeToString())
