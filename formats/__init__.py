"""TensorFlow's files, read and written through an ``Env`` and without TensorFlow."""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "Checkpoint",
    "Event",
    "GraphDef",
    "RecordFile",
    "RecordWriter",
    "SavedModel",
    "ShardReceipt",
    "Signature",
    "TensorInfo",
    "histogram_proto",
    "latest_checkpoint",
    "load_checkpoint",
    "load_graph_def",
    "load_saved_model",
    "merge_checkpoint_shards",
    "parse_example",
    "parse_sequence_example",
    "read_events",
    "read_records",
    "save_checkpoint",
    "save_checkpoint_shard",
    "save_graph_def",
    "serialize_example",
    "serialize_sequence_example",
]

if TYPE_CHECKING:
    from tfvfs.formats._checkpoint.locate import latest_checkpoint
    from tfvfs.formats._checkpoint.reading import Checkpoint, load_checkpoint
    from tfvfs.formats._checkpoint.saving import (
        ShardReceipt,
        merge_checkpoint_shards,
        save_checkpoint,
        save_checkpoint_shard,
    )
    from tfvfs.formats._graph.graph_def import load_graph_def, save_graph_def
    from tfvfs.formats._graph.saved_model import SavedModel, Signature, TensorInfo, load_saved_model
    from tfvfs.formats._histogram import histogram_proto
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
else:
    # Each format comes in on first use: a program that wants one tensor needs no graph protos.
    _HOMES = {
        name: module
        for module, names in {
            "_checkpoint.reading": "Checkpoint load_checkpoint",
            "_graph.graph_def": "load_graph_def save_graph_def",
            "_histogram": "histogram_proto",
            "_checkpoint.locate": "latest_checkpoint",
            "_protos.graph_pb2": "GraphDef",
            "_records.events": "Event read_events",
            "_records.examples": (
                "parse_example parse_sequence_example serialize_example serialize_sequence_example"
            ),
            "_records.indexed": "RecordFile",
            "_records.reading": "read_records",
            "_records.writing": "RecordWriter",
            "_graph.saved_model": "SavedModel Signature TensorInfo load_saved_model",
            "_checkpoint.saving": (
                "ShardReceipt merge_checkpoint_shards save_checkpoint save_checkpoint_shard"
            ),
        }.items()
        for name in names.split()
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
