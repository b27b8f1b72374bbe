"""Saving, loading and rotating the steps of one run. Each change is one commit."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from typing import IO, Any

from tfvfs._system import liveness, logger, place_for_options, redact
from tfvfs.filesystems import FileCopy, Publication, Situation
from tfvfs.formats._checkpoint.foreign import others_finished
from tfvfs.formats._paths import join, listed
from tfvfs.formats._searching import FileSearch, settled
from tfvfs.formats._steps import finding
from tfvfs.formats._steps.marker import DCP_DATA, MARKER, Marker, is_a_leftover, read_marker
from tfvfs.formats._steps.structure import Decoder, Encoder
from tfvfs.formats._steps.tensors import StepTensors, find_marker
from tfvfs.plugins import Env
from tfvfs.status import (
    AlreadyExistsError,
    DataLossError,
    FailedPreconditionError,
    NotFoundError,
    StatusError,
)

Files = Mapping[str, Callable[[IO[bytes]], object] | FileCopy]

_SAVERS = {"state": "run.save", "dcp": "torch.distributed.checkpoint", "files": "run.local_path"}
_LOADERS = {"state": "run.load", "dcp": "run.storage_reader", "files": "run.local_path"}


@dataclasses.dataclass(frozen=True)
class Steps:
    uri: str
    keep: int | None
    env: Env

    def folder(self, step: int) -> str:
        return finding.step_folder(self.uri, step)

    # Looking.

    def finished(self) -> list[int]:
        return finding.finished_steps(self.uri, self.env) or self._none()

    def latest(self) -> int | None:
        if (step := finding.latest_step(self.uri, self.env)) is None:
            return max(self._none(), default=None)
        return step

    def _none(self) -> list[int]:
        """Raises where "none" would start a job afresh by mistake."""
        if bucket := FileSearch(self.env).missing_bucket(self.uri):
            cause = f"there is no bucket {bucket}"
            raise NotFoundError(f"cannot tell whether {self.uri} has a step: {cause}")
        # The files of a save that is being cleared away may show once.
        if others_finished(self.uri, self.env) and (others := others_finished(self.uri, self.env)):
            if steps := finding.finished_steps(self.uri, self.env):  # One has just finished.
                return steps
            raise FailedPreconditionError(
                f"{redact(self.uri)} has no step of a Run, but has {listed(others)}, which look "
                "like checkpoints; load one of those, and give the Run a folder of its own"
            )
        return []

    def marker(self, step: int, kind: str | None) -> Marker:
        """NOT_FOUND unless the step is finished, and FAILED_PRECONDITION for another ``kind``."""
        return settled(self.env, lambda files: self._marker(step, kind, files))

    def _marker(self, step: int, kind: str | None, files: FileSearch) -> Marker:
        folder = self.folder(step)
        if (marker := find_marker(folder, files)) is None:
            files.raise_if_denied("a step", folder)
            raise NotFoundError(f"{redact(self.uri)} has no finished step {step}", filename=folder)
        if kind not in (None, marker.kind):
            raise FailedPreconditionError(
                f"{redact(folder)} was saved with {_SAVERS.get(marker.kind)}; read it with "
                f"{_LOADERS.get(marker.kind)}",
                filename=folder,
            )
        return marker

    read_marker = staticmethod(read_marker)

    def lengths_in(self, path: str) -> dict[str, int]:
        """Of the files that a step's copy on this machine should have."""
        with self.env.new_random_access_file(uri := join(path, MARKER)) as file:
            return read_marker(uri, file).files

    def load(self, step: int, other: Callable[[bytes], object]) -> Any:
        # It is read once, so its blocks would only push the data set out of memory.
        config = dataclasses.replace(self.env.cache_config, max_bytes=0)

        def search(files: FileSearch) -> StepTensors:
            return StepTensors(self.folder(step), self._marker(step, "state", files), files)

        tensors = settled(self.env.new_client(config, stats=True), search)
        decoder = Decoder(tensors.read(tensors.marker.checksums), other)
        try:
            return decoder.decode(tensors.marker.state)
        except (KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
            if isinstance(error, StatusError):
                raise
            raise FailedPreconditionError(
                f"cannot rebuild the state of {redact(self.folder(step))}: {error!r}"
            ) from error

    # Saving.

    def prepare(
        self, step: int, state: object, other: Callable[[object], Callable[[], bytes] | None]
    ) -> Callable[[], None]:
        """Copies the state, and gives the call that saves the copy."""
        encoder = Encoder(other)
        structure, snapshot = encoder.encode(state), encoder.snapshot
        snapshot.copy()

        def save() -> None:
            try:
                self.publish(step, "state", snapshot.files(structure))
            finally:
                snapshot.release()

        return save

    @staticmethod
    def marker_text(kind: str, files: dict[str, int], checksums: dict[str, int]) -> bytes:
        return Marker(kind, files, checksums).text()

    def publish(self, step: int, kind: str, files: Files) -> None:
        """Makes the step exactly these files, of which one is its marker."""

        def check(situation: Situation) -> Collection[str]:
            self.refuse_to_replace(step, kind, situation.existing.keys() - files.keys() - {MARKER})
            return situation.existing

        self.refuse_a_link(step)
        self.env.publish(self.folder(step), Publication(files=files, tree="", check=check))
        self.rotate(step)

    def _is_a_link(self, step: int) -> bool:
        """A run may start from a link to a step of another, which is not ours to change."""
        if self.env.capabilities(place_for_options(self.uri)).object_store:
            return False
        with contextlib.suppress(NotFoundError):
            folder = self.folder(step)
            return not self.env.stat_link(folder).is_directory and self.env.is_directory(folder)
        return False

    def refuse_a_link(self, step: int) -> None:
        if self._is_a_link(step):
            raise AlreadyExistsError(f"{redact(self.folder(step))} is a link; remove that first")

    def refuse_to_replace(self, step: int, kind: str, names: Collection[str]) -> None:
        """A save replaces only a step of its own kind, or what such a save has left."""
        folder = self.folder(step)
        if (file := self.env.find_file(uri := join(folder, MARKER), fresh=True)) is not None:
            with file, contextlib.suppress(DataLossError):
                if (old := read_marker(uri, file).kind) != kind:
                    raise AlreadyExistsError(
                        f"{redact(folder)} was saved with {_SAVERS.get(old)}, and this save would "
                        "replace it; put all of a step in one save, or use a second Run",
                        filename=folder,
                    )
        elif others := sorted(name for name in names if not is_a_leftover(name)):
            raise AlreadyExistsError(
                f"{redact(folder)} is no step of a Run, and has {listed(others)}; move that away",
                filename=folder,
            )

    # Rotation.

    def rotate(self, saved: int) -> None:
        """The save has succeeded, so a failure here is only logged. The next one goes on."""
        try:
            self._rotate(saved)
        except StatusError as error:
            logger().warning("step %d is saved, but older ones stay: %s", saved, error)

    def _rotate(self, saved: int) -> None:
        kept, work = 1, []
        for step in (n for n in finding.numbers_in(self.uri, self.env) if n < saved):
            is_surplus = self.keep is not None and kept >= self.keep
            if not finding.is_finished(self.folder(step), self.env):
                work.append(functools.partial(self._tidy, step, is_surplus))
            elif is_surplus:
                work.append(functools.partial(self._delete, step))
            elif self.keep is None:  # The save of that step has looked further.
                break
            else:
                kept += 1
        for call in reversed(work):  # The oldest first, so that no reader falls back to it.
            call()

    def _delete(self, step: int) -> None:
        def everything(situation: Situation) -> Collection[str]:
            return situation.existing if MARKER in situation.existing else ()

        with contextlib.suppress(NotFoundError):  # A rival may have been quicker.
            if self._is_a_link(step):
                return self.env.delete_file(self.folder(step))
            self.env.publish(self.folder(step), Publication(tree="", check=everything))
        self._remove_if_empty(step)

    def _tidy(self, step: int, is_surplus: bool) -> None:
        """Removes what a killed save has left. Ranks that may be alive keep their files, for as
        long as their step would be kept."""

        def is_abandoned(name: str) -> bool:
            found = DCP_DATA.fullmatch(name)
            return found is not None and (is_surplus or liveness.has_ended(found["writer"]))

        def abandoned(situation: Situation) -> list[str]:
            names = situation.existing
            return [] if MARKER in names or ".metadata" in names else [*filter(is_abandoned, names)]

        if self._is_a_link(step):
            return
        with contextlib.suppress(NotFoundError, NotADirectoryError):
            self.env.settle(folder := self.folder(step))
            if any(map(is_abandoned, self.env.get_children(folder))):
                self.env.publish(folder, Publication(tree="", check=abandoned))
        self._remove_if_empty(step)

    def _remove_if_empty(self, step: int) -> None:
        with contextlib.suppress(NotFoundError, FailedPreconditionError):
            self.env.delete_dir(self.folder(step))
