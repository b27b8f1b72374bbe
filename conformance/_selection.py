"""Which cases there are, and which of them a pattern means."""

import fnmatch
from collections.abc import Iterable, Mapping
from typing import Any

from tfvfs.conformance._case import CHANGES, MAY_WRITE, Case
from tfvfs.conformance._cases import CASES
from tfvfs.status import InvalidArgumentError


def list_cases(
    *, only: str | Iterable[str] = (), skip: str | Iterable[str] = ()
) -> list[dict[str, Any]]:
    """The ``case`` and ``rule`` of each case, in order, and what it ``needs``: capabilities,
    "writes", "thorough" or the names of hooks."""
    skipped = matching(skip)
    return [
        {
            "case": case.name,
            "rule": case.rule,
            "needs": [need for need in case.needs if need not in (CHANGES, MAY_WRITE)],
        }
        for case in select(only)
        if case.name not in skipped
    ]


def select(only: str | Iterable[str]) -> list[Case]:
    chosen = matching(only)
    return [case for case in CASES if case.name in chosen or not chosen]


def matching(patterns: str | Iterable[str]) -> set[str]:
    names = [case.name for case in CASES]
    chosen: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not (matches := fnmatch.filter(names, pattern)):
            groups = ", ".join(dict.fromkeys(name.partition("/")[0] + "/*" for name in names))
            raise InvalidArgumentError(f"no case matches {pattern!r}; the groups are {groups}")
        chosen.update(matches)
    return chosen


def excuses(expected: Mapping[str, str]) -> dict[str, str]:
    """The reason for each case that is expected to fail."""
    if not isinstance(expected, Mapping):
        raise InvalidArgumentError('expect_failure takes a dict, as in {"names/case": "why"}')
    for pattern, reason in expected.items():
        if not (isinstance(reason, str) and reason.strip()):
            raise InvalidArgumentError(f"give a reason why {pattern} is expected to fail")
    return {name: why.strip() for pattern, why in expected.items() for name in matching(pattern)}
