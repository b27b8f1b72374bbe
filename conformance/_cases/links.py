"""Symbolic links. A driver that does not flag them has trees deleted that nobody named."""

import functools

from tfvfs.conformance._case import LINKS, WRITES, Cases
from tfvfs.conformance._trial import SetUpFailed, Trial
from tfvfs.status import Code

cases = Cases()

_OUTSIDE = {"outside/file": b"spared", "outside/sub/file": b"spared"}


def _given_links(t: Trial, links: dict[str, str]) -> None:
    t.given({"tree/own": b"own", **_OUTSIDE})
    for link, target in links.items():
        _link(t, t.uri(link), t.uri(target))


def _link(t: Trial, link: str, target: str) -> None:
    make_link = t.hooks.make_link
    assert make_link is not None
    try:
        t.journal.call(f"make_link({link!r}, {target!r})", lambda: make_link(link, target))
    except Exception as error:
        raise SetUpFailed from error


@cases.add("links", "A listing flags a link, and a walk does not enter it.", LINKS, once=True)
def are_flagged(t: Trial) -> None:
    _given_links(t, {"tree/to_folder": "outside", "tree/to_file": "outside/file"})
    found = sorted((e.name, e.is_link) for e in t.env.scan(t.uri("tree"), recursive=True))
    t.expect(found, [("own", False), ("to_file", True), ("to_folder", True)], "names and is_link")
    t.expect(t.env.stat_link(t.uri("tree/to_folder")).is_directory, False, "is_directory")
    t.expect(t.env.stat_link(t.uri("tree")).is_directory, True, "is_directory")


@cases.add("links", "delete_recursively never goes through a link.", LINKS, WRITES, once=True)
def inside_a_deleted_tree(t: Trial) -> None:
    _given_links(t, {"tree/to_folder": "outside", "tree/to_file": "outside/file"})
    t.env.delete_recursively(t.uri("tree"))
    t.expect_tree(_OUTSIDE)


@cases.add("links", "Deleting a link deletes the link alone.", LINKS, WRITES, once=True)
def deleted_themselves(t: Trial) -> None:
    _given_links(t, {"a": "outside", "b": "outside", "c": "outside/file"})
    t.env.delete_recursively(t.uri("a"))
    t.env.delete_file(t.uri("b"))
    t.env.delete_file(t.uri("c"))
    t.expect_tree({"tree/own": b"own", **_OUTSIDE})


@cases.add("links", "A link to nothing, or in a circle, can be deleted.", LINKS, WRITES, once=True)
def leading_nowhere(t: Trial) -> None:
    _given_links(t, {"tree/dangling": "missing", "tree/circle": "tree"})
    t.env.delete_recursively(t.uri("tree"))
    t.expect_tree(_OUTSIDE)


@cases.add("links", "Moving a tree leaves what its links lead to.", LINKS, WRITES, once=True)
def inside_a_moved_tree(t: Trial) -> None:
    _given_links(t, {"tree/to_folder": "outside"})
    with t.raises(Code.OK, Code.FAILED_PRECONDITION):  # A link cannot be moved by copying.
        t.env.rename_dir(t.uri("tree"), t.uri("moved"))
    for name, data in _OUTSIDE.items():
        t.expect(t.env.read_bytes(t.uri(name)), data)


@cases.add("links", "A driver's rename acts on a link itself.", LINKS, WRITES, once=True)
def renamed(t: Trial) -> None:
    _given_links(t, {"source": "outside/file", "target": "outside/sub/file"})
    for old, new in (("source", "moved"), ("tree/own", "target")):
        (driver, source), target = t.driver(old), t.driver(new)[1]
        t.attempt(f"rename {old!r} to {new!r}", functools.partial(driver.rename, source, target))
    for name, data in _OUTSIDE.items():
        t.expect(t.env.read_bytes(t.uri(name)), data)
