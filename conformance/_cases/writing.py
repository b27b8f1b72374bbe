"""Writing and appending, and when other clients see the result."""

from tfvfs.conformance._case import WRITES, Cases
from tfvfs.conformance._cases.reading import EVERY_BYTE
from tfvfs.conformance._trial import Trial
from tfvfs.filesystems import Condition, Writer
from tfvfs.status import Code

cases = Cases()

UNBUFFERED = 100_000
"""A write of this many bytes goes straight to the driver."""
MANY_PARTS = 17 << 20
"""A file of this size is uploaded in parts."""


def expect_signature(t: Trial, told: str | None, name: str) -> None:
    """``told`` is what a commit or a copy has returned."""
    found = t.stat(name).signature
    t.require(None in (told, found) or told == found, f"{found!r} or None", told)


def expect_refusal(
    t: Trial, writer: Writer, name: str, condition: Condition, theirs: bytes
) -> None:
    """A rival writes the file, so the commit of a writer with this condition has to fail."""
    t.put(name, theirs)
    with t.raises(Code.ALREADY_EXISTS if condition.if_absent else Code.ABORTED):
        t.direct("commit", writer.commit)


@cases.add("new_writable_file", "Closing a new file creates it, even with no content.", WRITES)
def creates_an_empty_file(t: Trial) -> None:
    t.env.new_writable_file(t.uri("file")).close()
    t.expect_tree({"file": b""})


@cases.add("new_writable_file", "What is appended reads back, in order.", WRITES)
def round_trip(t: Trial) -> None:
    pieces = [EVERY_BYTE, t.random.randbytes(UNBUFFERED), b"", b"end"]
    with t.env.new_writable_file(t.uri("file")) as file:
        for piece in pieces:
            file.append(piece)
            file.flush()
    with t.env.new_random_access_file(t.uri("file")) as reader:
        t.expect(reader.read(0, sum(map(len, pieces))), b"".join(pieces))


@cases.add("new_writable_file", "Writing a file anew truncates it.", WRITES)
def truncates(t: Trial) -> None:
    t.given({"file": b"a long first version"})
    with t.env.new_writable_file(t.uri("file")) as file:
        file.append(b"short")
    t.expect_tree({"file": b"short"})
    t.env.new_writable_file(t.uri("file")).close()
    t.expect_tree({"file": b""})


@cases.add("new_appendable_file", "Appending to a missing file creates it.", WRITES)
def creates(t: Trial) -> None:
    t.env.new_appendable_file(t.uri("empty")).close()
    with t.env.new_appendable_file(t.uri("file")) as file:
        file.append(b"first")
    t.expect_tree({"empty": b"", "file": b"first"})


@cases.add("new_appendable_file", "Appending keeps the content that was there.", WRITES)
def keeps_the_content(t: Trial) -> None:
    t.given({"file": b"one"})
    t.env.new_appendable_file(t.uri("file")).close()
    with t.env.new_appendable_file(t.uri("file")) as file:
        file.append(b" two")
    with t.env.open(t.uri("file"), "ab") as stream:
        stream.write(b" three")
    t.expect_tree({"file": b"one two three"})


@cases.add("write", "tell is the length of the file so far.", WRITES)
def tell(t: Trial) -> None:
    with t.env.new_writable_file(t.uri("file")) as file:
        t.expect(file.tell(), 0)
        file.append(b"12345")
        t.expect(file.tell(), 5)
    with t.env.new_appendable_file(t.uri("file")) as file:
        file.append(b"67")
        t.expect(file.tell(), 7)


@cases.add("write", "A closed file takes no more data; closing it again does nothing.", WRITES)
def close(t: Trial) -> None:
    file = t.env.new_writable_file(t.uri("file"))
    file.append(b"content")
    file.close()
    file.close()
    with t.raises(Code.FAILED_PRECONDITION):
        file.append(b"more")
    t.expect_tree({"file": b"content"})


@cases.add("write", "After sync other clients see the content, and the file stays open.", WRITES)
def sync(t: Trial) -> None:
    with t.env.new_writable_file(t.uri("file")) as file:
        for piece, so_far in ((b"one", b"one"), (b" two", b"one two")):
            file.append(piece)
            file.sync()
            t.expect(t.other.read_bytes(t.uri("file")), so_far)
        file.append(b" three")
    t.expect(t.other.read_bytes(t.uri("file")), b"one two three")


@cases.add("write", "The caller may reuse its buffer once a write returns.", WRITES, once=True)
def reused_buffer(t: Trial) -> None:
    pieces = [t.random.randbytes(UNBUFFERED) for _ in range(3)]
    buffer = bytearray(UNBUFFERED)
    with t.env.new_writable_file(t.uri("file")) as file:
        for piece in pieces:
            buffer[:] = piece
            file.append(buffer)
    t.expect_tree({"file": b"".join(pieces)})


@cases.add("write", "Files that are open at once keep their own content.", WRITES, once=True)
def interleaved_files(t: Trial) -> None:
    files = {name: t.random.randbytes(2 * UNBUFFERED) for name in ("a", "b")}
    with t.env.open(t.uri("a"), "wb") as a, t.env.open(t.uri("b"), "wb") as b:
        for start in (0, UNBUFFERED):
            a.write(files["a"][start : start + UNBUFFERED])
            b.write(files["b"][start : start + UNBUFFERED])
    t.expect_tree(files)


@cases.add("write", "abort keeps what sync published, and drops the rest.", WRITES, "atomic_writes")
def abort(t: Trial) -> None:
    file = t.env.new_writable_file(t.uri("file"))
    file.append(b"kept")
    file.sync()
    rest = t.random.randbytes(UNBUFFERED)
    file.append(rest)
    # With open_in_place, as on a local disk, each write is published at once.
    driver, path = t.driver("file")
    if plain := driver.open_in_place(path, False):
        plain.abort()
    published = t.other.read_bytes(t.uri("file")) if plain else b"kept"
    file.abort()
    t.expect_tree({"file": published})
