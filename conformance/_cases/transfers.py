"""Renaming and copying."""

import contextlib
import os
import tempfile
from collections.abc import Iterator

from tfvfs.conformance._case import WRITES, Cases
from tfvfs.conformance._trial import Trial
from tfvfs.plugins import Env

cases = Cases()


@cases.add("rename_file", "rename_file moves the content, and the source is gone.", WRITES)
def moves(t: Trial) -> None:
    t.given({"source": b"content", "source2": b"", "d": None})
    t.env.rename_file(t.uri("source"), t.uri("d/target"))
    t.expect_tree({"d/target": b"content", "source2": b""})
    t.env.rename_file(t.uri("source2"), t.uri("empty"))
    t.expect_tree({"d/target": b"content", "empty": b""})


@cases.add("rename_file", "rename_file replaces the target.", WRITES)
def over_a_file(t: Trial) -> None:
    t.given({"source": b"new", "target": b"the old one"})
    t.env.rename_file(t.uri("source"), t.uri("target"))
    t.expect_tree({"target": b"new"})


@cases.add("copy_file", "copy_file makes a second file, independent of the first.", WRITES)
def copies(t: Trial) -> None:
    t.given({"source": b"content", "empty": b"", "d": None})
    t.env.copy_file(t.uri("source"), t.uri("d/copy"))
    t.env.copy_file(t.uri("empty"), t.uri("d/empty"))
    with t.env.new_appendable_file(t.uri("source")) as file:
        file.append(b"!")
    t.expect_tree({"source": b"content!", "empty": b"", "d/copy": b"content", "d/empty": b""})


@cases.add("copy_file", "copy_file replaces the target.", WRITES)
def replaces(t: Trial) -> None:
    t.given({"source": b"new", "target": b"the old one"})
    t.env.copy_file(t.uri("source"), t.uri("target"))
    t.expect_tree({"source": b"new", "target": b"new"})


def _spellings(t: Trial) -> list[str]:
    """Of the URI of "file". An object's key is literal, so it has fewer."""
    rest = t.uri("file").split("://", 1)[-1]
    uris = [t.uri("file"), f"{t.scheme.upper()}://{rest}"]
    return uris if t.capabilities.object_store else [*uris, t.uri("./file")]


@cases.add("rename_file", "Renaming a file onto itself changes nothing.", WRITES)
def onto_itself(t: Trial) -> None:
    t.given({"file": b"content"})
    for uri in _spellings(t):
        t.env.rename_file(t.uri("file"), uri)
    t.expect_tree({"file": b"content"})


@cases.add("copy_file", "Copying a file onto itself changes nothing.", WRITES)
def to_itself(t: Trial) -> None:
    t.given({"file": b"content"})
    for uri in _spellings(t):
        t.env.copy_file(t.uri("file"), uri)
    t.expect_tree({"file": b"content"})


@contextlib.contextmanager
def _file_on_another_scheme(t: Trial) -> Iterator[str]:
    if t.scheme != "file":
        with tempfile.TemporaryDirectory() as folder:
            yield os.path.join(folder, "file")
        return
    uri = f"memory://tfvfs-conformance-{os.urandom(8).hex()}"
    try:
        yield uri
    finally:
        with contextlib.suppress(FileNotFoundError):
            Env().delete_file(uri)


@cases.add("copy_file", "copy_file works from this scheme to another.", once=True)
def to_another_scheme(t: Trial) -> None:
    data = t.random.randbytes(300_000)
    t.given({"file": data})
    with _file_on_another_scheme(t) as abroad:
        t.env.copy_file(t.uri("file"), abroad)
        t.expect(t.env.read_bytes(abroad), data)


@cases.add("copy_file", "Copying and renaming work between schemes.", WRITES, once=True)
def from_another_scheme(t: Trial) -> None:
    with _file_on_another_scheme(t) as abroad:
        t.env.write_bytes(abroad, b"content")
        t.env.copy_file(abroad, t.uri("copied"))
        t.env.rename_file(abroad, t.uri("moved"))
        t.expect(t.env.path_exists(abroad), False)
    t.expect_tree({"copied": b"content", "moved": b"content"})
