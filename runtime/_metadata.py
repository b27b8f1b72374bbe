"""Where the time of a run went."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class OpTiming:
    """One execution of one node. A call or a loop includes the nodes inside it."""

    step_id: int
    node: str
    op: str
    start: float
    """By ``time.perf_counter``."""
    seconds: float


@dataclass
class RunMetadata:
    """Filled in by each op or run that is given it. A step is one such op or run."""

    step_ids: list[int] = field(default_factory=list)
    timings: list[OpTiming] = field(default_factory=list)
