"""The driver for every protocol that fsspec knows."""

from collections.abc import Callable

from tfvfs.filesystems._driver import Driver


def protocols() -> list[str]:
    return []


def factory_for(protocol: str) -> Callable[..., Driver] | None:
    return None
