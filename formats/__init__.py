"""TensorFlow's files, read through an ``Env`` and without TensorFlow."""

from tfvfs.formats._checkpoint import Checkpoint, load_checkpoint
from tfvfs.formats._graph import load_graph_def
from tfvfs.formats._locate import latest_checkpoint
from tfvfs.formats._protos.graph_pb2 import GraphDef

__all__ = ["Checkpoint", "GraphDef", "latest_checkpoint", "load_checkpoint", "load_graph_def"]
