"""Keeping a forked child from asking macOS for its proxies, which can crash it."""

import os
import sys

from tfvfs.filesystems import DriverContext


def avoid_system_proxies() -> None:
    """Call it before a client looks for proxies. urllib does not ask the system once any such
    variable is set."""
    if "darwin" not in sys.platform or not DriverContext.is_forked():
        return
    if not any(name.lower().endswith("_proxy") and value for name, value in os.environ.items()):
        os.environ["no_proxy"] = "*"
