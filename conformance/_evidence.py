"""What the results of a run prove."""

import fnmatch
import functools
from collections.abc import Mapping, Sequence

from tfvfs.conformance._cases import CASES
from tfvfs.conformance._claims import CAPABILITIES, METHODS, USES, Use
from tfvfs.conformance._result import CUTS, NOT_THOROUGH, Result, reason
from tfvfs.filesystems import Capabilities

_NOT_RUN = "not all of its cases ran"


@functools.cache
def cases_for(patterns: tuple[str, ...], need: str = "") -> list[str]:
    return [
        case.name
        for case in CASES
        if need in case.needs or any(fnmatch.fnmatchcase(case.name, one) for one in patterns)
    ]


class Evidence:
    def __init__(
        self,
        results: Sequence[Result],
        left_out: Mapping[str, str],
        capabilities: Capabilities | None,
        methods: Sequence[str],
    ) -> None:
        self._left_out, self._capabilities, self._methods = left_out, capabilities, methods
        self._passed = {r.case for r in results if r.outcome == "passed"}
        self._broken = {r.case for r in results if r.outcome in ("failed", "expected_failure")}
        self._has_failed = any(result.outcome == "failed" for result in results)
        self._lacking = {result.lacks for result in results}

    def claims(self) -> dict[str, str]:
        """Each capability and optional method, with why it is not proven; empty if it is."""
        doubts = {}
        for name, patterns in CAPABILITIES.items():
            doubts[name] = self._doubt(cases_for(patterns, name)) if self._has(name) else _no(name)
        for name, patterns in METHODS.items():
            doubts[name] = self._doubt(cases_for(patterns)) if self._has(name) else _no(name)
        return doubts if self._capabilities else dict.fromkeys(doubts, "the driver did not start")

    def uses(self) -> dict[str, str]:
        return {use.name: self._verdict(use) for use in USES}

    def _has(self, need: str) -> bool:
        if need == "writes":
            return not self._has("read_only")
        if need in CAPABILITIES:
            return bool(getattr(self._capabilities, need, False))
        return need in self._methods and need not in self._lacking

    def _doubt(self, cases: Sequence[str]) -> str:
        if broken := [case for case in cases if case in self._broken]:
            more = f" and {len(broken) - 1} more" if len(broken) > 1 else ""
            return f"{broken[0]}{more} failed"
        is_cut = any(self._left_out.get(case) in CUTS for case in cases)
        return _NOT_RUN if is_cut or not self._passed.intersection(cases) else ""

    def _verdict(self, use: Use) -> str:
        if self._capabilities is None:
            return "not tested, because the driver did not start"
        if lacks := next((need for need in use.needs if not self._has(need)), ""):
            return f"not promised, because {reason(lacks)}"
        doubt = self._doubt(cases := cases_for(use.cases))
        if doubt == _NOT_RUN:
            return f"not proven, because {doubt}"
        if doubt:
            return f"NOT SAFE, because {doubt}"
        if self._has_failed:
            return "not proven, because other cases failed"
        gaps = [
            why for case in cases if (why := self._left_out.get(case)) not in (None, NOT_THOROUGH)
        ]
        return f"safe as far as it was tested, but {gaps[0]}" if gaps else "safe"


def _no(name: str) -> str:
    return "not declared" if name in CAPABILITIES else "not offered"
