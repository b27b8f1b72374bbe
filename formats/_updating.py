"""Changing a small file that other savers change too, without undoing what they wrote."""

import contextlib
import random
import time
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from tfvfs.filesystems import RandomAccessFile
from tfvfs.filesystems._contract.filesystem import searching
from tfvfs.plugins import Env
from tfvfs.status import AbortedError, AlreadyExistsError, NotFoundError, UnimplementedError

T = TypeVar("T")

_TRIES = 200
_FALSE_REFUSALS = 4
_jitter = random.SystemRandom()


class SharedFile(Generic[T]):
    """``replace`` writes only over what ``read`` last found, as far as the store can see to it."""

    def __init__(self, uri: str, env: Env, parse: Callable[[str, RandomAccessFile], T]) -> None:
        self.uri, self._env, self._parse = uri, env, parse
        self._capabilities = env._capabilities_at(uri)
        self._exists = False
        self._signature: str | None = None
        self._refusals = 0

    @property
    def is_guarded(self) -> bool:
        return self._capabilities.exclusive_create and self._capabilities.conditional_writes

    def tries(self) -> Iterator[None]:
        """The steps of a loop that ends by itself. The pauses between them let rivals through."""
        for number in range(_TRIES):
            yield
            time.sleep(_jitter.uniform(0, min(0.002 * 2**number, 0.5)) if number else 0)
        raise AbortedError(f"{self.uri} keeps changing; try again", filename=self.uri)

    def read(self) -> T | None:
        """The newest content, or None if there is no file."""
        for _ in self.tries():
            before, self._exists, self._signature = self._signature, False, None
            try:
                with searching(fresh=True):
                    file = self._env.new_random_access_file(self.uri)
            except NotFoundError:
                break
            self._exists, self._signature = True, file.signature
            self._refusals *= self._signature == before
            with file, contextlib.suppress(AbortedError):
                return self._parse(self.uri, file)
        return None

    def replace(self, data: bytes) -> bool:
        """False if the file has changed since it was read."""
        if not self._exists and self._capabilities.exclusive_create:
            try:
                with self._env.open(self.uri, "xb") as file:
                    file.write(data)
            except AlreadyExistsError:
                return False
            return True
        # Some servers refuse every If-Match, although the file stays as it is.
        if self._signature is not None and self._refusals < _FALSE_REFUSALS:
            try:
                self._env.write_bytes(self.uri, data, if_match=self._signature)
                return True
            except AbortedError:
                self._refusals += 1
                return False
            except UnimplementedError:
                pass
        self._env.write_bytes(self.uri, data)
        return True
