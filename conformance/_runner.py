"""Runs cases in a scratch folder, each under a watchdog, and turns what happens into results."""

import dataclasses
import datetime
import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from tfvfs._system import Uri, paths, redact, scheme_of, uri_text
from tfvfs.conformance._case import LINKS, MAY_WRITE, OTHER_STORE, OUTAGE, THOROUGH, Case
from tfvfs.conformance._cases import CASES
from tfvfs.conformance._claims import offered
from tfvfs.conformance._exported import ExportedTree, only_reads
from tfvfs.conformance._journal import Journal, describe
from tfvfs.conformance._report import Report
from tfvfs.conformance._result import NOT_CHOSEN, NOT_THOROUGH, SKIPPED, STOPPED, Result
from tfvfs.conformance._scratch import Scratch
from tfvfs.conformance._selection import excuses, matching, select
from tfvfs.conformance._target import TIMEOUT, Hooks, Target, load_hooks
from tfvfs.conformance._tracing import origin, traced
from tfvfs.conformance._trial import Lacks, LeftOut, Mismatch, Setting, SetUpFailed, Trial
from tfvfs.conformance._versions import versions
from tfvfs.conformance._watchdog import Hung, supervise
from tfvfs.filesystems import Capabilities, Driver
from tfvfs.plugins import Env, default_env
from tfvfs.plugins._internal import scheme_at
from tfvfs.status import DeadlineExceededError, InvalidArgumentError, UnavailableError

_SET_UP = "Set-up: directories and files can be put in place under the URI."
_CLEAN_UP = "Clean-up: delete_recursively removes the suite's folder."
_ANSWERS = "The store answers; the cases that remain were not run."
_RESTART = "The hook start brings the store back."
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
    thorough: bool = False,
    skip: str | Iterable[str] = (),
    expect_failure: Mapping[str, str] | None = None,
    hooks: Hooks | Uri | None = None,
    exported: bool = False,
    so_far: Callable[[Report], object] | None = None,
) -> Report:
    """Tests the driver of ``uri`` in a new folder under it, which is removed afterwards.

    ``mirror`` is a writable URI or local folder whose files appear at ``uri``. A read-only driver
    needs one, unless ``uri`` holds a tree from ``export`` and ``exported`` is set.

    ``only`` and ``skip`` choose cases by glob patterns, such as ``"freshness/*"``. ``thorough``
    adds the slow and the large ones, and runs races for longer. ``expect_failure`` maps patterns to
    reasons: such a case may fail, and fails the run once it passes. ``hooks`` is a ``Hooks``, or a
    module's name or a ``.py`` file that has its functions.

    A call that is not answered within ``timeout`` seconds fails its case. ``progress`` gets each
    result, and ``so_far`` the report as it then stands, for a run that may be stopped. Whatever
    the driver does wrong is in the report, and is not raised.
    """
    target = Target(
        uri,
        env=env,
        mirror=mirror,
        seed=seed,
        timeout=timeout,
        thorough=thorough,
        skip=skip,
        expect_failure=expect_failure,
        hooks=hooks,
        exported=exported,
    )
    return Runner(target, select(only)).run(fail_fast, progress, so_far)


def _symlink(link: str, target: str) -> None:
    os.symlink(os.path.abspath(paths.split_uri(target)[1]), paths.split_uri(link)[1])


