"""The files of a tree as a program that opens them sees them: through any symbolic links."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator

from tfvfs._system import layouts, patterns, redact, under
from tfvfs.filesystems import Entry, FileStatistics
from tfvfs.plugins import Env
from tfvfs.status import FailedPreconditionError, NotFoundError


class Choice:
    """Some of a tree's files, and the folders that hold them."""

    def __init__(
        self, include: str | Iterable[str] | None, exclude: str | Iterable[str] | None
    ) -> None:
        self._include = patterns.Rules("*" if include is None else include)
        self._exclude = patterns.Rules(exclude or ())
        self.identity = sorted(self._include.texts), sorted(self._exclude.texts)

    def takes(self, name: str) -> bool:
        return self._include.take(name) and not self._exclude.take(name)

    def among(self, uri: str, entries: Iterable[Entry]) -> list[Entry]:
        entries = list(entries)
        names = (entry.name for entry in entries if not entry.is_directory)
        files = set(filter(self.takes, names))
        if not files:
            cause = f"no file under {redact(uri)} is left by include and exclude"
            raise NotFoundError(cause, filename=redact(uri))
        folders = {folder for name in files for folder in layouts.folders_above(name)}
        return [e for e in entries if e.name in (folders if e.is_directory else files)]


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
