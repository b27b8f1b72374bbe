"""Run: the checkpoints of a training job."""

import contextlib
import functools
import operator
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from tfvfs._background import Background
from tfvfs._file_set import FileSet, from_bytes, lazy_bytes
from tfvfs._listing import Choice
from tfvfs._local_path import local_path
from tfvfs._system import Uri, anchored, given, layouts, patterns, redact, without_final_slash
from tfvfs.plugins import Env, default_env
from tfvfs.status import AbortedError, DataLossError, InvalidArgumentError, NotFoundError

_LOADS = 20


class Run:
    """A folder of numbered steps, of which only the finished ones count.

        with tfvfs.Run("s3://bucket/run", keep=3) as run:
            if run.latest() is not None:
                model.load_state_dict(run.load()["model"])
            ...
            run.save(step, {"model": model.state_dict(), "optimizer": optimizer.state_dict()})

    A kill at any moment leaves the previous step as the latest. With ``keep``, each save deletes
    all but that many of the steps up to its own. Saving a step again replaces it, all at once.
    Leaving the block waits for the last save.
    """

    def __init__(self, uri: Uri, keep: int | None = None, *, env: Env | None = None) -> None:
        from tfvfs.formats._internal import Steps  # It needs NumPy.

        if keep is not None and (keep := _whole_number(keep, "keep")) < 1:
            raise InvalidArgumentError("keep must be 1 or more, or None for all")
        self._steps = Steps(anchored(without_final_slash(given(uri))), keep, env or default_env())
        self._background = Background()

    @property
    def uri(self) -> str:
        """The folder. That of a step is ``step-<number>`` in it."""
        return self._steps.uri

    def steps(self) -> list[int]:
        """The finished steps, in ascending order."""
        return self._steps.finished()

    def latest(self) -> int | None:
        """The highest finished step. None means that there is none, so the job may start afresh. A
        denial, an outage, a missing bucket or a folder of other checkpoints is an error."""
        return self._steps.latest()

    def save(self, step: int, state: object) -> None:
        """Copies the state and returns, so the job may change it at once. The upload goes on in the
        background. It first waits for the last save, and raises if that has failed.

        The state is any nest of dicts, lists and tuples, with tensors of PyTorch, JAX and NumPy,
        numbers, text, bytes, None, RNG states and FileSets. Anything else is INVALID_ARGUMENT,
        with its place in the state.
        """
        step = _whole_number(step, "a step")
        prepare = functools.partial(self._steps.prepare, step, state, _content_of)
        self._background.start(redact(self._steps.folder(step)), prepare)

    def wait(self) -> None:
        """Returns once the last ``save`` is finished, or raises what that has raised."""
        self._background.wait()

    def load(self, step: int | None = None) -> Any:
        """The state of a step, or of the latest, with its tensors on the CPU. It runs no stored
        code. NOT_FOUND if there is no such step, and DATA_LOSS if a checksum does not match."""
        self.wait()
        other = functools.partial(from_bytes, env=self._steps.env)
        for _ in range(_LOADS - 1):
            number = self._chosen(step)
            try:
                return self._steps.load(number, other)
            except AbortedError:  # It was replaced or deleted meanwhile.
                continue
            except NotFoundError:
                if step is not None or self.latest() == number:
                    raise
        return self._steps.load(self._chosen(step), other)

    def _chosen(self, step: int | None) -> int:
        if step is None and (step := self.latest()) is None:
            raise NotFoundError(f"{redact(self.uri)} has no finished step", filename=self.uri)
        return _whole_number(step, "a step")

    @contextlib.contextmanager
    def local_path(
        self,
        step: int | None = None,
        mode: str = "r",
        *,
        include: str | Iterable[str] | None = None,
        exclude: str | Iterable[str] | None = None,
    ) -> Iterator[str]:
        """A folder on this machine that stands for a step, during a ``with`` block.

        With "w" it is empty. What a library writes there becomes the step when the block ends
        without an exception. With "r" it is as ``tfvfs.local_path`` gives it, and None stands for
        the latest step.
        """
        self.wait()
        if mode not in ("r", "w"):
            raise InvalidArgumentError(f'local_path takes the mode "r" or "w", not {mode!r}')
        if mode == "w" and not (include is exclude is None):
            raise InvalidArgumentError('include and exclude are for the mode "r"')
        with (
            self._writing(_whole_number(step, "a step"))
            if mode == "w"
            else self._reading(self._chosen(step), include, exclude)
        ) as path:
            yield path

    @contextlib.contextmanager
    def _reading(
        self, step: int, include: str | Iterable[str] | None, exclude: str | Iterable[str] | None
    ) -> Iterator[str]:
        steps, folder = self._steps, self._steps.folder(step)
        marker = steps.marker(step, None)
        include, exclude = (one and patterns.Rules(one).texts for one in (include, exclude))
        choice = Choice(include, exclude)
        with local_path(folder, include=include, exclude=exclude, env=steps.env) as path:
            has_marker = choice.takes(layouts.STEP_MARKER)
            for name, length in (steps.lengths_in(path) if has_marker else marker.files).items():
                file = os.path.join(path, name)
                if choice.takes(name) and not (
                    os.path.isfile(file) and os.path.getsize(file) == length
                ):
                    if not has_marker and steps.marker(step, None) != marker:
                        raise AbortedError(f"{redact(folder)} was saved again; read it again")
                    cause = f"{name} is missing or has another length; load another step"
                    raise DataLossError(f"{redact(folder)} is damaged: {cause}")
            yield path

    @contextlib.contextmanager
    def _writing(self, step: int) -> Iterator[str]:
        steps, folder, names, owner = self._steps, self._steps.folder(step), [], os.getpid()
        with contextlib.suppress(NotFoundError):
            names = [entry.name for entry in steps.env.scan_published(folder)]
        steps.refuse_a_link(step)
        steps.refuse_to_replace(step, "files", names)
        with local_path(f"{folder}/", "w", replace=True, env=steps.env) as path:
            yield path
            if os.getpid() == owner and os.path.isfile(path):  # It becomes the folder's one file.
                os.rename(path, moved := f"{path}.file")
                os.mkdir(path)
                os.rename(moved, os.path.join(path, os.path.basename(path)))
            if os.getpid() == owner and os.path.islink(path):  # The marker must not go there.
                source = os.path.realpath(path)
                os.unlink(path)
                _link_files(source, path)
            if os.getpid() == owner and (lengths := _lengths(path)):
                with contextlib.suppress(FileNotFoundError):  # It may be a copy of another step.
                    os.unlink(os.path.join(path, layouts.STEP_MARKER))
                with open(os.path.join(path, layouts.STEP_MARKER), "xb") as file:
                    file.write(steps.marker_text("files", lengths, {}))
        if os.getpid() == owner:
            steps.rotate(step)

    def storage_writer(self, step: int) -> Any:
        """For ``save`` and ``async_save`` of torch.distributed.checkpoint, on every rank. The step
        is finished once all ranks have written their parts."""
        from tfvfs._dcp.writing import StepWriter

        self.wait()
        return StepWriter(self._steps, _whole_number(step, "a step"))

    def storage_reader(self, step: int | None = None) -> Any:
        """For ``load`` of torch.distributed.checkpoint, on every rank, of a step or the latest."""
        from tfvfs._dcp.reading import Reader

        self.wait()
        self._steps.marker(step := self._chosen(step), "dcp")
        return Reader(self._steps.folder(step), self._steps.env, self._steps)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            self.wait()
        except Exception as failure:
            if error is None or isinstance(error, SystemExit):
                raise
            error.add_note(f"the last save has failed too: {failure}")

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), env=self._steps.env), (self.uri, self._steps.keep)

    def __repr__(self) -> str:
        return f"<Run {redact(self.uri)!r}>"


def _whole_number(value: Any, what: str) -> int:
    with contextlib.suppress(TypeError):
        if not isinstance(value, bool) and 0 <= (number := operator.index(value)) < 1 << 63:
            return number
    raise InvalidArgumentError(f"{what} must be a whole number, 0 or more, not {value!r}")


def _content_of(value: object) -> Callable[[], bytes] | None:
    return lazy_bytes(value) if isinstance(value, FileSet) else None


def _link_files(source: str, target: str) -> None:
    os.mkdir(target, os.stat(source).st_mode | 0o700)
    for name in os.listdir(source):
        inner, link = os.path.join(source, name), os.path.join(target, name)
        is_folder = os.path.isdir(inner) and not os.path.islink(inner)
        (_link_files if is_folder else os.symlink)(inner, link)


def _lengths(top: str) -> dict[str, int]:
    paths = (os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names)
    found = {os.path.relpath(p, top): os.path.getsize(p) for p in paths if os.path.isfile(p)}
    ours = [name for name in found if name == layouts.STEP_MARKER or layouts.is_ours(name)]
    return {name: found[name] for name in sorted(found.keys() - ours)}
