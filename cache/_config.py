"""The settings of an Env's cache."""

import os
from dataclasses import dataclass

from tfvfs.status import InvalidArgumentError, UnimplementedError


def require_not_negative(**values: float) -> None:
    for name, value in values.items():
        if not isinstance(value, int | float) or not value >= 0:
            raise InvalidArgumentError(f"{name} must be a number that is 0 or more, not {value!r}")


@dataclass(frozen=True)
class CacheConfig:
    max_bytes: int = 512 << 20
    """The cap on cached blocks, over all schemes. 0 keeps nothing from one open to the next."""

    revalidate_after: float = 0
    """Seconds for which an open trusts the last signature, and so may miss another client's
    change. With 0, every open asks the backend."""

    disk_dir: str | os.PathLike[str] | None = None
    """Must be None: blocks are held in memory only."""

    def __post_init__(self) -> None:
        require_not_negative(max_bytes=self.max_bytes, revalidate_after=self.revalidate_after)
        if self.disk_dir is not None:
            raise UnimplementedError("this version caches in memory only; leave disk_dir as None")
