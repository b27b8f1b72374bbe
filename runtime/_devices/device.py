"""Where ops run. The context, the executor and the tape all sit above this interface."""

import abc
from collections.abc import Sequence
from typing import Any

from tfvfs.runtime._step import Operation, Step
from tfvfs.runtime._values import Array, Opaque


class Device(abc.ABC):
    """Executes ops on values of its own, which a ``TensorHandle`` holds without looking inside.

    To add a kind of device, subclass this and pass one to ``Context.add_device``. A value need not
    be ready: ``execute`` may return futures, and ``fetch`` then waits and raises their failures.
    Threads share a device. Under a tape, functions and control flow arrive as their single ops.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @abc.abstractmethod
    def execute(self, op: Operation, inputs: Sequence[Any], step: Step) -> Sequence[Any]:
        """Run an op or a function on this device's values, and give ``op.num_outputs`` of them.

        ``op`` pickles, with the functions that it needs. Elsewhere, ``Step().run(op, arrays)``
        runs it. ``step.cancellation`` may be None.
        """

    @abc.abstractmethod
    def copy_in(self, value: Array | Opaque) -> Any:
        """The device's value for an array that nobody will write to."""

    @abc.abstractmethod
    def fetch(self, value: Any) -> Array | Opaque:
        """The array of one of its values. The caller does not write to it."""

    def describe(self, value: Any) -> tuple[Any, tuple[int, ...]]:
        """The dtype and the shape. A tape asks for them, so override this if fetching is slow."""
        fetched = self.fetch(value)
        return fetched.dtype, fetched.shape

    def is_ready(self, value: Any) -> bool:
        """Whether one of its values has been computed, or has failed."""
        return True

    def is_alive(self) -> bool:
        """Whether it can still run ops."""
        return True

    def gradient_for(self, tensor: Any, term: Any) -> Any:
        """What the handle ``term``, a gradient on this device, adds to that of ``tensor``."""
        return term

    def wait(self) -> None:  # noqa: B027
        """For ``Context.async_wait``: wait for all work, and raise the first failure."""


class CpuDevice(Device):
    """This process. Its values are the arrays themselves."""

    def execute(self, op: Operation, inputs: Sequence[Any], step: Step) -> Sequence[Any]:
        return step.run(op, inputs)

    def copy_in(self, value: Array | Opaque) -> Any:
        return value

    def fetch(self, value: Any) -> Array | Opaque:
        fetched: Array | Opaque = value
        return fetched


CPU = CpuDevice("/job:localhost/replica:0/task:0/device:CPU:0")
