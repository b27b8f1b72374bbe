"""The files of a tree as a program that opens them sees them: through any symbolic links."""

import dataclasses
from collections.abc import Callable, Iterator

from tfvfs._system import redact, under
from tfvfs.filesystems import Entry, FileStatistics
from tfvfs.plugins import Env
from tfvfs.status import FailedPreconditionError, NotFoundError


def entries_under(
    env: Env,
    folder: str,
    depth: int | None = None,
    wanted: Callable[[str], bool] = lambda name: True,
    start: str = "",
    entered: tuple[str, ...] = (),
    lazy: bool = False,
) -> Iterator[Entry]:
    """The ``wanted`` files and folders, each with its ``stat``. Pipes and devices are left out.
    ``lazy`` is as for ``Env.scan_published``."""
    entered = (*entered, env.canonical_uri(folder))
    if entered[-1] in entered[:-1]:
        raise FailedPreconditionError(f"{redact(folder)} is a link to a folder that holds it")
    for entry in env.scan_published(folder, max_depth=depth, lazy=lazy):
        if not entry.is_special and wanted(start + entry.name):
            if entry.is_link and entry.stat == FileStatistics():
                link = redact(under(folder, entry.name))
                raise NotFoundError(f"{link} is a link that leads nowhere", filename=link)
            yield dataclasses.replace(entry, name=start + entry.name) if start else entry
        if entry.is_link and entry.is_directory:
            left = depth and depth - entry.name.count("/") - 1
            if left != 0:
                inside = f"{start}{entry.name}/"
                yield from entries_under(
                    env, under(folder, entry.name), left, wanted, inside, entered, lazy
                )
