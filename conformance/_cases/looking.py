"""Operations that only look: statistics, listings, patterns, names and options."""

import time

from tfvfs._system import escape
from tfvfs.conformance._case import EMPTY_DIRECTORIES, Cases
from tfvfs.conformance._faults import SCHEME, Faulty
from tfvfs.conformance._trial import Trial
from tfvfs.status import Code

cases = Cases()

_DAY_NSEC = 86_400 * 10**9


@cases.add("path_exists", "path_exists is True for a file and for a directory.")
def present(t: Trial) -> None:
    t.given({"file": b"content", "empty": b"", "directory": None})
    for name in ("file", "empty", "directory", "directory/"):
        t.expect(t.env.path_exists(t.uri(name)), t.keeps_empty_directories or "dir" not in name)


@cases.add("path_exists", "path_exists is False for a missing path, and for one under a file.")
def absent(t: Trial) -> None:
    t.given({"file": b"content"})
    for name in ("missing", "missing/below", "file/below"):
        t.expect(t.env.path_exists(t.uri(name)), False)


@cases.add("path_exists", "The start of another name does not exist.")
def start_of_a_name(t: Trial) -> None:
    t.given({"model.index": b"content", "run-1/log": b"content"})
    for name in ("model", "run", "run-1/lo"):
        t.expect(t.env.path_exists(t.uri(name)), False)


@cases.add("paths_exist", "paths_exist gives a bool for each path, in order.")
def each_in_order(t: Trial) -> None:
    t.given({"file": b"content", "directory": None})
    uris = [t.uri(name) for name in ("directory", "missing", "file", "file/below")]
    t.expect(t.env.paths_exist(uris), [t.keeps_empty_directories, False, True, False])
    t.expect(t.env.paths_exist(uris[::2]), [t.keeps_empty_directories, True])
    t.expect(t.env.paths_exist([]), [])


@cases.add("stat", "stat gives a file's length, and says that it is no directory.")
def files(t: Trial) -> None:
    t.given({"file": b"seven b", "empty": b""})
    for name, length in (("file", 7), ("empty", 0)):
        stat = t.env.stat(t.uri(name))
        t.expect((stat.length, stat.is_directory), (length, False), "length and is_directory")


@cases.add("stat", "stat says that a directory is one, and gives it no signature.")
def directories(t: Trial) -> None:
    t.given({"empty": None, "full/file": b"content"})
    for name in ("empty", "full") if t.keeps_empty_directories else ["full"]:
        stat = t.env.stat(t.uri(name))
        t.expect((stat.is_directory, stat.signature), (True, None), "is_directory and signature")


@cases.add("stat", "mtime_nsec counts nanoseconds since 1970; it is 0 if unknown.", once=True)
def modification_time(t: Trial) -> None:
    t.given({"file": b"content"})
    mtime = t.env.stat(t.uri("file")).mtime_nsec
    now = time.time_ns()
    earliest = (
        3650 * _DAY_NSEC if t.immutable else now - _DAY_NSEC
    )  # A zip archive dates its files 1980 by default.
    plausible = isinstance(mtime, int) and (mtime == 0 or earliest < mtime < now + _DAY_NSEC)
    t.require(plausible, f"0, or an int near {now}", mtime)


@cases.add("is_directory", "is_directory is True for a directory and False for a file.")
def either_kind(t: Trial) -> None:
    t.given(tree := {"directory": None, "file": b"content", "empty": b""})
    for name in t.kept(tree):
        t.expect(t.env.is_directory(t.uri(name)), name == "directory")


@cases.add("get_file_size", "get_file_size counts a file's bytes.")
def counts_bytes(t: Trial) -> None:
    t.given({"file": "é\r\n\0".encode(), "empty": b""})
    t.expect(t.env.get_file_size(t.uri("file")), 5)
    t.expect(t.env.get_file_size(t.uri("empty")), 0)


@cases.add("get_children", "get_children gives sorted names, with no prefix or trailing slash.")
def files_and_directories(t: Trial) -> None:
    t.given({"d/z": b"z", "d/b": b"", "d/m": None, "d/a/deep/er": b"deep"})
    children = ["a", "b", "m", "z"] if t.keeps_empty_directories else ["a", "b", "z"]
    t.expect(t.env.get_children(t.uri("d")), children)
    t.expect(t.env.get_children(t.uri("d/")), children)


