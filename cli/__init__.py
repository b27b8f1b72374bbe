"""The ``tfvfs`` command."""

from tfvfs.cli._main import main

__all__ = ["main"]
