"""A client whose calls to the driver under test fail on demand, as no real store can be made to."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from tfvfs._system import paths
from tfvfs.conformance._trial import Trial
from tfvfs.filesystems import Capabilities, Driver, Reader
from tfvfs.filesystems._internal import Layer
from tfvfs.plugins import Env
from tfvfs.status import Code, UnimplementedError, error_class

T = TypeVar("T")

SCHEME = "tfvfs-faulty"

Trigger = Callable[[str, str], bool]
"""Whether a call fails, from the name of the driver's method and its path."""


class _FaultLayer(Layer):
    direct = True

    def __init__(self, inner: Driver, code: Code, trigger: Trigger) -> None:
        super().__init__(inner)
        self._code = code
        self._trigger = trigger

    @property
    def capabilities(self) -> Capabilities:  # type: ignore[override]
        return dataclasses.replace(self.inner.capabilities, cacheable=False)

    def around(self, label: str, path: str, call: Callable[[], T]) -> T:
        if self._trigger(label, path):
            raise error_class(self._code)("a failure that the conformance suite injected")
        return call()

    def open_read(self, path: str) -> Reader | None:
        handle = self.around("read", path, lambda: self.inner.open_read(path))
        return handle and _FailingReader(self, path, handle)

    def delete_keys(self, paths: Sequence[str]) -> Mapping[str, Exception]:
        raise UnimplementedError("each file is deleted by a call of its own, so that one can fail")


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
        env.register(SCHEME, _FaultLayer(trial.driver("")[0], code, trigger))
        self.env = trial.journal.watch(env, f"env_with_{code.name}")
        self._folder = f"{SCHEME}://{paths.split_uri(trial.folder)[1]}"
        trial.journal.abbreviate(self._folder, "<folder>")

    def uri(self, name: str) -> str:
        return f"{self._folder}/{name}"
