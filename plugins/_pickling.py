"""How an Env is pickled: as the steps that set it up, never as what it cached or looked up."""

import collections
import importlib
import os
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from tfvfs._system import scheme_name
from tfvfs.cache import CacheConfig
from tfvfs.filesystems import Driver
from tfvfs.plugins import _discovery
from tfvfs.plugins._config import Config, inheriting
from tfvfs.status import InvalidArgumentError

# A worker unpickles the same Env for every task, and should keep one cache for them all.
_known: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()
_recent: "collections.deque[Any]" = collections.deque(maxlen=4)


@dataclass
class SetupSteps:
    cache: CacheConfig | None
    options: Mapping[str, Mapping[str, object]]
    config: Config
    steps: list[tuple[Any, ...]] = field(default_factory=list)
    token: str = ""
    """Stands for these steps in every process. A new step clears it."""

    def note(self, *step: Any) -> None:
        if step[0] == "configure":  # Only the last value of an option counts.
            self.steps = [old for old in self.steps if old[:3] != step[:3]]
        self.steps.append(step)
        self.token = ""

    def identify(self, env: Any) -> str:
        self.token = self.token or os.urandom(16).hex()
        _known[self.token] = env
        return self.token

    def repeated(self, new: Callable[..., Any], borrow: Callable[[Any, str], None]) -> Any:
        """Another Env in this process that has been through the same steps. ``borrow(env, scheme)``
        gives it a driver that was registered as an object, which the first Env still owns."""
        with inheriting(self.config):
            env = new(self.cache, self.options)
        for kind, *arguments in self.steps:
            if kind == "configure":
                env.set_configuration(*arguments)
            elif kind == "mount":
                env.mount(*arguments[:2], **arguments[2])
            elif kind == "register" and isinstance(arguments[1], Driver):
                borrow(env, scheme_name(arguments[0]))
                env._setup.note(kind, *arguments)
            else:
                (env.register if kind == "register" else env.load_plugin)(*arguments, replace=True)
        return env

    def packed(self, env: Any) -> tuple[Any, ...]:
        steps = list(map(_pack, self.steps))
        return type(env), self.identify(env), self.cache, self.options, self.config, steps


def _pack(step: tuple[Any, ...]) -> tuple[Any, ...]:
    if step[0] == "plugin":
        module: ModuleType = step[1]
        return "plugin", module.__name__, getattr(module, _discovery.SOURCE, None)
    if step[0] != "register":
        return step
    try:  # cloudpickle also takes a class that was defined in a script.
        dumps = importlib.import_module("cloudpickle").dumps
    except ImportError:
        dumps = importlib.import_module("pickle").dumps
    try:
        return "register", step[1], dumps(step[2])
    except Exception as error:
        raise InvalidArgumentError(
            f"the driver for {step[1]}:// cannot be pickled ({error}); register its class, and "
            "pass its settings as options"
        ) from error


def unpack(
    new: Callable[..., Any],
    token: str,
    cache: Any,
    options: Any,
    config: Config,
    steps: list[tuple[Any, ...]],
) -> Any:
    import pickle

    env = _known.get(token)
    if env is not None and env._setup.token == token and not env.closed:
        return env
    with inheriting(config):
        env = new(cache, options)
    for kind, name, *rest in steps:
        if kind == "configure":
            env.set_configuration(name, *rest)
        elif kind == "mount":
            env.mount(name, rest[0], **rest[1])
        elif kind == "register":
            env.register(name, pickle.loads(rest[0]), replace=True)
        else:
            env.load_plugin(
                _discovery.run_source(name, *rest[0]) if rest[0] else name, replace=True
            )
    env._setup.token = token
    _known[token] = env
    _recent.append(env)
    return env
