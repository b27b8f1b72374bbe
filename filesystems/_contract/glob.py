"""Glob patterns, matched one directory level at a time, or in one flat listing."""

import collections
import contextlib
import functools

from tfvfs._system import layouts, parallel_map, patterns
from tfvfs.filesystems._contract.guards import Guards
from tfvfs.filesystems._driver import Entry, Page
from tfvfs.status import InvalidArgumentError, PermissionDeniedError, UnimplementedError

_Tree = collections.defaultdict[str, list[Entry]]


def _flat_tree(guards: Guards, folder: str, stem: str, pages: int) -> _Tree | None:
    """Each folder's entries, if a flat listing of that many pages has them all. Sixteen folders
    are listed in the time of one page, so a larger tree is better matched folder by folder."""
    page, keys = Page(), []
    with contextlib.suppress(UnimplementedError, PermissionDeniedError):
        for _ in range(pages):
            page = guards.page(guards.backend.facts.resolve(folder), stem, page.token, flat=True)
            keys += [entry.name for entry in page.entries]
            if page.token is None:
                tree: _Tree = collections.defaultdict(list)
                for key in keys:
                    above, (*directories, name) = folder, key.split("/")
                    for directory in directories:
                        if f"{above}{directory}/" not in tree:
                            tree[above].append(Entry(directory, True))
                        tree.setdefault(above := f"{above}{directory}/", [])
                    tree[above].append(Entry(name))
                return tree
    return None


def matching_paths(guards: Guards, pattern: str) -> list[str]:
    """The paths that match, sorted, with the literal parts spelt as in the pattern."""
    if not pattern:
        return []
    backend = guards.backend
    only_directories = pattern.endswith("/")
    parts = patterns.parse(pattern.rstrip("/") or pattern)
    if backend.facts.capabilities.buckets and parts[0].regex:
        raise InvalidArgumentError("the name of a bucket or host cannot hold a wildcard")

    def step(part: patterns.Part, last: bool, folder: str) -> list[str]:
        directories = only_directories or not last
        if part.regex is None:
            if not last:
                return [folder + part.stem]
            if tree is not None:
                kinds = [e.is_directory for e in tree[folder] if e.name == part.stem]
            else:
                stat = guards.find(backend.facts.resolve(folder + part.stem))
                kinds = [stat.is_directory] if stat else []
            found = kinds and (all(kinds) or not directories)
            return [folder + part.stem] if found else []
        path = backend.facts.resolve(folder)
        if not (backend.facts.capabilities.object_store and folder.endswith("//")):
            return matches(part, directories, folder, path)
        # A write to such a name keeps its "//", so those keys are the ones that are meant. If
        # there are none, the slash came from joining a folder that already ended in one.
        with contextlib.suppress(InvalidArgumentError):  # The store may refuse such keys.
            slashes = folder[len(folder.rstrip("/")) + 1 :]
            if literal := matches(part, directories, folder, path + slashes):
                return literal
        return matches(part, directories, path + "/", path)

    def matches(part: patterns.Part, directories: bool, folder: str, path: str) -> list[str]:
        assert part.regex is not None
        names = {
            entry.name
            for entry in (guards.children(path, part.stem) if tree is None else tree[folder])
            if entry.name and (entry.is_directory or not directories)
        }
        if not layouts.is_ours(part.stem):  # Our working files are never data.
            names = {name for name in names if not layouts.is_ours(name)}
        return [folder + name for name in names if part.regex.fullmatch(name)]

    folders, paths = [""], []
    tree: _Tree | None = None
    for index, part in enumerate(parts, 1):
        visit = functools.partial(step, part, index == len(parts))
        remote = not backend.facts.capabilities.local and tree is None
        results = parallel_map(visit, folders) if remote else map(visit, folders)
        paths = [path for result in results for path in result]
        fans_out = len(folders) == 1 and len(paths) > 2 and index < len(parts)
        if (
            fans_out
            and tree is None
            and backend.facts.capabilities.object_store
            and "//" not in pattern
        ):
            tree = _flat_tree(guards, folders[0], part.stem, 1 + len(paths) // 16)
        folders = [path + "/" for path in paths]
    return sorted(paths)
