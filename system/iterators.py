"""Iterators that a failure does not end. A generator that has raised looks finished ever after."""

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

K = TypeVar("K")
T = TypeVar("T")


class RetryingMap(Iterator[T], Generic[K, T]):
    """``map(call, keys)``, except that a key whose call failed is the next one to be tried."""

    def __init__(self, call: Callable[[K], T], keys: Iterable[K]) -> None:
        self._call = call
        self._keys = iter(keys)
        self._pending: list[K] = []

    def __next__(self) -> T:
        self._pending = self._pending or [next(self._keys)]
        value = self._call(self._pending[0])
        self._pending = []
        return value


class Walk(Iterator[T], Generic[K, T]):
    """Visits a tree depth first. A folder that could not be listed is the next one to be tried.

    ``visit(folder)`` gives the item for that folder and its subfolders, or None to pass over it.
    The subfolders are iterated only after the item was handed out, so the caller can prune them.
    """

    def __init__(
        self, top: K, visit: Callable[[K], tuple[T, Iterable[K]] | None], topdown: bool
    ) -> None:
        self._visit = visit
        self._topdown = topdown
        self._next = [top]
        self._above: list[tuple[T, Iterator[K]]] = []

    def __next__(self) -> T:
        while self._next or self._above:
            if self._next:
                found = self._visit(self._next[0])
                self._next = []
                if found is not None:
                    self._above.append((found[0], iter(found[1])))
                    if self._topdown:
                        return found[0]
            elif (folder := next(self._above[-1][1], None)) is not None:
                self._next = [folder]
            else:
                item = self._above.pop()[0]
                if not self._topdown:
                    return item
        raise StopIteration

    def close(self) -> None:
        self._next, self._above = [], []
