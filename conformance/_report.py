"""What a run found, as values, text, JSON and JUnit XML."""

import collections
import dataclasses
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from tfvfs.filesystems import Capabilities

_CALLS_SHOWN = 20
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of one case in one mode."""

    case: str
    rule: str
    """The part of the contract that the case tests; after a failure, the one that broke."""
    outcome: Literal["passed", "failed", "skipped"]
    mode: str = ""
    """On an object store "default" or "strict"; otherwise empty."""
    expected: str = ""
    seen: str = ""
    calls: tuple[str, ...] = ()
    """After a failure, the calls that led to it, each with its outcome."""
    lacks: str = ""
    """After a skip, the capability that the driver lacks: "writes" if it is read-only."""
    seconds: float = 0

    def __str__(self) -> str:
        lines = [f"{self.outcome.upper()} {_title(self)}", f"  rule:     {self.rule}"]
        if self.outcome == "skipped":
            lines.append(f"  reason:   {reason(self.lacks)}")
        if self.outcome == "failed":
            lines += [f"  expected: {self.expected}", f"  seen:     {self.seen}"]
        if self.calls:
            earlier = len(self.calls) - _CALLS_SHOWN
            lines.append(f"  calls, after {earlier} earlier ones:" if earlier > 0 else "  calls:")
            lines += [f"    {call}" for call in self.calls[-_CALLS_SHOWN:]]
        return "\n".join(lines)


@dataclass(frozen=True, kw_only=True, repr=False)
class Report:
    """Every result of a run. ``str`` gives the failures, the skipped cases and the totals."""

    uri: str
    capabilities: Capabilities | None
    """None if the driver did not start."""
    seed: int
    results: tuple[Result, ...]

    @property
    def passed(self) -> bool:
        """Whether no case failed, and at least one ran."""
        return not self.failures and len(self.skipped) < len(self.results)

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.outcome == "failed"]

    @property
    def skipped(self) -> list[Result]:
        return [result for result in self.results if result.outcome == "skipped"]

    def to_json(self) -> str:
        """One object: ``passed``, ``counts``, and the fields of the report and its results."""
        fields = {"passed": self.passed, "counts": self._counts(), **dataclasses.asdict(self)}
        return json.dumps(fields, indent=2)

    def to_junit(self) -> str:
        """JUnit XML, with a test case for each result."""
        suites = ElementTree.Element("testsuites")
        suite = ElementTree.SubElement(
            suites,
            "testsuite",
            name=f"tfvfs conformance {self.uri}",
            tests=str(len(self.results)),
            failures=str(len(self.failures)),
            errors="0",
            skipped=str(len(self.skipped)),
            time=f"{sum(result.seconds for result in self.results):.3f}",
        )
        for result in self.results:
            group = result.case.partition("/")[0]
            names = {"classname": f"tfvfs.conformance.{group}", "name": _title(result)}
            case = ElementTree.SubElement(suite, "testcase", names, time=f"{result.seconds:.3f}")
            if result.outcome == "failed":
                ElementTree.SubElement(case, "failure", message=result.rule).text = str(result)
            elif result.outcome == "skipped":
                ElementTree.SubElement(case, "skipped", message=reason(result.lacks))
        ElementTree.indent(suites)
        text = ElementTree.tostring(suites, encoding="unicode")
        return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text) + "\n"

    def __bool__(self) -> bool:
        # Otherwise `assert run(...)` would hold for every driver.
        return self.passed

    def __str__(self) -> str:
        return "\n\n".join([*map(str, self.failures), *self._skips(), self._totals()])

    def __repr__(self) -> str:
        return f"<Report {self._totals()}>"

    def _counts(self) -> dict[str, int]:
        counts = collections.Counter(result.outcome for result in self.results)
        return {
            "passed": counts["passed"],
            "failed": counts["failed"],
            "skipped": counts["skipped"],
        }

    def _totals(self) -> str:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in self._counts().items())
        return f"{'PASSED' if self.passed else 'FAILED'} {self.uri}: {counts}"

    def _skips(self) -> Iterator[str]:
        for lacks in sorted({result.lacks for result in self.skipped}):
            names = dict.fromkeys(result.case for result in self.skipped if result.lacks == lacks)
            yield "\n  ".join([f"SKIPPED because {reason(lacks)}:", *names])


def _title(result: Result) -> str:
    return f"{result.case} [{result.mode}]" if result.mode else result.case


def reason(lacks: str) -> str:
    return "the driver is read-only" if lacks == "writes" else f"{lacks} is not declared"
