"""The one runner of a CopyPlan. What it leaves in the target at any moment can be loaded.

Each file is copied in the version that was listed, and a pointer only after what it names. The
files of one model are replaced by one commit. If the source has moved on, it plans again.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from tfvfs._system import is_plain, layouts, work_through
from tfvfs.filesystems._contract.transfer import FileCopy, Route, Transfer
from tfvfs.filesystems._driver import Access
from tfvfs.filesystems._folders.committing import Outcome
from tfvfs.filesystems._folders.folder import Folder
from tfvfs.filesystems._folders.planning import CopyPlan
from tfvfs.filesystems._folders.prefetching import Prefetch
from tfvfs.filesystems._folders.publication import Publication, Situation
from tfvfs.filesystems._folders.publishing import publish
from tfvfs.filesystems._toolkit import same_version
from tfvfs.status import AbortedError, FailedPreconditionError, StatusError
from tfvfs.status._internal import ABSENT, reworded

Step = tuple[FileCopy, ...]
"""One file, or those of one model."""
Ended = Callable[[Step, StatusError | None], object]
Spread = Callable[[Sequence[Step], Ended], object]

_ROUNDS = 4


class Runner:
    """``spread(steps, ended)`` has other processes give each step to ``Env.run_copy``."""

    hashing = False

    def __init__(
        self,
        route: Route,
        progress: Callable[[int, int], object] | None = None,
        on_error: Callable[[StatusError], object] | None = None,
        spread: Spread | None = None,
    ) -> None:
        self._route, self._spread, self._on_error = route, spread, on_error
        self._progress = progress or (lambda done, total: None)
        self.failures: list[StatusError] = []
        self._settled: set[str] = set()
        """The targets that count as done, whatever became of them."""
        self._copied: dict[str, FileCopy] = {}
        self._failed: set[str] = set()
        self._outdated: set[str] = set()
        """The targets of this round whose source has moved on."""
        self._wanted: set[str] = set()
        self._fetched = Prefetch(route, ())
        self._total, self._has_taken_newer, self._is_last_round = 0, False, False

    # A subclass may override these.

    def has_to_copy(self, file: FileCopy) -> bool:
        done = self._copied.get(file.target)
        return not (done and (not (done.stat and file.stat) or same_version(done.stat, file.stat)))

    def as_it_lies(self, file: FileCopy) -> FileCopy | None:
        """The target of a file that need not be copied, as a commit has to find it."""
        return None

    def is_superfluous(self, uri: str) -> bool:
        return False

    def copied(self, transfer: Transfer, signature: str | None) -> None:
        """It is told of each file that this process has copied."""

    def committed(self, folder: Folder, outcome: Outcome) -> None:
        for name, transfer in outcome.transfers.items():
            self.copied(transfer, outcome.signatures.get(name))

    def make_directory(self, uri: str) -> None:
        self._route(uri).recursively_create_dir(uri)

    def make_private(self, uri: str, limit: Access) -> None:
        Folder(self._route(uri), uri).make_private(limit)

    def further_work(self) -> int:
        return 0

    def begin(self, plan: CopyPlan) -> None:
        """It is called before each round changes anything."""

    # Running.

    def run(self, make_plan: Callable[[], CopyPlan]) -> None:
        for number in range(1, _ROUNDS + 1):
            self._outdated, self._has_taken_newer = set(), False
            self._is_last_round = number == _ROUNDS
            self._round(make_plan())
            # A file that has grown may be a log, or the first sign of a new publication.
            if not (self._outdated or (self._has_taken_newer and number == 1)):
                return

    def raise_first_failure(self) -> None:
        if self.failures and self._on_error is None:
            first, more = self.failures[0], len(self.failures) - 1
            message = f"{first.message} (and {more:,} more failed)" if more else first.message
            raise reworded(first, message, first.filename)

    def fail(self, error: StatusError) -> None:
        self.failures.append(error)
        if self._on_error:
            self._on_error(error)

    def settle(self, target: str) -> None:
        if target not in self._settled:
            self._settled.add(target)
            self._progress(len(self._settled), max(self._total, len(self._settled)))

    def _round(self, plan: CopyPlan) -> None:
        self._total = len(self._settled | {file.target for file in plan.files})
        self._total += self.further_work()
        self._progress(len(self._settled), self._total)
        told = {failure.message for failure in self.failures}
        for refusal in (error for error in plan.refusals if error.message not in told):
            self.fail(refusal)
        self._failed.update(plan.left_out)
        self.begin(plan)
        for uri, limit in plan.private.items():
            self.make_private(uri, limit)
        work_through(self.make_directory, plan.directories, self._made)
        self._wanted = self._compare([f for f in plan.files if f.target not in self._failed])
        stages: dict[tuple[int, int, int], list[Step]] = {}
        for step in self._steps(plan):
            stages.setdefault(max(layouts.stage(file.target) for file in step), []).append(step)
        for stage in sorted(stages):
            steps = [step for step in stages[stage] if not self._holds_back(step)]
            if self._spread and steps:
                self._spread(steps, self._ended)
            else:
                self._fetched = Prefetch(self._route, steps)
                with contextlib.closing(self._fetched):
                    work_through(self.run_step, steps, self._ended)

    def _made(self, directory: str, failure: StatusError | None) -> None:
        if failure is not None:
            self.fail(failure)

    def _compare(self, files: list[FileCopy]) -> set[str]:
        """The targets that have to be written."""
        wanted: set[str] = set()

        def compare(file: FileCopy) -> None:
            if self.has_to_copy(file):
                wanted.add(file.target)

        def ended(file: FileCopy, failure: StatusError | None) -> None:
            if failure is not None:
                self._failed.add(file.target)
                self.fail(failure)
            if file.target not in wanted:
                self.settle(file.target)

        work_through(compare, files, ended)
        return wanted

    def _steps(self, plan: CopyPlan) -> Iterable[Step]:
        singles = {file.target: file for file in plan.files}
        for targets in layouts.models([*singles, *plan.left_out]):
            changing = [singles[target] for target in targets if target in self._wanted]
            missing = next((target for target in targets if target in self._failed), None)
            if missing and any(file.found != "nothing" for file in changing):
                self._wanted -= {*targets}
                cause = f"held back the rest of the model, since {missing} cannot be copied"
                self._ended(tuple(changing), FailedPreconditionError(cause))
            elif not missing and self._needs_a_commit(changing, targets):
                members = (self._member(singles.pop(target)) for target in targets)
                yield tuple(filter(None, members))
        yield from ((file,) for file in singles.values() if file.target in self._wanted)

    def _needs_a_commit(self, changing: list[FileCopy], targets: list[str]) -> bool:
        if any(map(_replaces_a_step, changing)):
            return True
        if len(changing) < 2:  # Weights under a new name may have rivals there.
            adds_weights = (f.found == "nothing" and layouts.weights(f.target) for f in changing)
            return len(targets) > 1 and any(adds_weights)
        # New files can mix only with a rival's. TensorFlow's checksums would show that, and it is
        # not worth sending a whole model through one of many workers.
        is_new = all(file.found == "nothing" for file in changing)
        return not (is_new and (self._spread or all(map(layouts.bundle_prefix, targets))))

    def _member(self, file: FileCopy) -> FileCopy | None:
        # A pointer that stays the same is written again, since it is withdrawn meanwhile.
        if file.target in self._wanted or layouts.heads_a_model(file.target):
            return file
        return self.as_it_lies(file)

    def _holds_back(self, step: Step) -> bool:
        """Whether it has a pointer to something that has not arrived."""
        pointers = [file.target for file in step if layouts.is_pointer(file.target)]
        for missing in (self._failed, self._outdated):
            for name in missing if pointers else ():
                if pointer := next((p for p in pointers if layouts.may_name(p, name)), None):
                    cause = f"held back {pointer}: it may name {name}, which was not copied"
                    kind = FailedPreconditionError if missing is self._failed else AbortedError
                    self._ended(step, kind(cause))
                    return True
        return False

    def _ended(self, step: Step, failure: StatusError | None) -> None:
        targets = [file.target for file in step]
        if isinstance(failure, AbortedError) and not self._is_last_round:
            self._outdated.update(targets)
            return
        if failure is None:
            self._copied |= {file.target: file for file in step if file.source != file.target}
        else:
            self._failed.update(targets)
            self.fail(failure)
        for target in targets:
            self.settle(target)

    def run_step(self, step: Step) -> None:
        files = step
        for _ in step:
            try:
                return self._copy(files)
            except AbortedError:
                # Only what no model needs is taken in a version that was not listed.
                newer = tuple(map(self._newest_if_independent, files))
                if newer == files:
                    raise
                files, self._has_taken_newer = newer, True
        return self._copy(files)

    def _newest_if_independent(self, file: FileCopy) -> FileCopy:
        if file.stat is None or file.source == file.target or layouts.is_of_a_model(file.target):
            return file
        with contextlib.suppress(FileNotFoundError):
            now = self._route(file.source).stat(file.source)
            has_changed = self._is_last_round and not same_version(now, file.stat)
            if has_changed or now.length > file.stat.length:
                return dataclasses.replace(file, stat=None)
        return file

    def _copy(self, files: Step) -> None:
        destination = self._route(files[0].target)
        if len(files) == 1 and not _replaces_a_step(files[0]):
            transfer = Transfer(self._route(files[0].source), destination, files[0], self.hashing)
            transfer.content = self._fetched.take(files[0])
            if transfer.copy() is not None:
                self.copied(transfer, transfer.signature)
            return
        start = layouts.split(files[0].target)[0]
        while not all(file.target.startswith(start) for file in files):
            start = layouts.split(start[:-1])[0]
        named = {file.target[len(start) :]: file for file in files}
        folder = Folder(destination, start or ".")
        earlier = self._left_by_an_earlier_save(named)
        check = functools.partial(self._check, start, named, earlier)
        publication = Publication(files=named, claims=sorted(earlier), check=check)
        self.committed(folder, publish(folder, publication, self._route, self.hashing))

    def _left_by_an_earlier_save(self, named: Mapping[str, FileCopy]) -> set[str]:
        """The files that the target's marker lists, and the source's no longer does."""
        marker = named.get(layouts.STEP_MARKER)
        if marker is None or not _replaces_a_step(marker):
            return set()
        with contextlib.suppress(*ABSENT):
            old, new = (
                {*layouts.files_of_a_step(self._route(uri).read_bytes(uri))}
                for uri in (marker.target, marker.source)
            )
            return {name for name in old - new - named.keys() if is_plain(name, empty_parts=False)}
        return set()

    def _check(
        self, start: str, names: Collection[str], earlier: set[str], situation: Situation
    ) -> list[str]:
        others = {n for n, e in situation.existing.items() if not (n in names or e.is_directory)}
        belonging = (name for name in others if name in earlier or layouts.is_of_a_model(name))
        doomed = {name for name in belonging if self.is_superfluous(start + name)}
        staying = others - doomed
        for name in (*layouts.rival_weights(names, staying), *sorted(earlier & staying)):
            if not layouts.is_found_by_an_index(name):
                raise FailedPreconditionError(
                    f"left out the model for {start}: {name} there is from another save, and could "
                    "be loaded with the new files or in their place; remove it, or sync with delete"
                )
        return sorted(doomed)


def _replaces_a_step(file: FileCopy) -> bool:
    return layouts.split(file.target)[1] == layouts.STEP_MARKER and file.found != "nothing"
