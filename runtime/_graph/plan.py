"""A planned graph or function: a list of instructions over numbered slots, and its interpreter."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfvfs.runtime._attributes import FunctionRef
from tfvfs.runtime._graph.waiting import Group, run_groups
from tfvfs.runtime._registry import Kernel
from tfvfs.runtime._step import Operation, Step, located
from tfvfs.runtime._values import DEAD, as_value
from tfvfs.status import InvalidArgumentError


@dataclass(slots=True)
class Instruction:
    """One node. If a slot in ``guards`` is dead it does not run, and those in ``dies`` are dead."""

    node: str
    op: Operation
    kernel: Kernel
    inputs: Sequence[int]
    outputs: Sequence[int]
    guards: Sequence[int] = ()
    dies: Sequence[int] = ()
    token: int | None = None
    """The slot through which control dependencies see whether it ran."""
    frees: Sequence[int] = ()


@dataclass(slots=True)
class Loop:
    """A frame of Enter, Merge, Switch, NextIteration and Exit nodes. One pass is one iteration."""

    body: list["Instruction | Loop"] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    first_only: list[int] = field(default_factory=list)
    """The inputs that are not constant."""
    outputs: list[int] = field(default_factory=list)
    carried: list[tuple[int, int]] = field(default_factory=list)
    """Where each NextIteration writes, and where its Merge reads in the next pass."""
    frees: Sequence[int] = ()


@dataclass(frozen=True)
class Plan:
    """It never changes, so threads share it. The arguments are its first slots."""

    name: str
    arguments: int
    slots: list[Any]
    """Their values at the start, which for constants are there already."""
    body: list[Instruction | Loop]
    results: list[tuple[str, int]]
    callees: list[FunctionRef]
    groups: Sequence[Group] = ()
    """What runs before ``body``, if several nodes may wait on queues."""

    @property
    def num_outputs(self) -> int:
        return len(self.results)

    def run(self, inputs: Sequence[Any], step: Step) -> list[Any]:
        if len(inputs) != self.arguments:
            raise InvalidArgumentError(
                f"{self.name} takes {self.arguments} inputs, and got {len(inputs)}"
            )
        step.check_cancelled()
        slots = self.slots.copy()
        slots[: self.arguments] = inputs
        if self.groups:
            run_groups(self.groups, lambda body, step: _run(body, slots, step), step)
        _run(self.body, slots, step)
        for name, slot in self.results:
            if slots[slot] is DEAD:
                raise InvalidArgumentError(f"{name} has no value: its branch was not taken")
        return [slots[slot] for _, slot in self.results]


def _run(body: list[Instruction | Loop], slots: list[Any], step: Step) -> None:
    watched = step.cancellation is not None or step.metadata is not None
    for item in body:
        if isinstance(item, Loop):
            _iterate(item, slots, step)
        elif item.guards and any(slots[slot] is DEAD for slot in item.guards):
            for slot in item.dies:
                slots[slot] = DEAD
        elif watched:
            step.check_cancelled()
            start = time.perf_counter()
            _execute(item, slots, step)
            step.time(item.node, item.op.name, start)
        else:
            _execute(item, slots, step)
        for slot in item.frees:
            slots[slot] = None


def _execute(item: Instruction, slots: list[Any], step: Step) -> None:
    kernel, inputs = item.kernel, [slots[slot] for slot in item.inputs]
    if item.token is not None:
        slots[item.token] = None
    try:
        if step.tracer is not None and not kernel.inline:
            results = step.tracer(item.op, inputs, step)
        elif step.tracer is None and kernel.is_single:
            function = item.op.function
            result = function(step, *inputs) if kernel.takes_step else function(*inputs)
            slots[item.outputs[0]] = result if type(result) is np.ndarray else as_value(result)
            return
        else:
            results = step._compute(item.op, inputs)
    except Exception as error:
        raise located(error, f"the node {item.node!r} ({item.op.name})") from (
            error.__cause__ or error
        )
    for slot, result in zip(item.outputs, results, strict=True):
        slots[slot] = result


def _iterate(loop: Loop, slots: list[Any], step: Step) -> None:
    for slot in (*loop.outputs, *(read for _, read in loop.carried)):
        slots[slot] = DEAD
    again = True
    while again:
        _run(loop.body, slots, step)
        for slot in loop.first_only:
            slots[slot] = DEAD
        again = False
        for written, read in loop.carried:
            slots[read], slots[written] = slots[written], None
            again = again or slots[read] is not DEAD
