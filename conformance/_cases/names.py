"""Names that backends mangle, hide, confuse, or take for patterns."""

import contextlib
import functools
import itertools

from tfvfs._system import escape
from tfvfs.conformance._case import THOROUGH, WRITES, Case, Cases
from tfvfs.conformance._trial import Trial
from tfvfs.status import StatusError

cases = Cases()

# Beside each name are those that a careless backend would turn it into.
_FAMILIES = {
    "spaces": ("Spaces are plain characters of a name.", ["a b", "a+b", " a", "a ", "a"]),
    "url_characters": (
        "The characters that a URL reserves are plain characters of a name.",
        ["a%41", "aA", "a%2Fb", "100%", "a#b", "a?b=c&d", "a;b", "a:b@c", "a"],
    ),
    "escapes": (
        "A name is never decoded: what looks like an escape is plain characters.",
        ["a%20b", "a b", "a%2520b", "a%2Bb", "a+b", "a%25", "a%", "a%C3%A9", "a&lt;", "a=b"],
    ),
    "numbers": (
        "A name that looks like a number or a keyword is only a name.",
        ["1", "01", "1.0", "1e0", "-1", "null", "None", "true", "-a"],
    ),
    "wildcards": ("Only get_matching_paths reads a pattern.", ["a*", "a?", "a[1]", "a{1,2}", "a1"]),
    "quotes": ("Quotes are plain characters of a name.", ["it's", '"a"', "<a&amp;>", "a\\b", "$a"]),
    "unicode": (
        "Any Unicode may be in a name, and is not normalized.",
        ["\u00e9", "e\u0301", "\u65e5\u672c", "\U0001f600", "\ufb01", "fi", "a\u00a0b", "a b"],
    ),
    "hidden": ("No name is hidden.", [".a", "..a", "_a", "a.", "a~", "a.tmp", "a"]),
    "case": ("Names that differ only in case are different.", ["name", "Name", "NAME"]),
    "long": ("A name of 200 bytes keeps all of them.", ["n" * 199 + "1", "n" * 199 + "2"]),
}


def _distinct(names: list[str], t: Trial) -> None:
    files = {name: f"the file {name}".encode() for name in names}
    t.given(files)
    t.expect_tree(files)
    for name, data in files.items():
        t.expect(t.env.get_file_size(t.uri(name)), len(data))


cases.extend(
    Case(f"names/{family}", rule, functools.partial(_distinct, names), once=True)
    for family, (rule, names) in _FAMILIES.items()
)


@cases.add("names", "A path of 600 characters keeps all of them.", once=True)
def long_path(t: Trial) -> None:
    deep = "/".join(letter * 119 for letter in "abcde")
    _distinct([f"{deep}1", f"{deep}2", f"{deep}/file"], t)


@cases.add("names", "A name with a control character is kept, or is refused.", WRITES, once=True)
def control_characters(t: Trial) -> None:
    t.given(files := {"a": b"spared", "ab": b"spared", "a b": b"spared"})
    for name in ("a\nb", "a\tb", "a\n"):
        with contextlib.suppress(StatusError):
            t.env.write_bytes(t.uri(name), name.encode())
            files[name] = name.encode()
    t.expect_tree(files)


@cases.add("names", "No name is kept for the driver's own files.", THOROUGH, once=True)
def suffixes(t: Trial) -> None:
    endings = ["part", "partial", "lock", "meta", "crc", "bak", "keep", "swp"]
    _distinct(["a", ".keep", ".gitkeep", "a_$folder$", *(f"a.{end}" for end in endings)], t)


@cases.add("names", "The start of a name, in a listing, is no pattern.", once=True)
def prefixes(t: Trial) -> None:
    starts = ["a[1]", "a*", "a%", "a_", "a+ &#", "a(.", "\u00e9"]
    t.given({f"{start}-end": b"" for start in starts})
    for start in starts:
        found = t.env.get_matching_paths(escape(t.uri(start)) + "-*")
        t.expect(found, [t.uri(f"{start}-end")])


_DIRECTORIES = ["a_c", "a%", "a*", "a[b]c", "a c#?", "abc", "ABC", "\U0001f600"]


@cases.add("names", "A directory's name is as literal as a file's.", once=True)
def directories(t: Trial) -> None:
    files = {f"{name}/\U0001f600{index}": b"content" for index, name in enumerate(_DIRECTORIES)}
    t.given(files)
    t.expect_tree(files)
    for missing in ("a_", "ab?", "Abc"):
        t.expect(t.env.path_exists(t.uri(missing)), False)


@cases.add("names", "Deleting takes a name literally, not as a pattern.", WRITES, once=True)
def deleting(t: Trial) -> None:
    files = ["f[1]", "f*", "f?", "f%", "f_", "F1"]
    trees = ["d[1]", "d*", "d%", "d_", "D1"]
    spared = {"f1": b"spared", "d1/x": b"spared"}
    t.given({**dict.fromkeys([*files, *(f"{d}/x" for d in trees)], b"doomed"), **spared})
    for name in files:
        t.env.delete_file(t.uri(name))
    for name in trees:
        t.env.delete_recursively(t.uri(name))
    t.expect_tree(spared)


@cases.add("names", "Copying and renaming take names literally.", WRITES, once=True)
def copying_and_renaming(t: Trial) -> None:
    names = ["a[1]", "b*", "c %41+\u00e9?#", "d[2]", "e", "E"]
    t.given({"a1": b"spared", "b1": b"spared"})
    t.env.write_bytes(t.uri(names[0]), b"content")
    t.env.copy_file(t.uri(names[0]), t.uri(names[1]))
    for source, target in itertools.pairwise(names[1:]):
        t.env.rename_file(t.uri(source), t.uri(target))
    t.expect_tree({"a1": b"spared", "b1": b"spared", names[0]: b"content", names[-1]: b"content"})
