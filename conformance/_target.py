"""What is tested, and how: the settings that Python, the command and pytest share."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, fields

from tfvfs._system import Uri
from tfvfs.plugins import Env
from tfvfs.plugins._internal import import_plugin
from tfvfs.status import InvalidArgumentError

TIMEOUT = 60.0


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """Functions that do to a store what no operation can: ``make_link(link, target)`` makes a
    symbolic link, ``stop()`` and ``start()`` make an outage, and ``other_store()`` gives the
    options for a second store. A case is left out without the hook that it needs."""

    make_link: Callable[[str, str], object] | None = None
    """``make_link(link, target)`` makes a symbolic link. Both are URIs; the target may be
    missing."""
    stop: Callable[[], object] | None = None
    """Takes the store down, so that its open connections break and new ones are refused."""
    start: Callable[[], object] | None = None
    """Brings it back with all its data, and returns once it answers."""
    other_store: Callable[[], Mapping[str, object]] | None = None
    """The options that, over the others, lead the driver to another store. It is only asked for
    its ``store_id``."""

    def __post_init__(self) -> None:
        if (self.stop is None) != (self.start is None):
            raise InvalidArgumentError("the hooks stop and start go together; give both")
        for field in fields(self):
            if inspect.iscoroutinefunction(getattr(self, field.name)):
                raise InvalidArgumentError(f"the hook {field.name} is an async def; write a def")


@dataclass(frozen=True)
class Target:
    """What a ``Suite`` tests. The fields mean what the arguments of ``run`` do."""

    uri: Uri
    _: KW_ONLY
    env: Env | None = None
    mirror: Uri | None = None
    seed: int = 0
    timeout: float = TIMEOUT
    thorough: bool = False
    skip: str | Iterable[str] = ()
    expect_failure: Mapping[str, str] | None = None
    hooks: Hooks | Uri | None = None
    exported: bool = False


def load_hooks(source: Hooks | Uri | None) -> Hooks:
    if source is None or isinstance(source, Hooks):
        return source or Hooks()
    module, origin = import_plugin(source)
    found = {field.name: getattr(module, field.name, None) for field in fields(Hooks)}
    if not any(found.values()):
        advice = "define make_link, other_store, or stop and start"
        raise InvalidArgumentError(f"the {origin} has no hook; {advice}")
    return Hooks(**found)
