"""A set of FunctionDefs, each planned when it is first needed."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tfvfs.formats._protos.graph_pb2 import FunctionDef
from tfvfs.runtime._attributes import FunctionRef
from tfvfs.status import NotFoundError

if TYPE_CHECKING:
    from tfvfs.runtime._graph.plan import Plan


class Library:
    """It never changes, so queued work keeps the functions that it was queued with."""

    def __init__(self, functions: Iterable[FunctionDef] = ()) -> None:
        self.functions = {function.signature.name: function for function in functions}
        self._plans: dict[tuple[str, str], Plan] = {}
        self._prepared: set[tuple[str, str]] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return _parsed, ([function.SerializeToString() for function in self.functions.values()],)

    def __contains__(self, name: str) -> bool:
        return name in self.functions

    def find(self, name: str) -> FunctionDef:
        if name not in self.functions:
            raise NotFoundError(f"there is no function named {name!r}")
        return self.functions[name]

    def prepare(self, function: FunctionRef) -> "Plan":
        """As ``plan``, and checks all that the function calls, before any of it runs."""
        if function.key not in self._prepared:
            from tfvfs.runtime._graph.planning import prepare_function  # It needs this module.

            prepare_function(function, self)
            self._prepared.add(function.key)
        return self.plan(function)

    def plan(self, function: FunctionRef) -> "Plan":
        if (key := function.key) not in self._plans:
            from tfvfs.runtime._graph.planning import plan_function  # It needs this module.

            self._plans[key] = plan_function(function, self)
        return self._plans[key]


def _parsed(functions: list[bytes]) -> Library:
    return Library(map(FunctionDef.FromString, functions))
