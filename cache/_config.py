"""The settings of an Env's cache."""

import dataclasses
import os
from dataclasses import dataclass
from typing import Any

from tfvfs._system import converted
from tfvfs.status import InvalidArgumentError

_PREFIX = "TFVFS_CACHE_"


def require_not_negative(**values: float) -> None:
    for name, value in values.items():
        if not isinstance(value, int | float) or not value >= 0:
            raise InvalidArgumentError(f"{name} must be a number that is 0 or more, not {value!r}")


@dataclass(frozen=True)
class CacheConfig:
    """The settings of an Env's cache, as in ``Env(cache=CacheConfig(disk_dir="/scratch/tfvfs"))``.

    ``max_bytes`` caps the memory. ``disk_dir`` adds a folder that processes share, which
    ``disk_max_bytes`` caps. ``read_ahead_max_bytes`` caps what readers fetch before it is asked
    for. With ``revalidate_after``, an open trusts for that many seconds that a file has not
    changed.

    An Env without one reads the same settings from ``TFVFS_CACHE_MAX_BYTES`` and so on.
    """

    max_bytes: int = 512 << 20
    """The cap on blocks in memory, over all schemes. 0 keeps none from one open to the next."""

    revalidate_after: float = 0
    """Seconds for which an open trusts the last signature, and so may miss another client's
    change. With 0, every open asks the backend."""

    disk_dir: str | os.PathLike[str] | None = None
    """A local folder for blocks that outlive the process, and that processes share."""

    disk_max_bytes: int = 10 << 30
    """The cap on that folder."""

    read_ahead_max_bytes: int = 256 << 20
    """The cap on what all readers together fetch ahead of their reads. 0 turns read-ahead off."""

    def __post_init__(self) -> None:
        require_not_negative(
            max_bytes=self.max_bytes,
            revalidate_after=self.revalidate_after,
            disk_max_bytes=self.disk_max_bytes,
            read_ahead_max_bytes=self.read_ahead_max_bytes,
        )
        if self.disk_dir is not None and not (
            isinstance(self.disk_dir, str | os.PathLike)
            and "://" not in str(self.disk_dir)
            and os.fspath(self.disk_dir)
            and "://" not in os.fspath(self.disk_dir)
        ):
            raise InvalidArgumentError(f"disk_dir must be a local folder, not {self.disk_dir!r}")


def config_from_environment() -> CacheConfig:
    """The defaults, changed by any ``TFVFS_CACHE_<FIELD>``."""
    fields = {_PREFIX + field.name.upper(): field for field in dataclasses.fields(CacheConfig)}
    values: dict[str, Any] = {}
    for variable, text in os.environ.items():
        if variable.startswith(_PREFIX) and text:
            if variable not in fields:
                raise InvalidArgumentError(f"{variable} is not one of {', '.join(fields)}")
            kind = fields[variable].type
            try:
                values[fields[variable].name] = converted(
                    kind if kind in (int, float) else str, text
                )
            except ValueError:
                raise InvalidArgumentError(f"{variable} takes a number, not {text!r}") from None
    return CacheConfig(**values)
