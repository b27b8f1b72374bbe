"""An eager runtime on NumPy, for the graphs and checkpoints that ``formats`` reads."""

from tfvfs.runtime._cancellation import CancellationManager
from tfvfs.runtime._context import Context
from tfvfs.runtime._graph import Graph
from tfvfs.runtime._handle import TensorHandle
from tfvfs.runtime._metadata import RunMetadata
from tfvfs.runtime._parallel import ParallelDevice
from tfvfs.runtime._registry import gradient, kernel
from tfvfs.runtime._session import Session, load
from tfvfs.runtime._tape import GradientTape
from tfvfs.runtime._variable import Variable

__all__ = [
    "CancellationManager",
    "Context",
    "GradientTape",
    "Graph",
    "ParallelDevice",
    "RunMetadata",
    "Session",
    "TensorHandle",
    "Variable",
    "gradient",
    "kernel",
    "load",
]
