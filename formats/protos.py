"""The protobuf messages that TensorFlow's files are made of, with TensorFlow's names and fields.

They are tfvfs's own classes, so they import beside TensorFlow. Their bytes are the same.
"""

from tfvfs.formats._protos.bundle_pb2 import TrackableObjectGraph
from tfvfs.formats._protos.example_pb2 import Example, SequenceExample
from tfvfs.formats._protos.graph_pb2 import AttrValue, FunctionDef, GraphDef, NameAttrList, NodeDef
from tfvfs.formats._protos.model_pb2 import MetaGraphDef
from tfvfs.formats._protos.tensor_pb2 import DT_VARIANT, TensorProto, TensorShapeProto

__all__ = [
    "DT_VARIANT",
    "AttrValue",
    "Example",
    "FunctionDef",
    "GraphDef",
    "MetaGraphDef",
    "NameAttrList",
    "NodeDef",
    "SequenceExample",
    "TensorProto",
    "TensorShapeProto",
    "TrackableObjectGraph",
]
