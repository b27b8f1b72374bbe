"""The ``tfvfs`` logger. ``logging`` is slow to import, so that waits for the first message."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from logging import Logger


def logger() -> "Logger":
    import logging

    return logging.getLogger("tfvfs")
