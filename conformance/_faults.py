"""A client whose calls to the driver under test fail on demand, as no real store can be made to."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from tfvfs._system import paths
from tfvfs.conformance._trial import Trial
from tfvfs.filesystems import Capabilities, Reader
from tfvfs.filesystems._internal import Backend, Layer, Opening, Unfolded
from tfvfs.plugins import Env
from tfvfs.status import Code, StatusError, UnimplementedError, error_class

T = TypeVar("T")

SCHEME = "tfvfs-faulty"

Trigger = Callable[[str, str], bool]
"""Whether a call fails, from its label, as ``Layer.around`` has it, and its path."""


class _FaultLayer(Layer):
    def __init__(self, inner: Backend, code: Code, trigger: Trigger) -> None:
        super().__init__(inner)
        self._code = code
        self._trigger = trigger

    def around(
        self, label: str, path: str, call: Callable[[], T], changes: Sequence[str] = ()
    ) -> T:
        if self._trigger(label, path):
            raise error_class(self._code)("a failure that the conformance suite injected")
        return call()

    def open(self, path: str, options: Opening) -> Reader:
        handle = self.around("read", path, lambda: self.inner.open(path, options))
        return _FailingReader(self, path, handle)

    def delete_many(self, paths: Sequence[str]) -> Mapping[str, StatusError]:
        raise UnimplementedError("each file is deleted by a call of its own, so that one can fail")


class _Unretried(Unfolded):
    """Each failure is to reach the caller at once."""

    @property
    def capabilities(self) -> Capabilities:  # type: ignore[override]
        return dataclasses.replace(super().capabilities, local=True)


class _FailingReader(Reader):
    def __init__(self, layer: Layer, path: str, inner: Reader) -> None:
        self._layer, self._path, self._inner, self.stat = layer, path, inner, inner.stat

    def read_into(self, offset: int, view: memoryview) -> int:
        return self._layer.around("read", self._path, lambda: self._inner.read_into(offset, view))

    def close(self) -> None:
        self._inner.close()


class Faulty:
    """``env`` serves a trial's folder under another scheme, at ``uri(name)``."""

    def __init__(self, trial: Trial, code: Code, trigger: Trigger) -> None:
        env = Env(options={SCHEME: {"strict": trial.strict}})
        layer = _FaultLayer(trial.backend, code, trigger)
        env.register(SCHEME, _Unretried(lambda path: layer))
        self.env = trial.journal.watch(env, f"env_with_{code.name}")
        self._folder = f"{SCHEME}://{paths.split_uri(trial.folder)[1]}"
        trial.journal.abbreviate(self._folder, "<folder>")

    def uri(self, name: str) -> str:
        return f"{self._folder}/{name}"
