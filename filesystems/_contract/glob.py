"""Glob patterns, matched one directory level at a time."""

import contextlib
import functools
import re
from dataclasses import dataclass

from tfvfs._system.tasks import parallel_map
from tfvfs.filesystems._contract.guards import Guards
from tfvfs.status import InvalidArgumentError


@dataclass(frozen=True)
class _Part:
    """What a pattern says between two slashes."""

    stem: str
    """The literal characters before the first wildcard."""
    regex: re.Pattern[str] | None
    """None if there is no wildcard."""


def escape(text: str) -> str:
    """The pattern that matches this text alone."""
    return re.sub(r"([*?\[\\])", r"\\\1", text)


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
            stat = guards.find(driver.resolve(folder + part.stem))
            found = stat is not None and (stat.is_directory or not directories)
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
            for entry in guards.children(path, part.stem)
            if entry.name and (entry.is_directory or not directories)
        }
        return [folder + name for name in names if part.regex.fullmatch(name)]

    folders, paths = [""], []
    for index, part in enumerate(parts, 1):
        visit = functools.partial(step, part, index == len(parts))
        remote = driver.capabilities.cacheable
        results = parallel_map(visit, folders) if remote else map(visit, folders)
        paths = [path for result in results for path in result]
        folders = [path + "/" for path in paths]
    return sorted(paths)
