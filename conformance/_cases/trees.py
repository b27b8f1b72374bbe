"""Scans and moves of whole trees."""

from tfvfs.conformance._case import CHANGES, WRITES, Cases
from tfvfs.conformance._trial import Trial
from tfvfs.status import Code

cases = Cases()

_TREE = {"a": b"1", "a.b": b"", "e": None, "sub/b": b"22", "sub/deep/c d%41": b"333", "sub0": b"4"}
_NEIGHBOURS = {"d2/theirs": b"5", "d.txt": b"6"}


def _under(folder: str) -> dict[str, bytes | None]:
    return {f"{folder}/{name}": data for name, data in _TREE.items()}


@cases.add("scan", "A recursive scan gives each entry of the tree once, and no neighbour's.")
def whole_tree(t: Trial) -> None:
    t.given({**_under("d"), **_NEIGHBOURS})
    expected = sorted((name, data is None) for name, data in t.kept(_TREE).items())
    for stats in (False, True):  # A stat for each would drop a name that is made up.
        found = [(e.name, e.is_directory) for e in t.env.scan(t.uri("d"), True, stats=stats)]
        t.expect(sorted(found), expected, "names and is_directory")
    shallow = sorted(e.name for e in t.env.scan(t.uri("d"), max_depth=2))
    t.expect(shallow, [name for name, _ in expected if name.count("/") < 2])


def agrees_with_stat(t: Trial) -> None:
    for recursive in (False, True):
        for entry in t.env.scan(t.uri("d"), recursive):
            stat, listed = t.env.stat(t.uri(f"d/{entry.name}")), entry.stat
            assert listed is not None
            alike = listed.is_directory == stat.is_directory == entry.is_directory
            t.require(not (entry.is_link or entry.is_special), "a plain file or directory", entry)
            if not stat.is_directory:
                signatures = {listed.signature, stat.signature} - {None}
                # A listing may tell the time less exactly: FTP's has no seconds.
                times = abs(listed.mtime_nsec - stat.mtime_nsec) < 61 * 10**9
                alike &= listed.length == stat.length and len(signatures) < 2
                alike &= times or not listed.mtime_nsec
            t.require(alike, f"{entry.name!r} to be listed with {stat}", listed)


_LISTED = "A listing gives each file the length, time and signature that stat gives it."


@cases.add("scan", _LISTED, once=True)
def statistics(t: Trial) -> None:
    t.given(_under("d"))
    agrees_with_stat(t)


@cases.add("scan", _LISTED, CHANGES, once=True)
def statistics_after_a_change(t: Trial) -> None:
    t.given({"d/file": b"one", "d/log": b"one"})
    agrees_with_stat(t)
    t.put("d/file", b"two")
    with t.other.new_appendable_file(t.outside("d/log")) as file:
        file.append(b" more")
    agrees_with_stat(t)
    t.put("d/packed", bytes(300_000))  # A store may list what a file takes up there.
    t.other.copy_file(t.outside("d/packed"), t.outside("d/file"))
    t.other.rename_file(t.outside("d/log"), t.outside("d/packed"))
    agrees_with_stat(t)


@cases.add("rename_dir", "rename_dir moves a whole tree, and no neighbour's files.", WRITES)
def moves(t: Trial) -> None:
    t.given({**_under("d"), **_NEIGHBOURS, "up": None})
    t.env.rename_dir(t.uri("d"), t.uri("up/d%_"))
    t.expect(t.env.path_exists(t.uri("d/sub/b")), False)
    t.expect_tree({**_under("up/d%_"), **_NEIGHBOURS})


@cases.add("rename_dir", "rename_dir takes the place of an empty directory, and no other.", WRITES)
def onto_a_directory(t: Trial) -> None:
    t.given({"d/file": b"1", "empty": None, "full/file": b"2"})
    with t.raises(Code.FAILED_PRECONDITION):
        t.env.rename_dir(t.uri("d"), t.uri("full"))
    t.env.rename_dir(t.uri("d"), t.uri("empty"))
    t.expect_tree({"empty/file": b"1", "full/file": b"2"})


@cases.add("rename_dir", "Freshness 1: a tree that is moved into place is read anew.", WRITES)
def swaps_trees(t: Trial) -> None:
    t.given({"current/file": b"one", "next/file": b"two"})
    t.expect(t.env.read_bytes(t.uri("current/file")), b"one")
    t.other.rename_dir(t.uri("current"), t.uri("old"))
    t.other.rename_dir(t.uri("next"), t.uri("current"))
    t.expect_tree({"current/file": b"two", "old/file": b"one"})
