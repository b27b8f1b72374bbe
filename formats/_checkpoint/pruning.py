"""``max_to_keep``: deleting a folder's oldest checkpoints, going by its state file alone."""

import contextlib
import numbers
import re

from tfvfs._system import logger, parallel_map, scheme_of
from tfvfs.formats._checkpoint.state import drop_from_history, is_absolute
from tfvfs.formats._file_types import Kind, identify
from tfvfs.formats._paths import split
from tfvfs.plugins import Env
from tfvfs.status import InvalidArgumentError, NotFoundError, StatusError


def check_count(count: object) -> None:
    is_count = isinstance(count, numbers.Integral) and not isinstance(count, bool)
    if count is not None and not (is_count and int(count) > 0):  # type: ignore[call-overload]
        raise InvalidArgumentError(f"max_to_keep must be 1 or more, or None for all, not {count!r}")


def keep_newest(prefix: str, count: int | None, env: Env) -> None:
    """The state file changes first, so a crash can leave files over, but never a name that leads
    nowhere. The save itself has succeeded, so a failure here is only logged."""
    if count is None:
        return
    folder, newest = split(prefix)
    children: set[str] = set()
    doomed: list[str] = []

    def name_here(path: str) -> str | None:
        """None for a checkpoint in another folder: this state file may be a copy of that one's."""
        place, name = split(path if is_absolute(path) else folder + path)
        here = scheme_of(place) == scheme_of(folder) and (
            env.canonical_uri(place or ".") == env.canonical_uri(folder or ".")
        )
        return name if here else None

    def choose(paths: list[str], latest: str) -> list[str]:
        children.update(env.get_children(folder or "."))
        names = {path: name_here(path) for path in paths}
        # One that was deleted by hand does not count as kept.
        present = [n for n in names.values() if n and {n, f"{n}.index"} & children]
        kept = {*list(dict.fromkeys(reversed(present)))[:count], newest, name_here(latest)}
        doomed[:] = dict.fromkeys(name for name in present if name not in kept)
        return [path for path, name in names.items() if name and name not in kept]

    try:
        drop_from_history(prefix, env, choose)
        for name in doomed:
            _delete(folder, name, children, env)
    except StatusError as error:
        logger().warning("%s is saved, but older checkpoints stay: %s", prefix, error)


def _delete(folder: str, name: str, children: set[str], env: Env) -> None:
    def delete(child: str) -> None:
        with contextlib.suppress(NotFoundError):
            env.delete_file(folder + child)

    if f"{name}.index" in children:
        delete(f"{name}.index")  # First, so that nobody opens a checkpoint that has lost a shard.
        others = re.compile(re.escape(name) + r"\.(meta|data-\d{5,}-of-\d{5,})")
        list(parallel_map(delete, filter(others.fullmatch, children)))
    elif file := env.find_file(folder + name):
        with file:
            kind = identify(file)
        if kind is Kind.SAFETENSORS:
            delete(name)
