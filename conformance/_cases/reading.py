"""Reading: whole files, ranges, ends, regions and streams."""

import contextlib

from tfvfs.cache._internal import BLOCK_SIZE
from tfvfs.conformance._case import Cases
from tfvfs.conformance._trial import Trial
from tfvfs.filesystems import Condition, as_body, read_up_to
from tfvfs.filesystems._internal import RemoteFile
from tfvfs.status import Code, StatusError

cases = Cases()

EVERY_BYTE = bytes(range(256)) + b"\r\n\n\r\0 \n\0"


@cases.add("read", "A file reads back byte for byte, whatever it holds.")
def whole_file(t: Trial) -> None:
    # A client that goes by the name or the magic number would decompress the last.
    files = {"binary": EVERY_BYTE, "empty": b"", "data.gz": b"\x1f\x8b\x08 not really"}
    t.given(files)
    for name, data in files.items():
        t.expect(t.env.read_bytes(t.uri(name)), data)


@cases.add("read", "read(offset, n) gives exactly those bytes.")
def ranges(t: Trial) -> None:
    t.given({"file": b"0123456789"})
    with t.env.new_random_access_file(t.uri("file")) as file:
        for offset, n in ((0, 10), (3, 4), (9, 1), (0, 1), (5, 0), (10, 0)):
            t.expect(file.read(offset, n), b"0123456789"[offset : offset + n])


@cases.add("read", "A read past the end is OUT_OF_RANGE, with the bytes that were there in .data.")
def past_the_end(t: Trial) -> None:
    t.given({"file": b"0123456789"})
    with t.env.new_random_access_file(t.uri("file")) as file:
        for offset, n in ((0, 11), (7, 5), (10, 1), (1 << 40, 1)):
            with t.raises(Code.OUT_OF_RANGE) as caught:
                file.read(offset, n)
            t.expect(getattr(caught.error, "data", None), b"0123456789"[offset:], ".data")


@cases.add("read", "An offset past 2 or 4 GiB is as far past the end as any other.", once=True)
def offsets_of_64_bits(t: Trial) -> None:
    """A driver that cuts an offset to 32 bits shows it on a small file too."""
    t.given({"file": EVERY_BYTE})
    driver, path = t.driver("file")

    def read(offset: int) -> bytes:
        if handle := driver.open_read(path):
            with contextlib.closing(handle):
                return bytes(handle.read_into(offset, memoryview(bytearray(4))))
        chunk = t.bare.read(t.bare_path("file"), offset, 4, Condition())
        with contextlib.closing(as_body(chunk.data if chunk else b"")) as body:
            return read_up_to(body, 4)

    def outcome(offset: int) -> bytes | str:
        try:
            return t.direct(f"read at {offset:,}", lambda: read(offset))
        except StatusError as error:
            return error.code.name

    usual = outcome(1000)
    for offset in (2**31 + 1, 2**32 - 8, 2**32 + 1, 2**40 + 1):
        t.expect(outcome(offset), usual, f"at {offset:,}, as at 1,000")


@cases.add("read", "read_into gives the count, which is short only at the end of the file.")
def into_a_buffer(t: Trial) -> None:
    t.given({"file": b"0123456789"})
    with t.env.new_random_access_file(t.uri("file")) as file:
        for offset, count, filled in ((2, 4, b"2345"), (8, 2, b"89.."), (10, 0, b"....")):
            buffer = bytearray(b"....")
            t.expect(file.read_into(offset, buffer), count)
            t.expect(bytes(buffer), filled, "the buffer")


@cases.add("read", "A range anywhere in a file gives exactly its bytes.", once=True)
def block_edges(t: Trial) -> None:
    data = t.random.randbytes(RemoteFile.OPENING_BYTES + 3 * BLOCK_SIZE + 1)
    t.given({"file": data})
    edges = range(len(data) - 1, 0, -BLOCK_SIZE)
    spans = [(edge + shift, n) for edge in edges for shift, n in ((0, 1), (-1, 2), (-1, 1))]
    for offset, n in [*spans, (1, len(data) - 1), (RemoteFile.OPENING_BYTES, BLOCK_SIZE)]:
        t.env.flush_caches()
        with t.env.new_random_access_file(t.uri("file")) as file:
            t.expect(file.read(offset, n), data[offset : offset + n])


@cases.add("read", "A file that ends at or next to a block's edge reads back whole.", once=True)
def sizes_at_block_edges(t: Trial) -> None:
    edges = (BLOCK_SIZE, RemoteFile.OPENING_BYTES, RemoteFile.OPENING_BYTES + BLOCK_SIZE)
    files = {f"size-{e + d}": t.random.randbytes(e + d) for e in edges for d in (-1, 0, 1)}
    t.given(files)
    for name, data in files.items():
        t.expect(t.env.read_bytes(t.uri(name)), data)


@cases.add("read", "open gives an io object that reads, seeks and decodes.")
def stream(t: Trial) -> None:
    t.given({"file": "één\ntwee\n".encode()})
    with t.env.open(t.uri("file")) as text:
        t.expect(text.readlines(), ["één\n", "twee\n"])
    with t.env.open(t.uri("file"), "rb") as binary:
        t.expect(binary.seek(-5, 2), 6)
        t.expect(binary.read(100), b"twee\n")
        t.expect(binary.read(1), b"")


@cases.add("new_read_only_memory_region", "A memory region holds the whole file.")
def content(t: Trial) -> None:
    t.given({"file": EVERY_BYTE})
    with t.env.new_read_only_memory_region(t.uri("file")) as region:
        t.expect(region.length, len(EVERY_BYTE), "length")
        t.expect(bytes(region.data), EVERY_BYTE, "data")


@cases.add("flush_caches", "flush_caches changes no content, also for an open file.", once=True)
def keeps_content(t: Trial) -> None:
    t.given({"file": EVERY_BYTE})
    with t.env.new_random_access_file(t.uri("file")) as file:
        t.env.flush_caches()
        t.expect(t.env.stats()["cache"]["bytes"], 0, "cached bytes")
        t.expect(file.read(0, len(EVERY_BYTE)), EVERY_BYTE)
    t.expect(t.env.read_bytes(t.uri("file")), EVERY_BYTE)
