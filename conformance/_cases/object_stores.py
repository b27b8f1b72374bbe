"""Stores of flat keys, which other tools fill with no thought for directories."""

from tfvfs.conformance._case import WRITES, Cases
from tfvfs.conformance._trial import Trial
from tfvfs.status import Code

cases = Cases()

_NEEDS = (WRITES, "object_store")


@cases.add("object_store", "A prefix that has keys under it is a directory.", *_NEEDS)
def implied_directories(t: Trial) -> None:
    t.create("a/b/file", b"content")
    t.expect(t.env.is_directory(t.uri("a")), True)
    t.expect_tree({"a/b/file": b"content"})
    with t.raises(Code.ALREADY_EXISTS):
        t.env.create_dir(t.uri("a/b"))
    with t.raises(Code.FAILED_PRECONDITION):
        t.env.write_bytes(t.uri("a"), b"this would hide the keys under it")
    t.env.write_bytes(t.uri("a/b/second"), b"")
    t.env.delete_recursively(t.uri("a"))
    t.expect_tree({})


@cases.add(
    "object_store",
    "Where an object and a prefix share a name, stat gives the file, get_children the prefix, and "
    "delete_recursively deletes both.",
    *_NEEDS,
    once=True,
)
def object_and_prefix_of_one_name(t: Trial) -> None:
    t.given({"p": b"object"})
    with t.raises(Code.OK, Code.FAILED_PRECONDITION):  # A store may not allow the pair at all.
        t.env.write_bytes(t.uri("p/child"), b"below")
    stat = t.env.stat(t.uri("p"))
    t.expect((stat.is_directory, stat.length), (False, 6), "is_directory and length")
    t.expect(t.env.get_children(t.folder), ["p"])
    with t.raises(Code.OK, Code.FAILED_PRECONDITION):  # MinIO lists nothing under an object.
        t.expect(t.env.get_children(t.uri("p")), ["child"])
    t.env.delete_recursively(t.uri("p"))
    t.expect(t.env.path_exists(t.uri("p/child")), False)
    t.expect_tree({})


@cases.add(
    "object_store",
    "A key is literal, or is refused. One with '//' breaks no listing, and can be deleted.",
    *_NEEDS,
    once=True,
)
def doubled_slash(t: Trial) -> None:
    t.given({"d/file": b"plain"})
    with t.raises(Code.OK, Code.INVALID_ARGUMENT):
        t.env.write_bytes(t.uri("d//file"), b"doubled")
        t.expect(t.env.read_bytes(t.uri("d//file")), b"doubled")
    t.expect_tree({"d/file": b"plain"})
    t.env.delete_recursively(t.uri("d"))
    t.expect_tree({})


@cases.add(
    "object_store",
    "no_empty_directories: a directory exists while it has a file, and making one stores nothing.",
    *_NEEDS,
    "no_empty_directories",
    once=True,
)
def without_markers(t: Trial) -> None:
    t.env.recursively_create_dir(t.uri("a/b"))
    t.expect_tree({})
    t.env.write_bytes(t.uri("a/b/file"), b"content")
    t.expect_tree({"a/b/file": b"content"})
    t.env.delete_file(t.uri("a/b/file"))
    t.expect_tree({})
