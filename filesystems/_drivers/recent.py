"""A small memory of what was lately seen."""

import collections
import contextlib
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(collections.OrderedDict[K, V]):
    """It forgets the oldest key beyond ``limit``. It has no lock, so that a fork cannot harm it."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit

    def put(self, key: K, value: V) -> None:
        self[key] = value
        if len(self) > self._limit:
            with contextlib.suppress(KeyError):
                self.popitem(last=False)
