"""Making directories, and deleting files, directories and trees."""

import os

from tfvfs._system import paths
from tfvfs.conformance._case import EMPTY_DIRECTORIES, WRITES, Cases
from tfvfs.conformance._trial import Trial

cases = Cases()


@cases.add("create_dir", "create_dir makes an empty directory.", WRITES, EMPTY_DIRECTORIES)
def creates(t: Trial) -> None:
    t.env.create_dir(t.uri("d"))
    t.env.create_dir(t.uri("d/e/"))
    t.expect(t.other.is_directory(t.uri("d/e")), True)
    t.expect_tree({"d/e": None})


@cases.add("recursively_create_dir", "recursively_create_dir makes every level.", WRITES)
def every_level(t: Trial) -> None:
    t.env.recursively_create_dir(t.uri("a/b/c"))
    t.expect_tree({"a/b/c": None})


@cases.add("recursively_create_dir", "recursively_create_dir keeps what exists.", WRITES)
def existing_levels(t: Trial) -> None:
    t.given({"a/b/file": b"content"})
    for name in ("a/b", "a/b/c/d", "a/e"):
        t.env.recursively_create_dir(t.uri(name))
    t.expect_tree({"a/b/file": b"content", "a/b/c/d": None, "a/e": None})


@cases.add("delete_file", "delete_file deletes that file and no other.", WRITES)
def deletes_one_file(t: Trial) -> None:
    t.given({"file": b"1", "file2": b"2", "file.d/x": b"3"})
    t.env.delete_file(t.uri("file"))
    t.expect(t.env.path_exists(t.uri("file")), False)
    t.expect_tree({"file2": b"2", "file.d/x": b"3"})


@cases.add("delete_file", "A directory that was made outlives its last file.", WRITES)
def last_in_a_directory(t: Trial) -> None:
    t.given({"d/file": b"content"})
    t.env.delete_file(t.uri("d/file"))
    t.expect_tree({"d": None})


@cases.add(
    "delete_dir",
    "delete_dir removes an empty directory and nothing else.",
    WRITES,
    EMPTY_DIRECTORIES,
)
def removes(t: Trial) -> None:
    t.given({"d": None, "d2": None, "outer/inner": None})
    t.env.delete_dir(t.uri("d"))
    t.env.delete_dir(t.uri("outer/inner"))
    t.expect_tree({"d2": None, "outer": None})


@cases.add("delete_recursively", "delete_recursively removes a whole tree.", WRITES)
def tree(t: Trial) -> None:
    t.given({"d/file": b"1", "d/.hidden": b"", "d/empty": None, "d/sub/deep/file": b"2"})
    t.env.delete_recursively(t.uri("d"))
    t.expect(t.env.path_exists(t.uri("d/sub/deep/file")), False)
    t.expect_tree({})


@cases.add("delete_recursively", "delete_recursively takes a file or an empty directory.", WRITES)
def leaves(t: Trial) -> None:
    t.given(tree := {"file": b"1", "empty": None, "d/file": b"2"})
    for name in sorted(t.kept(tree).keys() - {"d"}):
        t.env.delete_recursively(t.uri(name))
    t.expect_tree({"d": None})


@cases.add(
    "delete_recursively",
    "delete_recursively spares the parent, similar names, and what a symbolic link points at.",
    WRITES,
)
def spares_the_rest(t: Trial) -> None:
    spared = {"up/run2/file": b"2", "up/run.txt": b"3"}
    t.given({"up/run/sub/file": b"1", **spared})
    if t.scheme == "file":  # No operation makes a link, so only a local folder can be given one.
        os.symlink("../run2", paths.split_uri(t.uri("up/run/link"))[1])
    t.env.delete_recursively(t.uri("up/run"))
    t.expect_tree(spared)