@cases.add("get_children", "An empty directory has no children.", EMPTY_DIRECTORIES)
def empty(t: Trial) -> None:
    t.given({"d": None})
    t.expect(t.env.get_children(t.uri("d")), [])


@cases.add("get_children", "A listing holds nothing from a neighbour whose name starts alike.")
def similar_neighbours(t: Trial) -> None:
    t.given({"d/own": b"1", "d2/theirs": b"2", "d.txt": b"3", "d0": b"4"})
    t.expect(t.env.get_children(t.uri("d")), ["own"])
    t.expect(t.env.get_children(t.folder), ["d", "d.txt", "d0", "d2"])


def _matches(t: Trial, pattern: str, names: list[str]) -> None:
    found = t.env.get_matching_paths(f"{escape(t.folder)}/{pattern}")
    t.expect(found, [t.uri(name) for name in names])


@cases.add("get_matching_paths", "A pattern takes *, ?, [a-z], [^a-z] and \\c; matches are sorted.")
def wildcards(t: Trial) -> None:
    t.given({"ab": b"", "a1": b"", "a*": b"", "abc": None, "ba": b""})
    _matches(t, "a*", ["a*", "a1", "ab", *(["abc"] if t.keeps_empty_directories else [])])
    _matches(t, "a?", ["a*", "a1", "ab"])
    _matches(t, "a[a-z]", ["ab"])
    _matches(t, "a[^a-z]", ["a*", "a1"])
    _matches(t, "a\\*", ["a*"])
    _matches(t, "*a", ["ba"])


@cases.add("get_matching_paths", "A wildcard stops at a slash, and a pattern may span levels.")
def levels(t: Trial) -> None:
    t.given({"r1/log": b"", "r2/log": b"", "r2/sub/log": b"", "r3": b""})
    _matches(t, "r*", ["r1", "r2", "r3"])
    _matches(t, "*/log", ["r1/log", "r2/log"])
    _matches(t, "r?/*/l*", ["r2/sub/log"])


@cases.add("get_matching_paths", "A pattern with no wildcard matches that path alone.")
def literal(t: Trial) -> None:
    t.given({"file": b"", "file2": b""})
    _matches(t, "file", ["file"])
    t.expect(t.env.get_matching_paths(escape(t.folder)), [t.folder])


@cases.add("get_matching_paths", "No match is an empty list, not an error.")
def no_match(t: Trial) -> None:
    t.given({"file": b"", "empty": None})
    for pattern in ("empty/*", "z?z*", "fil", "missing/*", "file/*"):
        _matches(t, pattern, [])


@cases.add("get_matching_paths", "A broken pattern is INVALID_ARGUMENT.", once=True)
def broken_pattern(t: Trial) -> None:
    for pattern in ("[a", "a\\"):
        with t.raises(Code.INVALID_ARGUMENT):
            _matches(t, pattern, [])


@cases.add("translate_name", "translate_name drops the scheme, '.', '..' and '//'.", once=True)
def cleans(t: Trial) -> None:
    folder = t.env.translate_name(t.folder)
    t.require("://" not in folder, "a path with no scheme", folder)
    for name, clean in (("a", "a"), ("./a/b", "a/b"), ("a/x/../b/.//c", "a/b/c")):
        t.expect(t.env.translate_name(t.uri(name)), f"{folder}/{clean}")
    for slashes in ("", "/", "//"):
        t.expect(t.env.translate_name(f"{t.scheme}://{slashes}"), "/")


@cases.add("configuration", "An option reads back as set; an unknown key is NOT_FOUND.", once=True)
def options(t: Trial) -> None:
    with t.raises(Code.NOT_FOUND):
        t.env.get_configuration(t.scheme, "no_such_option")
    t.env.set_configuration(t.scheme, "retry_budget", 7)
    t.expect(t.env.get_configuration(t.scheme, "retry_budget"), 7)
    # The driver's own scheme may take any option at all, to hand on to its backend.
    alias = Faulty(t, Code.INTERNAL, lambda method, path: False)
    with t.raises(Code.NOT_FOUND):
        alias.env.set_configuration(SCHEME, "no_such_option", 1)
