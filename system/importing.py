"""Acting on a module once the program has imported it, without importing it ourselves."""

import functools
import importlib
import sys
import threading
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tfvfs._system.logs import logger

Hook = Callable[[Any], object]


class _Finder:
    """Finds nothing by itself. It only wraps the loader that the other finders give."""

    def __init__(self) -> None:
        self.hooks: dict[str, list[Hook]] = {}
        self._searching: set[tuple[str, int]] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self.hooks or (search := (name, threading.get_ident())) in self._searching:
            return None
        from importlib.util import find_spec

        self._searching.add(search)
        try:
            spec = find_spec(name)
        finally:
            self._searching.discard(search)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, functools.partial(self._run, name))  # type: ignore[assignment]
        return spec

    def _run(self, name: str, module: ModuleType) -> None:
        for hook in self.hooks.pop(name, ()):
            try:
                hook(sys.modules.get(name, module))
            except Exception as error:  # The import itself has succeeded.
                logger().warning("tfvfs could not attach itself to %s: %s", name, error)


class _Loader:
    def __init__(self, inner: Any, afterwards: Hook) -> None:
        self._inner, self._afterwards = inner, afterwards

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._inner
        self._inner.exec_module(module)
        self._afterwards(module)


_finder = _Finder()


def when_imported(name: str, hook: Hook) -> None:
    """Calls ``hook(module)`` now if it is imported, and otherwise at the end of its import."""
    if sys.modules.get(name) is not None:
        hook(importlib.import_module(name))  # This waits for another thread that is importing it.
        return
    _finder.hooks.setdefault(name, []).append(hook)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
