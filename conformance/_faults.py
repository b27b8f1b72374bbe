"""A client whose calls to the driver under test fail on demand, as no real store can be made to."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from tfvfs._system import paths
from tfvfs.conformance._trial import Trial
from tfvfs.filesystems import Driver
from tfvfs.filesystems._layers.layer import Layer
from tfvfs.plugins import Env
from tfvfs.status import Code, UnimplementedError, error_class

T = TypeVar("T")

SCHEME = "tfvfs-faulty"

Trigger = Callable[[str, str], bool]
"""Whether a call fails, from the name of the driver's method and its path."""


class _FaultLayer(Layer):
    _direct = True

    def __init__(self, inner: Driver, code: Code, trigger: Trigger) -> None:
        super().__init__(inner)
        self.capabilities = dataclasses.replace(inner.capabilities, cacheable=False)
        self._code = code
        self._trigger = trigger

    def _call(self, name: str, method: Callable[..., T], *arguments: Any) -> T:
        if self._trigger(name, arguments[0]):
            raise error_class(self._code)("a failure that the conformance suite injected")
        return method(*arguments)

    def list_keys(self, path: str) -> Iterable[str]:
        raise UnimplementedError("each file is deleted by a call of its own, so that one can fail")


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
