"""What other folders need of this one, and users do not."""

from tfvfs.formats._checkpoint.bundle import shard_uri
from tfvfs.formats._checkpoint.index import Index
from tfvfs.formats._checkpoint.reading import OBJECT_GRAPH, index_of
from tfvfs.formats._checkpoint.saving import overwrite
from tfvfs.formats._checkpoint.v1 import V1_SHARD, find_v1
from tfvfs.formats._coding import Damage
from tfvfs.formats._dtypes import dtype_name, numpy_dtype
from tfvfs.formats._file_types import Kind, identify
from tfvfs.formats._graph.graph_def import choose_graph, read_meta_graphs
from tfvfs.formats._graph.saved_model import (
    INIT_SIGNATURE,
    asset_files,
    component_names,
    file_of,
    tensor_infos,
)
from tfvfs.formats._inspect.export import export_tensors
from tfvfs.formats._inspect.summary import summarize
from tfvfs.formats._inspect.tensors import chunks, compare, native_dtype
from tfvfs.formats._inspect.verify import Findings, check
from tfvfs.formats._paths import anchored, create_parent, given, join, split
from tfvfs.formats._protos.bundle_pb2 import TrackableObjectGraph
from tfvfs.formats._protos.example_pb2 import Example, SequenceExample
from tfvfs.formats._protos.graph_pb2 import AttrValue, FunctionDef, NameAttrList, NodeDef
from tfvfs.formats._protos.model_pb2 import MetaGraphDef
from tfvfs.formats._protos.tensor_pb2 import DT_VARIANT, TensorProto, TensorShapeProto
from tfvfs.formats._records.reading import Share, read_shares
from tfvfs.formats._records.source import compression_of
from tfvfs.formats._searching import FileSearch, settled, stat_all
from tfvfs.formats._tensors import tensor_to_array
