"""The tasks that run on a Dask worker for its device."""

import weakref
from dataclasses import dataclass, field
from typing import Any, NoReturn

from tfvfs.runtime._cancellation import CancellationManager
from tfvfs.runtime._files import FileAccess
from tfvfs.runtime._step import Operation, Step
from tfvfs.runtime._values import Array, Opaque, VariableState
from tfvfs.status import StatusError, UnavailableError

# Tasks find their inputs here and not as dependencies, or the scheduler would keep the whole
# history of a training run in order to recompute it.
_held: "weakref.WeakValueDictionary[str, Held]" = weakref.WeakValueDictionary()
_running: "weakref.WeakValueDictionary[str, CancellationManager]" = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Reference:
    key: str
    index: int


@dataclass
class Report:
    """All that the client learns of an op."""

    facts: list[tuple[Any, tuple[int, ...]]] = field(default_factory=list)
    updates: dict[int, Array] = field(default_factory=dict)
    """New values of variables that came with the call, by input."""
    error: StatusError | None = None


class Held:
    """A task's result: values that live for as long as the client has its future."""

    def __init__(self, key: str, values: list[Any], report: Report) -> None:
        self.values, self.report = values, report
        _held[key] = self

    def __reduce__(self) -> NoReturn:
        raise TypeError("it holds state, so it is never spilled or moved")


def _resolved(value: Any) -> Any:
    if not isinstance(value, Reference):
        return value
    if (held := _held.get(value.key)) is None:
        raise UnavailableError("the worker has restarted, and the tensor went with it")
    return held.values[value.index]


def hold(key: str, value: Any) -> Held:
    return Held(key, [value], Report())


def execute(
    key: str, op: Operation, inputs: list[Any], resources: Reference, files: FileAccess
) -> Held:
    cancellation = _running[key] = CancellationManager()
    lent = {at: value.value for at, value in enumerate(inputs) if isinstance(value, VariableState)}
    try:
        step = Step(resources=_resolved(resources), files=files, cancellation=cancellation)
        values = list(step.run(op, list(map(_resolved, inputs))))
        report = Report([(value.dtype, value.shape) for value in values])
    except StatusError as error:
        values, report = [], Report(error=error)
    report.updates = {at: inputs[at].value for at in lent if inputs[at].value is not lent[at]}
    return Held(key, values, report)


def report_of(held: Held) -> Report:
    report, held.report = held.report, Report()
    return report


def fetch(reference: Reference) -> Array | Opaque:
    value: Array | Opaque = _resolved(reference)
    return value


def cancel(key: str) -> None:
    if (cancellation := _running.get(key)) is not None:
        cancellation.cancel()
