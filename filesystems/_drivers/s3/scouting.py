"""Listing a large prefix in parallel, by guessing where later pages start.

A page that starts after a key which has already been given continues the listing, whatever was
guessed. So a bad guess costs a request, and never a key.
"""

import math
import string
from collections.abc import Callable
from dataclasses import dataclass, field

from tfvfs.filesystems import DriverContext, Entry, Page
from tfvfs.status import DataLossError

_WIDEST = 8
_KEPT_PAGES = 32
_PLAIN_PAGES = 2  # Most prefixes end before guessing would pay.
_POOR_ROUNDS = 2
_OVERLAP = 0.97
_ALPHABETS = (string.digits, string.digits + "abcdef", string.ascii_lowercase)

After = Callable[[str], Page]
"""The page of the names that follow this one."""


@dataclass(frozen=True)
class Scout:
    """A page's token. It never changes, so a page that has failed can be asked for again."""

    token: object
    """The server's own, while no page has been guessed."""
    last: str = ""
    sample: tuple[str, ...] = ()
    """Some of the latest names, in order, which span ``pages``."""
    pages: float = 0
    width: int = 1
    poor_rounds: int = 0
    ahead: dict[str, Page] = field(default_factory=dict)
    """Pages that a gap still parts from ``last``, by the name that they follow."""


def next_page(scout: Scout | None, plain: Callable[[object], Page], after: After) -> Page:
    scout = scout or Scout(None)
    if scout.width > 1 or scout.ahead or (scout.last and scout.token is None):
        return _round(scout, after)
    page = plain(scout.token)
    if page.token is None:
        return page
    names = [entry.name for entry in page.entries]
    if scout.poor_rounds >= _POOR_ROUNDS or not _ascends([scout.last, *filter(None, names)]):
        return Page(page.entries, Scout(page.token, poor_rounds=_POOR_ROUNDS))
    sample, pages = (*scout.sample, *names[::50], *names[-1:]), scout.pages + 1
    width = 4 if pages >= _PLAIN_PAGES and len(names) > 100 else 1
    return Page(page.entries, Scout(page.token, sample[-1] if sample else "", sample, pages, width))


def _ascends(names: list[str]) -> bool:
    return all(map(str.__lt__, names, names[1:]))


def _round(scout: Scout, after: After) -> Page:
    ends = {page.entries[-1].name for page in scout.ahead.values() if page.entries and page.token}
    room = min(scout.width, _KEPT_PAGES - len(scout.ahead)) - 1
    is_at_the_end = any(page.token is None for page in scout.ahead.values())
    guesses = [] if is_at_the_end else _guesses(scout, max([scout.last, *ends]), room)
    gaps = sorted(end for end in ends if not _is_continued(end, scout.ahead))
    starts = list(dict.fromkeys([scout.last, *[*gaps, *guesses][: max(room, 0)]]))
    found = dict(zip(starts, DriverContext.map(after, starts, _WIDEST), strict=True))
    if not all(_ascends([start, *(e.name for e in p.entries)]) for start, p in found.items()):
        if scout.token is None:
            raise DataLossError("the server has listed keys out of order")
        return Page([], Scout(scout.token, poor_rounds=_POOR_ROUNDS))  # It ignores start-after.
    ahead, entries, last = scout.ahead | found, list[Entry](), scout.last
    while ahead and (start := min(ahead)) <= last:
        page = ahead.pop(start)
        entries += (entry for entry in page.entries if entry.name > last)
        last = entries[-1].name if entries else last
        if page.token is None:
            return Page(entries)
    size = max(len(found[scout.last].entries), 1)
    held = sum(len(page.entries) for page in ahead.values())
    gain = len(entries) + held - sum(len(page.entries) for page in scout.ahead.values())
    is_poor = gain < 0.6 * size * len(starts)
    poor_rounds = scout.poor_rounds + is_poor
    width = 1 if poor_rounds >= _POOR_ROUNDS else 2 if is_poor else min(2 * scout.width, _WIDEST)
    sample = (scout.last, *(entry.name for entry in entries[::50]), last)
    return Page(entries, Scout(None, last, sample, len(entries) / size, width, poor_rounds, ahead))


def _is_continued(end: str, ahead: dict[str, Page]) -> bool:
    return any(
        start <= end and (page.token is None or any(e.name > end for e in page.entries[-1:]))
        for start, page in ahead.items()
    )


def _guesses(scout: Scout, start: str, count: int) -> list[str]:
    """Names are read as numbers, with the digits that each place has had, and extended evenly."""
    first, last = scout.sample[0], scout.sample[-1]
    same = next((at for at, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), 0)
    places = range(max(same - 3, 0), same + 6)
    alphabets = [_alphabet({name[at] for name in scout.sample if at < len(name)}) for at in places]

    def number(name: str) -> int:
        value = 0
        for at, alphabet in zip(places, alphabets, strict=True):
            digit = sum(character <= name[at : at + 1] for character in alphabet) - 1
            value = value * len(alphabet) + max(digit, 0)
        return value

    def spelt(value: int) -> str:
        text = ""
        for alphabet in reversed(alphabets):
            value, digit = divmod(value, len(alphabet))
            text = alphabet[digit] + text
        return start[: places.start] + text

    step = (number(last) - number(first)) / max(scout.pages, 1) * _OVERLAP
    values = (number(start) + int(step * (n + 1)) for n in range(count))
    end = math.prod(map(len, alphabets))
    return sorted({name for v in values if v < end and (name := spelt(v)) > start})


def _alphabet(seen: set[str]) -> str:
    if len(seen) == 1 and not min(seen).isdigit():
        return min(seen)
    return next((one for one in _ALPHABETS if seen <= set(one)), "".join(sorted(seen)) or "0")
