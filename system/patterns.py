"""Glob patterns, parsed into what they say about each name of a path."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tfvfs._system.paths import is_many
from tfvfs.status import InvalidArgumentError


@dataclass(frozen=True)
class Part:
    """What a pattern says between two slashes."""

    stem: str
    """The literal characters before the first wildcard."""
    regex: re.Pattern[str] | None
    """None if there is no wildcard."""
    any_depth: bool = False
    """It is ``**``, which ``matches`` takes for any number of folders."""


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


def _parse_part(text: str) -> Part:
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
        return Part(stem, None)
    # Atomic groups keep a pattern of many stars from backtracking without end.
    middle = "".join(f"(?>.*?{run})" for run in runs[1:-1])
    last = f".*{runs[-1]}" if len(runs) > 1 else ""
    return Part(stem, re.compile(runs[0] + middle + last, re.DOTALL), text == "**")


def parse(pattern: str) -> list[Part]:
    unescaped_slashes = re.sub(r"\\(.)", lambda m: "/" if m[1] == "/" else m[0], pattern)
    return [_parse_part(text) for text in unescaped_slashes.split("/")]


def matches(parts: Sequence[Part], names: Sequence[str]) -> bool:
    """Whether the names of a path fit the parts of a pattern."""
    if not (parts and names):
        return not (parts or names)
    first, rest = parts[0], parts[1:]
    if first.any_depth:
        return not rest or any(matches(rest, names[skip:]) for skip in range(len(names)))
    fits = first.regex.fullmatch(names[0]) if first.regex else first.stem == names[0]
    return bool(fits) and matches(rest, names[1:])


def _pattern_text(pattern: object) -> str:
    if not isinstance(pattern, str | os.PathLike):
        raise InvalidArgumentError(f"a pattern must be text, not {pattern!r}")
    return os.fsdecode(pattern)


class Rules:
    """Patterns for the files of a tree. One with a slash inside starts at the top of the tree, and
    one with a slash at its end takes only folders. A folder takes its content with it."""

    def __init__(self, texts: str | Iterable[str]) -> None:
        self.texts = list(map(_pattern_text, texts if is_many(texts) else [texts]))
        self._rules = []
        for text in self.texts:
            if text.startswith("!"):
                raise InvalidArgumentError(
                    f'no pattern can bring files back: {text}; "\\!" is a "!"'
                )
            inner = text.rstrip("/")
            whole = inner.removeprefix("./").lstrip("/") if "/" in inner else f"**/{inner}"
            self._rules.append((parse(whole), inner != text))

    def take(self, name: str, is_directory: bool = False) -> bool:
        names = name.split("/")
        return any(
            matches(parts, names[:depth])
            for parts, only_folders in self._rules
            for depth in range(1, len(names) + (is_directory or not only_folders))
        )


class Filter:
    """Takes the files that match a pattern in ``include``, if it has any, and none in ``exclude``.
    Any folder that is not excluded may hold such a file."""

    def __init__(self, include: str | Iterable[str], exclude: str | Iterable[str]) -> None:
        self._include, self._exclude = Rules(include), Rules(exclude)
        self.is_choosy = bool(self._include.texts)

    def takes(self, name: str, is_directory: bool = False) -> bool:
        is_included = is_directory or not self.is_choosy or self._include.take(name)
        return is_included and not self._exclude.take(name, is_directory)
