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


# Each name, and those that SQL's LIKE, a URL's decoding or Unicode's forms would confuse it with.
_LOOKALIKES = {
    "a_1": ("a-1", "A_1"),
    "b%20c": ("b c", "bx20c"),
    "e\u0301": ("\u00e9",),
    "f\u00e9e": ("fe\u0301e",),
}


def _kept_apart(t: Trial) -> dict[str, list[str]]:
    """Those that plain calls tell apart. Other cases report the rest."""
    t.create("probe", None)
    for name in (one for first, rest in _LOOKALIKES.items() for one in (first, *rest)):
        with contextlib.suppress(StatusError):
            t.put(f"probe/{name}", name.encode())
    listed = t.env.get_children(t.uri("probe"))
    kept = {name for name in listed if t.env.read_bytes(t.uri(f"probe/{name}")) == name.encode()}
    t.env.delete_recursively(t.uri("probe"))
    return {
        name: [other for other in others if other in kept]
        for name, others in _LOOKALIKES.items()
        if name in kept
    }


@cases.add("shortcuts", "Each optional method takes a name literally.", WRITES, once=True)
def literal_names(t: Trial) -> None:
    names = _kept_apart(t)
    others = [other for several in names.values() for other in several]
    spared = {one: b"spared" for name in others for one in (f"f/{name}", f"d/{name}/file")}
    t.given(spared | {f"d/{name}/file": b"ours" for name in names} | {"source": b"ours"})
    here = t.local_folder()
    for name in names:
        file, tree = t.uri(f"f/{name}"), t.uri(f"d/{name}")
        t.env.copy_file(t.uri("source"), file)
        t.append(f"f/{name}", b" too")
        t.env.rename_file(file, t.uri("moved"))
        t.env.rename_file(t.uri("moved"), file)
        t.expect(t.other.read_versions([(file, t.stat(f"f/{name}"))]), [b"ours too"])
        t.env.rename_file(file, f"{here}/taken")
        t.env.rename_dir(tree, t.uri("away"))
        t.expect(t.env.get_children(t.uri("away")), ["file"], "the tree that was moved")
        t.env.rename_dir(t.uri("away"), tree)
        t.expect(t.env.read_bytes(f"{tree}/file"), b"ours")
        t.env.delete_recursively(tree)
    t.expect_tree(spared | {"source": b"ours"})
