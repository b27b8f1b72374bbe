"""An eager runtime on NumPy, for the graphs and checkpoints that ``formats`` reads."""

from tfvfs.runtime._cancellation import CancellationManager
from tfvfs.runtime._devices.parallel import ParallelDevice
from tfvfs.runtime._eager.context import Context
from tfvfs.runtime._eager.handle import TensorHandle
from tfvfs.runtime._eager.tape import GradientTape
from tfvfs.runtime._eager.variable import Variable
from tfvfs.runtime._graph.building import Graph
from tfvfs.runtime._graph.session import Session, load
from tfvfs.runtime._metadata import RunMetadata
from tfvfs.runtime._registry import gradient, kernel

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
