"""What a run found, as values, text, JSON and JUnit XML."""

import collections
import dataclasses
import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from xml.etree import ElementTree

from tfvfs.conformance._evidence import Evidence
from tfvfs.conformance._result import CUTS, Result, reason, title
from tfvfs.filesystems import Capabilities

_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
_WIDTH = 100
_ONE_ON_A_LINE = 12


@dataclass(frozen=True, kw_only=True, repr=False)
class Report:
    """Every result of a run. ``str`` gives the failures, and then the ``summary``.

    ``capabilities`` is None if the driver did not start, and ``methods`` are the optional ones that
    it has. ``left_out`` names each case that the run's settings left out, with the reason.
    ``versions`` has those of "tfvfs", "python" and the "plugin", and the name of the "driver".
    ``finished`` is false in a report from the middle of a run.
    """

    uri: str
    capabilities: Capabilities | None
    seed: int
    results: tuple[Result, ...]
    left_out: tuple[tuple[str, str], ...] = ()
    date: str = ""
    versions: Mapping[str, str] = field(default_factory=dict, hash=False)
    methods: tuple[str, ...] = ()
    thorough: bool = False
    finished: bool = True

    @property
    def passed(self) -> bool:
        """Whether the run has finished, no case failed, and at least one ran."""
        return self.finished and not self.failures and len(self.skipped) < len(self.results)

    @property
    def whole(self) -> bool:
        """Whether no case was left out by ``only``, by ``skip`` or by an early end."""
        return self.finished and not any(why in CUTS for _, why in self.left_out)

    @property
    def proven(self) -> list[str]:
        """The capabilities and optional methods of the driver's whose cases all passed."""
        return [name for name, doubt in self._evidence().claims().items() if not doubt]

    @property
    def not_proven(self) -> dict[str, str]:
        """Each other capability and optional method, with the reason."""
        return {name: doubt for name, doubt in self._evidence().claims().items() if doubt}

    @property
    def safety(self) -> dict[str, str]:
        """For each use of the store, such as "Several writers", whether it is safe, or why not."""
        return self._evidence().uses()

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

    def summary(self) -> str:
        """The text without the failures: what was not run, what was proven, and what is safe."""
        facts = [_filled(f"{name}: ", text) for name, text in self._facts().items()]
        safety = [_filled(f"  {use}: ", text) for use, text in self.safety.items()]
        verdict = [self._totals(), "On this store:", *safety]
        return "\n\n".join([*self._not_run(), "\n".join(facts), "\n".join(verdict)])

    def to_json(self) -> str:
        """One object: ``counts``, and the members of the report and of its results."""
        names = ("passed", "whole", "proven", "not_proven", "safety")
        found = {name: getattr(self, name) for name in names} | {"counts": self._counts()}
        found |= dataclasses.asdict(self) | {"left_out": dict(self.left_out)}
        return json.dumps(found, indent=2)

    def to_junit(self) -> str:
        """JUnit XML, with a test case for each result, and a skipped one for each left out. A run
        that has not finished has an error too."""
        suites = ElementTree.Element("testsuites")
        errors = 0 if self.finished else 1
        suite = ElementTree.SubElement(
            suites,
            "testsuite",
            name=f"tfvfs conformance {self.uri}" + ("" if self.whole else " (partial)"),
            tests=str(len(self.results) + len(self.left_out) + errors),
            failures=str(len(self.failures)),
            errors=str(errors),
            skipped=str(len(self.skipped) + len(self.expected_failures) + len(self.left_out)),
            time=f"{sum(result.seconds for result in self.results):.3f}",
            timestamp=self.date.removesuffix("+00:00"),
        )
        properties = ElementTree.SubElement(suite, "properties")
        for name, value in (self._facts() | {"verdict": self._totals()} | self.safety).items():
            ElementTree.SubElement(properties, "property", name=name, value=value)
        if not self.finished:
            unfinished = _test_case(suite, "suite/finished", 0)
            ElementTree.SubElement(unfinished, "error", message="the run has not finished")
        for result in self.results:
            case = _test_case(suite, title(result), result.seconds)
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
        return "\n\n".join([*map(str, self.expected_failures + self.failures), self.summary()])

    def __repr__(self) -> str:
        return f"<Report {self._totals()}>"

    def _evidence(self) -> Evidence:
        return Evidence(self.results, dict(self.left_out), self.capabilities, self.methods)

    def _facts(self) -> dict[str, str]:
        depth = "thorough" if self.thorough else "plain"
        facts = {**self.versions, "date": self.date, "seed": str(self.seed), "depth": depth}
        facts["proven"] = ", ".join(self.proven) or "nothing"
        doubts = self.not_proven
        for why in dict.fromkeys(doubts.values()):
            facts[f"not proven ({why})"] = ", ".join(n for n in doubts if doubts[n] == why)
        return facts

    def _counts(self) -> dict[str, int]:
        counts = collections.Counter(result.outcome for result in self.results)
        usual = {outcome: counts[outcome] for outcome in ("passed", "failed", "skipped")}
        return usual | dict(counts.items())

    def _totals(self) -> str:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in self._counts().items())
        counts = counts.replace("expected_failure", "failed as expected")
        counts += f", {len(self.left_out)} left out" if self.left_out else ""
        if not self.finished:
            return f"STOPPED {self.uri}: {counts}"
        if not self.passed:
            return f"FAILED {self.uri}: {counts}" + ("" if self.failures else "; no case ran")
        return f"{'PASSED' if self.whole else 'PASSED IN PART'} {self.uri}: {counts}"

    def _not_run(self) -> Iterator[str]:
        for lacks in sorted({result.lacks for result in self.skipped}):
            names = dict.fromkeys(result.case for result in self.skipped if result.lacks == lacks)
            yield _listed(f"SKIPPED because {reason(lacks)}:", names)
        for why in dict.fromkeys(why for _, why in self.left_out):
            cases = [name for name, other in self.left_out if other == why]
            yield _listed(f"LEFT OUT because {why}:", cases)


def _filled(start: str, text: str) -> str:
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=start,
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _listed(heading: str, cases: Iterable[str]) -> str:
    names = list(cases)
    if len(names) > _ONE_ON_A_LINE:
        names = textwrap.wrap(" ".join(names), _WIDTH - 2)
    return "\n  ".join([heading, *names])


def _test_case(suite: ElementTree.Element, name: str, seconds: float) -> ElementTree.Element:
    names = {"classname": f"tfvfs.conformance.{name.partition('/')[0]}", "name": name}
    return ElementTree.SubElement(suite, "testcase", names, time=f"{seconds:.3f}")
