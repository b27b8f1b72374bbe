"""TensorFlow's files, read and written through an ``Env`` and without TensorFlow."""

from tfvfs.formats._checkpoint import Checkpoint, load_checkpoint
from tfvfs.formats._graph import load_graph_def
from tfvfs.formats._locate import latest_checkpoint
from tfvfs.formats._protos.graph_pb2 import GraphDef
from tfvfs.formats._records.events import Event, read_events
from tfvfs.formats._records.examples import (
    parse_example,
    parse_sequence_example,
    serialize_example,
    serialize_sequence_example,
)
from tfvfs.formats._records.indexed import RecordFile
from tfvfs.formats._records.reading import read_records
from tfvfs.formats._records.writing import RecordWriter

__all__ = [
    "Checkpoint",
    "Event",
    "GraphDef",
    "RecordFile",
    "RecordWriter",
    "latest_checkpoint",
    "load_checkpoint",
    "load_graph_def",
    "parse_example",
    "parse_sequence_example",
    "read_events",
    "read_records",
    "serialize_example",
    "serialize_sequence_example",
]
