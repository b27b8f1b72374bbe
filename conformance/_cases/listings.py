"""Listings of more than a page."""

import functools
import itertools

from tfvfs._system import escape, parallel_map
from tfvfs.conformance._case import CHANGES, THOROUGH, Cases
from tfvfs.conformance._claims import offers
from tfvfs.conformance._trial import Trial
from tfvfs.filesystems import Entry, Page
from tfvfs.status import UnimplementedError

cases = Cases()

_PAGE = 1000


def _listings(t: Trial) -> list[bool]:
    """Whether each that the driver has is flat."""
    walks = t.capabilities.object_store and offers(t.own, "walk_page")
    return [False, True] if walks else [False]


def _page(t: Trial, flat: bool, token: object, name: str = "d") -> Page:
    driver, path = t.driver(name)
    call = functools.partial(driver.walk_page if flat else driver.list_page, path, "", token)
    text = f"{'walk' if flat else 'list'} {'on' if token is not None else repr(name)}"
    try:
        return t.direct(text, call, lambda page: f"{len(page.entries)} entries")
    except UnimplementedError:
        return Page()


def _asked_twice(t: Trial, flat: bool) -> None:
    """A page is asked for again after a lost reply, and other listings go on meanwhile."""
    token = _page(t, flat, None).token
    while token is not None:
        first = _page(t, flat, token)
        _page(t, flat, None, "")
        again = _page(t, flat, token)
        names = [[entry.name for entry in page.entries] for page in (first, again)]
        t.expect(names[1], names[0], "a token that is used twice to give the same page")
        token = again.token


def _listing(t: Trial, count: int) -> None:
    names = [f"n{number:05}" for number in range(count)]
    t.given({**{f"d/{name}": b"" for name in names}, "d/z/file": b""})
    t.expect(t.env.get_children(t.uri("d")), [*names, "z"])
    matches = t.env.get_matching_paths(f"{escape(t.folder)}/d/n*2")
    t.expect(matches, [t.uri(f"d/{name}") for name in names if name.endswith("2")])
    walked = sorted(entry.name for entry in t.env.scan(t.uri("d"), True, stats=False))
    t.expect(walked, [*names, "z", "z/file"])
    for flat in _listings(t):
        _asked_twice(t, flat)
    if t.immutable:
        return
    # A driver that pages by position skips as many entries as were deleted before it.
    scan = t.env.scan(t.uri("d"), stats=False)
    start = [next(scan).name for _ in range(3)]
    for name in start:
        t.other.delete_recursively(t.outside(f"d/{name}"))
    listed = sorted([*start, *(entry.name for entry in scan)])
    t.expect(listed, [*names, "z"], "though its first entries were deleted meanwhile, a listing of")
    t.other.delete_recursively(t.outside("d"))
    t.expect_tree({})


@cases.add("scale", "Listing, matching and deleting go on past 1,000 entries.", once=True)
def long_listing(t: Trial) -> None:
    _listing(t, 1003)


@cases.add(
    "scale", "Listing, matching and deleting go on past 10,000 entries.", THOROUGH, once=True
)
def very_long_listing(t: Trial) -> None:
    _listing(t, 10_050)


@cases.add(
    "scale",
    "A listing has each entry once, with its size, wherever a page ends.",
    CHANGES,
    once=True,
)
def page_edges(t: Trial) -> None:
    # A token is often the last name, so these are hard to quote, and to sort around a slash.
    last = {"z %41+.x": b"1", "z %41+/a": b"22", "z %41+/b": b"333", "z %41+0": b"4444"}
    tree = {f"n{number:04} %41+": b"" for number in range(_PAGE)} | last
    t.given({f"d/{name}": data for name, data in tree.items()})
    # A marker may take a place in the first page, so the second tells the size if it is full.
    first = _page(t, False, None)
    second = Page() if first.token is None else _page(t, False, first.token)
    size = min(max(len(first.entries), len(second.entries), 1), _PAGE)
    surplus = sorted(tree)[: _PAGE % size]
    list(parallel_map(lambda name: t.remove(f"d/{name}"), surplus))
    for name in surplus:
        del tree[name]
    for _ in range(7):  # The end of a page moves across the last names, and past them.
        for recursive in (False, True):
            found = t.direct("scan", functools.partial(_sizes, t, recursive))
            wanted = [
                (name, len(data)) for name, data in tree.items() if recursive or "/" not in name
            ]
            t.expect(found, sorted([*wanted, ("z %41+", -1)]), "the names and sizes")
        t.remove(f"d/{min(tree)}")
        del tree[min(tree)]
    if t.may_write and offers(t.own, "rename_dir"):
        for number in range(len(surplus) + 10):
            t.create(f"d/more{number}", b"")
        names = t.env.get_children(t.uri("d"))
        for source, target in ("de", "ed"):
            t.env.rename_dir(t.uri(source), t.uri(target))
            t.expect(t.env.get_children(t.uri(target)), names, "after rename_dir, the names")
    t.other.delete_recursively(t.outside("d"))


def _sizes(t: Trial, recursive: bool) -> list[tuple[str, int]]:
    """A listing that never ends is cut. Only the last files cost a stat, where it tells no size."""
    entries = itertools.islice(t.onlooker.scan(t.uri("d"), recursive, stats=False), 3 * _PAGE)
    return sorted((entry.name, _size(t, entry)) for entry in entries)


def _size(t: Trial, entry: Entry) -> int:
    if entry.is_directory:
        return -1
    if entry.stat is None and entry.name.startswith("n"):
        return 0
    return (entry.stat or t.stat(f"d/{entry.name}")).length
