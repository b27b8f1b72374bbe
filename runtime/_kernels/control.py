"""Calls, and both kinds of control flow. ``_plan`` runs the frames of the first kind."""

from typing import Any

import numpy as np

from tfvfs.runtime._attributes import FunctionRef
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._step import Step
from tfvfs.runtime._values import DEAD, Array
from tfvfs.status import InvalidArgumentError

_TUNING = "config config_proto executor_type output_shapes parallel_iterations"


def _twins(name: str, stateful: str, outputs: str) -> Any:
    """Registers a kernel under both of its names."""
    pure = kernel(name, outputs=outputs, ignores=_TUNING, inline=True)
    effectful = kernel(stateful, outputs=outputs, ignores=_TUNING, inline=True, stateful=True)
    return lambda function: pure(effectful(function))


def _is_true(condition: Any) -> bool:
    array = np.asarray(condition)
    return bool(array.size if array.ndim else array.item())


def call(step: Step, *inputs: Any, f: FunctionRef) -> list[Any]:
    return step.call(f, inputs)


def if_(
    step: Step, condition: Any, *inputs: Any, then_branch: FunctionRef, else_branch: FunctionRef
) -> list[Any]:
    return step.call(then_branch if _is_true(condition) else else_branch, inputs)


def case(step: Step, index: Any, *inputs: Any, branches: tuple[FunctionRef, ...]) -> list[Any]:
    chosen = int(index)
    return step.call(branches[chosen if 0 <= chosen < len(branches) else -1], inputs)


def while_(step: Step, *inputs: Any, cond: FunctionRef, body: FunctionRef) -> list[Any]:
    values, test, advance = list(inputs), step.library.plan(cond), step.library.plan(body)
    while _is_true(test.run(values, step)[0]):
        values = advance.run(values, step)
    return values


kernel(
    "BatchFunction",
    outputs="out_tensors*Tout",
    ignores="num_batch_threads max_batch_size batch_timeout_micros max_enqueued_batches container "
    "allowed_batch_sizes shared_name batching_queue enable_large_batch_splitting "
    "low_priority_max_batch_size low_priority_batch_timeout_micros mixed_priority_policy "
    "low_priority_allowed_batch_sizes low_priority_max_enqueued_batches batch_padding_policy "
    "enable_priority_aware_batch_scheduler enable_priority_aware_batch_scheduler_resplit "
    "per_criticality_batch_timeout_micros enable_batching_task_lazy_cancellation "
    "num_warmup_batch_threads",
    inline=True,
)(call)
_twins("PartitionedCall", "StatefulPartitionedCall", "output*Tout")(call)
_twins("StatelessIf", "If", "output*Tout")(if_)
_twins("StatelessCase", "Case", "output*Tout")(case)
_twins("StatelessWhile", "While", "output*T")(while_)


@kernel("Switch", "RefSwitch", outputs="output_false output_true", inline=True)
def switch(data: Any, predicate: Any) -> tuple[Any, Any]:
    if np.ndim(predicate):
        raise InvalidArgumentError("the predicate must be a scalar")
    return (DEAD, data) if predicate else (data, DEAD)


@kernel("_SwitchN", outputs="outputs*num_outs", inline=True)
def switch_n(data: Any, index: Any, *, num_outs: int) -> list[Any]:
    chosen = int(index) if 0 <= int(index) < num_outs else num_outs - 1
    return [data if branch == chosen else DEAD for branch in range(num_outs)]


@kernel("Merge", "RefMerge", outputs="output value_index", inline=True)
def merge(*inputs: Any) -> tuple[Any, Array | Any]:
    for index, value in enumerate(inputs):
        if value is not DEAD:
            return value, np.array(index, np.int32)
    return DEAD, DEAD


@kernel("Enter", "RefEnter", ignores="frame_name parallel_iterations", inline=True)
def enter(data: Any, *, is_constant: bool = False) -> Any:
    return data


@kernel(
    "Exit", "RefExit", "NextIteration", "RefNextIteration", "LoopCond", "RefIdentity", inline=True
)
def forward(data: Any) -> Any:
    return data
