"""The outcome of one case, and the reasons for which one does not run."""

from dataclasses import dataclass
from typing import Literal

from tfvfs.filesystems import Capabilities

NOT_CHOSEN = "of --only"
SKIPPED = "of --skip"
STOPPED = "the run ended before them"
NOT_THOROUGH = "the run is not --thorough"
CUTS = (NOT_CHOSEN, SKIPPED, STOPPED)
"""A case that is left out for one of these reasons makes a run partial."""

_CALLS_SHOWN = 20


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of one case. ``str`` gives it as the command prints it.

    ``rule`` is the part of the contract that the case tests, or the one that broke. On an object
    store a case runs twice, with ``mode`` "default" and "strict"; elsewhere that is empty.

    After a failure, ``expected`` and ``seen`` differ, and ``calls`` are those that led to it.
    ``trace`` adds the driver's own calls and replies, indented. ``where`` is the file and line at
    which an exception began, and ``excuse`` the reason that was given with ``expect_failure``.

    After a skip, ``lacks`` is the capability or the optional method that the driver lacks:
    "writes" if it is read-only.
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
            f"{self.outcome.upper().replace('_', ' ')} {title(self)}",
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


def title(result: Result) -> str:
    return f"{result.case} [{result.mode}]" if result.mode else result.case


def reason(lacks: str) -> str:
    if lacks == "writes":
        return "the driver is read-only"
    if lacks == "empty_directories":
        return "the store keeps no empty directories"
    return f"{lacks} is not {'declared' if hasattr(Capabilities, lacks) else 'offered'}"
