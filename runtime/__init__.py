"""An eager runtime on NumPy, for the graphs and checkpoints that ``formats`` reads."""

from tfvfs.runtime._cancellation import CancellationManager
from tfvfs.runtime._context import Context
from tfvfs.runtime._handle import TensorHandle
from tfvfs.runtime._metadata import RunMetadata
from tfvfs.runtime._registry import gradient, kernel
from tfvfs.runtime._tape import GradientTape

__all__ = [
    "CancellationManager",
    "Context",
    "GradientTape",
    "RunMetadata",
    "TensorHandle",
    "gradient",
    "kernel",
]
