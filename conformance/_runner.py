"""Runs cases in a scratch folder, each under a watchdog, and turns what happens into results."""

import fnmatch
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from tfvfs._system import Uri, redact, scheme_of, uri_text
from tfvfs.conformance._case import Case
from tfvfs.conformance._cases import CASES
from tfvfs.conformance._journal import Journal, describe
from tfvfs.conformance._report import Report, Result
from tfvfs.conformance._scratch import Scratch
from tfvfs.conformance._trial import Mismatch, SetUpFailed, Trial
from tfvfs.conformance._watchdog import Hung, supervise
from tfvfs.filesystems import Capabilities
from tfvfs.plugins import Env, default_env
from tfvfs.status import DeadlineExceededError, InvalidArgumentError, UnavailableError

TIMEOUT = 60.0

_SET_UP = "Set-up: directories and files can be put in place under the URI."
_CLEAN_UP = "Clean-up: delete_recursively removes the suite's folder."
_ANSWERS = "The store answers; the cases that remain were not run."
_SILENCES = 3


def run(
    uri: Uri,
    *,
    env: Env | None = None,
    mirror: Uri | None = None,
    only: str | Iterable[str] = (),
    fail_fast: bool = False,
    seed: int = 0,
    timeout: float = TIMEOUT,
    progress: Callable[[Result], object] | None = None,
) -> Report:
    """Tests the driver of ``uri`` in a new folder under it, which is removed afterwards.

    ``mirror`` is a writable URI or local folder whose files appear at ``uri``; a read-only driver
    needs one. ``only`` selects cases by glob patterns, such as ``"freshness/*"``. A call that is
    not answered within ``timeout`` seconds fails its case. ``progress`` gets each result.

    Whatever the driver does wrong is in the report, and is not raised.
    """
    runner = Runner(uri, env, mirror, seed, timeout)
    return runner.run(_select([only] if isinstance(only, str) else list(only)), fail_fast, progress)


def _select(patterns: Sequence[str]) -> Sequence[Case]:
    names = [case.name for case in CASES]
    chosen: set[str] = set()
    for pattern in patterns:
        if not (matches := fnmatch.filter(names, pattern)):
            groups = ", ".join(dict.fromkeys(name.partition("/")[0] + "/*" for name in names))
            raise InvalidArgumentError(f"no case matches {pattern!r}; the groups are {groups}")
        chosen.update(matches)
    return [case for case in CASES if case.name in chosen or not patterns]


class Runner:
    """One run."""

    def __init__(
        self, uri: Uri, env: Env | None, mirror: Uri | None, seed: int, timeout: float
    ) -> None:
        if not timeout > 0:
            raise InvalidArgumentError(f"timeout must be above 0 seconds, not {timeout}")
        self._uri = uri_text(uri)
        if not self._uri:
            raise InvalidArgumentError("the URI is empty; name a folder to work under")
        self._env = env or default_env()
        self._scratch = Scratch(self._uri, None if mirror is None else uri_text(mirror))
        self._seed = seed
        self._timeout = timeout
        self._capabilities: Capabilities | None = None
        self._numbers = itertools.count()
        self._silences = 0

    def run(
        self,
        cases: Sequence[Case],
        fail_fast: bool = False,
        progress: Callable[[Result], object] | None = None,
    ) -> Report:
        results = []

        def note(result: Result) -> None:
            results.append(result)
            if progress is not None:
                progress(result)

        try:
            for result in self._results(cases):
                note(result)
                if fail_fast and result.outcome == "failed":
                    break
        finally:
            cleaned = self._attempt("suite/clean_up", _CLEAN_UP, "", self._clean_up)
        if cleaned.outcome == "failed":
            note(cleaned)
        return Report(
            uri=redact(self._uri),
            capabilities=self._capabilities,
            seed=self._seed,
            results=tuple(results),
        )

    def _results(self, cases: Sequence[Case]) -> Iterator[Result]:
        ready = self._attempt("suite/set_up", _SET_UP, "", self._set_up)
        if ready.outcome == "failed" or self._capabilities is None:
            yield ready
            return
        modes = ["default", "strict"] if self._capabilities.object_store else [""]
        for case in cases:
            for mode in modes[:1] if case.once else modes:
                if self._silences >= _SILENCES:  # Each further case would wait as long.
                    seen = f"{_SILENCES} cases in a row hung or could not reach it"
                    yield Result(
                        case="suite/gave_up",
                        rule=_ANSWERS,
                        outcome="failed",
                        expected="answers from the store",
                        seen=seen,
                    )
                    return
                yield self._case(case, mode, case.lacks(self._capabilities))

    def _client(self, journal: Journal) -> Env:
        return journal.watch(self._env.new_client(strict=False), "env")

    def _set_up(self, journal: Journal) -> None:
        env = self._client(journal)
        self._capabilities = env.capabilities(scheme_of(self._scratch.folder))
        self._scratch.create(env)

    def _clean_up(self, journal: Journal) -> None:
        if self._scratch.started:
            self._scratch.remove(self._client(journal))

    def _case(self, case: Case, mode: str, lacks: str) -> Result:
        if lacks:
            return Result(case=case.name, rule=case.rule, outcome="skipped", mode=mode, lacks=lacks)
        name = f"/{next(self._numbers):04}"
        folder, writable = self._scratch.folder + name, self._scratch.writable + name

        def work(journal: Journal) -> None:
            mirror = None if writable == folder else writable
            seed = f"{self._seed} {case.name} {mode}"
            trial = Trial(self._env, journal, folder, mirror, mode != "default", seed)
            trial.create("", None)
            case.body(trial)

        return self._attempt(case.name, case.rule, mode, work)

    def _attempt(self, name: str, rule: str, mode: str, work: Callable[[Journal], None]) -> Result:
        journal = Journal()
        # The clean-up is one call that removes the files of every case.
        timeout = self._timeout * (5 if rule is _CLEAN_UP else 1)
        start = time.monotonic()
        error = supervise(lambda: work(journal), journal, timeout)
        seconds = round(time.monotonic() - start, 3)
        if isinstance(error, SetUpFailed):
            rule, error = _SET_UP, error.__cause__
        silent = isinstance(error, Hung | UnavailableError | DeadlineExceededError)
        self._silences = self._silences + 1 if silent else 0
        if error is None:
            return Result(case=name, rule=rule, outcome="passed", mode=mode, seconds=seconds)
        if isinstance(error, Mismatch):
            expected, seen = error.expected, error.seen
        elif isinstance(error, Hung):
            expected, seen = "an answer", f"none within {timeout:g} s"
        else:
            expected, seen = "OK", describe(error)
        return Result(
            case=name,
            rule=rule,
            outcome="failed",
            mode=mode,
            expected=journal.shorten(expected),
            seen=journal.shorten(seen),
            calls=journal.calls(),
            seconds=seconds,
        )
