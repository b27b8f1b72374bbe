"""Case: one situation, the rule that governs it, and what a driver needs to be put in it."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from tfvfs.conformance._trial import Trial
from tfvfs.filesystems import Capabilities

Body = Callable[[Trial], None]

WRITES = "writes"
"""The need of a case that changes the store through the client under test."""
MAY_WRITE = "may_write"
"""It changes the store through the client under test, unless the driver is read-only."""
CHANGES = "changes"
"""It changes the store from outside, so it cannot run on an exported tree."""
THOROUGH = "thorough"
LINKS = "make_link"
OUTAGE = "stop"
OTHER_STORE = "other_store"
EMPTY_DIRECTORIES = "empty_directories"


@dataclass(frozen=True)
class Case:
    name: str
    rule: str
    body: Body
    needs: tuple[str, ...] = ()
    """Fields of ``Capabilities``, or the constants above."""
    once: bool = False
    """The directory mode has no bearing on it, so an object store runs it in the default alone."""

    def lacks(self, capabilities: Capabilities) -> str:
        """The first capability that it needs and the driver lacks, if any."""
        has = {
            WRITES: not capabilities.read_only,
            EMPTY_DIRECTORIES: not capabilities.no_empty_directories,
            **dataclasses.asdict(capabilities),
        }
        return next((need for need in self.needs if not has.get(need, True)), "")


class Cases(list[Case]):
    """The cases of one module."""

    def add(self, group: str, rule: str, *needs: str, once: bool = False) -> Callable[[Body], Body]:
        """Adds the decorated function as the case ``group/function_name``."""

        def decorate(body: Body) -> Body:
            self.append(Case(f"{group}/{body.__name__}", rule, body, needs, once))
            return body

        return decorate
