"""A set of FunctionDefs."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from tfvfs.formats.protos import FunctionDef
from tfvfs.runtime._attributes import FunctionRef
from tfvfs.status import NotFoundError


class Runnable(Protocol):
    @property
    def num_outputs(self) -> int: ...

    def run(self, inputs: Sequence[Any], step: Any) -> list[Any]: ...


class Library:
    """It never changes, so queued work keeps the functions that it was queued with."""

    def __init__(self, functions: Iterable[FunctionDef] = ()) -> None:
        self.functions = {function.signature.name: function for function in functions}

    def __reduce__(self) -> tuple[Any, ...]:
        return _parsed, (type(self), [one.SerializeToString() for one in self.functions.values()])

    def __contains__(self, name: str) -> bool:
        return name in self.functions

    def find(self, name: str) -> FunctionDef:
        if name not in self.functions:
            raise NotFoundError(f"there is no function named {name!r}")
        return self.functions[name]

    def prepare(self, function: FunctionRef) -> Runnable:
        """As ``plan``, and checks all that the function calls, before any of it runs."""
        return self.plan(function)

    def plan(self, function: FunctionRef) -> Runnable:
        """The planner needs a library, so it is a subclass there that can plan."""
        raise NotFoundError(f"there is no function named {function.name!r}")


def _parsed(cls: type[Library], functions: list[bytes]) -> Library:
    return cls(map(FunctionDef.FromString, functions))
