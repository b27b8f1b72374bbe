"""What other folders need of this one, and users do not."""

from tfvfs.formats._checkpoint.exact import open_prefix
from tfvfs.formats._checkpoint.names import as_saved
from tfvfs.formats._checkpoint.reading import OBJECT_GRAPH, index_of
from tfvfs.formats._checkpoint.saving import overwrite
from tfvfs.formats._coding import Damage
from tfvfs.formats._dtypes import dtype_name, numpy_dtype
from tfvfs.formats._graph.finding import GraphFile, find_model, home_of
from tfvfs.formats._graph.saved_model import (
    INIT_SIGNATURE,
    asset_files,
    component_names,
    signatures_of,
)
from tfvfs.formats._inspect.export import export_tensors
from tfvfs.formats._inspect.summary import summarize
from tfvfs.formats._inspect.tensors import compare, describe_tensor
from tfvfs.formats._inspect.verify import Findings
from tfvfs.formats._paths import create_parent
from tfvfs.formats._records.reading import Share
from tfvfs.formats._searching import stat_all
from tfvfs.formats._steps.steps import Steps
from tfvfs.formats._tensors import tensor_to_array
