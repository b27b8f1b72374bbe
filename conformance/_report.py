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
    """The outcome of one case. ``str`` gives it as the command prints it.

    ``rule`` is the part of the contract that the case tests, or the one that broke. On an object
    store a case runs twice, with ``mode`` "default" and "strict"; elsewhere that is empty.

    After a failure, ``expected`` and ``seen`` differ, and ``calls`` are those that led to it.
    ``trace`` adds the driver's own calls and replies, indented. ``where`` is the file and line at
    which an exception began, and ``excuse`` the reason that was given with ``expect_failure``.

    After a skip, ``lacks`` is the capability that the driver lacks: "writes" if it is read-only.
    """

    case: str
    rule: str
    outcome: Literal["passed", "failed", "skipped", "expected_failure"]
    mode: str = ""
    expected: str = ""
    seen: str = ""
    calls: tuple[str, ...] = ()
    lacks: str = ""
    seconds: float = 0
    trace: tuple[str, ...] = ()
    where: str = ""
    excuse: str = ""

    def __str__(self) -> str:
        lines = [
            f"{self.outcome.upper().replace('_', ' ')} {_title(self)}",
            f"  rule:     {self.rule}",
        ]
        if self.outcome == "skipped":
            lines.append(f"  reason:   {reason(self.lacks)}")
        if self.excuse:
            lines.append(f"  excuse:   {self.excuse}")
        if self.outcome in ("failed", "expected_failure"):
            lines += [f"  expected: {self.expected}", f"  seen:     {self.seen}"]
        if self.where:
            lines.append(f"  raised:   {self.where}")
        if self.calls and self.outcome != "expected_failure":
            trace = self.trace or self.calls
            starts = [index for index, line in enumerate(trace) if not line.startswith(" ")]
            earlier = max(len(starts) - _CALLS_SHOWN, 0)
            lines.append(f"  calls, after {earlier} earlier ones:" if earlier else "  calls:")
            lines += [f"    {line}" for line in trace[starts[earlier] :]]
        return "\n".join(lines)


@dataclass(frozen=True, kw_only=True, repr=False)
class Report:
    """Every result of a run. ``str`` gives the failures, what was not run, and the totals.

    ``capabilities`` is None if the driver did not start. ``left_out`` names each case that the
    run's settings left out, with the reason.
    """

    uri: str
    capabilities: Capabilities | None
    seed: int
    results: tuple[Result, ...]
    left_out: tuple[tuple[str, str], ...] = ()

    @property
    def passed(self) -> bool:
        """Whether no case failed, and at least one ran."""
        return not self.failures and len(self.skipped) < len(self.results)

    @property
    def failures(self) -> list[Result]:
        """The results that make the run fail."""
        return [result for result in self.results if result.outcome == "failed"]

    @property
    def skipped(self) -> list[Result]:
        """The results of cases that need a capability which the driver lacks."""
        return [result for result in self.results if result.outcome == "skipped"]

    @property
    def expected_failures(self) -> list[Result]:
        """The results that failed, and that ``expect_failure`` excuses."""
        return [result for result in self.results if result.outcome == "expected_failure"]

    def to_json(self) -> str:
        """One object: ``passed``, ``counts``, and the fields of the report and its results."""
        fields = {"passed": self.passed, "counts": self._counts(), **dataclasses.asdict(self)}
        return json.dumps(fields | {"left_out": dict(self.left_out)}, indent=2)

    def to_junit(self) -> str:
        """JUnit XML, with a test case for each result, and a skipped one for each left out."""
        suites = ElementTree.Element("testsuites")
        suite = ElementTree.SubElement(
            suites,
            "testsuite",
            name=f"tfvfs conformance {self.uri}",
            tests=str(len(self.results) + len(self.left_out)),
            failures=str(len(self.failures)),
            errors="0",
            skipped=str(len(self.skipped) + len(self.expected_failures) + len(self.left_out)),
            time=f"{sum(result.seconds for result in self.results):.3f}",
        )
        for result in self.results:
            case = _test_case(suite, _title(result), result.seconds)
            if result.outcome == "failed":
                ElementTree.SubElement(case, "failure", message=result.rule).text = str(result)
            elif result.outcome == "skipped":
                ElementTree.SubElement(case, "skipped", message=reason(result.lacks))
            elif result.outcome == "expected_failure":
                message = f"expected to fail: {result.excuse}"
                ElementTree.SubElement(case, "skipped", message=message).text = str(result)
        for name, why in self.left_out:
            ElementTree.SubElement(_test_case(suite, name, 0), "skipped", message=why)
        ElementTree.indent(suites)
        text = ElementTree.tostring(suites, encoding="unicode")
        return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text) + "\n"

    def __bool__(self) -> bool:
        # Otherwise `assert run(...)` would hold for every driver.
        return self.passed

    def __str__(self) -> str:
        return "\n\n".join(
            [*map(str, self.expected_failures + self.failures), *self._not_run(), self._totals()]
        )

    def __repr__(self) -> str:
        return f"<Report {self._totals()}>"

    def _counts(self) -> dict[str, int]:
        counts = collections.Counter(result.outcome for result in self.results)
        usual = {outcome: counts[outcome] for outcome in ("passed", "failed", "skipped")}
        return usual | dict(counts.items())

    def _totals(self) -> str:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in self._counts().items())
        counts = counts.replace("expected_failure", "failed as expected")
        counts += f", {len(self.left_out)} left out" if self.left_out else ""
        counts += "" if self.passed or self.failures else "; no case ran"
        return f"{'PASSED' if self.passed else 'FAILED'} {self.uri}: {counts}"

    def _not_run(self) -> Iterator[str]:
        for lacks in sorted({result.lacks for result in self.skipped}):
            names = dict.fromkeys(result.case for result in self.skipped if result.lacks == lacks)
            yield "\n  ".join([f"SKIPPED because {reason(lacks)}:", *names])
        for why in dict.fromkeys(why for _, why in self.left_out):
            cases = [name for name, other in self.left_out if other == why]
            yield "\n  ".join([f"LEFT OUT because {why}:", *cases])


def _test_case(suite: ElementTree.Element, name: str, seconds: float) -> ElementTree.Element:
    names = {"classname": f"tfvfs.conformance.{name.partition('/')[0]}", "name": name}
    return ElementTree.SubElement(suite, "testcase", names, time=f"{seconds:.3f}")


def _title(result: Result) -> str:
    return f"{result.case} [{result.mode}]" if result.mode else result.case


def reason(lacks: str) -> str:
    return "the driver is read-only" if lacks == "writes" else f"{lacks} is not declared"
