"""fsspec's work on many files, in parallel."""

import copy
from collections.abc import Callable
from typing import Any

from fsspec import AbstractFileSystem

from tfvfs._system import layouts, parallel_map
from tfvfs.plugins._fsspec_view.transactions import carried

_AT_ONCE = 16
_FOR_ONE_FILE = {"get": "get_file", "put": "put_file", "copy": "cp_file"}

Pair = tuple[str, str]


def planned(view: Any, name: str, source: Any, target: Any, **options: Any) -> list[Pair]:
    """The source and the target of each file and folder, as fsspec's method ``name`` has them."""
    pairs: list[Pair] = []
    planner = copy.copy(view)
    setattr(planner, _FOR_ONE_FILE[name], lambda *pair, **_: pairs.append(pair))
    getattr(AbstractFileSystem, name)(planner, source, target, **options)
    return pairs


def run(
    call: Callable[[str, str], object], pairs: list[Pair], is_due: Callable[[str], bool]
) -> None:
    """Folders first, and pointers after the files that they name. A source that holds others is
    passed over unless it ``is_due``."""
    sources, targets = ({pair[side] for pair in pairs} for side in (0, 1))
    if len(targets) < len(pairs) or sources & targets:  # Then the order matters.
        for pair in pairs:
            call(*pair)
        return
    parents = {source.rstrip("/").rpartition("/")[0].rstrip("/") for source in sources}
    files: tuple[list[Pair], list[Pair]] = [], []
    for source, target in pairs:
        if source.rstrip("/") not in parents:
            files[layouts.is_pointer(target)].append((source, target))
        elif is_due(source):
            call(source, target)
    for some in files:
        each(lambda pair: call(*pair), some)


def each(call: Callable[[Any], object], items: list[Any]) -> None:
    """It raises the first failure, once the others have ended."""

    def attempt(item: Any) -> Exception | None:
        try:
            call(item)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
            return error
        return None

    for error in filter(None, list(parallel_map(carried(attempt), items, _AT_ONCE))):
        raise error
