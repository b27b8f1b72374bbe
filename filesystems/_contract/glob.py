"""Glob patterns, matched one directory level at a time, or in one flat listing."""

import collections
import contextlib
import functools
import re
from dataclasses import dataclass

from tfvfs._system import parallel_map
from tfvfs.filesystems._contract.guards import Guards
from tfvfs.filesystems._driver import Entry, Page
from tfvfs.status import InvalidArgumentError, PermissionDeniedError, UnimplementedError


@dataclass(frozen=True)
class _Part:
    """What a pattern says between two slashes."""

    stem: str
    """The literal characters before the first wildcard."""
    regex: re.Pattern[str] | None
    """None if there is no wildcard."""


def _broken(cause: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"broken pattern: {cause}; a backslash makes a character literal")


def _character(text: str, at: int) -> tuple[str, int]:
    at += text[at] == "\\"
    if at == len(text):
        raise _broken("it ends in a backslash")
    return text[at], at + 1


def _character_class(text: str, at: int) -> tuple[str, int]:
    """The regex for the class whose ``[`` is just before ``at``, and where the class ends."""
    negated = text[at : at + 1] in ("^", "!")
    at += negated
    members = ""
    while at < len(text) and (text[at] != "]" or not members):
        low, at = _character(text, at)
        members += re.escape(low)
        if text[at : at + 1] == "-" and text[at + 1 : at + 2] not in ("", "]"):
            high, at = _character(text, at + 1)
            if high < low:
                raise _broken(f"the range {low}-{high} runs backwards")
            members += "-" + re.escape(high)
    if at >= len(text):
        raise _broken("a [ is never closed")
    return f"[{'^' * negated}{members}]", at + 1


def _parse_part(text: str) -> _Part:
    stem, wild, at = "", False, 0
    runs = [""]  # The regexes between stars.
    while at < len(text):
        wild = wild or text[at] in "*?["
        if text[at] == "*":
            runs.append("")
            at += 1
            continue
        if text[at] == "?":
            regex, at = ".", at + 1
        elif text[at] == "[":
            regex, at = _character_class(text, at + 1)
        else:
            character, at = _character(text, at)
            regex = re.escape(character)
            stem += "" if wild else character
        runs[-1] += regex
    if not wild:
        return _Part(stem, None)
    # Atomic groups keep a pattern of many stars from backtracking without end.
    middle = "".join(f"(?>.*?{run})" for run in runs[1:-1])
    last = f".*{runs[-1]}" if len(runs) > 1 else ""
    return _Part(stem, re.compile(runs[0] + middle + last, re.DOTALL))


def _parse(pattern: str) -> list[_Part]:
    unescaped_slashes = re.sub(r"\\(.)", lambda m: "/" if m[1] == "/" else m[0], pattern)
    return [_parse_part(text) for text in unescaped_slashes.split("/")]


_Tree = collections.defaultdict[str, list[Entry]]


def _flat_tree(guards: Guards, folder: str, stem: str, pages: int) -> _Tree | None:
    """Each folder's entries, if a flat listing of that many pages has them all. Sixteen folders
    are listed in the time of one page, so a larger tree is better matched folder by folder."""
    page, keys = Page(), []
    with contextlib.suppress(UnimplementedError, PermissionDeniedError):
        for _ in range(pages):
            page = guards.page(guards.driver.resolve(folder), stem, page.token, flat=True)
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
    driver = guards.driver
    only_directories = pattern.endswith("/")
    parts = _parse(pattern.rstrip("/") or pattern)
    if driver.capabilities.buckets and parts[0].regex:
        raise InvalidArgumentError("the name of a bucket or host cannot hold a wildcard")

    def step(part: _Part, last: bool, folder: str) -> list[str]:
        directories = only_directories or not last
        if part.regex is None:
            if not last:
                return [folder + part.stem]
            if tree is not None:
                kinds = [e.is_directory for e in tree[folder] if e.name == part.stem]
            else:
                stat = guards.find(driver.resolve(folder + part.stem))
                kinds = [stat.is_directory] if stat else []
            found = kinds and (all(kinds) or not directories)
            return [folder + part.stem] if found else []
        path = driver.resolve(folder)
        if not (driver.capabilities.object_store and folder.endswith("//")):
            return matches(part, directories, folder, path)
        # A write to such a name keeps its "//", so those keys are the ones that are meant. If
        # there are none, the slash came from joining a folder that already ended in one.
        with contextlib.suppress(InvalidArgumentError):  # The store may refuse such keys.
            slashes = folder[len(folder.rstrip("/")) + 1 :]
            if literal := matches(part, directories, folder, path + slashes):
                return literal
        return matches(part, directories, path + "/", path)

    def matches(part: _Part, directories: bool, folder: str, path: str) -> list[str]:
        assert part.regex is not None
        names = {
            entry.name
            for entry in (guards.children(path, part.stem) if tree is None else tree[folder])
            if entry.name and (entry.is_directory or not directories)
        }
        return [folder + name for name in names if part.regex.fullmatch(name)]

    folders, paths = [""], []
    tree: _Tree | None = None
    for index, part in enumerate(parts, 1):
        visit = functools.partial(step, part, index == len(parts))
        remote = driver.capabilities.cacheable and tree is None
        results = parallel_map(visit, folders) if remote else map(visit, folders)
        paths = [path for result in results for path in result]
        fans_out = len(folders) == 1 and len(paths) > 2 and index < len(parts)
        if fans_out and tree is None and driver.capabilities.object_store and "//" not in pattern:
            tree = _flat_tree(guards, folders[0], part.stem, 1 + len(paths) // 16)
        folders = [path + "/" for path in paths]
    return sorted(paths)