class Runner:
    """One run."""

    def __init__(self, target: Target, cases: Sequence[Case]) -> None:
        if not target.timeout > 0:
            raise InvalidArgumentError(f"timeout must be above 0 seconds, not {target.timeout}")
        self._uri = uri_text(target.uri)
        if not self._uri:
            raise InvalidArgumentError("the URI is empty; name a folder to work under")
        if target.exported and target.mirror is not None:
            raise InvalidArgumentError("an exported tree takes the place of a mirror; give one")
        self._target, self._cases = target, cases
        self._date = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        self._skipped = matching(target.skip)
        self._excuses = excuses(target.expect_failure or {})
        self._hooks = hooks = load_hooks(target.hooks)
        if hooks.make_link is None and scheme_of(self._uri) == "file":
            hooks = dataclasses.replace(hooks, make_link=_symlink)
        if hooks.stop is not None:
            hooks = dataclasses.replace(hooks, stop=self._stop, start=self._start)
        self._setting = Setting(
            env=target.env or default_env(),
            hooks=hooks,
            thorough=target.thorough,
            timeout=target.timeout,
        )
        mirror = None if target.mirror is None else uri_text(target.mirror)
        self._scratch = Scratch(self._uri, mirror)
        self._exported: ExportedTree | None = None
        self._capabilities: Capabilities | None = None
        self._driver: Driver | None = None
        self._versions = versions(None, "")
        self._found: list[Result] = []
        chosen = {case.name for case in cases}
        self._left_out = {c.name: STOPPED if c.name in chosen else NOT_CHOSEN for c in CASES}
        self._numbers = itertools.count()
        self._silences = 0
        self._down = False

    def run(
        self,
        fail_fast: bool = False,
        progress: Callable[[Result], object] | None = None,
        so_far: Callable[[Report], object] | None = None,
    ) -> Report:
        def note(result: Result) -> None:
            self._found.append(result)
            self._left_out.pop(result.case, None)
            if progress is not None:
                progress(result)
            if so_far is not None:
                so_far(self._report(finished=False))

        if so_far is not None:
            so_far(self._report(finished=False))
        try:
            for result in self._results():
                note(result)
                if fail_fast and result.outcome == "failed":
                    break
        finally:
            cleaned = self._attempt("suite/clean_up", _CLEAN_UP, "", self._clean_up)
        if cleaned.outcome == "failed":
            note(cleaned)
        return self._report(finished=True)

    def _report(self, finished: bool) -> Report:
        return Report(
            uri=redact(self._uri),
            capabilities=self._capabilities,
            seed=self._exported.seed if self._exported else self._target.seed,
            results=tuple(self._found),
            left_out=tuple(self._left_out.items()),
            date=self._date,
            versions=self._versions,
            methods=offered(self._driver) if self._driver else (),
            thorough=self._target.thorough,
            finished=finished,
        )

    def _results(self) -> Iterator[Result]:
        ready = self._attempt("suite/set_up", _SET_UP, "", self._set_up)
        if ready.outcome == "failed" or self._capabilities is None:
            yield ready
            return
        modes = ["default", "strict"] if self._capabilities.object_store else [""]
        if self._declared().no_empty_directories:  # There, strict cannot require a parent.
            modes = modes[:1]
        for case in self._cases:
            if why := self._why_left_out(case, self._capabilities):
                self._left_out[case.name] = why
                continue
            try:
                results = [
                    self._case(case, mode)
                    for mode in (modes[:1] if case.once else modes)
                    if self._silences < _SILENCES
                ]
            except LeftOut as left_out:
                self._left_out[case.name] = str(left_out)
                continue
            yield from _excused(results, self._excuses.get(case.name, ""))
            if self._down:  # The case hung, or the hook failed.
                yield self._attempt("suite/start", _RESTART, "", lambda _: self._start())
            if self._silences >= _SILENCES:  # Each further case would wait as long.
                yield Result(
                    case="suite/gave_up",
                    rule=_ANSWERS,
                    outcome="failed",
                    expected="answers from the store",
                    seen=f"{_SILENCES} cases in a row hung or could not reach it",
                )
                return

    def _why_left_out(self, case: Case, capabilities: Capabilities) -> str:
        hooks = self._setting.hooks
        writes = MAY_WRITE in case.needs and not capabilities.read_only
        if case.name in self._skipped:
            return SKIPPED
        if THOROUGH in case.needs and not self._target.thorough:
            return NOT_THOROUGH
        if LINKS in case.needs and hooks.make_link is None:
            return "there is no hook make_link"
        if OUTAGE in case.needs and hooks.stop is None:
            return "there are no hooks stop and start"
        if OTHER_STORE in case.needs and hooks.other_store is None:
            return "there is no hook other_store"
        if self._exported and (writes or not only_reads(case)) and not case.lacks(capabilities):
            return "an exported tree is never changed"
        return ""

    def _stop(self) -> None:
        assert self._hooks.stop is not None
        self._down = True
        self._hooks.stop()

    def _start(self) -> None:
        if self._down and self._hooks.start is not None:
            self._hooks.start()
            self._down = False

    def _client(self, journal: Journal) -> Env:
        def wrap(driver: Driver) -> Driver:
            self._driver = driver
            return traced(journal, driver)

        client = self._setting.env.new_client(strict=False)
        scheme = scheme_at(client, self._uri)
        scheme.wrap, journal.secrets = wrap, scheme.secrets
        return journal.watch(client, "env")

    def _declared(self) -> Capabilities:
        """What the driver promises by now. It may withdraw a promise once it knows its server."""
        self._capabilities = self._setting.env.capabilities(scheme_of(self._uri))
        return self._capabilities

    def _set_up(self, journal: Journal) -> None:
        self._declared()
        client = self._client(journal)
        scheme = scheme_at(client, self._uri)
        scheme.filesystem()
        self._versions = versions(self._driver, scheme.origin)
        if self._target.exported:
            self._exported = ExportedTree.find(client, self._uri)
        else:
            self._scratch.create(client)

    def _clean_up(self, journal: Journal) -> None:
        self._start()
        if self._scratch.started:
            self._scratch.remove(self._client(journal))

    def _case(self, case: Case, mode: str) -> Result:
        def work(journal: Journal) -> None:
            case.body(self._trial(journal, case, mode))

        if not (lacks := case.lacks(self._declared())):
            try:
                result = self._attempt(case.name, case.rule, mode, work, THOROUGH in case.needs)
            except Lacks as method:
                lacks = str(method)
        if lacks := case.lacks(self._declared()) or lacks:
            return Result(case=case.name, rule=case.rule, outcome="skipped", mode=mode, lacks=lacks)
        return result

    def _trial(self, journal: Journal, case: Case, mode: str) -> Trial:
        strict = mode != "default"
        if self._exported:
            return self._exported.trial(self._setting, journal, case, strict)
        name = f"/{next(self._numbers):04}"
        folder, writable = self._scratch.folder + name, self._scratch.writable + name
        mirror = None if writable == folder else writable
        seed = f"{self._target.seed} {case.name} {mode}"
        trial = Trial(self._setting, journal, folder, mirror, strict, seed)
        trial.create("", None)
        return trial

    def _attempt(
        self, name: str, rule: str, mode: str, work: Callable[[Journal], None], large: bool = False
    ) -> Result:
        journal = Journal()
        # The clean-up is one call that removes the files of every case.
        timeout = self._target.timeout * (5 if large or rule is _CLEAN_UP else 1)
        start = time.monotonic()
        error = supervise(lambda: work(journal), journal, timeout)
        seconds = round(time.monotonic() - start, 3)
        if isinstance(error, LeftOut | Lacks):
            raise error
        if isinstance(error, SetUpFailed):
            rule, error = _SET_UP, error.__cause__
        silent = isinstance(error, Hung | UnavailableError | DeadlineExceededError)
        self._silences = self._silences + 1 if silent else 0
        if error is None:
            return Result(case=name, rule=rule, outcome="passed", mode=mode, seconds=seconds)
        if isinstance(error, Mismatch):
            expected, seen = error.expected, error.seen
            where = error.where or origin(error.__cause__, journal)
        elif isinstance(error, Hung):
            expected, seen, where = "an answer", f"none within {timeout:g} s", ""
        else:
            expected, seen, where = "OK", describe(error), origin(error, journal)
        calls = journal.calls()
        return Result(
            case=name,
            rule=rule,
            outcome="failed",
            mode=mode,
            expected=journal.shorten(expected),
            seen=journal.shorten(seen),
            calls=tuple(journal.shorten(str(call)) for call in calls),
            trace=tuple(journal.shorten(line) for call in calls for line in call.lines()),
            where=where,
            seconds=seconds,
        )


def _excused(results: list[Result], excuse: str) -> list[Result]:
    """The results of one case. If it is expected to fail, it has to in at least one mode."""
    if not excuse:
        return results
    if all(result.outcome == "passed" for result in results):
        seen = "that it passes; take it off the expected failures"
        late = dataclasses.replace(results[-1], outcome="failed", expected="a failure", seen=seen)
        return [*results[:-1], dataclasses.replace(late, excuse=excuse)]
    return [
        dataclasses.replace(result, outcome="expected_failure", excuse=excuse)
        if result.outcome == "failed"
        else result
        for result in results
    ]
