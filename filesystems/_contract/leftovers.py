"""Removing the working files that a killed writer has left."""

import contextlib
import re
import time
from collections.abc import Iterable

from tfvfs._system import join, liveness
from tfvfs.filesystems._contract.deleting import delete_tree
from tfvfs.filesystems._contract.guards import Guards
from tfvfs.filesystems._driver import Entry

_TEMPORARY = re.compile(r"\.tfvfs-(.+)\.(tmp|probe|intent|shard)")


def sweep(guards: Guards, folder: str, entries: Iterable[Entry]) -> None:
    """Deletes the temporary files among ``entries`` that nobody can still need. A failure only
    leaves them to a later sweep."""
    with contextlib.suppress(Exception):
        for entry in entries:
            if found := _TEMPORARY.fullmatch(entry.name.rpartition("/")[2]):
                path, writer = join(folder, entry.name), found[1]
                is_dead = liveness.has_ended(writer) and not liveness.is_this_process(writer)
                if entry.is_directory:
                    # The time of a folder does not show that a long job still writes in it.
                    if is_older(guards, path, entry, 30 * liveness.DAY):
                        delete_tree(guards, path)
                elif is_dead or is_older(guards, path, entry, liveness.DAY):
                    guards.backend.delete(path)


def is_older(guards: Guards, path: str, entry: Entry, seconds: float) -> bool:
    stat = entry.stat or guards.find(path)
    return stat is not None and 0 < stat.mtime_nsec / 1e9 < time.time() - seconds
